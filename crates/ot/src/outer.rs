//! Outer products by Gilboa's multiplication, with pads as long as the sender's vector. This is
//! figure 6 of the tensor-triple paper, moved from bits to a ring.

use std::fmt;
use std::ops::Range;

use bytemuck::cast_slice;
use veilmatch_base::{Link, Result, Secret, ensure};
use veilmatch_kernels::Word;

use crate::gilboa::{self, bits, packed};
use crate::messages::{Corrections, Flips};
use crate::pieces;
use crate::session::Session;

/// The transfers whose choices the receiver sets with one message.
const BATCH_TRANSFERS: usize = 1 << 18;
/// The part of a pad that is made at once.
const STRIP_BYTES: usize = 1024;
const FRAME_BYTES: usize = 1 << 18;

/// A sum of outer products, which is a matrix product. Vectors lie one after another, and the sum
/// row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many are summed.
    pub count: usize,
    /// The length of each left vector.
    pub rows: usize,
    /// The length of each right vector.
    pub columns: usize,
}

impl Shape {
    /// Checks the sizes of this party's `vectors`, of `len` each, and of its `sums`.
    pub(crate) fn expect<W>(self, vectors: &[W], len: usize, sums: &[W]) -> Result<()> {
        let Self { count, rows, columns } = self;
        ensure!(count.min(rows).min(columns) > 0, Usage, "there is nothing in {self}");
        ensure!(
            (count as u64).saturating_mul(rows.max(columns) as u64) < 1 << 32,
            Limit,
            "{self} are too many: each factor must have fewer than 2^32 entries"
        );
        ensure!(
            vectors.len() == count * len && sums.len() == rows * columns,
            Usage,
            "{self} take {} words and {} sums from this party, not {} and {}",
            count * len,
            rows * columns,
            vectors.len(),
            sums.len()
        );
        Ok(())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} outer products of {} x {}", self.count, self.rows, self.columns)
    }
}

impl Session {
    /// `own` has the receiver's left vectors, or the sender's right ones.
    pub async fn outer_products<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        shape: Shape,
        own: &[W],
        sums: &mut [W],
    ) -> Result<()> {
        let (bits, entries) = (bits::<W>(), shape.count * shape.rows);
        self.begin(peer, format!("{shape} in {bits} bits"), entries * bits).await?;
        for entries in pieces(0..entries, BATCH_TRANSFERS / bits) {
            let mut transfers = Secret::zeroed(entries.len() * bits);
            self.take(peer, &mut transfers).await?;
            if let Some(offset) = self.offset() {
                let (Flips {}, flips) = peer.receive_with(entries.len() * W::BYTES).await?;
                for (at, block) in transfers.iter_mut().enumerate() {
                    *block ^= offset * u128::from(flips[at / 8] >> (at % 8) & 1);
                }
            } else {
                let mut flips = Secret::concat([&own[entries.clone()]]);
                for (flips, transfers) in flips.iter_mut().zip(transfers.chunks(bits)) {
                    let choices: W = gilboa::choices(transfers.iter());
                    *flips = W::wrap((flips.widen() ^ choices.widen()) as i64);
                }
                peer.send_with(&Flips {}, flips.into()).await?;
            }
            self.multiply(peer, shape, entries, &transfers, own, sums).await?;
        }
        self.end();
        Ok(())
    }

    /// Adds the products of these `entries` of the left vectors, whose bits are the choices of
    /// `transfers`. Only the sender speaks.
    pub async fn multiply<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        Shape { rows, columns, .. }: Shape,
        entries: Range<usize>,
        transfers: &[u128],
        own: &[W],
        sums: &mut [W],
    ) -> Result<()> {
        let (bits, backend, offset) = (bits::<W>(), self.keys.backend, self.offset());
        let widest = columns.min(STRIP_BYTES / W::BYTES);
        let blocks = |len: usize| bits * (len * W::BYTES).div_ceil(16);
        let mut pads = [(); 2].map(|()| Secret::<u128>::zeroed(blocks(widest)));
        let mut repeated = Secret::<W>::zeroed(widest);

        let (strips, first) = (columns.div_ceil(widest), entries.start);
        let strip = |job: usize| job % strips * widest..columns.min((job % strips + 1) * widest);
        let at_once = FRAME_BYTES / W::BYTES / packed::<W>(widest);
        for jobs in pieces(first * strips..entries.end * strips, at_once) {
            let words: usize = jobs.clone().map(|job| packed::<W>(strip(job).len())).sum();
            let mut frame = match offset {
                Some(_) => Secret::<W>::zeroed(words),
                None => {
                    Secret::from_bytes(&peer.receive_with::<Corrections>(words * W::BYTES).await?.1)
                }
            };
            let mut rest = &mut *frame;
            for job in jobs {
                let (entry, strip, key) = (job / strips, strip(job), self.keys.next());
                let corrections =
                    rest.split_off_mut(..packed::<W>(strip.len())).expect("they were measured");
                let transfers = &transfers[(entry - first) * bits..][..bits];
                let sums = &mut sums[entry % rows * columns..][strip.clone()];
                let [pad, other] = pads.each_mut().map(|pads| &mut pads[..blocks(strip.len())]);
                backend.pads(&key, transfers, 0, pad);
                if let Some(offset) = offset {
                    backend.pads(&key, transfers, offset, other);
                    let factors = &own[entry / rows * columns..][strip];
                    gilboa::send([cast_slice(pad), cast_slice(other)], factors, sums, corrections);
                } else {
                    repeated.fill(own[entry]);
                    gilboa::receive(cast_slice(pad), &repeated, sums, corrections);
                }
            }
            if offset.is_some() {
                peer.send_with(&Corrections {}, frame.into()).await?;
            }
        }
        Ok(())
    }
}
