//! Matrix arithmetic on additive shares, with the tensor triples of Wu, Liang, Lu and Ding,
//! "Efficient Secure Multiparty Computation for Multidimensional Arithmetics".
//!
//! Each party has a [`Session`], and all make the same calls in the same order. Parties are trusted
//! to follow the protocol. The paper's `u`, `v` and `W` are a [`Triple`]'s left mask, right mask and
//! product.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `matrix`, `share`, `triple` | the values, and what can be done with them alone |
//! | `source`, `links`, `order`, `session` | where triples come from, the messages, and one party |
//! | `generate`, `stock`, `multiply`, `signs` | making triples, and the products and comparisons |
//! | `dealer` | the dealer |
//!
//! This crate is internal to `veilmatch`, and any release may change it.

mod dealer;
mod generate;
mod links;
mod matrix;
mod multiply;
mod order;
mod session;
mod share;
mod signs;
mod source;
mod stock;
mod triple;

pub use dealer::deal;
pub use links::Seat;
pub use matrix::{MAX_MATRIX_BYTES, Matrix, Shape};
pub use session::Session;
pub use share::Share;
pub use source::{MAX_PARTIES, Source};
pub use stock::Stock;
pub use triple::{Factors, Triple};
