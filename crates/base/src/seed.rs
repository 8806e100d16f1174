//! Sixteen secret bytes that stand for any amount of randomness.

use std::fmt;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use veilmatch_kernels::Backend;
use zeroize::Zeroize;

use crate::{Result, Secret, ensure, random};

/// The key of the PRG, AES-128 in counter mode. It prints nothing, is not `Clone`, and is wiped when
/// dropped. It is boxed, so that moving it leaves no copy behind.
#[derive(Serialize, Deserialize)]
pub struct Seed(Box<[u8; 16]>);

impl Seed {
    /// A seed from the operating system.
    pub fn fresh() -> Self {
        Self(Box::new(random()))
    }

    /// The seed in a message that has no other encoding.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() == 16, Protocol, "a seed has 16 bytes, not {}", bytes.len());
        let mut seed = Self(Box::default());
        seed.0.copy_from_slice(bytes);
        Ok(seed)
    }

    /// Gives the seed up, for such a message.
    pub fn into_bytes(self) -> Secret<u8> {
        Secret::from_bytes(&*self.0)
    }

    /// The seed that `key` has for `label`.
    pub fn derive(key: &[u8; 32], label: &[u8]) -> Self {
        let mut seed = Self(Box::default());
        let mut hasher = zeroize::Zeroizing::new(blake3::Hasher::new_keyed(key));
        zeroize::Zeroizing::new(hasher.update(label).finalize_xof()).fill(&mut *seed.0);
        seed
    }

    /// The first `len` values of one stream. Different streams are independent.
    pub fn expand<T: Pod>(&self, backend: Backend, stream: u64, len: usize) -> Secret<T> {
        let mut values = Secret::zeroed(len);
        self.fill(backend, stream, 0, values.bytes_mut());
        values
    }

    /// Any part of one stream, from its 16-byte block `first_block`.
    pub fn fill(&self, backend: Backend, stream: u64, first_block: u64, out: &mut [u8]) {
        backend.prg(&self.0, stream, first_block, out);
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}
