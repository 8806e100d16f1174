//! From shares of the products to shares of the answer. The servers evaluate this circuit, and the
//! dealer runs through it to deal for them.
//!
//! The rows are cut into *chunks*. One probe's comparisons on one chunk are a *cell*, and its
//! *conclusion* makes the answer from its cells. Each is a lane with correlations of its own, so a
//! search that was preprocessed alone fits beside any others. As many chunks as a party has memory for
//! are a *batch*, whose cells share their rounds.

use std::ops::Range;

use veilmatch_base::{Result, Secret, ensure};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::gates::{COUNTED_AT_ONCE, Contenders, Gates, Lane, Values};
use veilmatch_sharing::Shape;
use veilmatch_template::{IrisRule, Spec};

use crate::layout::pieces;
use crate::limits::max_probes;
use crate::owners::{Owners, set};
use crate::query::{Plan, Reveal};

/// What a party holds for one batch: enough for one probe and a million rows.
const BATCH_BYTES: usize = 56 << 20;
/// The words that it holds for each product, correlations aside: the product, its planes and messages.
const WORKING_WORDS: usize = 8;
const MAX_CHUNK_ROWS: usize = 1 << 14;

/// One search's circuit, in the ring of `W`.
pub struct Circuit<'a, W> {
    pub spec: &'a Spec,
    pub plan: Plan,
    pub shape: Shape,
    pub rows: usize,
    owners: &'a Owners,
    chunk_rows: usize,
    ring: std::marker::PhantomData<W>,
}

/// What a cell leaves for the conclusion.
pub enum Outcome<W: Word> {
    /// One bit for each row.
    Matches(Secret<u64>),
    Winner(Contenders<W>),
}

impl<'a, W: Word> Circuit<'a, W> {
    pub fn new(spec: &'a Spec, plan: Plan, rows: usize, owners: &'a Owners) -> Result<Self> {
        ensure!(rows < 1 << 31, Limit, "a search covers fewer than 2^31 templates");
        if plan.reveal == Reveal::Best {
            spec.expect_ranking()?;
        }
        let mut circuit = Self {
            spec,
            plan,
            shape: Shape::of(spec),
            rows,
            owners,
            chunk_rows: 0,
            ring: Default::default(),
        };
        let fitting = BATCH_BYTES / max_probes(spec) / circuit.row_bytes(false);
        circuit.chunk_rows = 1 << fitting.clamp(64, MAX_CHUNK_ROWS).ilog2();
        Ok(circuit)
    }

    /// At least what a server is dealt for one row and probe.
    pub fn dealt_bytes(&self) -> usize {
        let choosing = if self.plan.reveal == Reveal::Best { W::BYTES + 4 } else { 0 };
        let dealt =
            self.shape.fan() * self.plan.comparison.dealt_bytes::<W>(self.bits()) + choosing;
        // With no dealer a server keeps its masks too, among them a word for each row that it counts.
        let counting = if matches!(self.plan.reveal, Reveal::Any | Reveal::Count) { 4 } else { 0 };
        if self.spec.has_dealer() { dealt } else { 2 * dealt + counting }
    }

    /// What a party holds for one row and probe. Correlations that are in the pool take no more room.
    fn row_bytes(&self, pooled: bool) -> usize {
        self.shape.fan() * WORKING_WORDS * W::BYTES + if pooled { 0 } else { self.dealt_bytes() }
    }

