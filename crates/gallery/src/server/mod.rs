//! One of the two servers: takes a request, agrees on it with its peer, and answers.

mod change;
mod scan;
mod search;
mod session;
mod stock;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{
    Channel, Compute, Cost, Error, Frame, Link, Meter, Nonce, Party, Phase, Result, Route, ensure,
};
use veilmatch_mpc::Side;

use self::change::Staging;
use self::session::{Session, Share};
use self::stock::Stock;
use crate::layout::Layout;
use crate::messages::{Facts, Known, Operation, Reply, Request};
use crate::record::RecordFormat;
use crate::setup::in_ring;
use crate::{Ids, Setup, State, Store};

/// Holds one share of every template, and learns no template, probe, score or result.
///
/// Requests may run side by side as far as [`crate::Access`] allows.
pub struct Server {
    side: Side,
    setup: Setup,
    fingerprint: Digest,
    format: RecordFormat,
    store: Box<dyn Store>,
    /// The layout of the state with this history.
    layout: Mutex<Option<(Digest, Arc<Layout>)>>,
    stock: Mutex<Stock>,
    staging: Mutex<Option<Staging>>,
}

/// What an operation has to say.
struct Answer {
    facts: Facts,
    bits: Vec<u8>,
}

impl From<Facts> for Answer {
    fn from(facts: Facts) -> Self {
        Self { facts, bits: Vec::new() }
    }
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Facts::None.into()
    }
}

impl Server {
    /// The server for one side of `setup`'s gallery.
    pub fn new(side: Side, setup: Setup, store: Box<dyn Store>) -> Self {
        Self {
            side,
            fingerprint: setup.fingerprint(),
            format: RecordFormat::new(&setup, side),
            setup,
            store,
            layout: Mutex::default(),
            stock: Mutex::default(),
            staging: Mutex::default(),
        }
    }

    /// Answers the client's `frame`, with a reply or an error. The channels serve this request alone.
    pub async fn serve(
        &self,
        request: Nonce,
        frame: Frame,
        peer: Channel,
        dealer: Channel,
    ) -> Frame {
        let own = self.side.party();
        let mut client = Route::new(request, own, Party::Client);
        let meter = Meter::start(Phase::Online);
        let link = |other, channel| Link::new(Route::new(request, own, other), channel, &meter);
        let (peer, dealer) = (link(self.side.peer(), peer), link(Party::Dealer, dealer));
        meter.charge(|usage| usage.received += frame.size());

        let reply = async {
            let (request, body): (Request, _) = client.read(frame)?;
            ensure!(
                request.setup == self.fingerprint,
                OutOfSync,
                "{own} belongs to another gallery; restore all three parties from one backup"
            );
            let mut session = Session {
                side: self.side,
                compute: Compute::current()?,
                request: digest("veilmatch gallery request", &request.operation),
                standing: self.store.standing()?,
                peer,
                dealer,
                meter: &meter,
                earlier_cost: Cost::default(),
                dealer_cost: Cost::default(),
            };
            let share = Share { seed: request.share, body };
            self.reply(&mut session, request.operation, share).await
        };
        match reply.await {
            Ok((reply, bits)) => client.write(&reply, bits),
            Err(error) => client.write(&error, Bytes::new()),
        }
    }

    async fn reply(
        &self,
        session: &mut Session<'_>,
        operation: Operation,
        share: Share,
    ) -> Result<(Reply, Bytes)> {
        let wants_tidiness = matches!(operation, Operation::Summary);
        let Answer { facts, bits } = match operation {
            Operation::Summary => session.agree().await?.into(),
            Operation::Check => self.check(session).await?.into(),
            Operation::Roster(known) => {
                session.agree().await?;
                self.roster(session, known)?.into()
            }
            Operation::Contains(ids) => self.contains(session, &ids).await?.into(),
            Operation::Prepare { known, queries } => {
                self.prepare(session, known, queries).await?.into()
            }
            Operation::Identify { known, probes } => {
                self.identify(session, known, probes as usize, share).await?
            }
            Operation::Verify { id } => self.verify(session, &id, share).await?,
            Operation::Settle => self.settle(session).await?.into(),
            Operation::Stage { change, staged, ids } => in_ring!(self.setup.spec, W => {
                self.stage::<W>(session, change, staged, &ids, share).await?.into()
            }),
            Operation::Enroll { change, staged, existing } => {
                self.enroll(session, change, staged, existing).await?.into()
            }
            Operation::Remove { change, ids } => self.remove(session, change, &ids).await?.into(),
        };

        let state = session.standing.committed;
        let tidy = !wants_tidiness || self.store.is_tidy()?;
        let prepared = self.stock.lock().at(&state).len() as u64;
        let mut cost = session.meter.take();
        cost += session.earlier_cost;
        Ok((
            Reply { state, facts, tidy, prepared, cost, dealer_cost: session.dealer_cost },
            bits.into(),
        ))
    }

    async fn contains(&self, session: &mut Session<'_>, ids: &Ids) -> Result<Facts> {
        session.agree().await?;
        let slots = self.store.slots_of(&ids.iter().collect::<Vec<_>>())?;
        Ok(Facts::Present(slots.iter().map(|slots| !slots.is_empty()).collect()))
    }

    /// What the client lacks to name the rows of a search. It gets all ids, whoever matched: to ask
    /// for one would tell the servers the result.
    fn roster(&self, session: &Session, known: Known) -> Result<Facts> {
        let state = &session.standing.committed;
        if known.history == state.history {
            return Ok(Facts::None);
        }
        Ok(Facts::Roster(
            self.layout(state)?.runs().to_vec(),
            self.store.ids_from(known.next_slot)?,
        ))
    }

    fn layout(&self, state: &State) -> Result<Arc<Layout>> {
        let mut cached = self.layout.lock();
        if let Some((_, layout)) = cached.as_ref().filter(|(history, _)| *history == state.history)
        {
            return Ok(layout.clone());
        }
        let layout = Arc::new(Layout::new(self.store.runs()?)?);
        if layout.rows() as u64 != state.templates {
            let catalogue = format!("the catalogue of {}", self.side.party());
            return Err(Error::corrupt(catalogue, "it has lost track of templates"));
        }
        *cached = Some((state.history, layout.clone()));
        Ok(layout)
    }
}
