//! A number as a sum of squares. The proofs of gate and login modes show by these that a norm lies
//! in its range: the gap to each end is such a sum, and so is not negative.

use subtle::{Choice, ConditionallySelectable};

/// Taking away the greatest square leaves at most twice its root. Six such steps take 2^63 down to
/// 6, and three more take that to 0.
pub const SQUARES: usize = 9;

/// Numbers whose squares add up to `sum`, if that is below 2^63. It takes constant time.
pub fn squares(mut sum: u64) -> [u64; SQUARES] {
    std::array::from_fn(|_| {
        let root = (0..32).rev().fold(0u64, |root, bit| {
            let trial = root | 1 << bit;
            let too_large = Choice::from(u8::from(sum.overflowing_sub(trial * trial).1));
            u64::conditional_select(&trial, &root, too_large)
        });
        sum -= root * root;
        root
    })
}
