//! A server's part in one batch of searches (Funshade, protocol 5): it opens the probes under fresh
//! masks, multiplies them with every record, and evaluates the circuit on the products.

use std::collections::VecDeque;

use veilmatch_base::{Cost, Phase, Result, Secret, ensure};
use veilmatch_kernels::Word;
use veilmatch_mpc::gates::{Comparison, Gates, Tape, lockstep};
use veilmatch_mpc::{Side, share};

use super::Server;
use super::scan::View;
use super::session::{Session, Share};
use super::stock::Material;
use super::workshop::{blank_searches, open_under_peers_masks};
use crate::circuit::{Circuit, Outcome, least_product, pieces};
use crate::guarded::is_guarded;
use crate::layout::Layout;
use crate::messages::{
    Bill, Corrections, Goods, Keys, MAX_PAIRS, MaskedShares, MaskedVectors, Order, Seeds,
};
use crate::owners::Owners;
use crate::query::{Plan, Reveal};
use crate::setup::in_ring;

/// Searches that share one pass.
pub struct Batch<'a> {
    pub plan: Plan,
    pub view: View<'a>,
    pub owners: &'a Owners,
    pub probes: usize,
    pub share: Share,
    /// Material for the first probes. The dealer deals for the rest meanwhile.
    pub prepared: Vec<Material>,
    /// For each probe, if for any, the rows that are to count as no match.
    pub excluded: Vec<Vec<usize>>,
}

