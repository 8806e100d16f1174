//! The sign gate with real keys, under masks that the test chooses.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use veilmatch_base::Seed;
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::SignGate;
use veilmatch_sharing::Side;

struct Run {
    keys: Vec<u8>,
    shares: [Vec<u8>; 2],
}

fn seeds(test: u8) -> [Seed; 2] {
    [b"a", b"b"].map(|label| Seed::derive(&[test; 32], label))
}

/// Compares each value with zero under its mask.
fn run<W: Word>(gate: SignGate, seeds: &[Seed; 2], cases: &[(i64, i64)]) -> Run {
    let mut masked = [vec![W::default(); cases.len()], vec![W::default(); cases.len()]];
    (0..2).for_each(|side| gate.mask(&seeds[side], &mut masked[side]));
    let mut offsets = Vec::new();
    for (i, &(value, mask)) in cases.iter().enumerate() {
        let offset = W::wrap(mask).minus(masked[0][i]).minus(masked[1][i]);
        masked[0][i] = masked[0][i].plus(W::wrap(value)).plus(offset);
        offsets.push(offset);
    }
    let mut keys = vec![0; SignGate::key_bytes(gate.bits, cases.len())];
    gate.deal([&seeds[0], &seeds[1]], &offsets, &mut keys);
    let shares = Side::BOTH.map(|side| {
        let mut out = vec![0; cases.len().div_ceil(8)];
        let masked = [&masked[0], &masked[1]].map(|words| bytemuck::cast_slice(words));
        gate.finish::<W>(side, &seeds[side as usize], &keys, masked, &mut out);
        out
    });
    Run { keys, shares }
}

fn assert_right<W: Word>(gate: SignGate, cases: &[(i64, i64)]) {
    let [a, b] = run::<W>(gate, &seeds(1), cases).shares;
    for (i, &(value, mask)) in cases.iter().enumerate() {
        let answer = (a[i / 8] ^ b[i / 8]) >> (i % 8) & 1 == 1;
        assert_eq!(
            answer,
            value >= 0,
            "{value} under {mask}, {} bits, {:?}",
            gate.bits,
            gate.backend
        );
    }
}

/// Up to 8 bits a key is one leaf; 11 bits have three levels above it.
#[test]
fn every_value_under_every_mask_at_small_widths() {
    for bits in 1..=11 {
        let half = 1i64 << (bits - 1);
        for mask in 0..2 * half {
            let cases: Vec<_> = (-half..half).map(|value| (value, mask)).collect();
            assert_right::<u32>(
                SignGate { backend: Backend::best(), bits, batch: mask as u64 },
                &cases,
            );
        }
    }
}

/// Funshade's own gate is wrong for every value under the masks `2^(n-1)` and `2^n - 1`.
fn edges<W: Word>(bits: u32) {
    let mut rng = StdRng::seed_from_u64(bits.into());
    let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    let mut masks = vec![0, 1, max - 1, max, min, min + 1, -2, -1];
    masks.extend((0..bits - 1).flat_map(|bit| [1 << bit, (1 << bit) - 1, -1 << bit]));
    masks.extend((0..20).map(|_| rng.random::<i64>()));
    let mut values = vec![-1, 0, 1, min, min + 1, max - 1, max];
    values.extend((0..bits).map(|shift| rng.random_range(min..=max) >> shift));

    let cases: Vec<_> =
        masks.iter().flat_map(|&mask| values.iter().map(move |&value| (value, mask))).collect();
    for backend in Backend::available() {
        assert_right::<W>(SignGate { backend, bits, batch: 0 }, &cases);
    }
}

#[test]
fn edge_values_under_edge_masks_at_full_width() {
    edges::<u32>(32);
    edges::<u64>(64);
}

#[test]
fn edge_values_under_edge_masks_narrower_than_the_ring() {
    edges::<u32>(13);
    edges::<u64>(33);
    edges::<u64>(63);
}

/// With one value under one mask throughout, anything that leaked would stand out as a bias.
#[test]
fn keys_and_output_shares_are_unbiased_whatever_the_mask() {
    const COUNT: usize = 1 << 14;
    let near_half = |ones: usize| ones.abs_diff(COUNT / 2) < 7 * COUNT.isqrt() / 2;
    for case in [(0, 0), (-1, -1), (5, 0x5555_5555)] {
        let gate = SignGate { backend: Backend::best(), bits: 32, batch: 0 };
        let Run { keys, shares } = run::<u32>(gate, &seeds(2), &[case; COUNT]);
        let (corrections, signs) = keys[..keys.len() - 16].split_at(COUNT * 400);
        for bits in [&shares[0][..], &shares[1], signs] {
            assert!(near_half(bits.iter().map(|byte| byte.count_ones() as usize).sum()));
        }
        let mut ones = [[0; 128]; 25];
        for (index, block) in corrections.as_chunks().0.iter().enumerate() {
            for (bit, count) in ones[index / 16 % 25].iter_mut().enumerate() {
                *count += (u128::from_le_bytes(*block) >> bit & 1) as usize;
            }
        }
        assert!(ones.into_iter().flatten().all(near_half));
    }
}

#[test]
fn seeds_and_batches_never_share_a_stream() {
    let masks = |seed: &Seed, batch| {
        let mut words = [0u64; 2];
        SignGate { backend: Backend::best(), bits: 64, batch }.mask(seed, &mut words);
        words
    };
    let seeds: Vec<_> = (0..100).map(|_| Seed::fresh()).collect();
    let all = seeds.iter().flat_map(|seed| (0..10).map(|batch| masks(seed, batch)));
    assert_eq!(all.collect::<std::collections::HashSet<_>>().len(), 1000);
    assert_eq!(format!("{:?}", seeds[0]), "Seed(..)");
}
