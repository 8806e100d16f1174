//! Randomness from the operating system, and memory that is wiped after use.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Fresh bytes from the operating system. No generator is kept, so a `fork` has none to copy.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives no randomness");
    bytes
}

/// A public name that never repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Nonce(pub [u8; 16]);

impl Nonce {
    /// One that nobody has seen.
    pub fn fresh() -> Self {
        Self(random())
    }
}

/// Values that print nothing and are wiped when dropped. The length is fixed, so that no copy is
/// left behind by growing.
pub struct Secret<T: Pod>(Box<[T]>);

impl<T: Pod> Secret<T> {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        Self(vec![T::zeroed(); len].into())
    }

    /// A copy of the values in `bytes`, which need not be aligned.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut secret = Self::zeroed(bytes.len() / size_of::<T>());
        secret.bytes_mut().copy_from_slice(bytes);
        secret
    }

    /// The values as little-endian bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl<T: Pod> Deref for Secret<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for Secret<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Pod> AsRef<[u8]> for Secret<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod + Send> From<Secret<T>> for Bytes {
    fn from(secret: Secret<T>) -> Self {
        Self::from_owner(secret)
    }
}

impl<T: Pod> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl<T: Pod> Drop for Secret<T> {
    fn drop(&mut self) {
        // Many times faster than `zeroize`'s store for each element.
        self.bytes_mut().fill(0);
        zeroize::optimization_barrier(&*self.0);
    }
}
