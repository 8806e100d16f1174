//! Records that are kept in memory between searches, for a store that is too far away to map.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use veilmatch_base::{Result, Secret, memory};

use crate::layout::{Run, cut};
use crate::storage::Records;

/// No piece is larger, so a removal copies little.
const PIECE_BYTES: usize = 1 << 20;
/// The pieces that are asked of the store at once.
const PIECES_AT_ONCE: usize = 8;
/// Memory is given back to the system each time that so much has been dropped.
const RELEASE_BYTES: usize = 16 << 20;

/// A cache of records. They are known by their batch as well as their slot, so what is held for an
/// abandoned enrolment never stands in for the next one's.
pub struct RecordCache {
    record_bytes: usize,
    pieces: Mutex<Pieces>,
}

/// By first slot. None overlap.
#[derive(Default)]
struct Pieces(BTreeMap<u64, (Run, Bytes)>);

impl RecordCache {
    /// An empty cache for records of this size.
    pub fn new(record_bytes: usize) -> Self {
        Self { record_bytes, pieces: Mutex::default() }
    }

    /// At least the records of `runs`, which are in order. `load` fetches those that are not held,
    /// and any that it lacks are left out.
    pub fn records(
        &self,
        runs: &[Run],
        load: impl Fn(&[Run]) -> Result<Records>,
    ) -> Result<Records> {
        let piece_len = piece_len(self.record_bytes);
        let (mut extents, mut wanted) = (BTreeMap::new(), cut(runs, piece_len).peekable());
        // The lock is given up between loads, so a search that needs none is not held up for long.
        while wanted.peek().is_some() {
            let (mut pieces, mut missing, mut rows) = (self.pieces.lock(), Vec::new(), 0);
            while rows < PIECES_AT_ONCE as u64 * piece_len
                && let Some(run) = wanted.next()
            {
                let mut next = run.first_slot;
                for (held, bytes) in pieces.agreeing_with(run) {
                    missing
                        .extend((next < held.first_slot).then(|| run.part(next..held.first_slot)));
                    next = held.slots().end;
                    extents.insert(held.first_slot, bytes);
                }
                missing.extend((next < run.slots().end).then(|| run.part(next..run.slots().end)));
                rows += if missing.is_empty() { 0 } else { run.len };
            }
            if !missing.is_empty() {
                let loaded = load(&missing)?;
                for run in missing {
                    if let Some(bytes) = self.copy(&loaded, run.slots()) {
                        pieces.0.insert(run.first_slot, (run, bytes.clone()));
                        extents.insert(run.first_slot, bytes);
                    }
                }
            }
        }
        Ok(Records { extents: extents.into_iter().collect() })
    }

    /// Drops all but the records of `runs`, which are in order. Each is wiped once no search has it.
    pub fn keep(&self, runs: &[Run]) {
        let (mut pieces, mut dropped) = (self.pieces.lock(), 0);
        for (first, (held, bytes)) in std::mem::take(&mut pieces.0) {
            let after = &runs[runs.partition_point(|run| run.slots().end <= first)..];
            let beside = after.iter().take_while(|run| run.first_slot < held.slots().end);
            for run in beside.filter(|&&run| agree(run, held)) {
                let kept =
                    held.part(first.max(run.first_slot)..held.slots().end.min(run.slots().end));
                let offset = |slot: u64| (slot - first) as usize * self.record_bytes;
                let part = &bytes[offset(kept.first_slot)..offset(kept.slots().end)];
                let part = if kept == held { bytes.clone() } else { Secret::concat([part]).into() };
                pieces.0.insert(kept.first_slot, (kept, part));
            }
            if pieces.0.get(&first).is_none_or(|(kept, _)| *kept != held) {
                dropped += bytes.len();
            }
            if dropped >= RELEASE_BYTES {
                memory::release();
                dropped = 0;
            }
        }
    }

    /// Drops the pieces that have any of these records, as when one has failed its checksum.
    pub fn forget(&self, runs: &[Run]) {
        let mut pieces = self.pieces.lock();
        for &run in runs {
            for (held, _) in pieces.agreeing_with(run) {
                pieces.0.remove(&held.first_slot);
            }
        }
    }

    /// The size of the records that are held.
    pub fn bytes(&self) -> u64 {
        self.pieces.lock().0.values().map(|(_, bytes)| bytes.len() as u64).sum()
    }

