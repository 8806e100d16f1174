//! Small galleries of every kind, in memory, with a tap on each link.

use std::cell::RefCell;
use std::sync::Arc;

use futures_lite::future::zip;
use veilmatch::{Bound, Comparison, Existing, Metric, Precision, Query, Reveal, Security, Spec};
use veilmatch_base::ids::Ids;
use veilmatch_base::{Channel, Error, ErrorKind, Frame, Nonce, Result};
use veilmatch_gallery::{
    Access, Change, Client, CommitState, Dealer, Reading, Records, Run, Server, ServerKey, Shard,
    Store, Transport, Workers,
};
use veilmatch_sharing::{Setup, Side};
use veilmatch_store::ServerStore;

use crate::input::Input;
use crate::tap::{Stage, Tap};

pub const IDS: [&str; 4] = ["alice", "bob", "bob", "carol"];
/// A sender and two kinds of message that no frame has.
pub const WORKER: u8 = u8::MAX;
const TASK: u8 = u8::MAX;
pub const REPORT: u8 = u8::MAX - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Cosine,
    Compact,
    Euclidean,
    Iris,
    Malicious,
    Sharded,
    NoDealer,
}

impl Kind {
    /// All but the one whose searches are slow.
    pub const DEALT: [Self; 6] =
        [Self::Cosine, Self::Compact, Self::Euclidean, Self::Iris, Self::Malicious, Self::Sharded];

    pub fn spec(self) -> Spec {
        let cosine = Spec::builder(3, Metric::Cosine).min_similarity(0.9);
        let builder = match self {
            Self::Cosine | Self::Sharded => cosine,
            Self::Compact => cosine.precision(Precision::Compact),
            Self::Euclidean => Spec::builder(3, Metric::Euclidean).max_distance(0.5),
            Self::Iris => Spec::builder(128, Metric::MaskedHamming).max_distance(0.1).max_shift(1),
            Self::Malicious => cosine.security(Security::Malicious),
            Self::NoDealer => cosine.dealer(false),
        };
        builder.build().unwrap()
    }

    /// Vector `row` matches itself alone. The first four are those of [`IDS`].
    pub fn vector(self, row: usize) -> Vec<f64> {
        if self == Self::Iris {
            let bits = blake3::hash(&[row as u8]);
            let bit = |at: usize| bits.as_bytes()[at / 8] >> (at % 8) & 1;
            return (0..128).map(|at| 1.0 - 2.0 * f64::from(bit(at))).collect();
        }
        let sign = if row < 3 { 1.0 } else { -1.0 };
        (0..3).map(|at| if at == row % 3 { sign } else { 0.1 }).collect()
    }

    pub fn enroll(self, client: &Client) {
        let templates: Vec<_> = (0..IDS.len()).flat_map(|row| self.vector(row)).collect();
        client.enroll(&IDS, &templates, Existing::Refuse).unwrap();
    }

    /// The spec's own.
    pub fn bound(self) -> Bound {
        let (spec, mut bound) = (self.spec(), Bound::default());
        (bound.min_similarity, bound.max_distance) = (spec.min_similarity(), spec.max_distance());
        bound.gallery_size = Some(10);
        bound
    }
}

/// Something that a client does.
#[derive(Clone, Copy)]
pub enum Step {
    Identify(Reveal, Comparison),
    Verify,
    Prepared,
    Contains,
    Check,
    Enroll,
    Unique,
    Remove,
    Refresh,
    SetBound,
}

impl Step {
    pub const ALL: [Self; 14] = [
        Self::Identify(Reveal::Ids, Comparison::OneRound),
        Self::Identify(Reveal::Ids, Comparison::Lean),
        Self::Identify(Reveal::Any, Comparison::OneRound),
        Self::Identify(Reveal::Count, Comparison::OneRound),
        Self::Identify(Reveal::Best, Comparison::Lean),
        Self::Verify,
        Self::Prepared,
        Self::Contains,
        Self::Check,
        Self::Enroll,
        Self::Unique,
        Self::Remove,
        Self::Refresh,
        Self::SetBound,
    ];

