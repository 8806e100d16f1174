//! The parties of all three modes as TLS servers, with their files and the clients that call them.
//! [`gate`] and [`login`] have those modes; what all share, and the gallery's own, is beside them.
//!
//! A gallery's client sends each request to both servers over HTTPS. For each, server B opens a link
//! to server A, and both open one to the dealer if they need it; a link is one HTTP/2 stream. The
//! protocol that runs on those links is that of an embedded gallery.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod admin;
mod admission;
mod api;
mod audit;
mod clock;
mod cluster;
#[allow(missing_docs)]
mod config;
mod credential;
#[allow(missing_docs)]
mod deployment;
mod dialer;
pub mod direct;
mod endpoint;
#[allow(missing_docs)]
mod file_kind;
pub mod gate;
mod host;
mod id_hash;
mod keyfile;
mod ledger;
mod listener;
mod lockout;
pub mod login;
#[allow(missing_docs)]
mod remote;
mod sealer;
mod server;
mod sqlite;
#[allow(missing_docs)]
mod text;
#[allow(missing_docs)]
mod tls;
#[allow(missing_docs)]
mod wire;

pub use admin::parties::deploy;
pub use audit::{AuditEntries, AuditEntry};
pub use cluster::Worker;
pub use config::Role;
pub use credential::{Credential, Permission};
pub use file_kind::FileKind;
pub use remote::Remote;
pub use sealer::Sealer;
pub use server::{serve, serve_with_python};

/// The parsers that no public call reaches without a socket, for fuzzing. It is no part of the interface,
/// so their modules need not document every item.
#[doc(hidden)]
pub mod insider {
    pub use crate::config::Config;
    pub use crate::deployment::{Address, Card, Deployment};
    pub use crate::gate::net::Desk;
    pub use crate::gate::office::{Ask, Order, Redeem, Redeemed, Refresh, Refreshed};
    pub use crate::remote::ClientFile;
    pub use crate::text::{read_toml, to_toml};
    pub use crate::tls::Identity;
    pub use crate::wire::{Outgoing, decode, encode, parse_nonce, receive};
}
