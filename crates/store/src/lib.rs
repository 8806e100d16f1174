//! What a gallery's parties keep on disk: a manifest each, and for a server its share segments and
//! catalogue. `docs/storage.md` gives the formats.

mod catalogue;
pub mod files;
mod manifest;
mod segments;
mod shares;
mod store;
mod tables;

pub use manifest::Manifest;
pub use store::LocalStore;
