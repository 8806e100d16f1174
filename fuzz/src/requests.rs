//! A client that sends both servers any operations, with any shares, under commitments that fit.

use veilmatch::{Comparison, Existing, Query, Reveal};
use veilmatch_base::ids::Ids;
use veilmatch_base::{Nonce, Seed};
use veilmatch_gallery::{Known, Operation};
use veilmatch_sharing::{Shares, split, split_trusted};

use crate::gallery::{Kind, Scene, Step};
use crate::input::{Input, encode};

const MAX_REQUESTS: usize = 6;

/// An operation, A's share and B's.
type Request = (Operation, Option<Seed>, Vec<u8>);

pub fn run(input: &[u8]) {
    let mut input = Input(input);
    let kind = input.pick(&Kind::DEALT);
    let requests: Vec<Request> = (0..MAX_REQUESTS).map_while(|_| input.value()).collect();
    if requests.is_empty() {
        return;
    }
    let scene = Scene::of(kind);
    let changes = requests.iter().any(|(operation, ..)| operation.change().is_some());
    let stocks =
        requests.iter().any(|(operation, ..)| matches!(operation, Operation::Prepare { .. }));
    for (operation, a, b) in requests {
        let copy = if kind == Kind::Malicious { b.clone() } else { Vec::new() };
        _ = scene.client.send_shares(operation, Shares { a, b: b.into(), copy: copy.into() });
    }
    let summary = scene.client.clear_up().expect("a client put the servers out of step");
    if summary.version == 1 {
        let right = Step::Verify.take(kind, &scene.client);
        assert_eq!(right, Ok(true), "requests that changed nothing spoiled the gallery");
    }
    if changes || stocks {
        scene.client.check().expect("a client damaged the gallery");
    } else {
        scene.keep();
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let with_kind = |(choice, kind)| {
        let scripts = scripts(kind).into_iter();
        scripts.map(move |script| [vec![choice], script.iter().flat_map(encode).collect()].concat())
    };
    (0..).zip(Kind::DEALT).flat_map(with_kind).collect()
}

fn scripts(kind: Kind) -> Vec<Vec<Request>> {
    let (spec, change, known) = (kind.spec(), Nonce([1; 16]), Known::default());
    let ids = |id| Ids::collect([id], 0).unwrap();
    let bare = |operation| (operation, None, Vec::new());
    let with = |operation, Shares { a, b, .. }| (operation, a, b.to_vec());
    let proven = |operation| with(operation, split(&spec, &kind.vector(2), 0).unwrap());
    let stage = |id, trusted| Operation::Stage { change, staged: 0, ids: ids(id), trusted };
    let enroll = |staged, existing| bare(Operation::Enroll { change, staged, existing });
    let identify = |query| proven(Operation::Identify { known, query, probes: 1 });
    let prepare = Operation::Prepare { known: Some(known), query: Query::default(), queries: 2 };

    let mut scripts = vec![
        vec![bare(Operation::Summary), bare(Operation::Check)],
        vec![bare(Operation::Ids(known)), bare(Operation::Contains(ids("bob")))],
        vec![bare(prepare), identify(Query::default())],
        vec![identify(Query::default().comparison(Comparison::Lean))],
        vec![proven(Operation::Verify { id: "bob".into() })],
        vec![
            bare(Operation::Begin { change }),
            proven(stage("dave", false)),
            proven(Operation::Deduplicate { change, staged: 1, ids: ids("eve"), spare: true }),
            enroll(1, Existing::Refuse),
        ],
        vec![
            with(stage("bob", true), split_trusted(&spec, &kind.vector(5), 0).unwrap()),
            enroll(1, Existing::Replace),
        ],
        vec![bare(Operation::Restage { change }), enroll(4, Existing::Replace)],
        vec![
            bare(Operation::Remove { change, ids: ids("bob") }),
            bare(Operation::Recover { change }),
        ],
        vec![
            bare(Operation::Amend { change, amendment: kind.bound().into() }),
            identify(Query::default()),
        ],
    ];
    scripts.extend(Reveal::ALL.iter().map(|&reveal| vec![identify(reveal.into())]));
    scripts
}
