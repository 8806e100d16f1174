//! Living with `fork`, which copies one-time material, open locks and half-done work into a second
//! process. The handlers here use atomics alone, as little else is allowed in one.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::time::Duration;

static FORKS: AtomicU64 = AtomicU64::new(0);
/// Threads that are about to fork, and threads that must not be forked beside.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static GUARDS: AtomicUsize = AtomicUsize::new(0);
/// The descriptors of the [`Uninherited`] files, and -1 in the free places.
static DESCRIPTORS: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; 1024];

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
        watch();
        Self { id: std::process::id(), forks: FORKS.load(SeqCst) }
    }

    /// False in a forked copy.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// Makes any `fork` wait until this is dropped. A thread holds one at a time.
pub struct NoFork(());

impl NoFork {
    /// Waits for a fork that has begun.
    pub fn enter() -> Self {
        watch();
        loop {
            GUARDS.fetch_add(1, SeqCst);
            if FORKING.load(SeqCst) == 0 {
                return Self(());
            }
            GUARDS.fetch_sub(1, SeqCst);
            wait_for_zero(&FORKING);
        }
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, SeqCst);
    }
}

/// A file that is closed in a forked child, which would otherwise keep a lock on it alive after
/// its holder has died. The child must do nothing with its copy but drop it.
pub struct Uninherited {
    file: ManuallyDrop<File>,
    /// None if there was no room, and then the child does inherit it.
    place: Option<&'static AtomicI32>,
    process: Process,
}

impl Uninherited {
    /// Keeps the file that `open` returns.
    pub fn open<E>(open: impl FnOnce() -> Result<File, E>) -> Result<Self, E> {
        let _no_fork = NoFork::enter();
        let file = ManuallyDrop::new(open()?);
        let claim = |place: &&AtomicI32| {
            place.compare_exchange(-1, file.as_raw_fd(), SeqCst, SeqCst).is_ok()
        };
        Ok(Self { place: DESCRIPTORS.iter().find(claim), file, process: Process::current() })
    }
}

impl Deref for Uninherited {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        if self.process.is_current() {
            // Closing may not do: a child that is about to `exec` runs no handler, and has it open.
            self.file.unlock().ok();
            self.place.inspect(|place| place.store(-1, SeqCst));
            // SAFETY: the file is dropped here alone.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

fn watch() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        wait_for_zero(&GUARDS);
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, SeqCst);
        FORKING.store(0, SeqCst);
        GUARDS.store(0, SeqCst);
        for descriptor in
            DESCRIPTORS.iter().map(|place| place.swap(-1, SeqCst)).filter(|&fd| fd >= 0)
        {
            // SAFETY: its `Uninherited` neither uses nor closes it in another process.
            unsafe { libc::close(descriptor) };
        }
    }
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        // SAFETY: the handlers take no lock and allocate nothing.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert_eq!(status, 0, "no memory for a fork handler");
    });
}

fn wait_for_zero(count: &AtomicUsize) {
    while count.load(SeqCst) != 0 {
        std::thread::sleep(Duration::from_micros(100));
    }
}
