//! Threads, clocks, memory and forks: what needs the operating system directly. Only Unix has all
//! of them, and each item says what it does elsewhere.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

#![allow(unsafe_code)]

#[cfg_attr(not(unix), path = "no_fork.rs")]
mod fork;
mod threads;

#[cfg(unix)]
pub use fork::Uninherited;
pub use fork::{NoFork, Process};
pub use threads::{cpu_time, for_each};

/// Has Linux start on what was written to the file, so that a later sync has less to wait for.
pub fn start_writeback(_file: &std::fs::File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory. The sync reports any error.
    unsafe {
        libc::sync_file_range(
            std::os::fd::AsRawFd::as_raw_fd(_file),
            0,
            0,
            libc::SYNC_FILE_RANGE_WRITE,
        )
    };
}

/// Gives the system the memory that the allocator holds free. glibc keeps what one thread has freed
/// from the others, so a process that frees gigabytes and takes them again can double in size.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The bytes of memory in this machine, or `u64::MAX` if it does not tell.
pub fn physical_memory() -> u64 {
    #[cfg(unix)]
    // SAFETY: `sysconf` has no preconditions.
    if let Ok(pages) = u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }) {
        return pages * rustix::param::page_size() as u64;
    }
    u64::MAX
}
