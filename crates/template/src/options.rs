//! The parts of a spec that came after its first format.
//!
//! A spec can gain no field, as its bytes are under the signatures of gate credentials, the hashes
//! in login stores and the fingerprints of deployments. Its last field is therefore either nothing,
//! or a list of tagged options, sorted by tag and each with its length. An unknown tag is refused.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, ensure};

/// The threshold of a search, for as long as the gallery holds at most so many templates.
pub type Step = (u64, f64);

/// A cosine gallery that decides by `<x - centre, y - centre>`, for unit vectors `x` and `y`.
///
/// Where all of a model's vectors lie in a narrow cone, those near its axis are close to everyone.
/// Centring takes that advantage away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Centring {
    /// Its length is at most 0.75.
    pub centre: Vec<f64>,
    /// Cosines in rising order, each with the centred score that has the same false-match rate. A
    /// spec states its thresholds as cosines, and each stands for the first entry at or above it.
    pub thresholds: Vec<(f64, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Extension", into = "Extension")]
pub(crate) struct Options {
    pub verification: Option<f64>,
    pub schedule: Option<Vec<Step>>,
    pub centring: Option<Centring>,
    /// Replaces `max_norm` in all but the choice of the scale, which stored templates depend on.
    pub tightened_norm: Option<f64>,
}

#[derive(Serialize, Deserialize)]
enum Extension {
    None,
    Tagged(Vec<(u32, Vec<u8>)>),
}

impl From<Options> for Extension {
    fn from(Options { verification, schedule, centring, tightened_norm }: Options) -> Self {
        fn bytes(value: Option<impl Serialize>) -> Option<Vec<u8>> {
            value.map(|value| postcard::to_stdvec(&value).expect("plain data encodes"))
        }
        let values = [bytes(verification), bytes(schedule), bytes(centring), bytes(tightened_norm)];
        let tagged: Vec<_> =
            (1..).zip(values).filter_map(|(tag, value)| Some((tag, value?))).collect();
        if tagged.is_empty() { Self::None } else { Self::Tagged(tagged) }
    }
}

impl TryFrom<Extension> for Options {
    type Error = Error;

    fn try_from(extension: Extension) -> Result<Self> {
        fn value<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
            match postcard::take_from_bytes(bytes) {
                Ok((value, [])) => Ok(Some(value)),
                _ => bail!(InvalidSpec, "an option of the spec is malformed"),
            }
        }
        let mut options = Self::default();
        let Extension::Tagged(tagged) = extension else { return Ok(options) };
        let sorted = !tagged.is_empty() && tagged.is_sorted_by(|a, b| a.0 < b.0);
        ensure!(sorted, InvalidSpec, "the options of the spec are out of order");
        for (tag, bytes) in &tagged {
            match tag {
                1 => options.verification = value(bytes)?,
                2 => options.schedule = value(bytes)?,
                3 => options.centring = value(bytes)?,
                4 => options.tightened_norm = value(bytes)?,
                _ => bail!(UnsupportedFormat, "the spec has the unknown option {tag}"),
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_have_one_encoding_and_unknown_ones_are_refused() {
        let read = |bytes: &[u8]| postcard::from_bytes::<Options>(bytes).ok();
        let half = [&[8][..], &0.5f64.to_le_bytes()].concat();
        let tagged = |tags: &[u8]| {
            let each = tags.iter().flat_map(|&tag| [&[tag][..], &half].concat());
            [1, tags.len() as u8].into_iter().chain(each).collect::<Vec<_>>()
        };
        let both =
            Options { verification: Some(0.5), tightened_norm: Some(0.5), ..Default::default() };
        for (options, bytes) in [(Options::default(), vec![0]), (both, tagged(&[1, 4]))] {
            assert_eq!(postcard::to_stdvec(&options).unwrap(), bytes);
            assert_eq!(read(&bytes), Some(options));
        }
        for tags in [&[][..], &[4, 1], &[1, 1], &[1, 9], &[2]] {
            assert_eq!(read(&tagged(tags)), None, "{tags:?}");
        }
    }
}
