//! Clients that share what no honest one would.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use veilmatch::parties::{Client, Nonce};
use veilmatch::{
    Backend, ErrorKind, Existing, Metric, Precision, Result, Security, Spec, SpecBuilder,
};
use veilmatch_base::ids::Ids;
use veilmatch_gallery::{Known, Operation, Query};
use veilmatch_sharing::{Shares, Witness};

use crate::network::*;

const DIM: usize = 64;

/// Every metric and ring, under each security that has it, with an honest vector.
fn galleries() -> Vec<(Spec, Vec<f64>)> {
    let (real, bits) = ([0.1, -0.05].repeat(DIM / 2), [1.0, 0.0].repeat(DIM / 2));
    let identity = (0..DIM * DIM).map(|at| f64::from(at % (DIM + 1) == 0)).collect::<Vec<_>>();
    let spec = |metric| Spec::builder(DIM, metric);
    let cosine = spec(Metric::Cosine).min_similarity(0.9);
    let cases: [(SpecBuilder, &Vec<f64>); 8] = [
        (cosine.clone(), &real),
        (cosine.precision(Precision::Compact), &real),
        (spec(Metric::InnerProduct).min_similarity(0.3).max_norm(1.0), &real),
        (spec(Metric::Euclidean).max_distance(0.3).max_norm(1.0).min_norm(0.5), &real),
        (spec(Metric::Euclidean).max_distance(0.3), &real),
        (spec(Metric::Mahalanobis).whitening(identity).max_distance(0.3).max_norm(1.0), &real),
        (spec(Metric::Hamming).max_distance(5.0), &bits),
        (spec(Metric::MaskedHamming).max_distance(0.3), &[1.0, -1.0].repeat(DIM / 2)),
    ];
    let specs = cases.into_iter().flat_map(|(builder, honest)| {
        let guarded = builder.clone().security(Security::Malicious).build().ok();
        [builder.build().unwrap()].into_iter().chain(guarded).map(|spec| (spec, honest.clone()))
    });
    let specs: Vec<_> = specs.collect();
    assert_eq!(specs.len(), 13);
    specs
}

fn enrolled(spec: &Spec, honest: &[f64]) -> (Client, Vec<i32>) {
    let (gallery, _) = gallery_of(spec.clone());
    gallery.enroll(&["alice"], honest, Existing::Refuse).unwrap();
    (gallery, spec.quantizer().quantize(honest).ok().unwrap().to_vec())
}

/// Shares of the witness of these integers, as `spoil` leaves it.
fn shares(spec: &Spec, integers: &[i32], spoil: &dyn Fn(&mut [i64])) -> Shares {
    let witness = Witness::of(spec);
    let write = |_, out: &mut [i64]| {
        witness.write(integers, out);
        spoil(out);
        Ok(())
    };
    let (a, b) = witness.statement().split(Backend::best(), 1, write).unwrap();
    let mut shares = Shares { a: Some(a), b: b.into(), ..Shares::default() };
    if spec.security() == Security::Malicious {
        shares.copy = shares.b.clone();
    }
    shares
}

/// Offers them as a probe to verify, as one to identify, and as a template.
fn offer(gallery: &Client, shares: impl Fn() -> Shares) -> [Result<bool>; 3] {
    let ids = Ids::collect(["mallory"], 0).unwrap();
    [
        Operation::Verify { id: "alice".into() },
        Operation::Identify { known: Known::default(), query: Query::default(), probes: 1 },
        Operation::Stage { change: Nonce::fresh(), staged: 0, ids, trusted: false },
    ]
    .map(|operation| gallery.send_shares(operation, shares()))
}

fn assert_refused(gallery: &Client, integers: &[i32], spoil: &dyn Fn(&mut [i64])) {
    for outcome in offer(gallery, || shares(gallery.spec(), integers, spoil)) {
        let kind = outcome.map_err(|error| error.kind());
        assert_eq!(kind, Err(ErrorKind::InvalidTemplate), "{:?}", gallery.spec().encoding());
    }
}

#[test]
fn a_scaled_zero_or_uniform_vector_is_refused() {
    let mut rng = StdRng::seed_from_u64(1);
    for (spec, honest) in galleries() {
        let (gallery, integers) = enrolled(&spec, &honest);
        let accepted = offer(&gallery, || shares(&spec, &integers, &|_| {}));
        assert_eq!(accepted.map(Result::unwrap), [true, false, false]);

        let scaled =
            |factor| integers.iter().map(|it| it.saturating_mul(factor)).collect::<Vec<_>>();
        let (least, most) = spec.encoding().squared_norms;
        let square: u64 = integers.iter().map(|&it| i64::from(it).pow(2) as u64).sum();
        assert_refused(&gallery, &scaled((most / square).isqrt() as i32 + 1), &|_| {});
        if least > 0 {
            assert_refused(&gallery, &scaled(0), &|_| {});
            assert_refused(&gallery, &[&[1][..], &[0; DIM - 1]].concat(), &|_| {});
        }
        let uniform: Vec<i64> = (0..DIM).map(|_| rng.random::<i32>().into()).collect();
        assert_refused(&gallery, &integers, &|witness| witness[..DIM].copy_from_slice(&uniform));
    }
}

