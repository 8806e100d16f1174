//! Distributed point functions (DPFs) that compare, sixteen at a time.
//! [`crate::reference`] explains one.
//!
//! Corrections are interleaved so that a vector holds one level of neighbouring DPFs: for each
//! group of sixteen DPFs (the last may have fewer), for each level and then the leaf, one block
//! for each DPF.

use bytemuck::{cast_slice, cast_slice_mut};
use zeroize::Zeroize;

use crate::Backend;
use crate::simd::{IN_FLIGHT, Job, Simd};

/// The bit of a node that says whether to apply a correction. A DPF's two roots differ in it.
pub const CONTROL_BIT: u128 = 1 << 127;
/// Input bits that are looked up in one 128-bit leaf instead of being walked.
pub(crate) const LEAF_BITS: u32 = 7;

const GROUP: usize = 16;
const LEVEL_BYTES: usize = 16 * GROUP;
const PREFETCH_BYTES: usize = 8 * LEVEL_BYTES;

/// What a batch of DPF keys has in common.
#[derive(Clone, Copy)]
pub struct Dpf {
    /// Inputs are compared by this many low bits, at most 63.
    pub bits: u32,
    /// The public AES key of the hash.
    pub hash_key: [u8; 16],
}

impl Dpf {
    /// The size of one DPF's corrections, for inputs of `bits` bits.
    pub const fn correction_bytes(bits: u32) -> usize {
        16 * (bits.saturating_sub(LEAF_BITS) as usize + 1)
    }

    pub(crate) fn levels(&self) -> usize {
        self.bits.saturating_sub(LEAF_BITS) as usize
    }

    /// The turns from the root to the leaf of `input`, the first in the top bit, and its place in
    /// that leaf.
    #[inline(always)]
    pub(crate) fn split(&self, input: u64) -> (u64, u32) {
        let input = input & ((1 << self.bits) - 1);
        let turns = (input >> LEAF_BITS) << 1 << (63 - self.levels());
        (turns, input as u32 % 128)
    }
}

impl Backend {
    /// Writes the corrections that make each pair of roots share the function `x < point`.
    pub fn deal_dpfs(self, dpf: Dpf, roots: [&[u128]; 2], points: &[u64], out: &mut [u8]) {
        assert!(dpf.bits < 64 && roots.iter().all(|roots| roots.len() == points.len()));
        assert_eq!(out.len(), points.len() * Dpf::correction_bytes(dpf.bits));
        self.run(Deal { dpf, roots, points, out });
    }

    /// One party's share of `input < point` for each DPF, packed from the low bit of each byte.
    pub fn evaluate_dpfs(
        self,
        dpf: Dpf,
        roots: &[u128],
        corrections: &[u8],
        inputs: &[u64],
        out: &mut [u8],
    ) {
        assert!(dpf.bits < 64 && roots.len() == inputs.len());
        assert_eq!(corrections.len(), inputs.len() * Dpf::correction_bytes(dpf.bits));
        assert_eq!(out.len(), inputs.len().div_ceil(8));
        self.run(Walk { dpf, roots, corrections, inputs, out });
    }
}

struct Deal<'a> {
    dpf: Dpf,
    roots: [&'a [u128]; 2],
    points: &'a [u64],
    out: &'a mut [u8],
}

impl Job for Deal<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let cipher = simd.cipher(&self.dpf.hash_key);
        let group_bytes = GROUP * Dpf::correction_bytes(self.dpf.bits);
        let (mut first, mut second) = ([0; GROUP], [0; GROUP]);
        let (mut paths, mut leaves) = ([0; GROUP], [0; GROUP]);
        let mut padded = Vec::new();

        for (group, out) in self.out.chunks_mut(group_bytes).enumerate() {
            let count = GROUP.min(self.points.len() - group * GROUP);
            for i in 0..count {
                let index = group * GROUP + i;
                let (turns, place) = self.dpf.split(self.points[index]);
                (first[i], second[i]) = (self.roots[0][index], self.roots[1][index]);
                paths[i] = u128::from(turns) << 64;
                leaves[i] = (1 << place) - 1;
            }
            if count < GROUP {
                padded.resize(group_bytes, 0);
            }
            let target = if count < GROUP { &mut padded[..] } else { &mut *out };
            for lane in (0..GROUP).step_by(IN_FLIGHT * S::BLOCKS) {
                let inputs = [&first[lane..], &second[lane..], &paths[lane..], &leaves[lane..]];
                deal_lanes(simd, &cipher, inputs, target, 16 * lane);
            }
            for (level, padded) in out.chunks_mut(16 * count).zip(padded.chunks(LEVEL_BYTES)) {
                level.copy_from_slice(&padded[..level.len()]);
            }
        }
        [&mut first, &mut second, &mut paths, &mut leaves].into_iter().for_each(Zeroize::zeroize);
    }
}

