//! The dealer (figure 4), who learns the sizes of what it deals and sees nothing else.
//!
//! Each party gets a fresh seed, which stands for all that it is dealt. Only the last party's share
//! of a product has to be sent.

use bytes::Bytes;
use veilmatch_base::{
    Channel, Compute, Cost, ErrorKind, Link, Meter, Phase, Result, Seed, bail, ensure,
};
use veilmatch_kernels::Word;

use crate::links::{from_dealer, party_left};
use crate::order::{Delivery, Order, Wanted, expand};
use crate::{Factors, Matrix, Source, signs};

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
        4 => correction::<u32>(order.wanted, &seeds)?,
        8 => correction::<u64>(order.wanted, &seeds)?,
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

fn correction<W: Word>(wanted: Wanted, seeds: &[Seed]) -> Result<Bytes> {
    let compute = Compute::current()?;
    let (shape, factors) = match (wanted, seeds) {
        (Wanted::Signs { count, bits }, [a, b]) => {
            return signs::deal::<W>(compute.backend, [a, b], count, bits);
        }
        (Wanted::Triple(shape, factors @ Factors::Shared), _)
        | (Wanted::Triple(shape, factors), [_, _]) => (shape, factors),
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
