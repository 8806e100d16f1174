//! One request to both servers, and the checks that make their two replies one answer.

use bytes::Bytes;

use veilmatch_base::{
    Compute, Error, ErrorKind, Meter, Nonce, Party, Phase, Result, Route, ensure,
};
use veilmatch_mpc::{Seed, Side};

use super::split::Shares;
use super::{Access, Client, Costs};
use crate::State;
use crate::guarded::is_guarded;
use crate::messages::{Facts, Operation, Reply, Request, bind, commit};
use crate::note::{Finding, Receipt, tampering};

use crate::storage::check_agreement;

/// What both servers said.
pub struct Answer {
    pub state: State,
    pub facts: Facts,
    pub tidy: bool,
    pub prepared: u64,
    /// Each server's share of the answers to a search.
    pub shares: [Bytes; 2],
    /// Under malicious security both are the answer itself, under the pads of this seed.
    pub pads: Option<Seed>,
    pub costs: Costs,
}

impl Client {
    /// Makes a request that has no vectors.
    pub(super) fn ask(&self, operation: Operation) -> Result<Answer> {
        self.call(operation, Shares::default(), &Meter::start(Phase::Online))
    }

    pub(super) fn call(
        &self,
        operation: Operation,
        shares: Shares,
        meter: &Meter,
    ) -> Result<Answer> {
        let writes = operation.change().is_some() && !matches!(operation, Operation::Begin { .. });
        let request = Nonce::fresh();
        let [mut a, mut b] =
            Side::BOTH.map(|side| Route::new(request, Party::Client, side.party()));
        let backend = Compute::current()?.backend;
        let noted = shares.a.as_ref().filter(|_| is_guarded(self.spec()) && operation.probes() > 0);
        let receipt = noted.map(|seed| Receipt::of(backend, seed));
        let [to_a, to_b] = self.requests(operation, shares)?;
        let (to_a, to_b) = (a.write(&to_a.0, to_a.1), b.write(&to_b.0, to_b.1));
        let sent = to_a.size() + to_b.size();

        let paused = meter.pause();
        let [from_a, from_b] = self.0.transport.call(request, [to_a, to_b], writes)?;
        drop(paused);
        let received = [from_a.size(), from_b.size()];
        meter.charge(|usage| {
            usage.sent += sent;
            usage.received += received[0] + received[1];
            usage.rounds += 1;
        });

        let ((mut a, share_a), (mut b, share_b)) =
            Error::both(a.read::<Reply>(from_a), b.read::<Reply>(from_b))?;
        ensure!(a.run == b.run, Unavailable, "the servers' answers were cut short; try again");
        let mut shares = [share_a, share_b];
        let agree = a.state == b.state && a.facts == b.facts && shares[0].len() == shares[1].len();
        let pads = match receipt {
            Some(_) if !agree => return Err(tampering()),
            Some(receipt) => read_finding(&receipt, &a.facts, &mut shares)?,
            None => check_agreement(agree).map(|()| None)?,
        };
        if !a.state.is_possible() {
            return Err(unexpected());
        }
        *self.0.state.lock() = a.state;
        // A reply cannot count its own size.
        a.cost.online.sent = a.cost.online.sent.saturating_add(received[0]);
        b.cost.online.sent = b.cost.online.sent.saturating_add(received[1]);
        Ok(Answer {
            state: a.state,
            facts: a.facts,
            tidy: a.tidy && b.tidy,
            prepared: a.prepared.min(b.prepared),
            shares,
            pads,
            costs: Costs {
                client: meter.take(),
                server_a: a.cost,
                server_b: b.cost,
                dealer: a.dealer_cost,
            },
        })
    }

    /// Each server's request, and its body.
    fn requests(&self, operation: Operation, shares: Shares) -> Result<[(Request, Bytes); 2]> {
        let (setup, Shares { a: mut seed, b, copy }) = (self.0.fingerprint, shares);
        let noted = self.0.setup.note_key.and_then(|key| Some((key, seed.take()?)));
        let parts = [(seed, copy), (None, b)].map(|part| (Seed::fresh(), part));
        let halves =
            parts.each_ref().map(|(salt, (seed, body))| commit(&operation, salt, seed, body));
        let note = noted.map(|(key, seed)| key.seal(seed, &bind(&halves))).transpose()?;
        let norm_limits = self.amendment().norm_limits();
        Ok(parts.map(|(salt, (share, body))| {
            (
                Request {
                    setup,
                    operation: operation.clone(),
                    norm_limits,
                    share,
                    halves,
                    salt,
                    note,
                },
                body,
            )
        }))
    }

    /// Makes a request with any shares, for tests that play a client who cheats. Says whether it
    /// verified somebody.
    #[doc(hidden)]
    pub fn send_shares(&self, operation: Operation, shares: Shares) -> Result<bool> {
        Ok(self.call(operation, shares, &Meter::start(Phase::Online))?.facts
            == Facts::Matched(true))
    }

    /// Makes a request that changes nothing, after settling a change that is in its way.
    pub(super) fn read<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        let attempt = || {
            let _read = self.0.transport.lock(Access::Read)?;
            request()
        };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unsettled => {
                let _change = self.0.transport.lock(Access::Change)?;
                self.settle(Nonce::fresh())?;
                attempt()
            }
            outcome => outcome,
        }
    }

    /// Finishes or undoes the last change. The caller holds [`Access::Change`].
    pub(super) fn settle(&self, change: Nonce) -> Result<()> {
        let _commit = self.0.transport.lock(Access::Commit)?;
        self.ask(Operation::Settle { change }).map(drop)
    }
}

/// Takes the dealer's finding off the servers' replies, and returns the seed of a search's pads. One
/// server is honest, so what both say is true.
fn read_finding(
    receipt: &Receipt,
    facts: &Facts,
    replies: &mut [Bytes; 2],
) -> Result<Option<Seed>> {
    if replies[0] != replies[1] || replies[0].len() < Receipt::BYTES {
        return Err(tampering());
    }
    match receipt.open(&replies[0].split_to(Receipt::BYTES)) {
        Finding::Pads(seed) => Ok(Some(seed)),
        Finding::Decision(matched) if *facts == Facts::Matched(matched) => Ok(None),
        _ => Err(tampering()),
    }
}

pub fn unexpected() -> Error {
    Error::new(ErrorKind::Protocol, "the servers' answer does not fit the request")
}
