//! Both ends of the links between the dealer and the servers.

use bytes::Bytes;
use veilmatch_base::{Compute, Link, Message, Meter, Nonce, Result, Seed, ensure};
use veilmatch_mpc::gates::{Comparison, Correlations};
use veilmatch_sharing::Side;

use crate::messages::{Corrections, DealerCost, Keys, Order, Randomness, Seeds};
use crate::protocol::search::Correlated;
use crate::session::Agreed;

/// The dealer's end, for one request.
pub struct Servers<'a> {
    pub links: [Link<'a>; 2],
    pub compute: Compute,
    pub meter: &'a Meter,
    /// Whether one has been caught cheating, which they must not come to know.
    pub caught: bool,
}

impl Servers<'_> {
    pub async fn send(&mut self, message: &impl Message, body: Bytes) -> Result<()> {
        self.links[0].send_with(message, body.clone()).await?;
        self.links[1].send_with(message, body).await
    }

    /// Sends each server the searches' tickets, and its own seeds.
    pub async fn send_seeds(&mut self, searches: &[(Nonce, [Seed; 2])]) -> Result<()> {
        for (side, link) in self.links.iter_mut().enumerate() {
            let own = searches.iter().map(|(ticket, seeds)| (*ticket, &seeds[side]));
            link.send(&Seeds(own.collect())).await?;
        }
        Ok(())
    }

    /// Sends what one circuit needs beside the seeds.
    pub async fn send_correlations(&mut self, way: Comparison, dealt: Correlations) -> Result<()> {
        if way == Comparison::OneRound {
            self.send(&Keys, dealt.keys).await?;
        }
        self.links[1].send_with(&Corrections, dealt.corrections).await
    }

    pub async fn send_cost(&mut self) -> Result<()> {
        self.send(&DealerCost(self.meter.take()), Bytes::new()).await
    }
}

/// Places this server's order. The peer must place the same.
pub async fn order(session: &mut Agreed<'_>, randomness: Randomness) -> Result<()> {
    let order = Order { setup: session.setup, rule: session.rule, randomness };
    session.dealer.send(&order).await
}

pub async fn receive_seeds(session: &mut Agreed<'_>, count: usize) -> Result<Vec<Correlated>> {
    let Seeds(seeds) = session.dealer.receive().await?;
    ensure!(seeds.len() == count, Protocol, "the dealer sent the wrong number of seeds");
    Ok(seeds.into_iter().map(|(ticket, seed)| Correlated::new(ticket, seed)).collect())
}

pub async fn receive_correlations(
    session: &mut Agreed<'_>,
    way: Comparison,
) -> Result<Correlations> {
    let mut dealt = Correlations::default();
    if way == Comparison::OneRound {
        dealt.keys = session.dealer.receive_any::<Keys>().await?.1;
    }
    if session.side == Side::B {
        dealt.corrections = session.dealer.receive_any::<Corrections>().await?.1;
    }
    Ok(dealt)
}
