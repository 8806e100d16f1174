//! The parties with a tap on every link: what each one sees, and what a faulty link does.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_lite::future::{block_on, zip};
use parking_lot::Mutex;
use veilmatch::parties::*;
use veilmatch::{ErrorKind, Existing, Metric, Result, Spec};

const DIM: usize = 4096;
/// Where a frame's head has its sender, recipient and tag.
const FROM: usize = 1;
const TO: usize = 2;
const TAG: usize = 27;
const CLIENT: u8 = 0;
const DEALER: u8 = 3;
const MASKED_VECTORS: u8 = 4;
const MASKED_SCORES: u8 = 5;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The link breaks instead of delivering the frame.
    Break,
    Repeat,
    /// Delivers the last frame of that kind on that link, from an earlier request.
    Replay,
    /// Delivers the last frame of that kind that was meant for somebody else.
    Misdirect,
    Truncate,
}

#[derive(Default)]
struct Wire {
    log: Vec<Frame>,
    /// The fault, and how many frames pass before it.
    fault: Option<(Fault, usize)>,
}

impl Wire {
    /// What arrives in place of `frame`; nothing if the link breaks.
    fn carry(&mut self, mut frame: Frame) -> Vec<Frame> {
        self.log.push(frame.clone());
        let Some((fault, wait)) = self.fault.take() else { return vec![frame] };
        if wait > 0 {
            self.fault = Some((fault, wait - 1));
            return vec![frame];
        }
        let earlier = |same_link: bool| {
            let alike = |old: &&Frame| {
                old.head[TAG] == frame.head[TAG]
                    && (old.head[..=TO] == frame.head[..=TO]) == same_link
            };
            self.log.iter().rev().skip(1).find(alike).cloned().into_iter().collect()
        };
        match fault {
            Fault::Break => Vec::new(),
            Fault::Repeat => vec![frame.clone(), frame],
            Fault::Replay => earlier(true),
            Fault::Misdirect => earlier(false),
            Fault::Truncate => {
                let part = if frame.body.is_empty() { &mut frame.head } else { &mut frame.body };
                part.truncate(part.len() - 1);
                vec![frame]
            }
        }
    }
}

struct Tapped {
    servers: [Server; 2],
    dealer: Dealer,
    wire: Arc<Mutex<Wire>>,
}

impl Tapped {
    /// Two ends of a link, and the future that carries its frames.
    fn link(&self) -> (Channel, Channel, impl Future) {
        let ((left, a), (b, right)) = (Channel::pair(), Channel::pair());
        let relay = |from: Channel, to: Channel| async move {
            'link: while let Ok(frame) = from.incoming.recv().await {
                let frames = self.wire.lock().carry(frame);
                if frames.is_empty() {
                    break;
                }
                for frame in frames {
                    if to.outgoing.send(frame).await.is_err() {
                        break 'link;
                    }
                }
            }
            from.incoming.close();
            to.outgoing.close();
        };
        let copy = |end: &Channel| Channel {
            outgoing: end.outgoing.clone(),
            incoming: end.incoming.clone(),
        };
        (left, right, zip(relay(copy(&a), copy(&b)), relay(b, a)))
    }

    fn carry_both(&self, frames: [Frame; 2]) -> Result<[Frame; 2]> {
        let [a, b] = frames.map(|frame| self.wire.lock().carry(frame).pop());
        a.zip(b).map(Into::into).ok_or(veilmatch::Error::new(ErrorKind::Unavailable, "link broken"))
    }
}

impl Transport for Tapped {
    fn call(&self, request: Nonce, frames: [Frame; 2], _: bool) -> Result<[Frame; 2]> {
        let [to_a, to_b] = self.carry_both(frames)?;
        let (peers, dealer_a, dealer_b) = (self.link(), self.link(), self.link());
        let a = self.servers[0].serve(request, to_a, peers.0, dealer_a.0);
        let b = self.servers[1].serve(request, to_b, peers.1, dealer_b.0);
        let dealer = self.dealer.serve(request, [dealer_a.1, dealer_b.1]);
        let rest = zip(zip(dealer, peers.2), zip(dealer_a.2, dealer_b.2));
        self.carry_both(block_on(zip(zip(a, b), rest)).0.into())
    }

