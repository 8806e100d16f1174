//! A party's pass, spread over workers that its operator runs.
//!
//! The slots are cut into pieces of about a megabyte, which are dealt out among the workers. So
//! every batch of a search keeps many of them busy, and all fill up evenly. A worker returns this
//! party's shares of the products, and the comparison stays with the party. The parties therefore
//! shard each in their own way, and no answer is ever formed for one shard.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::memory::copy;
use veilmatch_base::{Frame, Message, Result, ensure, tags, wire};

use super::cache::piece_len;
use crate::layout::{Layout, Run, cut};

/// No worker's report has more, so the reports of all can be added up.
const MAX_CPU: Duration = Duration::from_secs(24 * 3600);
const MAX_HELD_BYTES: u64 = 1 << 46;

/// The way to one party's workers, each of which is a [`crate::Shard`].
pub trait Workers: Send + Sync {
    /// Calls `tasks` with the number of workers, and gives each its task, if it has one. Returns
    /// their replies in order, or fails if any does.
    fn ask(&self, tasks: &mut dyn FnMut(usize) -> Vec<Option<Frame>>) -> Result<Vec<Frame>>;
}

/// The head of a frame to a worker.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Load these records, and drop all others.
    Hold(Vec<Run>),
    /// Multiply these rows with the probes in the body.
    Multiply { runs: Vec<Run>, less_norms: bool },
}

/// The head of a worker's reply. The body has each vector's products with the rows.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub cpu: Duration,
    pub held_bytes: u64,
}

/// One party's workers, and which rows each has.
pub struct WorkerPool {
    workers: Box<dyn Workers>,
    piece_len: u64,
}

/// What a search asks of its party's workers.
#[derive(Clone, Copy)]
pub struct Sharded<'a> {
    pub pool: &'a WorkerPool,
    pub layout: &'a Layout,
    /// Whether each record's squared norm is taken from its products.
    pub less_norms: bool,
}

/// The rows of one worker, and the place of each run among all.
#[derive(Clone, Default)]
struct Part {
    runs: Vec<Run>,
    places: Vec<usize>,
}

impl WorkerPool {
    pub fn new(workers: Box<dyn Workers>, record_bytes: usize) -> Self {
        Self { workers, piece_len: piece_len(record_bytes) }
    }

    /// Has each worker hold its part of these records and no others. Returns the bytes on each.
    pub fn hold(&self, runs: &[Run]) -> Result<Vec<u64>> {
        let task = |part: Part| Some(frame(&Task::Hold(part.runs), Bytes::new()));
        let replies = self
            .workers
            .ask(&mut |count| self.split(runs, count).into_iter().map(task).collect())?;
        replies.iter().map(|reply| Ok(report(reply)?.held_bytes)).collect()
    }

    fn split(&self, runs: &[Run], workers: usize) -> Vec<Part> {
        let (mut parts, mut place) = (vec![Part::default(); workers], 0);
        for run in cut(runs, self.piece_len) {
            let part = &mut parts[owner(run.first_slot / self.piece_len, workers)];
            part.runs.push(run);
            part.places.push(place);
            place += run.len as usize;
        }
        parts
    }
}

impl Sharded<'_> {
    /// Fills each of `products` with one vector's products with `rows`, which are words of
    /// `word_bytes`. Returns the CPU time of the workers.
    pub fn multiply(
        self,
        rows: Range<usize>,
        probes: Bytes,
        word_bytes: usize,
        products: &mut [&mut [u8]],
    ) -> Result<Duration> {
        let Self { pool, layout, less_norms } = self;
        let runs = layout.runs_of(rows);
        let mut parts = Vec::new();
        let replies = pool.workers.ask(&mut |count| {
            parts = pool.split(&runs, count);
            let task = |part: &Part| {
                frame(&Task::Multiply { runs: part.runs.clone(), less_norms }, probes.clone())
            };
            parts.iter().map(|part| (!part.runs.is_empty()).then(|| task(part))).collect()
        })?;
        parts.retain(|part| !part.runs.is_empty());

        // A product that is left out would give a random score, which matches half the time.
        let bytes = |run: &Run| run.len as usize * word_bytes;
        let due =
            parts.iter().map(|part| products.len() * part.runs.iter().map(bytes).sum::<usize>());
        ensure!(
            replies.iter().map(|reply| reply.body.len()).eq(due),
            Protocol,
            "the workers did not return a product for every record"
        );
        for (part, reply) in parts.iter().zip(&replies) {
            let mut rest = &reply.body[..];
            for products in &mut *products {
                for (run, place) in part.runs.iter().zip(&part.places) {
                    let words = rest.split_off(..bytes(run)).expect("they were measured");
                    copy(&mut products[place * word_bytes..][..words.len()], words);
                }
            }
        }
        replies.iter().map(|reply| Ok(report(reply)?.cpu)).sum()
    }
}

/// Which of so many workers has a piece. The workers join one by one, and the `n`th takes every
/// `n`th piece of each before it. So the parts are even, and a piece only ever moves to a newcomer.
fn owner(piece: u64, workers: usize) -> usize {
    // The rank is the piece's place among its owner's.
    let (mut owner, mut rank) = (0, piece);
    for newcomer in 1..workers as u64 {
        // Each gives up another piece of every `n`, so that neighbours seldom go together.
        let (round, turn) = (rank / (newcomer + 1), rank % (newcomer + 1));
        let given = (owner + round) % (newcomer + 1);
        (owner, rank) = match turn == given {
            true => (newcomer, round * newcomer + owner),
            false => (owner, round * newcomer + turn - u64::from(turn > given)),
        };
    }
    owner as usize
}

tags!(Task = 1, Report = 2);

pub fn frame(head: &impl Message, body: Bytes) -> Frame {
    Frame { head: wire::write(&[], head).into(), body }
}

fn report(reply: &Frame) -> Result<Report> {
    let report: Report = wire::read_whole(&reply.head, &[], "a worker", "its party")?;
    ensure!(
        report.cpu <= MAX_CPU && report.held_bytes <= MAX_HELD_BYTES,
        Protocol,
        "a worker reports more time or memory than it can have used"
    );
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_span_of_pieces_is_dealt_evenly() {
        for workers in [1, 2, 3, 4, 5, 7, 16, 50, 200] {
            for first in [0, 12_345, 1 << 23] {
                let mut counts = vec![0; workers];
                (first..first + 200 * workers as u64)
                    .for_each(|piece| counts[owner(piece, workers)] += 1);
                let even = |count: &usize| count.abs_diff(200) <= 1 + workers / 3;
                assert!(counts.iter().all(even), "{counts:?}");
            }
        }
    }

    #[test]
    fn a_piece_moves_only_to_a_new_worker() {
        for (piece, workers) in (0..2000).flat_map(|piece| (1..20).map(move |count| (piece, count)))
        {
            assert!([owner(piece, workers), workers].contains(&owner(piece, workers + 1)));
        }
    }
}
