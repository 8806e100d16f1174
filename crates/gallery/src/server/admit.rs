//! From what a client sent to this server's additive share of vectors that are known to be valid.
//!
//! B proves and A verifies: see [`veilmatch_mpc::proof`]. The proof travels beside B's hello, and A
//! sends nothing more unless it holds, so the check takes no round of its own.

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, Secret, bail, random};
use veilmatch_kernels::Word;
use veilmatch_mpc::Side;
use veilmatch_mpc::proof::{Provable, seeded_share};
use zeroize::Zeroizing;

use super::Server;
use super::session::{Session, Share};
use crate::messages::Proof;
use crate::shape::Shape;
use crate::witness::Witness;

/// A server's own secret, from which it draws its part of each challenge.
#[derive(Serialize, Deserialize)]
pub struct ServerKey(Box<Zeroizing<[u8; 32]>>);

impl ServerKey {
    /// A key from the operating system.
    pub fn fresh() -> Self {
        Self(Box::new(random().into()))
    }

    /// Nobody else can foresee it. It is the same whenever the request is run again, even after a
    /// restart, because two proofs of one share would give that away.
    pub(super) fn coin(&self, request: &Digest) -> Digest {
        blake3::keyed_hash(&self.0, request).into()
    }
}

impl Server {
    /// All entries of `count` vectors, and then their squared norms. The servers have agreed.
    pub(super) async fn admit<W: Word>(
        &self,
        session: &mut Session<'_>,
        share: Share,
        count: usize,
    ) -> Result<Secret<W>> {
        let (backend, spec) = (session.compute.backend, session.spec);
        let (witness, width, challenge) =
            (Witness::of(spec), Shape::of(spec).width(), session.challenge());
        let (statement, len) = (witness.statement(), witness.entries());
        let mut words = Secret::<W>::zeroed(count * (width + 1));
        let (entries, norms) = words.split_at_mut(count * width);
        let vectors = entries.chunks_mut(width).zip(norms).enumerate();

        match (self.side, &share.seed) {
            (Side::A, Some(seed)) if share.body.is_empty() => {
                let (Proof, proof) =
                    session.peer.receive_with(Provable::proof_bytes(len, count)).await?;
                if let Some(index) = statement.refute(backend, seed, &challenge, &proof) {
                    let refusal = witness.refusal(index);
                    session.peer.send(&refusal).await.ok();
                    return Err(refusal);
                }
                for (index, (entries, norm)) in vectors {
                    *norm = witness.words(&seeded_share(backend, seed, index, len), true, entries);
                }
            }
            (Side::B, None) => {
                let shares = Provable::parse(&share.body, len, count)?;
                self.challenged.lock().note(&session.request, &challenge)?;
                session
                    .peer
                    .send_with(&Proof, statement.prove(backend, &shares, &challenge).into())
                    .await?;
                for (index, (entries, norm)) in vectors {
                    *norm = witness.words(shares.share(index), false, entries);
                }
                words.iter_mut().for_each(|word| *word = W::default().minus(*word));
            }
            _ => bail!(Protocol, "{} was not sent its own share", self.side.party()),
        }
        Ok(words)
    }
}
