//! SQLite, opened and explained in one way for every database that a party keeps.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
pub use rusqlite::params;
use rusqlite::types::FromSql;
use rusqlite::{
    ErrorCode, OpenFlags, OptionalExtension, Params, Row, Statement, Transaction,
    TransactionBehavior,
};
use veilmatch_base::format::Format;
use veilmatch_base::{Error, Result, err};
use veilmatch_os::NoFork;

use crate::files;

const HARDENING: &str =
    "PRAGMA secure_delete = ON; PRAGMA cell_size_check = ON; PRAGMA trusted_schema = OFF";

/// What differs between kinds of database.
#[derive(Clone, Copy)]
pub struct Profile {
    /// Its journal, and how that is synced.
    pub pragmas: &'static str,
    /// The error for damage, from the database's name and the cause.
    pub damaged: fn(&str, &dyn Display) -> Error,
}

/// Readers do not wait for a writer.
pub const WRITE_AHEAD: Profile =
    Profile { pragmas: "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL", ..ROLLBACK };
/// No file keeps what was deleted.
pub const ROLLBACK: Profile = Profile {
    pragmas: "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON",
    damaged: |name, cause| err!(Corrupt, "{name} is damaged: {cause}; restore it from a backup"),
};

/// One step from a version of the tables to the next. Step `n` of a list makes version `n + 1`, and
/// one that has been released never changes.
pub type Migration = fn(&Connection) -> Result<()>;

/// Makes a value of one row.
pub trait ReadRow<T>: FnMut(&Row) -> rusqlite::Result<T> {}
impl<T, F: FnMut(&Row) -> rusqlite::Result<T>> ReadRow<T> for F {}

/// A connection whose errors name their database and their cause.
pub struct Connection {
    raw: rusqlite::Connection,
    /// What errors call it.
    pub name: String,
    profile: Profile,
}

impl Connection {
    /// Opens a file that is there already, or else an empty database in memory.
    pub fn open(path: Option<&Path>, profile: Profile) -> Result<Self> {
        let name = path.unwrap_or("the database in memory".as_ref()).display().to_string();
        if path.is_some_and(|path| matches!(path.try_exists(), Ok(false))) {
            return Err((profile.damaged)(&name, &"it is missing"));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let raw =
            rusqlite::Connection::open_with_flags(path.map_or(":memory:".into(), literal), flags)
                .and_then(|raw| raw.busy_timeout(Duration::from_secs(10)).map(|()| raw))
                .map_err(|cause| explain(&name, profile, cause))?;
        raw.set_prepared_statement_cache_capacity(32);
        let db = Self { raw, name, profile };
        db.run(HARDENING).and_then(|()| db.run(profile.pragmas)).map(|()| db)
    }

    /// Runs `work` in one transaction, which an error undoes.
    pub fn transact<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.transact_as(TransactionBehavior::Deferred, work)
    }

