//! The circuits of a gallery under malicious security, which the dealer runs as the servers do.
//!
//! A record is a template and its squared norm, skewed. A search multiplies it with the probe, and
//! with the probe's product with each of two fresh MAC keys, which gives every score with its MACs. So
//! records need store no MACs: a server that changes its own can only add an error that it knows to
//! its share, and cannot mend the MACs.

use std::ops::Range;

use veilmatch_base::{Result, Secret, ensure};
use veilmatch_kernels::Word;
use veilmatch_mpc::gates::authenticated::{Authenticated, Cosine, Number, Traps, Wide};
use veilmatch_sharing::share;
use veilmatch_template::Spec;

use crate::layout::pieces;
use crate::owners::Owners;
use crate::protocol::search::least_product;
use crate::query::Reveal;
use crate::scan::Products;

/// CondEval's instances in a verification. A cheat passes with probability `1 / (2^48 - 1)`.
const INSTANCES: u32 = 48;
const CHUNK_ROWS: usize = 1 << 12;
/// Rows whose comparisons share their rounds. Their correlations take about 70 MB.
const BATCH_ROWS: usize = 32 * CHUNK_ROWS;

/// A server or the dealer, as these circuits need it.
#[allow(async_fn_in_trait)]
pub trait Party<'a> {
    /// False for the dealer, who has masks where the servers have masked values.
    const EVALUATES: bool;

    /// Does each job as a circuit with correlations of its own, side by side. Each has so many `rows`.
    async fn run<J: Send, T: Send, F: Future<Output = Result<(T, Authenticated<'a>)>> + Send>(
        &mut self,
        jobs: Vec<J>,
        rows: usize,
        work: impl Fn(Authenticated<'a>, J) -> F + Sync,
    ) -> Result<Vec<T>>;

    /// The products of skewed vectors with these records, or of their skews with the records'.
    fn products(&self, vectors: &[u64], rows: Range<usize>) -> Result<Products>;

    /// The first record, or its skew.
    fn first_record(&self) -> Result<Secret<u64>>;
}

/// One query's circuit.
#[derive(Clone, Copy)]
pub struct Circuit<'a> {
    spec: &'a Spec,
    reveal: Reveal,
    rows: usize,
    owners: &'a Owners,
}

/// What a verification leaves for the dealer to judge.
pub enum Decision {
    /// A server's share of CondEval's result, and the traps.
    Trapped(u64, Traps),
    /// The decision under its pad.
    Padded(u64),
}

/// The signs of the rows' numbers: opened under pads if they are the answer, and else as numbers.
struct Signs<'a> {
    pads: Option<&'a [u64]>,
    opened: Vec<u64>,
    numbers: Secret<Number>,
}

impl<'a> Circuit<'a> {
    pub fn new(spec: &'a Spec, reveal: Reveal, rows: usize, owners: &'a Owners) -> Result<Self> {
        ensure!(rows < 1 << 31, Limit, "a search covers fewer than 2^31 templates");
        if reveal == Reveal::Best {
            spec.expect_ranking()?;
        }
        Ok(Self { spec, reveal, rows, owners })
    }

    /// How many circuits a search is made of.
    pub fn lanes(self) -> usize {
        let passes = 1 + usize::from(self.owners.merged() > 0);
        1 + passes * self.rows.div_ceil(CHUNK_ROWS) + usize::from(self.reveal != Reveal::Ids)
    }

    /// About what their correlations come to for one server.
    pub fn dealt_bytes(self) -> usize {
        let each = |bits: u32| 16 * bits as usize + 48;
        let merging = if self.owners.merged() > 0 { each(self.id_bits()) } else { 0 };
        (each(self.margin_bits()) + merging) * self.rows.max(16) + 120 * self.spec.dim()
    }

