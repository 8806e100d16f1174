//! A server's view of one request, and the agreement with its peer that precedes all else.

use std::cell::Cell;
use std::cmp::Ordering;

use bytemuck::Pod;
use bytes::Bytes;
use serde::Serialize;
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Compute, Cost, Link, Meter, Nonce, Result, Secret, bail, ensure};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::{Seed, Side, share};

use veilmatch_template::Spec;

use super::Verdict;
use crate::Standing;
use crate::messages::{Hello, Terms};
use crate::note::Note;
use crate::setup::Rule;
use crate::storage::check_agreement;

pub struct Session<'a> {
    pub side: Side,
    pub compute: Compute,
    /// The hash of the operation, which the peer must have been asked for too.
    pub request: Digest,
    /// The hash of what it has read from the catalogue, on which the peer must agree.
    pub catalogue: Digest,
    pub standing: Standing,
    pub rule: Rule,
    /// The spec under that rule.
    pub spec: &'a Spec,
    /// A's and B's parts of the challenge. The peer's comes with its hello.
    pub coins: [Digest; 2],
    /// The same for the seed of [`Self::pads`].
    pub salts: [Nonce; 2],
    /// The client's note for the dealer, and what it is bound to.
    pub note: Option<(Note, Digest)>,
    pub peer: Link<'a>,
    pub dealer: Link<'a>,
    pub meter: &'a Meter,
    /// What this server spent on the prepared searches that the request uses up.
    pub earlier_cost: Cost,
    pub dealer_cost: Cost,
    pub verdict: &'a Cell<Verdict>,
}

/// Words as they arrive: A's as a seed, and B's in full.
pub struct Share {
    pub seed: Option<Seed>,
    pub body: Bytes,
}

impl Share {
    pub fn words<W: Word>(self, backend: Backend, len: usize) -> Result<Secret<W>> {
        match self.seed {
            Some(seed) if self.body.is_empty() => Ok(share::from_seed(backend, &seed, len)),
            None if self.body.len() == len * W::BYTES => Ok(Secret::from_bytes(&self.body)),
            _ => bail!(Protocol, "a share of {len} words has {} bytes", self.body.len()),
        }
    }
}

impl Session<'_> {
    /// Fails unless the peer has the same request and the same committed state.
    pub async fn agree(&mut self) -> Result<()> {
        self.agree_on_rows(Digest::default()).await
    }

    /// The same, and on the rows to read.
    pub async fn agree_on_rows(&mut self, layout: Digest) -> Result<()> {
        self.agree_on_terms(layout, |_| Terms::default()).await.map(drop)
    }

    /// The same, and on the terms of a search, which it returns. See [`Self::greet`] for `terms`.
    pub async fn agree_on_terms(
        &mut self,
        layout: Digest,
        terms: impl FnOnce(&Terms) -> Terms,
    ) -> Result<Terms> {
        self.include(&layout);
        let hello = self.greet(terms).await?;
        ensure!(
            self.standing.committed == hello.standing.committed,
            Unsettled,
            "a change to the gallery was cut short; try again to have it finished"
        );
        check_agreement(hello.catalogue == self.catalogue)?;
        Ok(hello.terms)
    }

    /// What the client could not foresee, even with one server's help.
    pub fn challenge(&self) -> Digest {
        digest("veilmatch gallery challenge", &self.coins)
    }

    /// What both servers, and nobody else, know in this run. A share of a result must leave under
    /// these: bare, it follows from the score and from what was dealt, so whoever has both the share
    /// and the dealer's seeds could test guesses of the score.
    pub fn pads<T: Pod>(&self, len: usize) -> Secret<T> {
        let key = digest("veilmatch gallery result pads", &self.salts);
        Seed::derive(&key, &[]).expand(self.compute.backend, 0, len)
    }

    /// Adds something from the catalogue to what the peer must agree on.
    pub fn include(&mut self, fact: &impl Serialize) {
        self.catalogue = digest("veilmatch gallery catalogue", &(self.catalogue, fact));
    }

    /// Exchanges hellos, and fails unless the two standings are at most one unfinished change
    /// apart. `terms` gives this server's; on B it is shown A's. Returns the peer's hello with B's
    /// terms.
    pub async fn greet(&mut self, terms: impl FnOnce(&Terms) -> Terms) -> Result<Hello> {
        let (request, standing, catalogue) = (self.request, self.standing, self.catalogue);
        let (salt, coin) = (self.salts[self.side as usize], self.coins[self.side as usize]);
        let hello = |terms| Hello { request, standing, catalogue, terms, salt, coin };
        let theirs = match self.side {
            Side::A => {
                self.peer.send(&hello(terms(&Terms::default()))).await?;
                self.peer.receive::<Hello>().await?
            }
            Side::B => {
                let theirs = self.peer.receive::<Hello>().await?;
                let own = hello(terms(&theirs.terms));
                self.peer.send(&own).await?;
                Hello { terms: own.terms, ..theirs }
            }
        };
        ensure!(theirs.request == request, Protocol, "the servers were sent different requests");
        self.coins[1 - self.side as usize] = theirs.coin;
        self.salts[1 - self.side as usize] = theirs.salt;
        match self.side {
            Side::A => check_in_step(&standing, &theirs.standing)?,
            Side::B => check_in_step(&theirs.standing, &standing)?,
        }
        Ok(theirs)
    }
}

fn check_in_step(a: &Standing, b: &Standing) -> Result<()> {
    if a.committed == b.committed
        || a.prepared == Some(b.committed)
        || b.prepared == Some(a.committed)
    {
        return Ok(());
    }
    let (a, b) = (a.committed.version, b.committed.version);
    let cause = match a.cmp(&b) {
        Ordering::Less => "server A's folder is from an older backup",
        Ordering::Greater => "server B's folder is from an older backup",
        Ordering::Equal => "they have made different changes",
    };
    bail!(
        OutOfSync,
        "server A has version {a} of the gallery and server B version {b}: {cause}; restore a \
         newer backup of it, or restore both servers from backups of the same version"
    );
}
