//! CondEval and the two-round cosine: exact when all are honest, and never wrong when one is not.

use std::array;
use std::cell::RefCell;
use std::collections::HashSet;

use futures_lite::future::{block_on, zip};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use veilmatch_base::{Channel, ErrorKind, Frame, Nonce, Party, Result};
use veilmatch_mpc::conditional::{Connective, Inputs, Question};
use veilmatch_sharing::Side;

const INSTANCES: usize = 40;
/// The bytes of a share in the ring, and of a released key.
const WIDE: usize = 24;
const RELEASE: usize = 33;

/// A frame's sender, its recipient, and how many the one has sent the other before.
type Place = (Party, Party, u8);

/// What the client got, and whether both servers saw the run end as any other.
struct Outcome {
    answers: Result<Vec<bool>>,
    servers_content: bool,
}

/// Runs a question with a client that checks nothing, and lets `tap` change each body on its way.
fn tapped(question: Question, inputs: Inputs, tap: impl FnMut(Place, &mut [u8])) -> Outcome {
    let (tap, name) = (&RefCell::new(tap), Nonce::fresh());
    let parties = [Party::Client, Party::ServerA, Party::ServerB, Party::Dealer];
    let relay = async |from: &Channel, to: &Channel| {
        while let Ok(Frame { head, body }) = from.incoming.recv().await {
            let mut body = body.to_vec();
            let place = (parties[head[1] as usize], parties[head[2] as usize], head[19]);
            tap.borrow_mut()(place, &mut body);
            to.outgoing.send(Frame { head, body: body.into() }).await.ok();
        }
        to.outgoing.close();
    };
    let mut middles = Vec::new();
    let [ca, cb, cd, ab, ad, bd] = array::from_fn(|_| {
        let ((left, a), (b, right)) = (Channel::pair(), Channel::pair());
        middles.push((a, b));
        (left, right)
    });
    let link = |at: usize| {
        let (a, b) = &middles[at];
        zip(relay(a, b), relay(b, a))
    };
    let links = zip(zip(link(0), zip(link(1), link(2))), zip(link(3), zip(link(4), link(5))));
    let client = question.ask_unchecked(name, inputs, [ca.0, cb.0, cd.0]);
    let a = question.serve(name, Side::A, [ca.1, ab.0, ad.0]);
    let b = question.serve(name, Side::B, [cb.1, ab.1, bd.0]);
    let dealer = question.deal(name, [cd.1, ad.1, bd.1]);
    let ((answers, (a, b)), _) = block_on(zip(zip(client, zip(a, b)), zip(dealer, links)));
    Outcome { answers: answers.map(|it| it.0), servers_content: a.is_ok() && b.is_ok() }
}

fn refusal(outcome: Outcome) -> ErrorKind {
    outcome.answers.expect_err("the cheat passed").kind()
}

fn and(len: usize) -> Question {
    Question::conditional(Connective::And, len, 32).unwrap().malicious(INSTANCES as u32).unwrap()
}

fn cosine(dim: usize, (numerator, denominator): (i64, u64)) -> Question {
    Question::cosine(dim, numerator, denominator).unwrap().malicious(INSTANCES as u32).unwrap()
}

/// The dot product, and by how much its square is past the threshold's.
fn margins(x: &[i64], y: &[i64], (p, q): (i64, u64)) -> (i128, i128) {
    let dot = |x: &[i64], y: &[i64]| x.iter().zip(y).map(|(&x, &y)| i128::from(x * y)).sum();
    let (u, p, q): (i128, i128, i128) = (dot(x, y), p.into(), q.into());
    (u, q * q * u * u - p * p * dot(x, x) * dot(y, y))
}

fn check_cosine(x: &[i64], y: &[i64], bound: (i64, u64)) -> bool {
    let (u, z) = margins(x, y, bound);
    let due = if bound.0 >= 0 { u >= 0 && z >= 0 } else { u >= 0 || z <= 0 };
    for question in [Question::cosine(x.len(), bound.0, bound.1).unwrap(), cosine(x.len(), bound)] {
        let decided = question.run(Inputs::Cosine(x, y)).unwrap();
        assert_eq!(decided.answers, [due], "{x:?} {y:?} {bound:?}");
        assert_eq!([1, 2].map(|server| decided.costs[server].online.rounds), [2, 2]);
    }
    due
}

