//! The gallery: templates split between two servers, searched without either seeing them.
//!
//! This is Funshade (Ibarrondo, Chabanne and Önen, PETS 2023), protocols 3 to 6, repaired;
//! `docs/protocol.md` gives each departure and its reason. In the paper's letters:
//!
//! | Paper | Here |
//! |---|---|
//! | `P0`, `P1` | [`Server`] A and B |
//! | `R_setup` | [`Dealer`] |
//! | `R_in`, `R_res` | [`Client`] |
//! | `x`, `y` | probe, template |
//! | `delta_x`, `delta_y` | probe mask, template mask; the two servers' differ by the *skew* |
//! | `f_local` | the squared norm |
//! | `theta` | threshold |
//!
//! Nothing here does I/O. A [`Transport`] carries the messages and a [`Store`] keeps the shares.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod carpool;
mod circuit;
mod client;
mod dealer;
mod guarded;
mod layout;
mod messages;
mod note;
mod owners;
mod query;
mod record;
mod server;
mod setup;
mod shape;
mod shard;
mod shards;
mod shelf;
mod storage;
mod sweep;
mod witness;

pub use client::{
    Access, Client, Costs, Enrollment, Identified, Summary, Transport, Verified, split_probe,
};
pub use dealer::{Dealer, DealerKey};
pub use layout::Run;
pub use messages::{Existing, Known, Operation};
pub use note::NoteKey;
pub use query::{Network, Query, Reveal};
pub use record::{record_bytes, share_bytes};
pub use server::{Incoming, Server, ServerKey, Verdict};
pub use setup::Setup;
pub use shard::Shard;
pub use shards::Workers;
pub use shelf::Shelf;
pub use storage::{Change, Reading, Records, Standing, State, Store};
pub use veilmatch_mpc::Side;
pub use veilmatch_mpc::gates::Comparison;

/// What a test needs to play a party that cheats. It is no part of the interface.
#[doc(hidden)]
pub mod insider {
    pub use crate::client::{Shares, split, split_trusted};
    pub use crate::record::RecordFormat;
    pub use crate::witness::Witness;
}
