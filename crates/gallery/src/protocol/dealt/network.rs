//! Which comparison a dealt search should use: few rounds, or few bytes.

use std::time::Duration;

use veilmatch_mpc::gates::Comparison;
use veilmatch_sharing::Shape;
use veilmatch_template::Spec;

use crate::query::Reveal;

/// The links between the parties, for choosing a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// How long a message takes from one server to the other.
    pub latency: Duration,
    /// How fast the dealer can send to a server.
    pub bits_per_second: f64,
}

/// The processor time of all parties together, in seconds, as `veilmatch bench` measures it: what
/// the one-round comparison takes more for each value, and what any round takes.
const KEY_SECONDS: f64 = 200e-9;
const ROUND_SECONDS: f64 = 10e-6;

impl Network {
    /// Parties in one process.
    pub const NONE: Self = Self { latency: Duration::ZERO, bits_per_second: f64::INFINITY };

    /// The comparison that answers one search of so many `rows` sooner, dealing included.
    pub(crate) fn quicker_comparison(
        &self,
        spec: &Spec,
        rows: usize,
        reveal: Reveal,
    ) -> Comparison {
        let bits = spec.encoding().comparison_bits;
        let in_turn = match reveal {
            Reveal::Ids | Reveal::Count => 1,
            Reveal::Any => 2,
            Reveal::Best => 1 + rows.next_power_of_two().ilog2(),
        };
        let more_rounds = in_turn * (Comparison::Lean.rounds(bits) - 1);
        let waiting = f64::from(more_rounds) * (self.latency.as_secs_f64() + ROUND_SECONDS);

        let [keys, triples] =
            [Comparison::OneRound, Comparison::Lean].map(|way| way.dealt_bytes::<u32>(bits) as f64);
        let each = KEY_SECONDS + 8.0 * (keys - triples) / self.bits_per_second;
        let dealing = (rows * Shape::of(spec).fan()) as f64 * each;
        if dealing > waiting { Comparison::Lean } else { Comparison::OneRound }
    }
}
