//! The device: it holds the key, and answers certified terminals at a limited rate.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::wire::{WIRE_VERSION, strip_version};
use veilmatch_base::{Cost, Meter, Nonce, Phase, Result, bail, ensure};
use veilmatch_bignum::Int;
use veilmatch_os::Process;
use veilmatch_template::Entry;
use zeroize::Zeroizing;

use crate::circuit::{Choosing, Circuit, Evaluation};
use crate::messages::{
    self, Challenge, Greeting, Hello, Offer, Opened, Ready, Show, Shown, Verdict, Welcome, is,
    write,
};
use crate::paillier::SecretKey;
use crate::proof::{self, Application, Context};
use crate::{Credential, Pass, Protocol, Signed, SigningKey, Terms};

const HOUR: i64 = 3600;

/// A device's secrets. With its credential they give the template.
#[derive(Serialize, Deserialize)]
pub struct DeviceKeys {
    primes: Zeroizing<Vec<u8>>,
    signer: SigningKey,
}

impl DeviceKeys {
    /// New keys, and the application that enrolls `template` under them.
    pub fn apply(context: Context, template: &[impl Entry]) -> Result<(Self, Application)> {
        let template = context.terms.quantize("template", template)?;
        let (key, signer) = (SecretKey::generate(context.terms.key_bits()), SigningKey::fresh());
        let entries = proof::entries(context.terms, &key.public, &template)?;
        let application = proof::prove(context, &key, signer.public(), &entries)?;
        Ok((Self { primes: key.primes().to_vec().into(), signer }, application))
    }
}

/// An enrolled device.
pub struct Device {
    terms: Terms,
    key: SecretKey,
    signer: SigningKey,
    credential: Signed<Credential>,
    name: Digest,
    /// Circuits that the provider has garbled, by their tickets. They are never stored.
    pool: Mutex<Vec<(Process, Nonce, Circuit)>>,
    /// When each terminal was answered in the last hour.
    answered: Mutex<HashMap<Digest, VecDeque<i64>>>,
}

impl Device {
    /// Fails unless the provider has signed `credential` for these keys.
    pub fn new(terms: Terms, keys: DeviceKeys, credential: Signed<Credential>) -> Result<Self> {
        let (key, signer) = (SecretKey::from_primes(&keys.primes, terms.key_bits())?, keys.signer);
        let stated = terms.open(&credential)?;
        ensure!(
            stated.signer == signer.public() && stated.modulus == key.public.to_bytes(),
            Unauthenticated,
            "the credential is another device's"
        );
        let (name, pool, answered) = (messages::name(&credential), <_>::default(), <_>::default());
        Ok(Self { terms, key, signer, credential, name, pool, answered })
    }

    /// Its provider's.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// What its provider has signed.
    pub fn credential(&self) -> &Credential {
        self.terms.open(&self.credential).expect("it was checked")
    }

    /// Keeps a circuit that the provider has garbled, for the next terminal.
    pub fn keep(&self, ticket: Nonce, circuit: Circuit) {
        self.pool.lock().push((Process::current(), ticket, circuit));
    }

    /// How many of those it has.
    pub fn prepared(&self) -> usize {
        self.pool.lock().iter().filter(|(process, ..)| process.is_current()).count()
    }

    /// A conversation about one match, with the caller whose certificate has the hash `caller`. No terminal
    /// gets more than `per_hour` matches.
    pub fn session(self: &Arc<Self>, caller: Digest, per_hour: usize) -> Session {
        let (state, cost) = (State::New, Cost::default());
        Session { device: self.clone(), caller, per_hour, state, cost }
    }

    fn take_circuit(&self) -> Option<(Nonce, Circuit)> {
        let mut pool = self.pool.lock();
        pool.retain(|(process, ..)| process.is_current());
        pool.pop().map(|(_, ticket, circuit)| (ticket, circuit))
    }

    fn charge(&self, terminal: Digest, per_hour: usize, now: i64) -> Result<()> {
        let mut answered = self.answered.lock();
        answered.retain(|_, times| {
            while times.pop_front_if(|time| *time + HOUR <= now).is_some() {}
            !times.is_empty()
        });
        let times = answered.entry(terminal).or_default();
        ensure!(
            times.len() < per_hour,
            OverBudget,
            "the device gives a terminal {per_hour} matches an hour; try again later"
        );
        times.push_back(now);
        Ok(())
    }
}

/// The device's side of one match. Any refusal ends it.
pub struct Session {
    device: Arc<Device>,
    caller: Digest,
    per_hour: usize,
    state: State,
    cost: Cost,
}

