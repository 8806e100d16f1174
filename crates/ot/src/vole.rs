//! Outer products whose traffic does not grow with the right vector: silent VOLE (Boyle et al., CCS
//! 2019) on learning parity with noise over the ring itself.
//!
//! The receiver's vector is a public linear *code* applied to a long *noise* with few entries that are
//! not zero. Each of those comes from one tree, and is multiplied with the left vector by Gilboa's
//! method. The trees' leaves are hashed into shares of the noise times the left vector, to which each
//! party applies the code alone.
//!
//! The code is an expand-accumulate code (Boyle et al., Crypto 2022): running sums, of which each
//! output adds a few. Two things keep the lowest bits of the output random:
//!
//! - The noisy entries are odd. An even one is no noise at all modulo 2.
//! - The trees' leaves are interleaved. If each tree had a stretch of its own, a running sum would
//!   be known modulo 2 but for the one tree in which it ends.
//!
//! `docs/protocol/transfer.md` gives the source of the sizes.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use veilmatch_base::{Link, Result, Secret};
use veilmatch_kernels::{LINE_BYTES, Word};

use crate::gilboa::{self, bits};
use crate::keys::Keys;
use crate::messages::{Levels, Payloads};
use crate::session::Session;
use crate::{Shape, pieces, tree};

/// The weight of the noise.
const TREES: usize = 512;
/// The noise is at least so many times as long as the output.
const EXPANSION: usize = 5;
/// The running sums in each output.
const WEIGHT: usize = 64;
/// Vectors that are shorter are drawn at random and multiplied directly, which costs little more.
const LEAST_COLUMNS: usize = 2 * TREES;
/// Vectors that are longer are cut into bands, as the code's distance falls with its length.
const MOST_COLUMNS: usize = 1 << 18;
/// The outputs that are summed before they are added to their rows.
const COLUMNS_AT_ONCE: usize = 256;

/// The public code for one band of columns.
struct Code {
    depth: usize,
    /// Which running sums each output adds.
    picks: Vec<u32>,
}

impl Code {
    fn depth(columns: usize) -> usize {
        (EXPANSION * columns).div_ceil(TREES).next_power_of_two().ilog2() as usize
    }

    fn new(keys: &mut Keys, columns: usize) -> Self {
        let (depth, mut picks) = (Self::depth(columns), vec![0; WEIGHT * columns]);
        keys.backend.prg(&keys.next(), 0, 0, cast_slice_mut(&mut picks));
        picks.iter_mut().for_each(|pick| *pick &= ((TREES << depth) - 1) as u32);
        Self { depth, picks }
    }

    /// The outputs for a noise with these `values` at these `places` of the trees.
    fn encode<W: Word>(&self, values: &[W], places: &[u32], outputs: &mut [W]) {
        let (mut running, mut sum) = (Secret::<W>::zeroed(TREES << self.depth), W::default());
        for (leaf, running) in running.chunks_mut(TREES).enumerate() {
            for ((running, &value), &place) in running.iter_mut().zip(values).zip(places) {
                sum = sum.plus(value & mask(leaf, place));
                *running = sum;
            }
        }
        for (output, picks) in outputs.iter_mut().zip(self.picks.chunks(WEIGHT)) {
            *output =
                picks.iter().fold(W::default(), |sum, &pick| sum.plus(running[pick as usize]));
        }
    }
}

/// One party's leaves, interleaved, and the places at which the receiver's differ.
struct Forest {
    leaves: Secret<u128>,
    places: Option<Secret<u32>>,
}