    fn lock(&self, _: Access) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn try_lock_change(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(())))
    }
}

fn spec(dim: usize) -> Spec {
    Spec::builder(dim, Metric::Euclidean).max_distance(1.0).max_norm(4.0).build().unwrap()
}

fn gallery(dim: usize) -> (Client, Arc<Mutex<Wire>>) {
    let (setup, key) = Setup::fresh(spec(dim)).unwrap();
    let store = |side| Box::new(LocalStore::in_memory(&setup, side).unwrap());
    let servers = Side::BOTH.map(|side| Server::new(side, setup.clone(), store(side)));
    let (dealer, wire) = (Dealer::new(setup.clone(), key).unwrap(), Arc::default());
    let transport = Tapped { servers, dealer, wire: Arc::clone(&wire) };
    (Client::connect(setup, Box::new(transport)).unwrap(), wire)
}

/// Pearson's test on the bytes, at a level that chance passes all but once in 10^12 times.
fn looks_uniform(bytes: &[u8]) -> bool {
    let mut counts = [0.0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1.0);
    let expected = bytes.len() as f64 / 256.0;
    counts.iter().map(|count| (count - expected).powi(2) / expected).sum::<f64>() < 460.0
}

/// All templates and probes are zero, so whatever is not masked shows, and any mask that is used
/// twice repeats.
#[test]
fn all_that_a_server_receives_or_can_open_looks_uniform_and_never_repeats() {
    for (dim, templates) in [(DIM, 2), (1, DIM)] {
        let (gallery, wire) = gallery(dim);
        for _ in 0..2 {
            gallery
                .enroll(&vec!["same"; templates], &vec![0.0; dim * templates], Existing::Append)
                .unwrap();
        }
        gallery.prepare(3).unwrap();
        for _ in 0..2 {
            let found = gallery.identify_many(&vec![0.0; 2 * dim]).unwrap();
            assert!(found.iter().all(|found| found.ids == ["same"]));
        }
        assert!(gallery.verify("same", &vec![0.0; dim]).unwrap().matched);

        let log = &wire.lock().log;
        let received = |server| log.iter().filter(move |frame| frame.head[TO] == server);
        let opened = |server| {
            received(server).filter(|f| matches!(f.head[TAG], MASKED_VECTORS | MASKED_SCORES))
        };
        let words = |frame: &Frame| {
            frame
                .body
                .as_chunks()
                .0
                .iter()
                .map(|&word| u32::from_le_bytes(word))
                .collect::<Vec<_>>()
        };
        let sums = opened(1).zip(opened(2)).map(|(a, b)| {
            words(a)
                .into_iter()
                .zip(words(b))
                .flat_map(|(a, b)| a.wrapping_add(b).to_le_bytes())
                .collect()
        });
        let sums: Vec<Vec<u8>> = sums.collect();
        assert_eq!(sums.len(), 2 + 2 * 3);

        for server in [1, 2] {
            let bodies = received(server)
                .map(|frame| &frame.body[..])
                .chain(sums.iter().map(|sum| &sum[..]));
            let mut seen = HashSet::new();
            for body in bodies.filter(|body| body.len() >= 4 * DIM) {
                assert!(looks_uniform(body));
                assert!(body.chunks_exact(16).all(|block| seen.insert(block)));
            }
            assert!(seen.len() >= DIM);
        }
        for share in received(CLIENT).filter(|frame| frame.body.len() >= 2048) {
            assert!(looks_uniform(&share.body));
        }
    }
}

