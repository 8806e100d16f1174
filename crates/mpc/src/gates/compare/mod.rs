//! The sign of a shared word, in one round or in few bytes.

mod carry_tree;
mod fss;

use serde::{Deserialize, Serialize};
use veilmatch_base::{Result, Secret, named};
use veilmatch_kernels::Word;

use super::{Gates, Values};

/// The two ways to compare. They give the same answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Comparison {
    /// Function secret sharing: about 400 bytes from the dealer for each value.
    OneRound,
    /// A carry tree on Boolean triples: about 12 bytes for each value, and five rounds.
    Lean,
}

named!(Comparison { OneRound = "one-round", Lean = "lean" }
    else Usage, "a comparison is one-round or lean");

impl Comparison {
    /// The rounds that words of so many `bits` take.
    #[doc(hidden)]
    pub fn rounds(self, bits: u32) -> u32 {
        match self {
            Self::OneRound => fss::ROUNDS,
            Self::Lean => carry_tree::rounds(bits),
        }
    }

    /// At least what a server is dealt for one word of type `W`.
    #[doc(hidden)]
    pub fn dealt_bytes<W: Word>(self, bits: u32) -> usize {
        match self {
            Self::OneRound => fss::dealt_bytes(bits),
            Self::Lean => carry_tree::dealt_bytes::<W>(bits),
        }
    }
}

impl Gates<'_> {
    /// Whether each value is at least zero. Each must fit `bits` bits, sign included: from 2 to the
    /// size of a word. Either server's share of the result is uniform.
    pub async fn non_negative<W: Word>(
        &mut self,
        mut values: Values<W>,
        bits: u32,
    ) -> Result<Secret<u64>> {
        match self.lane.comparison {
            Comparison::OneRound => self.compare_by_fss(values.words, bits).await,
            Comparison::Lean => {
                self.distribute(&mut values)?;
                self.compare_by_carries(values.words, bits as usize).await
            }
        }
    }
}