impl Session {
    /// The sender gives `left`. The receiver gives none, and gets the right vectors.
    pub async fn silent_outer_products<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        shape: Shape,
        left: &[W],
        sums: &mut [W],
    ) -> Result<Secret<W>> {
        let Shape { count, rows, columns } = shape;
        let bands = pieces(0..columns, columns.div_ceil(columns.div_ceil(MOST_COLUMNS)));
        let transfers = match columns < LEAST_COLUMNS {
            true => columns * bits::<W>(),
            false => {
                bands.clone().map(|band| TREES * (bits::<W>() + Code::depth(band.len()))).sum()
            }
        };
        let asked = format!("{shape} in {} bits, silently", bits::<W>());
        self.begin(peer, asked, count * transfers).await?;

        let receives = self.offset().is_none();
        let mut right = Secret::zeroed(if receives { count * columns } else { 0 });
        for band in bands {
            let code = (columns >= LEAST_COLUMNS).then(|| Code::new(&mut self.keys, band.len()));
            for product in 0..count {
                let (left, right) = match receives {
                    true => (left, &mut right[product * columns..][band.clone()]),
                    false => (&left[product * rows..][..rows], &mut [][..]),
                };
                match &code {
                    Some(code) => {
                        let (values, shares) = self.noise(peer, rows, left).await?;
                        let forest = self.forest(peer, code.depth).await?;
                        if let Some(places) = &forest.places {
                            code.encode(&values, places, right);
                        }
                        self.encode(peer, code, &forest, &shares, band.clone(), sums).await?;
                    }
                    None => {
                        let (values, shares) = self.scale(peer, columns, rows, left).await?;
                        right.copy_from_slice(&values);
                        add_transposed(&shares, rows, sums, columns, W::plus);
                    }
                }
            }
        }
        self.end();
        Ok(right)
    }

    /// `count` random words for the receiver, and shares of each times the sender's `vector` of `len`.
    async fn scale<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        count: usize,
        len: usize,
        vector: &[W],
    ) -> Result<(Secret<W>, Secret<W>)> {
        let mut transfers = Secret::zeroed(count * bits::<W>());
        self.take(peer, &mut transfers).await?;
        let receives = self.offset().is_none();
        let mut values = Secret::zeroed(if receives { count } else { 0 });
        for (value, transfers) in values.iter_mut().zip(transfers.chunks(bits::<W>())) {
            *value = gilboa::choices(transfers.iter());
        }
        let shape = Shape { count: 1, rows: count, columns: len };
        let (own, mut shares) =
            (if receives { &values } else { vector }, Secret::zeroed(count * len));
        self.multiply(peer, shape, 0..count, &transfers, own, &mut shares).await?;
        Ok((values, shares))
    }

    /// [`Self::scale`] with an odd word for each tree: twice a random one, plus one.
    async fn noise<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        rows: usize,
        left: &[W],
    ) -> Result<(Secret<W>, Secret<W>)> {
        let (mut values, mut shares) = self.scale(peer, TREES, rows, left).await?;
        values.iter_mut().for_each(|value| *value = *value << 1 | W::wrap(1));
        for shares in shares.chunks_mut(rows) {
            shares.iter_mut().for_each(|share| *share = *share << 1);
            shares.iter_mut().zip(left).for_each(|(share, &entry)| *share = share.plus(entry));
        }
        Ok((values, shares))
    }

    async fn forest(&mut self, peer: &mut Link<'_>, depth: usize) -> Result<Forest> {
        let (backend, offset) = (self.keys.backend, self.offset());
        let mut transfers = Secret::zeroed(TREES * depth);
        self.take(peer, &mut transfers).await?;
        let mut levels = Secret::<u128>::zeroed(TREES * (depth - 1));
        if offset.is_none() {
            let (Levels {}, body) = peer.receive_with(size_of_val(&*levels)).await?;
            levels = Secret::from_bytes(&body);
        }

        let (mut leaves, mut own) = (Secret::zeroed(TREES << depth), Secret::zeroed(1 << depth));
        let mut places = Secret::zeroed(TREES);
        let trees = transfers.chunks(depth).zip(levels.chunks_mut(depth - 1));
        for (index, (transfers, sums)) in trees.enumerate() {
            let key = self.keys.next();
            match offset {
                Some(offset) => tree::grow(backend, &key, offset, transfers, sums, &mut own),
                None => places[index] = tree::regrow(backend, &key, transfers, sums, &mut own),
            }
            leaves.chunks_mut(TREES).zip(&*own).for_each(|(leaves, &leaf)| leaves[index] = leaf);
        }

        if offset.is_some() {
            peer.send_with(&Levels {}, levels.into()).await?;
        }
        Ok(Forest { leaves, places: offset.is_none().then_some(places) })
    }

    /// Spreads each tree's `shares` over its leaves, applies the code, and adds the result to a
    /// `band` of the `sums`. It takes as many rows at a time as fill a cache line.
    ///
    /// The sender's share at a leaf is the leaf's pad, and the receiver's is that negated. At the noisy
    /// leaf their pads differ, by as much as the totals of their pads do.
    async fn encode<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        code: &Code,
        forest: &Forest,
        shares: &[W],
        band: Range<usize>,
        sums: &mut [W],
    ) -> Result<()> {
        let (backend, line, rows) =
            (self.keys.backend, LINE_BYTES / W::BYTES, shares.len() / TREES);
        let columns = sums.len() / rows;
        // A line that straddles two of the processor's would double the cost of each pick.
        let mut table = Secret::<W>::zeroed((forest.leaves.len() + 1) * line);
        let skipped = table.as_ptr().addr().wrapping_neg() % LINE_BYTES / W::BYTES;
        let table = &mut table[skipped..][..forest.leaves.len() * line];
        let mut outputs = Secret::<W>::zeroed(COLUMNS_AT_ONCE * line);

        for (tile, sums) in pieces(0..rows, line).zip(sums.chunks_mut(line * columns)) {
            let mut totals = Secret::<W>::zeroed(TREES * line);
            for (pads, leaves) in table.chunks_mut(TREES * line).zip(forest.leaves.chunks(TREES)) {
                backend.pads(&self.keys.next(), leaves, 0, cast_slice_mut(pads));
                totals.iter_mut().zip(&*pads).for_each(|(total, &pad)| *total = total.plus(pad));
            }

            let each = totals.chunks_mut(line).zip(shares.chunks(rows));
            let pairs =
                each.flat_map(|(totals, shares)| totals.iter_mut().zip(&shares[tile.clone()]));
            if let Some(places) = &forest.places {
                let (Payloads {}, body) = peer.receive_with(TREES * tile.len() * W::BYTES).await?;
                for ((total, &share), payload) in pairs.zip(W::decode(&body)) {
                    *total = total.plus(share).plus(payload);
                }
                accumulate(table, |leaf, tree, pads| {
                    let (noisy, totals) =
                        (mask::<W>(leaf, places[tree]), &totals[tree * line..][..line]);
                    pads.iter_mut()
                        .zip(totals)
                        .for_each(|(pad, &total)| *pad = pad.minus(total & noisy));
                });
            } else {
                let mut payloads = Secret::<W>::zeroed(TREES * tile.len());
                for ((total, &share), payload) in pairs.zip(&mut *payloads) {
                    *payload = share.minus(*total);
                }
                peer.send_with(&Payloads {}, payloads.into()).await?;
                accumulate(table, |_, _, _| ());
            }

            let parts = pieces(band.clone(), COLUMNS_AT_ONCE);
            for (part, picks) in parts.zip(code.picks.chunks(COLUMNS_AT_ONCE * WEIGHT)) {
                let (outputs, sums) = (&mut outputs[..part.len() * line], &mut sums[part.start..]);
                backend.sum_picks(table, picks, outputs);
                match forest.places {
                    Some(_) => add_transposed(outputs, line, sums, columns, W::minus),
                    None => add_transposed(outputs, line, sums, columns, W::plus),
                }
            }
        }
        Ok(())
    }
}

