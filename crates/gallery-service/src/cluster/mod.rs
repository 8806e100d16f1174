//! A party's workers on its operator's Ray cluster.
//!
//! Ray places and restarts them, and a [`supervisor`] reports where they are. The party then calls each
//! over pinned TLS, so that no secret, share or probe passes through Ray or Python.

mod supervisor;
mod worker;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use veilmatch_base::wire::{read_whole, write};
use veilmatch_base::{ErrorKind, Frame, Result, bail, ensure, err};
use veilmatch_gallery::{Run, Workers};
use veilmatch_service::{Address, BINARY, Endpoint, Identity, tls, wire};
use veilmatch_store::Manifest;

use self::supervisor::{Arguments, Supervision, WorkerDescriptor};
pub use self::worker::Worker;
use self::worker::{CONFIGURE, HELD, Held, Keep, TASK, WorkerConfig};
use crate::config::{Config, DATA};
use crate::deployment::Deployment;

/// The workers of this party. Clones are the same ones.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    identity: Arc<Identity>,
    arguments: Arguments,
    /// The [`WorkerConfig`], as a message.
    worker_config: Bytes,
    min_workers: usize,
    /// The last that were all up, whose connections outlast another's restart.
    known: Mutex<WorkerList>,
    workers: Mutex<Result<WorkerList>>,
    runtime: OnceLock<Handle>,
}

/// Workers that are all up. Their order decides which has what.
#[derive(Clone, Default)]
pub struct WorkerList(Arc<[Arc<Link>]>);

/// The way to one worker. One that has restarted has another descriptor.
struct Link {
    descriptor: WorkerDescriptor,
    endpoint: Endpoint,
    worker_config: Bytes,
    configured: OnceCell<()>,
}

impl Cluster {
    /// The one at `address`, with no workers until it is supervised.
    pub fn new(
        config: &Config,
        address: &Address,
        deployment: &Deployment,
        identity: Arc<Identity>,
    ) -> Result<Self> {
        let worker_config = match Manifest::read(&config.file(DATA))? {
            Manifest::Dealer(setup, key) => WorkerConfig::Dealer(setup, key),
            Manifest::Server(setup, side, _) => match config.database()? {
                Some(database) => WorkerConfig::Server(setup, side, database),
                None => bail!(
                    InvalidConfig,
                    "ray_address needs a database too, as workers load their records from PostgreSQL"
                ),
            },
        };
        let arguments = Arguments {
            address: address.clone(),
            role: config.role,
            certificate: deployment.party(config.role)?.certificate.clone(),
        };
        Ok(Self(Arc::new(Inner {
            identity,
            arguments,
            worker_config: write(&[], &worker_config).into(),
            min_workers: config.min_workers as usize,
            known: Mutex::default(),
            workers: Mutex::new(Err(err!(Unavailable, "it is starting"))),
            runtime: OnceLock::new(),
        })))
    }

    /// Has Ray run workers for as long as the result lives. Fails if the cluster cannot be joined now.
    pub fn supervise(&self, python: &Path) -> Result<Supervision> {
        let cluster = self.clone();
        supervisor::start(python, &self.0.arguments, move |report| {
            *cluster.0.workers.lock() = report.and_then(|descriptors| cluster.connect(descriptors));
        })
    }

    /// Makes its calls on the runtime that is current.
    pub fn enter(&self) {
        self.0.runtime.get_or_init(Handle::current);
    }

    /// The workers, or why no search can be answered now.
    pub fn workers(&self) -> Result<WorkerList> {
        self.0.workers.lock().clone()
    }

    /// The bytes that the workers hold. Fails unless each answers.
    pub async fn held(&self, workers: &WorkerList) -> Result<u64> {
        let add = |sum: u64, held: Result<u64>| Ok(sum.saturating_add(held?));
        self.count(workers, None).await.into_iter().try_fold(0, add)
    }

