//! A party's order of correlated randomness from the dealer, and what a delivered seed stands for.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, Seed, ensure, tags};
use veilmatch_kernels::{Backend, Word};

use crate::links::{Links, left};
use crate::triple::Parts;
use crate::{Factors, Matrix, Shape};

/// What every party asks the dealer for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub name: Digest,
    pub parties: usize,
    pub word_bytes: usize,
    pub wanted: Wanted,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wanted {
    Triple(Shape, Factors),
    Signs { count: usize, bits: u32 },
}

/// Its body is the last party's correction.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub order: Digest,
    pub seed: Seed,
}

tags!(Order = 221, Delivery = 222);

pub fn expand<W: Word>(backend: Backend, seed: &Seed, shape: Shape, held: [bool; 2]) -> Parts<W> {
    let stream = |stream, size| Matrix::expand(backend, seed, stream, size);
    Parts {
        left: held[0].then(|| stream(0, (shape.rows, shape.inner))),
        turned: held[1].then(|| stream(1, (shape.columns, shape.inner))),
        product: stream(2, (shape.rows, shape.columns)),
    }
}

impl Links<'_> {
    /// This party's seed for what is `wanted`, and the correction if it is the last.
    pub async fn order<W: Word>(&mut self, name: Digest, wanted: Wanted) -> Result<(Seed, Bytes)> {
        let order = Order { name, parties: self.peers.len() + 1, word_bytes: W::BYTES, wanted };
        let mut dealer = self.dealer();
        // If the dealer has left it may have said why, which receiving shows.
        dealer.send(&order).await.ok();
        let (delivery, correction) =
            dealer.receive_any::<Delivery>().await.map_err(left("the dealer or a party".into()))?;
        ensure!(delivery.order == name, Protocol, "the dealer answered another order");
        Ok((delivery.seed, correction))
    }

    pub async fn dealt_triple<W: Word>(
        &mut self,
        name: Digest,
        shape: Shape,
        factors: Factors,
    ) -> Result<Parts<W>> {
        let (seed, correction) = self.order::<W>(name, Wanted::Triple(shape, factors)).await?;
        let mut parts = expand(self.compute.backend, &seed, shape, factors.held_by(self.index));
        if self.index == self.peers.len() {
            let whole = correction.len() == parts.product.bytes().len();
            ensure!(whole, Protocol, "the dealer sent a product of another size");
            parts.product.add_bytes(&correction);
        }
        Ok(parts)
    }
}
