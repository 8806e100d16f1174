//! What each party receives.

use std::collections::{BTreeSet, HashSet};

use veilmatch::Existing;
use veilmatch::parties::Frame;

use crate::network::*;

const DIM: usize = 4096;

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
