//! Identification and verification (Funshade, protocol 5).
//!
//! The servers open the probe under fresh masks, multiply it with every record, open the scores
//! under fresh masks, and walk one comparison key for each. A verification is a search of one id's
//! records.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use veilmatch_base::{Cost, Nonce, Phase, Result, Secret, bail, ensure};
use veilmatch_kernels::system::physical_memory;
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::{Side, SignGate, share};

use super::scan::View;
use super::session::{Session, Share};
use super::stock::{Material, Reservation};
use super::{Answer, Server, Verdict};
use crate::Reading;
use crate::dealer::wave_len;
use crate::layout::{self, CHUNK_ROWS, Chunk, Layout};
use crate::messages::{
    Bill, Facts, Goods, Keys, Known, MAX_PROBES, MaskedScores, MaskedVectors, MatchShares, Order,
    Seeds, max_rows,
};
use crate::setup::in_ring;

impl Server {
    pub(super) async fn identify(
        &self,
        session: &mut Session<'_>,
        known: Known,
        probes: usize,
        share: Share,
    ) -> Result<Answer> {
        let most = MAX_PROBES.min(max_rows(self.setup.spec.dim()));
        ensure!((1..=most).contains(&probes), Limit, "a request with {probes} probes");
        let state = session.standing.committed;
        let layout = self.layout(&state)?;

        let mut prepared = Vec::new();
        let take = |wanted: &[Nonce]| {
            let mut stock = self.stock.lock();
            let stock = stock.at(&state);
            prepared = match self.side {
                Side::A => stock.drain(..probes.min(stock.len())).collect(),
                Side::B => (wanted.iter().take(probes))
                    .filter_map(|&ticket| {
                        stock.remove(stock.iter().position(|m| m.ticket == ticket)?)
                    })
                    .collect(),
            };
            prepared.iter().map(|material: &Material| material.ticket).collect()
        };
        let tickets = session.agree_on_search(layout.digest(), take).await?;
        prepared.retain(|material| tickets.contains(&material.ticket));

        session.meter.enter(Phase::Offline);
        let facts = self.roster(session, known)?;
        session.meter.enter(Phase::Online);
        let view =
            View { records: self.store.records(layout.runs(), Reading::Sweep)?, layout: &layout };
        let bits = in_ring!(self.setup.spec, W => self.search::<W>(session, &view, prepared, probes, share).await?);
        Ok(Answer { facts, bits })
    }

    pub(super) async fn verify(
        &self,
        session: &mut Session<'_>,
        id: &str,
        share: Share,
    ) -> Result<Answer> {
        let layout = Layout::new(self.store.runs_at(&self.store.slots_of(&[id])?.concat())?)?;
        session.agree_on_search(layout.digest(), |_| Vec::new()).await?;
        ensure!(layout.rows() > 0, UnknownId, "nobody is enrolled as \"{id}\"");
        let view =
            View { records: self.store.records(layout.runs(), Reading::Pick)?, layout: &layout };
        let bits = in_ring!(self.setup.spec, W => self.search::<W>(session, &view, Vec::new(), 1, share).await?);

        // The servers join the bits themselves: to limit failures they must know of them, and the
        // client then learns the decision alone, not which template matched.
        session.verdict.set(Verdict::NoMatch);
        let theirs = session.peer.exchange(&MatchShares, bits.clone().into()).await?;
        let matched =
            (0..layout.rows()).any(|row| (bits[row / 8] ^ theirs[row / 8]) >> (row % 8) & 1 == 1);
        if matched {
            session.verdict.set(Verdict::Match);
        }
        Ok(Facts::Matched(matched).into())
    }

