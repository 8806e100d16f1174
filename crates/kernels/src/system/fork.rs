//! Noticing a `fork`, which copies one-time material into a second process.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process in which a value was made. It differs from that of every descendant.
///
/// The id alone can repeat, after it wraps or in a new namespace; the count of forks alone
/// misses a raw `clone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    id: u32,
    forks: u64,
}

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handler only increments an atomic, which is allowed after a fork.
            let status = unsafe { libc::pthread_atfork(None, None, Some(count)) };
            assert_eq!(status, 0, "no memory for a fork handler");
        });
        Self { id: std::process::id(), forks: FORKS.load(Ordering::Relaxed) }
    }

    /// False in a forked copy.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}
