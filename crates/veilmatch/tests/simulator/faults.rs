//! Links that break, repeat, replay, misdirect, truncate and delay.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use veilmatch::parties::{Dealer, Setup};
use veilmatch::{Comparison, ErrorKind, Existing, Query, Reveal};

use crate::network::*;

/// Runs `step` with each fault at each frame in turn, and returns how often it failed.
fn with_every_fault(wire: &Mutex<Wire>, mut step: impl FnMut(&dyn Fn() -> bool) -> bool) -> usize {
    let mut failures = 0;
    for fault in FAULTS {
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

    let cases = [
        (0, Reveal::Ids, Comparison::OneRound),
        (1, Reveal::Ids, Comparison::OneRound),
        (0, Reveal::Ids, Comparison::Lean),
        (1, Reveal::Best, Comparison::Lean),
    ];
    for (prepared, reveal, comparison) in cases {
        let query = Query::from(reveal).comparison(comparison);
        let failures = with_every_fault(&wire, |mend| {
            let found = gallery.identify_many(&[0.5], query);
            mend();
            gallery.prepare(prepared, query).unwrap();
            found.inspect(|found| assert_eq!(found[0].ids, ["7"])).is_ok()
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

/// Five people, each at one of nine points that do not match each other. Faults strike recovery too.
#[test]
fn random_work_on_faulty_links_follows_a_model_and_reuses_no_mask() {
    let point = |place: u8| [f64::from(place % 3) * 2.0 - 2.0, f64::from(place / 3) * 2.0 - 2.0];
    let mut outcomes = HashSet::new();
    for seed in 0..10 {
        let (gallery, wire) = gallery(2);
        let (mut rng, mut model) = (StdRng::seed_from_u64(seed), BTreeMap::<String, u8>::new());
        let at = |model: &BTreeMap<String, u8>, place| {
            model
                .iter()
                .filter(|entry| *entry.1 == place)
                .map(|(id, _)| id.clone())
                .collect::<Vec<_>>()
        };
        let search = |place| {
            gallery.identify(&point(place)).map(|mut found| {
                found.ids.sort();
                found.ids
            })
        };
        for _ in 0..150 {
            let (id, place) = (rng.random_range(0..5).to_string(), rng.random_range(0..9));
            let (step, mut next) = (rng.random_range(0..6), model.clone());
            wire.lock().weather = Some(StdRng::from_rng(&mut rng));
            let outcome = match step {
                0 => {
                    next.insert(id.clone(), place);
                    gallery.enroll(&[&id], &point(place), Existing::Replace)
                }
                1 if next.remove(&id).is_some() => {
                    gallery.remove(&[&id]).map(|erased| assert_eq!(erased, 1))
                }
                2 => gallery.refresh(),
                3 => gallery.prepare(2, Reveal::Ids),
                4 if model.contains_key(&id) => gallery
                    .verify(&id, &point(place))
                    .map(|found| assert_eq!(found.matched, model[&id] == place)),
                _ => search(place).map(|ids| assert_eq!(ids, at(&model, place))),
            };
            outcomes.insert((step, outcome.is_ok()));
            match outcome {
                Ok(()) => model = next,
                // The client says when it could not learn the outcome, which is then either.
                Err(error) if error.to_string().contains("whole, or not at all") => {
                    wire.lock().weather = None;
                    let holds =
                        |model| (0..9).all(|place| search(place).unwrap() == at(model, place));
                    assert!(holds(&next) || holds(&model), "seed {seed}");
                    model = if holds(&next) { next } else { model };
                }
                Err(_) => {}
            }
        }
        wire.lock().weather = None;
        gallery.check().unwrap();
        assert!((0..9).all(|place| search(place).unwrap() == at(&model, place)), "seed {seed}");

        // The same few vectors are opened again and again, so a mask that is used twice shows.
        let log = &wire.lock().log;
        let sent = log.iter().filter(|frame| frame.head[TAG] == MASKED_VECTORS);
        let mut halves = BTreeMap::<_, Vec<u32>>::new();
        for frame in sent {
            let words = frame.body.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            halves.entry(&frame.head[TO + 1..TO + 17]).or_default().extend(words);
        }
        let opened = halves.values().filter(|words| words.len() == 4);
        let opened: Vec<_> =
            opened.map(|w| [w[0].wrapping_add(w[2]), w[1].wrapping_add(w[3])]).collect();
        assert!(opened.len() > 30);
        assert_eq!(opened.iter().collect::<HashSet<_>>().len(), opened.len(), "seed {seed}");
    }
    assert_eq!(outcomes.len(), 12, "every step both failed and succeeded");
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
