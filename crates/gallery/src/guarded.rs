//! The circuits of a gallery under malicious security, which the dealer runs as the servers do.
//!
//! A record is a template and its squared norm, skewed. A search multiplies it with the probe, and
//! with the probe's product with each of two fresh keys, which gives every score with its tags. So
//! records need store no tags: a server that changes its own can only add an error that it knows to
//! its share, and cannot mend the tags.

use std::ops::Range;

use veilmatch_base::{Result, Secret, ensure};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::gates::guard::{Cosine, Guard, Number, Traps, Wide};
use veilmatch_mpc::{Seed, share};
use veilmatch_template::{Security, Spec};

use crate::circuit::{least_product, pieces};
use crate::owners::Owners;
use crate::query::Reveal;
use crate::sweep::Products;

/// CondEval's instances in a verification. A cheat passes with probability `1 / (2^48 - 1)`.
const INSTANCES: u32 = 48;
const CHUNK_ROWS: usize = 1 << 12;
/// Rows whose comparisons share their rounds. Their tapes take about 70 MB.
const STRETCH_ROWS: usize = 32 * CHUNK_ROWS;

/// A server or the dealer, as these circuits need it.
pub trait Party<'a> {
    /// False for the dealer, who has masks where the servers have masked values.
    const EVALUATES: bool;

    /// Does each job as a circuit with a tape of its own, side by side. Each has so many `rows`.
    async fn run<J: Send, T: Send, F: Future<Output = Result<(T, Guard<'a>)>> + Send>(
        &mut self,
        jobs: Vec<J>,
        rows: usize,
        work: impl Fn(Guard<'a>, J) -> F + Sync,
    ) -> Result<Vec<T>>;

    /// The products of skewed vectors with these records, or of their skews with the records'.
    fn products(&self, vectors: &[u64], rows: Range<usize>) -> Result<Products>;

    /// The first record, or its skew.
    fn first_record(&self) -> Result<Secret<u64>>;
}

/// One query's circuit.
#[derive(Clone, Copy)]
pub struct Guarded<'a> {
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

pub fn is_guarded(spec: &Spec) -> bool {
    spec.security() == Security::Malicious
}

/// The pads of an answer. The servers have no seed, and get zeros.
pub fn pads(backend: Backend, seed: Option<&Seed>, reveal: Reveal, rows: usize) -> Secret<u64> {
    let bits = answer_bits(reveal, rows);
    let mut pads = Secret::<u64>::zeroed(bits.div_ceil(64));
    seed.inspect(|seed| seed.fill(backend, 0, 0, pads.bytes_mut()));
    if reveal != Reveal::Count {
        pads.last_mut()
            .into_iter()
            .for_each(|last| *last &= u64::MAX >> (bits.wrapping_neg() % 64));
    }
    pads
}

/// A padded answer or its pads, as a share for [`crate::circuit::Opened`].
pub fn as_share(blocks: &[u64], reveal: Reveal, rows: usize) -> Vec<u8> {
    bytemuck::cast_slice(blocks)[..answer_bits(reveal, rows).div_ceil(8)].to_vec()
}

fn answer_bits(reveal: Reveal, rows: usize) -> usize {
    match reveal {
        Reveal::Ids => rows,
        Reveal::Any => 1,
        Reveal::Count | Reveal::Best => 32,
    }
}

impl<'a> Guarded<'a> {
    pub fn new(spec: &'a Spec, reveal: Reveal, rows: usize, owners: &'a Owners) -> Result<Self> {
        ensure!(rows < 1 << 31, Limit, "a search covers fewer than 2^31 templates");
        if reveal == Reveal::Best {
            spec.expect_ranking()?;
        }
        Ok(Self { spec, reveal, rows, owners })
    }

    /// How many tapes a search takes.
    pub fn tapes(self) -> usize {
        let passes = 1 + usize::from(self.owners.merged() > 0);
        1 + passes * self.rows.div_ceil(CHUNK_ROWS) + usize::from(self.reveal != Reveal::Ids)
    }

    /// About what they come to for one server.
    pub fn dealt_bytes(self) -> usize {
        let each = |bits: u32| 16 * bits as usize + 48;
        let merging = if self.owners.merged() > 0 { each(self.id_bits()) } else { 0 };
        (each(self.margin_bits()) + merging) * self.rows.max(16) + 120 * self.spec.dim()
    }

