//! What a user says about a gallery, checked.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, ensure};

use crate::Encoding;

/// The most entries in a template.
pub const MAX_DIM: usize = 65_536;
/// The same under the Mahalanobis distance, whose matrix grows with the square.
pub const MAX_MAHALANOBIS_DIM: usize = 4096;
/// Bounds and norms stay within this factor of 1, far from the ends of floating point.
const MAX_MAGNITUDE: f64 = 1e30;

/// How two templates are compared. New metrics go last: the order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Metric {
    /// The cosine of their angle.
    Cosine,
    /// Their dot product.
    InnerProduct,
    /// The length of their difference, not squared.
    Euclidean,
    /// The number of bits in which they differ.
    Hamming,
    /// The length of their difference after whitening.
    Mahalanobis,
}

impl Metric {
    /// Every metric.
    pub const ALL: &[Self] =
        &[Self::Cosine, Self::InnerProduct, Self::Euclidean, Self::Hamming, Self::Mahalanobis];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cosine => "cosine",
            Self::InnerProduct => "inner-product",
            Self::Euclidean => "euclidean",
            Self::Hamming => "hamming",
            Self::Mahalanobis => "mahalanobis",
        }
    }

    /// True if lower means more alike.
    pub fn is_distance(self) -> bool {
        !matches!(self, Self::Cosine | Self::InnerProduct)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let typed = name.trim().to_ascii_lowercase().replace('_', "-");
        let Some(&metric) = Self::ALL.iter().find(|metric| metric.name() == typed) else {
            let names: Vec<_> = Self::ALL.iter().map(|metric| metric.name()).collect();
            bail!(InvalidSpec, "there is no metric {name:?}; choose from {}", names.join(", "));
        };
        Ok(metric)
    }
}

/// A dimension, a metric and an inclusive bound that make sense together.
///
/// Only what the user said is stored, so the way in which an [`Encoding`] follows from it is part
/// of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "SpecBuilder", into = "SpecBuilder")]
pub struct Spec {
    given: SpecBuilder,
    encoding: Encoding,
}

impl Spec {
    /// Starts a spec. It still needs its bound.
    pub fn builder(dim: usize, metric: Metric) -> SpecBuilder {
        SpecBuilder {
            dim,
            metric,
            min_similarity: None,
            max_distance: None,
            max_norm: None,
            whitening: None,
            secret_bound: false,
        }
    }

    /// The entries in a template.
    pub fn dim(&self) -> usize {
        self.given.dim
    }

    /// How templates are compared.
    pub fn metric(&self) -> Metric {
        self.given.metric
    }

    /// The bound, if the metric is a similarity and the bound is no secret.
    pub fn min_similarity(&self) -> Option<f64> {
        self.given.min_similarity.filter(|_| !self.given.secret_bound)
    }

    /// The bound, if the metric is a distance and the bound is no secret.
    pub fn max_distance(&self) -> Option<f64> {
        self.given.max_distance.filter(|_| !self.given.secret_bound)
    }

    /// The greatest Euclidean length of a template, if the user gave one.
    pub fn max_norm(&self) -> Option<f64> {
        self.given.max_norm
    }

    /// See [`SpecBuilder::whitening`].
    pub fn whitening(&self) -> Option<&[f64]> {
        self.given.whitening.as_deref()
    }

    /// The integers that follow from all this.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The least score that matches. Fails if the bound is a secret.
    pub fn threshold(&self) -> Result<i64> {
        ensure!(!self.given.secret_bound, Usage, "only this gallery's dealer knows its bound");
        Ok(self.encoding.threshold)
    }

    /// This spec without its bound. Templates are encoded as before, and the encoding still tells
    /// whether the bound is small beside `max_norm`, or a cosine of exactly 1.
    pub fn conceal_bound(&self) -> Result<Self> {
        ensure!(
            self.encoding.norm_limit.is_none() || self.max_norm().is_some(),
            InvalidSpec,
            "with no max_norm the scale follows from the bound, which could then be no secret; \
             give max_norm"
        );
        let mut given = SpecBuilder { secret_bound: true, ..self.given.clone() };
        let powers_of_two = std::iter::successors(Some(2f64.powi(99)), |bound| Some(bound / 2.0));
        for bound in powers_of_two.take(400).chain([0.0]) {
            *given.min_similarity.as_mut().or(given.max_distance.as_mut()).expect("one is set") =
                bound;
            if let Ok(encoding) = given.bound().and_then(|bound| Encoding::derive(&given, bound))
                && (Encoding { threshold: self.encoding.threshold, ..encoding }) == self.encoding
            {
                return Ok(Self { given, encoding });
            }
        }
        bail!(InvalidSpec, "this bound is too near the end of its range to be kept secret");
    }
}

/// A [`Spec`] that has not been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecBuilder {
    pub(crate) dim: usize,
    pub(crate) metric: Metric,
    min_similarity: Option<f64>,
    max_distance: Option<f64>,
    pub(crate) max_norm: Option<f64>,
    pub(crate) whitening: Option<Vec<f64>>,
    /// The bound here only stands in for the real one, with which it shares its encoding.
    secret_bound: bool,
}

