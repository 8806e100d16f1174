//! The keys of the fixed-key hash.

use veilmatch_kernels::Backend;

/// Public AES keys, which both parties draw in the same order. The more blocks are hashed under one
/// key, the easier it is to hit any of them by guessing, so each serves a few thousand.
pub struct Keys {
    pub backend: Backend,
    pub last: u128,
}

impl Keys {
    pub fn next(&mut self) -> [u8; 16] {
        self.last = self.last.wrapping_add(1);
        self.last.to_le_bytes()
    }
}
