//! Limits on the requests in a party at once. No one caller may fill more than half the room.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use veilmatch_base::{Result, ensure, err};

/// The bytes of all requests in memory at once.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Admission {
    /// What refusals call the server.
    party: String,
    stopping: AtomicBool,
    capacity: usize,
    all: Room,
    /// Only known callers get this far, which limits the map.
    by_caller: Mutex<HashMap<String, Room>>,
}

/// Permits for requests, and for their bytes.
struct Room([Arc<Semaphore>; 2]);

/// A request's place, which is free again when all clones are dropped.
#[derive(Clone)]
pub struct Admitted {
    _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

impl Admission {
    pub fn new(party: String, capacity: usize) -> Self {
        let all = Room::new(capacity, MAX_BUFFERED_BYTES);
        Self { party, stopping: false.into(), capacity, all, by_caller: Mutex::default() }
    }

    /// Room for one more request of this size, if there is any now. Parties have no `client` name.
    pub fn admit(&self, client: Option<&str>, bytes: usize) -> Result<Admitted> {
        self.expect_open()?;
        let full = || err!(Busy, "{} is overloaded; try again shortly", self.party);
        let mut permits = Vec::from(self.all.take(bytes).ok_or_else(full)?);
        if let Some(client) = client {
            let half = || Room::new(self.capacity.div_ceil(2), MAX_BUFFERED_BYTES / 2);
            let own = self.by_caller.lock().entry(client.into()).or_insert_with(half).take(bytes);
            permits.extend(own.ok_or_else(full)?);
        }
        Ok(Admitted { _permits: Arc::new(permits) })
    }

    pub fn in_flight(&self) -> usize {
        self.capacity - self.all.0[0].available_permits()
    }

    /// Fails once [`Self::drain`] has begun.
    pub fn expect_open(&self) -> Result<()> {
        ensure!(
            !self.stopping.load(Ordering::Relaxed),
            Unavailable,
            "{} is shutting down",
            self.party
        );
        Ok(())
    }

    /// Refuses new requests, and waits for those that were admitted.
    pub async fn drain(&self) {
        tracing::info!("stopping");
        self.stopping.store(true, Ordering::Relaxed);

        let idle = self.all.0[0].acquire_many(self.capacity as u32);
        let finished = tokio::time::timeout(SHUTDOWN_TIMEOUT, idle).await.is_ok();
        // The last replies have yet to reach their sockets.
        tokio::time::sleep(Duration::from_millis(100)).await;
        tracing::info!(finished, "stopped");
    }
}

impl Room {
    fn new(requests: usize, bytes: usize) -> Self {
        Self([requests, bytes].map(|permits| Arc::new(Semaphore::new(permits))))
    }

    fn take(&self, bytes: usize) -> Option<[OwnedSemaphorePermit; 2]> {
        let take = |index: usize, count| self.0[index].clone().try_acquire_many_owned(count).ok();
        Some([take(0, 1)?, take(1, bytes as u32)?])
    }
}

impl Admitted {
    /// Keeps the place until `reply` has been sent, so that replies which nobody reads cannot pile up.
    pub fn until_sent(self, reply: Bytes) -> Bytes {
        struct Holding {
            reply: Bytes,
            _place: Admitted,
        }
        impl AsRef<[u8]> for Holding {
            fn as_ref(&self) -> &[u8] {
                &self.reply
            }
        }
        Bytes::from_owner(Holding { reply, _place: self })
    }
}
