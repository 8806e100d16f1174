//! An enrollment, and a match under each protocol.

use std::sync::Arc;

use parking_lot::Mutex;
use veilmatch::parties::{Frame, Nonce};
use veilmatch::{Metric, Result, Spec};
use veilmatch_gate::messages::{self, Hello, Welcome};
use veilmatch_gate::proof::{Application, Context};
use veilmatch_gate::{
    Credential, Device, DeviceKeys, Issuer, Pass, Protocol, RevocationStatus, Session, Signed,
    Terminal, Wire,
};

use super::{assert_same, blank, bytes, recording, restored, stored, whole};

const NOW: i64 = 1_000_000;
const DOOR: [u8; 32] = [7; 32];
const NONCE: Nonce = Nonce([9; 16]);
const FACE: [f64; 4] = [0.5, -0.5, 0.7, -0.1];

type Keys = (Issuer, DeviceKeys, Signed<Credential>);

fn enroll(protocol: Protocol) -> (Keys, Application) {
    let spec = Spec::builder(FACE.len(), Metric::Cosine).min_similarity(0.9).build().unwrap();
    let issuer = Issuer::new(spec, protocol, 2048).unwrap();
    let context = Context { terms: issuer.terms(), account: "alice", nonce: NONCE };
    let (keys, application) = DeviceKeys::apply(context, &FACE).unwrap();
    let credential = issuer.sign(issuer.examine("alice", NONCE, &application, NOW + 100).unwrap());
    ((issuer, keys, credential), application)
}

fn session(keys: &Frame) -> (Issuer, Arc<Device>, Session) {
    let (issuer, keys, credential): Keys = restored(keys);
    let device = Arc::new(Device::new(issuer.terms().clone(), keys, credential).unwrap());
    let session = device.session(DOOR, 1);
    (issuer, device, session)
}

struct Tapped(Session, Arc<Mutex<Vec<Frame>>>);

impl Wire for Tapped {
    fn call(&mut self, request: Vec<u8>) -> Result<Vec<u8>> {
        let answer = self.0.answer(&request, NOW)?;
        self.1.lock().extend([whole(&request), whole(&answer)]);
        Ok(answer)
    }
}

/// The keys, and a match that is made with them now.
fn conversation(keys: Frame) -> Vec<Frame> {
    let (issuer, _, session) = session(&keys);
    let pass = issuer.sign(Pass { holder: DOOR, issued: NOW, expires: NOW + 100 });
    let (status, log) =
        (RevocationStatus { pass, revoked: Vec::new() }, Arc::new(Mutex::new(vec![keys])));
    let terminal = Terminal::new(issuer.terms().clone());
    let visit = terminal.greet(Box::new(Tapped(session, log.clone())), &status, NOW, |_, _| None);
    let probe = issuer.terms().quantize("probe", &FACE).unwrap();
    assert!(terminal.decide(visit.unwrap(), &probe, &status, NOW).unwrap().matched);
    let is_garbled = |frame: &Frame| messages::is::<messages::Garbled>(&frame.head);
    log.lock()
        .drain(..)
        .map(|frame| if is_garbled(&frame) { blank(frame) } else { frame })
        .collect()
}

#[test]
fn an_application_of_then_is_proven_and_packed_alike() {
    let then = recording("gate-enrollment", || {
        let (keys, application) = enroll(Protocol::Garbled);
        vec![stored(&keys), stored(&application)]
    });
    let (issuer, device, _) = session(&then[0]);
    let credential = issuer.examine("alice", NONCE, &restored(&then[1]), NOW + 100).unwrap();
    assert!(credential.ciphertexts == device.credential().ciphertexts);
}

#[test]
fn a_device_answers_the_terminal_of_then() {
    let protocols = [Protocol::DeviceScores, Protocol::TerminalScores, Protocol::Garbled];
    for (number, protocol) in (1..).zip(protocols) {
        let name = format!("gate-protocol-{number}");
        let then = recording(&name, || conversation(stored(&enroll(protocol).0)));
        let shapes = |frames: &[Frame]| -> Vec<_> {
            frames[1..].iter().map(|frame| (frame.head.clone(), frame.body.len())).collect()
        };
        assert_same(&name, &shapes(&conversation(then[0].clone())), &shapes(&then));

        let (_, device, mut session) = session(&then[0]);
        let hello: Hello = messages::read(&bytes(&then[1])).unwrap();
        let welcome: Welcome = messages::read(&bytes(&then[2])).unwrap();
        welcome.greeting.open(&device.credential().signer, &hello.context()).unwrap();
        // The last labels fit only the choices that the device made then.
        let turns = then[1..].as_chunks().0.iter();
        for [request, due] in turns.filter(|[it, _]| !messages::is::<messages::Labels>(&it.head)) {
            let (answer, due) = (session.answer(&bytes(request), NOW).unwrap(), bytes(due));
            assert_eq!((&answer[..2], answer.len()), (&due[..2], due.len()), "{name}");
            if messages::is::<messages::Shown>(&due) || messages::is::<messages::Opened>(&due) {
                assert!(answer == due, "{name}");
            } else if let Ok(messages::Verdict { matched, .. }) = messages::read(&answer) {
                assert!(matched, "{name}");
            }
        }
        assert_eq!(session.is_over(), protocol != Protocol::Garbled);
    }
}
