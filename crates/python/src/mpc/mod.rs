//! Arithmetic on shares. Python picks the ring at run time, so its objects hide which it is.

pub mod network;
pub mod party;
pub mod values;

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use veilmatch::{Error, ErrorKind, Result};

use crate::convert::interrupted;

/// Between looks for a signal.
const TICK: Duration = Duration::from_millis(100);

/// A value in the ring of `u32` or of `u64`.
type InRing = Box<dyn Any + Send + Sync>;

/// Evaluates `$body` with `W` as the word of so many bits.
macro_rules! in_ring {
    ($bits:expr, $body:expr) => {
        if $bits == 32 {
            type W = u32;
            $body
        } else {
            type W = u64;
            $body
        }
    };
}
use in_ring;

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}

fn foreign(what: &str) -> Error {
    usage(format!("this {what} belongs to another session, in another ring"))
}

/// Runs `work` on this thread, until a signal handler raises or the party is `closed`.
fn wait<T>(work: impl Future<Output = Result<T>>, closed: impl Fn() -> bool) -> Result<T> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut work, mut looked) = (pin!(work), Instant::now());
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        thread::park_timeout(TICK);
        if looked.elapsed() >= TICK {
            if closed() || interrupted() {
                return Err(usage("this party was stopped"));
            }
            looked = Instant::now();
        }
    }
}
