//! The circuits that the provider garbles in advance: a device gets one, and a terminal its seed.
//! They are in memory only, so no restart or restore gives one twice.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use veilmatch_base::{Nonce, Result, Seed, bail};
use veilmatch_gate::circuit::Garbling;
use veilmatch_gate::messages::{Choices, is, read};
use veilmatch_gate::{Dealing, Terms};
use veilmatch_os::Process;

use crate::MAX_PREPARED;
use crate::messages::Order;

#[derive(Default)]
pub struct Circuits {
    offered: Pool<Dealing>,
    /// The seeds of those that a device has.
    pub dealt: Pool<Seed>,
}

/// Each device's items with their tickets, by the serial of its credential.
pub struct Pool<T>(Mutex<HashMap<Nonce, Tickets<T>>>);

type Tickets<T> = VecDeque<(Process, Nonce, T)>;

impl Circuits {
    /// Answers a device's [`Order`] with an offer, and then its [`Choices`] with the circuit.
    pub fn deal(
        &self,
        terms: &Terms,
        serial: Nonce,
        ticket: Nonce,
        request: &[u8],
    ) -> Result<Vec<u8>> {
        if !is::<Choices>(request) {
            let (Order, (dealing, offer)) = (read(request)?, Dealing::start());
            self.offered.put(serial, ticket, dealing);
            return Ok(offer);
        }
        let Some(dealing) = self.offered.take(serial, ticket) else {
            bail!(Protocol, "no circuit was offered under this ticket");
        };
        let seed = Seed::fresh();
        let garbled = dealing.finish(terms, &Garbling::new(terms, &seed)?, request)?;
        self.dealt.put(serial, ticket, seed);
        Ok(garbled)
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    fn put(&self, serial: Nonce, ticket: Nonce, item: T) {
        let mut all = self.0.lock();
        let items = all.entry(serial).or_default();
        items.push_front((Process::current(), ticket, item));
        items.truncate(MAX_PREPARED);
    }

    /// Once, and never in a forked copy of the process.
    pub fn take(&self, serial: Nonce, ticket: Nonce) -> Option<T> {
        let mut all = self.0.lock();
        let items = all.get_mut(&serial)?;
        let at =
            items.iter().position(|(process, name, _)| *name == ticket && process.is_current())?;
        let (.., item) = items.remove(at)?;
        if items.is_empty() {
            all.remove(&serial);
        }
        Some(item)
    }
}