    /// Whether the gallery is afterwards as it was before.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Identify(..) | Self::Verify | Self::Contains | Self::Check)
    }

    /// Whether a gallery of this kind offers it.
    pub fn suits(self, kind: Kind) -> bool {
        match self {
            Self::Identify(Reveal::Best, _) => kind.spec().expect_ranking().is_ok(),
            Self::Identify(_, Comparison::Lean) => kind != Kind::Malicious,
            Self::Unique | Self::Refresh => kind != Kind::Malicious,
            _ => true,
        }
    }

    /// Does it, and says whether the answer is the right one.
    pub fn take(self, kind: Kind, client: &Client) -> Result<bool> {
        let (bob, stranger) = (kind.vector(2), kind.vector(4));
        Ok(match self {
            Self::Identify(reveal, comparison) => {
                let comparison = Some(comparison).filter(|_| kind != Kind::NoDealer);
                let query = Query::from(reveal).comparison(comparison);
                let found = client.identify_many(&bob, query)?.remove(0);
                found.matched
                    && found.count.is_none_or(|count| count == 1)
                    && (!reveal.names_people() || found.ids == ["bob"])
            }
            Self::Verify => !client.verify("bob", &stranger)?.matched,
            Self::Prepared => {
                client.prepare(1, Reveal::Ids)?;
                client.identify(&bob)?.ids == ["bob"]
            }
            Self::Contains => client.contains(&["dave", "alice"])? == [false, true],
            Self::Check => client.check().and_then(|()| client.ids())? == ["alice", "bob", "carol"],
            Self::Enroll => {
                client.enroll(&["carol"], &stranger, Existing::Replace)?;
                client.verify("carol", &stranger)?.matched
            }
            Self::Unique => {
                let mut enrollment = client.begin(Existing::Refuse)?;
                let refused = enrollment.add_unique(&["dave", "eve"], &[stranger, bob].concat())?;
                enrollment.commit().map(|()| refused == [1])?
            }
            Self::Remove => client.remove(&["bob"])? == 2 && client.ids()? == ["alice", "carol"],
            Self::Refresh => client.refresh().and_then(|()| client.identify(&bob))?.ids == ["bob"],
            Self::SetBound => {
                client.set_bound(kind.bound())?;
                client.current_spec()?.gallery_size() == Some(10)
            }
        })
    }
}

pub struct Parties {
    pub setup: Setup,
    pub servers: [Server; 2],
    dealer: Option<Dealer>,
    pub tap: Tap,
}

/// A gallery in which [`IDS`] are enrolled.
pub struct Scene {
    kind: Kind,
    pub client: Client,
    pub parties: Arc<Parties>,
}

thread_local! {
    static UNCHANGED: RefCell<Vec<Scene>> = const { RefCell::new(Vec::new()) };
}

impl Scene {
    /// A new one, unless one was kept.
    pub fn of(kind: Kind) -> Self {
        let kept =
            UNCHANGED.with_borrow_mut(|kept| kept.extract_if(.., |it| it.kind == kind).next());
        kept.unwrap_or_else(|| Self::new(kind))
    }

    /// Keeps a gallery that has not changed, as making one takes longer than most inputs.
    pub fn keep(self) {
        self.parties.tap.arm(Input(&[]));
        // Forgets whatever the client was told.
        self.client.check().unwrap();
        UNCHANGED.with_borrow_mut(|kept| kept.push(self));
    }