    /// The same, and keeps other writers out from the start.
    pub fn write<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.transact_as(TransactionBehavior::Immediate, work)
    }

    /// Runs statements that have no parameters.
    pub fn run(&self, sql: &str) -> Result<()> {
        self.explain(self.raw.execute_batch(sql))
    }

    /// Runs `work` on a prepared statement.
    pub fn with<T>(
        &self,
        sql: &str,
        work: impl FnOnce(&mut Statement) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.explain(self.raw.prepare_cached(sql).and_then(|mut statement| work(&mut statement)))
    }

    /// Runs one statement, and says how many rows it changed.
    pub fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.with(sql, |statement| statement.execute(values))
    }

    /// Whether a query gives any row.
    pub fn exists(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.with(sql, |query| query.exists(values))
    }

    /// The first value of the first row, if there is one.
    pub fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        self.with(sql, |query| query.query_row(values, |row| row.get(0)).optional())
    }

    /// The one row that a query must give.
    pub fn row<T>(&self, sql: &str, values: impl Params, read: impl ReadRow<T>) -> Result<T> {
        self.with(sql, |query| query.query_one(values, read))
    }

    /// All of its rows.
    pub fn rows<T>(&self, sql: &str, values: impl Params, read: impl ReadRow<T>) -> Result<Vec<T>> {
        self.with(sql, |query| query.query_map(values, read)?.collect())
    }

    /// The number of migrations that it has had.
    pub fn version(&self) -> Result<u32> {
        self.row("PRAGMA user_version", [], |row| row.get(0))
    }

    /// Brings the tables to the latest version, and writes nothing if they have it. Fails if there
    /// are none, or they are from a newer release.
    pub fn upgrade(&self, migrations: &[Migration]) -> Result<()> {
        let (found, format) = (self.version()?, Format::up_to(migrations.len() as u32));
        if (1..format.current).contains(&found) {
            self.write(|db| db.migrate(migrations))?;
            // So that no page keeps what a step has replaced.
            self.run("VACUUM").and_then(|()| self.empty_journal())?;
        }
        format.expect_readable(found, &self.name)
    }

    /// Writes a table again, within the caller's transaction. SQLite overwrites a deleted row, but not
    /// the stale copies of it that it left in pages when it reorganised them. It does overwrite whole
    /// pages that it frees.
    pub fn rewrite(&self, table: &str) -> Result<()> {
        self.run(&format!(
            "CREATE TABLE rewriting AS SELECT * FROM {table}; DELETE FROM {table};
            INSERT INTO {table} SELECT * FROM rewriting; DROP TABLE rewriting;"
        ))
    }

    /// Empties the write-ahead log, which holds old versions of pages.
    pub fn empty_journal(&self) -> Result<()> {
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// Writes a consistent copy to a new file.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        files::create_file(path, &[])?;
        self.execute_on("VACUUM INTO CAST(? AS TEXT)", path)?;
        files::sync(path)
    }

    /// Runs a statement that takes a path. That goes as bytes, since it need not be UTF-8.
    pub fn execute_on(&self, sql: &str, path: &Path) -> Result<()> {
        self.execute(sql, [literal(path).as_os_str().as_encoded_bytes()]).map(drop)
    }

    fn migrate(&self, migrations: &[Migration]) -> Result<()> {
        (1..).zip(migrations).skip(self.version()? as usize).try_for_each(|(made, step)| {
            step(self).and_then(|()| self.run(&format!("PRAGMA user_version = {made}")))
        })
    }

    fn transact_as<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let transaction = self.explain(Transaction::new_unchecked(&self.raw, behavior))?;
        let value = work(self)?;
        self.explain(transaction.commit()).map(|()| value)
    }

    fn explain<T>(&self, outcome: rusqlite::Result<T>) -> Result<T> {
        outcome.map_err(|cause| explain(&self.name, self.profile, cause))
    }
}

/// A database that holds no file open between uses.
pub enum Database {
    /// Opened for each use, so that other processes may change it, and this one may fork.
    File(PathBuf, Profile),
    /// For a party that has no folder.
    Memory(Mutex<Connection>),
}

impl Database {
    /// Makes one with the latest tables, in a new file or else in memory.
    pub fn create(
        path: Option<PathBuf>,
        profile: Profile,
        migrations: &[Migration],
    ) -> Result<Self> {
        let database = match path {
            Some(path) => files::create_file(&path, &[]).map(|()| Self::File(path, profile))?,
            None => {
                let _no_fork = NoFork::enter();
                Self::Memory(Connection::open(None, profile)?.into())
            }
        };
        database.write(|db| db.migrate(migrations)).map(|()| database)
    }

    /// The one in a file, after any [`Connection::upgrade`].
    pub fn open(path: PathBuf, profile: Profile, migrations: &[Migration]) -> Result<Self> {
        let database = Self::File(path, profile);
        database.with(|db| db.upgrade(migrations)).map(|()| database)
    }

    /// Runs `work` outside any transaction.
    pub fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        // A child would inherit SQLite's note of the locks held here, and wait for them forever.
        let _no_fork = NoFork::enter();
        match self {
            Self::File(path, profile) => {
                Connection::open(Some(path), *profile).and_then(|db| work(&db))
            }
            Self::Memory(db) => work(&db.lock()),
        }
    }

    /// Runs `work` in a [`Connection::write`].
    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.with(|db| db.write(work))
    }
}

/// SQLite reads a path that begins with `file:` as a URI, whatever its flags say.
fn literal(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

/// The statements are fixed, so any failure that is not the system's comes from the file.
fn explain(name: &str, profile: Profile, cause: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let advice = match cause.sqlite_error_code() {
        Some(DatabaseBusy) => return err!(Busy, "cannot use {name}: {cause}"),
        Some(DiskFull) => "; free some space and try again",
        Some(SystemIoFailure | CannotOpen) => "; is the disk full?",
        Some(ReadOnly | PermissionDenied | DatabaseLocked | FileLockingProtocolFailed) => "",
        Some(OutOfMemory) => "",
        _ => return (profile.damaged)(name, &cause),
    };
    err!(Storage, "cannot use {name}: {cause}{advice}")
}
