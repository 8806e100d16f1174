//! The scale, ring and threshold that follow from a spec.
//!
//! Rounding moves a vector by at most `sqrt(dim) / 2`, so every quantised vector lies within a
//! known radius `R`. A score and its threshold then differ by at most `4 R^2`, and the sign of that
//! difference is right in any ring of more than `8 R^2` elements.

use veilmatch_base::{Result, ensure};

use crate::metric::Length;
use crate::{IrisRule, Metric, Precision, Security, SpecBuilder};

/// A vector normalised in float32 is longer than 1 by about 1e-7, and still counts as of length 1.
pub(crate) const NORM_SLACK: f64 = 1.0 + 1e-6;
const COSINE_SCALE: f64 = (1 << 14) as f64;
/// A length is well resolved if it spans this many quantisation steps.
pub(crate) const MIN_STEPS: f64 = 1024.0;
/// With no `max_norm`, templates may be this many times longer than the threshold suggests.
const DEFAULT_HEADROOM: f64 = 8192.0;
/// The longest templates that 64 bits hold with no scaling down, which keeps integers exact.
const EXACT_NORM: f64 = (1 << 30) as f64;

/// The longest quantised vector that 16 bits hold: `4 R^2` is just below 2^15.
const COMPACT_RADIUS: f64 = 90.5;
/// Under compact precision, the fewest steps in the length of a template.
const MIN_COMPACT_STEPS: f64 = 48.0;

/// The integers modulo which shares are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    /// Modulo 2^16.
    Bits16 = 16,
    /// Modulo 2^32.
    Bits32 = 32,
    /// Modulo 2^64.
    Bits64 = 64,
}

impl Ring {
    /// The bits in a word.
    pub fn bits(self) -> u32 {
        self as u32
    }
}

/// How templates become integers, and which scores match.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Encoding {
    /// Entries are multiplied by this and rounded. From 1 up, integers stay exact.
    pub scale: f64,
    /// The longest vector that is accepted, after whitening, if the metric does not fix its length.
    pub norm_limit: Option<f64>,
    /// The least and the most that a quantised vector's squared norm can be.
    #[doc(hidden)]
    pub squared_norms: (u64, u64),
    /// Whether the score is a negated squared distance, or else twice a dot product.
    #[doc(hidden)]
    pub subtracts_norms: bool,
    /// See [`crate::Spec::threshold`].
    pub(crate) threshold: i64,
    /// The bits, sign included, that hold any score less the threshold.
    #[doc(hidden)]
    pub comparison_bits: u32,
    /// The smallest ring of the precision with that many bits; under malicious security, 32 more.
    #[doc(hidden)]
    pub ring: Ring,
    /// Whether the threshold spans so few steps that short vectors, unless they are exact, would be
    /// rounded beyond use. Those are then refused.
    #[doc(hidden)]
    pub coarse: bool,
    /// Decisions can differ from those on real numbers only this close to the threshold.
    pub rounding_bound: f64,
    /// See [`crate::Spec::iris`].
    pub(crate) iris: Option<IrisRule>,
}