    /// Runs the offline phase of `queries` searches, and keeps their material.
    pub(super) async fn prepare(
        &self,
        session: &mut Session<'_>,
        known: Known,
        queries: u64,
    ) -> Result<Facts> {
        let state = session.standing.committed;
        let layout = self.layout(&state)?;
        // What one server lost in a restart would take up the other's room for good.
        let mut offered = HashSet::new();
        let offer = |theirs: &[Nonce]| {
            let theirs: HashSet<_> = theirs.iter().collect();
            offered.extend(self.stock.lock().at(&state).iter().map(|material| material.ticket));
            offered
                .iter()
                .copied()
                .filter(|ticket| self.side == Side::A || theirs.contains(ticket))
                .collect()
        };
        let common = session.agree_on_search(layout.digest(), offer).await?;
        let orphans = &offered - &HashSet::from_iter(common);
        self.stock.lock().at(&state).retain(|material| !orphans.contains(&material.ticket));
        session.meter.enter(Phase::Offline);

        let each = SignGate::key_bytes(self.setup.spec.encoding().comparison_bits, layout.rows());
        let most = self.max_stock.min(physical_memory() / 2 / each as u64);
        let reserved = {
            let mut stock = self.stock.lock();
            Reservation::take(
                &self.ordered,
                queries,
                most.saturating_sub(stock.at(&state).len() as u64),
            )
        };
        let _reserved = match reserved {
            Ok(reserved) => reserved,
            Err(room) => bail!(
                Limit,
                "there is room for {room} more prepared searches, not {queries}: each takes {each} \
                 bytes, and the stock is limited to half the memory and to {} at most",
                self.max_stock
            ),
        };
        // Mapping the records and listing the ids are part of being ready, but of no one search.
        self.store.records(layout.runs(), Reading::Sweep)?;
        let facts = self.roster(session, known)?;
        session.meter.take();

        for done in (0..queries as usize).step_by(MAX_PROBES) {
            let count = MAX_PROBES.min(queries as usize - done);
            let mut searches = self.order(session, &layout, count).await?;
            for (chunk, search) in layout::cells(&layout::chunks(layout.rows()), count) {
                searches[search].keys.push_back(self.receive_keys(session, chunk).await?);
            }
            let Bill(dealer_cost) = session.dealer.receive().await?;
            let cost = session.meter.take();
            for search in &mut searches {
                (search.cost, search.dealer_cost) = (cost / count, dealer_cost / count);
            }
            self.stock.lock().at(&state).extend(searches);
        }
        Ok(facts)
    }

    /// This server's share of one bit for each probe and row. The first probes use the prepared
    /// `searches`, and the dealer deals for the rest meanwhile.
    async fn search<W: Word>(
        &self,
        session: &mut Session<'_>,
        view: &View<'_>,
        mut searches: Vec<Material>,
        probes: usize,
        share: Share,
    ) -> Result<Vec<u8>> {
        let (compute, dim) = (session.compute, self.setup.spec.dim());
        let mut words = share.words::<W>(compute.backend, probes * (dim + 1))?;
        let (entries, norms) = words.split_at_mut(probes * dim);

        let unprepared = probes - searches.len();
        for search in &searches {
            session.earlier_cost += search.cost;
            session.dealer_cost += search.dealer_cost;
        }
        if unprepared > 0 {
            session.meter.enter(Phase::Offline);
            searches.extend(self.order(session, view.layout, unprepared).await?);
            session.meter.enter(Phase::Online);
        }

        let mut masks = Secret::<W>::zeroed(entries.len());
        for (mask, search) in masks.chunks_mut(dim).zip(&searches) {
            mask.copy_from_slice(&share::from_seed(compute.backend, &search.seed, dim));
        }
        share::skew(&mut session.peer, &MaskedVectors, entries, &masks).await?;

        let spec = self.setup.spec_at(&session.standing.committed)?;
        let step = if self.side == Side::A && !spec.has_secret_bound() {
            self.setup.spec.threshold()? - spec.threshold()?
        } else {
            0
        };
        let mut bits = Vec::new();
        for stretch in layout::stretches(&layout::chunks(view.layout.rows()), probes) {
            let mut scores = Secret::<W>::zeroed(layout::rows_in(stretch) * probes);
            let bytes = scores.len() * self.format.record_bytes();
            let jobs = stretch.iter().zip(scores.chunks_mut(CHUNK_ROWS * probes)).collect();
            compute.for_each(bytes, jobs, |(chunk, scores)| {
                self.scan(compute.backend, view, chunk, (entries, norms), scores)?;
                for (scores, search) in scores.chunks_mut(chunk.rows.len()).zip(&searches) {
                    scores.iter_mut().for_each(|s| *s = s.plus(W::wrap(step)));
                    self.gate(compute.backend, chunk).mask(&search.seed, scores);
                }
                Ok(())
            })?;
            let own = Bytes::from(scores);
            let theirs = session.peer.exchange(&MaskedScores, own.clone()).await?;
            self.compare::<W>(session, stretch, &mut searches, [&own, &theirs], &mut bits).await?;
        }

        if unprepared > 0 {
            session.meter.enter(Phase::Offline);
            session.dealer_cost += session.dealer.receive::<Bill>().await?.0;
            session.meter.enter(Phase::Online);
        }
        Ok(bits)
    }