    /// Whether any row matches: by the two-round protocol where that can decide it, which is for one
    /// template under a threshold on the dot product, and else by a search. Under a negative threshold, a cheat
    /// in CondEval could still be told of a match, and learn from that how close it was.
    pub async fn verify<'g>(
        self,
        party: &mut impl Party<'g>,
        probe: &[u64],
        pads: &[u64],
    ) -> Result<Decision> {
        // A score is twice the dot product. It fits 32 bits, and so this does.
        let (encoding, least) = (self.spec.encoding(), (self.spec.threshold()? + 1).div_euclid(2));
        if self.rows > 1 || encoding.subtracts_norms || least < 0 || self.spec.centred().is_some() {
            return Ok(Decision::Padded(self.search(party, probe, pads, &[]).await?[0]));
        }
        let rule = Cosine::scaled(least as i32, encoding.squared_norms.1 as u32);
        let (dim, record) = (self.spec.dim(), &party.first_record()?);
        alone(party, async |mut gates: Authenticated<'g>| {
            let traps = gates.traps(INSTANCES)?;
            let template = gates.unskew(&record[..dim])?;
            let vectors = [gates.input(&widen(&probe[..dim]))?, gates.input(&widen(&template))?];
            let share = gates.cosine(&traps, vectors.each_ref(), rule).await?;
            Ok((Decision::Trapped(share, traps), gates))
        })
        .await
    }

    /// The answer under its `pads`, in which the `excluded` rows count as no match. `probe` is the
    /// entries and the squared norm, under their mask.
    pub async fn search<'g, P: Party<'g>>(
        self,
        party: &mut P,
        probe: &[u64],
        pads: &[u64],
        excluded: &[usize],
    ) -> Result<Vec<u64>> {
        let (merges, by_id) = (self.owners.merged() > 0, self.reveal == Reveal::Ids);
        let mut signs = Signs::new(self.rows, (by_id && !merges).then_some(pads));
        self.match_rows(party, probe, &mut signs).await?;
        excluded.iter().for_each(|&row| signs.numbers[row] = Number::default());

        if merges {
            let mut matches = signs.numbers;
            self.owners.gather(&mut matches);
            signs = Signs::new(self.rows, by_id.then_some(pads));
            for batch in pieces(0..self.rows, BATCH_ROWS) {
                let numbers =
                    |gates: &Authenticated, chunk: Range<usize>| less_one(gates, &matches[chunk]);
                signs.decide(party, batch, self.id_bits(), numbers).await?;
            }
        }
        if by_id {
            return Ok(signs.opened);
        }
        let mut count = Secret::<Number>::zeroed(1);
        signs.numbers.iter().for_each(|sign| share::add(&mut count[0], sign));
        let count = &count;
        alone(party, async |mut gates: Authenticated<'g>| {
            let answer = if self.reveal == Reveal::Count {
                gates.open_numbers(count, &[pads[0].wrapping_neg()]).await?
            } else {
                gates
                    .open_signs(&less_one(&gates, count), self.rows.max(1).ilog2() + 2, pads)
                    .await?
            };
            Ok((answer, gates))
        })
        .await
    }

    async fn match_rows<'g, P: Party<'g>>(
        self,
        party: &mut P,
        probe: &[u64],
        signs: &mut Signs<'_>,
    ) -> Result<()> {
        // The margin is `<2x, y> - <y, y> - <x, x> - threshold`, or the same without the norms. So the
        // probe becomes a factor for each of a record's words, and a last term.
        let (dim, less_norms) = (self.spec.dim(), i64::from(self.spec.encoding().subtracts_norms));
        let mut terms = Secret::<u64>::zeroed(dim + 2);
        terms[..dim].copy_from_slice(&probe[..dim]);
        let least = least_product(self.spec, P::EVALUATES, &mut terms[..dim], probe[dim])?;
        terms[..dim].iter_mut().for_each(|term| *term = term.plus(*term));
        terms[dim] = if P::EVALUATES { u64::wrap(-less_norms) } else { 0 };
        terms[dim + 1] = least.wrapping_neg();

        let terms = &terms;
        let with_macs = alone(party, async |mut gates: Authenticated<'g>| {
            Ok((gates.with_macs(terms).await?, gates))
        })
        .await?;
        let vectors = Secret::concat(with_macs.chunks(dim + 2).map(|terms| &terms[..=dim]));
        // The skews of the last terms cancel, so the dealer has no part in them.
        let last =
            |part: usize| if P::EVALUATES { with_macs[part * (dim + 2) + dim + 1] } else { 0 };

        for batch in pieces(0..self.rows, BATCH_ROWS) {
            let products = party.products(&vectors, batch.clone())?;
            let margins = |_: &Authenticated, chunk: Range<usize>| {
                let mut margins = Secret::<Number>::zeroed(chunk.len());
                for part in 0..Number::default().len() {
                    let each = margins.iter_mut().zip(products.of::<u64>(part, &chunk)[0]);
                    each.for_each(|(margin, product)| margin[part] = product.plus(last(part)));
                }
                margins
            };
            signs.decide(party, batch, self.margin_bits(), margins).await?;
        }
        Ok(())
    }

    /// Skewed shares give twice each margin.
    fn margin_bits(self) -> u32 {
        self.spec.encoding().comparison_bits + 1
    }

    /// The width of the number of one id's matching templates, less one.
    fn id_bits(self) -> u32 {
        self.owners.sizes().len() as u32 + 1
    }
}

