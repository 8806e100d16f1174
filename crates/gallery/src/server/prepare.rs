//! The offline phase of searches to come.

use std::collections::HashSet;

use veilmatch_base::{Cost, Nonce, Phase, Result, bail};
use veilmatch_kernels::Word;
use veilmatch_os::physical_memory;

use super::Server;
use super::scan::View;
use super::session::Session;
use super::stock::Reservation;
use crate::Reading;
use crate::circuit::{Circuit, pieces};
use crate::guarded::{Guarded, is_guarded};
use crate::messages::{Bill, Facts, Known, max_probes};
use crate::owners::Owners;
use crate::query::Query;
use crate::setup::in_ring;

impl Server {
    /// Has `queries` searches dealt, and keeps their material.
    pub(super) async fn prepare(
        &self,
        session: &mut Session<'_>,
        known: Option<Known>,
        query: Query,
        queries: u64,
    ) -> Result<Facts> {
        let state = session.standing.committed;
        let (layout, owners) = (self.layout(&state)?, self.owners(&state, query.reveal)?);
        // What one server lost in a restart would take up the other's room for good.
        let mut offered = HashSet::new();
        let offer = |_, theirs: Option<&[Nonce]>| {
            let theirs: Option<HashSet<_>> = theirs.map(|tickets| tickets.iter().collect());
            offered.extend(self.stock.lock().at(&state).iter().map(|material| material.ticket));
            offered
                .iter()
                .copied()
                .filter(|ticket| theirs.as_ref().is_none_or(|theirs| theirs.contains(ticket)))
                .collect()
        };
        let (plan, common) = self.agree_on_plan(session, &layout, &owners, query, offer).await?;
        let orphans = &offered - &HashSet::from_iter(common);
        self.stock.lock().at(&state).retain(|material| !orphans.contains(&material.ticket));
        session.meter.enter(Phase::Offline);

        // Mapping the records and listing the ids are part of being ready, but of no one search.
        let view = self.view(&layout, Reading::Sweep)?;
        let facts = known.map_or(Ok(Facts::None), |known| self.roster(session, known))?;
        session.meter.take();
        let spec = session.spec;
        in_ring!(spec, W => {
            let circuit = Circuit::<W>::new(spec, plan, layout.rows(), &owners)?;
            self.stock_up(session, &circuit, &view, &owners, queries).await?
        });
        Ok(facts)
    }

    async fn stock_up<W: Word>(
        &self,
        session: &mut Session<'_>,
        circuit: &Circuit<'_, W>,
        view: &View<'_>,
        owners: &Owners,
        queries: u64,
    ) -> Result<()> {
        let (state, layout) = (session.standing.committed, view.layout);
        let guarded = is_guarded(circuit.spec)
            .then(|| Guarded::new(circuit.spec, circuit.plan.reveal, layout.rows(), owners))
            .transpose()?;
        let each =
            guarded.map_or(circuit.dealt_bytes() * layout.rows().max(64), Guarded::dealt_bytes);
        let (held, bytes) = self
            .stock
            .lock()
            .at(&state)
            .iter()
            .fold((0, 0), |(held, bytes), search| (held + 1, bytes + search.bytes()));
        let room = self
            .max_stock
            .saturating_sub(held)
            .min((physical_memory() / 2).saturating_sub(bytes) / each as u64);
        let _reserved = match Reservation::take(&self.ordered, queries, room) {
            Ok(reserved) => reserved,
            Err(room) => bail!(
                Limit,
                "there is room for {room} more prepared searches, not {queries}: each takes {each} \
                 bytes, and the stock is limited to half the memory and to {} at most",
                self.max_stock
            ),
        };

        let mut workshop = self.workshop(session, circuit, view).await?;
        for batch in pieces(0..queries as usize, max_probes(circuit.spec)) {
            let count = batch.len();
            let mut searches = self.order(session, circuit.plan, layout, owners, count).await?;
            let dealer_cost = if let Some(workshop) = &mut workshop {
                workshop.complete(session, &mut searches).await?;
                Cost::default()
            } else {
                let cells = circuit.cells(0..layout.rows(), count).map(|(_, search)| search);
                for search in guarded
                    .map_or_else(|| cells.chain(0..count).collect(), |one| vec![0; one.tapes()])
                {
                    searches[search]
                        .tapes
                        .push_back(self.receive_tape(session, circuit.plan.comparison).await?);
                }
                session.dealer.receive::<Bill>().await?.0
            };
            let cost = session.meter.take();
            for search in &mut searches {
                (search.cost, search.dealer_cost) = (cost / count, dealer_cost / count);
            }
            self.stock.lock().at(&state).extend(searches);
        }
        Ok(())
    }
}
