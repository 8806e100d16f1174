//! The comparison by function secret sharing, `one-round` to users: a [`SignGate`] in a circuit.

use veilmatch_base::{Result, Secret, bail};
use veilmatch_kernels::Word;

use crate::SignGate;
use crate::gates::{Correlations, Gates, Role, read};

pub const ROUNDS: u32 = 1;
/// The more keys share one key of the hash, the easier it is to break any one of them.
const KEYS_PER_HASH: usize = 4096;

pub fn dealt_bytes(bits: u32) -> usize {
    SignGate::key_bytes(bits, 64).div_ceil(64)
}

impl Gates<'_> {
    pub(super) async fn compare_by_fss<W: Word>(
        &mut self,
        mut words: Secret<W>,
        bits: u32,
    ) -> Result<Secret<u64>> {
        let backend = self.lane.backend;
        let gates: Vec<_> = words
            .chunks(KEYS_PER_HASH)
            .map(|_| SignGate { backend, bits, batch: self.next_gate() })
            .collect();
        let mut signs = Secret::<u64>::zeroed(words.len().div_ceil(64));
        match &mut self.role {
            Role::Recorder(_)
            | Role::Server { correlations: Correlations { masks: Some(_), .. }, .. } => {
                bail!(Usage, "the one-round comparison needs a dealer; use the lean one")
            }
            Role::Dealer { seeds, keys, .. } => {
                for (gate, words) in gates.iter().zip(words.chunks(KEYS_PER_HASH)) {
                    let start = keys.len();
                    keys.resize(start + SignGate::key_bytes(bits, words.len()), 0);
                    gate.deal(*seeds, words, &mut keys[start..]);
                }
            }
            Role::Server { side, seed, correlations, mailbox } => {
                gates
                    .iter()
                    .zip(words.chunks_mut(KEYS_PER_HASH))
                    .for_each(|(gate, words)| gate.mask(seed, words));
                mailbox.post(Secret::from_bytes(words.as_ref()));
                mailbox.round().await;
                let each = words
                    .chunks(KEYS_PER_HASH)
                    .zip(signs.bytes_mut().chunks_mut(KEYS_PER_HASH / 8));
                for (gate, (words, signs)) in gates.iter().zip(each) {
                    let keys =
                        read(&mut correlations.keys, SignGate::key_bytes(bits, words.len()))?;
                    let masked =
                        [bytemuck::cast_slice(words), &mailbox.take(size_of_val(words))[..]];
                    gate.finish::<W>(
                        *side,
                        seed,
                        &keys,
                        masked,
                        &mut signs[..words.len().div_ceil(8)],
                    );
                }
            }
        }
        Ok(signs)
    }
}
