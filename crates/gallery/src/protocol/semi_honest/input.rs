//! From what a client sent to this server's additive share of vectors that are known to be valid.
//!
//! This is where the servers check a probe's or a template's norm, or that its entries are bits: the
//! [`Witness`] states what must hold, and [`veilmatch_sharing::proof`] proves it. B proves and A
//! verifies. The proof travels beside B's hello, and A sends nothing more unless it holds, so the check
//! takes no round of its own.
//!
//! Nothing else makes the [`Additive`] share that an enrolment or a search computes on:
//!
//! ```
//! # use veilmatch_gallery::protocol::{dealt, search::InputShare, semi_honest::Additive};
//! # use veilmatch_gallery::session::Agreed;
//! async fn enroll(session: &mut Agreed<'_>, share: InputShare) -> Option<impl Sized> {
//!     let share = Additive::verified(session, share, 1).await.ok()?;
//!     dealt::enroll::<u32>(session, share, 1).await.ok()
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use veilmatch_gallery::protocol::{dealt, search::InputShare};
//! # use veilmatch_gallery::session::Agreed;
//! async fn enroll(session: &mut Agreed<'_>, share: InputShare) -> Option<impl Sized> {
//!     dealt::enroll::<u32>(session, share, 1).await.ok()
//! }
//! ```

use veilmatch_base::{Result, Secret, bail};
use veilmatch_kernels::Word;
use veilmatch_sharing::proof::{Provable, seeded_share};
use veilmatch_sharing::{Shape, Side, Witness, share};

use crate::messages::Proof;
use crate::protocol::search::InputShare;
use crate::session::Agreed;

/// A share of all entries of some valid vectors, and then of their squared norms.
pub struct Additive<W: Word>(Secret<W>);

impl<W: Word> Additive<W> {
    /// Verifies the input proof of `count` vectors with the peer.
    pub async fn verified(
        session: &mut Agreed<'_>,
        share: InputShare,
        count: usize,
    ) -> Result<Self> {
        let (backend, spec) = (session.compute.backend, session.spec);
        let (witness, width, challenge) =
            (Witness::of(spec), Shape::of(spec).width(), session.challenge());
        let (statement, len) = (witness.statement(), witness.entries());
        let mut words = Secret::<W>::zeroed(count * (width + 1));
        let (entries, norms) = words.split_at_mut(count * width);
        let vectors = entries.chunks_mut(width).zip(norms).enumerate();

        match (session.side, share) {
            (Side::A, InputShare::Seed(seed)) => {
                let (Proof, proof) =
                    session.peer.receive_with(Provable::proof_bytes(len, count)).await?;
                if let Some(index) = statement.refute(backend, &seed, &challenge, &proof) {
                    let refusal = witness.refusal(index);
                    session.peer.send(&refusal).await.ok();
                    return Err(refusal);
                }
                for (index, (entries, norm)) in vectors {
                    *norm = witness.words(&seeded_share(backend, &seed, index, len), true, entries);
                }
            }
            (Side::B, InputShare::Words(bytes)) => {
                let shares = Provable::parse(&bytes, len, count)?;
                session.challenger.record(&session.request, &challenge)?;
                let proof = statement.prove(backend, &shares, &challenge);
                session.peer.send_with(&Proof, proof.into()).await?;
                for (index, (entries, norm)) in vectors {
                    *norm = witness.words(shares.share(index), false, entries);
                }
                words.iter_mut().for_each(|word| *word = W::default().minus(*word));
            }
            _ => return Err(InputShare::misdirected()),
        }
        Ok(Self(words))
    }

    /// Takes the word of a client that may import templates.
    pub fn trusted(session: &Agreed, share: InputShare, count: usize) -> Result<Self> {
        let len = count * (Shape::of(session.spec).width() + 1);
        Ok(Self(match share {
            InputShare::Seed(seed) => share::from_seed(session.compute.backend, &seed, len),
            InputShare::Words(bytes) if bytes.len() == len * W::BYTES => Secret::from_bytes(&bytes),
            _ => bail!(Protocol, "this is no share of {len} words"),
        }))
    }

    pub fn into_words(self) -> Secret<W> {
        self.0
    }
}
