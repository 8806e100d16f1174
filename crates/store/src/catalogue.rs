//! A server's SQLite catalogue: which slots are in use, whose they are, and the gallery's state.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, Transaction, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::{Error, ErrorKind, Nonce, Result, codec};
use veilmatch_gallery::{Change, Ids, Run, State};
use veilmatch_kernels::system::Process;

use crate::files::{self, At};

const SCHEMA: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE runs (
        first_slot INTEGER PRIMARY KEY,
        len INTEGER NOT NULL,
        batch BLOB NOT NULL,
        batch_row INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE templates (slot INTEGER PRIMARY KEY, id TEXT NOT NULL) STRICT;
    CREATE INDEX templates_by_id ON templates (id);
";

/// A rollback journal, not a write-ahead log: a reader then writes nothing, so a gallery on a full
/// or read-only disk still answers, and no log keeps an id that was removed.
const PRAGMAS: &str = "
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cell_size_check = ON;
    PRAGMA trusted_schema = OFF;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -32768;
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
}

impl Note {
    fn name(self) -> &'static str {
        ["state", "prepared", "unerased"][self as usize]
    }
}

pub struct Catalogue {
    /// None for one in memory.
    path: Option<PathBuf>,
    connection: Mutex<(Process, Connection)>,
}

/// The catalogue within one transaction.
pub struct Tables<'a>(Transaction<'a>, &'a Catalogue);

/// What a transaction can fail with.
pub enum Failure {
    Sqlite(rusqlite::Error),
    Other(Error),
}

type Outcome<T> = Result<T, Failure>;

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

impl Catalogue {
    pub fn create(path: Option<PathBuf>) -> Result<Self> {
        path.as_deref().map(|path| files::create_file(path, &[])).transpose()?;
        let catalogue = Self::open(path)?;
        catalogue.transact(|tables| {
            tables.0.execute_batch(SCHEMA)?;
            tables.set_note(Note::State, &State::default())
        })?;
        Ok(catalogue)
    }

    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        let connection = Mutex::new((Process::current(), connect(path.as_deref())?));
        Ok(Self { path, connection })
    }

    /// Runs `work` in one transaction, which is durable when this returns.
    pub fn transact<T>(&self, work: impl FnOnce(&Tables) -> Outcome<T>) -> Result<T> {
        let (process, connection) = &mut *self.connection.lock();
        if self.path.is_some() && !process.is_current() {
            // SQLite allows no use of an inherited connection, not even closing it.
            std::mem::forget(std::mem::replace(connection, connect(self.path.as_deref())?));
            *process = Process::current();
        }
        let outcome = connection.transaction().map_err(Failure::from).and_then(|transaction| {
            let tables = Tables(transaction, self);
            let value = work(&tables)?;
            tables.0.commit()?;
            Ok(value)
        });
        outcome.map_err(|failure| match failure {
            Failure::Sqlite(cause) => explain(self.path.as_deref(), cause),
            Failure::Other(error) => error,
        })
    }
}

impl Tables<'_> {
    pub fn state(&self) -> Outcome<State> {
        self.note(Note::State)?.ok_or_else(|| self.damaged("it has no state"))
    }

    pub fn note<T: DeserializeOwned>(&self, note: Note) -> Outcome<Option<T>> {
        let mut select = self.0.prepare_cached("SELECT value FROM notes WHERE name = ?")?;
        let bytes: Option<Vec<u8>> =
            select.query_one([note.name()], |row| row.get(0)).optional()?;
        Ok(bytes.map(|bytes| codec::unpack(&bytes, name(self.1.path.as_deref()))).transpose()?)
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
        self.set_note(Note::State, &change.next)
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
        Error::corrupt(name(self.1.path.as_deref()), how).into()
    }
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

fn connect(path: Option<&Path>) -> Result<Connection> {
    let connection = match path {
        Some(path) => {
            path.metadata().at(path)?;
            Connection::open_with_flags(
                path,
                OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
            )
        }
        None => Connection::open_in_memory(),
    };
    let configure = |connection: Connection| {
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch(PRAGMAS)?;
        Ok(connection)
    };
    connection.and_then(configure).map_err(|cause| explain(path, cause))
}

fn name(path: Option<&Path>) -> impl Display {
    path.unwrap_or(Path::new("the catalogue in memory")).display()
}

/// The statements are fixed, so any failure that is not the system's comes from the file.
fn explain(path: Option<&Path>, cause: rusqlite::Error) -> Error {
    let advice = match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "; free some space and try again",
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => "; is the disk full?",
        Some(
            ErrorCode::ReadOnly
            | ErrorCode::PermissionDenied
            | ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::OutOfMemory,
        ) => "",
        _ => return Error::corrupt(name(path), cause),
    };
    Error::new(ErrorKind::Storage, format!("cannot use {}: {cause}{advice}", name(path)))
}
