//! What every mode and every party has in common: errors, ids, codecs, links, costs and settings.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod codec;
mod compute;
mod cost;
mod error;
pub mod format;
pub mod ids;
pub mod interrupt;
mod link;
pub mod memory;
mod names;
mod secret;
mod seed;
pub mod wire;

pub use async_channel::{Receiver, Sender};
pub use bytes::Bytes;
pub use compute::Compute;
pub use cost::{Cost, Meter, Phase, Usage};
pub use error::{Error, ErrorKind, Result};
pub use link::{Channel, Frame, Link, Party, Route};
pub use secret::{Nonce, Secret, fill_random, random};
pub use seed::Seed;
pub use wire::Message;
