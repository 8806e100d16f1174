//! The encoding never overflows, keeps its rounding bound, and stays what stored galleries expect.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use veilmatch_base::ErrorKind;
use veilmatch_template::{
    Fault, MAX_DIM, Metric, Precision, Ring, Security, Spec, SpecBuilder, reference,
};

fn spec(dim: usize, metric: Metric, bound: f64, max_norm: Option<f64>) -> SpecBuilder {
    let builder = Spec::builder(dim, metric).max_norm(max_norm);
    if metric.is_distance() { builder.max_distance(bound) } else { builder.min_similarity(bound) }
}

fn matches(spec: &Spec, x: &[f64], y: &[f64]) -> bool {
    reference::decide(spec, x, y).unwrap()[0]
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn of_length(x: &[f64], length: f64) -> Vec<f64> {
    x.iter().map(|entry| entry / dot(x, x).sqrt() * length).collect()
}

/// Only the spec is stored, so a change here would misread every stored gallery.
#[test]
fn the_derivation_is_frozen() {
    use Metric::*;
    use Ring::*;
    for (builder, expected) in [
        (spec(128, Cosine, 0.93, None), (16384.0, 499_289_950, 32, Bits32)),
        (spec(2048, Hamming, 600.0, None), (1.0, -600, 13, Bits32)),
        (spec(128, Euclidean, 0.6, Some(2.0)), (8192.0, -24_159_191, 32, Bits32)),
        (spec(128, Euclidean, 0.6, Some(99.0)), (8_388_608.0, -25_332_747_903_959, 63, Bits64)),
        (spec(128, Euclidean, 0.6, None), (131_072.0, -6_184_752_906, 64, Bits64)),
        (spec(640, Euclidean, 1000.0, Some(6452.0)), (2.0, -4_000_000, 31, Bits32)),
        (spec(512, InnerProduct, -0.5, Some(1.0)), (16384.0, -268_435_456, 32, Bits32)),
        (spec(512, InnerProduct, 7.0, Some(1e6)), (1024.0, 14_680_064, 63, Bits64)),
    ] {
        let spec = builder.build().unwrap();
        let e = spec.encoding();
        assert_eq!(
            (e.scale, spec.threshold().unwrap(), e.comparison_bits, e.ring),
            expected,
            "{spec:?}"
        );
    }
}

/// The same for the options, and for the norms that the servers check.
#[test]
fn the_derivation_of_each_option_is_frozen() {
    use Metric::*;
    use Ring::*;
    let compact = |builder: SpecBuilder| builder.precision(Precision::Compact);
    let whitened = spec(2, Mahalanobis, 3.0, Some(5.0)).whitening(vec![2.0, 1.0, 0.0, 3.0]);
    let found: Vec<_> = [
        spec(128, Cosine, 0.93, None),
        compact(spec(128, Cosine, 0.93, None)),
        compact(spec(128, Euclidean, 0.6, Some(2.0))),
        spec(128, Cosine, 0.93, None).security(Security::Malicious),
        spec(128, Euclidean, 0.6, Some(2.0)).min_norm(1.0),
        spec(12_800, MaskedHamming, 0.345, None),
        whitened,
    ]
    .map(|builder| {
        let spec = builder.build().unwrap();
        let e = spec.encoding();
        (e.scale, spec.threshold().unwrap(), e.comparison_bits, e.ring, e.squared_norms)
    })
    .into();
    assert_eq!(
        found,
        [
            (16384.0, 499_289_950, 32, Bits32, (268_249_050, 268_621_926)),
            (84.0, -1009, 16, Bits16, (6896, 8038)),
            (42.0, -635, 16, Bits16, (0, 8038)),
            (16384.0, 499_289_950, 32, Bits64, (268_249_050, 268_621_926)),
            (8192.0, -24_159_191, 32, Bits32, (67_015_945, 268_621_926)),
            (1.0, 0, 31, Bits32, (0, 12_800)),
            (1024.0, -9_437_184, 32, Bits32, (0, 314_599_141)),
        ]
    );
}

#[test]
fn bounds_are_inclusive_and_integers_exact() {
    for max_norm in [None, Some(20.0), Some(1e9)] {
        for square in 0..50 {
            let bound = f64::from(square).sqrt();
            let euclidean = spec(50, Metric::Euclidean, bound, max_norm).build().unwrap();
            let product = spec(50, Metric::InnerProduct, square.into(), max_norm).build().unwrap();
            let hamming = spec(50, Metric::Hamming, square.into(), None).build().unwrap();
            for ones in (square - 1).max(0)..=square + 1 {
                let x: Vec<_> = (0..50).map(|i| f64::from(i < ones)).collect();
                assert_eq!(matches(&euclidean, &x, &[0.0; 50]), ones <= square);
                assert_eq!(matches(&hamming, &x, &[0.0; 50]), ones <= square);
                assert_eq!(matches(&product, &x, &[1.0; 50]), ones >= square);
            }
        }
    }
}

#[test]
fn mahalanobis_puts_the_matrix_in_the_cross_term() {
    // W^T W = [[4, 2], [2, 10]], and (1, 2) has the squared distance 4 + 8 + 40 from the origin.
    let within = |square: f64| {
        let builder = spec(2, Metric::Mahalanobis, square.sqrt(), None);
        let spec = builder.whitening(vec![2.0, 1.0, 0.0, 3.0]).build().unwrap();
        matches(&spec, &[4.0, 7.0], &[3.0, 5.0])
    };
    assert!(within(52.0) && !within(51.9));
}

#[test]
fn cosine_takes_any_magnitude() {
    let spec = spec(3, Metric::Cosine, 0.5, None).build().unwrap();
    for factor in [5e-324, 1e-170, 1.0, 1e170, f64::MAX / 4.0] {
        let row = [3.0 * factor, 0.0, -4.0 * factor];
        assert_eq!(spec.quantizer().quantize(&row), Ok(&[9830, 0, -13107][..]), "{factor}");
    }
}

#[test]
fn bad_vectors_are_refused_by_cause() {
    let fault = |metric, max_norm, row: [f64; 2]| {
        spec(2, metric, 1.0, max_norm).build().unwrap().quantizer().quantize(&row).unwrap_err()
    };
    assert_eq!(fault(Metric::Cosine, None, [0.0, -0.0]), Fault::Zero);
    assert_eq!(fault(Metric::Cosine, None, [1.0, f64::NAN]), Fault::Nan(1));
    assert_eq!(fault(Metric::Euclidean, None, [f64::NEG_INFINITY, 0.0]), Fault::Infinite(0));
    assert_eq!(fault(Metric::Euclidean, None, [1e200, 0.0]), Fault::BeyondLimit(8192.0));
    assert_eq!(fault(Metric::InnerProduct, Some(5.0), [3.0, 4.001]), Fault::BeyondMaxNorm(5.0));
    for entry in [2.0, -1.0, 0.5, 5e-324, 1e200] {
        assert_eq!(fault(Metric::Hamming, None, [1.0, entry]), Fault::NotABit(1));
    }
}

#[test]
fn a_loose_max_norm_never_rounds_templates_away() {
    let (x, y) = (of_length(&[1.0, 2.0, 3.0], 1.0), of_length(&[3.0, -2.0, 1.0], 1.0));
    for (metric, bound) in [(Metric::Euclidean, 0.6), (Metric::InnerProduct, 0.9)] {
        let usable = spec(3, metric, bound, Some(1e4)).build().unwrap();
        assert!(matches(&usable, &x, &x) && !matches(&usable, &x, &y));
        let hopeless = spec(3, metric, bound, Some(1e9)).build().unwrap();
        assert_eq!(hopeless.quantizer().quantize(&x), Err(Fault::FarBelowLimit(1e9)));
        assert_eq!(hopeless.quantizer().quantize(&[1, 2, 3]), Ok(&[1, 2, 3][..]));
    }
}

#[test]
fn a_concealed_spec_encodes_alike_and_is_the_same_for_different_bounds() {
    for (metric, bounds, max_norm) in [
        (Metric::Cosine, [0.93, -0.2], None),
        (Metric::Hamming, [3.0, 40.0], None),
        (Metric::Euclidean, [0.6, 3.9], Some(2.0)),
        (Metric::Euclidean, [0.6, 0.01], Some(99.0)),
        (Metric::InnerProduct, [0.5, -0.9], Some(1.0)),
    ] {
        let open = bounds.map(|bound| spec(64, metric, bound, max_norm).build().unwrap());
        let [first, second] = open.each_ref().map(|spec| spec.conceal_bound().unwrap());
        assert_eq!(first, second);
        assert_eq!((first.min_similarity(), first.max_distance()), (None, None));
        assert_eq!(first.threshold().unwrap_err().kind(), ErrorKind::Usage);
        let layout = |spec: &Spec| (spec.encoding().scale, spec.encoding().comparison_bits);
        assert_eq!(layout(&first), layout(&open[0]));
    }
    assert!(spec(64, Metric::Euclidean, 4.0, None).build().unwrap().conceal_bound().is_err());
}

#[test]
fn senseless_specs_are_refused() {
    use Metric::*;
    for builder in [
        spec(0, Cosine, 0.5, None),
        spec(8, Cosine, 1.01, None),
        spec(8, Cosine, f64::NAN, None),
        spec(8, Cosine, 0.5, None).max_distance(0.5),
        spec(8, Cosine, 0.5, None).whitening(vec![1.0; 64]),
        spec(8, Hamming, 0.32, None),
        spec(8, Hamming, 9.0, None),
        spec(8, Euclidean, -0.1, None),
        spec(8, Euclidean, f64::INFINITY, None),
        spec(8, Euclidean, 2.1, Some(1.0)),
        spec(8, Euclidean, 1.0, Some(0.0)),
        spec(8, Euclidean, 1.0, Some(1e20)),
        spec(8, InnerProduct, 4.1, Some(2.0)),
        spec(8, Mahalanobis, 1.0, None),
        spec(8, Mahalanobis, 1.0, None).whitening(vec![1.0; 63]),
        spec(8, Mahalanobis, 1.0, None).whitening(vec![f64::NAN; 64]),
        Spec::builder(8, Euclidean),
    ] {
        assert_eq!(
            builder.clone().build().unwrap_err().kind(),
            ErrorKind::InvalidSpec,
            "{builder:?}"
        );
    }
    assert_eq!(spec(MAX_DIM + 1, Cosine, 0.5, None).build().unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(spec(MAX_DIM, Cosine, 0.5, None).build().unwrap().encoding().ring, Ring::Bits32);
}

fn vectors() -> impl Strategy<Value = [Vec<f64>; 2]> {
    let entry = || prop_oneof![-1.0..-0.01, 0.01..1.0, Just(1.0)];
    (1..70usize).prop_flat_map(move |dim| [vec![entry(); dim], vec![entry(); dim]])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_longest_vectors_fit_the_comparison_at_any_bound(
        [x, _] in vectors(),
        metric in prop::sample::select(&[Metric::Cosine, Metric::InnerProduct, Metric::Euclidean]),
        magnitude in -8.0..9.0,
        place in prop_oneof![Just(0.0), Just(1.0), 0.0..1.0],
    ) {
        let norm = 10f64.powf(magnitude);
        let spec = match metric {
            Metric::Cosine => spec(x.len(), metric, 2.0 * place - 1.0, None),
            Metric::Euclidean => spec(x.len(), metric, 2.0 * place * norm, Some(norm)),
            _ => spec(x.len(), metric, (2.0 * place - 1.0) * (norm * norm), Some(norm)),
        };
        let spec = spec.build().unwrap();
        let encoding = spec.encoding();
        let x = spec.quantizer().quantize(&of_length(&x, norm * (1.0 + 0.99e-6))).unwrap().to_vec();
        for y in [x.clone(), x.iter().map(|entry| -entry).collect()] {
            let margin = reference::score(&spec, &x, &y) - i128::from(spec.threshold().unwrap());
            prop_assert!(margin.abs() < 1 << (encoding.comparison_bits - 1));
        }
        prop_assert!(encoding.comparison_bits <= encoding.ring.bits());
    }

    #[test]
    fn decisions_are_those_of_real_numbers_beyond_the_rounding_bound(
        [x, y] in vectors(),
        max_norm in prop::sample::select(&[None, Some(9.0), Some(300.0)]),
    ) {
        let difference: Vec<_> = x.iter().zip(&y).map(|(x, y)| x - y).collect();
        for (metric, max_norm, real) in [
            (Metric::Cosine, None, dot(&of_length(&x, 1.0), &of_length(&y, 1.0))),
            (Metric::InnerProduct, max_norm, dot(&x, &y)),
            (Metric::Euclidean, max_norm, dot(&difference, &difference).sqrt()),
        ] {
            let at = |bound| spec(x.len(), metric, bound, max_norm).build();
            let gap = at(real.clamp(0.0, 1.0)).unwrap().encoding().rounding_bound;
            for bound in [real - 64.0 * gap, real - 1.01 * gap, real + 1.01 * gap, real + 64.0 * gap] {
                if let Ok(spec) = at(bound) && (bound - real).abs() > spec.encoding().rounding_bound {
                    prop_assert_eq!(matches(&spec, &x, &y), (real < bound) == metric.is_distance());
                }
            }
        }
    }

    #[test]
    fn the_ends_of_cosine_are_exact([x, y] in vectors()) {
        let at = |bound| spec(x.len(), Metric::Cosine, bound, None).build().unwrap();
        prop_assert!(matches(&at(1.0), &x, &x) && !matches(&at(1.0), &x, &of_length(&x, -1.0)));
        prop_assert!(matches(&at(-1.0), &x, &y) && matches(&at(-1.0), &x, &of_length(&x, -1.0)));
    }
}
