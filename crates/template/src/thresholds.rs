//! Which threshold a search or a verification applies.
//!
//! Each enrolled template is one more chance for a stranger to match, so a search needs a stricter
//! threshold than a verification, and a stricter one still as the gallery grows.

use std::borrow::Cow;

use veilmatch_base::{Result, bail, ensure};

use crate::{Centring, Encoding, Metric, Precision, Spec, SpecBuilder};

/// Within this length, a centred score less any threshold, or less another score of the same probe,
/// still fits the 32 bits of a cosine.
const MAX_CENTRE_NORM: f64 = 0.75;

/// A [`Centring`] in integers. A pair matches if `2 <x - centre, y - centre> >= threshold`.
#[derive(Clone, Debug, PartialEq)]
pub struct Centred {
    /// At the scale of the templates.
    pub centre: Vec<i32>,
    /// The least score that matches.
    pub threshold: i64,
}

impl Spec {
    /// The threshold of a verification, unless it is a secret.
    pub fn verification_threshold(&self) -> Option<f64> {
        self.given.options.verification.or(self.min_similarity()).or(self.max_distance())
    }

    /// The most templates that the schedule of search thresholds covers, if there is one.
    pub fn capacity(&self) -> Option<u64> {
        Some(self.given.options.schedule.as_ref()?.last()?.0)
    }

    /// This spec as it stands in a search of so many templates. Its threshold is the strictest of its
    /// own, the schedule's and the verification's.
    pub fn for_search(&self, templates: u64) -> Result<Cow<'_, Self>> {
        let (options, own) = (&self.given.options, self.given.threshold()?);
        let steps = options.schedule.as_deref().unwrap_or_default();
        let step = steps.iter().find(|step| templates <= step.0).or(steps.last());
        let stricter = if self.metric().is_distance() { f64::min } else { f64::max };
        let threshold =
            step.map(|step| step.1).into_iter().chain(options.verification).fold(own, stricter);
        if threshold == own {
            return Ok(Cow::Borrowed(self));
        }
        let mut given = self.given.clone().with_threshold(threshold)?;
        given.options.verification = self.verification_threshold();
        given.build().map(Cow::Owned)
    }

    /// This spec as it stands in a verification.
    pub fn for_verification(&self) -> Result<Cow<'_, Self>> {
        let options = &self.given.options;
        if options.verification.is_none() && options.schedule.is_none() {
            return Ok(Cow::Borrowed(self));
        }
        let threshold = options.verification.unwrap_or(self.given.threshold()?);
        let mut given = self.given.clone().with_threshold(threshold)?;
        (given.options.verification, given.options.schedule) = (None, None);
        given.build().map(Cow::Owned)
    }

    /// What a gallery decides by in place of the plain cosine, if anything. The other modes do not
    /// centre, and apply [`Self::threshold`], which has the same false-match rate.
    #[doc(hidden)]
    pub fn centred(&self) -> Option<&Centred> {
        self.centred.as_ref()
    }
}

impl SpecBuilder {
    /// Fails unless every threshold that may come into force can be applied.
    pub(crate) fn check_thresholds(&self, encoding: &Encoding) -> Result<()> {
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

    pub(crate) fn centred(&self, encoding: &Encoding, cosine: f64) -> Result<Option<Centred>> {
        let Some(Centring { centre, thresholds }) = &self.options.centring else { return Ok(None) };
        ensure!(
            (self.metric, self.precision) == (Metric::Cosine, Precision::Standard)
                && !(self.secret_threshold || encoding.subtracts_norms),
            InvalidSpec,
            "centring needs a public cosine bound below 1, at standard precision"
        );
        ensure!(
            centre.len() == self.dim
                && centre.iter().map(|entry| entry * entry).sum::<f64>().sqrt() <= MAX_CENTRE_NORM,
            InvalidSpec,
            "a centre has dim entries, and a length of at most {MAX_CENTRE_NORM}"
        );
        let Some(&(_, score @ 0.0..=1.0)) = thresholds.iter().find(|pair| cosine <= pair.0) else {
            bail!(InvalidSpec, "the centring has no score from 0 to 1 for the cosine {cosine:?}");
        };
        Ok(Some(Centred {
            centre: centre.iter().map(|entry| (entry * encoding.scale).round() as i32).collect(),
            threshold: 2 * (score * encoding.scale * encoding.scale).ceil() as i64,
        }))
    }
}