impl Encoding {
    pub(crate) fn derive(spec: &SpecBuilder, given: f64) -> Result<Self> {
        let compact = spec.precision == Precision::Compact;
        let encoding = match spec.metric {
            Metric::Hamming => Self::new(1.0, true, -given, spec.dim as f64, 0.0),
            Metric::MaskedHamming => {
                ensure!(
                    !compact,
                    InvalidSpec,
                    "masked-hamming has no compact precision; leave it out"
                );
                // What is compared is four times a difference of products of two counts.
                let span = 4.0 * (spec.dim as f64).powi(2);
                Self {
                    iris: Some(IrisRule::derive(spec, given)?),
                    ..Self::new(1.0, false, 0.0, span, 0.0)
                }
            }
            Metric::Cosine if compact => Self::compact_cosine(spec.dim, given)?,
            Metric::Cosine => Self::cosine(spec.dim, given),
            Metric::InnerProduct => Self::inner_product(spec, given)?,
            Metric::Euclidean | Metric::Mahalanobis => Self::distance(spec, given)?,
        };
        ensure!(
            !compact || encoding.comparison_bits <= 16,
            InvalidSpec,
            "dim is too large for compact precision; leave that out"
        );
        let ring = match spec.security {
            Security::Malicious => encoding.malicious_ring(spec)?,
            Security::SemiHonest if compact => Ring::Bits16,
            Security::SemiHonest => encoding.ring,
        };
        let encoding = encoding.tightened(spec)?;
        let most = match spec.metric.length() {
            Length::Bits => spec.dim as u64,
            Length::Unit | Length::Free => encoding.squared_norms.1,
        };
        let least = encoding.least_square(spec)?.max(encoding.squared_norms.0);
        Ok(Self { ring, squared_norms: (least, most), ..encoding })
    }

    /// With the limit that has replaced `max_norm`, if one has. The scale and the ring stay.
    fn tightened(self, spec: &SpecBuilder) -> Result<Self> {
        let (Some(norm), Some(first)) = (spec.options.tightened_norm, self.norm_limit) else {
            return Ok(self);
        };
        let limit = norm * gain(spec);
        ensure!(
            limit <= first,
            InvalidSpec,
            "max_norm is {norm:?}, but this gallery's templates are stored with room for {:?} at most",
            first / gain(spec)
        );
        let most = span(spec.dim, limit, self.scale) as u64 / 4;
        Ok(Self { norm_limit: Some(limit), squared_norms: (0, most), ..self })
    }

    /// Rounding shortens a vector by at most as much as it can lengthen it.
    fn least_square(&self, spec: &SpecBuilder) -> Result<u64> {
        let length = spec.min_norm.unwrap_or(f64::from(spec.metric.length() == Length::Unit));
        let limit = self.norm_limit.unwrap_or(1.0);
        ensure!(
            (0.0..=limit).contains(&length),
            InvalidSpec,
            "min_norm is {length:?}, but it must be from 0 to the longest template, {limit:?}"
        );
        let radius =
            self.scale * length / (NORM_SLACK * NORM_SLACK) - (spec.dim as f64).sqrt() / 2.0;
        Ok(radius.max(0.0).powi(2) as u64)
    }

    /// The ring in which scores leave room above them for their authentication.
    fn malicious_ring(&self, spec: &SpecBuilder) -> Result<Ring> {
        ensure!(
            self.iris.is_none(),
            InvalidSpec,
            "malicious security does not cover masked-hamming, whose 62 comparisons a record would each need a key"
        );
        ensure!(
            spec.precision == Precision::Standard,
            InvalidSpec,
            "malicious security stores 64 bits an entry, so compact precision would save nothing; leave that out"
        );
        ensure!(
            self.ring == Ring::Bits32,
            InvalidSpec,
            "under malicious security a score must fit 32 bits, to leave room for its authentication; give a max_norm near the templates' own length"
        );
        Ok(Ring::Bits64)
    }

    /// The cosine as a distance between unit vectors: rounding this coarse changes their lengths,
    /// which disturbs a dot product several times as much as it does a small distance.
    fn compact_cosine(dim: usize, given: f64) -> Result<Self> {
        let scale = compact_scale(dim, 1.0)?;
        let span = span(dim, 1.0, scale);
        // On average, rounding adds a sixth to the square of each entry's difference.
        let (square, bias) = (2.0 * (1.0 - given) * scale * scale, dim as f64 / 6.0);
        let threshold = match given {
            1.0 => 0.0,
            -1.0 => -span,
            _ => -(square + bias).floor().min(span),
        };
        // The distance, which is at most 2, moves by at most `moved`.
        let moved = (dim as f64).sqrt() / scale;
        let rounding = 2.0 * moved + moved * moved / 2.0 + bias / 2.0 / (scale * scale);
        let encoding = Self::new(scale, true, threshold, span, rounding);
        // A short vector is closer to all others, so none may be much shorter than rounding makes one
        // on average. The quantiser sees to that.
        let least = scale * scale + dim as f64 / 12.0 - 2.0 * scale - 2.0;
        Ok(Self { squared_norms: (least as u64, encoding.squared_norms.1), ..encoding })
    }