    fn new(kind: Kind) -> Self {
        let ((setup, key), tap) = (Setup::fresh(kind.spec()).unwrap(), Tap::default());
        let servers = Side::BOTH.map(|side| {
            let store = Shared(ServerStore::in_memory(&setup, side).unwrap().into());
            let worker = Shard::of_server(setup.clone(), side, Box::new(store.clone()));
            let server = Server::new(side, setup.clone(), ServerKey::fresh(), Box::new(store));
            match server.with_max_stock(3) {
                server if kind != Kind::Sharded => server,
                server => server.with_workers(Box::new(Worker(worker, tap.clone()))).unwrap(),
            }
        });
        let dealer = setup.spec.has_dealer().then(|| Dealer::new(setup.clone(), key).unwrap());
        let parties = Arc::new(Parties { setup: setup.clone(), servers, dealer, tap });
        let client = Client::connect(setup, Box::new(Tapped(parties.clone()))).unwrap();
        kind.enroll(&client);
        Self { kind, client, parties }
    }
}

impl Parties {
    /// Has each server do its `work`, with its links to its peer and to the dealer.
    pub fn run<T>(
        &self,
        request: Nonce,
        work: impl AsyncFn(Side, Channel, Channel) -> T,
    ) -> Option<[T; 2]> {
        let mut stage = Stage::new(&self.tap);
        let (peers, of_a, of_b) = (stage.link(), stage.link(), stage.link());
        let channels = [of_a.1, of_b.1];
        stage.spawn(async move {
            if let Some(dealer) = &self.dealer {
                dealer.serve(request, channels).await;
            }
        });
        let both = zip(work(Side::A, peers.0, of_a.0), work(Side::B, peers.1, of_b.0));
        stage.run(both).map(Into::into)
    }
}

struct Tapped(Arc<Parties>);

impl Transport for Tapped {
    fn call(&self, request: Nonce, frames: [Frame; 2], _: bool) -> Result<[Frame; 2]> {
        let Parties { servers, tap, .. } = &*self.0;
        let frames = frames.map(|frame| tap.carry(frame));
        let replies = self.0.run(request, async |side, peer, dealer| {
            servers[side as usize].serve(request, frames[side as usize].clone(), peer, dealer).await
        });
        let replies = replies.ok_or(Error::new(ErrorKind::Unavailable, "all parties are waiting"));
        Ok(replies?.map(|frame| tap.carry(frame)))
    }

    fn lock(&self, _: Access) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn try_lock_change(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(())))
    }
}

struct Worker(Shard, Tap);

impl Workers for Worker {
    fn ask(&self, tasks: &mut dyn FnMut(usize) -> Vec<Option<Frame>>) -> Result<Vec<Frame>> {
        let carry = |kind, frame: Frame| {
            let (version_and_tag, fields) = frame.head.split_at(2);
            let (mut fields, mut body) = (fields.to_vec(), frame.body.to_vec());
            self.1.pass(kind, WORKER, &mut [&mut fields, &mut body]);
            Frame { head: [version_and_tag, &fields].concat().into(), body: body.into() }
        };
        let answer = |task| Ok(carry(REPORT, self.0.answer(carry(TASK, task))?));
        tasks(1).into_iter().flatten().map(answer).collect()
    }
}

/// The store of a server and of its worker.
#[derive(Clone)]
struct Shared(Arc<ServerStore>);

macro_rules! delegate {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $output { self.0.$name($($argument),*) })*
    };
}

impl Store for Shared {
    delegate! {
        commit_state() -> Result<CommitState>;
        runs() -> Result<Vec<Run>>;
        ids_from(first_slot: u64) -> Result<Ids>;
        slots_of(ids: &[&str]) -> Result<Vec<Vec<u64>>>;
        for_each_shared_id(visit: &mut dyn FnMut(&[u64])) -> Result<()>;
        runs_at(slots: &[u64]) -> Result<Vec<Run>>;
        records(runs: &[Run], reading: Reading) -> Result<Records>;
        outcome(change: Nonce) -> Result<Option<u64>>;
        place_of(slot: u64) -> String;
        append(first_slot: u64, records: &[u8]) -> Result<()>;
        prepare(change: &Change, added_ids: &Ids) -> Result<()>;
        commit() -> Result<()>;
        tidy() -> Result<()>;
        is_tidy() -> Result<bool>;
        check() -> Result<()>;
    }
}