    /// The rows of each batch, for so many probes of which some are `pooled`.
    pub fn batches(
        &self,
        probes: usize,
        pooled: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<W> {
        let bytes = pooled * self.row_bytes(true) + (probes - pooled) * self.row_bytes(false);
        pieces(0..self.rows, (BATCH_BYTES / bytes / self.chunk_rows).max(1) * self.chunk_rows)
    }

    /// Each chunk of a batch with each probe, in the order in which their correlations come.
    pub fn cells(
        &self,
        batch: Range<usize>,
        probes: usize,
    ) -> impl Iterator<Item = (Range<usize>, usize)> + use<W> {
        pieces(batch, self.chunk_rows)
            .flat_map(move |chunk| (0..probes).map(move |probe| (chunk.clone(), probe)))
    }

    /// How many probes' conclusions a party has memory for.
    pub fn conclusions_at_once(&self) -> usize {
        let counted = matches!(self.plan.reveal, Reveal::Any | Reveal::Count);
        let bytes = self.rows / 2 + if counted { 16 * self.rows.min(COUNTED_AT_ONCE) } else { 0 };
        // The last batch's buffers are still kept for reuse, and are of other sizes.
        (BATCH_BYTES / 2 / bytes.max(1)).max(1)
    }

    /// The lane of a chunk's cells, or else of the conclusion.
    pub fn lane(&self, backend: Backend, chunk: Option<&Range<usize>>) -> Lane {
        let number = chunk.map_or(0, |chunk| 1 + chunk.start / self.chunk_rows);
        Lane { backend, comparison: self.plan.comparison, number: number as u32 }
    }

    /// `products` has this party's share of each of the probe's products with the chunk's rows, and
    /// `threshold` its share of what a score must reach.
    pub async fn cell(
        &self,
        gates: &mut Gates<'_>,
        chunk: Range<usize>,
        products: Vec<&[W]>,
        threshold: W,
    ) -> Result<Outcome<W>> {
        if let Some(rule) = self.spec.iris() {
            return self.match_irises(gates, rule, products).await.map(Outcome::Matches);
        }
        let mut margins = Secret::<W>::zeroed(products[0].len());
        margins
            .iter_mut()
            .zip(products[0])
            .for_each(|(margin, score)| *margin = score.minus(threshold));
        let margins = Values::new(margins);
        Ok(match self.plan.reveal {
            Reveal::Best => {
                // Each row stands for its id's first, or the client would learn which template won.
                let contenders = match self.owners.merged() {
                    0 => Contenders::new(margins),
                    _ => Contenders::with_places(
                        gates,
                        margins,
                        &self.owners.first_rows(chunk),
                        self.rows.ilog2() + 1,
                    ),
                };
                Outcome::Winner(gates.knock_out(contenders, self.bits()).await?)
            }
            _ => Outcome::Matches(gates.non_negative(margins, self.bits()).await?),
        })
    }

    /// For each row, whether at any shift the codes are both close and overlap enough.
    ///
    /// The products are `2 (overlap - 2 differing)` and `2 overlap`. So `differing / overlap <= a / b`
    /// where `b` times the first, less `b - 2a` times the second, is at least zero.
    async fn match_irises(
        &self,
        gates: &mut Gates<'_>,
        rule: &IrisRule,
        products: Vec<&[W]>,
    ) -> Result<Secret<u64>> {
        let (shifts, blocks) = (self.shape.shifts(), products[0].len().div_ceil(64));
        let (a, b) = (i64::from(rule.fraction.0), i64::from(rule.fraction.1));
        let least_overlap = gates.public(W::wrap(2 * rule.min_overlap as i64));

        let mut margins = Secret::<W>::zeroed(2 * shifts * blocks * 64);
        let (close, enough) = margins.split_at_mut(shifts * blocks * 64);
        for shift in 0..shifts {
            let rows = products[shift].iter().zip(products[shifts + shift]);
            for (at, (agreeing, overlap)) in (shift * blocks * 64..).zip(rows) {
                close[at] = agreeing.times(W::wrap(b)).minus(overlap.times(W::wrap(b - 2 * a)));
                enough[at] = overlap.minus(least_overlap);
            }
        }
        let passed = gates.non_negative(Values::new(margins), self.bits()).await?;
        let (close, enough) = passed.split_at(shifts * blocks);
        let matches = gates.and(close, enough).await?;
        gates.or_planes(matches, blocks).await
    }

    /// This party's share of one probe's answer, in which the `excluded` rows count as no match.
    pub async fn conclude(
        &self,
        gates: &mut Gates<'_>,
        cells: Vec<Outcome<W>>,
        excluded: &[usize],
    ) -> Result<Vec<u8>> {
        let (mut matches, mut winners) = (Vec::new(), Vec::new());
        for cell in cells {
            match cell {
                Outcome::Matches(bits) => matches.push(bits),
                Outcome::Winner(winner) => winners.push(winner),
            }
        }
        if self.plan.reveal == Reveal::Best {
            return Ok(self.place_of_best(gates, &winners).await?.to_le_bytes().into());
        }
        let mut bits = Secret::concat(matches.iter().map(|bits| &**bits));
        drop(matches);
        let past_the_end = self.rows..64 * bits.len();
        excluded.iter().copied().chain(past_the_end).for_each(|row| set(&mut bits, row, 0));
        self.owners.merge(gates, &mut bits).await?;
        Ok(match self.plan.reveal {
            Reveal::Any => vec![gates.any(&bits, self.rows).await? as u8],
            Reveal::Count => gates.count(&bits, self.rows).await?.to_le_bytes().into(),
            _ => bits.as_ref()[..self.rows.div_ceil(8)].to_vec(),
        })
    }

    /// A share of `2 row + 1` for the best of the chunks' winners if that matches, and else of 0.
    async fn place_of_best(&self, gates: &mut Gates<'_>, winners: &[Contenders<W>]) -> Result<u32> {
        if winners.is_empty() {
            return Ok(0);
        }
        let winner = gates.knock_out(Contenders::join(winners), self.bits()).await?;
        Ok(gates.place_if_non_negative(winner, self.bits()).await? as u32)
    }

    fn bits(&self) -> u32 {
        self.spec.encoding().comparison_bits
    }
}