    fn cosine(dim: usize, given: f64) -> Self {
        let span = span(dim, 1.0, COSINE_SCALE);
        let rounding = product_rounding(dim, 1.0, COSINE_SCALE);
        // Rounding must not spoil the two ends: at 1 a template matches itself, at -1 everyone.
        let (subtracts_norms, threshold) = match given {
            1.0 => (true, 0.0),
            -1.0 => (false, (-span / 2.0).ceil()),
            _ => (false, product_threshold(given, COSINE_SCALE)),
        };
        Self::new(COSINE_SCALE, subtracts_norms, threshold, span, rounding)
    }

    fn inner_product(spec: &SpecBuilder, given: f64) -> Result<Self> {
        let length = spec.first_threshold.unwrap_or(spec.threshold()?).abs().sqrt();
        let limit = spec.max_norm.unwrap_or_else(|| default_limit(length));
        ensure!(
            given.abs() <= limit * limit,
            InvalidSpec,
            "min_similarity is {given:?}, but with max_norm {limit:?} every inner product lies \
             between {:?} and {:?}; correct one of the two",
            -limit * limit,
            limit * limit
        );
        // A threshold near zero says nothing of how long templates are; they are seldom below an eighth.
        let scale = choose_scale(spec, limit, length.max(limit.min(1.0) / 8.0))?;
        let coarse = is_coarse(spec, scale, length);
        let (span, rounding) =
            (span(spec.dim, limit, scale), product_rounding(spec.dim, limit, scale));
        let encoding = Self::new(scale, false, product_threshold(given, scale), span, rounding);
        Ok(Self { norm_limit: Some(limit), coarse, ..encoding })
    }

    fn distance(spec: &SpecBuilder, given: f64) -> Result<Self> {
        let length = spec.first_threshold.unwrap_or(spec.threshold()?);
        let limit = spec.max_norm.map_or_else(|| default_limit(length), |norm| norm * gain(spec));
        ensure!(
            given <= 2.0 * limit,
            InvalidSpec,
            "max_distance is {given:?}, but within max_norm no two templates are more than {:?} \
             apart, so everyone would match; correct one of the two",
            2.0 * limit
        );
        let scale = choose_scale(spec, limit, length)?;
        let coarse = is_coarse(spec, scale, length);
        ensure!(
            scale >= 1.0 || !coarse,
            InvalidSpec,
            "max_norm is too large to tell distances as small as {given:?}; lower it"
        );
        let (span, rounding) = (span(spec.dim, limit, scale), (spec.dim as f64).sqrt() / scale);
        // Rounding alone puts near copies about 0.4 times that far apart.
        ensure!(
            spec.precision == Precision::Standard || given >= rounding,
            InvalidSpec,
            "under compact precision distances below {rounding:.3} are lost in rounding; lower max_norm or use standard precision"
        );
        Ok(Self {
            norm_limit: Some(limit),
            coarse,
            threshold: -greatest_square(scale * given),
            ..Self::new(scale, true, 0.0, span, rounding)
        })
    }

    fn new(scale: f64, subtracts_norms: bool, threshold: f64, span: f64, rounding: f64) -> Self {
        let comparison_bits = (span as u64).ilog2() + 2;
        Self {
            scale,
            norm_limit: None,
            squared_norms: (0, span as u64 / 4),
            coarse: false,
            subtracts_norms,
            threshold: threshold as i64,
            comparison_bits,
            ring: if comparison_bits <= 32 { Ring::Bits32 } else { Ring::Bits64 },
            rounding_bound: rounding,
            iris: None,
        }
    }
}

