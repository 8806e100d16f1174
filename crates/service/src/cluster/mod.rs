//! A party's workers on its operator's Ray cluster.
//!
//! Ray places and restarts them, and a [`supervisor`] reports where they are. The party then calls each
//! over pinned TLS, so that no secret, share or probe passes through Ray or Python.

mod supervisor;
mod worker;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use veilmatch_base::wire::{read_whole, write};
use veilmatch_base::{Error, ErrorKind, Frame, Result, bail, ensure};
use veilmatch_gallery::{Run, Workers};
use veilmatch_store::Manifest;

pub use self::supervisor::Leash;
use self::supervisor::{Card, Mandate};
pub use self::worker::Worker;
use self::worker::{CHARTER, Charter, HELD, Held, Keep, TASK};
use crate::config::{Config, DATA};
use crate::deployment::{Address, Deployment};
use crate::endpoint::Endpoint;
use crate::tls::{self, Identity};
use crate::wire;

/// The workers of this party. Clones are the same ones.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    identity: Arc<Identity>,
    mandate: Mandate,
    /// The [`Charter`], as a message.
    charter: Bytes,
    min_workers: usize,
    /// The last that were all up, whose connections outlast another's restart.
    known: Mutex<Roster>,
    roster: Mutex<Result<Roster>>,
    runtime: OnceLock<Handle>,
}

/// Workers that are all up. Their order decides which has what.
#[derive(Clone, Default)]
pub struct Roster(Arc<[Arc<Line>]>);

/// The way to one worker. One that has restarted has another card.
struct Line {
    card: Card,
    endpoint: Endpoint,
    chartered: OnceCell<()>,
}

impl Cluster {
    /// The one at `address`, with no workers until it is supervised.
    pub fn new(
        config: &Config,
        address: &Address,
        deployment: &Deployment,
        identity: Arc<Identity>,
    ) -> Result<Self> {
        let charter = match Manifest::read(&config.file(DATA))? {
            Manifest::Dealer(setup, key) => Charter::Dealer(setup, key),
            Manifest::Server(setup, side, _) => match config.database()? {
                Some(database) => Charter::Server(setup, side, database),
                None => bail!(
                    InvalidConfig,
                    "ray_address needs a database too, as workers load their records from PostgreSQL"
                ),
            },
        };
        let mandate = Mandate {
            address: address.clone(),
            role: config.role,
            certificate: deployment.card(config.role)?.certificate.clone(),
        };
        Ok(Self(Arc::new(Inner {
            identity,
            mandate,
            charter: write(&[], &charter).into(),
            min_workers: config.min_workers as usize,
            known: Mutex::default(),
            roster: Mutex::new(Err(Error::new(ErrorKind::Unavailable, "it is starting"))),
            runtime: OnceLock::new(),
        })))
    }

    /// Has Ray run workers for as long as the result lives. Fails if the cluster cannot be joined now.
    pub fn supervise(&self, python: &Path) -> Result<Leash> {
        let cluster = self.clone();
        supervisor::start(python, &self.0.mandate, move |news| {
            *cluster.0.roster.lock() = news.and_then(|cards| cluster.enlist(cards));
        })
    }

    /// Makes its calls on the runtime that is current.
    pub fn enter(&self) {
        self.0.runtime.get_or_init(Handle::current);
    }

    /// The workers, or why no search can be answered now.
    pub fn roster(&self) -> Result<Roster> {
        self.0.roster.lock().clone()
    }

    /// The bytes that the workers hold. Fails unless each answers.
    pub async fn held(&self, roster: &Roster) -> Result<u64> {
        let add = |sum: u64, held: Result<u64>| Ok(sum.saturating_add(held?));
        self.count(roster, None).await.into_iter().try_fold(0, add)
    }

