//! The cosine of two vectors of any lengths, against a threshold, in two rounds (Cheng et al., protocols
//! 2 and 4).
//!
//! With `u = <x, y>` and the threshold `p / q`, let `z = (q u)^2 - p^2 <x, x> <y, y>`. The cosine reaches a
//! threshold from zero up exactly if `u >= 0` and `z >= 0`, and a negative one if `u >= 0` or `z <= 0`. The
//! first round opens the three dot products under masks, and the second is CondEval.
//!
//! Nothing is truncated, so the decision is exact. The paper multiplies `u` by `<x, x>` where it must
//! square it, and truncates the mask and the value by different amounts.

use veilmatch_base::{Result, Secret, ensure};
use veilmatch_sharing::wide::Limbs;

use super::{Authenticated, Masked, Traps};

/// A threshold on the cosine, and the widths that follow from the vectors' lengths.
#[derive(Clone, Copy, Debug)]
pub struct Cosine {
    numerator: i64,
    denominator: u64,
    /// Whether the lengths are computed, or else taken to be 1.
    measures: bool,
    product_bits: u32,
    square_bits: u32,
}

impl Cosine {
    /// The threshold `numerator / denominator`, for vectors whose squared norms are from 1 to `most`.
    pub fn new(numerator: i64, denominator: u64, most: u64) -> Result<Self> {
        ensure!(
            denominator > 0 && numerator.unsigned_abs() <= denominator,
            InvalidSpec,
            "a bound on the cosine is from -1 to 1"
        );
        let largest = u128::from(denominator) * u128::from(most);
        ensure!(largest < 1 << 63, Limit, "the vectors are too long for so fine a bound");
        Ok(Self::within(numerator, denominator, true, [most, largest as u64]))
    }

    /// The threshold `<x, y> >= least`, for vectors that were scaled beforehand, with squared norms up to
    /// `most`. For both below 2^31, only the low 64 bits of the inputs count.
    pub fn scaled(least: i32, most: u32) -> Self {
        Self::within(least.into(), 1, false, [most, most.max(least.unsigned_abs())].map(Into::into))
    }

    /// For `u` and the root of `z` up to these sizes.
    fn within(numerator: i64, denominator: u64, measures: bool, [product, root]: [u64; 2]) -> Self {
        let bits = |most: u128| most.max(1).ilog2() + 2;
        let (product_bits, square_bits) = (bits(product.into()), bits(u128::from(root).pow(2)));
        Self { numerator, denominator, measures, product_bits, square_bits }
    }
}

impl Authenticated<'_> {
    /// A server's share of whether the vectors' cosine reaches the threshold.
    pub async fn cosine(
        &mut self,
        traps: &Traps,
        [x, y]: [&Masked; 2],
        rule: Cosine,
    ) -> Result<u64> {
        let pairs = [(x, y), (x, x), (y, y)];
        let mut products = Secret::zeroed(if rule.measures { 3 } else { 1 });
        for (product, (left, right)) in products.iter_mut().zip(pairs) {
            *product = self.product(left, right)?;
        }
        let products = self.mask(&products).await?;
        let product = products.pick(0);
        let acute = self.non_negative(traps, &product, rule.product_bits)?;

        let norms = match rule.measures {
            true => self.product(&products.pick(1), &products.pick(2))?,
            false => self.constant(Limbs::wrap(1)),
        };
        let square = |factor: i128| Limbs::wrap(factor * factor);
        let actual = self.product(&product, &product)? * square(rule.denominator.into());
        let (due, bits) = (norms * square(rule.numerator.into()), rule.square_bits);
        Ok(match rule.numerator >= 0 {
            true => self.and_non_negative(traps, &acute, &[actual - due], bits).await?[0],
            false => self.or_non_negative(traps, &acute, &[due - actual], bits).await?[0],
        })
    }
}
