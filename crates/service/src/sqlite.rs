//! The small SQLite databases in which the servers of all three modes remember their callers.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use veilmatch_base::format::Format;
use veilmatch_base::{Error, ErrorKind, Result};
use veilmatch_os::NoFork;
use veilmatch_store::files::literal;

/// How a database's writes are made atomic.
#[derive(Clone, Copy)]
pub enum Journal {
    /// Readers do not wait for a writer.
    WriteAhead,
    /// No file keeps what was deleted.
    Rollback,
}

/// A database that holds no file open between uses.
pub enum Database {
    /// Opened for each use, so that other processes may change it, and this one may fork.
    File(PathBuf, Journal),
    Memory(Mutex<Connection>),
}

impl Database {
    pub fn in_memory() -> rusqlite::Result<Self> {
        let _no_fork = NoFork::enter();
        Connection::open_in_memory().map(|connection| Self::Memory(connection.into()))
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        // A child would inherit SQLite's note of the locks held here, and wait for them forever.
        let _no_fork = NoFork::enter();
        match self {
            Self::File(path, journal) => connect(path, *journal).and_then(|mut db| work(&mut db)),
            Self::Memory(connection) => work(&mut connection.lock()),
        }
    }
}

/// Opens a file that is there already.
pub fn connect(path: &Path, journal: Journal) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(literal(path), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.execute_batch(match journal {
        Journal::WriteAhead => "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
        Journal::Rollback => "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON",
    })?;
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    Ok(connection)
}

/// Runs `work` in a transaction, which a refusal undoes.
pub fn transact<T>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Connection) -> rusqlite::Result<Result<T>>,
) -> rusqlite::Result<Result<T>> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    let outcome = work(&transaction)?;
    if outcome.is_ok() {
        transaction.commit()?;
    }
    Ok(outcome)
}

/// One step from a version of the tables to the next. Step `n` of a list makes version `n + 1`, and
/// one that has been released never changes.
pub type Migration<'a> = &'a dyn Fn(&Connection) -> rusqlite::Result<()>;

/// Brings the tables to the latest version, within the caller's transaction. An empty database gets
/// them all.
pub fn migrate(connection: &Connection, migrations: &[Migration]) -> rusqlite::Result<()> {
    for (made, step) in (1u32..).zip(migrations).skip(version(connection)? as usize) {
        step(connection)?;
        connection.pragma_update(None, "user_version", made)?;
    }
    Ok(())
}

/// Migrates a database that was found at `path`, and writes nothing if it is up to date. Fails if
/// it has no tables, or is from a newer release.
pub fn upgrade(
    connection: &mut Connection,
    path: &Path,
    migrations: &[Migration],
) -> rusqlite::Result<Result<()>> {
    let (found, format) = (version(connection)?, Format::up_to(migrations.len() as u32));
    if (1..format.current).contains(&found) {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        migrate(&transaction, migrations)?;
        transaction.commit()?;
        // So that no page keeps what a step has replaced.
        connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?;
    }
    Ok(format.expect_readable(found, path.display()))
}

/// Writes a table again, within the caller's transaction. SQLite overwrites a deleted row, but not the
/// stale copies of it that it left in pages when it reorganised them. It does overwrite whole pages
/// that it frees.
pub fn rewrite(connection: &Connection, table: &str) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "CREATE TABLE rewriting AS SELECT * FROM {table}; DELETE FROM {table};
        INSERT INTO {table} SELECT * FROM rewriting; DROP TABLE rewriting;"
    ))
}

/// Empties the write-ahead log, which holds old versions of pages.
pub fn empty_journal(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
}

pub fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_one("PRAGMA user_version", [], |row| row.get(0))
}

pub fn explain(place: impl Display, cause: rusqlite::Error) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot use {place}: {cause}"))
}
