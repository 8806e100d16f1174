//! One real vector to integers, or the reason why not. Nothing is ever clipped or wrapped.
//!
//! The arithmetic is IEEE double precision in a fixed order, so every machine and every batch size
//! gives the same integers. An ordinary valid vector takes the same path whatever its entries.

use std::fmt;

use veilmatch_base::{Error, ErrorKind, Result, Secret, ensure};

use crate::encoding::{MIN_STEPS, NORM_SLACK};
use crate::metric::Length;
use crate::{Metric, Precision, Spec};

/// A number that a template can be made of.
pub trait Entry: Copy + Into<f64> + Sync {}

impl<T: Copy + Into<f64> + Sync> Entry for T {}

/// Why a vector is refused. It names no value: a refused template is still a secret.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// The entry at this index is not a number.
    Nan(usize),
    /// The entry at this index is infinite.
    Infinite(usize),
    /// The entry at this index is neither 0 nor 1.
    NotABit(usize),
    /// The entry at this index is not 1, -1 or 0.
    NotAMaskedBit(usize),
    /// Its mask leaves fewer bits than this `min_overlap`, so it could match nobody.
    TooMasked(usize),
    /// It has no direction.
    Zero,
    /// It is longer than this `max_norm`.
    BeyondMaxNorm(f64),
    /// It is shorter than this `min_norm`.
    BelowMinNorm(f64),
    /// It is longer than this limit, which stands in for a `max_norm`.
    BeyondLimit(f64),
    /// It is so far below this limit that rounding would leave little of it.
    FarBelowLimit(f64),
}

impl Fault {
    /// This fault as the error of one row.
    pub fn at_row(self, row: u64) -> Error {
        Error::new(ErrorKind::InvalidTemplate, format!("row {row}: {self}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nan(index) => write!(f, "entry {index} is NaN"),
            Self::Infinite(index) => write!(f, "entry {index} is infinite"),
            Self::NotABit(index) => write!(f, "entry {index} is not a bit: hamming takes 0 and 1"),
            Self::NotAMaskedBit(index) => write!(
                f,
                "entry {index} is not a masked bit: masked-hamming takes 1, -1, and 0 where masked"
            ),
            Self::TooMasked(bits) => write!(
                f,
                "its mask leaves fewer than the {bits} usable bits that a match needs; capture the \
                 eye again, wide open"
            ),
            Self::Zero => write!(f, "it is a zero vector, which has no direction under cosine"),
            Self::BeyondMaxNorm(norm) => {
                write!(f, "its norm is beyond the gallery's limit (max_norm {norm:?})")
            }
            Self::BelowMinNorm(norm) => {
                write!(f, "its norm is below the gallery's limit (min_norm {norm:?})")
            }
            Self::FarBelowLimit(limit) => write!(
                f,
                "it would be lost in rounding, because the gallery makes room for norms up to \
                 {limit:?}; create the gallery with a max_norm near the templates' own"
            ),
            Self::BeyondLimit(limit) => write!(
                f,
                "its norm is beyond the gallery's limit of {limit:?}; create the gallery with a \
                 max_norm that covers it"
            ),
        }
    }
}

/// Quantises vectors for one spec.
pub struct Quantizer<'a> {
    spec: &'a Spec,
    vector: Secret<f64>,
    whitened: Secret<f64>,
    integers: Secret<i32>,
}

impl Spec {
    /// A quantiser for this spec's templates and probes.
    #[doc(hidden)]
    pub fn quantizer(&self) -> Quantizer<'_> {
        Quantizer {
            spec: self,
            vector: Secret::zeroed(self.dim()),
            whitened: Secret::zeroed(self.whitening().map_or(0, |_| self.dim())),
            integers: Secret::zeroed(self.dim()),
        }
    }

    /// How many vectors lie end to end in `entries`.
    #[doc(hidden)]
    pub fn count_rows<T>(&self, entries: &[T]) -> Result<usize> {
        let (len, dim) = (entries.len(), self.dim());
        ensure!(
            len.is_multiple_of(dim),
            InvalidTemplate,
            "{len} entries are no whole number of templates of dimension {dim}"
        );
        Ok(len / dim)
    }

    /// Fails unless `entries` is exactly one vector.
    #[doc(hidden)]
    pub fn expect_one_row<T>(&self, entries: &[T]) -> Result<()> {
        let (len, dim) = (entries.len(), self.dim());
        ensure!(
            len == dim,
            InvalidTemplate,
            "the probe has {len} entries, and the gallery's {dim}"
        );
        Ok(())
    }
}