impl Server {
    /// This server's share of each probe's answer, end to end.
    pub(super) async fn search(
        &self,
        session: &mut Session<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<u8>> {
        if is_guarded(&self.setup.spec) {
            return self.search_guarded(session, batch, false).await;
        }
        let pairs = batch.probes as u64 * batch.view.layout.rows() as u64;
        ensure!(
            pairs <= MAX_PAIRS,
            Limit,
            "the gallery has grown too large for so many probes at once; open it again"
        );
        let spec = session.spec;
        in_ring!(spec, W => {
            let circuit = Circuit::<W>::new(spec, batch.plan, batch.view.layout.rows(), batch.owners)?;
            self.evaluate(session, &circuit, batch).await
        })
    }

    async fn evaluate<W: Word>(
        &self,
        session: &mut Session<'_>,
        circuit: &Circuit<'_, W>,
        batch: Batch<'_>,
    ) -> Result<Vec<u8>> {
        let Batch { plan, view, owners, probes: count, share, prepared: mut searches, excluded } =
            batch;
        let (compute, in_stock) = (session.compute, searches.len());
        let mut words = self.admit::<W>(session, share, count).await?;
        for search in &searches {
            session.earlier_cost += search.cost;
            session.dealer_cost += search.dealer_cost;
        }
        let mut workshop = None;
        if in_stock < count {
            session.meter.enter(Phase::Offline);
            searches
                .extend(self.order(session, plan, view.layout, owners, count - in_stock).await?);
            workshop = self.workshop(session, circuit, &view).await?;
            session.meter.enter(Phase::Online);
        }
        let (seeds, mut tapes, mut excess): (Vec<_>, Vec<_>, Vec<_>) =
            searches.into_iter().map(|search| (search.seed, search.tapes, search.excess)).collect();

        let (spec, width) = (circuit.spec, circuit.shape.width());

        let (entries, bounds) = words.split_at_mut(count * width);
        for (probe, bound) in entries.chunks_mut(width).zip(&mut *bounds) {
            *bound = least_product(spec, self.side == Side::A, probe, *bound)?;
        }
        let masks: Vec<_> =
            seeds.iter().map(|seed| share::from_seed::<W>(compute.backend, seed, width)).collect();
        let masks = Secret::concat(masks.iter().map(|mask| &**mask));
        match spec.has_dealer() {
            true => share::skew(&mut session.peer, &MaskedVectors, entries, &masks).await?,
            false => open_under_peers_masks(session, entries, &masks).await?,
        }
        let probes = self.probes(session, &view, entries);

        let less_norms = spec.encoding().subtracts_norms;
        let mut outcomes: Vec<Vec<Outcome<W>>> = (0..count).map(|_| Vec::new()).collect();
        for stretch in circuit.stretches(count, in_stock) {
            let mut products =
                self.products::<W>(session, &view, &probes, stretch.clone(), less_norms)?;
            if let Some(workshop) = &mut workshop {
                session.meter.enter(Phase::Offline);
                let seeds: Vec<_> = seeds[in_stock..].iter().collect();
                for made in workshop.cells(session, stretch.clone(), &seeds).await? {
                    tapes[in_stock + made.search].push_back(made.tape);
                    excess[in_stock + made.search].push_back(made.excess);
                }
                session.meter.enter(Phase::Online);
            }
            if !spec.has_dealer() {
                for (chunk, probe) in circuit.cells(stretch.clone(), count) {
                    let excess = excess[probe].pop_front().expect("it is made for every cell");
                    products.subtract::<W>(probe, &chunk, bytemuck::cast_slice(&excess));
                }
            }
            let mut cells = Vec::new();
            for (chunk, probe) in circuit.cells(stretch.clone(), count) {
                let tape = self.next_tape(session, plan.comparison, &mut tapes[probe]).await?;
                let lane = circuit.lane(compute.backend, Some(&chunk));
                let (mut gates, mailbox) = Gates::server(lane, self.side, &seeds[probe], tape);
                let (products, bound) = (products.of(probe, &chunk), bounds[probe]);
                cells.push((mailbox, async move {
                    let outcome = circuit.cell(&mut gates, chunk, products, bound).await?;
                    gates.finish().map(|_| (probe, outcome))
                }));
            }
            let bytes = count * stretch.len() * circuit.dealt_bytes();
            for (probe, outcome) in
                lockstep(&mut session.peer, &MaskedShares, compute, bytes, cells).await?
            {
                outcomes[probe].push(outcome);
            }
        }

        let mut answers = Vec::new();
        for wave in pieces(0..count, circuit.conclusions_at_once()) {
            let (bytes, mut conclusions) = (wave.len() * view.layout.rows(), Vec::new());
            if let Some(workshop) = &mut workshop {
                session.meter.enter(Phase::Offline);
                let lacking = &mut tapes[wave.start.max(in_stock).min(wave.end)..wave.end];
                let made = workshop.conclusions(session, lacking.len()).await?;
                lacking.iter_mut().zip(made).for_each(|(tapes, tape)| tapes.push_back(tape));
                session.meter.enter(Phase::Online);
            }
            for probe in wave {
                let tape = self.next_tape(session, plan.comparison, &mut tapes[probe]).await?;
                let lane = circuit.lane(compute.backend, None);
                let (mut gates, mailbox) = Gates::server(lane, self.side, &seeds[probe], tape);
                let cells = std::mem::take(&mut outcomes[probe]);
                let excluded = excluded.get(probe).map_or(&[][..], Vec::as_slice);
                conclusions.push((mailbox, async move {
                    let answer = circuit.conclude(&mut gates, cells, excluded).await?;
                    gates.finish().map(|_| answer)
                }));
            }
            answers.extend(
                lockstep(&mut session.peer, &MaskedShares, compute, bytes, conclusions)
                    .await?
                    .concat(),
            );
        }

        if in_stock < count && spec.has_dealer() {
            session.meter.enter(Phase::Offline);
            session.dealer_cost += session.dealer.receive::<Bill>().await?.0;
            session.meter.enter(Phase::Online);
        }
        self.pad(session, plan.reveal, &mut answers);
        Ok(answers)
    }

    /// Makes this server's shares of the answers uniform. The peer's pads cancel these.
    fn pad(&self, session: &Session, reveal: Reveal, answers: &mut [u8]) {
        if reveal != Reveal::Count {
            let pads = session.pads::<u8>(answers.len());
            return answers.iter_mut().zip(&*pads).for_each(|(byte, pad)| *byte ^= pad);
        }
        let apply = if self.side == Side::A { u32::wrapping_add } else { u32::wrapping_sub };
        let counts = answers.as_chunks_mut().0;
        let pads = session.pads::<u32>(counts.len());
        for (count, &pad) in counts.iter_mut().zip(&*pads) {
            *count = apply(u32::from_le_bytes(*count), pad).to_le_bytes();
        }
    }

    /// Asks the dealer, if any, for `count` searches, and returns their seeds. The tapes follow.
    pub(super) async fn order(
        &self,
        session: &mut Session<'_>,
        plan: Plan,
        layout: &Layout,
        owners: &Owners,
        count: usize,
    ) -> Result<Vec<Material>> {
        if !self.setup.spec.has_dealer() {
            return blank_searches(session, plan, count).await;
        }
        let goods = Goods::Searches {
            runs: layout.runs().to_vec(),
            merges: owners.sizes(),
            plan,
            searches: count as u32,
        };
        session.dealer.send(&Order { setup: self.fingerprint, rule: session.rule, goods }).await?;
        let Seeds(seeds) = session.dealer.receive().await?;
        ensure!(seeds.len() == count, Protocol, "the dealer sent the wrong number of seeds");
        let (cost, dealer_cost) = (Cost::default(), Cost::default());
        let material = |(ticket, seed)| Material {
            ticket,
            plan,
            seed,
            tapes: VecDeque::new(),
            excess: VecDeque::new(),
            cost,
            dealer_cost,
        };
        Ok(seeds.into_iter().map(material).collect())
    }

    /// A search's next tape: from its stock, or else as the dealer sends it.
    pub(super) async fn next_tape(
        &self,
        session: &mut Session<'_>,
        comparison: Comparison,
        stock: &mut VecDeque<Tape>,
    ) -> Result<Tape> {
        if let Some(tape) = stock.pop_front() {
            return Ok(tape);
        }
        session.meter.enter(Phase::Offline);
        let tape = self.receive_tape(session, comparison).await?;
        session.meter.enter(Phase::Online);
        Ok(tape)
    }

    /// Its size is checked as it is used.
    pub(super) async fn receive_tape(
        &self,
        session: &mut Session<'_>,
        comparison: Comparison,
    ) -> Result<Tape> {
        let mut tape = Tape::default();
        if comparison == Comparison::OneRound {
            tape.keys = session.dealer.receive_any::<Keys>().await?.1;
        }
        if self.side == Side::B {
            tape.corrections = session.dealer.receive_any::<Corrections>().await?.1;
        }
        Ok(tape)
    }
}
