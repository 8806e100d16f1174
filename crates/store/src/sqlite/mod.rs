//! The connection to a server's SQLite catalogue.

mod scrub;
mod tables;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use veilmatch_base::{Error, ErrorKind, Result, ensure};
use veilmatch_disk::sqlite::{Connection, Profile};
use veilmatch_disk::{At, files};
use veilmatch_gallery::State;
use veilmatch_os::{NoFork, Process};

use self::tables::SCHEMA;
use crate::tables::{Note, Owner, Tables};

/// A rollback journal, not a write-ahead log: a reader then writes nothing, so a gallery on a full
/// or read-only disk still answers, and no log keeps an id that was removed.
const PROFILE: Profile = Profile {
    pragmas: "
        PRAGMA busy_timeout = 60000;
        PRAGMA page_size = 4096;
        PRAGMA journal_mode = TRUNCATE;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -32768;",
    damaged: |name, cause| Error::corrupt(name, cause),
};

const PAGE_BYTES: u64 = 4096;

pub struct Sqlite {
    /// None for one in memory.
    path: Option<PathBuf>,
    owner: Owner,
    /// Whether a server answers from it. One that is only copied or checked is never changed.
    serves: bool,
    connected: Mutex<Option<Connected>>,
}

struct Connected {
    db: Connection,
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
        let _no_fork = NoFork::enter();
        let connected = catalogue.connect(catalogue.origin()?)?;
        connected.db.transact(|db| {
            db.run(SCHEMA)?;
            <dyn Tables>::set_note(db, Note::Owner, &owner)?;
            <dyn Tables>::set_note(db, Note::State, &State::default())
        })?;
        *catalogue.connected.lock() = Some(connected);
        Ok(catalogue)
    }

    pub fn new(path: Option<PathBuf>, owner: Owner) -> Self {
        Self { path, owner, serves: false, connected: Mutex::default() }
    }

    /// The same catalogue, for a server to answer from.
    pub fn serving(mut self) -> Self {
        self.serves = true;
        self
    }

    /// Runs `work` in one transaction, which is durable when this returns.
    pub fn transact<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        self.with(|db| db.transact(|db| work(db)))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut slot = self.connected.lock();
        // A child would inherit SQLite's note of the locks held here, and wait for them forever.
        let _no_fork = NoFork::enter();
        let origin = self.origin()?;
        let connected = match slot.take().filter(|connected| connected.origin == origin) {
            Some(connected) => connected,
            None => self.connect_as_owner(origin)?,
        };
        let outcome = work(&slot.insert(connected).db);
        // The file may have become writable since the copy was made.
        slot.take_if(|connected| connected.is_copy && outcome.is_err());
        outcome
    }

    /// Rewrites the file from what it holds now.
    pub fn rebuild(&self) -> Result<()> {
        self.with(|db| db.run("VACUUM"))
    }

    /// Clears all copies of removed ids from the file.
    pub fn scrub(&self) -> Result<()> {
        let Some(path) = &self.path else {
            return self.transact(|tables| tables.clear_note(Note::Unscrubbed));
        };
        // To close it gives up this process's locks on the file, so it outlives the transaction.
        let file = File::options().read(true).write(true).open(path).at(path)?;
        let scrub = |db: &Connection| {
            // This write keeps other writers out, and has other connections empty their caches.
            db.clear_note(Note::Unscrubbed)?;
            scrub::zero_unallocated(&file, &db.rows(scrub::PAGES, [], |row| row.get(0))?).at(path)
        };
        let scrubbed = self.with(|db| db.transact(scrub));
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
        self.with(|db| db.copy_to(path))?;
        Self::new(Some(path.to_owned()), self.owner).transact(|tables| tables.state())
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
        let connected = self.connect(origin)?;
        let (db, name) = (&connected.db, &connected.db.name);
        let owner: Owner = <dyn Tables>::required_note(db, Note::Owner)?;
        ensure!(
            owner.0 == self.owner.0,
            OutOfSync,
            "{name} belongs to another gallery; if the gallery was replaced, open it again"
        );
        if owner.1 != self.owner.1 {
            return Err(Error::corrupt(name, "it is another party's"));
        }
        // SQLite would fill a short last page with zeros. It has undone a torn write by now.
        if let Some(path) = &self.path
            && !path.metadata().at(path)?.len().is_multiple_of(PAGE_BYTES)
        {
            return Err(Error::corrupt(path.display(), "it is truncated"));
        }
        if self.serves
            && !db.transact(|db| <dyn Tables>::misspelled(db))?.is_empty()
            && let Err(error) = db.transact(|db| <dyn Tables>::normalize_ids(db))
        {
            // A gallery on a full or read-only disk still answers.
            let path = self.path.as_deref().filter(|_| error.kind() == ErrorKind::Storage);
            return Ok(Connected {
                db: normalized_copy(path.ok_or(error)?)?,
                origin,
                is_copy: true,
            });
        }
        Ok(connected)
    }

    fn connect(&self, origin: Origin) -> Result<Connected> {
        Ok(Connected {
            db: Connection::open(self.path.as_deref(), PROFILE)?,
            origin,
            is_copy: false,
        })
    }
}

fn normalized_copy(path: &Path) -> Result<Connection> {
    let mut copy = Connection::open(None, PROFILE)?;
    copy.name = path.display().to_string();
    copy.execute_on("ATTACH CAST(? AS TEXT) AS file", path)?;
    copy.transact(|db| {
        db.run(SCHEMA)?;
        for table in ["notes", "runs", "changes", "templates"] {
            db.run(&format!("INSERT INTO main.{table} SELECT * FROM file.{table}"))?;
        }
        <dyn Tables>::normalize_ids(db)
    })?;
    copy.run("DETACH file; PRAGMA query_only = ON").map(|()| copy)
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        let _no_fork = NoFork::enter();
        self.connected.get_mut().take();
    }
}
