//! A matrix of words times many vectors, at the speed of the multiplier.
//!
//! A tile of three rows by four vectors keeps twelve sums in registers, so each word that is loaded
//! is used several times. Long rows are cut into bands, so that four vectors stay in the first cache
//! while the rows, of which the caller gives no more than fit the second, pass by.

use crate::product::{multiply_add, total};
use crate::simd::{Job, Simd};
use crate::{Backend, Rows, Word, reference};

const BAND_BYTES: usize = 4096;

impl Backend {
    /// The rows in a tile. A multiple of this many is quickest.
    pub const TILE_ROWS: usize = 3;

    /// The dot product of each row with each vector: that of row `r` and vector `v` goes to
    /// `products[v][first + r]`.
    pub fn matrix_product<W: Word>(
        self,
        rows: Rows,
        vectors: &[&[W]],
        products: &mut [&mut [W]],
        first: usize,
    ) {
        assert_eq!(vectors.len(), products.len());
        assert!(vectors.iter().all(|vector| size_of_val(*vector) == rows.row_bytes()));
        self.run(Matrix { rows, vectors, products, first });
    }

    /// Multiplies and adds 32-bit words in registers alone, and says how often. No product can be
    /// faster, so benchmarks take this as the machine's limit.
    pub fn spin_multiplier(self, steps: usize) -> usize {
        let mut done = 0;
        self.run(Spin { steps, done: &mut done });
        done
    }
}

struct Matrix<'a, 'b, W> {
    rows: Rows<'a>,
    vectors: &'a [&'a [W]],
    products: &'a mut [&'b mut [W]],
    first: usize,
}

/// The bytes of each row that are being worked on.
#[derive(Clone, Copy)]
struct Band {
    start: usize,
    len: usize,
}

impl<W: Word> Job for Matrix<'_, '_, W> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (count, len) = (self.rows.count(), self.rows.row_bytes());
        for products in &mut *self.products {
            products[self.first..][..count].fill(W::default());
        }
        for start in (0..len).step_by(BAND_BYTES) {
            let band = Band { start, len: BAND_BYTES.min(len - start) };
            for vector in (0..self.vectors.len()).step_by(4) {
                match self.vectors.len() - vector {
                    1 => self.all_rows::<S, 1>(simd, band, vector),
                    2 => self.all_rows::<S, 2>(simd, band, vector),
                    3 => self.all_rows::<S, 3>(simd, band, vector),
                    _ => self.all_rows::<S, 4>(simd, band, vector),
                }
            }
        }
    }
}

impl<W: Word> Matrix<'_, '_, W> {
    #[inline(always)]
    fn all_rows<S: Simd, const V: usize>(&mut self, simd: S, band: Band, vector: usize) {
        let whole = self.rows.count() / Backend::TILE_ROWS * Backend::TILE_ROWS;
        for row in (0..whole).step_by(Backend::TILE_ROWS) {
            self.tile::<S, { Backend::TILE_ROWS }, V>(simd, band, row, vector);
        }
        for row in whole..self.rows.count() {
            self.tile::<S, 1, V>(simd, band, row, vector);
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        band: Band,
        first_row: usize,
        first_vector: usize,
    ) {
        let (mut rows, mut vectors) = ([&[][..]; R], [&[][..]; V]);
        for (r, row) in rows.iter_mut().enumerate() {
            *row = &self.rows.row(first_row + r)[band.start..][..band.len];
        }
        for (v, vector) in vectors.iter_mut().enumerate() {
            let bytes: &[u8] = bytemuck::cast_slice(self.vectors[first_vector + v]);
            *vector = &bytes[band.start..][..band.len];
        }

        let mut sums = [[simd.splat(0); R]; V];
        let mut at = 0;
        while at + S::BYTES <= band.len {
            let mut words = [simd.splat(0); R];
            for r in 0..R {
                words[r] = simd.load(&rows[r][at..at + S::BYTES]);
            }
            for v in 0..V {
                let factors = simd.load(&vectors[v][at..at + S::BYTES]);
                for r in 0..R {
                    sums[v][r] = multiply_add::<S, W>(simd, sums[v][r], words[r], factors);
                }
            }
            at += S::BYTES;
        }

        for (v, sums) in sums.into_iter().enumerate() {
            let products = &mut self.products[first_vector + v][self.first + first_row..][..R];
            for r in 0..R {
                products[r] = products[r].plus(total::<S, W>(simd, sums[r]));
            }
        }
        if at < band.len {
            self.tails(&rows, &vectors, at, first_row, first_vector);
        }
    }

    /// What is left of a band after its last whole vector.
    #[inline(never)]
    fn tails(&mut self, rows: &[&[u8]], vectors: &[&[u8]], at: usize, row: usize, vector: usize) {
        for (factors, products) in vectors.iter().zip(&mut self.products[vector..]) {
            for (words, product) in rows.iter().zip(&mut products[self.first + row..]) {
                let rest = reference::product(&words[at..], bytemuck::cast_slice(&factors[at..]));
                *product = product.plus(rest);
            }
        }
    }
}

struct Spin<'a> {
    steps: usize,
    done: &'a mut usize,
}

impl Job for Spin<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // Enough chains to hide the latency. Each factor is the other chain's sum, so that the
        // compiler can neither hoist nor merge a product.
        let mut sums =
            std::hint::black_box([simd.splat(0x0000_0003_0000_0005_0000_0007_0000_000b); 14]);
        for _ in 0..self.steps {
            for i in 0..14 {
                sums[i] = multiply_add::<S, u32>(simd, sums[i], sums[i], sums[(i + 7) % 14]);
            }
        }
        std::hint::black_box(sums);
        *self.done = self.steps * 14 * S::BYTES / 4;
    }
}