impl<'a> Signs<'a> {
    fn new(rows: usize, pads: Option<&'a [u64]>) -> Self {
        let numbers = Secret::zeroed(if pads.is_some() { 0 } else { rows });
        Self { pads, opened: Vec::new(), numbers }
    }

    /// Adds those of the next batch, given the `numbers` of each of its chunks.
    async fn decide<'g>(
        &mut self,
        party: &mut impl Party<'g>,
        batch: Range<usize>,
        bits: u32,
        numbers: impl Fn(&Authenticated, Range<usize>) -> Secret<Number> + Sync,
    ) -> Result<()> {
        let (chunks, numbers) = (pieces(batch.clone(), CHUNK_ROWS), &numbers);
        if let Some(pads) = self.pads {
            let open = |mut gates: Authenticated<'g>, chunk: Range<usize>| async move {
                let pads = &pads[chunk.start / 64..];
                Ok((gates.open_signs(&numbers(&gates, chunk), bits, pads).await?, gates))
            };
            self.opened.extend(party.run(chunks.collect(), CHUNK_ROWS, open).await?.concat());
        } else {
            let jobs = chunks.zip(self.numbers[batch].chunks_mut(CHUNK_ROWS)).collect();
            let keep = |mut gates: Authenticated<'g>, (chunk, out)| async move {
                let signs = gates.signs(&numbers(&gates, chunk), bits).await?;
                Ok((<[Number]>::copy_from_slice(out, &signs), gates))
            };
            party.run(jobs, CHUNK_ROWS, keep).await?;
        }
        Ok(())
    }
}

/// Runs one circuit.
async fn alone<'g, T: Send, F: Future<Output = Result<(T, Authenticated<'g>)>> + Send>(
    party: &mut impl Party<'g>,
    circuit: impl FnOnce(Authenticated<'g>) -> F + Send,
) -> Result<T> {
    Ok(party.run(vec![circuit], 0, |gates, circuit| circuit(gates)).await?.remove(0))
}

fn less_one(gates: &Authenticated, numbers: &[Number]) -> Secret<Number> {
    let (mut numbers, one) = (Secret::concat([numbers]), gates.number(1));
    numbers.iter_mut().for_each(|number| share::subtract(number, &one));
    numbers
}

fn widen(words: &[u64]) -> Secret<Wide> {
    let mut wide = Secret::<Wide>::zeroed(words.len());
    wide.iter_mut().zip(words).for_each(|(wide, &word)| wide[0] = word);
    wide
}
