//! Login mode as a service: one server with its store, and the calls that a device makes to it.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `descriptor`, `settings`, `token` | its public `login.card`, its `config.toml`, and its JSON Web Tokens |
//! | `schema`, `store`, `sessions` | what it keeps in SQLite, and its nonces in memory |
//! | `server`, `routes` | the server, whatever carries its messages, and over HTTPS |
//! | `client` | the device's key file and its calls |
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod client;
mod descriptor;
mod routes;
mod schema;
mod server;
mod sessions;
mod settings;
mod store;
mod token;

pub use client::{Outcome, Reach, Remote, enroll, enroll_directly, login, open_key, save_key};
pub use routes::serve;
pub use server::Server;
pub use settings::Settings;
pub use store::Person;
