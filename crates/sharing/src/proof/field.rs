//! Arithmetic modulo a public prime of 64 bits, by Montgomery's reduction, which does not branch.

/// The integers modulo a prime from 2^63 to 2^64.
#[derive(Clone, Copy)]
pub struct Field {
    prime: u64,
    /// Its inverse modulo 2^64.
    inverse: u64,
    /// 2^128 modulo it.
    square: u64,
}

impl Field {
    /// The first prime among these uniform words, which is uniform among the primes.
    pub fn first(words: impl Iterator<Item = u64>) -> Option<Self> {
        let prime =
            words.map(|word| word | 1 << 63 | 1).find(|&odd| primal_check::miller_rabin(odd))?;
        // Each of Newton's steps doubles the three bits in which an odd number is its own inverse.
        let step = |guess: u64, _| guess.wrapping_mul(2u64.wrapping_sub(prime.wrapping_mul(guess)));
        let square = (u128::MAX % u128::from(prime)) as u64 + 1;
        Some(Self { prime, inverse: (0..5).fold(prime, step), square })
    }

    /// `value / 2^64`. The value's high word must be below the prime.
    #[inline]
    pub fn shrink(self, value: u128) -> u64 {
        let multiple =
            u128::from((value as u64).wrapping_mul(self.inverse)) * u128::from(self.prime);
        self.minus((value >> 64) as u64, (multiple >> 64) as u64)
    }

    /// `2^64 value`.
    pub fn grow(self, value: u64) -> u64 {
        self.shrink(u128::from(value) * u128::from(self.square))
    }

    /// The residue of a number of any length.
    pub fn reduce(self, limbs: &[u64]) -> u64 {
        let shift_in = |high: u64, &limb: &u64| u128::from(high) << 64 | u128::from(limb);
        limbs.iter().rev().fold(0, |high, limb| self.grow(self.shrink(shift_in(high, limb))))
    }

    /// The residue of a public number.
    pub fn public(self, value: i128) -> u64 {
        if value == 0 { 0 } else { value.rem_euclid(self.prime.into()) as u64 }
    }

    /// Of a residue and any word.
    pub fn times(self, residue: u64, word: u64) -> u64 {
        self.grow(self.shrink(u128::from(residue) * u128::from(word)))
    }

    pub fn plus(self, a: u64, b: u64) -> u64 {
        self.minus(a, self.prime - b)
    }

    #[inline]
    pub fn minus(self, a: u64, b: u64) -> u64 {
        let (difference, borrow) = a.overflowing_sub(b);
        let wrapped = difference.wrapping_add(self.prime);
        std::hint::select_unpredictable(borrow, wrapped, difference)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_arithmetic_is_that_of_division() {
        let mut rng = StdRng::seed_from_u64(2);
        for start in [0, u64::MAX - 100, rng.random(), rng.random()] {
            let field = Field::first(start..).unwrap();
            let rest = |value: u128| (value % u128::from(field.prime)) as u64;
            for _ in 0..1000 {
                let mut draw =
                    || [0, u64::MAX, field.prime - 1, rng.random()][rng.random_range(0..6).min(3)];
                let (low, high) = (draw(), draw());
                let (a, b) = (rest(low.into()), rest(high.into()));
                assert_eq!(
                    field.reduce(&[low, high]),
                    rest(u128::from(high) << 64 | u128::from(low))
                );
                assert_eq!(field.times(a, high), rest(u128::from(a) * u128::from(high)));
                assert_eq!(field.plus(a, b), rest(u128::from(a) + u128::from(b)));
                assert_eq!(field.plus(field.minus(a, b), b), a);
            }
        }
        assert_eq!(Field::first(u64::MAX - 100..).unwrap().prime, u64::MAX - 94);
    }
}
