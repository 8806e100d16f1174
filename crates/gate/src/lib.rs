//! Gate mode: a terminal compares its probe with a template that stays, encrypted, on the person's
//! device. It is Game-Set-MATCH (Agrawal, Badrinarayanan, Mukherjee and Rindal, CCS 2020), with the
//! repairs that `docs/protocol/gate.md` lists.
//!
//! Nothing here does I/O or reads a clock. The [`Terminal`] asks through a [`Wire`], and the device's
//! [`Session`] answers. The provider's part is [`Issuer`], and [`Dealing`] if it garbles in advance.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod circuit;
mod credential;
mod device;
mod garbling;
pub mod messages;
pub mod packing;
pub mod paillier;
pub mod proof;
mod signing;
mod terminal;
mod terms;

pub use circuit::Dealing;
pub use credential::{Credential, Issuer, Pass, Standing};
pub use device::{Device, DeviceKeys, Session};
pub use messages::Wire;
pub use signing::{Signed, SigningKey, Statement};
pub use terminal::{Decision, Terminal, VISIT_SECONDS, Visit};
pub use terms::{DEFAULT_KEY_BITS, MAX_DIM, Protocol, Terms};
