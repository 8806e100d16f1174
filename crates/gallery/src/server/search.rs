//! The requests that compare probes: which rows each covers, and who learns the answer.

use std::collections::HashMap;
use std::sync::Arc;

use veilmatch_base::ids::{self, Ids};
use veilmatch_base::{Nonce, Phase, Result, ensure};
use veilmatch_mpc::Side;
use veilmatch_mpc::gates::Comparison;

use super::evaluate::Batch;
use super::session::{Session, Share};
use super::{Answer, Server, Verdict};
use crate::guarded::is_guarded;
use crate::layout::Layout;
use crate::messages::{Facts, Known, MatchShares, Terms, max_probes};
use crate::owners::Owners;
use crate::query::{Plan, Query, Reveal};
use crate::storage::check_agreement;
use crate::{Reading, State};

impl Server {
    pub(super) async fn identify(
        &self,
        session: &mut Session<'_>,
        known: Known,
        query: Query,
        (probes, share): (usize, Share),
    ) -> Result<Answer> {
        self.check_probes(probes)?;
        let state = session.standing.committed;
        let (layout, owners) = (self.layout(&state)?, self.owners(&state, query.reveal)?);

        let mut prepared = Vec::new();
        let take = |plan, wanted: Option<&[Nonce]>| {
            prepared = self.stock.lock().take(&state, plan, wanted, probes);
            prepared.iter().map(|material| material.ticket).collect()
        };
        let (plan, tickets) = self.agree_on_plan(session, &layout, &owners, query, take).await?;
        prepared.retain(|material| tickets.contains(&material.ticket));

        session.meter.enter(Phase::Offline);
        let facts =
            if query.reveal.names_people() { self.roster(session, known)? } else { Facts::None };
        session.meter.enter(Phase::Online);
        let view = self.view(&layout, Reading::Sweep)?;
        let batch =
            Batch { plan, view, owners: &owners, probes, share, prepared, excluded: Vec::new() };
        Ok(Answer { facts, shares: self.search(session, batch).await? })
    }

    /// A search of one id's records for any match.
    pub(super) async fn verify(
        &self,
        session: &mut Session<'_>,
        id: &str,
        share: Share,
    ) -> Result<Answer> {
        let slots = self.store.slots_of(&[&ids::normalize(id)])?.concat();
        let layout = Layout::new(self.store.runs_at(&slots)?)?;
        let plan = self.agree_on_any(session, &layout).await?;
        ensure!(layout.rows() > 0, UnknownId, "nobody is enrolled as \"{id}\"");
        let (view, owners) = (self.view(&layout, Reading::Pick)?, &Owners::default());
        let batch = Batch {
            plan,
            view,
            owners,
            probes: 1,
            share,
            prepared: Vec::new(),
            excluded: Vec::new(),
        };
        if is_guarded(&self.setup.spec) {
            let shares = self.search_guarded(session, batch, true).await?;
            return Ok(Answer {
                facts: Facts::Matched(session.verdict.get() == Verdict::Match),
                shares,
            });
        }
        let own = self.search(session, batch).await?;

        // The servers open the decision themselves: to limit failures they must know of them.
        session.verdict.set(Verdict::NoMatch);
        let theirs = session.peer.exchange(&MatchShares, own.clone().into()).await?;
        let matched = own[0] ^ theirs[0] == 1;
        if matched {
            session.verdict.set(Verdict::Match);
        }
        Ok(Facts::Matched(matched).into())
    }

    /// A search in which each template stands alone. No prepared search fits it.
    pub(super) async fn test_norms(
        &self,
        session: &mut Session<'_>,
        known: Known,
        share: Share,
    ) -> Result<Answer> {
        let (layout, owners) = (self.layout(&session.standing.committed)?, &Owners::default());
        let query = Reveal::Ids.into();
        let (plan, _) =
            self.agree_on_plan(session, &layout, owners, query, |_, _| Vec::new()).await?;
        let (facts, view) = (self.roster(session, known)?, self.view(&layout, Reading::Sweep)?);
        let batch = Batch {
            plan,
            view,
            owners,
            probes: 1,
            share,
            prepared: Vec::new(),
            excluded: Vec::new(),
        };
        Ok(Answer { facts, shares: self.search(session, batch).await? })
    }

