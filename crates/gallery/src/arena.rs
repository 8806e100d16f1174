//! Memory for the dealer's keys, which comes back when both servers are done with it: fresh pages
//! cost more than the keys in them. It needs no wiping, as keys mean nothing without the seeds.

use std::ops::Range;
use std::sync::mpsc;

use bytes::Bytes;
use veilmatch_base::{Error, ErrorKind, Result};
use veilmatch_kernels::system::Buffer;

const CACHE_LINE: usize = 64;

/// Hands out arenas, and reuses the ones that have been dropped.
pub struct Arenas {
    returns: mpsc::Sender<Buffer>,
    returned: mpsc::Receiver<Buffer>,
}

/// One buffer for the bodies of several messages, each starting on a cache line.
pub struct Arena {
    buffer: Buffer,
    parts: Vec<Range<usize>>,
    returns: mpsc::Sender<Buffer>,
}

impl Arenas {
    pub fn new() -> Self {
        let (returns, returned) = mpsc::channel();
        Self { returns, returned }
    }

    /// An arena with a part of each size. The parts hold anything until they are written.
    pub fn take(&self, sizes: impl Iterator<Item = usize>) -> Result<Arena> {
        let mut len = 0;
        let part = |size| {
            let start = len;
            len = usize::next_multiple_of(start + size, CACHE_LINE);
            start..start + size
        };
        let parts = sizes.map(part).collect();
        let reused = self.returned.try_iter().find(|buffer| buffer.len() >= len);
        let buffer = reused.map_or_else(|| Buffer::new(len), Ok).map_err(|cause| {
            Error::new(ErrorKind::Storage, format!("no memory for comparison keys: {cause}"))
        })?;
        Ok(Arena { buffer, parts, returns: self.returns.clone() })
    }
}

impl Arena {
    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let mut rest = &mut self.buffer[..];
        self.parts.iter().map(move |part| {
            let lines = rest.split_off_mut(..part.len().next_multiple_of(CACHE_LINE));
            &mut lines.expect("the buffer was sized for the parts")[..part.len()]
        })
    }

    pub fn into_parts(mut self) -> impl Iterator<Item = Bytes> {
        let parts = std::mem::take(&mut self.parts);
        let whole = Bytes::from_owner(self);
        parts.into_iter().map(move |part| whole.slice(part))
    }
}

impl AsRef<[u8]> for Arena {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // Once the order is filled nobody wants it back, and it is freed.
        self.returns.send(std::mem::take(&mut self.buffer)).ok();
    }
}