/// Turns the lines of `table` into their running sums, after `mend` has had each with its leaf and
/// its tree.
fn accumulate<W: Word>(table: &mut [W], mend: impl Fn(usize, usize, &mut [W])) {
    let (line, mut running) = (LINE_BYTES / W::BYTES, [W::default(); LINE_BYTES / 2]);
    for (at, words) in table.chunks_exact_mut(line).enumerate() {
        mend(at / TREES, at % TREES, words);
        for (running, word) in running[..line].iter_mut().zip(words) {
            *running = running.plus(*word);
            *word = *running;
        }
    }
}

/// Applies `columns` of `height` words to the starts of the rows in `sums`, which are `stride` apart.
fn add_transposed<W: Word>(
    columns: &[W],
    height: usize,
    sums: &mut [W],
    stride: usize,
    apply: impl Fn(W, W) -> W,
) {
    for (row, sums) in sums.chunks_mut(stride).enumerate() {
        for (sum, column) in sums.iter_mut().zip(columns.chunks_exact(height)) {
            *sum = apply(*sum, column[row]);
        }
    }
}

/// All ones if `leaf` is at the secret `place`. The optimiser is kept from making a branch of it.
fn mask<W: Word>(leaf: usize, place: u32) -> W {
    W::wrap((black_box(leaf as i64 ^ i64::from(place)) - 1) >> 63)
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, zip};
    use veilmatch_base::{Channel, Meter, Nonce, Party, Phase, Route};
    use veilmatch_kernels::Backend;

    use super::*;

    #[test]
    fn every_noisy_entry_is_odd_and_is_shared_times_the_left_vector() {
        let (request, meter, (near, far)) =
            (Nonce::fresh(), Meter::start(Phase::Offline), Channel::pair());
        let party = async |own, other, channel, left: &[u32]| {
            let peer = &mut Link::new(Route::new(request, own, other), channel, &meter);
            let mut session = Session::start(peer, Backend::best(), !left.is_empty()).await?;
            session.begin(peer, "noise".to_owned(), TREES * 32).await?;
            session.noise(peer, 2, left).await
        };
        let (sender, receiver) = block_on(zip(
            party(Party::ServerA, Party::ServerB, near, &[1, 6]),
            party(Party::ServerB, Party::ServerA, far, &[]),
        ));
        let ((_, first), (values, second)) = (sender.unwrap(), receiver.unwrap());
        assert_eq!(values.iter().filter(|&value| value % 2 == 1).count(), TREES);
        let sums = first.iter().zip(&*second).map(|(&first, &second)| first.plus(second));
        assert!(sums.eq(values.iter().flat_map(|&value| [value, value.times(6)])));
    }

    #[test]
    fn the_running_sums_take_a_leaf_of_each_tree_in_turn() {
        // Output `i` is running sum `i`, as its other picks are of sum 0, which is zero here.
        let (depth, len) = (2, TREES << 2);
        let mut picks = vec![0; WEIGHT * len];
        picks.iter_mut().step_by(WEIGHT).zip(0..).for_each(|(pick, sum)| *pick = sum);
        let places: Vec<_> = (0..TREES as u32).map(|tree| (tree + 1) % 4).collect();
        let values: Vec<_> = (0..TREES as u32).map(|tree| 2 * tree + 1).collect();
        let mut outputs = vec![0; len];
        Code { depth, picks }.encode(&values, &places, &mut outputs);

        let mut noise = vec![0; len];
        (0..TREES).for_each(|tree| noise[places[tree] as usize * TREES + tree] = values[tree]);
        assert!(outputs.windows(2).map(|pair| pair[1] - pair[0]).eq(noise.into_iter().skip(1)));
    }
}
