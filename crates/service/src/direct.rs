//! A few processes joined each to each for one computation, over the TLS and links of a deployment.
//!
//! All have the same list of members. Each calls those before it, and waits for those after it.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_channel::{Receiver, Sender};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use hyper::Method;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use veilmatch_base::{Channel, ErrorKind, Frame, Result, bail, ensure, err, interrupt};
use veilmatch_disk::{keyfile, text};

use crate::dialer::OnRuntime;
use crate::endpoint::PING_INTERVAL;
use crate::{Address, Endpoint, Identity, Refusal, Site, presented, tls, wire};

/// Between looks at who has come.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);
/// For all of a connection whose certificate is not a member's.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last frames to reach members that still answer pings.
const PARTING_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 1024;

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
pub struct PartyList {
    identity: Identity,
    members: Vec<Member>,
    own: usize,
}

/// Carries a member's channels on a thread of its own. Dropping it hangs up, once all that was sent
/// has arrived.
pub struct Connection {
    runtime: OnRuntime<()>,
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

impl PartyList {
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
        let runtime = OnRuntime::new((), Builder::new_multi_thread().worker_threads(1))?;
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
        let met = futures_lite::future::or(self.meet(wires, patience), interrupted);
        runtime.parts().1.block_on(met)?;
        Ok((channels, Connection { runtime, outgoing, ended }))
    }

    async fn meet(mut self, mut wires: Vec<Wire>, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let later = self.members.split_off(self.own + 1).into_iter().zip(wires.split_off(self.own));
        let awaited = Arc::new(Mutex::new(later.collect::<Vec<_>>()));
        let mut listening = None;
        if !awaited.lock().is_empty() {
            let address = &self.members[self.own].address;
            let socket = TcpListener::bind((address.host(), address.port())).await;
            let socket = socket
                .map_err(|cause| err!(InvalidConfig, "cannot listen on {address}: {cause}"))?;
            listening = Some(tokio::spawn(site(&self.identity, awaited.clone())?.accept(socket)));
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
    async fn carry(self, body: Body) {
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
            let body = wire::link(None, wire.far.incoming.clone());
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

fn site(identity: &Identity, awaited: Arc<Awaited>) -> Result<Site> {
    let router = Router::new().fallback(answer).with_state(awaited.clone());
    Ok(Site {
        knows: Box::new(move |caller| {
            awaited.lock().iter().any(|(it, _)| it.certificate == *caller)
        }),
        stranger_timeout: STRANGER_TIMEOUT,
        ping_interval: PING_INTERVAL,
        ..Site::new(router, identity.server_config()?, MAX_CONNECTIONS)
    })
}

async fn answer(awaited: State<Arc<Awaited>>, request: Request) -> Result<Body, Refusal> {
    let is_caller =
        |(member, _): &mut (Member, Wire)| presented(&request) == Some(&member.certificate);
    let Some((_, wire)) = awaited.lock().extract_if(.., is_caller).next() else {
        bail!(
            Unauthenticated,
            "the party that was called awaits nobody with this certificate; do all have the same list?"
        );
    };
    let frames = wire::link(None, wire.far.incoming.clone());
    tokio::spawn(wire.carry(request.into_body()));
    Ok(frames)
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.runtime.is_own() {
            self.outgoing.iter().for_each(|frames| _ = frames.close());
            let ended = self.ended.clone();
            let parting = async move { timeout(PARTING_TIMEOUT, ended.recv()).await };
            futures_lite::future::block_on(self.runtime.parts().1.spawn(parting)).ok();
        }
    }
}
