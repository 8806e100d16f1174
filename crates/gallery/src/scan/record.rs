//! A server's share of one template, as it is stored.
//!
//! A record is the skewed entries, a share of the squared norm, and an eight-byte checksum. A
//! damaged share would give a random score, which matches half the time, so the checksum is tested
//! on every read. It also covers whose record this is and which skew it has, so that an intact
//! record in the wrong place fails too. It guards against accidents, not against the server.

use std::ops::Range;

use veilmatch_base::{Error, Result, Secret, Seed};
use veilmatch_kernels::{Backend, Rows, Word};
use veilmatch_sharing::{Setup, Shape, Side, share};
use veilmatch_template::Spec;

use super::pass::Sink;
use crate::layout::{Layout, Run};
use crate::storage::{Records, Store};

const CHECKSUM_BYTES: usize = 8;

/// What each server stores for one template, its id aside.
pub fn record_bytes(spec: &Spec) -> usize {
    let shape = Shape::of(spec);
    (shape.width() + 1) * shape.word_bytes() + CHECKSUM_BYTES
}

/// Writes and checks one server's records.
pub struct RecordFormat {
    entry_bytes: usize,
    record_bytes: usize,
    key: Vec<u32>,
}

impl RecordFormat {
    /// The format of one side of a gallery.
    pub fn new(setup: &Setup, side: Side) -> Self {
        let shape = Shape::of(&setup.spec);
        let entry_bytes = shape.width() * shape.word_bytes();
        let purpose = blake3::derive_key("veilmatch gallery record checksum", &setup.gallery.0);
        let key = Seed::derive(&purpose, &[side as u8]);
        let key = key.expand(Backend::best(), 0, 2 * entry_bytes.div_ceil(8)).to_vec();
        Self { entry_bytes, record_bytes: record_bytes(&setup.spec), key }
    }

    /// The size of a record.
    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// The key of the checksums, which is no secret.
    pub fn key(&self) -> &[u32] {
        &self.key
    }

