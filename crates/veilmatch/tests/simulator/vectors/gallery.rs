//! The client, the servers and the dealer.

use std::collections::VecDeque;

use futures_lite::future::{block_on, zip};
use parking_lot::Mutex;
use veilmatch::parties::*;
use veilmatch::{
    Bound, Comparison, Existing, Metric, Precision, Query, Result, Reveal, Security, Spec,
};

use super::{assert_same, blank, logged, recording, restored, stored};
use crate::network::{CLIENT, DEALER, FROM, HELLO, RELEASE, REPORT, TAG, TO, connect_servers};

const KINDS: [&str; 6] = ["cosine", "wide", "compact", "iris", "malicious", "no-dealer"];
const REQUEST: std::ops::Range<usize> = 3..19;
const REPLY: u8 = 2;
const BILL: u8 = 10;
const MATCH_SHARES: u8 = 12;

fn spec(kind: &str) -> Spec {
    let cosine = Spec::builder(8, Metric::Cosine).min_similarity(0.9);
    let spec = match kind {
        "wide" => Spec::builder(8, Metric::Euclidean).max_distance(0.9),
        "compact" => cosine.precision(Precision::Compact),
        "iris" => Spec::builder(128, Metric::MaskedHamming).max_distance(0.2).max_shift(0),
        "malicious" => cosine.security(Security::Malicious),
        _ => cosine.dealer(kind != "no-dealer"),
    };
    spec.build().unwrap()
}

/// Makes every kind of request.
fn story(gallery: &Client, kind: &str) {
    let signs = |bits: u128| -> Vec<f64> {
        (0..gallery.spec().dim()).map(|at| [-1.0, 1.0][(bits >> at & 1) as usize]).collect()
    };
    let [alice, bob, twin, stranger] =
        [0x0f, 0x33, 0x55, 0x69].map(|byte| signs(u128::from_le_bytes([byte; 16])));
    let rows = [&alice[..], &bob, &twin].concat();
    gallery.enroll(&["alice", "bob", "bob"], &rows, Existing::Refuse).unwrap();
    assert_eq!(gallery.identify(&twin).unwrap().ids, ["bob"]);
    assert!(gallery.verify("alice", &alice).unwrap().matched);
    if matches!(kind, "iris" | "no-dealer") {
        return;
    }
    let ask = |probe: &[f64], query: Query| gallery.identify_many(probe, query).unwrap().remove(0);
    assert_eq!(ask(&bob, Reveal::Count.into()).count, Some(1));
    if kind != "malicious" {
        assert!(!ask(&stranger, Reveal::Any.into()).matched);
        assert_eq!(
            ask(&alice, Query::from(Reveal::Ids).comparison(Comparison::Lean)).ids,
            ["alice"]
        );
    }
    if kind == "cosine" {
        assert_eq!(ask(&twin, Reveal::Best.into()).ids, ["bob"]);
        let mut enrollment = gallery.begin(Existing::Refuse).unwrap();
        assert_eq!(enrollment.add_unique(&["robert"], &bob).unwrap(), [0]);
        enrollment.commit().unwrap();
        assert_eq!(gallery.contains(&["robert", "bob"]).unwrap(), [false, true]);
        gallery.set_bound(Bound::min_similarity(0.95)).unwrap();
    }
    gallery.refresh().unwrap();
    assert_eq!(gallery.remove(&["bob"]).unwrap(), 2);
    gallery.prepare(1, Reveal::Ids).unwrap();
    assert_eq!(gallery.identify(&alice).unwrap().ids, ["alice"]);
    gallery.check().unwrap();
}

fn servers(manifests: &Frame) -> (Setup, [Server; 2]) {
    let (setup, keys): (Setup, [ServerKey; 2]) = restored(manifests);
    let mut keys = keys.into_iter();
    let server = |side| {
        let store = Box::new(ServerStore::in_memory(&setup, side).unwrap());
        Server::new(side, setup.clone(), keys.next().unwrap(), store)
    };
    let servers = Side::BOTH.map(server);
    (setup, servers)
}

fn tell_anew(kind: &str) -> Vec<Frame> {
    let (setup, key) = Setup::fresh(spec(kind)).unwrap();
    let manifests = stored(&(&setup, [ServerKey::fresh(), ServerKey::fresh()]));
    let (gallery, wire) = connect_servers(&setup, key, servers(&manifests).1);
    story(&gallery, kind);
    let log = std::mem::take(&mut wire.lock().log);
    let keep = |frame| if setup.spec.has_dealer() { frame } else { blank(frame) };
    [manifests].into_iter().chain(log.into_iter().map(keep)).collect()
}

fn recorded(kind: &str) -> Vec<Frame> {
    recording(&format!("gallery-{kind}"), || tell_anew(kind))
}

/// The frames of each request, link by link.
fn requests(frames: &[Frame]) -> Vec<Vec<Frame>> {
    let sorted = |request: &[Frame]| {
        let mut frames = request.to_vec();
        frames.sort_by_key(|frame| (frame.head[FROM], frame.head[TO]));
        frames
    };
    frames.chunk_by(|a, b| a.head[REQUEST] == b.head[REQUEST]).map(sorted).collect()
}

