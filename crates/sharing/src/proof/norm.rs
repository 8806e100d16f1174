//! An interval as part of an equation.

use super::Statement;

/// Bounds a sum of squares `n`. The witness ends in bits `s` whose weighted sum is `most - n`, and can
/// be any number up to `most - least`. The equation is
///
/// ```text
/// n + <weights, s> + (most + 1) sum (s^2 - s) = most
/// ```
///
/// Each `s` adds at least zero to the left side, and one that is no bit adds more than `most`.
#[derive(Clone, Copy)]
pub struct Interval {
    /// The least that `n` may be.
    pub least: u64,
    /// The most, below 2^62.
    pub most: u64,
}

impl Interval {
    /// How many entries it adds to a witness.
    pub fn bits(self) -> usize {
        (u64::BITS - (self.most - self.least).leading_zeros()) as usize
    }

    /// Powers of two, and last whatever is left of the interval's width.
    pub fn weights(self) -> impl Iterator<Item = u64> {
        (0..self.bits()).map(move |bit| (1 << bit).min(self.most - self.least + 1 - (1 << bit)))
    }

    /// Completes a statement whose products so far are the sum of squares.
    pub fn append_to(self, statement: &mut Statement) {
        let bits = statement.linear.len()..statement.linear.len() + self.bits();
        statement.products.push((self.most + 1, bits.clone(), bits));
        statement
            .linear
            .extend(self.weights().map(|weight| i128::from(weight) - i128::from(self.most + 1)));
        statement.constant -= i128::from(self.most);
    }

    /// Writes the bits for `sum`. If that lies outside, they make a false witness.
    pub fn write(self, sum: u64, bits: &mut [i64]) {
        let Some((last, powers)) = bits.split_last_mut() else { return };
        let gap = self.most.wrapping_sub(sum);
        let over = gap >> powers.len() & 1;
        let rest = gap.wrapping_sub(over * self.weights().last().unwrap_or(0));
        *last = over as i64;
        powers.iter_mut().enumerate().for_each(|(bit, power)| *power = (rest >> bit & 1) as i64);
    }
}