    /// Whether any row matches: by the two-round protocol where that can decide it, which is for one
    /// template under a bound on the dot product, and else by a search. Under a negative bound, a cheat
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
        alone(party, async |mut guard: Guard<'g>| {
            let traps = guard.traps(INSTANCES)?;
            let template = guard.unskew(&record[..dim])?;
            let vectors = [guard.input(&widen(&probe[..dim]))?, guard.input(&widen(&template))?];
            let share = guard.cosine(&traps, vectors.each_ref(), rule).await?;
            Ok((Decision::Trapped(share, traps), guard))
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
            for stretch in pieces(0..self.rows, STRETCH_ROWS) {
                let numbers = |guard: &Guard, chunk: Range<usize>| less_one(guard, &matches[chunk]);
                signs.decide(party, stretch, self.id_bits(), numbers).await?;
            }
        }
        if by_id {
            return Ok(signs.opened);
        }
        let mut count = Secret::<Number>::zeroed(1);
        signs.numbers.iter().for_each(|sign| share::add(&mut count[0], sign));
        let count = &count;
        alone(party, async |mut guard: Guard<'g>| {
            let answer = if self.reveal == Reveal::Count {
                guard.open_numbers(count, &[pads[0].wrapping_neg()]).await?
            } else {
                guard
                    .open_signs(&less_one(&guard, count), self.rows.max(1).ilog2() + 2, pads)
                    .await?
            };
            Ok((answer, guard))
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
        let tagged =
            alone(party, async |mut guard: Guard<'g>| Ok((guard.spread(terms).await?, guard)))
                .await?;
        let vectors = Secret::concat(tagged.chunks(dim + 2).map(|terms| &terms[..=dim]));
        // The skews of the last terms cancel, so the dealer has no part in them.
        let last = |part: usize| if P::EVALUATES { tagged[part * (dim + 2) + dim + 1] } else { 0 };

        for stretch in pieces(0..self.rows, STRETCH_ROWS) {
            let products = party.products(&vectors, stretch.clone())?;
            let margins = |_: &Guard, chunk: Range<usize>| {
                let mut margins = Secret::<Number>::zeroed(chunk.len());
                for part in 0..Number::default().len() {
                    let each = margins.iter_mut().zip(products.of::<u64>(part, &chunk)[0]);
                    each.for_each(|(margin, product)| margin[part] = product.plus(last(part)));
                }
                margins
            };
            signs.decide(party, stretch, self.margin_bits(), margins).await?;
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

    /// Adds those of the next stretch, given the `numbers` of each of its chunks.
    async fn decide<'g>(
        &mut self,
        party: &mut impl Party<'g>,
        stretch: Range<usize>,
        bits: u32,
        numbers: impl Fn(&Guard, Range<usize>) -> Secret<Number> + Sync,
    ) -> Result<()> {
        let (chunks, numbers) = (pieces(stretch.clone(), CHUNK_ROWS), &numbers);
        if let Some(pads) = self.pads {
            let open = |mut guard: Guard<'g>, chunk: Range<usize>| async move {
                let pads = &pads[chunk.start / 64..];
                Ok((guard.open_signs(&numbers(&guard, chunk), bits, pads).await?, guard))
            };
            self.opened.extend(party.run(chunks.collect(), CHUNK_ROWS, open).await?.concat());
        } else {
            let jobs = chunks.zip(self.numbers[stretch].chunks_mut(CHUNK_ROWS)).collect();
            let keep = |mut guard: Guard<'g>, (chunk, out)| async move {
                let signs = guard.signs(&numbers(&guard, chunk), bits).await?;
                Ok((<[Number]>::copy_from_slice(out, &signs), guard))
            };
            party.run(jobs, CHUNK_ROWS, keep).await?;
        }
        Ok(())
    }
}

/// Runs one circuit.
async fn alone<'g, T: Send, F: Future<Output = Result<(T, Guard<'g>)>> + Send>(
    party: &mut impl Party<'g>,
    circuit: impl FnOnce(Guard<'g>) -> F + Send,
) -> Result<T> {
    Ok(party.run(vec![circuit], 0, |guard, circuit| circuit(guard)).await?.remove(0))
}

fn less_one(guard: &Guard, numbers: &[Number]) -> Secret<Number> {
    let (mut numbers, one) = (Secret::concat([numbers]), guard.number(1));
    numbers.iter_mut().for_each(|number| share::subtract(number, &one));
    numbers
}

fn widen(words: &[u64]) -> Secret<Wide> {
    let mut wide = Secret::<Wide>::zeroed(words.len());
    wide.iter_mut().zip(words).for_each(|(wide, &word)| wide[0] = word);
    wide
}