/// Adds to the share in the ring at this index.
fn add(body: &mut [u8], index: usize, error: i128) {
    use veilmatch_sharing::wide::Limbs;
    let share = &mut body[WIDE * index..][..WIDE];
    let sum = bytemuck::pod_read_unaligned::<[u64; 3]>(share).plus(Limbs::wrap(error));
    share.copy_from_slice(bytemuck::bytes_of(&sum));
}

fn is_between_servers((from, to, _): Place) -> bool {
    [from, to].iter().all(|party| matches!(party, Party::ServerA | Party::ServerB))
}

#[test]
fn and_and_or_follow_their_truth_tables_in_one_round() {
    let mut rng = StdRng::seed_from_u64(1);
    for (bits, instances) in [(2, 1), (5, 2), (17, 40), (32, 1), (63, 48), (64, 1), (64, 64)] {
        let ends = [i64::MIN, i64::MAX].map(|end| end >> (64 - bits));
        let random = (0..30).map(|_| rng.random::<i64>() >> (64 - bits));
        let values: Vec<_> = random.chain(ends).chain(-1..=1).flat_map(|it| [it, it]).collect();
        let conditions: Vec<_> = (0..values.len()).map(|at| at % 2 == 1).collect();
        for connective in [Connective::And, Connective::Or] {
            let question = Question::conditional(connective, values.len(), bits).unwrap();
            let inputs = Inputs::Conditional(&conditions, &values);
            let decided = question.malicious(instances).unwrap().run(inputs).unwrap();
            let due = conditions.iter().zip(&values).map(|(&s, &x)| match connective {
                Connective::And => s && x >= 0,
                Connective::Or => s || x >= 0,
            });
            assert_eq!(decided.answers, due.collect::<Vec<_>>(), "{connective:?} on {bits} bits");
            assert_eq!(decided.costs[1].online.rounds, 1);
        }
    }
}

#[test]
fn the_cosine_is_exact_on_the_bound_and_one_step_to_either_side() {
    let vectors: Vec<_> = (0..125).map(|at| [at % 5 - 2, at / 5 % 5 - 2, at / 25 - 2]).collect();
    let vectors: Vec<_> = vectors.into_iter().filter(|vector| *vector != [0; 3]).collect();
    let mut seen = HashSet::new();
    for bound in [(1, 2), (-1, 2), (2, 3), (-2, 3), (0, 1), (1, 1), (-1, 1)] {
        for (x, y) in vectors.iter().flat_map(|x| vectors.iter().map(move |y| (x, y))) {
            let (u, z) = margins(x, y, bound);
            if z.abs() <= 1 && seen.insert((bound, u.signum(), z)) {
                check_cosine(x, y, bound);
            }
        }
    }
    for (sign, z) in [-1, 1].into_iter().flat_map(|sign| [-1, 0, 1].map(|z| (sign, z))) {
        assert!(seen.iter().any(|it| it.0.0.signum() == sign as i64 && (it.1, it.2) == (sign, z)));
    }
}

#[test]
fn the_cosine_is_exact_at_any_lengths_and_the_finest_bounds() {
    let mut rng = StdRng::seed_from_u64(2);
    for run in 0..60 {
        let dim = [1, 2, 192, 512][run % 4];
        let [x, y] = [(); 2].map(|()| {
            let (size, at_ends) = ([1, 100, 1 << 15][rng.random_range(0..3)], rng.random());
            let mut draw = || if at_ends { size } else { rng.random_range(1..=size) };
            let entries: Vec<i64> = (0..dim).map(|_| draw()).collect();
            entries
                .iter()
                .map(|&it| if rng.random_ratio(1, 3) { -it } else { it })
                .collect::<Vec<_>>()
        });
        let y: Vec<_> = y.iter().map(|it| if run % 8 < 4 { *it } else { -it }).collect();
        let dot = |x: &[i64], y: &[i64]| margins(x, y, (0, 1)).0 as f64;
        let steps = dot(&x, &y) / (dot(&x, &x) * dot(&y, &y)).sqrt() * f64::from(1 << 20);
        let near = [-1, 1].map(|step| (steps.round() as i64 + step).clamp(-1 << 20, 1 << 20));
        assert!(check_cosine(&x, &y, (near[0], 1 << 20)));
        assert_eq!(check_cosine(&x, &y, (near[1], 1 << 20)), steps == f64::from(1 << 20));
        for numerator in [-1 << 20, 0, 1 << 20] {
            check_cosine(&x, &y, (numerator, 1 << 20));
        }
    }
}

