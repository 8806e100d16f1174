//! Where templates are.
//!
//! Each template gets the next *slot* when it is enrolled, and keeps it for good. Templates
//! that were masked together form a *batch*. A search sees the templates that remain as *rows*,
//! numbered without gaps.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Result, ensure};

/// The most templates that a gallery can take in over its life.
pub const MAX_SLOTS: u64 = 1 << 32;

/// Neighbouring templates of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The slot of the first.
    pub first_slot: u64,
    /// How many there are.
    pub len: u64,
    /// The name from which the dealer derives the batch's skews.
    pub batch: Nonce,
    /// The place of the first in its batch.
    pub batch_row: u64,
}

impl Run {
    /// Its slots.
    pub fn slots(&self) -> Range<u64> {
        self.first_slot..self.first_slot + self.len
    }

    /// The part of this run in `slots`, which must lie within it.
    pub fn part(&self, slots: Range<u64>) -> Self {
        Self {
            first_slot: slots.start,
            len: slots.end - slots.start,
            batch: self.batch,
            batch_row: self.batch_row + (slots.start - self.first_slot),
        }
    }
}

/// The rows of one search.
#[derive(Debug, Default)]
pub struct Layout {
    runs: Vec<Run>,
    /// The row after each run.
    ends: Vec<usize>,
    digest: Digest,
}

impl Layout {
    /// Fails unless the runs are in order and within the limits.
    pub fn new(runs: Vec<Run>) -> Result<Self> {
        let (mut ends, mut rows, mut next_slot) = (Vec::with_capacity(runs.len()), 0, 0);
        for run in &runs {
            ensure!(
                (next_slot..MAX_SLOTS).contains(&run.first_slot)
                    && (1..=MAX_SLOTS - run.first_slot).contains(&run.len)
                    && run.batch_row <= run.first_slot,
                Corrupt,
                "the list of enrolled templates is damaged at slot {}; restore both servers from \
                 one backup",
                run.first_slot
            );
            next_slot = run.slots().end;
            rows += run.len as usize;
            ends.push(rows);
        }
        Ok(Self { digest: digest("veilmatch gallery layout", &runs), runs, ends })
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The index of the run that holds `row`, and the row's place in it.
    pub fn locate(&self, row: usize) -> (usize, usize) {
        let index = self.ends.partition_point(|&end| end <= row);
        (index, row + self.runs[index].len as usize - self.ends[index])
    }

    /// The row of the template in `slot`, if there is one.
    pub fn row_of(&self, slot: u64) -> Option<usize> {
        let index = self.runs.partition_point(|run| run.slots().end <= slot);
        let run = self.runs.get(index).filter(|run| run.first_slot <= slot)?;
        Some(self.ends[index] - (run.slots().end - slot) as usize)
    }

    /// The runs that make up `rows`.
    pub fn runs_of(&self, rows: Range<usize>) -> Vec<Run> {
        self.tiles(rows, usize::MAX).map(|(_, run)| run).collect()
    }

    /// The same, cut to at most `max_len`, each with its place in `rows`.
    pub fn tiles(&self, rows: Range<usize>, max_len: usize) -> impl Iterator<Item = (usize, Run)> {
        let mut row = rows.start;
        std::iter::from_fn(move || {
            let (index, skip) = (row < rows.end).then(|| self.locate(row))?;
            let (run, place) = (self.runs[index], row - rows.start);
            let len = max_len.max(1).min(self.ends[index].min(rows.end) - row);
            row += len;
            let first_slot = run.first_slot + skip as u64;
            Some((place, run.part(first_slot..first_slot + len as u64)))
        })
    }
}

/// `range` in pieces of `len`.
pub fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// The runs, cut at every multiple of `len` slots.
pub fn cut(runs: &[Run], len: u64) -> impl Iterator<Item = Run> {
    runs.iter().flat_map(move |run| {
        let Range { start, end } = run.slots();
        (start / len..end.div_ceil(len))
            .map(move |piece| run.part(start.max(piece * len)..end.min((piece + 1) * len)))
    })
}
