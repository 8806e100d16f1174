//! DPFs whose comparison shares a secret block, where [`crate::Dpf`] shares a bit.
//!
//! They are walked to the last bit, and give XOR shares of the roots' difference if `x < point`, and
//! of zero if not. Corrections are interleaved as for the other DPFs, in whole groups.

use zeroize::Zeroize;

use crate::Backend;
use crate::dpf::{Batch, deal_level, load, orthomorphism};
use crate::simd::{IN_FLIGHT, Job, Simd};

const LEVEL_BYTES: usize = 16 * PayloadDpf::GROUP;

/// What a batch of such DPFs has in common.
#[derive(Clone, Copy)]
pub struct PayloadDpf {
    /// Inputs are compared by this many low bits, from 1 to 127.
    pub bits: u32,
    /// The public AES key of the hash.
    pub hash_key: [u8; 16],
}

impl PayloadDpf {
    /// A batch has a multiple of this many DPFs.
    pub const GROUP: usize = 16;

    /// The size of one DPF's corrections.
    pub const fn correction_bytes(bits: u32) -> usize {
        16 * bits as usize
    }

    fn check(self, dpfs: usize, corrections: &[u8]) {
        assert!((1..128).contains(&self.bits) && dpfs.is_multiple_of(Self::GROUP));
        assert_eq!(corrections.len(), dpfs * Self::correction_bytes(self.bits));
    }

    /// The 64 turns from this level on, the first in the top bit of each block.
    #[inline(always)]
    fn turns<S: Simd>(self, simd: S, inputs: &[u128], level: usize) -> Batch<S> {
        let mut turns = [0; Self::GROUP];
        for i in 0..IN_FLIGHT * S::BLOCKS {
            turns[i] = inputs[i] << (128 - self.bits) << level;
        }
        let batch = load(simd, &turns);
        turns.zeroize();
        batch
    }
}

impl Backend {
    /// Writes the corrections for each pair of roots, which must differ in the control bit.
    pub fn deal_payloads(
        self,
        dpf: PayloadDpf,
        roots: [&[u128]; 2],
        points: &[u128],
        out: &mut [u8],
    ) {
        dpf.check(points.len(), out);
        assert!(roots.iter().all(|roots| roots.len() == points.len()));
        self.run(Deal { dpf, roots, points, out });
    }

    /// Replaces each root by this party's share of the DPF's value at its input.
    pub fn evaluate_payloads(
        self,
        dpf: PayloadDpf,
        roots: &mut [u128],
        corrections: &[u8],
        inputs: &[u128],
    ) {
        dpf.check(inputs.len(), corrections);
        assert_eq!(roots.len(), inputs.len());
        self.run(Walk { dpf, roots, corrections, inputs });
    }
}

struct Deal<'a> {
    dpf: PayloadDpf,
    roots: [&'a [u128]; 2],
    points: &'a [u128],
    out: &'a mut [u8],
}

impl Job for Deal<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (dpf, cipher) = (self.dpf, simd.cipher(&self.dpf.hash_key));
        let group_bytes = LEVEL_BYTES * dpf.bits as usize;
        for first in (0..self.points.len()).step_by(IN_FLIGHT * S::BLOCKS) {
            let (group, lane) = (first / PayloadDpf::GROUP, first % PayloadDpf::GROUP);
            let mut nodes = load(simd, &self.roots[0][first..]);
            let mut offsets = load(simd, &self.roots[1][first..]);
            for i in 0..IN_FLIGHT {
                offsets[i] = simd.xor(offsets[i], nodes[i]);
            }
            let levels = &mut self.out[group * group_bytes..][..group_bytes];
            for (stage, levels) in levels.chunks_mut(64 * LEVEL_BYTES).enumerate() {
                let mut paths = dpf.turns(simd, &self.points[first..], 64 * stage);
                for level in levels.chunks_exact_mut(LEVEL_BYTES) {
                    let out = &mut level[16 * lane..];
                    deal_level(simd, &cipher, (&mut nodes, &mut paths), &offsets, out);
                }
            }
        }
    }
}

struct Walk<'a> {
    dpf: PayloadDpf,
    roots: &'a mut [u128],
    corrections: &'a [u8],
    inputs: &'a [u128],
}

impl Job for Walk<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (dpf, cipher) = (self.dpf, simd.cipher(&self.dpf.hash_key));
        let group_bytes = LEVEL_BYTES * dpf.bits as usize;
        for first in (0..self.inputs.len()).step_by(IN_FLIGHT * S::BLOCKS) {
            let (group, lane) = (first / PayloadDpf::GROUP, first % PayloadDpf::GROUP);
            let mut nodes = load(simd, &self.roots[first..]);
            let mut sums = [simd.splat(0); IN_FLIGHT];
            let levels = &self.corrections[group * group_bytes..][..group_bytes];
            for (stage, levels) in levels.chunks(64 * LEVEL_BYTES).enumerate() {
                let mut paths = dpf.turns(simd, &self.inputs[first..], 64 * stage);
                for level in levels.chunks_exact(LEVEL_BYTES) {
                    let level = &level[16 * lane..][..IN_FLIGHT * S::BYTES];
                    let mut mixed = nodes;
                    for i in 0..IN_FLIGHT {
                        mixed[i] = orthomorphism(simd, nodes[i]);
                    }
                    let mut hashes = mixed;
                    simd.encrypt(&cipher, &mut hashes);
                    for i in 0..IN_FLIGHT {
                        let correction = simd.load(&level[i * S::BYTES..]);
                        let applied = simd.and(simd.spread_top(nodes[i]), correction);
                        let left = simd.xor(simd.xor(hashes[i], mixed[i]), applied);
                        let (right, turns) = (simd.xor(left, nodes[i]), simd.spread_top(paths[i]));
                        paths[i] = simd.add64(paths[i], paths[i]);
                        sums[i] = simd.xor(sums[i], simd.xor(right, simd.and(turns, right)));
                        nodes[i] = simd.xor(left, simd.and(turns, nodes[i]));
                    }
                }
            }
            let out: &mut [u8] = bytemuck::cast_slice_mut(&mut self.roots[first..]);
            for (i, sum) in sums.into_iter().enumerate() {
                simd.store(&mut out[i * S::BYTES..], sum);
            }
        }
    }
}