/// `4 R^2`, with room for the floating-point error in a norm and in this sum.
fn span(dim: usize, limit: f64, scale: f64) -> f64 {
    let radius = scale * limit * NORM_SLACK * NORM_SLACK + (dim as f64).sqrt() / 2.0;
    (4.0 * radius * radius).ceil()
}

/// The largest scale for 32 bits if the user has bounded the norm, integers stay exact and `length`
/// is well resolved; else the largest for 64.
fn choose_scale(spec: &SpecBuilder, limit: f64, length: f64) -> Result<f64> {
    if spec.precision == Precision::Compact {
        ensure!(
            spec.max_norm.is_some(),
            InvalidSpec,
            "under {}, compact precision needs max_norm",
            spec.metric
        );
        return compact_scale(spec.dim, limit);
    }
    let largest = |ring: Ring| {
        let mut scale = f64::from_bits((1023 + 300) << 52);
        while span(spec.dim, limit, scale) >= (1u64 << (ring.bits() - 1)) as f64 {
            scale /= 2.0;
        }
        scale
    };
    let narrow = largest(Ring::Bits32);
    let fits = spec.max_norm.is_some() && narrow >= 1.0 && narrow * length >= MIN_STEPS;
    Ok(if fits { narrow } else { largest(Ring::Bits64) })
}

/// The largest scale for 16 bits; from 1 up a whole number, so that integers stay exact.
fn compact_scale(dim: usize, limit: f64) -> Result<f64> {
    let steps = (COMPACT_RADIUS - (dim as f64).sqrt() / 2.0) / (NORM_SLACK * NORM_SLACK);
    ensure!(
        steps >= MIN_COMPACT_STEPS,
        InvalidSpec,
        "dim is too large for compact precision; leave that out"
    );
    Ok(if steps >= limit { (steps / limit).floor() } else { steps / limit })
}

/// Whoever chooses compact precision has accepted its rounding.
fn is_coarse(spec: &SpecBuilder, scale: f64, length: f64) -> bool {
    spec.precision == Precision::Standard && scale * length < MIN_STEPS
}

/// A generous limit on templates whose threshold suggests lengths of about `length`.
fn default_limit(length: f64) -> f64 {
    (DEFAULT_HEADROOM * length.max(1.0)).min(EXACT_NORM.max(16.0 * length))
}

fn product_threshold(given: f64, scale: f64) -> f64 {
    2.0 * (given * scale * scale).ceil()
}

fn product_rounding(dim: usize, limit: f64, scale: f64) -> f64 {
    let moved = (dim as f64).sqrt() / 2.0 / scale;
    2.0 * limit * NORM_SLACK * moved + moved * moved
}

/// The greatest integer whose root, in floating point, is at most `length`. Squaring would not do:
/// `sqrt(3)` squared is less than 3, yet a user who gives it means to include 3.
fn greatest_square(length: f64) -> i64 {
    (0..63).rev().map(|bit| 1 << bit).fold(0, |square, bit| {
        if ((square | bit) as f64).sqrt() <= length { square | bit } else { square }
    })
}

/// At least the factor by which whitening can lengthen a vector: the smaller of its matrix's
/// Frobenius norm and Schur's bound.
fn gain(spec: &SpecBuilder) -> f64 {
    let (Some(matrix), dim) = (&spec.whitening, spec.dim) else { return 1.0 };
    let (mut rows, mut columns, mut squares) = (vec![0.0; dim], vec![0.0; dim], 0.0);
    for (index, entry) in matrix.iter().enumerate() {
        rows[index / dim] += entry.abs();
        columns[index % dim] += entry.abs();
        squares += entry * entry;
    }
    let [row, column] = [rows, columns].map(|sums| sums.into_iter().fold(0.0, f64::max));
    f64::min(squares, row * column).sqrt()
}
