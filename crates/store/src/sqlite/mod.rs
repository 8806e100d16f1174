//! The connection to a server's SQLite catalogue.

mod scrub;
mod tables;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use veilmatch_base::{Error, ErrorKind, Result, ensure};
use veilmatch_gallery::State;
use veilmatch_os::{NoFork, Process};

use self::tables::{SCHEMA, Transaction};
use crate::files::{self, At};
use crate::tables::{Note, Owner, Tables};

/// A rollback journal, not a write-ahead log: a reader then writes nothing, so a gallery on a full
/// or read-only disk still answers, and no log keeps an id that was removed.
const PRAGMAS: &str = "
    PRAGMA page_size = 4096;
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cell_size_check = ON;
    PRAGMA trusted_schema = OFF;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -32768;
";

const PAGE_BYTES: u64 = 4096;

pub struct Sqlite {
    /// None for one in memory.
    path: Option<PathBuf>,
    name: String,
    owner: Owner,
    /// Whether a server answers from it. One that is only copied or checked is never changed.
    serves: bool,
    connected: Mutex<Option<Connected>>,
}

struct Connected {
    connection: Connection,
    origin: Origin,
    /// Whether it leads to a copy in memory, which refuses all writes.
    is_copy: bool,
}

/// The process, and the device, inode and change time of the file. A connection must not be used
/// across a fork, and would go on reading a file that a restore has replaced.
type Origin = Option<(Process, [i64; 4])>;

impl Sqlite {
    pub fn create(path: Option<PathBuf>, owner: Owner) -> Result<Self> {
        path.as_deref().map(|path| files::create_file(path, &[])).transpose()?;
        let catalogue = Self::new(path, owner);
        let no_fork = NoFork::enter();
        let mut connected = catalogue.connect(catalogue.origin()?)?;
        let created = catalogue.run(&mut connected, |transaction| {
            transaction.execute_batch(SCHEMA)?;
            let tables: &dyn Tables = transaction;
            tables.set_note(Note::Owner, &owner)?;
            tables.set_note(Note::State, &State::default())
        });
        *catalogue.connected.lock() = Some(connected);
        drop(no_fork);
        created.map(|()| catalogue)
    }

    pub fn new(path: Option<PathBuf>, owner: Owner) -> Self {
        let name = path.as_deref().unwrap_or(Path::new("the catalogue in memory"));
        Self {
            name: name.display().to_string(),
            path,
            owner,
            serves: false,
            connected: Mutex::default(),
        }
    }

    /// The same catalogue, for a server to answer from.
    pub fn serving(mut self) -> Self {
        self.serves = true;
        self
    }

