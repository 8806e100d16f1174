//! What the catalogue holds: which slots are in use, whose they are, and the gallery's state.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::{Error, Nonce, codec};
use veilmatch_gallery::{Change, Ids, Run, State};

pub const SCHEMA: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE runs (
        first_slot INTEGER PRIMARY KEY,
        len INTEGER NOT NULL,
        batch BLOB NOT NULL,
        batch_row INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE changes (name BLOB PRIMARY KEY, erased INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE templates (slot INTEGER PRIMARY KEY, id TEXT NOT NULL) STRICT;
    CREATE INDEX templates_by_id ON templates (id);
";

/// Rows in one `INSERT`, which is several times faster than one statement for each.
const INSERT_ROWS: usize = 128;

/// The checksummed values beside the tables.
#[derive(Clone, Copy)]
pub enum Note {
    /// The committed [`State`].
    State,
    /// The [`Change`] that is prepared.
    Prepared,
    /// Slots that are removed but not yet erased.
    Unerased,
    /// The gallery and the side that this catalogue belongs to.
    Owner,
}

impl Note {
    fn name(self) -> &'static str {
        ["state", "prepared", "unerased", "owner"][self as usize]
    }
}

/// The catalogue within one transaction, and its name for errors.
pub struct Tables<'a>(pub &'a Connection, pub &'a Path);

/// What a transaction can fail with.
pub enum Failure {
    Sqlite(rusqlite::Error),
    Other(Error),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<rusqlite::Error> for Failure {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Tables<'_> {
    pub fn state(&self) -> Outcome<State> {
        self.required_note(Note::State)
    }

    pub fn required_note<T: DeserializeOwned>(&self, note: Note) -> Outcome<T> {
        self.note(note)?.ok_or_else(|| self.damaged(format_args!("it has no {}", note.name())))
    }

    pub fn note<T: DeserializeOwned>(&self, note: Note) -> Outcome<Option<T>> {
        let mut select = self.0.prepare_cached("SELECT value FROM notes WHERE name = ?")?;
        let bytes: Option<Vec<u8>> =
            select.query_one([note.name()], |row| row.get(0)).optional()?;
        Ok(bytes.map(|bytes| codec::unpack(&bytes, self.1.display())).transpose()?)
    }

    pub fn set_note(&self, note: Note, value: &impl Serialize) -> Outcome<()> {
        let mut replace = self.0.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?;
        replace.execute(params![note.name(), &codec::pack(value)[..]])?;
        Ok(())
    }

    pub fn clear_note(&self, note: Note) -> Outcome<()> {
        self.0.prepare_cached("DELETE FROM notes WHERE name = ?")?.execute([note.name()])?;
        Ok(())
    }

    pub fn runs(&self) -> Outcome<Vec<Run>> {
        let mut select = self.0.prepare_cached("SELECT * FROM runs ORDER BY first_slot")?;
        Ok(select.query_map([], run)?.collect::<Result<_, _>>()?)
    }

    /// The last run that starts at or before `slot`.
    fn run_from(&self, slot: u64) -> Outcome<Option<Run>> {
        let sql = "SELECT * FROM runs WHERE first_slot <= ? ORDER BY first_slot DESC LIMIT 1";
        Ok(self.0.prepare_cached(sql)?.query_one([slot as i64], run).optional()?)
    }

    pub fn run_with(&self, slot: u64) -> Outcome<Run> {
        let run = self.run_from(slot)?.filter(|run| run.slots().contains(&slot));
        run.ok_or_else(|| self.damaged(format_args!("it has no record {slot}")))
    }

    /// The unused slots around `slot`, as far as `end`.
    pub fn gap_around(&self, slot: u64, end: u64) -> Outcome<Range<u64>> {
        let start = self.run_from(slot)?.map_or(0, |run| run.slots().end);
        let sql = "SELECT * FROM runs WHERE first_slot > ? ORDER BY first_slot LIMIT 1";
        let next = self.0.prepare_cached(sql)?.query_one([slot as i64], run).optional()?;
        Ok(start..next.map_or(end, |run| run.first_slot))
    }

    /// Adds up the runs, since the gaps between them decide what may be freed.
    pub fn check_runs(&self, state: &State) -> Outcome<()> {
        let total: u64 = self.runs()?.iter().map(|run| run.len).sum();
        if total == state.templates { Ok(()) } else { Err(self.damaged("it has lost templates")) }
    }

    pub fn ids_in(&self, slots: Range<u64>) -> Outcome<Ids> {
        let sql = "SELECT id FROM templates WHERE slot >= ? AND slot < ? ORDER BY slot";
        let mut select = self.0.prepare_cached(sql)?;
        let (mut rows, mut ids) =
            (select.query([slots.start as i64, slots.end as i64])?, Ids::default());
        while let Some(row) = rows.next()? {
            let id = row.get_ref(0)?.as_str().map_err(|cause| self.damaged(cause))?;
            ids.push(id).map_err(|fault| self.damaged(fault))?;
        }
        Ok(ids)
    }

    /// Each id's slots before `end`.
    pub fn slots_of(&self, ids: &[&str], end: u64) -> Outcome<Vec<Vec<u64>>> {
        let sql = "SELECT slot FROM templates WHERE id = ? AND slot < ? ORDER BY slot";
        let mut select = self.0.prepare_cached(sql)?;
        let slots = |id| select.query_map(params![id, end as i64], |row| count(row, 0))?.collect();
        Ok(ids.iter().map(slots).collect::<Result<_, rusqlite::Error>>()?)
    }

    /// One walk along the index, so that memory does not grow with the ids.
    pub fn for_each_shared_id(&self, end: u64, visit: &mut dyn FnMut(&[u64])) -> Outcome<()> {
        let sql = "SELECT slot, id FROM templates INDEXED BY templates_by_id WHERE +slot < ? ORDER BY id, slot";
        let mut select = self.0.prepare_cached(sql)?;
        let (mut rows, mut id, mut slots) = (select.query([end as i64])?, Vec::new(), Vec::new());
        loop {
            let row = rows.next()?;
            let next =
                row.map(|row| Ok::<_, rusqlite::Error>(row.get_ref(1)?.as_bytes()?)).transpose()?;
            if next != Some(&id) {
                if slots.len() > 1 {
                    visit(&slots);
                }
                slots.clear();
                next.unwrap_or_default().clone_into(&mut id);
            }
            let Some(row) = row else { return Ok(()) };
            slots.push(count(row, 0)?);
        }
    }

    pub fn insert_ids(&self, first_slot: u64, ids: &Ids) -> Outcome<()> {
        let mut rows = (first_slot as i64..).zip(ids.iter());
        for (size, statements) in
            [(INSERT_ROWS, ids.len() / INSERT_ROWS), (1, ids.len() % INSERT_ROWS)]
        {
            // A plain INSERT of several rows would journal each statement, to be able to undo it.
            let sql =
                format!("INSERT OR FAIL INTO templates VALUES {}", vec!["(?, ?)"; size].join(","));
            let mut insert = self.0.prepare_cached(&sql)?;
            for _ in 0..statements {
                for (index, (slot, id)) in rows.by_ref().take(size).enumerate() {
                    insert.raw_bind_parameter(2 * index + 1, slot)?;
                    insert.raw_bind_parameter(2 * index + 2, id)?;
                }
                insert.raw_execute()?;
            }
        }
        Ok(())
    }

    pub fn delete_ids(&self, slots: &Range<u64>) -> Outcome<()> {
        let mut delete =
            self.0.prepare_cached("DELETE FROM templates WHERE slot >= ? AND slot < ?")?;
        delete.execute([slots.start as i64, slots.end as i64])?;
        Ok(())
    }

    /// Makes a change whose new ids are there already.
    pub fn apply(&self, change: &Change) -> Outcome<()> {
        change.added.iter().try_for_each(|&run| self.insert_run(run))?;
        let mut delete = self.0.prepare_cached("DELETE FROM runs WHERE first_slot = ?")?;
        for slots in &change.removed {
            self.delete_ids(slots)?;
            let mut slot = slots.start;
            while slot < slots.end {
                let run = self.run_with(slot)?;
                delete.execute([run.first_slot as i64])?;
                let kept = [run.first_slot..slot, slots.end..run.slots().end];
                for kept in kept.into_iter().filter(|kept| !kept.is_empty()) {
                    self.insert_run(run.part(kept))?;
                }
                slot = run.slots().end;
            }
        }
        let mut insert = self.0.prepare_cached("INSERT INTO changes VALUES (?, ?)")?;
        insert.execute(params![change.name.0, total(&change.removed) as i64])?;
        self.set_note(Note::State, &change.next)
    }

    pub fn outcome(&self, change: Nonce) -> Outcome<Option<u64>> {
        let mut select = self.0.prepare_cached("SELECT erased FROM changes WHERE name = ?")?;
        Ok(select.query_one([change.0], |row| count(row, 0)).optional()?)
    }

    fn insert_run(&self, run: Run) -> Outcome<()> {
        let mut insert = self.0.prepare_cached("INSERT INTO runs VALUES (?, ?, ?, ?)")?;
        insert.execute(params![
            run.first_slot as i64,
            run.len as i64,
            run.batch.0,
            run.batch_row as i64
        ])?;
        Ok(())
    }

    pub fn check(&self) -> Outcome<()> {
        let verdict: String =
            self.0.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" { Ok(()) } else { Err(self.damaged(verdict.replace('\n', " "))) }
    }

    fn damaged(&self, how: impl Display) -> Failure {
        Error::corrupt(self.1.display(), how).into()
    }
}

/// The slots in these ranges.
pub fn total(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|slots| slots.end - slots.start).sum()
}

/// Slots and lengths fit 33 bits, so sums of those that are read cannot overflow.
fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    match row.get(column)? {
        count @ 0..=0x1_0000_0000 => Ok(count as u64),
        other => Err(rusqlite::Error::IntegralValueOutOfRange(column, other)),
    }
}

fn run(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run {
        first_slot: count(row, 0)?,
        len: count(row, 1)?,
        batch: Nonce(row.get(2)?),
        batch_row: count(row, 3)?,
    })
}
