//! A provider, a terminal and a device whose keys the test knows.

use std::sync::{Arc, LazyLock};

use veilmatch_base::codec::Digest;
use veilmatch_base::{ErrorKind, Nonce, Result};
use veilmatch_bignum::Int;
use veilmatch_gate::paillier::{self, SecretKey};
use veilmatch_gate::{
    Credential, Decision, Device, Issuer, Pass, Protocol, RevocationStatus, Session, Signed,
    SigningKey, Terminal, Terms, Visit, Wire,
};
use veilmatch_template::{Metric, Spec, squared_norm};

pub const PROTOCOLS: [Protocol; 3] =
    [Protocol::DeviceScores, Protocol::TerminalScores, Protocol::Garbled];
pub const KEY_BITS: usize = 2048;
pub const NOW: i64 = 1_000_000;
pub const EXPIRES: i64 = NOW + 100;
/// The hash of the terminal's certificate.
pub const DOOR: Digest = [7; 32];
pub const OWNER: [f64; 4] = [0.5, -0.5, 0.7, -0.1];
pub const STRANGER: [f64; 4] = [-0.5, -0.5, 0.1, 0.7];

pub static KEY: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::generate(KEY_BITS));

pub fn cosine(dim: usize) -> Spec {
    Spec::builder(dim, Metric::Cosine).min_similarity(0.9).build().unwrap()
}

/// A template's packed ciphertexts under [`KEY`], without the cost of a proof.
pub fn pack(terms: &Terms, template: &[i32]) -> Vec<u8> {
    let public = &KEY.public;
    let encrypt = |number: i64| KEY.encrypt(&public.plain.signed(number));
    let entries: Vec<_> = template.iter().map(|&entry| encrypt(entry.into())).collect();
    let packed = terms.layout().pack(public, &entries, &encrypt(-squared_norm(template)));
    paillier::write(&public.cipher, &packed)
}

pub fn power_of_two(bits: usize) -> Int {
    Int::from_bits(&[vec![0; bits], vec![1]].concat())
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("it passed, where {words:?} was due") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

struct Closure<F>(F);

impl<F: FnMut(&[u8]) -> Result<Vec<u8>> + Send> Wire for Closure<F> {
    fn call(&mut self, request: Vec<u8>) -> Result<Vec<u8>> {
        self.0(&request)
    }
}

/// What plays the device: it has an honest session, and may use that or not.
pub trait Player: FnMut(&mut Session, &[u8]) -> Result<Vec<u8>> + Send + 'static {}
impl<F: FnMut(&mut Session, &[u8]) -> Result<Vec<u8>> + Send + 'static> Player for F {}

pub fn honestly(session: &mut Session, request: &[u8]) -> Result<Vec<u8>> {
    session.answer(request, NOW)
}

pub struct Scene {
    pub issuer: Issuer,
    pub terminal: Terminal,
    pub status: RevocationStatus,
    pub device: Arc<Device>,
    pub credential: Signed<Credential>,
}

impl Scene {
    /// With [`OWNER`] enrolled under cosine.
    pub fn new(protocol: Protocol) -> Self {
        Self::with(cosine(OWNER.len()), protocol, &OWNER, |_| {})
    }

    /// The provider signs whatever `alter` makes of the credential.
    pub fn with(
        spec: Spec,
        protocol: Protocol,
        template: &[f64],
        alter: impl FnOnce(&mut Credential),
    ) -> Self {
        let (issuer, signer) =
            (Issuer::new(spec, protocol, KEY_BITS).unwrap(), SigningKey::fresh());
        let terms = issuer.terms().clone();
        let mut credential = Credential {
            serial: Nonce::fresh(),
            account: "alice".into(),
            expires: EXPIRES,
            signer: signer.public(),
            modulus: KEY.public.to_bytes(),
            ciphertexts: pack(&terms, &terms.quantize("template", template).unwrap()),
        };
        alter(&mut credential);
        let credential = issuer.sign(credential);
        let keys = postcard::to_extend(&(KEY.primes().to_vec(), signer), Vec::new()).unwrap();
        let keys = postcard::from_bytes(&keys).unwrap();
        let device = Device::new(terms.clone(), keys, credential.clone()).unwrap().into();
        let pass = issuer.sign(Pass { holder: DOOR, issued: NOW, expires: NOW + 10_000 });
        let status = RevocationStatus { pass, revoked: Vec::new() };
        Self { issuer, terminal: Terminal::new(terms), status, device, credential }
    }

    pub fn terms(&self) -> &Terms {
        self.issuer.terms()
    }

    pub fn wire(&self, mut player: impl Player) -> Box<dyn Wire> {
        let mut session = self.device.session(DOOR, usize::MAX);
        Box::new(Closure(move |request: &[u8]| player(&mut session, request)))
    }

    pub fn greet(&self, player: impl Player) -> Result<Visit> {
        self.terminal.greet(self.wire(player), &self.status, NOW, |_, _| None)
    }

    pub fn decide(&self, visit: Visit, probe: &[f64], now: i64) -> Result<Decision> {
        self.terminal.decide(visit, &self.terms().quantize("probe", probe)?, &self.status, now)
    }

    pub fn matches(&self, probe: &[f64], player: impl Player) -> Result<bool> {
        Ok(self.decide(self.greet(player)?, probe, NOW)?.matched)
    }
}
