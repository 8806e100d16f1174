//! Large buffers, on huge pages where the system has them.

use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes. Faulting in small pages would cost more than dealing the keys that fill them.
pub struct Buffer(Backing);

enum Backing {
    Heap(Vec<u8>),
    Mapped { map: MmapMut, start: usize, len: usize },
}

impl Buffer {
    /// Fails if the system has no memory to give.
    pub fn new(len: usize) -> io::Result<Self> {
        if len < HUGE_PAGE {
            return Ok(Self(Backing::Heap(vec![0; len])));
        }
        let map = MmapMut::map_anon(len + HUGE_PAGE)?;
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        // Only advice: where it is refused the buffer works all the same.
        #[cfg(target_os = "linux")]
        map.advise_range(memmap2::Advice::HugePage, start, len).ok();
        Ok(Self(Backing::Mapped { map, start, len }))
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self(Backing::Heap(Vec::new()))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Backing::Heap(bytes) => bytes,
            Backing::Mapped { map, start, len } => &map[*start..][..*len],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Backing::Heap(bytes) => bytes,
            Backing::Mapped { map, start, len } => &mut map[*start..][..*len],
        }
    }
}

/// The bytes of memory in this machine.
pub fn physical_memory() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).map_or(u64::MAX, |pages| pages * rustix::param::page_size() as u64)
}