enum State {
    New,
    Greeted(Guest, Option<Circuit>),
    Choosing(Guest, Box<Choosing>),
    Evaluating(Evaluation),
    Over,
}

/// A terminal whose pass has been checked.
struct Guest {
    pass: Pass,
    token: Nonce,
}

impl Session {
    /// The answer to the terminal's next message.
    pub fn answer(&mut self, request: &[u8], now: i64) -> Result<Vec<u8>> {
        let online = is::<Challenge>(request) || matches!(self.state, State::Evaluating(_));
        let meter = Meter::start(if online { Phase::Online } else { Phase::Offline });
        let state = std::mem::replace(&mut self.state, State::Over);
        strip_version(request, WIRE_VERSION, "the terminal", "the device")?;
        let (state, answer) = self.step(state, request, now)?;
        meter.charge(|usage| {
            (usage.received, usage.sent) = (request.len() as u64, answer.len() as u64)
        });
        self.state = state;
        self.cost += meter.take();
        let phase = if online { &mut self.cost.online } else { &mut self.cost.offline };
        phase.rounds += 1;
        Ok(answer)
    }

    /// Whether it will take no more messages.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Over)
    }

    /// What the device has spent on it.
    pub fn cost(&self) -> Cost {
        self.cost
    }

    fn step(&self, state: State, request: &[u8], now: i64) -> Result<(State, Vec<u8>)> {
        let Device { terms, credential, .. } = &*self.device;
        Ok(match state {
            State::New => self.greet(messages::read(request)?, now)?,
            State::Greeted(..) if is::<Show>(request) => {
                let Show = messages::read(request)?;
                (state, write(&Shown(credential.clone()), &[]))
            }
            State::Greeted(guest, _)
                if is::<Offer>(request) && terms.protocol() == Protocol::Garbled =>
            {
                let (choosing, choices) = Choosing::start(terms, request)?;
                (State::Choosing(guest, choosing.into()), choices)
            }
            State::Choosing(guest, choosing) => {
                (State::Greeted(guest, Some(choosing.finish(terms, request)?)), write(&Ready, &[]))
            }
            State::Greeted(guest, circuit) => self.open(guest, circuit, request, now)?,
            State::Evaluating(it) => (State::Over, it.finish(terms.layout(), request)?),
            State::Over => bail!(Protocol, "this match is over"),
        })
    }

    /// Until the pass is checked, nothing that the device says tells it from any other.
    fn greet(&self, hello: Hello, now: i64) -> Result<(State, Vec<u8>)> {
        let device = &self.device;
        // One refusal for both, or a copied pass would show who the device's provider is.
        let own = device.terms.open(&hello.pass).ok().filter(|pass| pass.holder == self.caller);
        let Some(pass) = own.cloned() else {
            bail!(Unauthenticated, "the device's provider has not given this terminal that pass");
        };
        pass.check(now)?;
        let (token, (ticket, circuit)) = (Nonce::fresh(), device.take_circuit().unzip());
        let greeting = device.signer.sign(&hello.context(), Greeting { token, ticket });
        let welcome = write(&Welcome { credential: device.name, greeting }, &[]);
        Ok((State::Greeted(Guest { pass, token }, circuit), welcome))
    }

    fn open(
        &self,
        guest: Guest,
        circuit: Option<Circuit>,
        request: &[u8],
        now: i64,
    ) -> Result<(State, Vec<u8>)> {
        let Device { terms, key, .. } = &*self.device;
        let (layout, count) =
            (terms.layout(), 1 + usize::from(terms.protocol() == Protocol::Garbled));
        let (Challenge, body) = messages::read_with(request, count * key.public.cipher.bytes())?;
        guest.pass.check(now)?;
        self.device.charge(self.caller, self.per_hour, now)?;
        let ciphertexts = key.public.read(body, count)?;
        let slots: Vec<_> = ciphertexts.iter().map(|it| layout.extract(&key.decrypt(it))).collect();
        let first = Int::from_bits(&slots[0]);
        Ok(match (terms.protocol(), circuit) {
            (Protocol::DeviceScores, _) => {
                let matched = !first.is_below(&Int::from(u128::from(layout.threshold)));
                (State::Over, write(&Verdict { token: guest.token, matched }, &[]))
            }
            (Protocol::TerminalScores, _) => {
                (State::Over, write(&Opened, &first.to_bytes(layout.slot_bits.div_ceil(8))))
            }
            (Protocol::Garbled, Some(circuit)) => {
                let (evaluation, flips) = circuit.flips(layout, &slots[0], &slots[1]);
                (State::Evaluating(evaluation), flips)
            }
            (Protocol::Garbled, None) => bail!(Protocol, "the challenge came before its circuit"),
        })
    }
}