#[test]
fn a_changed_bit_of_a_released_key_aborts() {
    for bit in (0..8 * RELEASE).chain((8 * RELEASE..8 * RELEASE * INSTANCES).step_by(97)) {
        let cheat = [Party::ServerA, Party::ServerB][bit % 2];
        let outcome = tapped(and(1), Inputs::Conditional(&[true], &[-5]), |place, body| {
            if place.0 == cheat && is_between_servers(place) {
                body[WIDE + bit / 8] ^= 1 << (bit % 8);
            }
        });
        // The honest server itself refuses the key, before it can use it.
        assert!(!outcome.servers_content);
        assert_eq!(refusal(outcome), ErrorKind::Tampering);
    }
}

/// A cheat adds the same errors to what it sends and to what it gets, so both servers open alike.
#[test]
fn errors_in_openings_abort_even_if_they_cancel() {
    for errors in [[10, 0], [10, -10], [1 << 31, -1 << 31], [1 << 126, -1 << 126]] {
        let outcome = tapped(and(2), Inputs::Conditional(&[true; 2], &[-5, 5]), |place, body| {
            if is_between_servers(place) {
                add(body, 0, errors[0]);
                add(body, 1, errors[1]);
            }
        });
        assert_eq!(refusal(outcome), ErrorKind::Tampering);
    }
    for (round, index) in [(0, 0), (0, 1), (0, 2), (1, 0)] {
        let outcome =
            tapped(cosine(2, (9, 10)), Inputs::Cosine(&[3, 4], &[5, 0]), |place, body| {
                if is_between_servers(place) && place.2 == round {
                    add(body, index, 1 << 20);
                }
            });
        assert_eq!(refusal(outcome), ErrorKind::Tampering);
    }
}

#[test]
fn a_server_cannot_shift_an_input_or_its_mask() {
    let inputs = Inputs::Conditional(&[true], &[-5]);
    let other_input = tapped(and(1), inputs, |place, body| {
        if place == (Party::Client, Party::ServerA, 0) {
            add(body, 0, 10);
        }
    });
    assert_eq!(refusal(other_input), ErrorKind::Protocol);
    // B's corrections begin with the traps, and then its share of the input's mask.
    let other_mask = tapped(and(1), inputs, |place, body| {
        if place == (Party::Dealer, Party::ServerB, 1) {
            add(&mut body[8..], 0, -10);
        }
    });
    assert_eq!(refusal(other_mask), ErrorKind::Tampering);
}

/// Whether that is caught depends on the value, which is why no server may hear of it.
#[test]
fn a_flipped_condition_never_changes_the_answer_and_no_server_learns_of_the_abort() {
    let mut caught = [0; 2];
    for (value, instance) in (0..2 * INSTANCES).map(|at| (at % 2, at / 2)) {
        let flip = |flips: u64| {
            let inputs = Inputs::Conditional(&[false], &[value as i64 - 1]);
            tapped(and(1), inputs, |place, body| {
                if place == (Party::Dealer, Party::ServerB, 1) {
                    let share = body[8 + 2 * WIDE..].iter_mut().zip(flips.to_le_bytes());
                    share.for_each(|(byte, flips)| *byte ^= flips);
                }
            })
        };
        let (one, all) = (flip(1 << instance), flip(u64::MAX));
        assert!(one.servers_content && all.servers_content);
        assert_eq!(refusal(all), ErrorKind::Tampering);
        caught[value] += one.answers.map_or(1, |answers| {
            assert_eq!(answers, [false]);
            0
        });
    }
    assert!((1..INSTANCES).contains(&caught[0]) && caught[1] == INSTANCES, "{caught:?}");
}

#[test]
fn a_flipped_share_of_the_answer_aborts() {
    for flips in [1, 1 << (INSTANCES - 1), (1 << INSTANCES) - 1, 1 << 63, u64::MAX] {
        for cheat in [Party::ServerA, Party::ServerB] {
            let outcome = tapped(and(1), Inputs::Conditional(&[true], &[-5]), |place, body| {
                if place == (cheat, Party::Dealer, 0) {
                    body.iter_mut().zip(flips.to_le_bytes()).for_each(|(byte, it)| *byte ^= it);
                }
            });
            assert_eq!(refusal(outcome), ErrorKind::Tampering);
        }
    }
}

