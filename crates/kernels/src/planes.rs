//! Words as bit planes, so that one operation on a `u64` acts on 64 of them.

use crate::simd::{Job, Simd};
use crate::{Backend, Word};

/// Blocks of 64 values that are transposed side by side, which the compiler turns into vectors.
const ABREAST: usize = 4;

impl Backend {
    /// Writes as many of the lowest planes as `planes` has room for. Each is one `u64` for every 64
    /// values, with value `i` in bit `i % 64`, and zeros past the last.
    pub fn bit_planes<W: Word>(self, values: &[W], planes: &mut [u64]) {
        let blocks = values.len().div_ceil(64);
        assert!(planes.len().is_multiple_of(blocks) && planes.len() <= 8 * W::BYTES * blocks);
        self.run(Planes { values, planes });
    }
}

struct Planes<'a, W> {
    values: &'a [W],
    planes: &'a mut [u64],
}

impl<W: Word> Job for Planes<'_, W> {
    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let blocks = self.values.len().div_ceil(64);
        let mut square = zeroize::Zeroizing::new([[0; ABREAST]; 64]);
        let (whole, rest) = self.values.as_chunks::<{ 64 * ABREAST }>();
        for (index, values) in whole.iter().enumerate() {
            transpose(values, &mut square);
            for (plane, bits) in self.planes.chunks_exact_mut(blocks).zip(&*square) {
                plane[index * ABREAST..][..ABREAST].copy_from_slice(bits);
            }
        }
        if !rest.is_empty() {
            let mut values = zeroize::Zeroizing::new([W::default(); 64 * ABREAST]);
            values[..rest.len()].copy_from_slice(rest);
            transpose(&values, &mut square);
            for (plane, bits) in self.planes.chunks_exact_mut(blocks).zip(&*square) {
                plane[whole.len() * ABREAST..].copy_from_slice(&bits[..rest.len().div_ceil(64)]);
            }
        }
    }
}

/// Packs the values into as many rows as a word has bits, and transposes each square of bits by
/// exchanging its quarters, then theirs, and so on.
#[inline(always)]
fn transpose<W: Word>(values: &[W; 64 * ABREAST], square: &mut [[u64; ABREAST]; 64]) {
    let bits = 8 * W::BYTES;
    for block in 0..ABREAST {
        for row in 0..bits {
            let mut packed = 0;
            for part in 0..64 / bits {
                packed |= values[64 * block + part * bits + row].widen() << (part * bits);
            }
            square[row][block] = packed;
        }
    }
    exchange::<32>(bits, square);
    exchange::<16>(bits, square);
    exchange::<8>(bits, square);
    exchange::<4>(bits, square);
    exchange::<2>(bits, square);
    exchange::<1>(bits, square);
}

#[inline(always)]
fn exchange<const HALF: usize>(bits: usize, square: &mut [[u64; ABREAST]; 64]) {
    let low_halves = u64::MAX / ((1 << HALF) + 1);
    for rows in square[..bits].chunks_exact_mut(2 * HALF) {
        let (upper, lower) = rows.split_at_mut(HALF);
        for (upper, lower) in upper.as_flattened_mut().iter_mut().zip(lower.as_flattened_mut()) {
            let differing = (*upper >> HALF ^ *lower) & low_halves;
            *upper ^= differing << HALF;
            *lower ^= differing;
        }
    }
}
