//! What a gallery compares, and what counts as a match.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, ensure};

use crate::{Encoding, IrisRule, Metric, Precision, Security, SpecBuilder};

/// A dimension, a metric and an inclusive bound that make sense together.
///
/// Only what the user said is stored, so the way in which an [`Encoding`] follows from it is part
/// of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "SpecBuilder", into = "SpecBuilder")]
pub struct Spec {
    pub(crate) given: SpecBuilder,
    pub(crate) encoding: Encoding,
}

impl Spec {
    /// Starts a spec. It still needs its bound.
    pub fn builder(dim: usize, metric: Metric) -> SpecBuilder {
        SpecBuilder::new(dim, metric)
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

    /// See [`SpecBuilder::min_norm`].
    pub fn min_norm(&self) -> Option<f64> {
        self.given.min_norm
    }

    /// What the servers may do without harm.
    pub fn security(&self) -> Security {
        self.given.security
    }

    /// See [`SpecBuilder::whitening`].
    pub fn whitening(&self) -> Option<&[f64]> {
        self.given.whitening.as_deref()
    }

    /// See [`SpecBuilder::gallery_size`].
    pub fn gallery_size(&self) -> Option<u64> {
        self.given.gallery_size
    }

    /// See [`SpecBuilder::model`].
    pub fn model(&self) -> Option<&str> {
        self.given.model.as_deref()
    }

    /// How finely templates are rounded.
    pub fn precision(&self) -> Precision {
        self.given.precision
    }

    /// When iris codes match, if that is what the templates are.
    pub fn iris(&self) -> Option<&IrisRule> {
        self.encoding.iris.as_ref()
    }

    /// See [`SpecBuilder::dealer`].
    pub fn has_dealer(&self) -> bool {
        self.given.dealer
    }

    /// Whether only the dealer knows the bound.
    pub fn has_secret_bound(&self) -> bool {
        self.given.secret_bound
    }

    /// Fails unless templates have one score each, by which the closest can be found.
    #[doc(hidden)]
    pub fn expect_ranking(&self) -> Result<()> {
        ensure!(
            self.iris().is_none(),
            Usage,
            "masked-hamming cannot reveal best, as its distances are fractions; ask for ids"
        );
        ensure!(
            self.security() == Security::SemiHonest,
            Usage,
            "under malicious security a search cannot reveal best; ask for ids"
        );
        Ok(())
    }

    /// This spec with another bound. Templates are encoded as before, so none is enrolled again.
    pub fn with_bound(&self, bound: Bound) -> Result<Self> {
        ensure!(
            !self.given.secret_bound,
            Usage,
            "this gallery's bound is the dealer's secret, which the servers cannot change"
        );
        let Bound { min_similarity, max_distance, gallery_size } = bound;
        let first_bound = Some(self.given.first_bound.unwrap_or(self.given.bound()?));
        SpecBuilder {
            min_similarity,
            max_distance,
            gallery_size,
            first_bound,
            ..self.given.clone()
        }
        .build()
    }

    /// The oldest version of a manifest, a card or a key file that can hold this spec.
    #[doc(hidden)]
    pub fn format_version(&self) -> u32 {
        1
    }

    /// The integers that follow from all this.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The least score that matches. Fails if the bound is a secret.
    #[doc(hidden)]
    pub fn threshold(&self) -> Result<i64> {
        ensure!(!self.given.secret_bound, Usage, "only this gallery's dealer knows its bound");
        Ok(self.encoding.threshold)
    }

    /// This spec without its bound. Templates are encoded as before, and the encoding still tells
    /// whether the bound is small beside `max_norm`, or a cosine of exactly 1.
    #[doc(hidden)]
    pub fn conceal_bound(&self) -> Result<Self> {
        ensure!(
            self.has_dealer(),
            InvalidSpec,
            "a secret bound is kept by the dealer, and this gallery has none"
        );
        ensure!(
            self.iris().is_none(),
            InvalidSpec,
            "under masked-hamming the servers multiply by the bound, so it can be no secret"
        );
        ensure!(
            self.security() == Security::SemiHonest,
            InvalidSpec,
            "under malicious security each server applies the bound itself, so it can be no secret"
        );
        ensure!(
            self.given.first_bound.is_none(),
            InvalidSpec,
            "this bound replaced another, whose scale it keeps; give it to a new spec"
        );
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

/// What counts as a match: one of the two bounds, as the metric needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bound {
    /// See [`SpecBuilder::min_similarity`].
    pub min_similarity: Option<f64>,
    /// See [`SpecBuilder::max_distance`].
    pub max_distance: Option<f64>,
    /// See [`SpecBuilder::gallery_size`].
    pub gallery_size: Option<u64>,
}

impl Bound {
    /// The bound of a similarity.
    pub fn min_similarity(bound: f64) -> Self {
        Self { min_similarity: Some(bound), ..Self::default() }
    }

    /// The bound of a distance.
    pub fn max_distance(bound: f64) -> Self {
        Self { max_distance: Some(bound), ..Self::default() }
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