    /// The records' entries alone.
    pub fn entries<'a>(&self, records: &'a [u8]) -> Rows<'a> {
        Rows::new(records, self.record_bytes, self.entry_bytes)
    }

    /// Each record's share of its squared norm, and its checksum.
    pub fn trailers<W: Word>(&self, records: &[u8]) -> impl Iterator<Item = (W, u64)> {
        records.chunks_exact(self.record_bytes).map(|record| {
            let (norm, checksum) = record[self.entry_bytes..].split_at(W::BYTES);
            (bytemuck::pod_read_unaligned(norm), bytemuck::pod_read_unaligned(checksum))
        })
    }

    /// Lays out the records of `run`.
    pub fn write<W: Word>(
        &self,
        backend: Backend,
        run: Run,
        entries: &[W],
        norms: &[W],
        out: &mut [u8],
    ) {
        let entries: &[u8] = bytemuck::cast_slice(entries);
        let mut sums = vec![0; norms.len()];
        backend.checksums(
            Rows::new(entries, self.entry_bytes, self.entry_bytes),
            &self.key,
            &mut sums,
        );
        let rows = entries.chunks(self.entry_bytes).zip(out.chunks_mut(self.record_bytes));
        for (i, (entries, record)) in rows.enumerate() {
            let (own, trailer) = record.split_at_mut(self.entry_bytes);
            own.copy_from_slice(entries);
            trailer[..W::BYTES].copy_from_slice(bytemuck::bytes_of(&norms[i]));
            trailer[W::BYTES..].copy_from_slice(&checksum(run, i, sums[i], norms[i]).to_le_bytes());
        }
    }

    /// Tests the records of `run`, and copies their entries and norms to the start of the slices.
    pub fn read<W: Word>(
        &self,
        backend: Backend,
        store: &dyn Store,
        records: &Records,
        run: Run,
        (entries, norms): (&mut [W], &mut [W]),
    ) -> Result<()> {
        let mut out =
            bytemuck::cast_slice_mut::<W, u8>(entries).chunks_mut(self.entry_bytes).zip(norms);
        self.for_each_extent(store, records, run, |_, run, bytes| {
            // What is tested is a copy, so that nothing can change between the test and the use.
            let (bytes, mut sums) = (Secret::<u8>::from_bytes(bytes), vec![0; run.len as usize]);
            backend.checksums(self.entries(&bytes), &self.key, &mut sums);
            let records = bytes.chunks(self.record_bytes).zip(self.trailers(&bytes));
            for ((record, (stored_norm, _)), (entries, norm)) in records.zip(&mut out) {
                entries.copy_from_slice(&record[..self.entry_bytes]);
                *norm = stored_norm;
            }
            self.verify::<W>(store, run, &bytes, &sums)
        })
    }

    /// Writes the products of `rows` with the sink's vectors, less each record's squared norm if
    /// `less_norms`, and tests the records.
    pub(crate) fn scan<W: Word>(
        &self,
        store: &dyn Store,
        (layout, records): (&Layout, &Records),
        rows: Range<usize>,
        less_norms: bool,
        sink: &mut Sink<W>,
    ) -> Result<()> {
        let tiles = layout.tiles(rows, sink.tile_rows(self.record_bytes));
        self.for_each_tile::<W>(store, records, tiles, |first, records, sums| {
            sink.multiply_checked(self.entries(records), first, &self.key, sums);
            if less_norms {
                let mut norms = Secret::<W>::zeroed(sums.len());
                let stored = self.trailers(records).map(|(norm, _)| norm);
                norms.iter_mut().zip(stored).for_each(|(norm, stored)| *norm = stored);
                for scores in sink.each() {
                    share::subtract(&mut scores[first..][..norms.len()], &norms);
                }
            }
        })
    }

    /// Gives `read` the records of each tile with their place, and tests the checksums that it computes.
    pub(crate) fn for_each_tile<W: Word>(
        &self,
        store: &dyn Store,
        records: &Records,
        mut tiles: impl Iterator<Item = (usize, Run)>,
        mut read: impl FnMut(usize, &[u8], &mut [u64]),
    ) -> Result<()> {
        let mut sums = Vec::new();
        tiles.try_for_each(|(place, tile)| {
            self.for_each_extent(store, records, tile, |start, run, records| {
                sums.resize(run.len as usize, 0);
                read(place + start, records, &mut sums);
                self.verify::<W>(store, run, records, &sums)
            })
        })
    }

    /// Tests the records of `run`, given the `sums` of their entries under [`Self::key`].
    pub fn verify<W: Word>(
        &self,
        store: &dyn Store,
        run: Run,
        records: &[u8],
        sums: &[u64],
    ) -> Result<()> {
        let mut trailers = self.trailers::<W>(records).zip(sums).enumerate();
        match trailers.find(|&(i, ((norm, stored), &sum))| checksum(run, i, sum, norm) != stored) {
            Some((i, _)) => Err(damaged(store, run.first_slot + i as u64, "fails its checksum")),
            None => Ok(()),
        }
    }

    /// Calls `read` on each part of `run` whose records lie together, with its place in the run.
    pub fn for_each_extent(
        &self,
        store: &dyn Store,
        records: &Records,
        run: Run,
        mut read: impl FnMut(usize, Run, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut slots = run.slots();
        while !slots.is_empty() {
            let bytes = records.starting(slots.clone(), self.record_bytes);
            if bytes.is_empty() {
                return Err(damaged(store, slots.start, "is missing"));
            }
            let end = slots.start + (bytes.len() / self.record_bytes) as u64;
            read((slots.start - run.first_slot) as usize, run.part(slots.start..end), bytes)?;
            slots.start = end;
        }
        Ok(())
    }
}

/// The multipliers are odd, so a change to any one input alone always shows.
fn checksum<W: Word>(run: Run, index: usize, entries: u64, norm: W) -> u64 {
    let batch: [u64; 2] = bytemuck::cast(run.batch.0);
    let row = (run.batch_row + index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let norm = norm.widen().wrapping_mul(0xbf58_476d_1ce4_e5b9);
    entries.wrapping_add(row).wrapping_add(norm).wrapping_add(batch[0] ^ batch[1])
}

fn damaged(store: &dyn Store, slot: u64, how: &str) -> Error {
    Error::corrupt(store.place_of(slot), format_args!("record {slot} {how}"))
}
