//! Calls to servers from code that is not `async`, in a process that may fork.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::http::request;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use veilmatch_base::{Error, ErrorKind, Result};
use veilmatch_os::Process;

use crate::endpoint::Endpoint;

/// Gives each process connections of its own to the same servers.
pub struct Dialer<const N: usize> {
    pub endpoints: [Endpoint; N],
    connections: Mutex<Option<Arc<Connections<N>>>>,
}

/// One process's connections. The runtime has no thread: callers drive it.
pub struct Connections<const N: usize> {
    process: Process,
    live: Option<([Endpoint; N], Runtime)>,
}

impl<const N: usize> Dialer<N> {
    pub fn new(endpoints: [Endpoint; N]) -> Self {
        Self { endpoints, connections: Mutex::default() }
    }

    pub fn connections(&self) -> Result<Arc<Connections<N>>> {
        let mut slot = self.connections.lock();
        if let Some(connections) =
            slot.as_ref().filter(|connections| connections.process.is_current())
        {
            return Ok(connections.clone());
        }
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().map_err(|cause| {
                Error::new(ErrorKind::Storage, format!("cannot set up networking: {cause}"))
            })?;
        let live = Some((self.endpoints.clone(), runtime));
        Ok(slot.insert(Arc::new(Connections { process: Process::current(), live })).clone())
    }
}

impl<const N: usize> Connections<N> {
    pub fn parts(&self) -> &([Endpoint; N], Runtime) {
        self.live.as_ref().expect("they live until dropped")
    }
}

impl<const N: usize> Drop for Connections<N> {
    fn drop(&mut self) {
        match self.live.take() {
            Some((_, runtime)) if self.process.is_current() => runtime.shutdown_background(),
            // A forked child shares the sockets and their poller with its parent, and must not touch them.
            inherited => std::mem::forget(inherited),
        }
    }
}

/// One conversation with one server. Nobody answers that server's pings between calls, so a
/// connection is used only while it is fresh.
pub struct Line {
    dialer: Dialer<1>,
    dialled: Instant,
    fresh: Duration,
}

impl Line {
    pub fn new(endpoint: Endpoint, fresh: Duration) -> Self {
        Self { dialer: Dialer::new([endpoint]), dialled: Instant::now(), fresh }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.dialer.endpoints[0]
    }

    /// Sends a request once. There is no reply if none comes within `timeout`.
    pub fn fetch(
        &mut self,
        request: request::Builder,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Option<Vec<u8>>> {
        if self.dialled.elapsed() > self.fresh {
            *self = Self::new(self.endpoint().clone(), self.fresh);
        }
        let connections = self.dialer.connections()?;
        let ([endpoint], runtime) = connections.parts();
        let reply = endpoint.fetch(request, body.into());
        let reply = runtime.block_on(async { tokio::time::timeout(timeout, reply).await });
        Ok(reply.ok().transpose()?.map(Vec::from))
    }
}
