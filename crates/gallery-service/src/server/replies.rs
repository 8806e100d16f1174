//! Recent replies, so that a request which is sent again gets the very same answer.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use veilmatch_base::codec::Digest;
use veilmatch_base::{Nonce, Result, ensure};

use crate::ledger::{self, RETRY_SECONDS};

const MAX_REPLIES: usize = 2048;
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Reply {
    pub request: Nonce,
    /// The hash of the caller and the body.
    pub content: Digest,
    pub run: Nonce,
    pub body: Bytes,
    pub time: Instant,
}

#[derive(Default)]
pub struct Replies {
    kept: Mutex<(VecDeque<Reply>, usize)>,
    running: Arc<Mutex<HashSet<Nonce>>>,
}

/// The one handler of a request id.
pub struct Running(Arc<Mutex<HashSet<Nonce>>>, Nonce);

impl Replies {
    /// Claims a request id, and gives the reply that it had before.
    pub fn start(&self, request: Nonce, content: Digest) -> Result<(Running, Option<Reply>)> {
        ensure!(
            self.running.lock().insert(request),
            Busy,
            "this request is still running; try again shortly"
        );
        let running = Running(self.running.clone(), request);
        let fresh = |reply: &&Reply| {
            reply.request == request && reply.time.elapsed().as_secs() < RETRY_SECONDS as u64
        };
        match self.kept.lock().0.iter().rfind(fresh) {
            Some(reply) if reply.content != content => Err(ledger::conflict()),
            reply => Ok((running, reply.cloned())),
        }
    }

    pub fn keep(&self, reply: Reply) {
        let (kept, bytes) = &mut *self.kept.lock();
        *bytes += reply.body.len();
        kept.push_back(reply);
        while (kept.len() > MAX_REPLIES || *bytes > MAX_BYTES)
            && let Some(oldest) = kept.pop_front()
        {
            *bytes -= oldest.body.len();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
