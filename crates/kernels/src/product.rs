//! A matrix of words times a vector, and a checksum of each row in the same pass.
//!
//! The product waits on memory, not on arithmetic, so checking every row on every search is
//! nearly free. The checksum is NH, the first layer of UMAC (Black et al., Crypto 1999): a change
//! that does not depend on the key goes unseen with probability at most 2^-32.

use crate::simd::{Job, Simd};
use crate::{Backend, Word, reference};

/// Rows that are read side by side, each from its own part of the matrix. Several streams keep
/// more requests to memory in flight than one, and share each load of the vector.
const STREAMS: usize = 4;
const PREFETCH_BYTES: usize = 448;

/// Rows of `len` bytes that start every `stride` bytes. Nothing needs to be aligned.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    bytes: &'a [u8],
    stride: usize,
    skip: usize,
    len: usize,
}

impl<'a> Rows<'a> {
    /// Panics unless `bytes` holds whole strides and a row fits its stride.
    pub fn new(bytes: &'a [u8], stride: usize, len: usize) -> Self {
        assert!(len <= stride && len.is_multiple_of(2) && bytes.len().is_multiple_of(stride));
        Self { bytes, stride, skip: 0, len }
    }

    /// One of `parts` equal parts of each row.
    pub fn part(self, index: usize, parts: usize) -> Self {
        assert!(index < parts && self.len.is_multiple_of(parts));
        Self { skip: self.skip + index * (self.len / parts), len: self.len / parts, ..self }
    }

    #[inline(always)]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(crate) fn row_bytes(&self) -> usize {
        self.len
    }

    /// How many rows there are.
    pub fn count(&self) -> usize {
        self.bytes.len() / self.stride
    }

    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> &'a [u8] {
        &self.bytes[index * self.stride + self.skip..][..self.len]
    }
}

impl Backend {
    /// The dot product of each row with `vector`.
    pub fn products<W: Word>(self, rows: Rows, vector: &[W], products: &mut [W]) {
        self.run(Scan::<W, true, false> { rows, vector, key: &[], products, checksums: &mut [] });
    }

    /// The checksum of each row. `key` has one word for every four bytes of a row, rounded up to
    /// an even number.
    pub fn checksums(self, rows: Rows, key: &[u32], checksums: &mut [u64]) {
        self.run(Scan::<u32, false, true> { rows, vector: &[], key, products: &mut [], checksums });
    }

    /// [`Self::products`] and [`Self::checksums`] of the very same bytes, read once.
    pub fn checked_products<W: Word>(
        self,
        rows: Rows,
        vector: &[W],
        products: &mut [W],
        key: &[u32],
        checksums: &mut [u64],
    ) {
        self.run(Scan::<W, true, true> { rows, vector, key, products, checksums });
    }
}

struct Scan<'a, W, const PRODUCT: bool, const CHECKSUM: bool> {
    rows: Rows<'a>,
    vector: &'a [W],
    key: &'a [u32],
    products: &'a mut [W],
    checksums: &'a mut [u64],
}

impl<W: Word, const PRODUCT: bool, const CHECKSUM: bool> Job for Scan<'_, W, PRODUCT, CHECKSUM> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (count, len) = (self.rows.count(), self.rows.len);
        assert!(!PRODUCT || (self.products.len(), size_of_val(self.vector)) == (count, len));
        assert!(
            !CHECKSUM || (self.checksums.len(), self.key.len()) == (count, 2 * len.div_ceil(8))
        );

        let spacing = count / STREAMS;
        for first in 0..spacing {
            self.scan::<S, STREAMS>(simd, first, spacing);
        }
        for first in spacing * STREAMS..count {
            self.scan::<S, 1>(simd, first, 0);
        }
    }
}

impl<W: Word, const PRODUCT: bool, const CHECKSUM: bool> Scan<'_, W, PRODUCT, CHECKSUM> {
    /// Does the `N` rows that lie `spacing` apart, from `first`.
    #[inline(always)]
    fn scan<S: Simd, const N: usize>(&mut self, simd: S, first: usize, spacing: usize) {
        // Two vectors to a step: one prefetch then serves a whole cache line under AVX2.
        let step = 2 * S::BYTES;
        let body = self.rows.len / step * step;
        let vector: &[u8] = bytemuck::cast_slice(self.vector);
        let key: &[u8] = bytemuck::cast_slice(self.key);
        let mut rows = [&[][..]; N];
        for (n, row) in rows.iter_mut().enumerate() {
            *row = self.rows.row(first + n * spacing);
        }

        let zero = simd.splat(0);
        let (mut products, mut checksums) = ([zero; N], [zero; N]);
        for at in (0..body).step_by(step) {
            for n in 0..N {
                let words = &rows[n][at..at + step];
                simd.prefetch(words.as_ptr().wrapping_add(PREFETCH_BYTES));
                for half in [0, S::BYTES] {
                    let words = simd.load(&words[half..]);
                    if PRODUCT {
                        let factors = simd.load(&vector[at..at + step][half..]);
                        products[n] = multiply_add::<S, W>(simd, products[n], words, factors);
                    }
                    if CHECKSUM {
                        let keyed = simd.add32(words, simd.load(&key[at..at + step][half..]));
                        let term = simd.mul_halves(keyed, simd.swap32(keyed));
                        checksums[n] = simd.add64(checksums[n], term);
                    }
                }
            }
        }

        for n in 0..N {
            let (index, tail) = (first + n * spacing, &rows[n][body..]);
            if PRODUCT {
                let rest = reference::product(tail, &self.vector[body / W::BYTES..]);
                self.products[index] = total::<S, W>(simd, products[n]).plus(rest);
            }
            if CHECKSUM {
                let rest = reference::checksum(tail, &self.key[body / 4..]);
                self.checksums[index] = simd.sum64(checksums[n]).wrapping_add(rest);
            }
        }
    }
}

/// The sum of what [`multiply_add`] has gathered.
#[inline(always)]
fn total<S: Simd, W: Word>(simd: S, sums: S::Vector) -> W {
    W::wrap(if W::BYTES == 8 { simd.sum64(sums) as i64 } else { simd.sum32(sums).into() })
}

/// `sum + a * b`, in lanes of one word, or of two 16-bit ones.
#[inline(always)]
pub(crate) fn multiply_add<S: Simd, W: Word>(
    simd: S,
    sum: S::Vector,
    a: S::Vector,
    b: S::Vector,
) -> S::Vector {
    if W::BYTES == 2 {
        return simd.add32(sum, simd.mul_pairs16(a, b));
    }
    if W::BYTES == 4 {
        return simd.add32(sum, simd.mul32(a, b));
    }
    // The two cross terms of a 64-bit product matter only modulo 2^32, and go in the high half.
    let cross = simd.mul32(a, simd.swap32(b));
    let high_halves = simd.splat(0xffff_ffff_0000_0000_ffff_ffff_0000_0000);
    let cross = simd.and(simd.add32(cross, simd.swap32(cross)), high_halves);
    simd.add64(sum, simd.add64(simd.mul_halves(a, b), cross))
}
