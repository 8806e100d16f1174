//! No device is let in by lying, and each is told why.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use veilmatch_base::{Compute, Error, ErrorKind, Message, Result, Seed};
use veilmatch_bignum::Int;
use veilmatch_gate::circuit::{Choosing, Garbling, input_bits};
use veilmatch_gate::messages::{Choices, Hello, Opened, Outputs, Show, Shown, Welcome, is, write};
use veilmatch_gate::packing::{Blinding, MULTIPLIER_BITS};
use veilmatch_gate::{Dealing, Issuer, Protocol, Session, Terms, VISIT_SECONDS};

use crate::scene::*;

/// Honest, but for what `alter` does to its answers of one kind.
fn altering<M: Message>(mut alter: impl FnMut(&mut Vec<u8>) + Send + 'static) -> impl Player {
    move |session, request| {
        let mut answer = honestly(session, request)?;
        if is::<M>(&answer) {
            alter(&mut answer);
        }
        Ok(answer)
    }
}

/// What the paper's check, of the quotient's range alone, lets through.
fn shifts(threshold: u64) -> [Int; 3] {
    let smooth = (1..=20).map(Int::from).fold(power_of_two(45), |all, it| &all * &it);
    [Int::from(1), &Int::from(u128::from(threshold / 2)) * &power_of_two(MULTIPLIER_BITS), smooth]
}

#[test]
fn a_device_cannot_send_an_error_of_its_own_choice_as_a_message() {
    let scene = Scene::new(Protocol::TerminalScores);
    let forged = write(&Error::new(ErrorKind::Corrupt, "the terminal is damaged"), &[]);
    let cheat = altering::<Welcome>(move |answer| answer.clone_from(&forged));
    assert_refused(scene.matches(&STRANGER, cheat), ErrorKind::Protocol, "out of turn");
}

#[test]
fn a_shifted_score_is_refused_under_protocol_2() {
    let scene = Scene::new(Protocol::TerminalScores);
    let layout = scene.terms().layout();
    assert!(!scene.matches(&STRANGER, honestly).unwrap());
    for shift in shifts(layout.threshold) {
        let cheat = altering::<Opened>(move |answer| {
            let shifted = &Int::from_bytes(&answer[2..]) + &shift;
            *answer = write(&Opened, &shifted.to_bytes(answer.len() - 2));
        });
        assert_refused(scene.matches(&STRANGER, cheat), ErrorKind::Tampering, "is false");
    }

    let backend = Compute::current().unwrap().backend;
    for seed in 0..2000u32 {
        let seed = Seed::derive(&[0; 32], &seed.to_le_bytes());
        let blinding = Blinding::new(layout, Protocol::TerminalScores, backend, &seed);
        let answer = |score: u64| {
            let product = &Int::from_bits(&blinding.multiplier) * &Int::from(u128::from(score));
            &product + &Int::from_bits(&blinding.scaled[layout.score_slot()])
        };
        let honest = answer(layout.max_score / 2);
        assert_eq!(blinding.recover(layout, &honest), Some(layout.max_score / 2));
        let shifted = shifts(layout.threshold).map(|shift| &honest + &shift);
        for lie in shifted.into_iter().chain([answer(layout.max_score + 1), Int::from(0)]) {
            assert_eq!(blinding.recover(layout, &lie), None);
        }
    }
}

/// Runs the circuit on a raised score, with these of the device's input bits flipped.
fn evaluate(terms: &Terms, score: u64, flipped: &[usize]) -> Result<bool> {
    let (layout, garbling) = (terms.layout(), Garbling::new(terms, &Seed::fresh())?);
    let (dealing, offer) = Dealing::start();
    let (choosing, choices) = Choosing::start(terms, &offer)?;
    let circuit = choosing.finish(terms, &dealing.finish(terms, &garbling, &choices)?)?;

    let (Blinding { multiplier, plain, scaled }, score) =
        (&garbling.blinding, u128::from(score).into());
    let plain = &Int::from_bits(&plain[layout.score_slot()]) + &score;
    let scaled =
        &Int::from_bits(&scaled[layout.score_slot()]) + &(&Int::from_bits(multiplier) * &score);
    let mut inputs =
        [&*plain.to_bits(layout.score_bits), &*scaled.to_bits(layout.slot_bits)].concat();
    flipped.iter().for_each(|&at| inputs[at] ^= 1);
    let (plain, scaled) = inputs.split_at(layout.score_bits);
    let (evaluation, flips) = circuit.flips(layout, plain, scaled);
    let (decoder, labels) = garbling.labels(&flips)?;
    decoder.matched(&evaluation.finish(layout, &labels)?)
}