/// Adding half a ring to an entry leaves the norm in that ring as it was, and a lone power of two
/// would read the template bit by bit.
#[test]
fn a_vector_that_wraps_is_refused() {
    for (spec, honest) in galleries() {
        let (gallery, integers) = enrolled(&spec, &honest);
        for shift in [15, 16, 31, 32, 48, 62, 63] {
            let power = 1i64 << shift;
            assert_refused(&gallery, &integers, &|it| it[3] = it[3].wrapping_add(power));
            assert_refused(&gallery, &[0; DIM], &|witness| witness[3] = power);
        }
    }
}

#[test]
fn a_false_norm_or_a_false_bit_is_refused() {
    for (spec, honest) in galleries() {
        let (gallery, integers) = enrolled(&spec, &honest);
        let last = Witness::of(&spec).entries() - 1;
        for (at, false_bit) in [(last, 2), (last, -1), (last - 1, 3)] {
            assert_refused(&gallery, &integers, &|witness| witness[at] = false_bit);
        }
        match spec.metric() {
            Metric::Hamming => {}
            // A bit that is both set and clear would count twice in the overlap.
            Metric::MaskedHamming => assert_refused(&gallery, &integers, &|it| it[DIM] = 1),
            // This claims a norm that is within the bounds, but not the vector's.
            _ => assert_refused(&gallery, &integers, &|witness| witness[last - 4] ^= 1),
        }
    }
}

#[test]
fn the_servers_cannot_be_given_different_vectors() {
    for (spec, honest) in galleries() {
        let (gallery, integers) = enrolled(&spec, &honest);
        let mixed = || {
            let [one, other] = [(); 2].map(|()| shares(&spec, &integers, &|_| {}));
            Shares { b: other.b, ..one }
        };
        assert!(offer(&gallery, mixed).iter().all(Result::is_err));
    }
}

#[test]
fn the_norms_that_pass_are_exactly_those_of_the_spec() {
    for (spec, honest) in galleries() {
        if matches!(spec.metric(), Metric::Hamming | Metric::MaskedHamming) {
            continue;
        }
        let (gallery, _) = enrolled(&spec, &honest);
        let with_square = |mut rest: u64| {
            [(); DIM].map(|()| {
                let root = rest.isqrt();
                rest -= root * root;
                root as i32
            })
        };
        let (least, most) = spec.encoding().squared_norms;
        for square in [least, most] {
            let outcomes = offer(&gallery, || shares(&spec, &with_square(square), &|_| {}));
            assert!(outcomes.iter().all(Result::is_ok));
        }
        for square in least.checked_sub(1).into_iter().chain([most + 1]) {
            assert_refused(&gallery, &with_square(square), &|_| {});
        }
    }
}

/// Every entry rounds away from zero, or every one towards it.
#[test]
fn an_honest_vector_at_the_bounds_is_never_refused() {
    for dim in (1..40).chain([100, 129, 511, 1000, 4097]) {
        let spec = |metric| Spec::builder(dim, metric);
        for builder in [
            spec(Metric::Cosine).min_similarity(0.9),
            spec(Metric::Cosine).min_similarity(0.9).precision(Precision::Compact),
            spec(Metric::Euclidean).max_distance(1.0).max_norm(1.0).min_norm(1.0),
            spec(Metric::InnerProduct).min_similarity(0.5).max_norm(1.0),
        ] {
            let gallery = veilmatch::in_memory(builder.build().unwrap()).unwrap();
            let even = vec![(1.0 / dim as f32).sqrt(); dim];
            let lone: Vec<_> = (0..dim).map(|at| -f32::from(at == 0)).collect();
            gallery
                .enroll(&["even", "lone"], &[&even[..], &lone].concat(), Existing::Refuse)
                .unwrap();
            assert!(gallery.verify("even", &even).unwrap().matched);
            assert!(gallery.verify("lone", &lone).unwrap().matched);
        }
    }
}

#[test]
fn a_refused_probe_releases_nothing() {
    for (spec, honest) in galleries() {
        let (gallery, wire) = gallery_of(spec.clone());
        gallery.enroll(&["alice"], &honest, Existing::Refuse).unwrap();
        wire.lock().log.clear();
        assert_refused(&gallery, &[0; DIM], &|witness| witness[0] = 1 << 40);
        for frame in &wire.lock().log {
            assert!(frame.head[TO] != CLIENT || frame.body.is_empty());
            assert_ne!(frame.head[TAG], MASKED_SHARES);
        }
    }
}
