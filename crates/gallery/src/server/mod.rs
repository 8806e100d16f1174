//! One of the two servers: takes a request, agrees on it with its peer, and answers.

mod admit;
mod challenged;
mod change;
mod evaluate;
mod guarded;
mod prepare;
mod scan;
mod search;
mod session;
mod stock;
mod workshop;

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use parking_lot::Mutex;
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::ids::{IdFault, Ids};
use veilmatch_base::{
    Channel, Compute, Cost, Error, Frame, Link, Meter, Nonce, Party, Phase, Result, Route, ensure,
};
use veilmatch_mpc::{Seed, Side};
use veilmatch_template::{Amendment, Spec};

pub use self::admit::ServerKey;
use self::challenged::Challenged;
use self::change::Staging;
use self::session::{Session, Share};
use self::stock::Stock;
use crate::client::note_binding;
use crate::guarded::is_guarded;
use crate::layout::Layout;
use crate::messages::{Facts, Known, MAX_IDS, Operation, Reply, Request, bind, commit};
use crate::note::Note;
use crate::owners::Owners;
use crate::query::{Network, Plan, Reveal};
use crate::record::RecordFormat;
use crate::setup::{Purpose, in_ring};
use crate::shards::Shards;
use crate::sweep::Sweeps;
use crate::{Setup, State, Store, Workers};

/// Holds one share of every template, and learns no template, probe, score or result.
///
/// Requests may run side by side as far as [`crate::Access`] allows.
pub struct Server {
    side: Side,
    key: ServerKey,
    challenged: Mutex<Challenged>,
    setup: Setup,
    fingerprint: Digest,
    format: RecordFormat,
    store: Box<dyn Store>,
    layout: Cached<Layout>,
    owners: Cached<Owners>,
    sweeps: Sweeps,
    shards: Option<Shards>,
    network: Network,
    /// Whether its clients are strangers, who may make up probes.
    deployed: bool,
    stock: Mutex<Stock>,
    max_stock: u64,
    /// Searches that are being dealt for the stock.
    ordered: AtomicU64,
    staging: Mutex<Option<Staging>>,
}

/// What follows from the state with this history.
struct Cached<T>(Mutex<Option<(Digest, Arc<T>)>>);

impl<T> Cached<T> {
    fn at(&self, state: &State, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut cached = self.0.lock();
        cached.take_if(|(history, _)| *history != state.history);
        Ok(match &*cached {
            Some((_, value)) => value.clone(),
            None => cached.insert((state.history, Arc::new(make()?))).1.clone(),
        })
    }
}

/// A client's request that a server has read, and has yet to run.
pub struct Incoming {
    client: Route,
    operation: Operation,
    share: Share,
    /// Those that the share was made for, if the client says.
    norm_limits: Option<Amendment>,
    /// The same on both servers only if their shares belong together.
    binding: Digest,
    note: Option<(Note, Digest)>,
    size: u64,
}

impl Incoming {
    /// What is asked for.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }
}

/// What a server knows of a verification's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its share of the decision never left it.
    Withheld,
    /// No match; or its share has left, and the peer's did not arrive.
    NoMatch,
    /// A match.
    Match,
}

/// What an operation has to say.
struct Answer {
    facts: Facts,
    shares: Vec<u8>,
}

impl From<Facts> for Answer {
    fn from(facts: Facts) -> Self {
        Self { facts, shares: Vec::new() }
    }
}

impl From<()> for Answer {
    fn from((): ()) -> Self {
        Facts::None.into()
    }
}

impl Server {
    /// The server for one side of `setup`'s gallery. It keeps its `key` for life.
    pub fn new(side: Side, setup: Setup, key: ServerKey, store: Box<dyn Store>) -> Self {
        Self {
            side,
            key,
            challenged: Mutex::default(),
            fingerprint: setup.fingerprint(),
            format: RecordFormat::new(&setup, side),
            setup,
            store,
            layout: Cached(Mutex::default()),
            owners: Cached(Mutex::default()),
            sweeps: Sweeps::default(),
            shards: None,
            network: Network::NONE,
            deployed: false,
            stock: Mutex::default(),
            max_stock: 100_000,
            ordered: AtomicU64::new(0),
            staging: Mutex::default(),
        }
    }

    /// This server, with room for at most so many prepared searches.
    pub fn with_max_stock(self, max_stock: u64) -> Self {
        Self { max_stock, ..self }
    }

    /// This server on a network. Server A chooses comparisons for such links, and both compare no
    /// probe until the spec's norm limits are safe.
    #[doc(hidden)]
    pub fn with_network(self, network: Network) -> Self {
        Self { network, deployed: true, ..self }
    }

