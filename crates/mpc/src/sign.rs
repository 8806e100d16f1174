//! The one-round comparison: XOR shares of `value >= 0`, by function secret sharing.
//!
//! This takes the place of Funshade's algorithms 1 and 2, which evaluate two comparison functions
//! and whose last correction term is wrong for two masks. One function suffices. With the opened
//! `z = value + r`, and `low` for all bits but the sign,
//!
//! ```text
//! sign(value) = sign(z) ^ sign(r) ^ (low(z) < low(r))
//! ```
//!
//! The servers hold additive shares of `value + offset`, where the dealer knows `offset`. Each adds
//! a mask from its own seed before opening, so `r = offset + mask_A + mask_B` is uniform to either
//! server and no share of it is sent. The roots of the trees come from the seeds as well. What is
//! sent is the same for both servers: the trees' corrections, `sign(r)` under a pad from each seed,
//! and the key of the hash.

use veilmatch_base::{Secret, Seed, random};
use veilmatch_kernels::{Backend, CONTROL_BIT, Dpf, Word};
use veilmatch_sharing::Side;

/// Gates for a batch of values.
///
/// A pair of seeds serves any number of batches, and each batch number **once**: two values opened
/// under one mask give away their difference.
#[derive(Clone, Copy)]
pub struct SignGate {
    /// The instruction set.
    pub backend: Backend,
    /// Every value fits this many bits, sign included: from 1 to the size of a word.
    pub bits: u32,
    /// Picks this batch's streams from the seeds. Stream 0 is left to the seeds' owner.
    pub batch: u64,
}

#[derive(Clone, Copy)]
enum Stream {
    Masks = 1,
    Roots,
    Pads,
}

impl SignGate {
    /// The size of the keys for `count` values.
    pub fn key_bytes(bits: u32, count: usize) -> usize {
        count * Dpf::correction_bytes(bits - 1) + count.div_ceil(8) + 16
    }

    /// The dealer's part: writes the keys, which both servers get.
    pub fn deal<W: Word>(self, seeds: [&Seed; 2], offsets: &[W], keys: &mut [u8]) {
        let count = offsets.len();
        assert_eq!(keys.len(), Self::key_bytes(self.bits, count));
        let (keys, hash_key) = keys.split_last_chunk_mut().expect("the size was checked");
        let (corrections, signs) = keys.split_at_mut(keys.len() - count.div_ceil(8));
        // A key for each batch, so that an attack on the hash has only that batch's nodes to hit.
        *hash_key = random();

        let [a, b] = seeds.map(|seed| self.expand::<W>(seed, Stream::Masks, count));
        let mut masks = Secret::zeroed(count);
        for (i, mask) in masks.iter_mut().enumerate() {
            *mask = offsets[i].plus(a[i]).plus(b[i]).widen();
        }
        let roots = Side::BOTH.map(|side| self.roots(side, seeds[side as usize], count));
        let tree = Dpf { bits: self.bits - 1, hash_key: *hash_key };
        self.backend.deal_dpfs(tree, [&roots[0], &roots[1]], &masks, corrections);

        let [a, b] = seeds.map(|seed| self.expand::<u8>(seed, Stream::Pads, signs.len()));
        for (i, masks) in masks.chunks(8).enumerate() {
            signs[i] = self.signs(masks) ^ a[i] ^ b[i];
        }
    }

    /// A server's first part: masks its shares, which may then be opened.
    pub fn mask<W: Word>(self, seed: &Seed, shares: &mut [W]) {
        veilmatch_sharing::share::add(shares, &self.expand(seed, Stream::Masks, shares.len()));
    }

    /// A server's second part: from both servers' masked shares, as bytes, its share of each
    /// `value >= 0`, packed from the low bit of each byte. Either share alone is uniform; bits past
    /// the last value mean nothing.
    pub fn finish<W: Word>(
        self,
        side: Side,
        seed: &Seed,
        keys: &[u8],
        masked: [&[u8]; 2],
        out: &mut [u8],
    ) {
        let [own, theirs] = masked.map(W::decode);
        let opened: Vec<u64> = own.zip(theirs).map(|(a, b)| a.plus(b).widen()).collect();
        assert_eq!(keys.len(), Self::key_bytes(self.bits, opened.len()));
        let (keys, &hash_key) = keys.split_last_chunk().expect("the size was checked");
        let (corrections, signs) = keys.split_at(keys.len() - out.len());

        let tree = Dpf { bits: self.bits - 1, hash_key };
        let roots = self.roots(side, seed, opened.len());
        self.backend.evaluate_dpfs(tree, &roots, corrections, &opened, out);

        let pads = self.expand::<u8>(seed, Stream::Pads, out.len());
        for (i, opened) in opened.chunks(8).enumerate() {
            // What both servers know, only one adds.
            let public = if side == Side::A { !(self.signs(opened) ^ signs[i]) } else { 0 };
            out[i] ^= pads[i] ^ public;
        }
    }

    fn signs(self, values: &[u64]) -> u8 {
        values
            .iter()
            .rev()
            .fold(0, |signs, value| signs << 1 | (value >> (self.bits - 1)) as u8 & 1)
    }

    fn roots(self, side: Side, seed: &Seed, count: usize) -> Secret<u128> {
        let control = if side == Side::A { 0 } else { CONTROL_BIT };
        let mut roots = self.expand::<u128>(seed, Stream::Roots, count);
        roots.iter_mut().for_each(|root| *root = *root & !CONTROL_BIT | control);
        roots
    }

    fn expand<T: bytemuck::Pod>(self, seed: &Seed, stream: Stream, len: usize) -> Secret<T> {
        seed.expand(self.backend, self.batch << 2 | stream as u64, len)
    }
}
