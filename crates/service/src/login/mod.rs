//! Login mode as a service: one server with its store, and the calls that a device makes to it.

mod card;
mod client;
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
