//! What a party keeps on its own disk: private files that survive a power cut, and SQLite. It needs
//! Unix. Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`files`] | private files and folders, and atomic writes |
//! | [`text`], [`keyfile`] | the TOML and PEM files that operators handle, and binary key files |
//! | [`sqlite`] | connections, their errors, and migrations |
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod files;
pub mod keyfile;
pub mod sqlite;
pub mod text;

pub use files::At;
pub use keyfile::KeyFile;
