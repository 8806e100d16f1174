//! What a gallery's parties keep: a manifest each, and for a server its shares and catalogue, in
//! files or in PostgreSQL. `docs/reference/storage.md` gives the formats.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `manifest`, `v1` | whose folder this is, and the catalogue's notes as they are stored |
//! | `tables`, `spelling`, `shares`, `transfer` | what a catalogue and shares are, whatever holds them |
//! | `sqlite`, `segments`, `postgres` | the engines that hold them |
//! | `store` | the order of writes that survives a crash |
//! | `folder`, `home` | a store as a whole: making, copying and moving it |
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod folder;
mod home;
mod manifest;
mod postgres;
mod segments;
mod shares;
mod spelling;
mod sqlite;
mod store;
mod tables;
mod transfer;
mod v1;

pub use home::Home;
pub use manifest::Manifest;
pub use postgres::Database;
pub use store::ServerStore;
#[doc(hidden)]
pub use v1::Noted;