#[test]
fn the_circuit_refuses_every_flipped_input_bit() {
    let issuer = Issuer::new(cosine(512), Protocol::Garbled, KEY_BITS).unwrap();
    let (terms, layout) = (issuer.terms(), issuer.terms().layout());
    for score in [0, layout.threshold - 1, layout.threshold, layout.max_score] {
        assert_eq!(evaluate(terms, score, &[]).unwrap(), score >= layout.threshold);
    }
    let tops = vec![layout.score_bits - 1, input_bits(layout) - 1];
    for flipped in (0..input_bits(layout)).map(|at| vec![at]).chain([tops]) {
        let outcome = evaluate(terms, layout.threshold - 1, &flipped);
        assert_refused(outcome, ErrorKind::Tampering, "device's answer is false");
    }
    let outcome = evaluate(terms, layout.max_score + 1, &[]);
    assert_refused(outcome, ErrorKind::Tampering, "device's answer is false");
}

#[test]
fn only_the_exact_label_of_a_match_is_one() {
    let scene = Scene::new(Protocol::Garbled);
    let recorded = Arc::new(Mutex::new(Vec::new()));
    let tape = recorded.clone();
    assert!(
        scene.matches(&OWNER, altering::<Outputs>(move |it| *tape.lock() = it.clone())).unwrap()
    );
    let replay = altering::<Outputs>(move |answer| *answer = recorded.lock().clone());
    assert_refused(scene.matches(&STRANGER, replay), ErrorKind::Tampering, "is false");
    // The first is the bit by which garbled circuits are commonly decoded.
    for (byte, bit) in [(18, 1), (33, 128), (2, 1)] {
        let cheat = altering::<Outputs>(move |answer| answer[byte] ^= bit);
        assert_refused(scene.matches(&STRANGER, cheat), ErrorKind::Tampering, "is false");
    }
}

#[test]
fn oblivious_transfer_takes_only_proper_points() {
    let scene = Scene::new(Protocol::Garbled);
    for byte in [0, 255] {
        let cheat = altering::<Choices>(move |answer| answer[2..34].fill(byte));
        assert_refused(scene.greet(cheat), ErrorKind::Protocol, "point");
    }
}

#[test]
fn a_credential_that_the_provider_did_not_sign_is_refused() {
    let (scene, other) = (Scene::new(Protocol::Garbled), Scene::new(Protocol::Garbled));
    let len = write(&Shown(scene.credential.clone()), &[]).len();
    // The serial, the account, the expiry, both keys, the template and the signature.
    for at in [2, 19, 24, 30, 100, 500, len - 1] {
        let forger = altering::<Shown>(move |answer| answer[at] ^= 2);
        assert_refused(scene.greet(forger), ErrorKind::Unauthenticated, "credential is forged");
    }
    let foreign = altering::<Shown>(move |it| *it = write(&Shown(other.credential.clone()), &[]));
    assert_refused(scene.greet(foreign), ErrorKind::Unauthenticated, "another provider's");
}

#[test]
fn a_credential_other_than_the_one_named_is_refused() {
    let scene = Scene::new(Protocol::TerminalScores);
    let misnamed = altering::<Welcome>(|answer| answer[2] ^= 1);
    assert_refused(scene.greet(misnamed), ErrorKind::Unauthenticated, "not the one");
    assert!(scene.matches(&OWNER, honestly).unwrap());
}

#[test]
fn a_recorded_greeting_does_not_pass_for_the_device() {
    let scene = Scene::new(Protocol::DeviceScores);
    let recorded = Arc::new(Mutex::new(Vec::new()));
    let tape = recorded.clone();
    scene.greet(altering::<Welcome>(move |it| *tape.lock() = it.clone())).unwrap();
    let replay = altering::<Welcome>(move |answer| *answer = recorded.lock().clone());
    assert_refused(scene.greet(replay), ErrorKind::Unauthenticated, "greeting is forged");
}

