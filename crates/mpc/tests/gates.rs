//! Circuits among all three parties give what the plain operations do.

use futures_lite::future::{block_on, zip};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use veilmatch_base::{
    Channel, Compute, ErrorKind, Link, Message, Meter, Nonce, Phase, Result, Route, Secret,
};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::gates::*;
use veilmatch_mpc::{Seed, Side};

const COMPARISONS: [Comparison; 2] = [Comparison::OneRound, Comparison::Lean];

#[derive(Serialize, Deserialize)]
struct Round;

impl Message for Round {
    const TAG: u8 = 1;
}

#[derive(Clone, Copy)]
enum Circuit {
    NonNegative,
    Count,
    Any,
    Best,
}

async fn run<W: Word>(
    gates: &mut Gates<'_>,
    circuit: Circuit,
    shares: &[W],
    bits: u32,
) -> Result<Vec<u64>> {
    let values = Values::new(Secret::concat([shares]));
    if let Circuit::Best = circuit {
        let winner = gates.knock_out(Contenders::new(values), bits).await?;
        return Ok(vec![gates.place_if_non_negative(winner, bits).await?]);
    }
    let signs = gates.non_negative(values, bits).await?;
    Ok(match circuit {
        Circuit::Count => vec![gates.count(&signs, shares.len()).await?.into()],
        Circuit::Any => vec![gates.any(&signs, shares.len()).await?],
        _ => signs.to_vec(),
    })
}

struct Run {
    outputs: [Vec<u64>; 2],
    rounds: u64,
    sent: usize,
    dealt: usize,
}

/// `alter` may change B's tape.
fn evaluate<W: Word>(
    circuit: Circuit,
    comparison: Comparison,
    shares: &[Vec<W>; 3],
    bits: u32,
    alter: fn(&mut Tape),
) -> Result<Run> {
    let (lane, seeds) =
        (Lane { backend: Backend::best(), comparison, number: 3 }, [Seed::fresh(), Seed::fresh()]);
    let mut dealer = Gates::dealer(lane, seeds.each_ref(), 0);
    straight_through(run(&mut dealer, circuit, &shares[2], bits))?;
    let mut tape = dealer.finish()?;
    let (of_a, dealt) = (
        Tape { keys: tape.keys.clone(), ..Tape::default() },
        tape.keys.len() + tape.corrections.len(),
    );
    alter(&mut tape);

    let (request, (to_b, to_a)) = (Nonce::fresh(), Channel::pair());
    let server = async |side: Side, tape, channel| {
        let meter = Meter::start(Phase::Online);
        let mut peer = Link::new(Route::new(request, side.party(), side.peer()), channel, &meter);
        let (mut gates, mailbox) = Gates::server(lane, side, &seeds[side as usize], tape);
        let circuit = async move {
            let output = run(&mut gates, circuit, &shares[side as usize], bits).await?;
            gates.finish().map(|_| output)
        };
        let output =
            lockstep(&mut peer, &Round, Compute::current()?, 0, [(mailbox, circuit)]).await?;
        Result::<_>::Ok((output.concat(), meter.take().online))
    };
    let (a, b) = block_on(zip(server(Side::A, of_a, to_b), server(Side::B, tape, to_a)));
    let ((b, usage), (a, _)) = (b?, a?);
    Ok(Run { outputs: [a, b], rounds: usage.rounds, sent: usage.sent as usize, dealt })
}

fn split<W: Word>(rng: &mut StdRng, values: &[i64]) -> [Vec<W>; 3] {
    let [a, dealer] =
        [(); 2].map(|()| values.iter().map(|_| W::wrap(rng.random())).collect::<Vec<_>>());
    let b = (0..values.len()).map(|i| W::wrap(values[i]).minus(a[i]).plus(dealer[i])).collect();
    [a, b, dealer]
}