    /// This server, with the records of its searches on `workers` and not in its own memory.
    #[doc(hidden)]
    pub fn with_workers(self, workers: Box<dyn Workers>) -> Result<Self> {
        ensure!(
            self.setup.spec.has_dealer(),
            InvalidConfig,
            "a gallery with no dealer cannot be sharded: nearly all of its work is the encrypted \
             products between the two servers"
        );
        Ok(Self { shards: Some(Shards::new(workers, self.format.record_bytes())), ..self })
    }

    /// The prepared searches that this server holds.
    #[doc(hidden)]
    pub fn stocked(&self) -> usize {
        self.stock.lock().len()
    }

    /// How many of them serve the default query in the gallery as it is now.
    #[doc(hidden)]
    pub fn stocked_for_default(&self) -> Result<usize> {
        let (state, reveal) = (self.state()?, Reveal::default());
        let comparison = self.network.choose(&self.setup.spec, state.templates as usize, reveal);
        let plan = Plan { reveal, comparison };
        Ok(self.stock.lock().at(&state).iter().filter(|search| search.plan == plan).count())
    }

    /// The version that this server has committed.
    #[doc(hidden)]
    pub fn state(&self) -> Result<State> {
        Ok(self.store.standing()?.committed)
    }

    /// Whether this server has committed a template of `id`.
    #[doc(hidden)]
    pub fn is_enrolled(&self, id: &str) -> Result<bool> {
        Ok(!self.store.slots_of(&[id])?.concat().is_empty())
    }

    /// The spec as it has been amended.
    #[doc(hidden)]
    pub fn spec(&self) -> Result<Spec> {
        self.setup.spec.amended(self.state()?.amendment)
    }

    /// Answers the client's `frame`, with a reply or an error. The channels serve this request alone.
    pub async fn serve(
        &self,
        request: Nonce,
        frame: Frame,
        peer: Channel,
        dealer: Channel,
    ) -> Frame {
        let reply = async { self.run(self.accept(request, frame)?, request, peer, dealer).await.0 };
        let mut client = Route::new(request, self.side.party(), Party::Client);
        reply.await.unwrap_or_else(|error| client.write(&error, Bytes::new()))
    }

    /// Reads a request, so that the caller can decide whether to run it.
    #[doc(hidden)]
    pub fn accept(&self, request: Nonce, frame: Frame) -> Result<Incoming> {
        let (own, size) = (self.side.party(), frame.size());
        let mut client = Route::new(request, own, Party::Client);
        let (Request { setup, operation, norm_limits, share: seed, halves, salt, note }, body) =
            client.read(frame)?;
        ensure!(
            setup == self.fingerprint,
            OutOfSync,
            "{own} has another gallery or spec than the client; give all parties the same one"
        );
        let committed = commit(&operation, &salt, &seed, &body) == halves[self.side as usize];
        ensure!(committed, Protocol, "the share is not the one that the request names");
        match &operation {
            Operation::Verify { id } => IdFault::check(id)?,
            Operation::Contains(ids) => {
                ensure!(ids.len() <= MAX_IDS, Limit, "look up at most {MAX_IDS} ids at once")
            }
            _ => {}
        }
        let (share, binding) = (Share { seed, body }, bind(&halves));
        Ok(Incoming {
            client,
            operation,
            share,
            norm_limits: Some(norm_limits),
            binding,
            note: note.map(|note| (note, binding)),
            size,
        })
    }

    /// A verification whose share, one half of [`crate::split_probe`], came by another way. `whole`
    /// is what carried both halves, and must be the same on both servers; `context` is the probe's.
    #[doc(hidden)]
    pub fn accept_verification(
        &self,
        request: Nonce,
        id: String,
        mut share: Bytes,
        (whole, context): (&[u8], &[u8]),
    ) -> Result<Incoming> {
        let (client, size) =
            (Route::new(request, self.side.party(), Party::Client), share.len() as u64);
        let note = (is_guarded(&self.setup.spec) && share.len() >= size_of::<Note>()).then(|| {
            (
                Note(bytemuck::pod_read_unaligned(&share.split_to(size_of::<Note>()))),
                note_binding(context),
            )
        });
        let share = match self.side {
            Side::A if note.is_none() => {
                Share { seed: Some(Seed::from_bytes(&share)?), body: Bytes::new() }
            }
            _ => Share { seed: None, body: share },
        };
        let binding = blake3::derive_key("veilmatch gallery envelope", whole);
        Ok(Incoming {
            client,
            operation: Operation::Verify { id },
            share,
            norm_limits: None,
            binding,
            note,
            size,
        })
    }

