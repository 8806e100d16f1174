//! Circuits for two servers and a dealer, on additive shares.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod conditional;
pub mod gates;
mod sign;

pub use sign::SignGate;
