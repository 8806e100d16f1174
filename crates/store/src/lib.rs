//! What a gallery's parties keep: a manifest each, and for a server its shares and catalogue, in
//! files or in PostgreSQL. `docs/reference/storage.md` gives the formats.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod files;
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
