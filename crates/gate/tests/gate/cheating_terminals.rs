//! A device decrypts only for certified terminals, at a limited rate, and gives away one bit at most.

use veilmatch_base::{ErrorKind, Nonce, Result};
use veilmatch_bignum::Int;
use veilmatch_gate::messages::{
    Challenge, Garbled, Hello, Labels, Opened, Show, is, read_with, write,
};
use veilmatch_gate::{Pass, Protocol, Session, Signed, paillier};

use crate::scene::*;

fn hello(pass: &Signed<Pass>) -> Vec<u8> {
    write(&Hello { pass: pass.clone(), nonce: Nonce::fresh() }, &[])
}

fn challenge() -> Vec<u8> {
    write(&Challenge, &paillier::write(&KEY.public.cipher, [&KEY.public.embed(&Int::from(1))]))
}

fn greeted(scene: &Scene, per_hour: usize, now: i64) -> Session {
    let mut session = scene.device.session(DOOR, per_hour);
    session.answer(&hello(&scene.status.pass), now).unwrap();
    session
}

#[test]
fn an_uncertified_terminal_gets_neither_the_credential_nor_a_decryption() {
    let [scene, other] = [(); 2].map(|()| Scene::new(Protocol::TerminalScores));
    let pass = |holder, expires| hello(&scene.issuer.sign(Pass { holder, issued: NOW, expires }));
    for (first, kind, words) in [
        (hello(&other.status.pass), ErrorKind::Unauthenticated, "has not given"),
        (pass([8; 32], NOW + 1), ErrorKind::Unauthenticated, "has not given"),
        (pass(DOOR, NOW), ErrorKind::Unauthenticated, "has expired"),
        (write(&Show, &[]), ErrorKind::Protocol, "out of turn"),
        (challenge(), ErrorKind::Protocol, "out of turn"),
    ] {
        for second in [write(&Show, &[]), challenge(), pass(DOOR, NOW + 1)] {
            let mut session = scene.device.session(DOOR, usize::MAX);
            assert_refused(session.answer(&first, NOW), kind, words);
            assert_refused(session.answer(&second, NOW), ErrorKind::Protocol, "is over");
        }
    }
    let outcome = greeted(&scene, 1, NOW).answer(&challenge(), NOW + 10_000);
    assert_refused(outcome, ErrorKind::Unauthenticated, "has expired");
}

#[test]
fn a_clock_that_is_far_behind_stops_a_device_and_a_terminal() {
    let scene = Scene::new(Protocol::TerminalScores);
    let (slow, reset) = (NOW - Pass::LEEWAY, NOW - Pass::LEEWAY - 1);
    greeted(&scene, 1, slow);
    let outcome = scene.device.session(DOOR, 1).answer(&hello(&scene.status.pass), reset);
    assert_refused(outcome, ErrorKind::Unauthenticated, "behind");
    let greet = |now| scene.terminal.greet(scene.wire(honestly), &scene.status, now, |_, _| None);
    assert!(greet(slow).is_ok());
    assert_refused(greet(reset), ErrorKind::Unauthenticated, "behind");
}

#[test]
fn a_terminal_gets_one_decryption_a_greeting_and_few_an_hour() {
    let scene = Scene::new(Protocol::TerminalScores);
    let ask = |now| -> Result<()> {
        let mut session = greeted(&scene, 2, now);
        let answer = session.answer(&challenge(), now)?;
        read_with::<Opened>(&answer, scene.terms().layout().slot_bits.div_ceil(8))?;
        assert_refused(session.answer(&challenge(), now), ErrorKind::Protocol, "is over");
        Ok(())
    };
    ask(NOW).and(ask(NOW + 10)).unwrap();
    assert_refused(ask(NOW + 3599), ErrorKind::OverBudget, "2 matches an hour");
    ask(NOW + 3600).unwrap();
    assert_refused(ask(NOW + 3601), ErrorKind::OverBudget, "2 matches an hour");
}

#[test]
fn a_challenge_must_be_a_unit_and_follow_its_circuit() {
    let scene = Scene::new(Protocol::TerminalScores);
    for number in [Int::from(0), Int::from_bytes(&KEY.public.to_bytes())] {
        let request = write(&Challenge, &number.to_bytes(KEY_BITS / 4));
        assert_refused(
            greeted(&scene, 9, NOW).answer(&request, NOW),
            ErrorKind::Protocol,
            "no unit",
        );
    }
    let request = [&challenge()[..], &challenge()[2..]].concat();
    let outcome = greeted(&Scene::new(Protocol::Garbled), 9, NOW).answer(&request, NOW);
    assert_refused(outcome, ErrorKind::Protocol, "before its circuit");
}

#[test]
fn labels_that_are_not_the_sealed_ones_stay_on_the_device() {
    let scene = Scene::new(Protocol::Garbled);
    let spoilers: [fn(&mut [u8]); 2] =
        [|request| request[2] ^= 4, |request| request[18..82].fill(0)];
    for (spoil, hits) in spoilers.into_iter().zip([is::<Labels>, is::<Garbled>]) {
        let cheat = move |session: &mut Session, request: &[u8]| {
            let mut request = request.to_vec();
            if hits(&request) {
                spoil(&mut request);
            }
            honestly(session, &request)
        };
        assert_refused(scene.matches(&OWNER, cheat), ErrorKind::Protocol, "circuit is false");
    }
}
