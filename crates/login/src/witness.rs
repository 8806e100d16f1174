//! The numbers that show a vector's norm to be within bounds.

use ff::Field;
use veilmatch_template::{SQUARES, squared_norm, squares};
use zeroize::Zeroizing;

use crate::Norms;
use crate::cipher::Role;
use crate::curve::{Exponents, Scalar, dot, signed};

/// A vector, the slack `a` up to the greatest norm, and the slack `b` down to the least: `u`.
pub struct Witness(pub Exponents);

impl Witness {
    /// For integers whose squared norm is within `norms`. For others, the proof will fail.
    pub fn new(integers: &[i32], norms: Norms) -> Self {
        let square = squared_norm(integers) as u64;
        let gaps = [norms.most.wrapping_sub(square), square.wrapping_sub(norms.least)];
        let slack = Zeroizing::new(gaps.map(squares));
        let vector = integers.iter().map(|&entry| signed(entry.into()));
        let slack = slack.as_flattened().iter().map(|&root| Scalar::from(root));
        Self(Zeroizing::new(vector.chain(slack).collect()))
    }

    /// What is encrypted for it under `mask`.
    pub fn plaintext<P: Role>(&self, mask: &[Scalar], norms: Norms) -> Exponents {
        P::plaintext(&masked(&self.0, mask), masked_square(&self.0, mask, norms), Scalar::ONE)
    }
}

/// The vector with which `numbers` begin, plus the mask.
pub(crate) fn masked(numbers: &[Scalar], mask: &[Scalar]) -> Exponents {
    Zeroizing::new(numbers.iter().zip(mask).map(|(entry, mask)| entry + mask).collect())
}

/// The squared norm of that, with any padding: `t`.
pub(crate) fn masked_square(numbers: &[Scalar], mask: &[Scalar], norms: Norms) -> Scalar {
    let (masked, above) = (masked(numbers, mask), &numbers[mask.len()..][..SQUARES]);
    dot(&masked, &masked) + if norms.padded { dot(above, above) } else { Scalar::ZERO }
}
