//! A server's view of one request, and the agreement with its peer that precedes all else.

use std::cell::Cell;
use std::cmp::Ordering;

use bytes::Bytes;
use veilmatch_base::codec::Digest;
use veilmatch_base::{Compute, Cost, Link, Meter, Nonce, Result, Secret, bail, ensure};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::{Seed, Side, share};

use super::Verdict;
use crate::Standing;
use crate::messages::Hello;
use crate::storage::check_agreement;

pub struct Session<'a> {
    pub side: Side,
    pub compute: Compute,
    /// The hash of the operation, which the peer must have been asked for too.
    pub request: Digest,
    pub standing: Standing,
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
        self.agree_on_search(Digest::default(), |_| Vec::new()).await.map(drop)
    }

    /// The same, and on the rows to search and the prepared searches to use, which it returns. See
    /// [`Self::greet`] for `take`.
    pub async fn agree_on_search(
        &mut self,
        layout: Digest,
        take: impl FnOnce(&[Nonce]) -> Vec<Nonce>,
    ) -> Result<Vec<Nonce>> {
        let hello = self.greet(layout, take).await?;
        ensure!(
            self.standing.committed == hello.standing.committed,
            Unsettled,
            "a change to the gallery was cut short; try again to have it finished"
        );
        check_agreement(hello.layout == layout)?;
        Ok(hello.tickets)
    }

    /// Exchanges hellos, and fails unless the two standings are at most one unfinished change
    /// apart. `take` gives this server's tickets; on B it is shown A's. Returns the peer's hello
    /// with B's tickets.
    pub async fn greet(
        &mut self,
        layout: Digest,
        take: impl FnOnce(&[Nonce]) -> Vec<Nonce>,
    ) -> Result<Hello> {
        let (request, standing) = (self.request, self.standing);
        let hello = |tickets| Hello { request, standing, layout, tickets };
        let theirs = match self.side {
            Side::A => {
                self.peer.send(&hello(take(&[]))).await?;
                self.peer.receive::<Hello>().await?
            }
            Side::B => {
                let theirs = self.peer.receive::<Hello>().await?;
                let own = hello(take(&theirs.tickets));
                self.peer.send(&own).await?;
                Hello { tickets: own.tickets, ..theirs }
            }
        };
        ensure!(theirs.request == request, Protocol, "the servers were sent different requests");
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
