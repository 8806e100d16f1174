//! Authenticated arithmetic on values of up to 128 bits.
//!
//! The ring has 192, so that an error in a value's own bits passes with probability 2^-64. Masks span
//! the whole ring: the paper's (table 4) are shorter than what they hide, and leak its sign.

use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use veilmatch_base::{Result, Secret};
use veilmatch_sharing::Side;
use veilmatch_sharing::wide::Limbs;

use super::{Authenticated, collect};

/// An integer modulo 2^192.
pub type Wide = [u64; 3];

/// A server's share of a value and of its product with the key.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Shared {
    pub(super) value: Wide,
    mac: Wide,
}

/// Values that both servers know under masks, which they share and the dealer knows.
pub struct Masked {
    pub(super) public: Vec<Wide>,
    pub(super) masks: Secret<Shared>,
}

impl Masked {
    /// One of the values.
    pub fn pick(&self, index: usize) -> Self {
        Self { public: vec![self.public[index]], masks: Secret::concat([&[self.masks[index]][..]]) }
    }
}

impl Authenticated<'_> {
    /// Values of which the servers give the sums with their masks, and the dealer the masks.
    pub fn input(&mut self, own: &[Wide]) -> Result<Masked> {
        let masks = self.authenticate(own)?;
        let public = if self.side().is_some() { own.to_vec() } else { vec![[0; 3]; own.len()] };
        Ok(Masked { public, masks })
    }

    /// Shares of a value that all know.
    pub fn constant(&self, value: Wide) -> Shared {
        Shared { value: self.gates.public(value), mac: self.keys.ring.times(value) }
    }

    /// Shares of each value.
    pub fn unmask(&self, values: &Masked) -> Secret<Shared> {
        let each = values.public.iter().zip(&*values.masks);
        collect(each.map(|(&public, &mask)| self.constant(public) - mask))
    }

    /// Shares of the dot product, with no round.
    pub fn product(&mut self, left: &Masked, right: &Masked) -> Result<Shared> {
        let (mut public, mut crossed, mut of_masks) = ([0; 3], Shared::default(), [0; 3]);
        for (at, (&x, &y)) in left.public.iter().zip(&right.public).enumerate() {
            if self.side().is_some() {
                public = public.plus(x.times(y));
                crossed = crossed + left.masks[at] * y + right.masks[at] * x;
            } else {
                of_masks = of_masks.plus(left.masks[at].value.times(right.masks[at].value));
            }
        }
        Ok(self.constant(public) - crossed + self.authenticate(&[of_masks])?[0])
    }

    /// Opens the values under fresh masks, in one round.
    pub async fn mask(&mut self, values: &[Shared]) -> Result<Masked> {
        let opening = self.begin_mask(values)?;
        self.gates.round().await;
        Ok(self.end_mask(opening))
    }

    pub(super) fn begin_mask(&mut self, values: &[Shared]) -> Result<[Secret<Shared>; 2]> {
        let masks = self.draw::<Wide>(values.len());
        let masks = self.authenticate(&masks)?;
        let sums = collect(values.iter().zip(&*masks).map(|(&value, &mask)| value + mask));
        self.begin_open(&sums);
        Ok([sums, masks])
    }

    pub(super) fn end_mask(&mut self, [sums, masks]: [Secret<Shared>; 2]) -> Masked {
        Masked { public: self.end_open(&sums), masks }
    }

    pub(super) fn begin_open(&self, values: &[Shared]) {
        self.post(&collect(values.iter().map(|shared| shared.value)));
    }

    pub(super) fn end_open(&mut self, values: &[Shared]) -> Vec<Wide> {
        let (theirs, is_first) = (self.take::<Wide>(values.len()), self.side() == Some(Side::A));
        let opened: Vec<_> =
            values.iter().zip(&*theirs).map(|(own, &theirs)| own.value.plus(theirs)).collect();
        let mac_checks = collect(values.iter().zip(&opened).map(|(own, &opened)| {
            let due = self.keys.ring.times(opened);
            if is_first { own.mac.minus(due) } else { due.minus(own.mac) }
        }));
        self.check_later(&mac_checks);
        opened
    }

    /// Shares of the dealer's values.
    pub(super) fn authenticate(&mut self, values: &[Wide]) -> Result<Secret<Shared>> {
        let key = self.keys.ring;
        let whole = match self.side() {
            None => collect(values.iter().map(|&value| Shared { value, mac: key.times(value) })),
            Some(_) => Secret::zeroed(values.len()),
        };
        self.deal(&whole, |values, less| {
            values.iter_mut().zip(less).for_each(|(value, &less)| *value = *value - less)
        })
    }
}

impl Add for Shared {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { value: self.value.plus(other.value), mac: self.mac.plus(other.mac) }
    }
}

impl Sub for Shared {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { value: self.value.minus(other.value), mac: self.mac.minus(other.mac) }
    }
}

impl Mul<Wide> for Shared {
    type Output = Self;

    #[inline]
    fn mul(self, factor: Wide) -> Self {
        Self { value: self.value.times(factor), mac: self.mac.times(factor) }
    }
}