/// Deals as many DPFs of a group as are in flight; `offset` is where they start in each level.
#[inline(always)]
fn deal_lanes<S: Simd>(
    simd: S,
    cipher: &S::Cipher,
    [first, second, paths, leaves]: [&[u128]; 4],
    out: &mut [u8],
    offset: usize,
) {
    let (mut nodes, mut paths) = (load(simd, first), load(simd, paths));
    // On the path the second party's node is the first's plus this, so only one is carried.
    let mut offsets = load(simd, second);
    for i in 0..IN_FLIGHT {
        offsets[i] = simd.xor(offsets[i], nodes[i]);
    }

    let (levels, leaf) = out.split_at_mut(out.len() - LEVEL_BYTES);
    for level in levels.chunks_exact_mut(LEVEL_BYTES) {
        deal_level(simd, cipher, (&mut nodes, &mut paths), &offsets, &mut level[offset..]);
    }
    let (_, both) = hash_pair(simd, cipher, &nodes, &offsets);
    for (i, wanted) in load(simd, leaves).into_iter().enumerate() {
        simd.store(&mut leaf[offset + i * S::BYTES..], simd.xor(both[i], wanted));
    }
}

/// Writes one level's corrections, and takes the first party's nodes a step along their paths.
#[inline(always)]
pub(crate) fn deal_level<S: Simd>(
    simd: S,
    cipher: &S::Cipher,
    (nodes, paths): (&mut Batch<S>, &mut Batch<S>),
    offsets: &Batch<S>,
    out: &mut [u8],
) {
    let out = &mut out[..IN_FLIGHT * S::BYTES];
    let (own, both) = hash_pair(simd, cipher, nodes, offsets);
    for i in 0..IN_FLIGHT {
        let right = simd.spread_top(paths[i]);
        paths[i] = simd.add64(paths[i], paths[i]);
        let correction = simd.xor(both[i], simd.xor(offsets[i], simd.and(right, offsets[i])));
        simd.store(&mut out[i * S::BYTES..], correction);
        let applied = simd.and(simd.spread_top(nodes[i]), correction);
        nodes[i] = simd.xor(simd.xor(own[i], simd.and(right, nodes[i])), applied);
    }
}

struct Walk<'a> {
    dpf: Dpf,
    roots: &'a [u128],
    corrections: &'a [u8],
    inputs: &'a [u64],
    out: &'a mut [u8],
}

impl Job for Walk<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let cipher = simd.cipher(&self.dpf.hash_key);
        let group_bytes = GROUP * Dpf::correction_bytes(self.dpf.bits);
        let (mut nodes, mut paths) = ([0; GROUP], [0; GROUP]);
        let mut padded = Vec::new();

        for (group, out) in self.out.chunks_mut(GROUP / 8).enumerate() {
            let inputs = &self.inputs[group * GROUP..];
            let inputs = &inputs[..inputs.len().min(GROUP)];
            let mut corrections = &self.corrections[group * group_bytes..];
            if inputs.len() < GROUP {
                for level in corrections.chunks(16 * inputs.len()) {
                    padded.extend_from_slice(level);
                    padded.resize(padded.len().next_multiple_of(LEVEL_BYTES), 0);
                }
                corrections = &padded;
            }
            for (i, &input) in inputs.iter().enumerate() {
                nodes[i] = self.roots[group * GROUP + i];
                paths[i] = u128::from(self.dpf.split(input).0) << 64;
            }
            for lane in (0..GROUP).step_by(IN_FLIGHT * S::BLOCKS) {
                let (nodes, paths) = (&mut nodes[lane..], &mut paths[lane..]);
                walk_lanes(simd, &cipher, nodes, paths, &corrections[..group_bytes], 16 * lane);
            }

            let mut shares = 0u16;
            for (i, &input) in inputs.iter().enumerate() {
                // Each left turn counts the control bits of the nodes before and after it.
                let (turns, place) = self.dpf.split(input);
                let left_turns = !turns >> 1 >> (63 - self.dpf.levels());
                let counted = paths[i] as u64 & (left_turns ^ left_turns << 1);
                shares |= ((counted.count_ones() as u16 ^ (nodes[i] >> place) as u16) & 1) << i;
            }
            out.copy_from_slice(&shares.to_le_bytes()[..out.len()]);
        }
        [&mut nodes, &mut paths].into_iter().for_each(Zeroize::zeroize);
    }
}

