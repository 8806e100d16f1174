//! A gallery's folder: manifests, segments, and the catalogue's notes and rows, on one server or alike
//! on both.

use std::path::Path;
use std::sync::LazyLock;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use serde::{Deserialize, Serialize};
use veilmatch_base::format::CATALOGUE;
use veilmatch_base::{Nonce, Result};
use veilmatch_gallery::{Change, State, Store};
use veilmatch_sharing::{Setup, Side};
use veilmatch_store::{Manifest, Noted, ServerStore};

use crate::files::Folder;
use crate::gallery::{Kind, Step};
use crate::input::{FLIP, Input, encode, pack, unpack};

const KINDS: [Kind; 4] = [Kind::Cosine, Kind::Euclidean, Kind::Iris, Kind::Malicious];
const SERVERS: [&str; 2] = ["server-a", "server-b"];
const SEGMENT: &str = "shares/00000000.seg";

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Manifest,
    /// The setup in all three manifests.
    Setup,
    Segment,
    Note(&'static str),
    /// A prepared change, which is then committed.
    Committed,
    Table(&'static str),
}

const PIECES: [Piece; 11] = [
    Piece::Manifest,
    Piece::Setup,
    Piece::Segment,
    Piece::Note("state"),
    Piece::Note("owner"),
    Piece::Note("prepared"),
    Piece::Note("unerased"),
    Piece::Committed,
    Piece::Table("runs"),
    Piece::Table("templates"),
    Piece::Table("changes"),
];

#[derive(Serialize, Deserialize)]
enum Cell {
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

struct Stored {
    setup: Setup,
    files: Vec<(String, Vec<u8>)>,
}

static STORED: LazyLock<[Stored; 4]> = LazyLock::new(|| KINDS.map(Stored::new));

impl Stored {
    /// Slot 4 has been erased, and slot 5 is another run.
    fn new(kind: Kind) -> Self {
        let folder = Folder::new();
        let gallery = veilmatch::create(folder.path(""), kind.spec()).unwrap();
        kind.enroll(&gallery);
        for id in ["gone", "alice"] {
            gallery.enroll(&[id], &kind.vector(0), veilmatch::Existing::Append).unwrap();
        }
        gallery.remove(&["gone"]).unwrap();
        let Ok(Manifest::Dealer(setup, _)) = Manifest::read(&folder.path("dealer")) else {
            panic!()
        };
        let of =
            |server| ["manifest", "catalogue.db", SEGMENT].map(|name| format!("{server}/{name}"));
        let names = SERVERS.into_iter().flat_map(of).chain(["dealer/manifest".into()]);
        Self { setup, files: names.map(|name| (name.clone(), folder.read(&name))).collect() }
    }
}

pub fn run(input: &[u8]) {
    open(input);
}

/// Whether the answer is right, if the input asks for something that the gallery offers.
fn open(input: &[u8]) -> Option<Result<bool>> {
    let mut input = Input(input);
    let (choice, step, piece) = (input.below(4), input.pick(&Step::ALL), input.pick(&PIECES));
    let (kind, Stored { setup, files }) = (KINDS[choice], &STORED[choice]);
    let sides = input.pick(&[&[Side::A][..], &[Side::B], &Side::BOTH]);
    if !step.suits(kind) {
        return None;
    }
    let folder = Folder::new();
    files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
    if piece == Piece::Setup {
        let (old, new) = (encode(setup), input.edited(&encode(setup)));
        for name in ["server-a/manifest", "server-b/manifest", "dealer/manifest"] {
            let packed = folder.read(name);
            let (role, rest) = unpack(&packed).split_at(1);
            folder.write(name, &pack(&[role, &new, &rest[old.len()..]].concat()));
        }
    }
    for &side in sides {
        let server = SERVERS[side as usize];
        let [manifest, segment, catalogue] =
            ["manifest", SEGMENT, "catalogue.db"].map(|name| format!("{server}/{name}"));
        let catalogue = &folder.path(&catalogue);
        match piece {
            Piece::Manifest => {
                folder.write(&manifest, &pack(&input.edited(unpack(&folder.read(&manifest)))))
            }
            Piece::Setup => {}
            Piece::Segment => folder.write(&segment, &input.edited(&folder.read(&segment))),
            Piece::Note(name) => edit_note(catalogue, name, input),
            Piece::Committed => {
                edit_note(catalogue, "prepared", input);
                _ = ServerStore::open(&folder.path(server), setup, side).commit();
            }
            Piece::Table(name) => edit_table(catalogue, name, input),
        }
    }

    let outcome = veilmatch::open(folder.path("")).and_then(|gallery| step.take(kind, &gallery));
    // What a checksum vouches for may be any gallery, and so may two catalogues that agree.
    let is_damage = piece == Piece::Segment || matches!(piece, Piece::Table(_)) && sides.len() == 1;
    assert!(!is_damage || outcome != Ok(false), "damage gave a wrong answer");
    if input.0.is_empty() && piece != Piece::Committed {
        assert_eq!(outcome, Ok(true), "a sound gallery went wrong");
    }
    if matches!(step, Step::Check) {
        let copy = Folder::new();
        _ = ServerStore::copy(&folder.path(SERVERS[0]), &copy.path(""), setup, Side::A);
    }
    Some(outcome)
}

pub fn seeds() -> Vec<Vec<u8>> {
    LazyLock::force(&STORED);
    let (steps, pieces) = (Step::ALL.len() as u8, PIECES.len() as u8);
    let sound =
        (0..4).flat_map(|kind| (0..steps).map(move |step| vec![kind, step, step % pieces, 2]));
    let edited =
        (0..3 * pieces).map(|at| [&[at % 4, at % steps, at / 3, at % 3], &FLIP[..]].concat());
    sound.chain(edited).collect()
}

fn edit_note(catalogue: &Path, name: &str, input: Input) {
    let catalogue = Connection::open(catalogue).unwrap();
    let note = |name| -> Vec<u8> {
        let sql = "SELECT value FROM notes WHERE name = ?";
        catalogue.query_one(sql, [name], |row| row.get(0)).unwrap()
    };
    let value = match name {
        "prepared" => {
            let old = State::load(CATALOGUE.unpack(&note("state"), name).unwrap());
            let next = State { version: old.version + 1, templates: old.templates - 2, ..old };
            let removed = vec![1..2, 5..6];
            encode(&Change { name: Nonce([1; 16]), next, added: Vec::new(), removed }.store().1)
        }
        "unerased" => encode(&std::slice::from_ref(&(4u64..5))),
        _ => unpack(&note(name)).to_vec(),
    };
    catalogue
        .execute("REPLACE INTO notes VALUES (?, ?)", (name, pack(&input.edited(&value))))
        .unwrap();
}

fn edit_table(catalogue: &Path, name: &str, input: Input) {
    let catalogue = Connection::open(catalogue).unwrap();
    let mut select = catalogue.prepare(&format!("SELECT * FROM {name}")).unwrap();
    let columns = select.column_count();
    let cell = |value| match value {
        Value::Integer(number) => Cell::Integer(number),
        Value::Text(text) => Cell::Text(text),
        Value::Blob(bytes) => Cell::Blob(bytes),
        _ => unreachable!("the tables have no other type"),
    };
    let rows = select.query_map([], |row| (0..columns).map(|at| row.get(at).map(cell)).collect());
    let rows: Vec<Vec<Cell>> = rows.unwrap().map(Result::unwrap).collect();
    let Some(rows) = input.edited_value(&rows) else { return };

    catalogue.execute_batch(&format!("BEGIN; DELETE FROM {name}")).unwrap();
    let insert = format!("INSERT INTO {name} VALUES ({})", vec!["?"; columns].join(","));
    for row in rows {
        let values = row.into_iter().map(|cell| match cell {
            Cell::Integer(number) => Value::Integer(number),
            Cell::Text(text) => Value::Text(text),
            Cell::Blob(bytes) => Value::Blob(bytes),
        });
        // A row that the schema refuses is left out.
        _ = catalogue.execute(&insert, params_from_iter(values));
    }
    catalogue.execute_batch("COMMIT").unwrap();
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use veilmatch_base::ErrorKind;
    use veilmatch_gallery::Run;

    use super::*;
    use crate::input::replacing;

    /// The refusal of a gallery whose servers both have this note.
    fn refusal(name: &'static str, value: &impl Noted) -> Option<String> {
        let piece = PIECES.iter().position(|&piece| piece == Piece::Note(name)).unwrap() as u8;
        let error = open(&[&[0, 0, piece, 2], &replacing(&encode(&value.store().1))[..]].concat())?
            .err()?;
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        Some(error.to_string())
    }

    #[test]
    fn a_note_that_cannot_be_is_damage_whatever_its_checksum() {
        let refused = |name, error: Option<String>| {
            error.is_some_and(|error| error.contains(&format!("note \"{name}\" names slots")))
        };
        let state = State {
            version: 4,
            history: [1; 32],
            next_slot: 6,
            templates: 5,
            ids: 3,
            ..State::default()
        };
        assert_eq!(refusal("state", &state), None);
        for state in [
            State { version: u64::MAX, ..state },
            State { next_slot: (1 << 32) + 1, ..state },
            State { templates: 7, ..state },
            State { ids: 6, ..state },
        ] {
            assert!(refused("state", refusal("state", &state)), "{state:?}");
        }

        let slots = |bounds: &[(u64, u64)]| -> Vec<_> {
            bounds.iter().map(|&(start, end)| Range { start, end }).collect()
        };
        let (name, next) = (Nonce([1; 16]), State { version: 5, ..state });
        let change = Change { name, next, added: Vec::new(), removed: slots(&[(0, 1), (5, 6)]) };
        assert_eq!(refusal("prepared", &change), None);
        for removed in [&[(5, 4)][..], &[(4, 4)], &[(5, 7)], &[(4, 5), (3, 4)]].map(slots) {
            assert!(refused("unerased", refusal("unerased", &removed)), "{removed:?}");
            let change = Change { removed, ..change.clone() };
            assert!(refused("prepared", refusal("prepared", &change)), "{change:?}");
        }
        for (first_slot, len, batch_row) in [(5, 2, 0), (6, 2, 0), (6, u64::MAX, 0), (6, 1, 7)] {
            let added = vec![Run { first_slot, len, batch: name, batch_row }];
            let change = Change { added, next: State { next_slot: 7, ..next }, ..change.clone() };
            assert!(refused("prepared", refusal("prepared", &change)), "{change:?}");
        }
    }
}
