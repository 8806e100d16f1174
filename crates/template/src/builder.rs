//! What a user says about a gallery, and the checks on it.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Result, bail, ensure};

use crate::metric::Length;
use crate::options::Options;
use crate::{Centring, Metric, Step};

/// The most entries in a template.
pub const MAX_DIM: usize = 65_536;
/// The same under the Mahalanobis distance, whose matrix grows with the square.
pub const MAX_MAHALANOBIS_DIM: usize = 4096;
/// Bounds and norms stay within this factor of 1, far from the ends of floating point.
const MAX_MAGNITUDE: f64 = 1e30;
const MAX_MODEL_BYTES: usize = 256;

/// How finely templates are rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Precision {
    /// So finely that it makes no difference, in words of 32 or 64 bits.
    #[default]
    Standard,
    /// To about seven bits, in words of 16.
    Compact,
}

/// What the servers may do without harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Security {
    /// Each may study all that it sees, but follows the protocol.
    #[default]
    SemiHonest,
    /// One of the two may deviate in any way.
    Malicious,
}

/// A [`crate::Spec`] that has not been checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecBuilder {
    pub(crate) dim: usize,
    pub(crate) metric: Metric,
    pub(crate) min_similarity: Option<f64>,
    pub(crate) max_distance: Option<f64>,
    pub(crate) max_norm: Option<f64>,
    pub(crate) whitening: Option<Vec<f64>>,
    /// The threshold here only stands in for the real one, with which it shares its encoding.
    pub(crate) secret_threshold: bool,
    /// The threshold that chose the scale, if it has been changed since.
    pub(crate) first_threshold: Option<f64>,
    pub(crate) gallery_size: Option<u64>,
    pub(crate) model: Option<String>,
    pub(crate) precision: Precision,
    pub(crate) min_overlap: Option<usize>,
    pub(crate) max_shift: Option<usize>,
    pub(crate) min_norm: Option<f64>,
    pub(crate) security: Security,
    pub(crate) dealer: bool,
    pub(crate) options: Options,
}

impl SpecBuilder {
    pub(crate) fn new(dim: usize, metric: Metric) -> Self {
        Self {
            dim,
            metric,
            min_similarity: None,
            max_distance: None,
            max_norm: None,
            whitening: None,
            secret_threshold: false,
            first_threshold: None,
            gallery_size: None,
            model: None,
            precision: Precision::Standard,
            min_overlap: None,
            max_shift: None,
            min_norm: None,
            security: Security::SemiHonest,
            dealer: true,
            options: Options::default(),
        }
    }

    /// Templates match if they are at least this similar.
    pub fn min_similarity(self, threshold: impl Into<Option<f64>>) -> Self {
        Self { min_similarity: threshold.into(), ..self }
    }

    /// Templates match if they are at most this far apart.
    pub fn max_distance(self, threshold: impl Into<Option<f64>>) -> Self {
        Self { max_distance: threshold.into(), ..self }
    }

    /// The threshold of verifications, if it is not that of searches. A search is never looser.
    pub fn verification_threshold(mut self, threshold: impl Into<Option<f64>>) -> Self {
        self.options.verification = threshold.into();
        self
    }

    /// Thresholds that searches tighten to as the gallery grows. It cannot grow past the last step.
    pub fn schedule(mut self, steps: Vec<Step>) -> Self {
        self.options.schedule = Some(steps).filter(|steps| !steps.is_empty());
        self
    }

    /// Has a gallery decide by centred vectors, until it is given another threshold.
    pub fn centring(mut self, centring: impl Into<Option<Centring>>) -> Self {
        self.options.centring = centring.into();
        self
    }

    /// No template or probe is longer than this. A tight value can halve the storage.
    pub fn max_norm(self, norm: impl Into<Option<f64>>) -> Self {
        Self { max_norm: norm.into(), ..self }
    }

    /// Under a distance, no template or probe is shorter than this, after any whitening. Without it a
    /// client may send the zero vector, which matches every template that is shorter than the threshold.
    pub fn min_norm(self, norm: impl Into<Option<f64>>) -> Self {
        Self { min_norm: norm.into(), ..self }
    }

    /// What the servers may do without harm.
    pub fn security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    /// Whether a third party supplies the servers' one-time material, as it does unless this says
    /// otherwise. Without one they make their own, which takes far longer.
    pub fn dealer(self, dealer: bool) -> Self {
        Self { dealer, ..self }
    }

    /// The square matrix `W`, row by row, for which the Mahalanobis distance is `|W(x - y)|`:
    /// the inverse covariance is `W^T W`. Funshade's table 1 leaves the matrix out of the term
    /// that the servers compute; whitening both vectors first needs none there.
    pub fn whitening(self, matrix: impl Into<Option<Vec<f64>>>) -> Self {
        Self { whitening: matrix.into(), ..self }
    }

    /// How many templates the threshold was chosen for. More make a false match likelier than intended.
    pub fn gallery_size(self, templates: impl Into<Option<u64>>) -> Self {
        Self { gallery_size: templates.into(), ..self }
    }