fn between(frames: &[Frame], from: u8, to: u8) -> impl Iterator<Item = Frame> {
    frames.iter().filter(move |frame| frame.head[FROM..=TO] == [from, to]).cloned()
}

/// Without what is new in every run: a hello's salt, a reply's name and times, and the pads on the
/// shares of a result.
fn lasting(frame: &Frame) -> (String, String) {
    let (mut head, mut body) = (frame.head.to_vec(), &frame.body[..]);
    match head[TAG] {
        HELLO => drop(head.drain(head.len() - 48..head.len() - 32)),
        REPLY => {
            head.drain(TAG + 1..TAG + 17);
            // Two costs are sixteen numbers, and each number ends with its only byte below 128.
            let ends: Vec<_> = (0..head.len()).filter(|&at| head[at] < 128).collect();
            head.truncate(ends[ends.len() - 17] + 1);
            body = &[];
        }
        REPORT => head.truncate(TAG + 33),
        MATCH_SHARES => body = &[],
        _ => {}
    }
    (hex::encode(head), hex::encode(body))
}

/// Both servers' frames, as the client and the dealer send what they sent then.
fn replay([a, b]: &[Server; 2], then: &[Frame]) -> Vec<Frame> {
    let (request, log) = (Nonce(then[0].head[REQUEST].try_into().unwrap()), Mutex::default());
    let serve = async |server: &Server, own: u8, peer: Channel| {
        let (near, far, link) = logged(&log);
        let dealer = async move {
            let deal = async {
                for frame in between(then, DEALER, own) {
                    far.outgoing.send(frame).await.ok();
                }
                far.outgoing.close();
            };
            zip(deal, async { while far.incoming.recv().await.is_ok() {} }).await
        };
        let frame = between(then, CLIENT, own).next().unwrap();
        let (reply, _) = zip(server.serve(request, frame, peer, near), zip(dealer, link)).await;
        log.lock().extend([reply].into_iter().chain(between(then, CLIENT, own)));
    };
    let (left, right, link) = logged(&log);
    block_on(zip(zip(serve(a, 1, left), serve(b, 2, right)), link));
    requests(&log.into_inner()).remove(0)
}

#[test]
fn the_servers_send_what_they_sent_then() {
    for kind in &KINDS[..5] {
        let frames = recorded(kind);
        let (_, servers) = servers(&frames[0]);
        for (number, then) in requests(&frames[1..]).iter().enumerate() {
            let (now, name) = (replay(&servers, then), format!("{kind}, request {number}"));
            let [sent, due] = [&now, then].map(|all| all.iter().map(lasting).collect::<Vec<_>>());
            assert_same(&name, &sent, &due);

            // A count is the sum of the replies' words, and any other answer their exclusive or.
            let [now, then] = [&now, then].map(|frames| {
                let [a, b] = [1, 2].map(|own| between(frames, own, CLIENT).next().unwrap().body);
                let word = |share: &[u8]| share.try_into().map(u32::from_le_bytes).ok();
                let xor: Vec<_> = a.iter().zip(&b).map(|(a, b)| a ^ b).collect();
                (xor, word(&a).zip(word(&b)).map(|(a, b)| a.wrapping_add(b)))
            });
            assert!(now.0 == then.0 || (now.1.is_some() && now.1 == then.1), "{name}");
        }
    }
}

struct Canned(Mutex<VecDeque<Vec<Frame>>>);

impl Transport for Canned {
    fn call(&self, request: Nonce, _: [Frame; 2], _: bool) -> Result<[Frame; 2]> {
        let then = self.0.lock().pop_front().unwrap();
        Ok([1, 2].map(|server| {
            let reply = between(&then, server, CLIENT).next().unwrap();
            let mut head = reply.head.to_vec();
            head[REQUEST].copy_from_slice(&request.0);
            Frame { head: head.into(), ..reply }
        }))
    }

    fn lock(&self, _: Access) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn try_lock_change(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(())))
    }
}

/// Under malicious security a reply is sealed to its own request, so none can be played again.
#[test]
fn the_client_reads_the_replies_of_then() {
    for kind in &KINDS[..4] {
        let frames = recorded(kind);
        let transport = Canned(Mutex::new(requests(&frames[1..]).into()));
        story(&Client::connect(servers(&frames[0]).0, Box::new(transport)).unwrap(), kind);
    }
}

#[test]
fn all_parties_send_messages_of_the_same_kinds_and_sizes() {
    let shape = |Frame { head, body }: &Frame| {
        let varies = [REPLY, BILL, REPORT, RELEASE].contains(&head[TAG]);
        (head[..=TO].to_vec(), head[TAG], (!varies).then_some(head.len()), body.len())
    };
    for kind in KINDS {
        let [now, then] = [tell_anew(kind), recorded(kind)]
            .map(|frames| requests(&frames[1..]).concat().iter().map(shape).collect::<Vec<_>>());
        assert_same(kind, &now, &then);
    }
}
