//! The dealer (figure 4), who learns the sizes of what it deals and sees nothing else.
//!
//! Each party gets a fresh seed, which stands for all that it is dealt. Only the last party's share
//! of a product has to be sent.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{
    Channel, Compute, Cost, ErrorKind, Link, Message, Meter, Phase, Result, Seed, bail, ensure,
};
use veilmatch_kernels::{Backend, Word};

use crate::talk::{Talk, from_dealer, left, party_left};
use crate::triple::Parts;
use crate::{Factors, Matrix, Shape, Source, signs};

/// What every party asks the dealer for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Order {
    name: Digest,
    parties: usize,
    word_bytes: usize,
    goods: Goods,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Goods {
    Triple(Shape, Factors),
    Signs { count: usize, bits: u32 },
}

impl Message for Order {
    const TAG: u8 = 221;
}

/// Its body is the last party's correction.
#[derive(Serialize, Deserialize)]
struct Delivery {
    order: Digest,
    seed: Seed,
}

impl Message for Delivery {
    const TAG: u8 = 222;
}

/// Serves one session, over a channel to each of its parties in their order, until they leave.
/// Returns what that cost.
pub async fn deal(parties: Vec<Channel>) -> Result<Cost> {
    Source::Dealer.check_parties(parties.len())?;
    let meter = Meter::start(Phase::Offline);
    loop {
        let link = |(party, channel)| from_dealer(party, channel, &meter);
        let mut links: Vec<_> = parties.iter().enumerate().map(link).collect();
        let order = match links[0].receive::<Order>().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(meter.take()),
            order => order,
        };
        if let Err(error) = fill(order, &mut links).await {
            for link in &mut links {
                link.send(&error).await.ok();
            }
            return Err(error);
        }
        // Each link has counted the round.
        meter.charge(|usage| usage.rounds -= links.len() as u64 - 1);
    }
}

async fn fill(first: Result<Order>, links: &mut [Link<'_>]) -> Result<()> {
    let order = first?;
    let (theirs, own) = (order.parties, links.len());
    ensure!(theirs == own, Protocol, "the dealer serves {own} parties, and they are {theirs}");
    for (party, link) in links.iter_mut().enumerate().skip(1) {
        let same = link.receive::<Order>().await.map_err(party_left(party))? == order;
        ensure!(same, Protocol, "parties 0 and {party} asked the dealer for different things");
    }
    let seeds: Vec<_> = links.iter().map(|_| Seed::fresh()).collect();
    let mut correction = match order.word_bytes {
        4 => correction::<u32>(order.goods, &seeds)?,
        8 => correction::<u64>(order.goods, &seeds)?,
        bytes => bail!(Protocol, "the dealer has no ring of {bytes} bytes"),
    };
    for (party, (link, seed)) in links.iter_mut().zip(seeds).enumerate().rev() {
        let delivery = Delivery { order: order.name, seed };
        link.send_with(&delivery, std::mem::take(&mut correction))
            .await
            .map_err(party_left(party))?;
    }
    Ok(())
}

fn correction<W: Word>(goods: Goods, seeds: &[Seed]) -> Result<Bytes> {
    let compute = Compute::current()?;
    let (shape, factors) = match (goods, seeds) {
        (Goods::Signs { count, bits }, [a, b]) => {
            return signs::deal::<W>(compute.backend, [a, b], count, bits);
        }
        (Goods::Triple(shape, factors @ Factors::Shared), _)
        | (Goods::Triple(shape, factors), [_, _]) => (shape, factors),
        _ => bail!(Protocol, "the dealer was asked for what needs two parties"),
    };
    shape.check::<W>()?;
    let mut left = Matrix::<W>::zeroed(shape.rows, shape.inner);
    let mut turned = Matrix::zeroed(shape.columns, shape.inner);
    let mut product = Matrix::zeroed(shape.rows, shape.columns);
    for (party, seed) in seeds.iter().enumerate() {
        let parts = expand(compute.backend, seed, shape, factors.held_by(party));
        parts.left.inspect(|mask| left.add(mask));
        parts.turned.inspect(|mask| turned.add(mask));
        product.subtract(&parts.product);
    }
    product.add_product(compute, &left, &turned)?;
    Ok(product.words.into())
}

fn expand<W: Word>(backend: Backend, seed: &Seed, shape: Shape, held: [bool; 2]) -> Parts<W> {
    let stream = |stream, size| Matrix::expand(backend, seed, stream, size);
    Parts {
        left: held[0].then(|| stream(0, (shape.rows, shape.inner))),
        turned: held[1].then(|| stream(1, (shape.columns, shape.inner))),
        product: stream(2, (shape.rows, shape.columns)),
    }
}

impl Talk<'_> {
    /// This party's seed for the `goods`, and the correction if it is the last.
    pub async fn order<W: Word>(&mut self, name: Digest, goods: Goods) -> Result<(Seed, Bytes)> {
        let order = Order { name, parties: self.peers.len() + 1, word_bytes: W::BYTES, goods };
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
        let (seed, correction) = self.order::<W>(name, Goods::Triple(shape, factors)).await?;
        let mut parts = expand(self.compute.backend, &seed, shape, factors.held_by(self.index));
        if self.index == self.peers.len() {
            let whole = correction.len() == parts.product.bytes().len();
            ensure!(whole, Protocol, "the dealer sent a product of another size");
            parts.product.add_bytes(&correction);
        }
        Ok(parts)
    }
}
