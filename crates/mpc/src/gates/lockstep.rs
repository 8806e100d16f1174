//! Many circuits side by side, with one message to the peer for each round of all of them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use veilmatch_base::memory::copy;
use veilmatch_base::{Compute, Link, Message, Result, Secret};

/// What one circuit has to send in this round, and what it got in the last.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Letters>>);

#[derive(Default)]
struct Letters {
    outgoing: Vec<Secret<u8>>,
    incoming: Bytes,
}

impl Mailbox {
    pub(super) fn post(&self, part: Secret<u8>) {
        self.0.lock().outgoing.push(part);
    }

    /// Gives way to [`lockstep`], which comes back with the peer's parts.
    pub(super) async fn round(&self) {
        let mut waited = false;
        poll_fn(
            |_| if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
    }

    /// The peer's next part. It posted the same sizes, or the round would have failed.
    pub(super) fn take(&self, len: usize) -> Bytes {
        self.0.lock().incoming.split_to(len)
    }
}

/// Runs a server's circuits to their ends, on all threads if `bytes` of work are worth it. The peer
/// runs the same ones in the same order.
pub async fn lockstep<T: Send>(
    peer: &mut Link<'_>,
    message: &(impl Message + DeserializeOwned),
    compute: Compute,
    mut bytes: usize,
    circuits: impl IntoIterator<Item = (Mailbox, impl Future<Output = Result<T>> + Send)>,
) -> Result<Vec<T>> {
    let mut lanes: Vec<_> =
        circuits.into_iter().map(|(mailbox, circuit)| (mailbox, Box::pin(circuit), None)).collect();
    let mut last_sent = None;
    loop {
        let running = lanes.iter_mut().filter(|(_, _, output)| output.is_none()).collect();
        compute.for_each(bytes, running, |(_, circuit, output)| {
            if let Poll::Ready(outcome) =
                circuit.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                *output = Some(outcome?);
            }
            Ok(())
        })?;
        if lanes.iter().all(|(_, _, output)| output.is_some()) {
            return Ok(lanes.into_iter().filter_map(|(_, _, output)| output).collect());
        }

        let posted: Vec<_> = lanes
            .iter()
            .map(|(mailbox, ..)| std::mem::take(&mut *mailbox.0.lock()).outgoing)
            .collect();
        let sizes: Vec<usize> =
            posted.iter().map(|parts| parts.iter().map(|part| part.len()).sum()).collect();
        let mut own = Secret::zeroed(sizes.iter().sum());
        let mut rest = &mut *own;
        for part in posted.into_iter().flatten() {
            copy(rest.split_off_mut(..part.len()).expect("they were measured"), &part);
        }
        // The work in a round goes with its traffic.
        let before = last_sent.replace(own.len().max(1)).unwrap_or(own.len().max(1));
        bytes = (bytes as u128 * own.len().max(1) as u128 / before as u128) as usize;

        let mut theirs = peer.exchange(message, own.into()).await?;
        for ((mailbox, ..), size) in lanes.iter().zip(sizes) {
            mailbox.0.lock().incoming = theirs.split_to(size);
        }
    }
}

/// Runs one of the dealer's circuits.
pub fn straight_through<T>(circuit: impl Future<Output = T>) -> T {
    match pin!(circuit).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("the dealer's gates have no rounds"),
    }
}