fn check<W: Word>(rng: &mut StdRng, circuit: Circuit, values: &[i64], bits: u32) {
    let matches = values.iter().filter(|&&value| value >= 0).count() as u64;
    for comparison in COMPARISONS {
        let [a, b] =
            evaluate(circuit, comparison, &split::<W>(rng, values), bits, |_| ()).unwrap().outputs;
        let case = format!("{comparison:?}, {} values of {bits} bits", values.len());
        match circuit {
            Circuit::NonNegative => {
                assert!(
                    values
                        .iter()
                        .enumerate()
                        .all(|(i, &value)| (bit(&a, i) != bit(&b, i)) == (value >= 0)),
                    "{case}"
                )
            }
            Circuit::Count => assert_eq!((a[0] + b[0]) % (1 << 32), matches, "{case}"),
            Circuit::Any => assert_eq!(a[0] ^ b[0], matches.min(1), "{case}"),
            Circuit::Best => {
                let greatest = values.iter().max().filter(|&&value| value >= 0);
                let place = values.iter().position(|value| Some(value) == greatest);
                assert_eq!(a[0] ^ b[0], place.map_or(0, |place| 2 * place as u64 + 1), "{case}");
            }
        }
    }
}

fn signs_at_every_width<W: Word>() {
    let mut rng = StdRng::seed_from_u64(1);
    for bits in 2..=8 * W::BYTES as u32 {
        let (least, most) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
        let mut values = [least, least + 1, -1, 0, 1, most - 1, most].repeat(20);
        values.extend((0..150).map(|_| rng.random_range(least..=most)));
        check::<W>(&mut rng, Circuit::NonNegative, &values, bits);
    }
}

#[test]
fn both_comparisons_find_every_sign_at_every_width() {
    signs_at_every_width::<u16>();
    signs_at_every_width::<u32>();
    signs_at_every_width::<u64>();
}

/// The dealer's mask shifts the two shares, so every pair comes up only over many values: here each
/// is missed with a chance of e^-64.
#[test]
fn the_lean_comparison_is_right_for_every_pair_of_small_shares() {
    let mut rng = StdRng::seed_from_u64(5);
    for bits in 2..=5 {
        let values: Vec<i64> =
            (0..64 << (2 * bits)).map(|i: i64| i << (64 - bits) >> (64 - bits)).collect();
        check::<u16>(&mut rng, Circuit::NonNegative, &values, bits);
    }
}

#[test]
fn counts_and_winners_are_right_with_ties_and_at_every_size() {
    let mut rng = StdRng::seed_from_u64(2);
    for len in (1..=9).chain([63, 64, 65, 127, 129, 1000]) {
        for (least, most) in [(-3, -1), (-3, 0), (0, 0), (-2, 2), (-16_000, 16_000)] {
            let mut values: Vec<i64> = (0..len).map(|_| rng.random_range(least..=most)).collect();
            for _ in 0..2 {
                check::<u16>(&mut rng, Circuit::Best, &values, 16);
                check::<u64>(&mut rng, Circuit::Best, &values, 41);
                check::<u32>(&mut rng, Circuit::Count, &values, 32);
                check::<u32>(&mut rng, Circuit::Any, &values, 17);
                values[len - 1] = most + 1;
            }
        }
    }
}

#[test]
fn the_lean_comparison_takes_what_the_manual_says() {
    let shares = split::<u32>(&mut StdRng::seed_from_u64(3), &[0; 6400]);
    let lean = evaluate(Circuit::NonNegative, Comparison::Lean, &shares, 32, |_| ()).unwrap();
    assert_eq!((lean.rounds, lean.sent * 8 / 6400, lean.dealt * 8), (5, 93, 94 * 6400));
    for comparison in COMPARISONS {
        let run = evaluate(Circuit::NonNegative, comparison, &shares, 32, |_| ()).unwrap();
        assert_eq!(run.rounds, comparison.rounds(32).into());
        assert!(run.dealt <= 6400 * comparison.dealt_bytes::<u32>(32));
    }
}

#[test]
fn a_tape_of_the_wrong_length_is_an_error() {
    let shares = split::<u32>(&mut StdRng::seed_from_u64(4), &[1, -1, 0]);
    let alterations: [fn(&mut Tape); 3] = [
        |tape| tape.corrections.truncate(tape.corrections.len() - 1),
        |tape| tape.corrections = [&tape.corrections[..], &[0]].concat().into(),
        |tape| tape.keys = [&tape.keys[..], &[0]].concat().into(),
    ];
    for (comparison, alter) in
        COMPARISONS.into_iter().flat_map(|way| alterations.map(|alter| (way, alter)))
    {
        let error = evaluate(Circuit::Best, comparison, &shares, 32, alter).err();
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Protocol));
    }
}