#[test]
fn expiry_and_revocation_hold_for_a_cached_and_a_greeted_device() {
    let mut scene = Scene::new(Protocol::TerminalScores);
    let [last, late, revoked] = [(); 3].map(|()| scene.greet(honestly).unwrap());
    assert!(scene.decide(last, &OWNER, EXPIRES - 1).unwrap().matched);
    assert_refused(scene.decide(late, &OWNER, EXPIRES), ErrorKind::Unauthenticated, "has expired");
    let outcome = scene.terminal.greet(scene.wire(honestly), &scene.status, EXPIRES, |_, _| None);
    assert_refused(outcome, ErrorKind::Unauthenticated, "has expired");

    let stale = scene.greet(honestly).unwrap();
    let outcome = scene.decide(stale, &OWNER, NOW + VISIT_SECONDS);
    assert_refused(outcome, ErrorKind::Unavailable, "approach it again");

    scene.status.revoked.push(scene.device.credential().serial);
    assert_refused(scene.decide(revoked, &OWNER, NOW), ErrorKind::Unauthenticated, "was revoked");
    assert_refused(scene.greet(honestly), ErrorKind::Unauthenticated, "was revoked");
}

#[test]
fn a_credential_is_sent_once_and_cached() {
    let (scene, shown) = (Scene::new(Protocol::TerminalScores), Arc::new(AtomicUsize::new(0)));
    for _ in 0..3 {
        let shown = shown.clone();
        let counting = move |session: &mut Session, request: &[u8]| {
            shown.fetch_add(is::<Show>(request).into(), Relaxed);
            honestly(session, request)
        };
        assert!(scene.matches(&OWNER, counting).unwrap());
    }
    assert_eq!(shown.load(Relaxed), 1);
}

#[test]
fn a_ciphertext_that_is_no_unit_is_refused_although_it_is_signed() {
    let prime = KEY.primes()[..KEY_BITS / 16].to_vec();
    let scene = Scene::with(cosine(4), Protocol::Garbled, &OWNER, |credential| {
        credential.ciphertexts.fill(0);
        credential.ciphertexts[..prime.len()].copy_from_slice(&prime);
    });
    assert_refused(scene.greet(honestly), ErrorKind::Protocol, "no unit");
}

#[test]
fn every_answer_is_refused_if_cut_short_lengthened_or_missing() {
    type Fault = fn(Vec<u8>) -> Result<Vec<u8>>;
    let faults: [(Fault, _, _); 4] = [
        (|it| Ok(it[..it.len() - 1].into()), ErrorKind::Protocol, "cut short"),
        (|it| Ok([it, vec![0]].concat()), ErrorKind::Protocol, "too long"),
        (|it| Ok([&[0], &it[1..]].concat()), ErrorKind::Protocol, "upgrade veilmatch on the peer"),
        (|_| Err(Error::new(ErrorKind::Unavailable, "gone")), ErrorKind::Unavailable, "gone"),
    ];
    for (protocol, answers) in PROTOCOLS.into_iter().zip([3, 3, 6]) {
        for (spoilt, (fault, kind, words)) in (1..=answers).flat_map(|at| faults.map(|it| (at, it)))
        {
            let mut count = 0;
            let player = move |session: &mut Session, request: &[u8]| {
                count += 1;
                honestly(session, request).and_then(if count == spoilt { fault } else { Ok })
            };
            assert_refused(Scene::new(protocol).matches(&OWNER, player), kind, words);
        }
    }
}

#[test]
fn a_device_cannot_blame_the_probe_or_flood_the_log() {
    let rude = |_: &mut Session, request: &[u8]| {
        assert!(is::<Hello>(request));
        Err(Error::new(ErrorKind::InvalidTemplate, "x".repeat(10_000)))
    };
    let error = Scene::new(Protocol::Garbled).greet(rude).err().unwrap();
    assert!(error.kind() == ErrorKind::Protocol && error.to_string().len() <= 300);
}