impl Quantizer<'_> {
    /// The integers for one vector. Panics if it has another dimension than the spec.
    pub fn quantize(&mut self, row: &[impl Entry]) -> Result<&[i32], Fault> {
        let (vector, factor) = Self::prepare(self.spec, row, &mut self.vector, &mut self.whitened)?;
        // Adding 1.5 * 2^52 rounds to the nearest integer, ties to even, and leaves it in the low
        // bits. Unlike `round_ties_even` it needs no SSE4.1 to vectorise.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        for (integer, entry) in self.integers.iter_mut().zip(vector) {
            *integer = (entry * factor + ROUNDER).to_bits() as i32;
        }
        if (self.spec.metric().length(), self.spec.precision())
            == (Length::Unit, Precision::Compact)
        {
            let least = self.spec.encoding().squared_norms.0 as i64;
            lengthen(&mut self.integers, |at| vector[at] * factor, least);
        }
        Ok(&self.integers)
    }

    /// What [`Self::quantize`] would refuse, found with less work.
    pub fn fault(&mut self, row: &[impl Entry]) -> Option<Fault> {
        Self::prepare(self.spec, row, &mut self.vector, &mut self.whitened).err()
    }

    /// The vector to round, and what to multiply it by first.
    fn prepare<'v>(
        spec: &Spec,
        row: &[impl Entry],
        vector: &'v mut [f64],
        whitened: &'v mut [f64],
    ) -> Result<(&'v [f64], f64), Fault> {
        assert_eq!(row.len(), vector.len());
        vector.iter_mut().zip(row).for_each(|(wide, &entry)| *wide = entry.into());
        let mut norm = dot(vector, vector).sqrt();
        if !norm.is_finite()
            && let Some(index) = vector.iter().position(|entry| !entry.is_finite())
        {
            return Err(if vector[index].is_nan() {
                Fault::Nan(index)
            } else {
                Fault::Infinite(index)
            });
        }

        let encoding = spec.encoding();
        match spec.metric() {
            Metric::Cosine => {
                // The squares of such entries overflow or vanish.
                if !(1e-100..1e100).contains(&norm) {
                    let largest =
                        vector.iter().fold(0.0, |largest, entry| entry.abs().max(largest));
                    if largest == 0.0 {
                        return Err(Fault::Zero);
                    }
                    vector.iter_mut().for_each(|entry| *entry /= largest);
                    norm = dot(vector, vector).sqrt();
                }
                return Ok((vector, encoding.scale / norm));
            }
            Metric::Hamming => {
                let is_bit = |entry: &f64| entry * (entry - 1.0) == 0.0;
                if let Some(index) = vector.iter().position(|entry| !is_bit(entry)) {
                    return Err(Fault::NotABit(index));
                }
            }
            Metric::MaskedHamming => {
                let fits = |entry: &f64| entry * (entry.abs() - 1.0) == 0.0;
                if let Some(index) = vector.iter().position(|entry| !fits(entry)) {
                    return Err(Fault::NotAMaskedBit(index));
                }
                // Whoever chooses the overlap gets just that rule, and no refusal.
                let by_default = spec.iris().filter(|_| spec.given.min_overlap.is_none());
                let least = by_default.map_or(0, |rule| rule.min_overlap);
                if dot(vector, vector) < least as f64 {
                    return Err(Fault::TooMasked(least));
                }
            }
            Metric::InnerProduct | Metric::Euclidean | Metric::Mahalanobis => {}
        }

        let beyond = |norm: f64, limit: Option<f64>| {
            limit.filter(|limit| norm.is_nan() || norm > limit * NORM_SLACK)
        };
        if let Some(max_norm) = beyond(norm, spec.max_norm()) {
            return Err(Fault::BeyondMaxNorm(max_norm));
        }
        let mut vector = &*vector;
        if let Some(matrix) = spec.whitening() {
            for (entry, weights) in whitened.iter_mut().zip(matrix.chunks(spec.dim())) {
                *entry = dot(weights, vector);
            }
            vector = whitened;
            norm = dot(vector, vector).sqrt();
        }
        if let Some(min_norm) = spec.min_norm().filter(|&least| norm * NORM_SLACK < least) {
            return Err(Fault::BelowMinNorm(min_norm));
        }
        if let Some(limit) = beyond(norm, encoding.norm_limit) {
            return Err(Fault::BeyondLimit(limit));
        }
        let rounds = |entry: &f64| (entry * encoding.scale).fract() != 0.0;
        match encoding.norm_limit.filter(|_| encoding.coarse && norm * encoding.scale < MIN_STEPS) {
            Some(limit) if vector.iter().any(rounds) => Err(Fault::FarBelowLimit(limit)),
            _ => Ok((vector, encoding.scale)),
        }
    }
}

/// Moves entries one step away from zero until their squares sum to `least`: first those that add the
/// least error for what they add to the sum. Few vectors need it.
///
/// The squared error stays within `dim / 4`, as that of plain rounding does. Rounding at random adds as
/// much to the sum as to the error, at most `dim / 4`; no step adds more to the error than to the sum;
/// and `least` is a whole step short of adding `dim / 12`.
fn lengthen(integers: &mut [i32], real: impl Fn(usize) -> f64, least: i64) {
    let mut missing = least - squared_norm(integers);
    if missing <= 0 {
        return;
    }
    let gain = |entry: i32| 2 * entry.abs() + 1;
    let price = |at: usize| 1.0 - 2.0 * real(at).abs() / f64::from(gain(integers[at]));
    let mut order = Secret::<usize>::zeroed(integers.len());
    order.iter_mut().enumerate().for_each(|(at, place)| *place = at);
    order.sort_unstable_by(|&a, &b| price(a).total_cmp(&price(b)).then(a.cmp(&b)));
    for &at in order.iter() {
        if missing <= 0 {
            break;
        }
        missing -= i64::from(gain(integers[at]));
        integers[at] += if real(at) < 0.0 { -1 } else { 1 };
    }
}

/// `|x|^2` of a quantised vector. It cannot overflow: see [`crate::Encoding`].
pub fn squared_norm(integers: &[i32]) -> i64 {
    integers.iter().map(|&entry| u64::from(entry.unsigned_abs()).pow(2)).sum::<u64>() as i64
}

/// Eight sums side by side, so that the compiler may vectorise without reordering.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