/// Replaces roots by leaves. As the turns leave each path at the top, the control bits of the
/// nodes on the way enter at the bottom.
#[inline(always)]
fn walk_lanes<S: Simd>(
    simd: S,
    cipher: &S::Cipher,
    roots: &mut [u128],
    turns: &mut [u128],
    corrections: &[u8],
    offset: usize,
) {
    let (mut nodes, mut paths) = (load(simd, roots), load(simd, turns));
    // The turns have run out at the leaf, which makes its step that of a left child.
    for level in corrections.chunks_exact(LEVEL_BYTES) {
        let level = &level[offset..][..IN_FLIGHT * S::BYTES];
        for line in (0..level.len()).step_by(64) {
            simd.prefetch(level.as_ptr().wrapping_add(PREFETCH_BYTES + line));
        }
        let mut rest = nodes;
        for i in 0..IN_FLIGHT {
            let (right, control) = (simd.spread_top(paths[i]), simd.spread_top(nodes[i]));
            paths[i] = simd.sub64(simd.add64(paths[i], paths[i]), control);
            let applied = simd.and(control, simd.load(&level[i * S::BYTES..]));
            let mixed = orthomorphism(simd, nodes[i]);
            rest[i] = simd.xor(simd.xor(mixed, applied), simd.and(right, nodes[i]));
            nodes[i] = mixed;
        }
        simd.encrypt(cipher, &mut nodes);
        for i in 0..IN_FLIGHT {
            nodes[i] = simd.xor(nodes[i], rest[i]);
        }
    }
    for i in 0..IN_FLIGHT {
        simd.store(&mut cast_slice_mut(roots)[i * S::BYTES..], nodes[i]);
        simd.store(&mut cast_slice_mut(turns)[i * S::BYTES..], paths[i]);
    }
}

pub(crate) type Batch<S> = [<S as Simd>::Vector; IN_FLIGHT];

/// The hashes of `nodes`, and their sums with the hashes of `nodes + offsets`.
#[inline(always)]
fn hash_pair<S: Simd>(
    simd: S,
    cipher: &S::Cipher,
    nodes: &Batch<S>,
    offsets: &Batch<S>,
) -> (Batch<S>, Batch<S>) {
    let (mut mixed, mut mixed_offsets) = (*nodes, *offsets);
    for i in 0..IN_FLIGHT {
        mixed[i] = orthomorphism(simd, nodes[i]);
        mixed_offsets[i] = orthomorphism(simd, offsets[i]);
    }
    let mut own = mixed;
    simd.encrypt(cipher, &mut own);
    let mut both = mixed;
    for i in 0..IN_FLIGHT {
        both[i] = simd.xor(mixed[i], mixed_offsets[i]);
    }
    simd.encrypt(cipher, &mut both);
    for i in 0..IN_FLIGHT {
        both[i] = simd.xor(simd.xor(both[i], own[i]), mixed_offsets[i]);
        own[i] = simd.xor(own[i], mixed[i]);
    }
    (own, both)
}

#[inline(always)]
pub(crate) fn orthomorphism<S: Simd>(simd: S, a: S::Vector) -> S::Vector {
    simd.xor(simd.swap64(a), simd.and(a, simd.splat(u128::MAX << 64)))
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, blocks: &[u128]) -> Batch<S> {
    let mut batch = [simd.splat(0); IN_FLIGHT];
    for (i, vector) in batch.iter_mut().enumerate() {
        *vector = simd.load(&cast_slice(blocks)[i * S::BYTES..]);
    }
    batch
}