#[test]
fn the_dealer_gets_the_same_whatever_the_probe_and_the_client_never_talks_to_it() {
    let (gallery, wire) = gallery(2);
    gallery.enroll(&["alice"], &[1.0, 2.0], Existing::Refuse).unwrap();
    let views = [[1.0, 2.0], [-3.0, 0.0]].map(|probe| {
        let before = wire.lock().log.len();
        gallery.identify(&probe).unwrap();
        let log = &wire.lock().log[before..];
        let orders = log.iter().filter(|frame| frame.head[TO] == DEALER);
        orders
            .map(|frame| (frame.head[FROM], frame.head[TAG..].to_vec(), frame.body.len()))
            .collect::<BTreeSet<_>>()
    });
    assert_eq!(views[0], views[1]);
    assert_eq!(
        views[0].iter().map(|(from, _, body)| (*from, *body)).collect::<Vec<_>>(),
        [(1, 0), (2, 0)]
    );
}

/// Runs `step` with each fault at each frame in turn, and returns how often it failed.
fn with_every_fault(wire: &Mutex<Wire>, mut step: impl FnMut(&dyn Fn() -> bool) -> bool) -> usize {
    let mut failures = 0;
    for fault in [Fault::Break, Fault::Repeat, Fault::Replay, Fault::Misdirect, Fault::Truncate] {
        for at in 0.. {
            wire.lock().fault = Some((fault, at));
            let struck = std::cell::Cell::new(false);
            failures += usize::from(!step(&|| struck.replace(wire.lock().fault.take().is_none())));
            if !struck.get() {
                break;
            }
        }
    }
    failures
}

#[test]
fn a_faulty_link_gives_an_error_or_the_right_answer() {
    let (gallery, wire) = gallery(1);
    let ids: Vec<_> = (0..40).map(|i| i.to_string()).collect();
    let templates: Vec<_> = (0..40).map(|i| if i == 7 { 0.0 } else { 3.0 }).collect();
    gallery.enroll(&ids, &templates, Existing::Refuse).unwrap();
    gallery.identify(&[3.0]).unwrap();

    for prepared in [0, 1] {
        let failures = with_every_fault(&wire, |mend| {
            let found = gallery.identify(&[0.5]);
            mend();
            gallery.prepare(prepared).unwrap();
            found.inspect(|found| assert_eq!(found.ids, ["7"])).is_ok()
        });
        assert!(failures >= 40, "only {failures} faults were noticed");
    }
}

#[test]
fn a_faulty_link_leaves_a_change_whole_or_unmade() {
    let (gallery, wire) = gallery(1);
    let mut template = 2.0;
    gallery.enroll(&["alice", "bob"], &[template, 0.0], Existing::Refuse).unwrap();

    let failures = with_every_fault(&wire, |mend| {
        let replaced = gallery.enroll(&["alice"], &[-template], Existing::Replace).is_ok();
        mend();
        template = if replaced { -template } else { template };
        assert_eq!(gallery.identify(&[template]).unwrap().ids, ["alice"]);
        assert_eq!(gallery.summary().unwrap().templates, 2);
        replaced
    });
    assert!(failures >= 40, "only {failures} faults were noticed");
    gallery.check().unwrap();
}

#[test]
fn a_dealer_with_another_key_is_refused() {
    let [(setup, _), (_, key)] = [(); 2].map(|()| Setup::fresh(spec(1)).unwrap());
    assert_eq!(Dealer::new(setup, key).err().unwrap().kind(), ErrorKind::OutOfSync);
}

#[test]
fn a_change_within_a_change_is_refused_and_a_failed_enrolment_cannot_commit() {
    let gallery = veilmatch::in_memory(spec(1)).unwrap();
    let mut enrollment = gallery.begin(Existing::Refuse).unwrap();
    enrollment.add(&["alice"], &[1.0]).unwrap();
    assert_eq!(gallery.remove(&["bob"]).unwrap_err().kind(), ErrorKind::Usage);
    let error = enrollment.add(&["bob", "carol"], &[1.0, f64::NAN]).unwrap_err();
    assert_eq!(error.to_string(), "row 2: entry 0 is NaN");
    assert_eq!(enrollment.commit().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(gallery.ids().unwrap(), [""; 0]);
}
