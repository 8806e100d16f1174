//! Values as bytes: postcard, strictly.

use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Secret;

/// A BLAKE3 hash.
pub type Digest = [u8; 32];

/// `prefix`, then `value`, then `spare` zeros.
pub(crate) fn encode(prefix: &[u8], value: &impl Serialize, spare: usize) -> Secret<u8> {
    let len = postcard::serialize_with_flavor(value, Size::default()).expect("plain data encodes");
    let mut bytes = Secret::zeroed(prefix.len() + len + spare);
    bytes[..prefix.len()].copy_from_slice(prefix);
    postcard::to_slice(value, &mut bytes[prefix.len()..]).expect("the buffer has its size");
    bytes
}

/// The value that fills `bytes` exactly.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes)
        .ok()
        .filter(|(_, rest)| rest.is_empty())
        .map(|(value, _)| value)
}

/// The hash of a value. `purpose` keeps values of different meanings apart.
pub fn digest(purpose: &str, value: &impl Serialize) -> Digest {
    blake3::derive_key(purpose, &encode(&[], value, 0))
}
