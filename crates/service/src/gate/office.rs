//! The provider as its devices and terminals see it: its card, the way there, and what they may ask.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Cost, Meter, Nonce, Phase, Result, Seed, tags};
use veilmatch_gate::proof::Application;
use veilmatch_gate::{Pass, Signed, Terms, Wire};

use super::Provider;
use super::net::{Desk, Remote};
use crate::deployment::Address;
use crate::endpoint::Endpoint;
use crate::keyfile;
use crate::tls::{self, Identity};

/// A million revoked credentials.
const MAX_REPLY_BYTES: usize = 17 << 20;

/// From a device, in the conversation that its token names, and back if the invitation is good.
#[derive(Serialize, Deserialize)]
pub struct Ask;

/// Follows [`Ask`].
#[derive(Serialize, Deserialize)]
pub struct Apply(pub Application);

/// From a device that wants a garbled circuit. The conversation's name becomes its ticket.
#[derive(Serialize, Deserialize)]
pub struct Order;

/// From a terminal, with the hash of the revocations that it has.
#[derive(Serialize, Deserialize)]
pub struct Refresh(pub Option<Digest>);

/// A new pass, and the revocations if they have changed.
#[derive(Serialize, Deserialize)]
pub struct Refreshed(pub Signed<Pass>, pub Option<Vec<Nonce>>);

/// From a terminal that wants the seed of a device's circuit.
#[derive(Serialize, Deserialize)]
pub struct Redeem {
    pub serial: Nonce,
    pub ticket: Nonce,
}

#[derive(Serialize, Deserialize)]
pub struct Redeemed(pub Option<Seed>);

tags!(Ask = 31, Apply = 32, Order = 33, Refresh = 34, Refreshed = 35, Redeem = 36, Redeemed = 37);

/// All that is public about a provider.
#[derive(Clone, Serialize, Deserialize)]
pub struct Office {
    pub terms: Terms,
    pub address: Address,
    pub certificate: String,
    /// For how long a terminal may go on without hearing from it.
    pub offline_seconds: i64,
    /// The provider itself, if it runs in this process.
    #[serde(skip)]
    pub here: Option<Provider>,
}

impl Office {
    pub fn wire(
        &self,
        caller: &Identity,
        conversation: Nonce,
        timeout: Duration,
    ) -> Result<Box<dyn Wire>> {
        if let Some(provider) = self.here.clone() {
            let caller = tls::holder(&caller.certificate);
            return Ok(Box::new(Near { provider, caller, conversation, cost: Cost::default() }));
        }
        let (name, certificate) = ("the provider".into(), tls::certificate(&self.certificate)?);
        let mut endpoint = Endpoint::pinned(caller, name, self.address.clone(), certificate)?;
        endpoint.max_reply_bytes = MAX_REPLY_BYTES;
        Ok(Box::new(Remote::new(endpoint, conversation, timeout)))
    }
}

struct Near {
    provider: Provider,
    caller: Digest,
    conversation: Nonce,
    cost: Cost,
}

impl Wire for Near {
    fn call(&mut self, request: Vec<u8>) -> Result<Vec<u8>> {
        let meter = Meter::start(Phase::Online);
        let answer = self.provider.answer(self.caller, self.conversation, &request)?;
        meter.charge(|usage| {
            (usage.received, usage.sent) = (request.len() as u64, answer.len() as u64)
        });
        self.cost += meter.take();
        Ok(answer)
    }

    fn far_cost(&self) -> Option<Cost> {
        Some(self.cost)
    }
}

/// Lets whoever holds it enrol one device for one account, within a week.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub(super) office: Office,
    pub(super) account: String,
    pub(super) token: Nonce,
}

impl keyfile::Contents for Invitation {
    const KIND: &str = "an invitation to gate mode";

    fn version(&self) -> u32 {
        self.office.terms.spec().format_version()
    }
}

impl Invitation {
    /// Reads one. It says whom the device will trust, so it must come by a trusted way.
    pub fn open(path: &Path) -> Result<Self> {
        keyfile::read(path)
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        keyfile::create(path, self)
    }

    /// The provider's.
    pub fn terms(&self) -> &Terms {
        &self.office.terms
    }
}
