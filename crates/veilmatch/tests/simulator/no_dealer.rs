//! Two servers alone: what each receives, and what faulty links do.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use veilmatch::parties::{Client, Nonce};
use veilmatch::{Backend, ErrorKind, Existing, Metric, Query, Spec, SpecBuilder};
use veilmatch_base::ids::Ids;
use veilmatch_gallery::{Known, Operation};
use veilmatch_sharing::{Shares, Witness};

use crate::network::*;
use crate::views::looks_uniform;

fn alone(dim: usize) -> (Client, Arc<Mutex<Wire>>) {
    gallery_of(SpecBuilder::from(spec(dim)).dealer(false).build().unwrap())
}

/// All templates and probes are zero, so whatever is not masked shows, and any mask that is used
/// twice repeats.
#[test]
fn what_the_servers_open_looks_uniform_and_never_repeats_and_nothing_goes_to_a_dealer() {
    for (dim, templates) in [(1024, 2), (1, 4096)] {
        let (gallery, wire) = alone(dim);
        let ids: Vec<_> = (0..templates).map(|id| id.to_string()).collect();
        gallery.enroll(&ids, &vec![0.0; dim * templates], Existing::Refuse).unwrap();
        gallery.prepare(3, Query::default()).unwrap();
        for _ in 0..2 {
            let found = gallery.identify_many(&vec![0.0; 2 * dim], Query::default()).unwrap();
            assert!(found.iter().all(|found| found.ids == ids));
        }

        let log = &wire.lock().log;
        assert!(log.iter().all(|frame| frame.head[TO] != DEALER));
        let opened = |server| {
            let received = log.iter().filter(move |frame| frame.head[TO] == server);
            let masked = received.filter(|f| matches!(f.head[TAG], MASKED_VECTORS | MASKED_SHARES));
            masked.map(|frame| frame.body.to_vec()).filter(|body| body.len() >= 2048)
        };
        let joined = |join: fn(u32, u32) -> u32| {
            opened(1).zip(opened(2)).map(move |(a, b)| {
                let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
                let word = |(&a, &b)| join(u32::from_le_bytes(a), u32::from_le_bytes(b));
                words.flat_map(|pair| word(pair).to_le_bytes()).collect::<Vec<_>>()
            })
        };
        let mut seen = HashSet::new();
        let both = joined(u32::wrapping_add).chain(joined(|a, b| a ^ b));
        for body in opened(1).chain(opened(2)).chain(both) {
            assert!(looks_uniform(&body));
            assert!(body.as_chunks::<16>().0.iter().all(|block| seen.insert(*block)));
        }
        assert!(seen.len() >= 4096);
    }
}

#[test]
fn a_scaled_zero_or_wrapping_vector_is_refused_as_a_probe_and_as_a_template() {
    let spec = Spec::builder(4, Metric::Cosine).min_similarity(0.9).dealer(false).build().unwrap();
    let (gallery, _) = gallery_of(spec.clone());
    gallery.enroll(&["alice"], &[1.0; 4], Existing::Refuse).unwrap();
    let offer = |entry: i32, added: i64| {
        [
            Operation::Verify { id: "alice".into() },
            Operation::Identify { known: Known::default(), query: Query::default(), probes: 1 },
            Operation::Stage {
                change: Nonce::fresh(),
                staged: 0,
                ids: Ids::collect(["mallory"], 0).unwrap(),
                trusted: false,
            },
        ]
        .map(|operation| {
            let witness = Witness::of(&spec);
            let write = |_, out: &mut [i64]| {
                witness.write(&[entry; 4], out);
                out[0] += added;
                Ok(())
            };
            let (a, b) = witness.statement().split(Backend::best(), 1, write).unwrap();
            let shares = Shares { a: Some(a), b: b.into(), ..Shares::default() };
            gallery.send_shares(operation, shares).map_err(|error| error.kind())
        })
    };
    let honest = spec.quantizer().quantize(&[1.0; 4]).ok().unwrap()[0];
    assert_eq!(offer(honest, 0), [Ok(true), Ok(false), Ok(false)]);
    for (entry, added) in [(2 * honest, 0), (0, 0), (honest, 1 << 31)] {
        assert_eq!(offer(entry, added), [Err(ErrorKind::InvalidTemplate); 3]);
    }
}

#[test]
fn a_fault_at_any_frame_of_a_search_is_an_error_or_does_no_harm() {
    let (gallery, wire) = alone(2);
    gallery.enroll(&["near", "far"], &[1.0, 1.0, -2.0, 0.0], Existing::Refuse).unwrap();
    let search = || gallery.identify(&[1.0, 1.5]).map(|found| found.ids);
    search().unwrap();
    wire.lock().log.clear();
    assert_eq!(search().unwrap(), ["near"]);

    let frames = wire.lock().log.len();
    let mut errors = 0;
    for (frame, &fault) in (0..frames).zip(FAULTS.iter().cycle()) {
        wire.lock().fault = Some((fault, frame));
        match search() {
            Ok(ids) => assert_eq!(ids, ["near"], "{fault:?} at frame {frame}"),
            Err(_) => errors += 1,
        }
    }
    assert!(errors > frames / 2);
    wire.lock().fault = None;
    assert_eq!(search().unwrap(), ["near"]);
}
