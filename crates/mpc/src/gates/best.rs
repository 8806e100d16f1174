//! The greatest of many shared words and its place, by a knockout in which no result is opened.

use veilmatch_base::{Result, Secret};
use veilmatch_kernels::Word;

use super::cross::{Group, Sum, Xor};
use super::logic::spread;
use super::ot_preprocessing::Wiring;
use super::{Gates, Values};

/// Values, each with a place: a given number, or else where it started among those it has beaten.
pub struct Contenders<W: Word> {
    values: Values<W>,
    /// One plane for each bit of the places, from the lowest.
    places: Secret<u64>,
    given: bool,
}

impl<W: Word> Contenders<W> {
    /// At least one value, none of which has beaten any.
    pub fn new(values: Values<W>) -> Self {
        assert!(!values.words.is_empty());
        Self { values, places: Secret::zeroed(0), given: false }
    }

    /// The same, with places of so many `bits` that both servers know, and which may repeat.
    pub fn with_places(gates: &Gates, values: Values<W>, places: &[u32], bits: u32) -> Self {
        assert_eq!(places.len(), values.words.len());
        let mut planes = Secret::zeroed(bits as usize * places.len().div_ceil(64));
        if gates.public(true) {
            gates.lane.backend.bit_planes(places, &mut planes);
        }
        Self { places: planes, given: true, ..Self::new(values) }
    }

    /// The winners of neighbouring knockouts, all but the last of which began with the same power of two.
    pub fn join(winners: &[Self]) -> Self {
        assert!(
            winners
                .iter()
                .all(|winner| winner.values.distributed && winner.values.words.len() == 1)
        );
        let words = Secret::concat(winners.iter().map(|winner| &*winner.values.words));
        let blocks = winners.len().div_ceil(64);
        let mut places = Secret::<u64>::zeroed(winners[0].places.len() * blocks);
        for (index, winner) in winners.iter().enumerate() {
            for (plane, block) in winner.places.iter().enumerate() {
                places[plane * blocks + index / 64] |= (block & 1) << (index % 64);
            }
        }
        Self { values: Values { words, distributed: true }, places, given: winners[0].given }
    }
}

impl Gates<'_> {
    /// The one greatest contender; of equals, the first. Any two must differ by what fits `bits`
    /// bits. Each halving takes a comparison and one more round.
    pub async fn knock_out<W: Word>(
        &mut self,
        mut left: Contenders<W>,
        bits: u32,
    ) -> Result<Contenders<W>> {
        self.distribute(&mut left.values)?;
        while left.values.words.len() > 1 {
            left = self.halve(left, bits).await?;
        }
        Ok(left)
    }

    /// An XOR share of `2 place + 1` if the winner is at least zero, and else of 0.
    pub async fn place_if_non_negative<W: Word>(
        &mut self,
        winner: Contenders<W>,
        bits: u32,
    ) -> Result<u64> {
        let matched = self.non_negative(winner.values, bits).await?[0] & 1;
        let place = winner.places.iter().rev().fold(0, |place, block| place << 1 | block & 1);
        Ok(self.and(&[matched.wrapping_neg()], &[place << 1 | self.public(1)]).await?[0])
    }

    async fn halve<W: Word>(
        &mut self,
        Contenders { values, places, given }: Contenders<W>,
        bits: u32,
    ) -> Result<Contenders<W>> {
        let (len, pairs) = (values.words.len(), values.words.len().div_ceil(2));
        // One that has no rival meets itself. That is a tie, so its rival's place is never taken.
        let (mut winners, mut leads) = (Secret::<W>::zeroed(pairs), Secret::<W>::zeroed(pairs));
        winners[pairs - 1] = values.words[len - 1];
        for ((winner, lead), &[first, second]) in
            winners.iter_mut().zip(&mut *leads).zip(values.words.as_chunks().0)
        {
            (*winner, *lead) = (first, first.minus(second));
        }
        drop(values);
        let words = Secret::concat([&*leads]);
        let mut upsets = self.non_negative(Values { words, distributed: true }, bits).await?;
        let flip = self.public(u64::MAX);
        upsets.iter_mut().for_each(|block| *block ^= flip);

        // The winner is the first less `upset lead`. With `c` for a share of the upset, that takes from
        // each server its own `c lead`, and adds its `(2c - 1) lead` times the other's `c`.
        let mut inputs = Secret::<W>::zeroed(2 * pairs);
        let (choices, signed) = inputs.split_at_mut(pairs);
        spread(&upsets, choices);
        for (((winner, signed), &choice), &lead) in
            winners.iter_mut().zip(signed).zip(&*choices).zip(&*leads)
        {
            let own = choice.times(lead);
            (*winner, *signed) = (winner.minus(own), own.plus(own).minus(lead));
        }
        drop(leads);
        let form = |a: &[W], b: &[W], sums: &mut [W]| {
            for (choices, signed) in [(&a[..pairs], &b[pairs..]), (&b[..pairs], &a[pairs..])] {
                for ((sum, &choice), &signed) in sums.iter_mut().zip(choices).zip(signed) {
                    *sum = sum.plus(choice.times(signed));
                }
            }
        };
        let wiring = Wiring::Halves { len: pairs, word_bytes: W::BYTES };
        let of_values = self.begin_cross::<W, Sum, _>(inputs, winners, wiring, form)?;

        let (blocks, planes) = (upsets.len(), places.len() / len.div_ceil(64));
        let [firsts, mut differing] =
            [0, 1].map(|which| every_other(&places, len.div_ceil(64), which));
        Xor::add(&mut differing, &firsts);
        let of_places =
            self.begin_and(Secret::concat([&*differing, &upsets]), firsts, blocks, planes)?;

        self.round().await;
        let (words, places) = (self.end_cross(of_values), self.end_cross(of_places));
        Ok(Contenders {
            values: Values { words, distributed: true },
            places: if given { places } else { Secret::concat([&*places, &upsets]) },
            given,
        })
    }
}

/// The even (0) or odd (1) bits of each plane of `blocks`.
fn every_other(planes: &[u64], blocks: usize, which: u32) -> Secret<u64> {
    let squeeze = |block: u64| {
        [1, 2, 4, 8, 16].into_iter().fold(block >> which & 0x5555_5555_5555_5555, |bits, gap| {
            (bits | bits >> gap) & (u64::MAX / ((1 << (2 * gap)) + 1))
        })
    };
    let mut halves = Secret::zeroed(planes.len() / blocks * blocks.div_ceil(2));
    let pairs = planes.chunks(blocks).flat_map(|plane| plane.chunks(2));
    for (half, pair) in halves.iter_mut().zip(pairs) {
        *half = squeeze(pair[0]) | pair.get(1).map_or(0, |&block| squeeze(block) << 32);
    }
    halves
}
