//! AND, OR and counting, on shared bits.

use veilmatch_base::{Result, Secret};
use veilmatch_kernels::Word;
use veilmatch_ot::{Planes, Term};

use super::cross::{Crossing, Form, Group, Sum, Xor};
use super::ot_preprocessing::Wiring;
use super::{Gates, Values};

/// Bits that are counted in one round; each takes a word meanwhile.
pub const COUNTED_AT_ONCE: usize = 1 << 20;

impl Gates<'_> {
    /// `x & y`, for each `y` of `x`'s length that lies in `ys`, in one round.
    pub async fn and(&mut self, x: &[u64], ys: &[u64]) -> Result<Secret<u64>> {
        let crossing = self.begin_and(
            Secret::concat([ys, x]),
            Secret::zeroed(ys.len()),
            x.len(),
            ys.len() / x.len(),
        )?;
        self.round().await;
        Ok(self.end_cross(crossing))
    }

    /// Starts ANDs on groups of planes of `blocks` each: `fan` planes, and then one to AND each
    /// with. The results are added to `sums`.
    pub(super) fn begin_and(
        &mut self,
        planes: Secret<u64>,
        mut sums: Secret<u64>,
        blocks: usize,
        fan: usize,
    ) -> Result<Crossing<u64, Xor, impl Form<u64> + use<>>> {
        let (group, ys) = ((fan + 1) * blocks, fan * blocks);
        // Adds the product of `left`'s last plane and each of `right`'s others.
        let products = move |left: &[u64], right: &[u64], outputs: &mut [u64]| {
            let groups = left.chunks(group).zip(right.chunks(group));
            for ((left, right), outputs) in groups.zip(outputs.chunks_mut(ys.max(1))) {
                for (y, outputs) in right.chunks(blocks).zip(outputs.chunks_mut(blocks)) {
                    add_product(outputs, &left[ys..], y);
                }
            }
        };
        if self.evaluates() {
            products(&planes, &planes, &mut sums);
        }
        let form = move |a: &[u64], b: &[u64], outputs: &mut [u64]| {
            products(a, b, outputs);
            products(b, a, outputs);
        };
        let terms = (0..fan)
            .flat_map(|y| {
                [(fan, y), (y, fan)].map(|(sender, receiver)| Term { sender, receiver, sum: y })
            })
            .collect();
        let groups = planes.len() / group.max(1);
        let wiring = Wiring::Bits(Planes { groups, blocks, factors: fan + 1, sums: fan, terms });
        self.begin_cross(planes, sums, wiring, form)
    }

    /// `x | y`, in one round.
    pub async fn or(&mut self, x: &[u64], y: &[u64]) -> Result<Secret<u64>> {
        let mut either = self.and(x, y).await?;
        Xor::add(&mut either, x);
        Xor::add(&mut either, y);
        Ok(either)
    }

    /// The OR of all planes of `blocks` each, in a round for each halving.
    pub async fn or_planes(
        &mut self,
        mut planes: Secret<u64>,
        blocks: usize,
    ) -> Result<Secret<u64>> {
        while planes.len() > blocks {
            let half = planes.len() / blocks / 2 * blocks;
            let either = self.or(&planes[..half], &planes[half..2 * half]).await?;
            planes = Secret::concat([&*either, &planes[2 * half..]]);
        }
        Ok(planes)
    }

    /// An additive share of how many of the first `len` bits are set, in a round for each million.
    ///
    /// With the shares as numbers, `a ^ b = a + b - 2ab`, so the sum needs one dot product.
    pub async fn count(&mut self, bits: &[u64], len: usize) -> Result<u32> {
        let mut count = 0;
        for (index, bits) in bits[..len.div_ceil(64)].chunks(COUNTED_AT_ONCE / 64).enumerate() {
            let mut words =
                Secret::<u32>::zeroed(COUNTED_AT_ONCE.min(len - index * COUNTED_AT_ONCE));
            spread(bits, &mut words);
            let own = words.iter().fold(0, |sum: u32, &word| sum.plus(word));
            let backend = self.lane.backend;
            let form = |a: &[u32], b: &[u32], sum: &mut [u32]| {
                let (bytes, mut product) = (size_of_val(a), [0]);
                backend.products(
                    veilmatch_kernels::Rows::new(bytemuck::cast_slice(a), bytes, bytes),
                    b,
                    &mut product,
                );
                sum[0] = sum[0].plus(product[0]);
            };
            let wiring = Wiring::Dot(words.len());
            let both = self.cross::<u32, Sum>(words, 1, wiring, form).await?[0];
            count = own.minus(both).minus(both).plus(count);
        }
        Ok(count)
    }

    /// Whether any of the first `len` bits is set, as the lowest bit. `len` is below 2^31.
    pub async fn any(&mut self, bits: &[u64], len: usize) -> Result<u64> {
        if len <= 1 {
            return Ok(bits.first().map_or(0, |block| block & len as u64));
        }
        let count = self.count(bits, len).await?;
        let words = Secret::concat([&[count.minus(self.public(1))][..]]);
        Ok(self.non_negative(Values { words, distributed: true }, len.ilog2() + 2).await?[0] & 1)
    }
}

/// `sums ^= x & y`.
pub fn add_product(sums: &mut [u64], x: &[u64], y: &[u64]) {
    sums.iter_mut().zip(x).zip(y).for_each(|((sum, x), y)| *sum ^= x & y);
}

/// Each bit as a word of its own.
pub fn spread<W: Word>(bits: &[u64], words: &mut [W]) {
    for (words, &bits) in words.chunks_mut(16).zip(bytemuck::cast_slice::<u64, u16>(bits)) {
        for (word, place) in words.iter_mut().zip(PLACES) {
            *word = W::wrap((bits & place != 0).into());
        }
    }
}

/// A test against constants becomes one vector instruction, where shifts by each index would not.
const PLACES: [u16; 16] =
    [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