    /// Has every worker that answers drop all but these records, even while another is missing.
    /// Returns the bytes that those hold.
    pub async fn keep(&self, runs: &[Run]) -> u64 {
        let known = self.0.known.lock().clone();
        self.count(&known, Some(runs)).await.into_iter().flatten().fold(0, u64::saturating_add)
    }

    async fn count(&self, roster: &Roster, kept: Option<&[Run]>) -> Vec<Result<u64>> {
        let body = Bytes::from(write(&[], &Keep(kept.map(<[Run]>::to_vec))));
        let call = |line: &Arc<Line>| {
            let (line, charter, body) = (line.clone(), self.0.charter.clone(), body.clone());
            async move {
                line.greet(&charter).await?;
                let reply = line.post(HELD, body).await?;
                read_whole(&reply, &[], "a worker", "its party").map(|Held(bytes)| bytes)
            }
        };
        roster.0.iter().map(call).collect::<JoinSet<_>>().join_all().await
    }

    fn enlist(&self, cards: Vec<Option<Card>>) -> Result<Roster> {
        let (count, least) = (cards.len(), self.0.min_workers);
        ensure!(
            count >= least,
            Unavailable,
            "the Ray cluster runs {count} workers, and min_workers is {least}; it runs one for \
             each unit of the resource veilmatch_worker"
        );
        let mut known = self.0.known.lock();
        let lines = cards.into_iter().map(|card| {
            let Some(card) = card else {
                bail!(Unavailable, "a worker is being replaced; try again shortly");
            };
            if let Some(line) = known.0.iter().find(|line| line.card == card) {
                return Ok(line.clone());
            }
            let (address, certificate) =
                (card.address.clone(), tls::certificate(&card.certificate)?);
            let endpoint =
                Endpoint::pinned(&*self.0.identity, "a worker".into(), address, certificate)?;
            Ok(Arc::new(Line { card, endpoint, chartered: OnceCell::new() }))
        });
        *known = Roster(lines.collect::<Result<_>>()?);
        Ok(known.clone())
    }
}

impl Workers for Cluster {
    fn ask(&self, tasks: &mut dyn FnMut(usize) -> Vec<Option<Frame>>) -> Result<Vec<Frame>> {
        let Some(runtime) = self.0.runtime.get() else { bail!(Unavailable, "it is starting") };
        let Roster(lines) = self.roster()?;
        let calls = lines.iter().zip(tasks(lines.len())).filter_map(|(line, task)| {
            let (line, charter, task) = (line.clone(), self.0.charter.clone(), task?);
            Some(runtime.spawn(async move {
                line.greet(&charter).await?;
                wire::decode(line.post(TASK, wire::encode(&task)).await?)
            }))
        });
        let stopped = |_| Error::new(ErrorKind::Unavailable, "it is shutting down");
        let calls: Vec<_> = calls.collect();
        calls.into_iter().map(|call| runtime.block_on(call).map_err(stopped)?).collect()
    }
}

impl Roster {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Each worker's address and process id.
    pub fn places(&self) -> impl Iterator<Item = (&Address, u32)> {
        self.0.iter().map(|line| (&line.card.address, line.card.pid))
    }
}

impl PartialEq for Roster {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|line| &line.card).eq(other.0.iter().map(|line| &line.card))
    }
}

impl Line {
    /// Tells the worker what it is for, unless that has been done.
    async fn greet(&self, charter: &Bytes) -> Result<()> {
        let send = || async { self.post(CHARTER, charter.clone()).await.map(drop) };
        self.chartered.get_or_try_init(send).await.copied()
    }

    /// A worker's refusal is never the fault of the party's client.
    async fn post(&self, path: &str, body: Bytes) -> Result<Bytes> {
        let reply = self.endpoint.fetch(self.endpoint.request(Method::POST, path), body).await;
        reply.map_err(|error| match error.kind() {
            ErrorKind::Corrupt | ErrorKind::Unavailable => error,
            _ => Error::new(ErrorKind::Unavailable, format!("a worker failed: {error}")),
        })
    }
}
