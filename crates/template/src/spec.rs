//! What a gallery compares, and what counts as a match.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, ensure};

use crate::{Centred, Encoding, IrisRule, Metric, Precision, Security, SpecBuilder};

/// A dimension, a metric and an inclusive bound that make sense together.
///
/// Only what the user said is stored, so the way in which an [`Encoding`] follows from it is part
/// of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "SpecBuilder", into = "SpecBuilder")]
pub struct Spec {
    pub(crate) given: SpecBuilder,
    pub(crate) encoding: Encoding,
    pub(crate) centred: Option<Centred>,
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
        self.given.min_similarity.filter(|_| !self.given.secret_threshold)
    }

    /// The bound, if the metric is a distance and the bound is no secret.
    pub fn max_distance(&self) -> Option<f64> {
        self.given.max_distance.filter(|_| !self.given.secret_threshold)
    }

    /// The greatest Euclidean length of a template, if the user gave one.
    pub fn max_norm(&self) -> Option<f64> {
        self.given.options.tightened_norm.or(self.given.max_norm)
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
        self.given.secret_threshold
    }

    /// Whether its threshold has ever been replaced, or confirmed by [`SpecBuilder::fix_scale`].
    #[doc(hidden)]
    pub fn has_fixed_scale(&self) -> bool {
        self.given.first_threshold.is_some()
    }

    /// The oldest version of a manifest, a card or a key file that can hold this spec.
    #[doc(hidden)]
    pub fn format_version(&self) -> u32 {
        if self.given.options == Default::default() { 1 } else { 2 }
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

    /// The integers that follow from all this.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The least score that matches. Fails if the bound is a secret.
    #[doc(hidden)]
    pub fn threshold(&self) -> Result<i64> {
        ensure!(!self.given.secret_threshold, Usage, "only this gallery's dealer knows its bound");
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
            self.given.options == Default::default(),
            InvalidSpec,
            "a model's default bounds are public, and a secret bound is a gallery's only one; give \
             the gallery one bound of your own"
        );
        let own = self.given.threshold()?;
        ensure!(
            self.given.first_threshold.is_none_or(|first| first == own),
            InvalidSpec,
            "this bound replaced another, whose scale it keeps; give it to a new spec"
        );
        ensure!(
            self.encoding.norm_limit.is_none() || self.max_norm().is_some(),
            InvalidSpec,
            "with no max_norm the scale follows from the bound, which could then be no secret; \
             give max_norm"
        );
        let mut given =
            SpecBuilder { secret_threshold: true, first_threshold: None, ..self.given.clone() };
        let powers_of_two = std::iter::successors(Some(2f64.powi(99)), |bound| Some(bound / 2.0));
        for bound in powers_of_two.take(400).chain([0.0]) {
            *given.min_similarity.as_mut().or(given.max_distance.as_mut()).expect("one is set") =
                bound;
            if let Ok(encoding) =
                given.threshold().and_then(|bound| Encoding::derive(&given, bound))
                && (Encoding { threshold: self.encoding.threshold, ..encoding }) == self.encoding
            {
                return Ok(Self { given, encoding, centred: None });
            }
        }
        bail!(InvalidSpec, "this bound is too near the end of its range to be kept secret");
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
