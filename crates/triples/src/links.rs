//! One party's channels, its links during one operation, and the round with which every operation begins.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{
    Channel, Compute, Error, ErrorKind, Link, Meter, Nonce, Party, Result, Route, ensure, err,
};
use veilmatch_sharing::Side;

/// One party's channels. Whatever carries them must keep their frames intact and private.
pub struct Seat {
    /// The party's number, from 0.
    pub index: usize,
    /// To each other party, in the order of their numbers.
    pub peers: Vec<Channel>,
    /// To the dealer, if there is one.
    pub dealer: Option<Channel>,
}

impl Seat {
    /// Seats in this process for so many parties, and the channels of their dealer.
    pub fn joined(parties: usize) -> (Vec<Self>, Vec<Channel>) {
        let (mut seats, mut of_dealer) = (Vec::<Self>::new(), Vec::new());
        for index in 0..parties {
            let join = |earlier: &mut Self| {
                let (theirs, own) = Channel::pair();
                earlier.peers.push(theirs);
                own
            };
            let (peers, (own, theirs)) = (seats.iter_mut().map(join).collect(), Channel::pair());
            seats.push(Self { index, peers, dealer: Some(own) });
            of_dealer.push(theirs);
        }
        (seats, of_dealer)
    }
}

/// What a party is about to do.
#[derive(Serialize, Deserialize)]
struct Intent {
    task: String,
    /// The name of the shares and triples that it does it with.
    operands: Digest,
}

veilmatch_base::tags!(Intent = 220);

pub struct Links<'a> {
    pub index: usize,
    pub compute: Compute,
    pub meter: &'a Meter,
    /// The other parties, by their numbers.
    pub peers: Vec<(usize, Link<'a>)>,
    dealer: Option<&'a Channel>,
}

impl<'a> Links<'a> {
    /// The links for the operation with this number.
    pub fn new(seat: &'a Seat, step: u64, compute: Compute, meter: &'a Meter) -> Self {
        let index = seat.index;
        let others = (0..=seat.peers.len()).filter(|&other| other != index);
        let peers = others.zip(&seat.peers).map(|(other, channel)| {
            let side = if index < other { Side::A } else { Side::B };
            let request = nonce(&(step, index.min(other), index.max(other)));
            (other, link(Route::new(request, side.party(), side.peer()), channel, meter))
        });
        Self { index, compute, meter, peers: peers.collect(), dealer: seat.dealer.as_ref() }
    }

    /// The link to the dealer, for one order.
    pub fn dealer(&self) -> Link<'a> {
        let route = Route::new(nonce(&self.index), Party::ServerA, Party::Dealer);
        link(route, self.dealer.expect("the session began with one"), self.meter)
    }

    /// Sends each other party its `body`, and returns theirs, of the lengths that are `due`. Fails
    /// unless all are doing the same `task` with the same `operands`.
    pub async fn round(
        &mut self,
        task: &str,
        operands: Digest,
        mut body: impl FnMut(usize) -> Bytes,
        due: impl Fn(usize) -> usize,
    ) -> Result<Vec<Bytes>> {
        let (own, intent) = (self.index, Intent { task: task.into(), operands });
        for (other, link) in &mut self.peers {
            // One that has left may have said why, which receiving shows.
            link.send_with(&intent, body(*other)).await.ok();
        }
        let mut bodies = Vec::new();
        for (other, link) in &mut self.peers {
            let (theirs, body) = link.receive_any::<Intent>().await.map_err(party_left(*other))?;
            ensure!(
                theirs.task == task,
                Protocol,
                "the parties disagree: party {own} wants to {task}, and party {other} to {}",
                theirs.task.escape_debug()
            );
            ensure!(
                theirs.operands == operands,
                Protocol,
                "parties {own} and {other} want to {task} with different shares, triples or public \
                 values; all must make the same calls in the same order"
            );
            let (sent, due) = (body.len(), due(*other));
            ensure!(sent == due, Protocol, "party {other} sent {sent} bytes where {due} were due");
            bodies.push(body);
        }
        // Each link has counted the round.
        self.meter.charge(|usage| usage.rounds -= bodies.len() as u64 - 1);
        Ok(bodies)
    }

    /// A round with nothing to send.
    pub async fn agree(&mut self, task: &str, operands: Digest) -> Result<()> {
        self.round(task, operands, |_| Bytes::new(), |_| 0).await.map(drop)
    }
}

/// The dealer's link to a party, for one order.
pub fn from_dealer<'a>(party: usize, channel: &Channel, meter: &'a Meter) -> Link<'a> {
    link(Route::new(nonce(&party), Party::Dealer, Party::ServerA), channel, meter)
}

/// Words a hang-up for parties that have numbers, where a link knows only two servers.
pub fn party_left(party: usize) -> impl Fn(Error) -> Error {
    left(format!("party {party}"))
}

pub fn left(who: String) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Unavailable => {
            err!(Unavailable, "{who} has left or stopped answering; start a new session")
        }
        _ => error,
    }
}

fn link<'a>(route: Route, channel: &Channel, meter: &'a Meter) -> Link<'a> {
    let Channel { outgoing, incoming } = channel;
    Link::new(route, Channel { outgoing: outgoing.clone(), incoming: incoming.clone() }, meter)
}

fn nonce(place: &impl Serialize) -> Nonce {
    Nonce(*digest("veilmatch triples link", place).first_chunk().expect("a digest is longer"))
}
