//! A server's part in searches that share a pass: open, scan, compare, aggregate.

use std::ops::Range;

use veilmatch_base::{Cost, Result, Secret, ensure, err};
use veilmatch_kernels::Word;
use veilmatch_mpc::gates::{Correlations, Gates, lockstep};
use veilmatch_sharing::{Shape, Side};

use super::circuit::{Circuit, Outcome};
use super::input::Additive;
use super::preprocessing::Preprocessing;
use crate::layout::pieces;
use crate::limits::MAX_PAIRS;
use crate::messages::{MaskedShares, MatchShares};
use crate::protocol::answer::Padded;
use crate::protocol::search::{
    Correlated, Preprocessed, ProbeMask, Queries, Search, least_product,
};
use crate::scan::{Probes, Products, View};
use crate::session::{Agreed, Context, Verdict};

/// Probes that have been opened under fresh masks.
struct Masked<W: Word> {
    probes: Probes,
    /// This server's share of what each probe's products must reach.
    thresholds: Secret<W>,
}

/// This server's share of each probe's answer, end to end.
pub async fn search<W: Word, P: Preprocessing<W>>(
    session: &mut Agreed<'_>,
    search: &Search<'_>,
    Queries { count, share, mut preprocessed, excluded }: Queries,
) -> Result<Padded> {
    ensure!(
        count as u64 * search.rows() as u64 <= MAX_PAIRS,
        Limit,
        "the gallery has grown too large for so many probes at once; open it again"
    );
    let circuit = &Circuit::<W>::new(session.spec, search.plan, search.rows(), search.owners)?;
    let probes = Additive::verified(session, share, count).await?;

    // What the pool lacked is preprocessed a batch at a time, so that memory stays flat.
    let (pooled, mut source) = (preprocessed.len(), None);
    if pooled < count {
        let start = async |session: &mut Agreed<'_>| {
            let drawn = P::draw(session, search, count - pooled).await?;
            preprocessed.extend(Preprocessed::all(search.plan, drawn, [Cost::default(); 2]));
            P::start(session, circuit).await
        };
        source = Some(session.offline(start).await?);
    }
    let (masks, mut searches): (Vec<_>, Vec<_>) =
        preprocessed.into_iter().map(|search| search.spend_with_mask(session)).unzip();
    let probes = open::<W, P>(session, &search.view, probes, masks).await?;

    let mut outcomes: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
    for rows in circuit.batches(count, pooled) {
        let mut products = probes.scan(session, &search.view, rows.clone())?;
        if let Some(source) = &mut source {
            let (rows, drawn) = (rows.clone(), &mut searches[pooled..]);
            session
                .offline(async |it| source.cells(it, (search, circuit), rows, drawn).await)
                .await?;
        }
        for (chunk, probe) in circuit.cells(rows.clone(), count) {
            P::unmask(&mut products, (chunk, probe), &mut searches[probe]);
        }
        let scores = (&products, &*probes.thresholds);
        for (probe, outcome) in compare(session, circuit, rows, scores, &mut searches).await? {
            outcomes[probe].push(outcome);
        }
    }

    let (mut answers, mut outcomes) = (Vec::new(), outcomes.into_iter());
    for wave in pieces(0..count, circuit.conclusions_at_once()) {
        if let Some(source) = source.as_mut().filter(|_| wave.end > pooled) {
            let drawn = &mut searches[wave.start.max(pooled)..wave.end];
            session.offline(async |it| source.conclusions(it, drawn).await).await?;
        }
        let excluded = wave.clone().map(|probe| excluded.get(probe).map_or(&[][..], Vec::as_slice));
        let probes = excluded.zip(&mut outcomes).collect();
        answers.extend(aggregate(session, circuit, probes, &mut searches[wave]).await?);
    }
    if source.is_some() {
        let dealer_cost = session.offline(P::finish).await?;
        session.tally.dealer_cost += dealer_cost;
    }
    Ok(Padded::by_servers(session, search.plan.reveal, answers))
}