impl SpecBuilder {
    /// Templates match if they are at least this similar.
    pub fn min_similarity(self, bound: impl Into<Option<f64>>) -> Self {
        Self { min_similarity: bound.into(), ..self }
    }

    /// Templates match if they are at most this far apart.
    pub fn max_distance(self, bound: impl Into<Option<f64>>) -> Self {
        Self { max_distance: bound.into(), ..self }
    }

    /// No template or probe is longer than this. A tight value can halve the storage.
    pub fn max_norm(self, norm: impl Into<Option<f64>>) -> Self {
        Self { max_norm: norm.into(), ..self }
    }

    /// The square matrix `W`, row by row, for which the Mahalanobis distance is `|W(x - y)|`:
    /// the inverse covariance is `W^T W`. Funshade's table 1 leaves the matrix out of the term
    /// that the servers compute; whitening both vectors first needs none there.
    pub fn whitening(self, matrix: impl Into<Option<Vec<f64>>>) -> Self {
        Self { whitening: matrix.into(), ..self }
    }

    /// Checks everything, and derives the encoding.
    pub fn build(self) -> Result<Spec> {
        let max_dim =
            if self.metric == Metric::Mahalanobis { MAX_MAHALANOBIS_DIM } else { MAX_DIM };
        ensure!(self.dim > 0, InvalidSpec, "dim must be at least 1");
        ensure!(self.dim <= max_dim, Limit, "dim is at most {max_dim} under {}", self.metric);
        self.check_norm()?;
        self.check_whitening()?;
        let encoding = Encoding::derive(&self, self.bound()?)?;
        Ok(Spec { given: self, encoding })
    }

    fn bound(&self) -> Result<f64> {
        let metric = self.metric;
        let similarity = ("min_similarity", self.min_similarity);
        let distance = ("max_distance", self.max_distance);
        let ((name, bound), (other_name, other)) =
            if metric.is_distance() { (distance, similarity) } else { (similarity, distance) };
        ensure!(other.is_none(), InvalidSpec, "{metric} takes {name}, not {other_name}");
        let Some(bound) = bound else { bail!(InvalidSpec, "{metric} needs a bound: give {name}") };

        let (low, high) = match metric {
            Metric::Cosine => (-1.0, 1.0),
            Metric::Hamming => (0.0, self.dim as f64),
            Metric::InnerProduct => (-MAX_MAGNITUDE, MAX_MAGNITUDE),
            Metric::Euclidean | Metric::Mahalanobis => (0.0, MAX_MAGNITUDE),
        };
        ensure!(
            (low..=high).contains(&bound),
            InvalidSpec,
            "{name} is {bound:?}, but under {metric} it must be from {low:?} to {high:?}"
        );
        ensure!(
            metric != Metric::Hamming || bound.fract() == 0.0,
            InvalidSpec,
            "{name} is {bound:?}, but under hamming it counts bits and must be a whole number"
        );
        Ok(bound)
    }

    fn check_norm(&self) -> Result<()> {
        let Some(norm) = self.max_norm else { return Ok(()) };
        ensure!(
            !matches!(self.metric, Metric::Cosine | Metric::Hamming),
            InvalidSpec,
            "{} needs no max_norm; leave it out",
            self.metric
        );
        ensure!(
            (1.0 / MAX_MAGNITUDE..=MAX_MAGNITUDE).contains(&norm),
            InvalidSpec,
            "max_norm is {norm:?}, but it must be positive, from 1e-30 to {MAX_MAGNITUDE:?}"
        );
        Ok(())
    }

    fn check_whitening(&self) -> Result<()> {
        let (dim, metric) = (self.dim, self.metric);
        match (&self.whitening, metric == Metric::Mahalanobis) {
            (None, false) => {}
            (None, true) => {
                bail!(InvalidSpec, "mahalanobis needs covariance or inverse_covariance")
            }
            (Some(_), false) => bail!(InvalidSpec, "{metric} takes no matrix; leave it out"),
            (Some(matrix), true) => {
                ensure!(matrix.len() == dim * dim, InvalidSpec, "the matrix must be {dim} x {dim}");
                ensure!(
                    matrix.iter().all(|entry| entry.abs() <= MAX_MAGNITUDE)
                        && matrix.iter().any(|entry| entry.abs() >= 1.0 / MAX_MAGNITUDE),
                    InvalidSpec,
                    "the matrix is not finite, or its entries are too large or all too small"
                );
            }
        }
        Ok(())
    }
}

impl TryFrom<SpecBuilder> for Spec {
    type Error = Error;

    fn try_from(builder: SpecBuilder) -> Result<Self> {
        builder.build()
    }
}

impl From<Spec> for SpecBuilder {
    fn from(spec: Spec) -> Self {
        spec.given
    }
}