    /// Appends to `bits` the results for a stretch, from both servers' masked scores.
    async fn compare<W: Word>(
        &self,
        session: &mut Session<'_>,
        stretch: &[Chunk],
        searches: &mut [Material],
        mut masked: [&[u8]; 2],
        bits: &mut Vec<u8>,
    ) -> Result<()> {
        let cells: Vec<_> = layout::cells(stretch, searches.len()).collect();
        let start = bits.len();
        bits.resize(start + cells.iter().map(|(chunk, _)| chunk.bit_bytes()).sum::<usize>(), 0);
        let mut bits = &mut bits[start..];

        // Keys that are on their way are used a wave at a time, and so never pile up.
        let all_here = searches.iter().all(|search| !search.keys.is_empty());
        let compute = session.compute;
        for wave in cells.chunks(if all_here { cells.len() } else { wave_len(compute) }) {
            let (mut jobs, mut bytes) = (Vec::new(), 0);
            for &(chunk, search) in wave {
                let keys = match searches[search].keys.pop_front() {
                    Some(keys) => keys,
                    None => {
                        session.meter.enter(Phase::Offline);
                        let keys = self.receive_keys(session, chunk).await?;
                        session.meter.enter(Phase::Online);
                        keys
                    }
                };
                let masked = masked.each_mut().map(|rest| {
                    rest.split_off(..chunk.rows.len() * W::BYTES).expect("a score for each row")
                });
                let bits = bits.split_off_mut(..chunk.bit_bytes()).expect("a bit for each row");
                bytes += keys.len();
                jobs.push((chunk, search, keys, masked, bits));
            }
            compute.for_each(bytes, jobs, |(chunk, search, keys, masked, bits)| {
                let gate = self.gate(compute.backend, chunk);
                gate.finish::<W>(self.side, &searches[search].seed, &keys, masked, bits);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Asks the dealer for `count` searches, and returns their seeds. The keys follow.
    async fn order(
        &self,
        session: &mut Session<'_>,
        layout: &Layout,
        count: usize,
    ) -> Result<Vec<Material>> {
        let goods = Goods::Searches { runs: layout.runs().to_vec(), searches: count as u32 };
        session.dealer.send(&Order { setup: self.fingerprint, goods }).await?;
        let Seeds(seeds) = session.dealer.receive().await?;
        ensure!(seeds.len() == count, Protocol, "the dealer sent the wrong number of seeds");
        let (cost, dealer_cost) = (Cost::default(), Cost::default());
        let material =
            |(ticket, seed)| Material { ticket, seed, keys: VecDeque::new(), cost, dealer_cost };
        Ok(seeds.into_iter().map(material).collect())
    }

    async fn receive_keys(&self, session: &mut Session<'_>, chunk: &Chunk) -> Result<Bytes> {
        let len = SignGate::key_bytes(self.setup.spec.encoding().comparison_bits, chunk.rows.len());
        Ok(session.dealer.receive_with::<Keys>(len).await?.1)
    }

    fn gate(&self, backend: Backend, chunk: &Chunk) -> SignGate {
        SignGate { backend, bits: self.setup.spec.encoding().comparison_bits, batch: chunk.index }
    }
}
