//! A matrix of words times many vectors, at the speed of the multiplier.
//!
//! The vectors are packed side by side in *panels*, one cache line wide. Each word of a row is spread
//! over a register and multiplied with a whole line, so rows are read where they lie, at any
//! alignment, and no sum has to be folded. Long rows are cut into bands, so that a panel's band stays
//! in the first cache while the rows pass by.

use zeroize::Zeroizing;

use crate::product::multiply_add;
use crate::simd::{Job, Simd};
use crate::{Backend, Rows, Word};

const LINE: usize = 64;
const TILE_ROWS: usize = Backend::TILE_ROWS;
const BAND_LINES: usize = 512;
/// Rows whose sums are gathered before they are written out.
const BLOCK_ROWS: usize = 96;
/// A panel with fewer vectors, or one for fewer rows, is slower than taking each vector alone.
const LEAST_VECTORS: usize = 7;
const LEAST_ROWS: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; LINE]);

impl Default for Line {
    fn default() -> Self {
        Self([0; LINE])
    }
}

impl zeroize::DefaultIsZeroes for Line {}

/// Vectors of one length, ready for [`Backend::matrix_product`].
pub struct Factors<'a, W> {
    vectors: Vec<&'a [W]>,
    /// The panels of the first so many.
    packed: usize,
    panels: Zeroizing<Vec<Line>>,
}

impl<'a, W: Word> Factors<'a, W> {
    /// The bytes of a row that are multiplied at once: a word, or two of 16 bits.
    const UNIT: usize = if W::BYTES == 8 { 8 } else { 4 };
    const ABREAST: usize = LINE / Self::UNIT;

    /// Prepares for about so many `rows` in all.
    pub fn new(vectors: Vec<&'a [W]>, rows: usize) -> Self {
        let rest = vectors.len() % Self::ABREAST;
        let packed = match rows < LEAST_ROWS {
            true => 0,
            false => vectors.len() - if rest < LEAST_VECTORS { rest } else { 0 },
        };
        let lines = vectors.first().map_or(0, |vector| size_of_val(*vector) / Self::UNIT);
        let mut panels =
            Zeroizing::new(vec![Line::default(); packed.div_ceil(Self::ABREAST) * lines]);
        for (panel, vectors) in
            panels.chunks_mut(lines.max(1)).zip(vectors[..packed].chunks(Self::ABREAST))
        {
            for (at, line) in panel.iter_mut().enumerate() {
                for (unit, vector) in line.0.chunks_exact_mut(Self::UNIT).zip(vectors) {
                    unit.copy_from_slice(
                        &bytemuck::cast_slice(vector)[at * Self::UNIT..][..Self::UNIT],
                    );
                }
            }
        }
        Self { vectors, packed, panels }
    }

    /// The vectors as they were given.
    pub fn vectors(&self) -> &[&'a [W]] {
        &self.vectors
    }
}

impl Backend {
    /// The rows in a tile. A multiple of this many is quickest.
    pub const TILE_ROWS: usize = 3;

    /// The dot product of each row with each vector: that of row `r` and vector `v` goes to
    /// `products[v][first + r]`. It is quickest if the rows fit the second cache.
    pub fn matrix_product<W: Word>(
        self,
        rows: Rows,
        factors: &Factors<W>,
        products: &mut [&mut [W]],
        first: usize,
    ) {
        assert_eq!(factors.vectors.len(), products.len());
        assert!(factors.vectors.iter().all(|vector| size_of_val(*vector) == rows.row_bytes()));
        let (packed, alone) = products.split_at_mut(factors.packed);
        for (vector, products) in factors.vectors[factors.packed..].iter().zip(alone) {
            self.products(rows, vector, &mut products[first..][..rows.count()]);
        }
        if !packed.is_empty() {
            self.run(Matrix { rows, factors, products: packed, first });
        }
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
    factors: &'a Factors<'a, W>,
    products: &'a mut [&'b mut [W]],
    first: usize,
}