    /// The name of the model that makes the templates, for clients to check theirs against.
    pub fn model(self, name: impl Into<Option<String>>) -> Self {
        Self { model: name.into(), ..self }
    }

    /// How finely templates are rounded.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// See [`crate::IrisRule::min_overlap`]. It is a quarter of a code unless it is given.
    pub fn min_overlap(self, bits: impl Into<Option<usize>>) -> Self {
        Self { min_overlap: bits.into(), ..self }
    }

    /// See [`crate::IrisRule::max_shift`]. It is 15 unless it is given.
    pub fn max_shift(self, columns: impl Into<Option<usize>>) -> Self {
        Self { max_shift: columns.into(), ..self }
    }

    /// The checks that need no encoding.
    pub(crate) fn check(&self) -> Result<()> {
        let max_dim =
            if self.metric == Metric::Mahalanobis { MAX_MAHALANOBIS_DIM } else { MAX_DIM };
        ensure!(self.dim > 0, InvalidSpec, "dim must be at least 1");
        ensure!(self.dim <= max_dim, Limit, "dim is at most {max_dim} under {}", self.metric);
        self.check_norm()?;
        ensure!(
            self.dealer || self.security == Security::SemiHonest,
            InvalidSpec,
            "malicious security needs a dealer: a server could cheat unseen while the two make \
             their own material; choose one or the other"
        );
        self.check_whitening()?;
        ensure!(self.gallery_size != Some(0), InvalidSpec, "gallery_size must be at least 1");
        let is_name = |name: &String| {
            (1..=MAX_MODEL_BYTES).contains(&name.len()) && !name.contains(char::is_control)
        };
        ensure!(
            self.model.as_ref().is_none_or(is_name),
            InvalidSpec,
            "a model's name is plain text of 1 to {MAX_MODEL_BYTES} bytes"
        );
        ensure!(
            self.metric == Metric::MaskedHamming || self.min_overlap.or(self.max_shift).is_none(),
            InvalidSpec,
            "only masked-hamming takes min_overlap and max_shift"
        );
        Ok(())
    }

    /// Records the threshold that chose the scale, so that another can take its place.
    #[doc(hidden)]
    pub fn fix_scale(self) -> Result<Self> {
        Ok(Self {
            first_threshold: Some(self.first_threshold.unwrap_or(self.threshold()?)),
            ..self
        })
    }

    pub(crate) fn with_threshold(self, threshold: f64) -> Result<Self> {
        let fixed = self.fix_scale()?;
        let replaced = |old: Option<f64>| old.map(|_| threshold);
        let (min_similarity, max_distance) =
            (replaced(fixed.min_similarity), replaced(fixed.max_distance));
        Ok(Self { min_similarity, max_distance, ..fixed })
    }

    pub(crate) fn threshold(&self) -> Result<f64> {
        let metric = self.metric;
        let similarity = ("min_similarity", self.min_similarity);
        let distance = ("max_distance", self.max_distance);
        let ((name, threshold), (other_name, other)) =
            if metric.is_distance() { (distance, similarity) } else { (similarity, distance) };
        ensure!(other.is_none(), InvalidSpec, "{metric} takes {name}, not {other_name}");
        let Some(threshold) = threshold else {
            bail!(InvalidSpec, "{metric} needs a bound: give {name}")
        };
        self.check_range(name, threshold).map(|()| threshold)
    }

    pub(crate) fn check_range(&self, name: &str, threshold: f64) -> Result<()> {
        let metric = self.metric;
        let (low, high) = match metric {
            Metric::Cosine => (-1.0, 1.0),
            Metric::Hamming => (0.0, self.dim as f64),
            Metric::MaskedHamming => (0.0, 1.0),
            Metric::InnerProduct => (-MAX_MAGNITUDE, MAX_MAGNITUDE),
            Metric::Euclidean | Metric::Mahalanobis => (0.0, MAX_MAGNITUDE),
        };
        ensure!(
            (low..=high).contains(&threshold),
            InvalidSpec,
            "{name} is {threshold:?}, but under {metric} it must be from {low:?} to {high:?}"
        );
        ensure!(
            metric != Metric::Hamming || threshold.fract() == 0.0,
            InvalidSpec,
            "{name} is {threshold:?}, but under hamming it counts bits and must be a whole number"
        );
        Ok(())
    }

    fn check_norm(&self) -> Result<()> {
        ensure!(
            self.min_norm.is_none()
                || self.metric.length() == Length::Free && self.metric.is_distance(),
            InvalidSpec,
            "only euclidean and mahalanobis take min_norm"
        );
        for norm in self.max_norm.into_iter().chain(self.options.tightened_norm) {
            ensure!(
                self.metric.length() == Length::Free,
                InvalidSpec,
                "{} needs no max_norm; leave it out",
                self.metric
            );
            ensure!(
                (1.0 / MAX_MAGNITUDE..=MAX_MAGNITUDE).contains(&norm),
                InvalidSpec,
                "max_norm is {norm:?}, but it must be positive, from 1e-30 to {MAX_MAGNITUDE:?}"
            );
        }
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
