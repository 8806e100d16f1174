//! The limits on a vector's length that keep a client from making up a probe that matches anyone.
//!
//! Under an inner product a long vector scores high with everyone, and under a distance a short one
//! is near everyone. Limits are safe if, within them, a match still needs a direction that a guess
//! is unlikely to have.

use veilmatch_base::{Result, ensure};

use crate::{Encoding, Metric, Spec};

/// The cosine of two random directions has a standard deviation of `1 / sqrt(dim)`.
const DEVIATIONS: f64 = 3.0;
/// Below 144 entries, so many deviations would rule out thresholds that are in common use.
const ENOUGH_COSINE: f64 = 0.25;

impl Spec {
    /// Fails, with the remedy, if a client could make up a probe that matches anyone. Of a secret
    /// threshold it can tell only whether there is a limit.
    pub fn check_norm_limits(&self) -> Result<()> {
        let cosine = ENOUGH_COSINE.min(DEVIATIONS / (self.dim() as f64).sqrt());
        let thresholds =
            [self.min_similarity(), self.max_distance(), self.verification_threshold()];
        let thresholds = thresholds.into_iter().flatten();
        let (flag, probe, safe, limit) = match self.metric() {
            Metric::InnerProduct => {
                let most = (thresholds.fold(f64::INFINITY, f64::min).max(0.0) / cosine).sqrt();
                let safe = self.max_norm().is_some_and(|norm| norm <= most);
                ("--max-norm", "a long vector", safe, format!("at most {most:.4}"))
            }
            Metric::Euclidean | Metric::Mahalanobis => {
                let least = thresholds.fold(0.0, f64::max) / (2.0 - 2.0 * cosine).sqrt();
                let safe = self.min_norm().is_some_and(|norm| norm > 0.0 && norm >= least);
                ("--min-norm", "a short vector", safe, format!("at least {least:.4}"))
            }
            Metric::Cosine | Metric::Hamming | Metric::MaskedHamming => return Ok(()),
        };
        let at_bound = match self.has_secret_bound() {
            true => String::new(),
            false => format!(", which at this bound must be {limit}"),
        };
        ensure!(
            safe,
            InvalidSpec,
            "under {}, {probe} could match anyone, so servers need {flag}{at_bound}. The limit \
             of unit vectors is 1, and `veilmatch norms SAMPLES` finds that of others; if yours \
             falls short, the bound is too loose. `veilmatch bound GALLERY {flag} N` sets one on \
             an existing gallery",
            self.metric()
        );
        Ok(())
    }

    /// A spec under which the zero vector is the only probe, and matches the templates whose
    /// quantised entries' squares sum to `at_most` or less.
    #[doc(hidden)]
    pub fn for_norm_test(&self, at_most: u64) -> Result<Self> {
        let mut spec = self.clone();
        ensure!(spec.encoding.norm_limit.is_some(), Usage, "{} has no norm limits", self.metric());
        (spec.given.secret_threshold, spec.given.min_norm) = (false, None);
        spec.encoding = Encoding {
            subtracts_norms: true,
            // No template is as long as this, and the comparison has room for it.
            threshold: -(at_most.min(1 << (spec.encoding.comparison_bits - 2)) as i64),
            squared_norms: (0, 0),
            ..spec.encoding
        };
        Ok(spec)
    }
}
