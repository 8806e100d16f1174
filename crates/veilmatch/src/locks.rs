//! Keeps the threads and processes that use one embedded gallery out of each other's way.
//!
//! The system drops a file lock when its holder dies, so no crash leaves a gallery locked.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Mutex, RwLock};
use veilmatch_base::{Result, bail, ensure, interrupt};
use veilmatch_disk::{At, files};
use veilmatch_gallery::Access;
use veilmatch_os::{Process, Uninherited};

/// Held by the one who is changing the gallery.
const CHANGE: &str = "change";
/// Shared by readers, and held alone to commit.
const STATE: &str = "state";
/// Passed on the way to `STATE`. A commit holds it while it waits, so readers cannot starve it.
const GATE: &str = "gate";

type Held = Box<dyn Send + Sync>;

pub struct Locks {
    kind: Kind,
    users: Arc<Mutex<Users>>,
}

enum Kind {
    Files(PathBuf),
    Memory { change: Arc<Mutex<()>>, state: Arc<RwLock<()>> },
}

/// The threads that hold or wait for a lock.
struct Users {
    process: Process,
    threads: Vec<(ThreadId, Access)>,
}

/// Is among the users for as long as it lives.
struct User {
    users: Arc<Mutex<Users>>,
    entry: (ThreadId, Access),
}

impl Locks {
    /// Locks on the files in `folder`, which are made if they are missing.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self::new(Kind::Files(folder))
    }

    pub fn in_memory() -> Self {
        Self::new(Kind::Memory { change: Arc::default(), state: Arc::default() })
    }

    fn new(kind: Kind) -> Self {
        Self {
            kind,
            users: Arc::new(Mutex::new(Users { process: Process::current(), threads: Vec::new() })),
        }
    }

    pub fn lock(&self, access: Access) -> Result<Held> {
        let user = self.enter(access)?;
        let held: Held = match (&self.kind, access) {
            (Kind::Files(folder), Access::Change) => {
                Box::new(wait(&folder.join(CHANGE), File::lock)?)
            }
            (Kind::Files(folder), _) => {
                let _gate = wait(&folder.join(GATE), File::lock)?;
                let lock = if access == Access::Read { File::lock_shared } else { File::lock };
                Box::new(wait(&folder.join(STATE), lock)?)
            }
            (Kind::Memory { change, .. }, Access::Change) => Box::new(change.lock_arc()),
            (Kind::Memory { state, .. }, Access::Read) => Box::new(state.read_arc()),
            (Kind::Memory { state, .. }, Access::Commit) => Box::new(state.write_arc()),
        };
        Ok(Box::new((held, user)))
    }

    pub fn try_lock_change(&self) -> Result<Option<Held>> {
        let user = self.enter(Access::Change)?;
        let held: Option<Held> = match &self.kind {
            Kind::Memory { change, .. } => change.try_lock_arc().map(|held| Box::new(held) as Held),
            Kind::Files(folder) => {
                let path = &folder.join(CHANGE);
                let file = open(path)?;
                match file.try_lock() {
                    Ok(()) => Some(Box::new(file)),
                    Err(TryLockError::WouldBlock) => None,
                    Err(TryLockError::Error(cause)) => return Err(cause).at(path),
                }
            }
        };
        Ok(held.map(|held| Box::new((held, user)) as Held))
    }

    fn enter(&self, access: Access) -> Result<User> {
        // A fork copies no other thread, so what one of them was in the middle of stays half done.
        let users = self.users.try_lock_for(Duration::from_secs(10));
        let Some(mut users) =
            users.filter(|users| users.threads.is_empty() || users.process.is_current())
        else {
            bail!(
                Usage,
                "this process was forked while the gallery was in use; open it again here"
            );
        };
        let entry = (thread::current().id(), access);
        ensure!(
            access != Access::Change || !users.threads.contains(&entry),
            Usage,
            "this thread is in the middle of an enrolment; finish it before the next change"
        );
        users.process = Process::current();
        users.threads.push(entry);
        Ok(User { users: self.users.clone(), entry })
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let threads = &mut self.users.lock().threads;
        threads
            .iter()
            .position(|entry| *entry == self.entry)
            .map(|index| threads.swap_remove(index));
    }
}

/// Each lock gets its own opening of the file, and so excludes other threads too. Reading is
/// enough, which lets a gallery be searched on a read-only disk.
fn open(path: &Path) -> Result<Uninherited> {
    Uninherited::open(|| match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            // Backups often leave out empty files and folders.
            if let Some(folder) = path.parent() {
                files::create_folder(folder)
                    .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
            }
            files::private().create(true).open(path).at(path)
        }
        opened => opened.at(path),
    })
}

fn wait(path: &Path, lock: fn(&File) -> io::Result<()>) -> Result<Uninherited> {
    let file = open(path)?;
    while let Err(cause) = lock(&file) {
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause).at(path);
        }
        interrupt::check()?;
    }
    Ok(file)
}
