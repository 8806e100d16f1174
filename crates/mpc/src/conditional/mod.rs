//! CondEval and the two-round cosine (Cheng et al., PETS 2024) as whole protocols, with no gallery.
//!
//! A client gives two servers its inputs under masks, and the dealer the seed of those. The servers run
//! a [authenticated circuit](crate::gates::authenticated) and report to the dealer, who is the paper's *bank*: it
//! checks them and tells the client the result. The servers are told nothing, not even of an abort.

mod inputs;
mod parties;

use std::array;

use futures_lite::future::{block_on, zip};
use serde::Serialize;
use veilmatch_base::{Channel, Cost, Nonce, Result, Secret, ensure};
use veilmatch_sharing::Side;

pub use self::inputs::Inputs;
use self::inputs::Padded;
use crate::gates::authenticated::{Authenticated, Cosine, MAX_INSTANCES, Traps};

/// The most values, times instances, in one question. Each takes up to 1.2 KB of keys.
pub const MAX_TREES: usize = 500_000;
/// The most entries in a vector.
pub const MAX_ENTRIES: usize = 1 << 16;
/// The largest denominator of a threshold on the cosine.
pub const MAX_DENOMINATOR: u64 = 1 << 20;

/// How a condition and a comparison are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Connective {
    /// Both hold.
    And,
    /// At least one does.
    Or,
}

/// What all four parties know of a run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Question {
    form: Form,
    instances: u32,
}

#[derive(Clone, Copy, Debug, Serialize)]
enum Form {
    Conditional { connective: Connective, len: usize, bits: u32 },
    Cosine { dim: usize, numerator: i64, denominator: u64 },
}

/// The result of a run in one process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decided {
    /// One for each value, or the one for the cosine.
    pub answers: Vec<bool>,
    /// The client's, server A's, server B's and the dealer's.
    pub costs: [Cost; 4],
}

impl Question {
    /// For each of `len` values of so many `bits`, sign included: `condition`, `connective`,
    /// `value >= 0`. It takes one round.
    pub fn conditional(connective: Connective, len: usize, bits: u32) -> Result<Self> {
        ensure!((2..=64).contains(&bits), Usage, "bits must be from 2 to 64, not {bits}");
        ensure!(len > 0, Usage, "there are no values");
        Self { form: Form::Conditional { connective, len, bits }, instances: 1 }.malicious(1)
    }

    /// Whether the cosine of two vectors of `dim` integers is at least `numerator / denominator`. It
    /// takes two rounds.
    pub fn cosine(dim: usize, numerator: i64, denominator: u64) -> Result<Self> {
        ensure!(dim > 0, Usage, "the vectors are empty");
        ensure!(dim <= MAX_ENTRIES, Limit, "a vector has at most {MAX_ENTRIES} entries, not {dim}");
        ensure!(denominator <= MAX_DENOMINATOR, Limit, "the bound's denominator is at most 2^20");
        Cosine::new(numerator, denominator, Self::max_squared_norm(dim))?;
        Ok(Self { form: Form::Cosine { dim, numerator, denominator }, instances: 1 })
    }

    /// The same against a server that cheats, which passes with probability `1 / (2^instances - 1)`.
    /// One instance, as in a new question, is the semi-honest protocol.
    pub fn malicious(self, instances: u32) -> Result<Self> {
        ensure!(
            (1..=MAX_INSTANCES).contains(&instances),
            Usage,
            "there are at most {MAX_INSTANCES} instances, and at least one; not {instances}"
        );
        let (len, most) = (self.answers(), MAX_TREES / instances as usize);
        ensure!(len <= most, Limit, "one run takes at most {most} values, not {len}; split them");
        Ok(Self { instances, ..self })
    }

    /// The most that a vector's squared norm may be. Up to 512 entries, any of 16 bits will do; past
    /// that, longer vectors would show through their shares.
    pub fn max_squared_norm(dim: usize) -> u64 {
        ((dim as u64) << 30).min((1 << 48) / dim.max(1) as u64)
    }

    /// Runs all four parties here, joined by nothing but channels.
    pub fn run(&self, inputs: Inputs) -> Result<Decided> {
        let name = Nonce::fresh();
        let [ca, cb, cd, ab, ad, bd] = array::from_fn(|_| Channel::pair());
        let client = self.ask(name, inputs, [ca.0, cb.0, cd.0]);
        let a = self.serve(name, Side::A, [ca.1, ab.0, ad.0]);
        let b = self.serve(name, Side::B, [cb.1, ab.1, bd.0]);
        let dealer = self.deal(name, [cd.1, ad.1, bd.1]);
        let ((client, dealer), (a, b)) = block_on(zip(zip(client, dealer), zip(a, b)));
        let (answers, client) = client?;
        Ok(Decided { answers, costs: [client, a?, b?, dealer?] })
    }

    fn answers(&self) -> usize {
        match self.form {
            Form::Conditional { len, .. } => len,
            Form::Cosine { .. } => 1,
        }
    }

    /// A server's share of each answer, and the traps.
    async fn circuit(
        &self,
        gates: &mut Authenticated<'_>,
        own: &Padded,
    ) -> Result<(Secret<u64>, Traps)> {
        let traps = gates.traps(self.instances)?;
        let shares = match self.form {
            Form::Conditional { connective, bits, .. } => {
                let (values, conditions) =
                    (gates.input(&own.values)?, gates.input_bits(&traps, &own.bits)?);
                let values = gates.unmask(&values);
                match connective {
                    Connective::And => {
                        gates.and_non_negative(&traps, &conditions, &values, bits).await?
                    }
                    Connective::Or => {
                        gates.or_non_negative(&traps, &conditions, &values, bits).await?
                    }
                }
            }
            Form::Cosine { dim, numerator, denominator } => {
                let rule = Cosine::new(numerator, denominator, Self::max_squared_norm(dim))?;
                let vectors = [gates.input(&own.values[..dim])?, gates.input(&own.values[dim..])?];
                Secret::concat([&[gates.cosine(&traps, vectors.each_ref(), rule).await?][..]])
            }
        };
        Ok((shares, traps))
    }
}
