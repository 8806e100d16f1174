//! A [`Centring`], checked and turned into integers.

use veilmatch_base::{Result, bail, ensure};

use crate::{Centring, Encoding, Metric, Precision, SpecBuilder};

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

impl SpecBuilder {
    /// The centring, if any, at the threshold that stands for this cosine.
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