    /// See [`crate::Operation::Screen`].
    pub(super) async fn screen(
        &self,
        session: &mut Session<'_>,
        (change, staged): (Nonce, u64),
        (ids, spare): (&Ids, bool),
        share: Share,
    ) -> Result<Answer> {
        self.check_probes(ids.len())?;
        let enrolled = self.layout(&session.standing.committed)?;
        let names: Vec<_> = ids.iter().collect();
        let mut own_rows = HashMap::new();
        for (id, slots) in names.iter().zip(self.store.slots_of(&names)?) {
            let rows: Option<Vec<_>> = slots.iter().map(|&slot| enrolled.row_of(slot)).collect();
            check_agreement(rows.is_some())?;
            own_rows.insert(*id, rows.filter(|_| spare).unwrap_or_default());
        }
        let staging = self.resume(session, change, staged)?;
        for (row, id) in (enrolled.rows()..).zip(staging.ids.iter()) {
            own_rows.get_mut(id).into_iter().for_each(|rows| rows.push(row));
        }
        let runs = [enrolled.runs(), &staging.runs].concat();
        *self.staging.lock() = Some(staging);

        let (layout, owners) = (Layout::new(runs)?, &Owners::default());
        let excluded: Vec<_> = names.iter().map(|id| own_rows[id].clone()).collect();
        session.include(&excluded);
        let plan = self.agree_on_any(session, &layout).await?;
        let view = self.view(&layout, Reading::Sweep)?;
        let batch =
            Batch { plan, view, owners, probes: ids.len(), share, prepared: Vec::new(), excluded };
        Ok(Answer { facts: Facts::None, shares: self.search(session, batch).await? })
    }

    /// Agrees on a search for any match, which needs no owners and takes nothing from the stock.
    async fn agree_on_any(&self, session: &mut Session<'_>, layout: &Layout) -> Result<Plan> {
        let (owners, query) = (&Owners::default(), Reveal::Any.into());
        Ok(self.agree_on_plan(session, layout, owners, query, |_, _| Vec::new()).await?.0)
    }

    /// Agrees with the peer on the rows, their owners, the comparison and the prepared searches.
    /// `take` gives this server's tickets for a plan; on B it is shown A's. B's are returned.
    pub(super) async fn agree_on_plan(
        &self,
        session: &mut Session<'_>,
        layout: &Layout,
        owners: &Owners,
        query: Query,
        take: impl FnOnce(Plan, Option<&[Nonce]>) -> Vec<Nonce>,
    ) -> Result<(Plan, Vec<Nonce>)> {
        let reveal = query.reveal;
        let own = query
            .comparison
            .unwrap_or_else(|| self.network.choose(&self.setup.spec, layout.rows(), reveal));
        let mut plan = Plan { reveal, comparison: own };
        let terms = |theirs: &Terms| {
            plan.comparison = query.comparison.or(theirs.comparison).unwrap_or(own);
            let tickets = take(plan, (self.side == Side::B).then_some(&theirs.tickets));
            Terms { comparison: Some(plan.comparison), tickets }
        };
        session.include(&owners.digest());
        let terms = session.agree_on_terms(layout.digest(), terms).await?;
        ensure!(
            terms.comparison == Some(plan.comparison),
            Protocol,
            "the servers chose different comparisons"
        );
        ensure!(
            plan.comparison == Comparison::OneRound || !is_guarded(&self.setup.spec),
            Usage,
            "the lean comparison does not hold against a malicious server; leave the comparison out"
        );
        Ok((plan, terms.tickets))
    }

    /// The ids with several templates, where the answer depends on them.
    pub(super) fn owners(&self, state: &State, reveal: Reveal) -> Result<Arc<Owners>> {
        if state.ids == state.templates || reveal == Reveal::Any {
            return Ok(Arc::default());
        }
        let layout = self.layout(state)?;
        self.owners.at(state, || {
            let (mut owners, mut known) = (Owners::default(), true);
            self.store.for_each_shared_id(&mut |slots| {
                let rows: Option<Vec<_>> = slots.iter().map(|&slot| layout.row_of(slot)).collect();
                known &= rows.map(|rows| owners.add(&rows)).is_some();
            })?;
            check_agreement(known && owners.merged() == state.templates - state.ids)?;
            Ok(owners.sorted())
        })
    }

    fn check_probes(&self, probes: usize) -> Result<()> {
        let most = max_probes(&self.setup.spec);
        ensure!(
            (1..=most).contains(&probes),
            Limit,
            "a request has from 1 to {most} probes, not {probes}"
        );
        Ok(())
    }
}
