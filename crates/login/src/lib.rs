//! Login mode: one server stores an encrypted template, and the person's device holds the key.
//!
//! This is the protocol of Al-Mannai, Bentafat, Bakiras and Schneider, *Secure Biometric
//! Verification in the Presence of Malicious Adversaries*, repaired. `docs/protocol/login.md`
//! states it, argues its security and lists the departures; each module maps its names to it.
//!
//! Nothing here does I/O or keeps state between logins. Nonces, lockout and invitations are the duty
//! of whoever drives a [`Verifier`].
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod cipher;
mod commit;
pub mod curve;
mod device;
mod floor;
pub mod proof;
mod realm;
mod scheme;
pub mod table;
pub mod target;
mod verifier;
pub mod wire;
pub mod witness;

pub use device::{Carrier, Key, Login, Secrets};
pub use floor::pairing_floor;
pub use realm::{MAX_DIM, Norms, Realm};
pub use scheme::Scheme;
pub use verifier::{Authentic, Pending, Record, Verifier};
