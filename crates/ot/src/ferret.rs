//! Silent correlated transfers: Ferret (Yang, Weng, Lan, Zhang and Wang, CCS 2020).
//!
//! The choices of a *round* are samples of learning parity with noise: each is the sum of ten bits of
//! a secret, which are the choices of earlier transfers, and of a noise with one bit set in each
//! tree. Only the sender speaks, and a round's first transfers are the *inputs* of the next.
//!
//! The sizes are emp-ot's `ferret_b9`. The paper's own, and emp-ot's earlier ones, fall short of 128
//! bits against later attacks on regular noise: see `docs/protocol/transfer.md`. None can be changed
//! alone.

use veilmatch_base::{Link, Result, Secret};
use veilmatch_kernels::PICKS;

use crate::keys::Keys;
use crate::messages::Levels;
use crate::tree;

/// The dimension, `k`.
const SECRET: usize = 1 << 16;
/// The weight of the noise, `t`.
const TREES: usize = 2400;
const DEPTH: usize = 9;
/// The transfers that a round uses up.
pub const INPUTS: usize = SECRET + TREES * DEPTH;
/// The transfers that it makes, `n`.
pub const OUTPUTS: usize = TREES << DEPTH;

/// Turns `inputs` into `outputs`. The sender is the one with an `offset`.
pub async fn round(
    peer: &mut Link<'_>,
    keys: &mut Keys,
    offset: Option<u128>,
    inputs: Secret<u128>,
    outputs: &mut [u128],
) -> Result<()> {
    let (secret, transfers) = inputs.split_first_chunk::<SECRET>().expect("the inputs hold it");
    let mut levels = Secret::<u128>::zeroed(TREES * (DEPTH - 1));
    if offset.is_none() {
        let (Levels {}, body) = peer.receive_with(size_of_val(&*levels)).await?;
        levels = Secret::from_bytes(&body);
    }

    let (backend, code) = (keys.backend, keys.next());
    let mut picks = vec![[0; PICKS]; 1 << DEPTH];
    let trees = transfers.chunks(DEPTH).zip(levels.chunks_mut(DEPTH - 1));
    for (index, (leaves, (transfers, sums))) in
        outputs.chunks_mut(1 << DEPTH).zip(trees).enumerate()
    {
        let noisy = match offset {
            Some(offset) => {
                tree::grow(backend, &keys.next(), offset, transfers, sums, leaves);
                None
            }
            None => Some(tree::regrow(backend, &keys.next(), transfers, sums, leaves)),
        };
        leaves.iter_mut().for_each(|leaf| *leaf &= !1);
        if let Some(place) = noisy {
            backend.xor_at(leaves, place, 1);
        }
        backend.prg(&code, index as u64, 0, bytemuck::cast_slice_mut(&mut picks));
        backend.xor_picks(secret, &picks, leaves);
    }

    if offset.is_some() {
        peer.send_with(&Levels {}, levels.into()).await?;
    }
    Ok(())
}
