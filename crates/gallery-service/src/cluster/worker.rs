//! A [`Shard`] behind a TLS listener, which answers one party.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::routing::{MethodRouter, post};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::runtime::Runtime;
use veilmatch_base::wire::{read_whole, write};
use veilmatch_base::{Compute, Result, ensure, err, tags};
use veilmatch_gallery::{Run, Shard};
use veilmatch_service::{Identity, Refusal, Site, host, presented, tls, wire};
use veilmatch_sharing::{DealerKey, Setup, Side};
use veilmatch_store::{Database, ServerStore};

pub const CONFIGURE: &str = "/v1/config";
pub const TASK: &str = "/v1/task";
pub const HELD: &str = "/v1/held";
/// A Mahalanobis matrix, or the runs of a badly fragmented gallery.
const MAX_BODY_BYTES: usize = 1 << 30;
const MAX_CONNECTIONS: usize = 64;

/// What a worker is for. A server's own key is no part of it.
#[derive(Serialize, Deserialize)]
pub enum WorkerConfig {
    Server(Setup, Side, Database),
    Dealer(Setup, DealerKey),
}

/// Asks how much a worker holds, after it has dropped all but these runs, if any are given.
#[derive(Serialize, Deserialize)]
pub struct Keep(pub Option<Vec<Run>>);

/// The answer, in bytes.
#[derive(Serialize, Deserialize)]
pub struct Held(pub u64);

tags!(WorkerConfig = 3, Keep = 4, Held = 5);

/// One worker of a sharded party. It listens until it is dropped.
pub struct Worker {
    address: SocketAddr,
    certificate: String,
    _runtime: Runtime,
}

struct Handler {
    party: CertificateDer<'static>,
    shard: OnceLock<Shard>,
}

impl Worker {
    /// Listens at a free port of `ip`, under a new key, for the holder of the certificate `party`.
    pub fn start(ip: IpAddr, party: &str) -> Result<Self> {
        Compute::current()?;
        let party = tls::certificate(party)?;
        let (identity, certificate) = Identity::ephemeral("worker")?;
        let router = Router::new()
            .route(CONFIGURE, route(Handler::configure))
            .route(TASK, route(Handler::task))
            .route(HELD, route(Handler::held))
            .with_state(Arc::new(Handler { party: party.clone(), shard: OnceLock::new() }));
        let site = Site::new(router, identity.server_config()?, MAX_CONNECTIONS);
        let site = Site { knows: Box::new(move |caller| *caller == party), ..site };
        let listen = || {
            let runtime =
                runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let socket = runtime.block_on(TcpListener::bind((ip, 0)))?;
            let address = socket.local_addr()?;
            runtime.spawn(site.accept(socket));
            Ok(Self { address, certificate, _runtime: runtime })
        };
        listen()
            .map_err(|cause: std::io::Error| err!(InvalidConfig, "cannot listen on {ip}: {cause}"))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its own, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }
}

impl Handler {
    fn configure(&self, body: Bytes) -> Result<Bytes> {
        let shard = match read_whole(&body, &[], "its party", "a worker")? {
            WorkerConfig::Server(setup, side, database) => {
                let store = Box::new(ServerStore::reader(&database, &setup, side)?);
                Shard::of_server(setup, side, store)
            }
            WorkerConfig::Dealer(setup, key) => Shard::of_dealer(setup, key)?,
        };
        // A second comes only if the reply to the first was lost.
        self.shard.get_or_init(|| shard);
        Ok(Bytes::new())
    }

    fn task(&self, body: Bytes) -> Result<Bytes> {
        Ok(wire::encode(&self.shard()?.answer(wire::decode(body)?)?))
    }

    fn held(&self, body: Bytes) -> Result<Bytes> {
        let (shard, Keep(kept)) = (self.shard()?, read_whole(&body, &[], "its party", "a worker")?);
        kept.map(|runs| shard.keep(runs)).transpose()?;
        Ok(write(&[], &Held(shard.held_bytes())).into())
    }

    fn shard(&self) -> Result<&Shard> {
        self.shard
            .get()
            .ok_or_else(|| err!(Protocol, "this worker has not been told what it is for"))
    }
}

/// Gives `answer` the body of each request from the worker's party.
fn route(answer: fn(&Handler, Bytes) -> Result<Bytes>) -> MethodRouter<Arc<Handler>> {
    post(move |State(handler): State<Arc<Handler>>, request: Request| async move {
        let is_party = presented(&request) == Some(&handler.party);
        ensure!(is_party, Unauthenticated, "a worker answers its own party alone");
        let len = host::content_length(&request)?;
        ensure!(len <= MAX_BODY_BYTES, Limit, "a worker takes at most {MAX_BODY_BYTES} bytes");
        let body = host::read_body(request, len).await?;
        Ok::<_, Refusal>(host::blocking(move || answer(&handler, body)).await?)
    })
}