/// Places beyond the instances are zero in a bare share, against which the dealer could test guesses.
#[test]
fn the_dealer_gets_each_share_of_an_answer_under_a_pad() {
    let mut beyond = HashSet::new();
    let inputs = Inputs::Conditional(&[true; 8], &[1; 8]);
    let outcome = tapped(and(8), inputs, |(from, to, _), body| {
        if (from, to) == (Party::ServerA, Party::Dealer) {
            let shares = body.as_chunks().0.iter().map(|&share| u64::from_le_bytes(share));
            beyond.extend(shares.take(8).map(|share| share >> INSTANCES));
        }
    });
    assert_eq!(outcome.answers.unwrap(), [true; 8]);
    assert!(beyond.len() > 4);
}

#[test]
fn one_instance_is_never_a_trap_and_two_are_never_both() {
    for instances in (0..200).map(|run| 1 + run % 2) {
        let question = and(1).malicious(instances).unwrap();
        assert_eq!(question.run(Inputs::Conditional(&[true], &[0])).unwrap().answers, [true]);
    }
}

#[test]
fn every_byte_of_an_opened_value_is_uniform_whatever_its_sign() {
    const LEN: usize = 4096;
    for value in [1 << 60, -1 << 60] {
        let question = Question::conditional(Connective::And, LEN, 64).unwrap();
        let mut opened = vec![[0u64; 3]; LEN];
        tapped(question, Inputs::Conditional(&[true; LEN], &[value; LEN]), |place, body| {
            use veilmatch_sharing::wide::Limbs;
            for (sum, share) in opened.iter_mut().zip(body.chunks(WIDE)) {
                if is_between_servers(place) {
                    *sum = sum.plus(bytemuck::pod_read_unaligned(share));
                }
            }
        });
        for byte in 0..WIDE {
            let mut counts = [0.0; 256];
            opened.iter().for_each(|it| counts[usize::from(bytemuck::bytes_of(it)[byte])] += 1.0);
            // Pearson's test, which chance fails once in 10^12 times.
            let misfit: f64 = counts.iter().map(|count: &f64| (count - 16.0).powi(2) / 16.0).sum();
            assert!(misfit < 460.0, "byte {byte}");
        }
    }
}

#[test]
fn a_vector_that_is_zero_or_wraps_is_refused() {
    let (mut rng, honest) = (StdRng::seed_from_u64(3), [300, -400, 500, 7]);
    let mut cheats = vec![[0; 4], array::from_fn(|_| rng.random()), [(1 << 16) + 1, 0, 0, 0]];
    cheats.extend((0..32).map(|j| [0, 1i64 << (63 - j), 0, 0]));
    for cheat in &cheats {
        for inputs in [Inputs::Cosine(cheat, &honest), Inputs::Cosine(&honest, cheat)] {
            let question = cosine(4, (1, 4));
            assert_eq!(refusal(tapped(question, inputs, |_, _| {})), ErrorKind::InvalidTemplate);
            assert_eq!(question.run(inputs).unwrap_err().kind(), ErrorKind::InvalidTemplate);
        }
    }
    // With nothing truncated, the shortest vectors are judged like any others.
    assert!(!check_cosine(&[0, 0, 0, 1], &honest, (1, 4)));
    assert!(check_cosine(&[1 << 16, 0, 0, 0], &honest, (1, 4)));
}

#[test]
fn no_change_to_any_body_turns_the_answer() {
    let (mut rng, mut caught) = (StdRng::seed_from_u64(4), 0);
    let (x, mut bodies) = ([3, 4], Vec::new());
    tapped(cosine(2, (9, 10)), Inputs::Cosine(&x, &x), |place, body| {
        bodies.extend((!body.is_empty()).then_some((place, body.len())))
    });
    for run in 0..100 * bodies.len() {
        let ((target, len), matches) = (bodies[run % bodies.len()], rng.random_ratio(1, 4));
        let (at, flips) = (rng.random_range(0..len), rng.random_range(1..=255));
        let inputs = Inputs::Cosine(&x, if matches { &[6, 7] } else { &[5, 0] });
        let outcome = tapped(cosine(2, (9, 10)), inputs, |place, body| {
            body.iter_mut().skip(at).take(usize::from(place == target)).for_each(|it| *it ^= flips)
        });
        match outcome.answers {
            Ok(answers) => assert_eq!(answers, [matches], "byte {at} of {target:?}"),
            Err(_) => caught += 1,
        }
    }
    assert!(caught > 75 * bodies.len(), "only {caught} changes were noticed");
}
