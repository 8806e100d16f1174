//! Who learns the score.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, err};

/// The paper's three protocols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protocol {
    /// The device sees the score, and is trusted to say whether it matches.
    DeviceScores = 1,
    /// The device may cheat, and the terminal sees the score.
    TerminalScores = 2,
    /// The device may cheat, and nobody sees the score.
    #[default]
    Garbled = 3,
}

impl TryFrom<i64> for Protocol {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        let all = [Self::DeviceScores, Self::TerminalScores, Self::Garbled];
        all.into_iter()
            .find(|&protocol| protocol as i64 == number)
            .ok_or_else(|| err!(InvalidSpec, "protocol must be 1, 2 or 3, not {number}"))
    }
}
