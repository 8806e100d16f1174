//! Integers of several 64-bit limbs, the lowest first. All arithmetic wraps, and none branches.

/// The integers modulo `2^(64 N)`.
pub trait Limbs: Sized {
    /// The element that is congruent to `value`.
    fn wrap(value: i128) -> Self;
    /// The sum in the ring.
    fn plus(self, other: Self) -> Self;
    /// The difference in the ring.
    fn minus(self, other: Self) -> Self;
    /// The product in the ring.
    fn times(self, other: Self) -> Self;
    /// The low 128 bits.
    fn low(self) -> u128;
}

impl<const N: usize> Limbs for [u64; N] {
    #[inline]
    fn wrap(value: i128) -> Self {
        std::array::from_fn(|limb| (value >> (64 * limb).min(127)) as u64)
    }

    #[inline]
    fn plus(mut self, other: Self) -> Self {
        let mut carry = false;
        for (limb, other) in self.iter_mut().zip(other) {
            (*limb, carry) = limb.carrying_add(other, carry);
        }
        self
    }

    #[inline]
    fn minus(mut self, other: Self) -> Self {
        let mut borrow = false;
        for (limb, other) in self.iter_mut().zip(other) {
            (*limb, borrow) = limb.borrowing_sub(other, borrow);
        }
        self
    }

    #[inline]
    fn times(self, other: Self) -> Self {
        let mut product = [0; N];
        for i in 0..N {
            let mut carry = 0;
            for j in 0..N - i {
                (product[i + j], carry) = self[i].carrying_mul_add(other[j], product[i + j], carry);
            }
        }
        product
    }

    #[inline]
    fn low(self) -> u128 {
        u128::from(self[1]) << 64 | u128::from(self[0])
    }
}

/// The dot product over the integers.
pub fn dot(a: &[u64], b: &[u64]) -> [u64; 3] {
    assert_eq!(a.len(), b.len());
    let (mut sum, mut carries) = (0u128, 0);
    for (&a, &b) in a.iter().zip(b) {
        let carry;
        (sum, carry) = sum.overflowing_add(u128::from(a) * u128::from(b));
        carries += u64::from(carry);
    }
    [sum as u64, (sum >> 64) as u64, carries]
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn two_limbs_are_native_integers_and_three_a_ring_above_them() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut draw = || [-1, 0, i128::MIN, rng.random()][rng.random_range(0..8).min(3)];
        for _ in 0..2000 {
            let (a, b, c) = (draw(), draw(), draw());
            let [x, y] = [a, b].map(<[u64; 2]>::wrap);
            assert_eq!(x.plus(y).low(), a.wrapping_add(b) as u128);
            assert_eq!(x.minus(y).low(), a.wrapping_sub(b) as u128);
            assert_eq!(x.times(y).low(), a.wrapping_mul(b) as u128);

            let [x, y, z] = [a, b, c].map(<[u64; 3]>::wrap);
            assert_eq!(x.minus(y).times(z).plus(y.times(z)), z.times(x));
            let (left, right) = ([a as u64, b as u64], [c as u64, a as u64]);
            let term = |at: usize| [left[at], 0, 0].times([right[at], 0, 0]);
            assert_eq!(dot(&left, &right), term(0).plus(term(1)));
        }
        assert_eq!(dot(&[u64::MAX; 2], &[u64::MAX; 2]), [2, u64::MAX - 3, 1]);
    }
}
