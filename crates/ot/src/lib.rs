//! Oblivious transfer between two parties that follow the protocol, and products made with it.
//!
//! A session has one [`Sender`] and one [`Receiver`], and serves any number of calls, over any link
//! to the same peer. Each call needs its namesake on the other side, and first checks that both ask
//! for the same thing. A call that fails after that ends the session.
//!
//! All is built on *correlated transfers*. The sender has one secret *offset*, whose lowest bit is
//! set, and for each transfer a random block, whose lowest bit is clear. The receiver has that block
//! plus the offset times a random *choice*, which is therefore the lowest bit of its own block.
//!
//! This crate is internal to `veilmatch`, and any release may change it.

pub mod base;
mod extension;
mod ferret;
mod gilboa;
mod keys;
mod messages;
mod outer;
mod session;
mod tree;
mod triples;
mod vole;

use serde::Serialize;
use veilmatch_base::{Link, Result, Secret};
use veilmatch_kernels::{Backend, Word};

pub use crate::outer::Shape;
use crate::session::Session;
pub use crate::triples::{Planes, Term, Triples};

/// One party's end of a session.
pub struct End<const SENDS: bool>(Session);

/// The party that holds the offset.
pub type Sender = End<true>;
/// The party that holds the choices.
pub type Receiver = End<false>;

impl<const SENDS: bool> End<SENDS> {
    /// Runs the base transfers with a peer that starts the other end.
    pub async fn start(peer: &mut Link<'_>, backend: Backend) -> Result<Self> {
        Session::start(peer, backend, SENDS).await.map(Self)
    }

    /// This party's blocks of `count` correlated transfers. They are not hashed. Each of the
    /// receiver's has its choice as its lowest bit.
    pub async fn correlated(&mut self, peer: &mut Link<'_>, count: usize) -> Result<Secret<u128>> {
        self.0.correlated(peer, count).await
    }

    /// Adds to `sums` this party's share of the outer products of the receiver's `vectors` with the
    /// sender's. The traffic is that of 16.5 words for each entry of each product in the ring of
    /// 32 bits, and of 32.5 in that of 64.
    pub async fn outer_products<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        shape: Shape,
        vectors: &[W],
        sums: &mut [W],
    ) -> Result<()> {
        shape.expect(vectors, if SENDS { shape.columns } else { shape.rows }, sums)?;
        self.0.outer_products(peer, shape, vectors, sums).await
    }

    /// Begins a run of triples, which takes so many `transfers` in all. The peer gives an equal
    /// `plan`, which says what they are.
    pub async fn triples(
        &mut self,
        peer: &mut Link<'_>,
        plan: &impl Serialize,
        transfers: usize,
    ) -> Result<Triples<'_>> {
        Triples::begin(&mut self.0, peer, plan, transfers).await
    }
}

impl Sender {
    /// What the receiver's block differs by where its choice is 1. A receiver that learns this can
    /// undo all that the session has hidden from it.
    pub fn offset(&self) -> u128 {
        self.0.offset().expect("a sender has one")
    }

    /// Adds to `sums` this party's share of the outer products of the vectors in `left` with random
    /// ones that the receiver is handed. The traffic hardly grows with the columns.
    pub async fn silent_outer_products<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        shape: Shape,
        left: &[W],
        sums: &mut [W],
    ) -> Result<()> {
        shape.expect(left, shape.rows, sums)?;
        self.0.silent_outer_products(peer, shape, left, sums).await.map(drop)
    }
}

impl Receiver {
    /// The other side of [`Sender::silent_outer_products`]. Returns the right vectors.
    pub async fn silent_outer_products<W: Word>(
        &mut self,
        peer: &mut Link<'_>,
        shape: Shape,
        sums: &mut [W],
    ) -> Result<Secret<W>> {
        shape.expect(&[], 0, sums)?;
        self.0.silent_outer_products(peer, shape, &[], sums).await
    }
}

/// `range` in pieces of `len`.
fn pieces(
    range: std::ops::Range<usize>,
    len: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> + Clone {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}
