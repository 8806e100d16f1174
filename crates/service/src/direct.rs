//! A few processes joined each to each for one computation, over the TLS and links of a deployment.
//!
//! All have the same list of members. Each calls those before it, and waits for those after it.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use veilmatch_base::{Channel, Error, ErrorKind, Frame, Result, bail, ensure, interrupt};
use veilmatch_os::Process;

use crate::api::Problem;
use crate::deployment::Address;
use crate::endpoint::{Endpoint, PING_INTERVAL, PING_TIMEOUT};
use crate::tls::{self, Identity};
use crate::wire::{self, Outgoing};
use crate::{keyfile, text};

/// Between looks at who has come.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);
/// For a handshake, and for all of a connection whose certificate is not a member's.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last frames to reach members that still answer pings.
const PARTING_TIMEOUT: Duration = Duration::from_secs(60);
const WINDOW_BYTES: u32 = 4 << 20;

/// Where a member is, and how it is recognised.
#[derive(Clone, Debug)]
pub struct Contact {
    /// `HOST:PORT`. In its own list, this is what a member listens on.
    pub address: String,
    /// The file with its certificate.
    pub certificate: PathBuf,
}

/// Writes a new private key, and the certificate by which others know it. Neither may exist.
pub fn create_identity(key: &Path, certificate: &Path) -> Result<()> {
    [key, certificate].into_iter().try_for_each(keyfile::expect_vacant)?;
    let (private, public) = Identity::generate("party", &[])?;
    text::write_private(key, &private)?;
    text::write_public(certificate, &public)
}

struct Member {
    name: String,
    address: Address,
    certificate: CertificateDer<'static>,
}

/// A list of members, of which this process is one.
pub struct Circle {
    identity: Identity,
    members: Vec<Member>,
    own: usize,
}

/// Carries a member's channels on a thread of its own. Dropping it hangs up, once all that was sent
/// has arrived.
pub struct Connection {
    process: Process,
    runtime: Option<Runtime>,
    outgoing: Vec<Receiver<Frame>>,
    /// Closes when the last link has ended.
    ended: Receiver<Infallible>,
}

/// The network's end of a channel.
struct Wire {
    far: Channel,
    _open: Sender<Infallible>,
}

/// The wires of the members that have yet to call.
type Awaited = Mutex<Vec<(Member, Wire)>>;

impl Circle {
    /// Reads this member's `key`, and the certificates of all. The names are for errors.
    pub fn read(key: &Path, contacts: Vec<(String, &Contact)>) -> Result<Self> {
        let identity = Identity::read(key)?;
        let mut members: Vec<Member> = Vec::new();
        for (name, Contact { address, certificate: path }) in contacts {
            let certificate = tls::read_certificate(path)?;
            if let Some(twin) = members.iter().find(|member| member.certificate == certificate) {
                bail!(InvalidConfig, "{} and {name} have the same certificate", twin.name);
            }
            members.push(Member { name, address: address.clone().try_into()?, certificate });
        }
        match members.iter().position(|member| member.certificate == identity.certificate) {
            Some(own) => Ok(Self { identity, members, own }),
            None => Err(text::invalid(key, "none of the listed certificates is this key's")),
        }
    }

    /// This member's place in the list.
    pub fn own(&self) -> usize {
        self.own
    }

