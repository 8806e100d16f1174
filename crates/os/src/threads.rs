//! Work on all cores, charged to the thread that asked for it.
//!
//! Threads live for one call. A pool would not survive a `fork`, and the time that its idle
//! workers spin would belong to no party.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;
use std::{panic, thread};

thread_local!(static DELEGATED: Cell<Duration> = const { Cell::new(Duration::ZERO) });

/// The CPU time of this thread, and of all that [`for_each`] has started for it. It stays
/// zero on any system but Unix.
pub fn cpu_time() -> Duration {
    #[cfg(unix)]
    let own = {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    #[cfg(not(unix))]
    let own = Duration::ZERO;
    own + DELEGATED.get()
}

/// Does every job, on this thread and up to `threads - 1` more, and stops early at an error.
pub fn for_each<J: Send, E: Send>(
    threads: usize,
    jobs: Vec<J>,
    work: impl Fn(J) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let helpers = threads.min(jobs.len()).saturating_sub(1);
    let queue = Mutex::new(jobs.into_iter());
    let lock = || queue.lock().expect("no job runs under the lock");
    let drain = || {
        let outcome = std::iter::from_fn(|| lock().next()).try_for_each(&work);
        lock().by_ref().for_each(drop);
        outcome
    };
    thread::scope(|scope| {
        // If the system refuses a thread, those that run take its share.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, || (drain(), cpu_time())).ok();
        let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
        helpers.into_iter().fold(drain(), |outcome, helper| {
            let (theirs, time) = helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            DELEGATED.set(DELEGATED.get() + time);
            outcome.and(theirs)
        })
    })
}
