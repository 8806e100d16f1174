//! Which threshold a search or a verification applies.
//!
//! Each enrolled template is one more chance for a stranger to match, so a search needs a stricter
//! threshold than a verification, and a stricter one still as the gallery grows.

use std::borrow::Cow;

use veilmatch_base::Result;

use crate::{Centred, Spec};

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
