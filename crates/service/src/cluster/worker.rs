//! A [`Shard`] behind a TLS listener, which answers one party.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::routing::post;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use veilmatch_base::wire::{read_whole, write};
use veilmatch_base::{Compute, Error, ErrorKind, Result, bail, ensure, tags};
use veilmatch_gallery::{Run, Shard};
use veilmatch_sharing::{DealerKey, Setup, Side};
use veilmatch_store::{Database, ServerStore};

use crate::host::{self, Refusal};
use crate::listener::{self, PATIENCE, Presented, Site};
use crate::tls::{self, Identity};
use crate::wire;

pub const CHARTER: &str = "/v1/charter";
pub const TASK: &str = "/v1/task";
pub const HELD: &str = "/v1/held";
/// A Mahalanobis matrix, or the runs of a badly fragmented gallery.
const MAX_BODY_BYTES: usize = 1 << 30;
const MAX_CONNECTIONS: usize = 64;

/// What a worker is for. A server's own key is no part of it.
#[derive(Serialize, Deserialize)]
pub enum Charter {
    Server(Setup, Side, Database),
    Dealer(Setup, DealerKey),
}

/// Asks how much a worker holds, after it has dropped all but these runs, if any are given.
#[derive(Serialize, Deserialize)]
pub struct Keep(pub Option<Vec<Run>>);

/// The answer, in bytes.
#[derive(Serialize, Deserialize)]
pub struct Held(pub u64);

tags!(Charter = 3, Keep = 4, Held = 5);

/// One worker of a sharded party. It listens until it is dropped.
pub struct Worker {
    address: SocketAddr,
    certificate: String,
    _runtime: Runtime,
}

struct Desk {
    party: CertificateDer<'static>,
    shard: OnceLock<Shard>,
}

impl Worker {
    /// Listens at a free port of `ip`, under a new key, for the holder of the certificate `party`.
    pub fn start(ip: IpAddr, party: &str) -> Result<Self> {
        Compute::current()?;
        let party = tls::certificate(party)?;
        let (identity, certificate) = Identity::generate("worker", &[])?;
        let router = Router::new()
            .route(CHARTER, post(charter))
            .route(TASK, post(task))
            .route(HELD, post(held))
            .with_state(Arc::new(Desk { party: party.clone(), shard: OnceLock::new() }));
        let site = Site {
            router,
            tls: Identity::parse(&identity)?.server_config()?,
            max_connections: MAX_CONNECTIONS,
            knows: Box::new(move |caller| *caller == party),
            stranger_timeout: PATIENCE,
        };
        let listen = || {
            let runtime =
                runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let socket = runtime.block_on(TcpListener::bind((ip, 0)))?;
            let address = socket.local_addr()?;
            runtime.spawn(listener::accept(site, socket));
            Ok(Self { address, certificate, _runtime: runtime })
        };
        listen().map_err(|cause: std::io::Error| {
            Error::new(ErrorKind::InvalidConfig, format!("cannot listen on {ip}: {cause}"))
        })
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

impl Desk {
    fn shard(&self) -> Result<&Shard> {
        let Some(shard) = self.shard.get() else {
            bail!(Protocol, "this worker has not been told what it is for");
        };
        Ok(shard)
    }

    async fn read(&self, request: Request) -> Result<Bytes, Refusal> {
        let caller = request.extensions().get().and_then(|Presented(caller)| caller.as_deref());
        ensure!(
            caller == Some(&self.party),
            Unauthenticated,
            "a worker answers its own party alone"
        );
        let len = host::content_length(&request)?;
        ensure!(len <= MAX_BODY_BYTES, Limit, "a worker takes at most {MAX_BODY_BYTES} bytes");
        host::read_body(request, len).await
    }
}

async fn charter(State(desk): State<Arc<Desk>>, request: Request) -> Result<(), Refusal> {
    let body = desk.read(request).await?;
    let open = move || {
        let shard = match read_whole(&body, &[], "its party", "a worker")? {
            Charter::Server(setup, side, database) => {
                let store = Box::new(ServerStore::reader(&database, &setup, side)?);
                Shard::of_server(setup, side, store)
            }
            Charter::Dealer(setup, key) => Shard::of_dealer(setup, key)?,
        };
        // A second comes only if the reply to the first was lost.
        desk.shard.get_or_init(|| shard);
        Ok(())
    };
    Ok(host::blocking(open).await?)
}

async fn task(State(desk): State<Arc<Desk>>, request: Request) -> Result<Bytes, Refusal> {
    let body = desk.read(request).await?;
    let answer = move || Ok(wire::encode(&desk.shard()?.answer(wire::decode(body)?)?));
    Ok(host::blocking(answer).await?)
}

async fn held(State(desk): State<Arc<Desk>>, request: Request) -> Result<Bytes, Refusal> {
    let body = desk.read(request).await?;
    let answer = move || {
        let (shard, Keep(kept)) = (desk.shard()?, read_whole(&body, &[], "its party", "a worker")?);
        kept.map(|runs| shard.keep(runs)).transpose()?;
        Ok(write(&[], &Held(shard.held_bytes())).into())
    };
    Ok(host::blocking(answer).await?)
}