/// Opens the one bit of a verification to both servers.
pub async fn open_verdict(session: &mut Agreed<'_>, own: Padded) -> Result<()> {
    let own = own.into_bytes();
    session.tally.verdict = Verdict::NoMatch;
    let theirs = session.peer.exchange(&MatchShares, own.clone().into()).await?;
    if own[0] ^ theirs[0] == 1 {
        session.tally.verdict = Verdict::Match;
    }
    Ok(())
}

async fn open<W: Word, P: Preprocessing<W>>(
    session: &mut Agreed<'_>,
    view: &View<'_>,
    probes: Additive<W>,
    masks: Vec<ProbeMask<W>>,
) -> Result<Masked<W>> {
    let (Context { spec, side, .. }, mut words) = (**session, probes.into_words());
    let width = Shape::of(spec).width();
    let (entries, thresholds) = words.split_at_mut(masks.len() * width);
    for (probe, norm) in entries.chunks_mut(width).zip(&mut *thresholds) {
        *norm = least_product(spec, side == Side::A, probe, *norm)?;
    }
    let masks: Vec<_> = masks.into_iter().map(ProbeMask::into_words).collect();
    P::open(session, entries, &Secret::concat(masks.iter().map(|mask| &**mask))).await?;
    let probes = view.probes(entries, spec.encoding().subtracts_norms);
    Ok(Masked { probes, thresholds: Secret::concat([&*thresholds]) })
}

impl<W: Word> Masked<W> {
    fn scan(&self, session: &Agreed, view: &View, rows: Range<usize>) -> Result<Products> {
        view.products::<W>((session.compute, session.meter), &self.probes, rows)
    }
}

/// Compares the products of one batch with their probes' thresholds. Each outcome has its probe.
async fn compare<W: Word>(
    session: &mut Agreed<'_>,
    circuit: &Circuit<'_, W>,
    rows: Range<usize>,
    (products, thresholds): (&Products, &[W]),
    searches: &mut [Correlated],
) -> Result<Vec<(usize, Outcome<W>)>> {
    let Context { side, compute, .. } = **session;
    let bytes = searches.len() * rows.len() * circuit.dealt_bytes();
    let mut cells = Vec::new();
    for (chunk, probe) in circuit.cells(rows, searches.len()) {
        cells.push((chunk, probe, next_circuit(&mut searches[probe])?));
    }
    let cells = cells.into_iter().map(|(chunk, probe, correlations)| {
        let lane = circuit.lane(compute.backend, Some(&chunk));
        let (mut gates, mailbox) = Gates::server(lane, side, &searches[probe].seed, correlations);
        (mailbox, async move {
            let products = products.of(probe, &chunk);
            let outcome = circuit.cell(&mut gates, chunk, products, thresholds[probe]).await?;
            gates.finish().map(|_| (probe, outcome))
        })
    });
    lockstep(&mut session.peer, &MaskedShares, compute, bytes, cells).await
}

/// Makes each probe's answer from its excluded rows and the outcomes of its cells.
async fn aggregate<W: Word>(
    session: &mut Agreed<'_>,
    circuit: &Circuit<'_, W>,
    probes: Vec<(&[usize], Vec<Outcome<W>>)>,
    searches: &mut [Correlated],
) -> Result<Vec<u8>> {
    let Context { side, compute, .. } = **session;
    let (bytes, mut conclusions) = (searches.len() * circuit.rows, Vec::new());
    for (search, (excluded, cells)) in searches.iter_mut().zip(probes) {
        let (lane, correlations) = (circuit.lane(compute.backend, None), next_circuit(search)?);
        let (mut gates, mailbox) = Gates::server(lane, side, &search.seed, correlations);
        conclusions.push((mailbox, async move {
            let answer = circuit.conclude(&mut gates, cells, excluded).await?;
            gates.finish().map(|_| answer)
        }));
    }
    Ok(lockstep(&mut session.peer, &MaskedShares, compute, bytes, conclusions).await?.concat())
}

/// Their size is checked as they are used.
fn next_circuit(search: &mut Correlated) -> Result<Correlations> {
    let lack = || err!(Protocol, "too little was preprocessed for this search");
    search.circuits.pop_front().ok_or_else(lack)
}
