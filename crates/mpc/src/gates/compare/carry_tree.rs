//! The comparison by a carry tree, `lean` to users.
//!
//! It adds the two servers' shares in binary, far enough to find the top bit. Each server cuts its own
//! share into digits of two bits. One round gives shares of whether each pair of digits *generates* a
//! carry and whether it *propagates* one, and each further round joins neighbours. For 32 bits that is
//! five rounds, 93 bits each way and 94 from the dealer.

use veilmatch_base::memory::copy;
use veilmatch_base::{Result, Secret};
use veilmatch_kernels::Word;
use veilmatch_ot::{Planes, Term};

use crate::gates::Gates;
use crate::gates::cross::{Group, Xor};
use crate::gates::logic::add_product;
use crate::gates::ot_preprocessing::Wiring;

pub fn rounds(bits: u32) -> u32 {
    1 + (bits / 2).next_power_of_two().ilog2()
}

pub fn dealt_bytes<W: Word>(bits: u32) -> usize {
    W::BYTES + (bits as usize).div_ceil(4)
}

impl Gates<'_> {
    pub(super) async fn compare_by_carries<W: Word>(
        &mut self,
        words: Secret<W>,
        bits: usize,
    ) -> Result<Secret<u64>> {
        let (blocks, digits) = (words.len().div_ceil(64), bits / 2);
        // A node is a plane that says where it generates, and one that says where it propagates.
        let [mut signs, mut inputs, mut nodes] =
            [1, 3 * digits, 2 * digits].map(|planes| Secret::<u64>::zeroed(planes * blocks));
        if self.evaluates() {
            // An odd number of bits below the sign gets a plane of zeros beneath, which carries nothing.
            let mut planes = Secret::<u64>::zeroed((2 * digits + 1) * blocks);
            self.lane.backend.bit_planes(&words, &mut planes[(2 * digits + 1 - bits) * blocks..]);
            copy(&mut signs, &planes[2 * digits * blocks..]);
            let each = inputs.chunks_mut(3 * blocks).zip(nodes.chunks_mut(2 * blocks));
            for ((inputs, node), digit) in each.zip(planes.chunks(2 * blocks)) {
                let (bits, both) = inputs.split_at_mut(2 * blocks);
                copy(bits, digit);
                add_product(both, &digit[..blocks], &digit[blocks..]);
                copy(&mut node[blocks..], both);
            }
        }
        drop(words);

        let form = |a: &[u64], b: &[u64], nodes: &mut [u64]| join_digits(a, b, nodes, blocks);
        let crossing =
            self.begin_cross::<u64, Xor, _>(inputs, nodes, wire_digits(digits, blocks), form)?;
        self.round().await;
        let mut nodes = self.end_cross(crossing);
        while nodes.len() > 2 * blocks {
            nodes = self.join_nodes(nodes, blocks).await?;
        }

        Xor::add(&mut signs, &nodes[..blocks]);
        let flip = self.public(u64::MAX);
        signs.iter_mut().for_each(|block| *block ^= flip);
        Ok(signs)
    }

    /// A pair generates if its high node does, or propagates what the low one generates; it
    /// propagates if both do.
    async fn join_nodes(&mut self, nodes: Secret<u64>, blocks: usize) -> Result<Secret<u64>> {
        let pairs = nodes.chunks_exact(4 * blocks);
        let unpaired = Secret::concat([pairs.remainder()]);
        let [mut inputs, mut joined] =
            [3, 2].map(|planes| Secret::<u64>::zeroed(pairs.len() * planes * blocks));
        if self.evaluates() {
            let each = inputs.chunks_mut(3 * blocks).zip(joined.chunks_mut(2 * blocks));
            for ((inputs, node), pair) in each.zip(pairs) {
                copy(&mut inputs[..2 * blocks], &pair[..2 * blocks]);
                copy(&mut inputs[2 * blocks..], &pair[3 * blocks..]);
                copy(&mut node[..blocks], &pair[2 * blocks..3 * blocks]);
            }
        }
        drop(nodes);
        let crossing = self.begin_and(inputs, joined, blocks, 2)?;
        self.round().await;
        let joined = self.end_cross(crossing);
        Ok(if unpaired.is_empty() { joined } else { Secret::concat([&*joined, &unpaired]) })
    }
}

/// With each digit as its low bit, its high bit and their AND, and leaving out of `propagates` the
/// two terms that each server knows alone:
///
/// ```text
/// generates  = a.high b.high + (a.high + b.high) a.low b.low
/// propagates = (a.high + b.high) (a.low + b.low)
/// ```
fn join_digits(a: &[u64], b: &[u64], nodes: &mut [u64], blocks: usize) {
    let digits = a.chunks(3 * blocks).zip(b.chunks(3 * blocks));
    for ((a, b), node) in digits.zip(nodes.chunks_mut(2 * blocks)) {
        let plane = |digit, index: usize| &<[u64]>::split_at(digit, index * blocks).1[..blocks];
        let (a_low, a_high, a_both) = (plane(a, 0), plane(a, 1), plane(a, 2));
        let (b_low, b_high, b_both) = (plane(b, 0), plane(b, 1), plane(b, 2));
        let (generates, propagates) = node.split_at_mut(blocks);
        let propagates = &mut propagates[..blocks];
        for i in 0..blocks {
            generates[i] ^= a_high[i] & b_high[i] ^ a_both[i] & b_low[i] ^ a_low[i] & b_both[i];
            propagates[i] ^= a_high[i] & b_low[i] ^ a_low[i] & b_high[i];
        }
    }
}

/// The terms of [`join_digits`].
fn wire_digits(digits: usize, blocks: usize) -> Wiring {
    let ([low, high, both], [generates, propagates]) = ([0, 1, 2], [0, 1]);
    let terms = [
        (high, high, generates),
        (both, low, generates),
        (low, both, generates),
        (high, low, propagates),
        (low, high, propagates),
    ];
    let terms = terms.map(|(sender, receiver, sum)| Term { sender, receiver, sum }).into();
    Wiring::Bits(Planes { groups: digits, blocks, factors: 3, sums: 2, terms })
}
