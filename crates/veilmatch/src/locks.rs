//! Keeps the threads and processes that use one embedded gallery out of each other's way.
//!
//! The system drops a file lock when its holder dies, so no crash leaves a gallery locked.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use veilmatch_base::{Result, bail, ensure};
use veilmatch_gallery::Access;
use veilmatch_kernels::system::Process;
use veilmatch_store::files::{self, At};

/// Held by the one who is changing the gallery.
const CHANGE: &str = "change";
/// Shared by readers, and held alone to commit.
const STATE: &str = "state";
/// Passed on the way to `STATE`. A commit holds it while it waits, so readers cannot starve it.
const GATE: &str = "gate";

static INTERRUPT_CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has a wait for another process given up when a signal arrives and `check` returns true. Only
/// the first call counts.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| check);
}

type Held = Box<dyn Send + Sync>;

pub struct Locks {
    kind: Kind,
    users: Arc<Mutex<Users>>,
}

enum Kind {
    Files(PathBuf),
    Memory { change: Arc<Mutex<()>>, state: Arc<RwLock<()>> },
}

/// How many locks this process holds or waits for.
struct Users {
    process: Process,
    count: usize,
}

/// Counts one user for as long as it lives.
struct User(Arc<Mutex<Users>>);

/// Closing the file would not do: a child that was forked meanwhile keeps it open.
struct FileLock(File, Process);

impl Locks {
    /// Locks on the files in `folder`, which are made if they are missing.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self::new(Kind::Files(folder))
    }

    pub fn in_memory() -> Self {
        Self::new(Kind::Memory { change: Arc::default(), state: Arc::default() })
    }

    fn new(kind: Kind) -> Self {
        Self { kind, users: Arc::new(Mutex::new(Users { process: Process::current(), count: 0 })) }
    }

    pub fn lock(&self, access: Access) -> Result<Held> {
        let user = self.enter()?;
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
        let user = self.enter()?;
        let held: Option<Held> = match &self.kind {
            Kind::Memory { change, .. } => change.try_lock_arc().map(|held| Box::new(held) as Held),
            Kind::Files(folder) => {
                let path = &folder.join(CHANGE);
                let file = open(path)?;
                match file.try_lock() {
                    Ok(()) => Some(Box::new(FileLock(file, Process::current()))),
                    Err(TryLockError::WouldBlock) => None,
                    Err(TryLockError::Error(cause)) => return Err(cause).at(path),
                }
            }
        };
        Ok(held.map(|held| Box::new((held, user)) as Held))
    }

    /// A fork copies no other thread, so what one of them was in the middle of stays half done.
    fn enter(&self) -> Result<User> {
        let users = self.users.try_lock_for(std::time::Duration::from_secs(10));
        let Some(mut users) = users.filter(|users| users.count == 0 || users.process.is_current())
        else {
            bail!(
                Usage,
                "this process was forked while the gallery was in use; open it again here"
            );
        };
        *users = Users { process: Process::current(), count: users.count + 1 };
        Ok(User(self.users.clone()))
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.0.lock().count -= 1;
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if self.1.is_current() {
            self.0.unlock().ok();
        }
    }
}

/// Each lock gets its own opening of the file, and so excludes other threads too. Reading is
/// enough, which lets a gallery be searched on a read-only disk.
fn open(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            // Backups often leave out empty files and folders. If this fails, so does the next.
            path.parent().map(files::create_folder);
            files::private().create(true).open(path).at(path)
        }
        opened => opened.at(path),
    }
}

fn wait(path: &Path, lock: fn(&File) -> io::Result<()>) -> Result<FileLock> {
    let file = open(path)?;
    while let Err(cause) = lock(&file) {
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause).at(path);
        }
        let give_up = INTERRUPT_CHECK.get().is_some_and(|check| check());
        ensure!(!give_up, Usage, "interrupted while waiting for another user of the gallery");
    }
    Ok(FileLock(file, Process::current()))
}
