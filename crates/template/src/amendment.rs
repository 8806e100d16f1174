//! What can be changed about a gallery's spec once it holds templates.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Result, ensure};

use crate::{Spec, SpecBuilder};

/// A threshold: `min_similarity` or `max_distance`, as the metric needs.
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
    /// The threshold of a similarity.
    pub fn min_similarity(threshold: f64) -> Self {
        Self { min_similarity: Some(threshold), ..Self::default() }
    }

    /// The threshold of a distance.
    pub fn max_distance(threshold: f64) -> Self {
        Self { max_distance: Some(threshold), ..Self::default() }
    }
}

/// New thresholds or norm limits. What it leaves out stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Amendment {
    /// The threshold of searches and, unless the next field is given too, of verifications.
    pub bound: Option<Bound>,
    /// See [`SpecBuilder::verification_threshold`].
    pub verification_threshold: Option<f64>,
    /// See [`SpecBuilder::min_norm`].
    pub min_norm: Option<f64>,
    /// See [`SpecBuilder::max_norm`]. It cannot exceed the limit that the gallery was made with.
    pub max_norm: Option<f64>,
}

impl Amendment {
    /// This one followed by a `later` one.
    #[doc(hidden)]
    pub fn then(self, later: Self) -> Self {
        let kept = self.verification_threshold.filter(|_| later.bound.is_none());
        Self {
            bound: later.bound.or(self.bound),
            verification_threshold: later.verification_threshold.or(kept),
            min_norm: later.min_norm.or(self.min_norm),
            max_norm: later.max_norm.or(self.max_norm),
        }
    }

    /// The norm limits alone, which whoever splits a vector must know.
    #[doc(hidden)]
    pub fn norm_limits(self) -> Self {
        Self { min_norm: self.min_norm, max_norm: self.max_norm, ..Self::default() }
    }
}

impl Spec {
    /// This spec with another threshold. Templates are encoded as before, so none is enrolled again.
    pub fn with_bound(&self, bound: Bound) -> Result<Self> {
        self.amended(bound.into())
    }

    /// The same for any amendment. A threshold in it is a plain one, so it ends any centring.
    pub fn amended(&self, amendment: Amendment) -> Result<Self> {
        let Amendment { bound, verification_threshold, min_norm, max_norm } = amendment;
        let mut given = self.given.clone();
        if bound.is_some() || verification_threshold.is_some() {
            ensure!(
                !given.secret_threshold,
                Usage,
                "this gallery's bound is the dealer's secret, which the servers cannot change"
            );
            given.options.centring = None;
            given.options.verification = verification_threshold;
        }
        if let Some(Bound { min_similarity, max_distance, gallery_size }) = bound {
            given =
                SpecBuilder { min_similarity, max_distance, gallery_size, ..given.fix_scale()? };
            given.options.schedule = None;
        }
        given.min_norm = min_norm.or(given.min_norm);
        given.options.tightened_norm = max_norm.or(given.options.tightened_norm);
        given.build()
    }
}

impl From<Bound> for Amendment {
    fn from(bound: Bound) -> Self {
        Self { bound: Some(bound), ..Self::default() }
    }
}