impl<W: Word> Job for Matrix<'_, '_, W> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (rows, unit, abreast) = (self.rows, Factors::<W>::UNIT, Factors::<W>::ABREAST);
        let lines = rows.row_bytes() / unit;
        let mut sums = Zeroizing::new([Line::default(); BLOCK_ROWS]);
        for start in (0..rows.count()).step_by(BLOCK_ROWS) {
            let sums = &mut sums[..BLOCK_ROWS.min(rows.count() - start)];
            for (index, products) in self.products.chunks_mut(abreast).enumerate() {
                sums.fill(Line::default());
                let panel = &self.factors.panels[index * lines..][..lines];
                for (band, lines) in panel.chunks(BAND_LINES).enumerate() {
                    let (skip, whole) =
                        (band * BAND_LINES * unit, sums.len() - sums.len() % TILE_ROWS);
                    for row in (0..whole).step_by(TILE_ROWS) {
                        let (place, sums) = ((rows, start + row, skip), &mut sums[row..]);
                        // Only the first panel waits for memory.
                        match index {
                            0 => tile::<S, W, TILE_ROWS, true>(simd, place, lines, sums),
                            _ => tile::<S, W, TILE_ROWS, false>(simd, place, lines, sums),
                        }
                    }
                    for row in whole..sums.len() {
                        tile::<S, W, 1, false>(
                            simd,
                            (rows, start + row, skip),
                            lines,
                            &mut sums[row..],
                        );
                    }
                }

                let vectors = &self.factors.vectors[index * abreast..];
                for (lane, (products, vector)) in products.iter_mut().zip(vectors).enumerate() {
                    let products = &mut products[self.first + start..][..sums.len()];
                    for (product, sums) in products.iter_mut().zip(&*sums) {
                        *product = bytemuck::pod_read_unaligned(&sums.0[lane * unit..][..W::BYTES]);
                    }
                    // An odd number of 16-bit words leaves one that is in no line.
                    if let Some(&last) = vector.get(lines * unit / W::BYTES) {
                        for (row, product) in (start..).zip(products) {
                            let word: W =
                                bytemuck::pod_read_unaligned(&rows.row(row)[lines * unit..]);
                            *product = product.plus(word.times(last));
                        }
                    }
                }
            }
        }
    }
}

/// Adds to `sums` the products of one band with `R` rows, from `first` and past `skip` bytes of each.
#[inline(always)]
fn tile<S: Simd, W: Word, const R: usize, const PREFETCH: bool>(
    simd: S,
    (rows, first, skip): (Rows, usize, usize),
    lines: &[Line],
    sums: &mut [Line],
) {
    let (unit, parts) = (Factors::<W>::UNIT, LINE / S::BYTES);
    let mut units: [&[[u8; 4]]; R] = [&[]; R];
    let mut gathered = [[simd.splat(0); 4]; R];
    for r in 0..R {
        units[r] = &rows.row(first + r)[skip..].as_chunks().0[..lines.len() * (unit / 4)];
        for (part, sum) in gathered[r][..parts].iter_mut().enumerate() {
            *sum = simd.load(&sums[r].0[part * S::BYTES..]);
        }
    }
    for (at, line) in lines.iter().enumerate() {
        for r in 0..R {
            let word = match unit {
                4 => simd.splat32(u32::from_le_bytes(units[r][at])),
                _ => simd.splat64(bytemuck::cast([units[r][2 * at], units[r][2 * at + 1]])),
            };
            if PREFETCH {
                simd.prefetch(
                    units[r].as_ptr().cast::<u8>().wrapping_add(at * unit + R * rows.stride()),
                );
            }
            for (part, sum) in gathered[r][..parts].iter_mut().enumerate() {
                *sum =
                    multiply_add::<S, W>(simd, *sum, word, simd.load(&line.0[part * S::BYTES..]));
            }
        }
    }
    for (sums, gathered) in sums.iter_mut().zip(gathered) {
        for (part, &sum) in gathered[..parts].iter().enumerate() {
            simd.store(&mut sums.0[part * S::BYTES..], sum);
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
            std::hint::black_box([simd.splat(0x0000_0003_0000_0005_0000_0007_0000_000b); 12]);
        for _ in 0..self.steps {
            for i in 0..12 {
                sums[i] = multiply_add::<S, u32>(simd, sums[i], sums[i], sums[(i + 6) % 12]);
            }
        }
        std::hint::black_box(sums);
        *self.done = self.steps * 12 * S::BYTES / 4;
    }
}
