//! Copying all that one store holds into another of any kind, a page at a time.

use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Result, ensure};
use veilmatch_gallery::{Records, Run};

use crate::shares::page_len;
use crate::tables::{Note, PAGE_ROWS, Tables, pages};

/// A store within one transaction.
pub struct Contents<'a> {
    pub tables: &'a dyn Tables,
    /// The records of these runs that are there, in order, and no others.
    pub read: &'a dyn Fn(&[Run]) -> Result<Records>,
    pub write: &'a dyn Fn(&Records) -> Result<()>,
    pub record_bytes: usize,
}

enum Page<'a> {
    Note(Note, &'a [u8]),
    Runs(&'a [Run]),
    Ids(&'a [(u64, &'a str)]),
    Outcomes(&'a [(Nonce, u64)]),
    Records(&'a Records),
}

impl Contents<'_> {
    /// Fills an empty store, and returns a hash of all that it was given. A prepared change is
    /// copied too, since the other server may have committed it.
    pub fn copy_to(&self, to: &Contents) -> Result<Digest> {
        self.walk(|page| match page {
            Page::Note(note, packed) => to.tables.set_packed_note(note, packed),
            Page::Runs(runs) => to.tables.insert_runs(runs),
            Page::Ids(rows) => to.tables.insert_ids(rows),
            Page::Outcomes(outcomes) => to.tables.insert_outcomes(outcomes),
            Page::Records(records) => (to.write)(records),
        })
    }

    /// Fails unless a copy holds just what it was given.
    pub fn verify(&self, given: Digest) -> Result<()> {
        ensure!(
            self.digest()? == given,
            Storage,
            "the copy in {} differs from the original, and is not used; check its disks",
            self.tables.place()
        );
        Ok(())
    }

    /// A hash of everything. Fails if a record is missing.
    pub fn digest(&self) -> Result<Digest> {
        self.walk(|_| Ok(()))
    }

    fn walk(&self, mut take: impl FnMut(Page) -> Result<()>) -> Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        let mut take = |page: Page| {
            page.hash(&mut hasher);
            take(page)
        };
        let tables = self.tables;
        for note in [Note::Owner, Note::State, Note::Prepared, Note::Unerased] {
            tables.packed_note(note)?.map(|packed| take(Page::Note(note, &packed))).transpose()?;
        }
        let mut runs = tables.counted_runs()?;
        take(Page::Runs(&runs))?;
        self.walk_ids(&mut take)?;
        let mut outcomes = tables.outcomes_after(&[])?;
        while let Some(&(last, _)) = outcomes.last() {
            take(Page::Outcomes(&outcomes))?;
            outcomes = tables.outcomes_after(&last.0)?;
        }
        runs.extend(tables.prepared()?.into_iter().flat_map(|it| it.added));
        self.walk_records(&runs, &mut take)?;
        Ok(hasher.finalize().into())
    }

    fn walk_ids(&self, take: &mut impl FnMut(Page) -> Result<()>) -> Result<()> {
        let mut flush = |rows: &mut Vec<(u64, String)>| {
            let page: Vec<_> = rows.iter().map(|(slot, id)| (*slot, id.as_str())).collect();
            take(Page::Ids(&page)).map(|()| rows.clear())
        };
        let (commit_state, mut rows) = (self.tables.commit_state()?, Vec::new());
        let end = commit_state.prepared.unwrap_or(commit_state.committed).next_slot;
        self.tables.walk_slots(0..end, &mut |slot, id| {
            rows.push((slot, id.to_owned()));
            if rows.len() == PAGE_ROWS { flush(&mut rows) } else { Ok(()) }
        })?;
        flush(&mut rows)
    }

    fn walk_records(&self, runs: &[Run], take: &mut impl FnMut(Page) -> Result<()>) -> Result<()> {
        let templates =
            runs.iter().flat_map(|run| run.slots().map(|slot| run.part(slot..slot + 1)));
        for page in pages(templates, page_len(self.record_bytes)) {
            let neighbours = page.chunk_by(|one, next| {
                one.batch == next.batch && one.first_slot + 1 == next.first_slot
            });
            let runs: Vec<_> =
                neighbours.map(|run| Run { len: run.len() as u64, ..run[0] }).collect();
            let records = (self.read)(&runs)?;
            let mut present = records.extents.iter().flat_map(|(first, bytes)| {
                *first..first + (bytes.len() / self.record_bytes) as u64
            });
            if let Some(lost) = page.iter().find(|one| present.next() != Some(one.first_slot)) {
                return Err(self.tables.lacks(lost.first_slot));
            }
            take(Page::Records(&records))?;
        }
        Ok(())
    }
}

impl Page<'_> {
    fn hash(&self, hasher: &mut blake3::Hasher) {
        match self {
            Self::Note(note, packed) => hasher.update(&digest(note.name(), packed)),
            Self::Runs(runs) => hasher.update(&digest("runs", runs)),
            Self::Ids(rows) => hasher.update(&digest("ids", rows)),
            Self::Outcomes(outcomes) => hasher.update(&digest("outcomes", outcomes)),
            // Stores cut records into extents in different ways, and the runs fix their slots.
            Self::Records(records) => {
                records.extents.iter().fold(hasher, |hasher, (_, bytes)| hasher.update(bytes))
            }
        };
    }
}
