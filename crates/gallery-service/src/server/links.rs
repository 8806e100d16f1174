//! Links between parties, each one HTTP/2 stream, and the place where their two ends meet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::Method;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use veilmatch_base::{Channel, Error, ErrorKind, Frame, Nonce, Result, bail};
use veilmatch_service::wire;

use super::Node;
use crate::Role;

/// How long one end waits for the other to show up.
const MEETING_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that has left may simply have been served first.
const PEER_GRACE: Duration = Duration::from_secs(1);
/// On a link to server A: the run whose reply B still has; in A's answer: the run to go with.
pub const RUN_HEADER: &str = "veilmatch-run";

/// Holds what one task has brought until the task that it is for comes.
pub struct Meeting<T> {
    waiting: Mutex<HashMap<Nonce, (T, oneshot::Sender<()>)>>,
    arrival: Notify,
}

impl<T> Meeting<T> {
    pub fn new() -> Self {
        Self { waiting: Mutex::default(), arrival: Notify::new() }
    }

    /// Waits until `item` is taken. It replaces an earlier one of that name.
    pub async fn bring(&self, name: Nonce, item: T, absent: &str) -> Result<()> {
        let _sweep = Sweep(self);
        let (taken, on_taken) = oneshot::channel();
        self.waiting.lock().insert(name, (item, taken));
        self.arrival.notify_waiters();
        match timeout(MEETING_TIMEOUT, on_taken).await {
            Ok(Ok(())) => Ok(()),
            _ => bail!(Unavailable, "{absent}"),
        }
    }

    /// Waits for the item of this name.
    pub async fn take(&self, name: Nonce, absent: &str) -> Result<T> {
        let wait = async {
            loop {
                let arrival = self.arrival.notified();
                let waiting = self.waiting.lock().remove(&name);
                if let Some((item, taken)) = waiting
                    && taken.send(()).is_ok()
                {
                    return item;
                }
                arrival.await;
            }
        };
        timeout(MEETING_TIMEOUT, wait).await.map_err(|_| Error::new(ErrorKind::Unavailable, absent))
    }
}

/// Drops the items whose bringers have left.
struct Sweep<'a, T>(&'a Meeting<T>);

impl<T> Drop for Sweep<'_, T> {
    fn drop(&mut self) {
        self.0.waiting.lock().retain(|_, (_, taken)| !taken.is_closed());
    }
}

/// A link that another party opened: the channel for the protocol, and the body of the response.
pub fn accept(body: Body) -> (Channel, Body) {
    let (own, Channel { outgoing, incoming }) = Channel::pair();
    tokio::spawn(wire::receive(body, outgoing));
    (own, wire::link(None, incoming))
}

/// Server B's link to server A for a request. Returns when A is ready, with the run that it chose.
pub async fn open_to_leader(
    node: &Node,
    request: Nonce,
    earlier_run: Option<Nonce>,
) -> Result<(Channel, Nonce)> {
    let (own, far) = Channel::pair();
    let run = open(node, Role::ServerA, request, earlier_run, None, far).await?;
    Ok((own, wire::parse_nonce(&run)?))
}

/// A link to the dealer, which is opened when the first frame is sent. The dealer waits for both
/// servers, so this gives up soon after the `peer` has: every lock would be held meanwhile.
pub fn open_to_dealer(node: Arc<Node>, run: Nonce, peer: &Channel) -> Channel {
    let ((own, far), peer) = (Channel::pair(), peer.incoming.downgrade());
    tokio::spawn(async move {
        let Ok(first) = far.incoming.recv().await else { return };
        let peer_left = async {
            while peer.upgrade().is_some_and(|peer| !peer.is_closed()) {
                sleep(PEER_GRACE / 10).await;
            }
            sleep(PEER_GRACE).await;
        };
        tokio::select! {
            opened = open(&node, Role::Dealer, run, None, Some(first), far) => {
                opened.inspect_err(|error| tracing::warn!(%error, "no link to the dealer")).ok();
            }
            () = peer_left => {}
        }
    });
    own
}

async fn open(
    node: &Node,
    to: Role,
    name: Nonce,
    run: Option<Nonce>,
    first: Option<Frame>,
    far: Channel,
) -> Result<String> {
    let Some(endpoint) = node.endpoints.get(to as usize) else {
        bail!(Protocol, "this gallery has no dealer");
    };
    let mut request = endpoint.request(Method::POST, &format!("/v1/links/{}", hex::encode(name.0)));
    if let Some(run) = run {
        request = request.header(RUN_HEADER, hex::encode(run.0));
    }
    let response = endpoint.send(request, wire::link(first, far.incoming)).await?;
    let run = response
        .headers()
        .get(RUN_HEADER)
        .and_then(|run| run.to_str().ok())
        .unwrap_or_default()
        .to_owned();
    tokio::spawn(wire::receive(response.into_body(), far.outgoing));
    Ok(run)
}