    /// A channel to each other member, in the order of the list. Waits so long for all to start.
    pub fn join(self, patience: Duration) -> Result<(Vec<Channel>, Connection)> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| {
            Error::new(ErrorKind::Storage, format!("cannot start a thread: {cause}"))
        })?;
        let (open, ended) = async_channel::bounded(1);
        let (channels, wires): (Vec<_>, Vec<_>) = (1..self.members.len())
            .map(|_| Channel::pair())
            .map(|(own, far)| (own, Wire { far, _open: open.clone() }))
            .unzip();
        let outgoing = wires.iter().map(|wire| wire.far.incoming.clone()).collect();
        let interrupted = async {
            loop {
                sleep(RETRY).await;
                interrupt::check()?;
            }
        };
        let met =
            runtime.block_on(futures_lite::future::or(self.meet(wires, patience), interrupted));
        if let Err(error) = met {
            runtime.shutdown_background();
            return Err(error);
        }
        let process = Process::current();
        Ok((channels, Connection { process, runtime: Some(runtime), outgoing, ended }))
    }

    async fn meet(mut self, mut wires: Vec<Wire>, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let later = self.members.split_off(self.own + 1).into_iter().zip(wires.split_off(self.own));
        let awaited = Arc::new(Mutex::new(later.collect::<Vec<_>>()));
        let mut listening = None;
        if !awaited.lock().is_empty() {
            let address = &self.members[self.own].address;
            let socket = TcpListener::bind((address.host(), address.port())).await;
            let socket = socket.map_err(|cause| {
                Error::new(ErrorKind::InvalidConfig, format!("cannot listen on {address}: {cause}"))
            })?;
            let acceptor = TlsAcceptor::from(self.identity.server_config()?);
            listening = Some(tokio::spawn(listen(socket, acceptor, awaited.clone())));
        }
        for (member, wire) in self.members.iter().zip(wires) {
            call(&self.identity, member, wire, deadline).await?;
        }
        let absent = || awaited.lock().first().map(|(member, _)| member.name.clone());
        while let Some(name) = absent() {
            ensure!(
                Instant::now() < deadline,
                Unavailable,
                "{name} did not call within {patience:?}; has it started, with the same list?"
            );
            sleep(PAUSE).await;
        }
        if let Some(listening) = listening {
            listening.abort();
            listening.await.ok();
        }
        Ok(())
    }
}

impl Wire {
    /// A hang-up is answered at once, which tells the other end that all of its frames have come.
    async fn carry(self, body: Incoming) {
        let Self { far: Channel { outgoing, incoming }, _open } = self;
        wire::receive(body, outgoing).await;
        incoming.close();
    }
}

async fn call(identity: &Identity, member: &Member, wire: Wire, deadline: Instant) -> Result<()> {
    let Member { name, address, certificate } = member;
    let endpoint = Endpoint::pinned(identity, name.clone(), address.clone(), certificate.clone())?;
    let mut cause = format!("cannot reach {name} at {address}: it does not answer");
    let attempts = async {
        loop {
            let body = Outgoing::link(None, wire.far.incoming.clone());
            match endpoint.send(endpoint.request(Method::POST, "/v1/direct"), body).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => cause = error.to_string(),
                outcome => return outcome,
            }
            sleep(RETRY).await;
        }
    };
    let Ok(response) = timeout_at(deadline, attempts).await else { bail!(Unavailable, "{cause}") };
    tokio::spawn(wire.carry(response?.into_body()));
    Ok(())
}

async fn listen(socket: TcpListener, acceptor: TlsAcceptor, awaited: Arc<Awaited>) {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream, acceptor.clone(), awaited.clone()))),
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, awaited: Arc<Awaited>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(STRANGER_TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
    let presented = stream.get_ref().1.peer_certificates()?.first()?.clone();
    let is_caller = move |(member, _): &(Member, Wire)| member.certificate == presented;
    let known = awaited.lock().iter().any(&is_caller);

    let service = service_fn(move |request: Request<Incoming>| {
        let caller = awaited.lock().extract_if(.., |awaited| is_caller(awaited)).next();
        let response = caller.map_or_else(refusal, |(_, wire)| {
            let frames = Outgoing::link(None, wire.far.incoming.clone());
            tokio::spawn(wire.carry(request.into_body()));
            Response::new(frames)
        });
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_concurrent_streams(1);
    if known {
        builder
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(WINDOW_BYTES / 16);
    }
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    if known {
        connection.await.ok()
    } else {
        timeout(STRANGER_TIMEOUT, connection).await.ok()?.ok()
    }
}

fn refusal() -> Response<Outgoing> {
    let message = "the party that was called awaits nobody with this certificate; \
                   do all have the same list?";
    let status = StatusCode::UNAUTHORIZED;
    let problem = Problem::new(status, &Error::new(ErrorKind::Unauthenticated, message));
    let body = serde_json::to_vec(&problem).expect("plain data encodes");
    let mut response = Response::new(Outgoing::Whole(Some(body.into())));
    *response.status_mut() = status;
    response
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        if !self.process.is_current() {
            // Its thread did not survive the fork, and its sockets are the parent's.
            return std::mem::forget(runtime);
        }
        self.outgoing.iter().for_each(|frames| _ = frames.close());
        let ended = self.ended.clone();
        let parting = runtime.spawn(async move { timeout(PARTING_TIMEOUT, ended.recv()).await });
        futures_lite::future::block_on(parting).ok();
        runtime.shutdown_background();
    }
}
