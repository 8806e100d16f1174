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
/// The limit that an error suggests is this much stricter, so that it passes as it is printed.
const MARGIN: f64 = 1e-3;

impl Spec {
    /// Fails, with the remedy, if a client could make up a probe that matches anyone. Of a secret
    /// threshold it can tell only whether there is a limit.
    pub fn check_norm_limits(&self) -> Result<()> {
        if self.has_secret_bound() {
            return self.check_norm_limits_at(None);
        }
        let loosest = self.threshold()?.min(self.for_verification()?.threshold()?);
        self.check_norm_limits_at(Some(loosest))
    }

    /// The same for whoever knows the least score that matches. It judges the lengths that the servers
    /// enforce, which rounding makes wider than those that were given.
    #[doc(hidden)]
    pub fn check_norm_limits_at(&self, least_score: Option<i64>) -> Result<()> {
        let cosine = ENOUGH_COSINE.min(DEVIATIONS / (self.dim() as f64).sqrt());
        let Encoding { scale, squared_norms: (least, most), .. } = self.encoding;
        let (score, rounding) = (least_score.map(|it| it as f64), (self.dim() as f64).sqrt() / 2.0);
        let (flag, probe, safe, limit) = match self.metric() {
            Metric::InnerProduct => {
                let longest = score.map_or(f64::INFINITY, |it| (it.max(0.0) / 2.0 / cosine).sqrt());
                let safe = self.max_norm().is_some() && (most as f64).sqrt() <= longest;
                let limit = (longest - rounding).max(0.0) / scale * (1.0 - MARGIN);
                ("--max-norm", "a long vector", safe, format!("at most {limit:.4}"))
            }
            Metric::Euclidean | Metric::Mahalanobis => {
                let shortest = (-score.unwrap_or(0.0) / (2.0 - 2.0 * cosine)).sqrt();
                let safe = least > 0 && (least as f64).sqrt() >= shortest;
                let limit = (shortest + rounding) / scale * (1.0 + MARGIN);
                ("--min-norm", "a short vector", safe, format!("at least {limit:.4}"))
            }
            Metric::Cosine | Metric::Hamming | Metric::MaskedHamming => return Ok(()),
        };
        let at_bound = match self.has_secret_bound() {
            true => ", and one that suits the secret bound".into(),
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
