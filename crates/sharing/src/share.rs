//! Additive shares of vectors, and the skewed form in which they multiply.
//!
//! Funshade (section 2.1.2) opens `v + m_A + m_B`, where each server knows its own mask. Here each
//! then subtracts twice its own mask, which leaves A with `v + s` and B with `v - s`, for the skew
//! `s = m_B - m_A` that only the dealer knows. For two such vectors
//!
//! ```text
//! <x + a, y + b> + <x - a, y - b> = 2<x, y> + 2<a, b>
//! ```
//!
//! so each server stores one word and does one multiplication for each entry, where the paper's
//! protocol 5 has two and three, and the dealer accounts for the last term.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_base::{Link, Message, Party, Result, Secret, Seed};
use veilmatch_kernels::{Backend, Word};

/// Which of the two shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    /// The first.
    A,
    /// The second.
    B,
}

impl Side {
    /// Both, in order.
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    /// The server that holds this share.
    #[doc(hidden)]
    pub fn party(self) -> Party {
        [Party::ServerA, Party::ServerB][self as usize]
    }

    /// The server that holds the other.
    #[doc(hidden)]
    pub fn peer(self) -> Party {
        [Party::ServerB, Party::ServerA][self as usize]
    }
}

/// Turns `values` into B's share, and returns the seed that stands for A's.
pub fn split<W: Word>(backend: Backend, values: &mut [W]) -> Seed {
    let seed = Seed::fresh();
    subtract(values, &from_seed(backend, &seed, values.len()));
    seed
}

/// The words that a seed stands for.
pub fn from_seed<W: Word>(backend: Backend, seed: &Seed, len: usize) -> Secret<W> {
    seed.expand(backend, 0, len)
}

/// Turns this server's additive `share` into its skewed form, in one round. `mask` must be fresh
/// and unknown to the peer; `message` says to the peer what is being opened.
pub async fn skew<W: Word>(
    peer: &mut Link<'_>,
    message: &(impl Message + DeserializeOwned),
    share: &mut [W],
    mask: &[W],
) -> Result<()> {
    let mut masked = Secret::from_bytes(bytemuck::cast_slice(share));
    add(&mut masked, mask);
    let theirs = peer.exchange(message, masked.into()).await?;
    for ((own, &mask), theirs) in share.iter_mut().zip(mask).zip(W::decode(&theirs)) {
        *own = own.minus(mask).plus(theirs);
    }
    Ok(())
}

/// `values += more`. Panics if the lengths differ.
pub fn add<W: Word>(values: &mut [W], more: &[W]) {
    assert_eq!(values.len(), more.len());
    values.iter_mut().zip(more).for_each(|(value, &more)| *value = value.plus(more));
}

/// `values -= less`. Panics if the lengths differ.
pub fn subtract<W: Word>(values: &mut [W], less: &[W]) {
    assert_eq!(values.len(), less.len());
    values.iter_mut().zip(less).for_each(|(value, &less)| *value = value.minus(less));
}