    /// Has every worker that answers drop all but these records, even while another is missing.
    /// Returns the bytes that those hold.
    pub async fn keep(&self, runs: &[Run]) -> u64 {
        let known = self.0.known.lock().clone();
        self.count(&known, Some(runs)).await.into_iter().flatten().fold(0, u64::saturating_add)
    }

    async fn count(&self, workers: &WorkerList, kept: Option<&[Run]>) -> Vec<Result<u64>> {
        let body = Bytes::from(write(&[], &Keep(kept.map(<[Run]>::to_vec))));
        let call = |link: &Arc<Link>| {
            let (link, body) = (link.clone(), body.clone());
            async move {
                let reply = link.call(HELD, body).await?;
                read_whole(&reply, &[], "a worker", "its party").map(|Held(bytes)| bytes)
            }
        };
        workers.0.iter().map(call).collect::<JoinSet<_>>().join_all().await
    }

    fn connect(&self, descriptors: Vec<Option<WorkerDescriptor>>) -> Result<WorkerList> {
        let (count, least) = (descriptors.len(), self.0.min_workers);
        ensure!(
            count >= least,
            Unavailable,
            "the Ray cluster runs {count} workers, and min_workers is {least}; it runs one for \
             each unit of the resource veilmatch_worker"
        );
        let mut known = self.0.known.lock();
        let links = descriptors.into_iter().map(|descriptor| {
            let descriptor = descriptor.ok_or_else(|| {
                err!(Unavailable, "a worker is being replaced; try again shortly")
            })?;
            if let Some(link) = known.0.iter().find(|link| link.descriptor == descriptor) {
                return Ok(link.clone());
            }
            let (address, certificate) =
                (descriptor.address.clone(), tls::certificate(&descriptor.certificate)?);
            let endpoint =
                Endpoint::pinned(&*self.0.identity, "a worker".into(), address, certificate)?;
            let (worker_config, configured) = (self.0.worker_config.clone(), OnceCell::new());
            Ok(Arc::new(Link { descriptor, endpoint, worker_config, configured }))
        });
        *known = WorkerList(links.collect::<Result<_>>()?);
        Ok(known.clone())
    }
}

impl Workers for Cluster {
    fn ask(&self, tasks: &mut dyn FnMut(usize) -> Vec<Option<Frame>>) -> Result<Vec<Frame>> {
        let Some(runtime) = self.0.runtime.get() else { bail!(Unavailable, "it is starting") };
        let WorkerList(links) = self.workers()?;
        let calls = links.iter().zip(tasks(links.len())).filter_map(|(link, task)| {
            let (link, task) = (link.clone(), task?);
            let call = async move { wire::decode(link.call(TASK, wire::encode(&task)).await?) };
            Some(runtime.spawn(call))
        });
        let stopped = |_| err!(Unavailable, "it is shutting down");
        let calls: Vec<_> = calls.collect();
        calls.into_iter().map(|call| runtime.block_on(call).map_err(stopped)?).collect()
    }
}

impl WorkerList {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Each worker's address and process id.
    pub fn places(&self) -> impl Iterator<Item = (&Address, u32)> {
        self.0.iter().map(|link| (&link.descriptor.address, link.descriptor.pid))
    }
}

impl PartialEq for WorkerList {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|link| &link.descriptor).eq(other.0.iter().map(|link| &link.descriptor))
    }
}

impl Link {
    /// Before its first call, the worker is told what it is for.
    async fn call(&self, path: &str, body: Bytes) -> Result<Bytes> {
        let send = || async { self.post(CONFIGURE, self.worker_config.clone()).await.map(drop) };
        self.configured.get_or_try_init(send).await?;
        self.post(path, body).await
    }

    /// A worker's refusal is never the fault of the party's client.
    async fn post(&self, path: &str, body: Bytes) -> Result<Bytes> {
        let reply = self.endpoint.fetch(self.endpoint.post(path, BINARY), body).await;
        reply.map_err(|error| match error.kind() {
            ErrorKind::Corrupt | ErrorKind::Unavailable => error,
            _ => err!(Unavailable, "a worker failed: {error}"),
        })
    }
}
