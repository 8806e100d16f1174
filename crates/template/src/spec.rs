//! What a gallery compares, and what counts as a match.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, ensure};

use crate::{Centred, Encoding, IrisRule, Metric, Precision, Security, SpecBuilder};

/// A dimension, a metric and an inclusive threshold that make sense together.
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
    /// Starts a spec. It still needs its threshold.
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

    /// The threshold, if the metric is a similarity and the threshold is no secret.
    pub fn min_similarity(&self) -> Option<f64> {
        self.given.min_similarity.filter(|_| !self.given.secret_threshold)
    }

    /// The threshold, if the metric is a distance and the threshold is no secret.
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

    /// Whether only the dealer knows the threshold.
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

    /// The least score that matches. Fails if the threshold is a secret.
    #[doc(hidden)]
    pub fn threshold(&self) -> Result<i64> {
        ensure!(!self.given.secret_threshold, Usage, "only this gallery's dealer knows its bound");
        Ok(self.encoding.threshold)
    }

    /// This spec without its threshold. Templates are encoded as before, and the encoding still tells
    /// whether the threshold is small beside `max_norm`, or a cosine of exactly 1.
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
        let powers_of_two =
            std::iter::successors(Some(2f64.powi(99)), |threshold| Some(threshold / 2.0));
        for threshold in powers_of_two.take(400).chain([0.0]) {
            *given.min_similarity.as_mut().or(given.max_distance.as_mut()).expect("one is set") =
                threshold;
            if let Ok(encoding) =
                given.threshold().and_then(|threshold| Encoding::derive(&given, threshold))
                && (Encoding { threshold: self.encoding.threshold, ..encoding }) == self.encoding
            {
                return Ok(Self { given, encoding, centred: None });
            }
        }
        bail!(InvalidSpec, "this bound is too near the end of its range to be kept secret");
    }
}

impl SpecBuilder {
    /// Checks everything, and derives the encoding.
    pub fn build(self) -> Result<Spec> {
        self.check()?;
        let threshold = self.threshold()?;
        let encoding = Encoding::derive(&self, threshold)?;
        self.check_thresholds(&encoding)?;
        Ok(Spec { centred: self.centred(&encoding, threshold)?, given: self, encoding })
    }

    /// Fails unless every threshold that may come into force can be applied.
    fn check_thresholds(&self, encoding: &Encoding) -> Result<()> {
        let steps = self.options.schedule.as_deref().unwrap_or_default();
        ensure!(
            steps.is_sorted_by(|a, b| a.0 < b.0),
            InvalidSpec,
            "the sizes in a schedule of thresholds must rise"
        );
        for threshold in steps.iter().map(|step| step.1).chain(self.options.verification) {
            ensure!(!self.secret_threshold, InvalidSpec, "a secret bound is a gallery's only one");
            self.check_range("the bound of verifications, or of a schedule,", threshold)?;
            self.centred(encoding, threshold)?;
            Encoding::derive(self, threshold)?;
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