    /// A copy pins no buffer of the store's, and is wiped when it is dropped.
    fn copy(&self, records: &Records, mut slots: Range<u64>) -> Option<Bytes> {
        let mut parts = Vec::new();
        while !slots.is_empty() {
            let part = records.starting(slots.clone(), self.record_bytes);
            slots.start += Some(part.len() / self.record_bytes).filter(|&len| len > 0)? as u64;
            parts.push(part);
        }
        Some(Secret::concat(parts).into())
    }
}

impl Pieces {
    /// The pieces with records of `run`, in order. Others in its slots are dropped.
    fn agreeing_with(&mut self, run: Run) -> Vec<(Run, Bytes)> {
        let before = self.0.range(..run.slots().end).rev().map(|(_, piece)| piece);
        let mut found: Vec<_> =
            before.take_while(|(held, _)| held.slots().end > run.first_slot).cloned().collect();
        for (stale, _) in found.extract_if(.., |(held, _)| !agree(run, *held)) {
            self.0.remove(&stale.first_slot);
        }
        found.reverse();
        found
    }
}

/// Whether two runs have the same templates in any slots that they share.
fn agree(one: Run, other: Run) -> bool {
    one.batch == other.batch
        && one.first_slot.wrapping_sub(one.batch_row)
            == other.first_slot.wrapping_sub(other.batch_row)
}

/// The slots of a whole piece.
pub fn piece_len(record_bytes: usize) -> u64 {
    (PIECE_BYTES / record_bytes).max(1) as u64
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use veilmatch_base::Nonce;

    use super::*;

    /// Four to a piece.
    const RECORD: usize = PIECE_BYTES / 4;

    fn run(batch: u8, slots: Range<u64>) -> Run {
        let (first_slot, len) = (slots.start, slots.end - slots.start);
        Run { first_slot, len, batch: Nonce([batch; 16]), batch_row: first_slot }
    }

    /// How many records had to be loaded. A record is filled with its batch plus its slot.
    fn fetch(cache: &RecordCache, runs: &[Run]) -> u64 {
        let filling = |run: &Run, slot: u64| run.batch.0[0] + slot as u8;
        let loaded = Cell::new(0);
        let load = |runs: &[Run]| {
            let slots = runs.iter().flat_map(|run| run.slots().map(move |slot| (run, slot)));
            let extents: Vec<_> =
                slots.map(|(run, slot)| (slot, vec![filling(run, slot); RECORD].into())).collect();
            loaded.set(loaded.get() + extents.len() as u64);
            Ok(Records { extents })
        };
        let records = cache.records(runs, load).unwrap();
        for (run, slot) in runs.iter().flat_map(|run| run.slots().map(move |slot| (run, slot))) {
            assert!(records.starting(slot..slot + 1, RECORD) == vec![filling(run, slot); RECORD]);
        }
        loaded.get()
    }

    #[test]
    fn only_what_is_missing_is_loaded() {
        let cache = RecordCache::new(RECORD);
        assert_eq!(fetch(&cache, &[run(0, 1..2), run(0, 6..9)]), 4);
        assert_eq!(fetch(&cache, &[run(0, 0..50)]), 46);
        assert_eq!(fetch(&cache, &[run(0, 3..5), run(0, 7..50)]), 0);
        assert_eq!(cache.bytes(), 50 * RECORD as u64);
    }

    #[test]
    fn another_batch_in_the_same_slots_is_loaded_again() {
        let cache = RecordCache::new(RECORD);
        assert_eq!(fetch(&cache, &[run(0, 0..2), run(100, 2..6)]), 6);
        assert_eq!(fetch(&cache, &[run(0, 0..2), run(200, 2..5)]), 3);
        assert_eq!(cache.bytes(), 5 * RECORD as u64);
    }

    #[test]
    fn what_is_not_kept_is_dropped_to_the_record() {
        let cache = RecordCache::new(RECORD);
        fetch(&cache, &[run(0, 0..12)]);
        let kept = [run(0, 0..1), run(0, 2..9)];
        cache.keep(&[kept[0], kept[1], run(100, 9..12)]);
        assert_eq!(cache.bytes(), 8 * RECORD as u64);
        assert_eq!(fetch(&cache, &kept), 0);
    }

    #[test]
    fn what_the_store_lacks_is_left_out_and_asked_for_again() {
        let cache = RecordCache::new(RECORD);
        let short = |_: &[Run]| Ok(Records { extents: vec![(0, vec![9; RECORD].into())] });
        assert!(cache.records(&[run(0, 0..2)], short).unwrap().extents.is_empty());
        assert_eq!(fetch(&cache, &[run(0, 0..2)]), 2);
    }
}