    /// Runs `work` in one transaction, which is durable when this returns.
    pub fn transact<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        self.begin(|transaction| work(transaction))
    }

    fn begin<T>(&self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let mut slot = self.connected.lock();
        // A child would inherit SQLite's note of the locks held here, and wait for them forever.
        let _no_fork = NoFork::enter();
        let origin = self.origin()?;
        let connected = match slot.take().filter(|connected| connected.origin == origin) {
            Some(connected) => connected,
            None => self.connect_as_owner(origin)?,
        };
        let outcome = self.run(slot.insert(connected), work);
        // The file may have become writable since the copy was made.
        slot.take_if(|connected| connected.is_copy && outcome.is_err());
        outcome
    }

    /// Rewrites the file from what it holds now.
    pub fn rebuild(&self) -> Result<()> {
        self.begin(|transaction| transaction.execute_batch("COMMIT; VACUUM; BEGIN"))
    }

    /// Clears all copies of removed ids from the file.
    pub fn scrub(&self) -> Result<()> {
        let Some(path) = &self.path else {
            return self.transact(|tables| tables.clear_note(Note::Unscrubbed));
        };
        // To close it gives up this process's locks on the file, so it outlives the transaction.
        let file = File::options().read(true).write(true).open(path).at(path)?;
        let scrubbed = self.begin(|transaction| {
            // This write keeps other writers out, and has other connections empty their caches.
            transaction.clear_note(Note::Unscrubbed)?;
            let pages: Vec<u32> = transaction
                .with(scrub::PAGES, |select| select.query_map([], |row| row.get(0))?.collect())?;
            scrub::zero_unallocated(&file, &pages).at(path)
        });
        // This connection's cache would write the old bytes back.
        self.disconnect();
        scrubbed
    }

    fn disconnect(&self) {
        let mut slot = self.connected.lock();
        let _no_fork = NoFork::enter();
        slot.take();
    }

    /// Writes a consistent copy to a new file, and returns its state.
    pub fn copy_to(&self, path: &Path) -> Result<State> {
        files::create_file(path, &[])?;
        self.begin(|transaction| {
            transaction.execute_batch("COMMIT")?;
            // As bytes, since a path need not be UTF-8.
            let path = files::literal(path).into_os_string().into_encoded_bytes();
            transaction.with("VACUUM INTO CAST(? AS TEXT)", |vacuum| vacuum.execute([path]))?;
            transaction.execute_batch("BEGIN")
        })?;
        files::sync(path)?;
        Self::new(Some(path.to_owned()), self.owner).transact(|tables| tables.state())
    }

    fn run<T>(
        &self,
        connected: &mut Connected,
        work: impl FnOnce(&Transaction) -> Result<T>,
    ) -> Result<T> {
        let explain = |cause| explain(&self.name, cause);
        let transaction = connected.connection.transaction().map_err(explain)?;
        let value = work(&Transaction(&transaction, &self.name))?;
        transaction.commit().map(|()| value).map_err(explain)
    }

    fn origin(&self) -> Result<Origin> {
        let Some(path) = &self.path else { return Ok(None) };
        let file = path.metadata().at(path)?;
        Ok(Some((
            Process::current(),
            [file.dev() as i64, file.ino() as i64, file.ctime(), file.ctime_nsec()],
        )))
    }

    fn connect_as_owner(&self, origin: Origin) -> Result<Connected> {
        let mut connected = self.connect(origin)?;
        let owner: Owner = self.run(&mut connected, |transaction| {
            <dyn Tables>::required_note(transaction, Note::Owner)
        })?;
        ensure!(
            owner.0 == self.owner.0,
            OutOfSync,
            "{} belongs to another gallery; if the gallery was replaced, open it again",
            self.name
        );
        if owner.1 != self.owner.1 {
            return Err(Error::corrupt(&self.name, "it is another party's"));
        }
        // SQLite would fill a short last page with zeros. It has undone a torn write by now.
        if let Some(path) = &self.path
            && !path.metadata().at(path)?.len().is_multiple_of(PAGE_BYTES)
        {
            return Err(Error::corrupt(path.display(), "it is truncated"));
        }
        if self.serves
            && !self.run(&mut connected, |it| <dyn Tables>::misspelled(it))?.is_empty()
            && let Err(error) = self.run(&mut connected, |it| <dyn Tables>::normalize_ids(it))
        {
            // A gallery on a full or read-only disk still answers.
            let path = self.path.as_deref().filter(|_| error.kind() == ErrorKind::Storage);
            return self.normalized_copy(path.ok_or(error)?, origin);
        }
        Ok(connected)
    }

    fn normalized_copy(&self, path: &Path, origin: Origin) -> Result<Connected> {
        let mut copy = Connected { is_copy: true, ..Self::new(None, self.owner).connect(origin)? };
        let path = files::literal(path).into_os_string().into_encoded_bytes();
        let explain = |cause| explain(&self.name, cause);
        copy.connection.execute("ATTACH CAST(? AS TEXT) AS file", [path]).map_err(explain)?;
        self.run(&mut copy, |transaction| {
            transaction.execute_batch(SCHEMA)?;
            for table in ["notes", "runs", "changes", "templates"] {
                let sql = format!("INSERT INTO main.{table} SELECT * FROM file.{table}");
                transaction.execute_batch(&sql)?;
            }
            <dyn Tables>::normalize_ids(transaction)
        })?;
        copy.connection.execute_batch("DETACH file; PRAGMA query_only = ON").map_err(explain)?;
        Ok(copy)
    }

    fn connect(&self, origin: Origin) -> Result<Connected> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let attempt = || {
            let connection = match &self.path {
                Some(path) => Connection::open_with_flags(files::literal(path), flags)?,
                None => Connection::open_in_memory()?,
            };
            connection.busy_timeout(Duration::from_secs(60))?;
            connection.set_prepared_statement_cache_capacity(32);
            connection.execute_batch(PRAGMAS)?;
            Ok(Connected { connection, origin, is_copy: false })
        };
        attempt().map_err(|cause| explain(&self.name, cause))
    }
}

/// The statements are fixed, so any failure that is not the system's comes from the file.
fn explain(name: &str, cause: rusqlite::Error) -> Error {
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
        _ => return Error::corrupt(name, cause),
    };
    Error::new(ErrorKind::Storage, format!("cannot use {name}: {cause}{advice}"))
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        self.connected.get_mut().take();
    }
}