    /// Runs a request. `run` is a new name that the peer and the dealer are given too. The future
    /// is boxed, or every crate that polls it would compile the whole server again.
    #[doc(hidden)]
    pub fn run(
        &self,
        incoming: Incoming,
        run: Nonce,
        peer: Channel,
        dealer: Channel,
    ) -> Pin<Box<dyn Future<Output = (Result<Frame>, Verdict)> + '_>> {
        Box::pin(self.reply(incoming, run, peer, dealer))
    }

    async fn reply(
        &self,
        incoming: Incoming,
        run: Nonce,
        peer: Channel,
        dealer: Channel,
    ) -> (Result<Frame>, Verdict) {
        let Incoming { mut client, operation, share, norm_limits, binding, note, size } = incoming;
        let (meter, verdict) = (Meter::start(Phase::Online), Cell::new(Verdict::Withheld));
        let link =
            |other, channel| Link::new(Route::new(run, self.side.party(), other), channel, &meter);
        meter.charge(|usage| usage.received += size);

        let reply = async {
            let request = digest("veilmatch gallery request", &(&operation, binding));
            let standing = self.store.standing()?;
            let rule = operation.rule(&standing.committed);
            let spec = self.setup.spec_under(rule)?;
            let mut session = Session {
                side: self.side,
                compute: Compute::current()?,
                request,
                coins: [self.key.coin(&request); 2],
                salts: [Nonce::fresh(); 2],
                note,
                catalogue: Digest::default(),
                standing,
                rule,
                spec: &spec,
                peer: link(self.side.peer(), peer),
                dealer: link(Party::Dealer, dealer),
                meter: &meter,
                earlier_cost: Cost::default(),
                dealer_cost: Cost::default(),
                verdict: &verdict,
            };
            if operation.probes() > 0 && !matches!(rule.purpose, Purpose::NormTest { .. }) {
                ensure!(
                    norm_limits.is_none_or(|limits| limits == rule.amendment.norm_limits()),
                    Unsettled,
                    "the gallery's norm limits have just changed; try again"
                );
                self.check_norm_limits(&spec)?;
            }
            let summary = matches!(operation, Operation::Summary | Operation::Begin { .. });
            let Answer { facts, shares } = self.answer(&mut session, operation, share).await?;

            let state = session.standing.committed;
            let tidy = !summary || self.store.is_tidy()?;
            let prepared = self.stock.lock().at(&state).len() as u64;
            let (mut cost, dealer_cost) = (meter.take(), session.dealer_cost);
            cost += session.earlier_cost;
            Ok(client.write(
                &Reply { run, state, facts, tidy, prepared, cost, dealer_cost },
                shares.into(),
            ))
        };
        (reply.await, verdict.get())
    }

    async fn answer(
        &self,
        session: &mut Session<'_>,
        operation: Operation,
        share: Share,
    ) -> Result<Answer> {
        let spec = &self.setup.spec;
        Ok(match operation {
            Operation::Summary | Operation::Begin { .. } => session.agree().await?.into(),
            Operation::Check => self.check(session).await?.into(),
            Operation::Roster(known) => {
                session.agree().await?;
                self.roster(session, known)?.into()
            }
            Operation::Contains(ids) => self.contains(session, &ids).await?.into(),
            Operation::Prepare { known, query, queries } => {
                self.prepare(session, known, query, queries).await?.into()
            }
            Operation::Identify { known, query, probes } => {
                self.identify(session, known, query, (probes as usize, share)).await?
            }
            Operation::Screen { change, staged, ids, spare } => {
                self.screen(session, (change, staged), (&ids, spare), share).await?
            }
            Operation::Verify { id } => self.verify(session, &id, share).await?,
            Operation::Stage { change, staged, ids, trusted } => in_ring!(spec, W => {
                self.stage::<W>(session, (change, staged), &ids, (share, trusted)).await?.into()
            }),
            Operation::Restage { change } => {
                in_ring!(spec, W => self.restage::<W>(session, change).await?.into())
            }
            Operation::Enroll { change, staged, existing } => {
                self.enroll(session, change, staged, existing).await?.into()
            }
            Operation::Remove { change, ids } => self.remove(session, change, &ids).await?.into(),
            Operation::Amend { change, amendment } => {
                self.amend(session, change, amendment).await?.into()
            }
            Operation::TestNorms { known, .. } => self.test_norms(session, known, share).await?,
            Operation::Settle { change } => self.settle(session, change).await?.into(),
        })
    }

    fn check_norm_limits(&self, spec: &Spec) -> Result<()> {
        if self.deployed { spec.check_norm_limits() } else { Ok(()) }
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
        self.layout.at(state, || {
            let layout = Layout::new(self.store.runs()?)?;
            if layout.rows() as u64 != state.templates {
                let catalogue = format!("the catalogue of {}", self.side.party());
                return Err(Error::corrupt(catalogue, "it has lost track of templates"));
            }
            Ok(layout)
        })
    }
}
