//! Every frame of the toolkit's sessions and conditional questions, and of a gallery with no dealer:
//! so also those of oblivious transfer and of encrypted products.

use std::array;
use std::collections::HashSet;

use futures_lite::future::zip;
use veilmatch::Result;
use veilmatch::mpc::conditional::{Connective, Inputs, Question};
use veilmatch::mpc::{Factors, Matrix, Seat, Session, Shape, Source, Word, deal};
use veilmatch_base::{Nonce, Party};
use veilmatch_sharing::Side;

use crate::gallery::Kind;
use crate::input::Input;
use crate::links;
use crate::tap::{Stage, Tap};

const PRODUCT: u8 = 0;
const QUESTION: u8 = 1;
const GALLERY: u8 = 2;

pub fn run(input: &[u8]) {
    let mut input = Input(input);
    match input.byte() % 3 {
        PRODUCT => drop(product(input)),
        QUESTION => drop(question(input)),
        _ => links::converse(Kind::NoDealer, input, |_| {}),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut seeds, known) = (Vec::new(), &mut HashSet::new());
    for (source, wide) in (0..4).flat_map(|source| [(source, 0), (source, 1)]) {
        seeds.extend(product(Input(&[source, wide])).seeds(&[PRODUCT, source, wide], known));
    }
    known.clear();
    for (form, guarded) in (0..3).flat_map(|form| [(form, 0), (form, 1)]) {
        seeds.extend(question(Input(&[form, guarded])).seeds(&[QUESTION, form, guarded], known));
    }
    [seeds, links::seeds_of(GALLERY, Kind::NoDealer)].concat()
}

fn product(mut input: Input) -> Tap {
    let (source, wide, tap) = (input.pick(Source::ALL), input.flag(), Tap::default());
    tap.arm(input);
    let mut stage = Stage::new(&tap);
    let (peers, of_first, of_second) = (stage.link(), stage.link(), stage.link());
    stage.spawn(deal(vec![of_first.1, of_second.1]));
    let play = async |index, peer, dealer| {
        let seat = Seat { index, peers: vec![peer], dealer: Some(dealer) };
        match wide {
            true => party::<u64>(seat, source, Factors::Private).await,
            false => party::<u32>(seat, source, Factors::Shared).await,
        }
    };
    let outcome = stage.run(zip(play(0, peers.0, of_first.0), play(1, peers.1, of_second.0)));
    if tap.changed().is_empty() {
        assert_eq!(outcome, Some((Ok(true), Ok(true))), "an honest run went wrong");
    }
    tap
}

/// Multiplies `[3, 4]` by `[10, 100]`, and says whether the product and its sign are right.
async fn party<W: Word>(seat: Seat, source: Source, factors: Factors) -> Result<bool> {
    let (index, shape) = (seat.index, Shape { rows: 1, inner: 2, columns: 1 });
    let own = match index {
        0 => Matrix::new(1, 2, &[3, 4].map(W::wrap))?,
        _ => Matrix::new(2, 1, &[10, 100].map(W::wrap))?,
    };
    let mut session = Session::<W>::start(seat, source).await?;
    let triple = session.triple(shape, factors).await?;
    let product = if factors == Factors::Private {
        session.multiply_private(shape, &own, triple).await?
    } else {
        let left = session.share(0, (index == 0).then_some(&own)).await?;
        let right = session.share(1, (index == 1).then_some(&own)).await?;
        session.multiply(&left, &right, triple).await?
    };
    let signs = session.reveal_non_negative(&product, 12, None).await?;
    let product = session.reveal(&product, None).await?;
    Ok(signs == Some(vec![true]) && product.is_some_and(|it| it.words() == [W::wrap(430)]))
}

fn question(mut input: Input) -> Tap {
    let conditional = |connective, answers| {
        let inputs = Inputs::Conditional(&[true, false], &[5, 3]);
        (Question::conditional(connective, 2, 8), inputs, answers)
    };
    let (question, inputs, answers) = match input.below(3) {
        0 => conditional(Connective::And, vec![true, false]),
        1 => conditional(Connective::Or, vec![true, true]),
        _ => (Question::cosine(2, 4, 5), Inputs::Cosine(&[4, 3], &[700, -1]), vec![false]),
    };
    let (guarded, tap, name) = (input.flag(), Tap::default(), Nonce::fresh());
    let question = question.and_then(|it| if guarded { it.malicious(48) } else { Ok(it) }).unwrap();
    tap.arm(input);
    let mut stage = Stage::new(&tap);
    let [ca, cb, cd, ab, ad, bd] = array::from_fn(|_| stage.link());
    stage.spawn(question.serve(name, Side::A, [ca.1, ab.0, ad.0]));
    stage.spawn(question.serve(name, Side::B, [cb.1, ab.1, bd.0]));
    stage.spawn(question.deal(name, [cd.1, ad.1, bd.1]));
    let outcome = stage.run(question.ask(name, inputs, [ca.0, cb.0, cd.0]));
    let right = outcome.and_then(Result::ok).map(|(given, _)| given == answers);
    match tap.changed()[..] {
        [] => assert_eq!(right, Some(true), "an honest run went wrong"),
        [sender] if guarded && [Party::ServerA as u8, Party::ServerB as u8].contains(&sender) => {
            assert_ne!(right, Some(false), "one server falsified an answer")
        }
        _ => {}
    }
    tap
}
