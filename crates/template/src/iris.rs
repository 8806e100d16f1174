//! Iris codes: bits with a mask, compared at several rotations of the eye.
//!
//! An entry is 1 for a set bit, -1 for a clear one and 0 where the mask hides it, in open-iris's
//! order: 16 rows of columns, and 4 bits in each place. With `overlap` the bits that both codes can
//! use and `differing` those of them that differ, `<x, y> = overlap - 2 differing` and
//! `<|x|, |y|> = overlap`, so both counts come from dot products.

use veilmatch_base::{Result, ensure};

use crate::SpecBuilder;

const ROWS: usize = 16;
const PLACE_BITS: usize = 4;
/// As in open-iris and iris-mpc.
const DEFAULT_MAX_SHIFT: usize = 15;
const MOST_SHIFT: usize = 64;

/// When two iris codes match: if, at any one shift, they overlap enough and differ little enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IrisRule {
    /// The columns in a code.
    pub columns: usize,
    /// The probe is turned by up to this many columns each way.
    pub max_shift: usize,
    /// The fewest bits that both codes can use. The fewer are compared, the likelier it is that two
    /// strangers' agree by chance; at a sixteenth of a code, half of all probes match a stranger.
    pub min_overlap: usize,
    /// The threshold as a numerator and a denominator. Every `differing / overlap` lies on the same
    /// side of this as its floating-point value does of the threshold.
    #[doc(hidden)]
    pub fraction: (u32, u32),
}

impl IrisRule {
    /// The bits in one column.
    #[doc(hidden)]
    pub const COLUMN_BITS: usize = ROWS * PLACE_BITS;

    pub(crate) fn derive(spec: &SpecBuilder, threshold: f64) -> Result<Self> {
        let (dim, columns) = (spec.dim, spec.dim / Self::COLUMN_BITS);
        ensure!(
            dim.is_multiple_of(Self::COLUMN_BITS),
            InvalidSpec,
            "dim is {dim}, but an iris code has 64 bits in each column: 16384 for open-iris, and \
             12800 for iris-mpc"
        );
        let most = MOST_SHIFT.min(columns / 2);
        let max_shift = spec.max_shift.unwrap_or(DEFAULT_MAX_SHIFT.min(most));
        ensure!(max_shift <= most, InvalidSpec, "max_shift must be from 0 to {most} columns");
        let min_overlap = spec.min_overlap.unwrap_or(dim / 4);
        ensure!(
            (1..=dim).contains(&min_overlap),
            InvalidSpec,
            "min_overlap counts bits, and must be from 1 to {dim}"
        );
        Ok(Self { columns, max_shift, min_overlap, fraction: fraction(threshold, dim as u32) })
    }

    /// Where entry `index` lies when a code is laid out column by column, so that a shift is a
    /// rotation of the whole.
    #[doc(hidden)]
    pub fn by_column(&self, index: usize) -> usize {
        let (place, bit) = (index / PLACE_BITS, index % PLACE_BITS);
        (place % self.columns * ROWS + place / self.columns) * PLACE_BITS + bit
    }
}

/// The greatest fraction with a denominator of at most `most` whose quotient is at most `threshold`.
fn fraction(threshold: f64, most: u32) -> (u32, u32) {
    let greatest = |denominator: u32| {
        let near = (threshold * f64::from(denominator)) as u32;
        let within = |&numerator: &u32| f64::from(numerator) / f64::from(denominator) <= threshold;
        ((0..=near + 1).rev().find(within).unwrap_or(0), denominator)
    };
    let cross = |(numerator, _), (_, denominator)| u64::from(numerator) * u64::from(denominator);
    (1..=most).map(greatest).max_by(|&a, &b| cross(a, b).cmp(&cross(b, a))).unwrap_or((0, 1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fraction_decides_every_count_as_floating_point_does() {
        for threshold in [0.0, 0.1, 1.0 / 3.0, 0.345, 0.35, 0.5, 0.999, 1.0] {
            let (numerator, denominator) = super::fraction(threshold, 640);
            for overlap in 1..=640 {
                for differing in 0..=overlap {
                    assert_eq!(
                        differing * denominator <= numerator * overlap,
                        f64::from(differing) / f64::from(overlap) <= threshold
                    );
                }
            }
        }
    }
}
