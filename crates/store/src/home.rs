//! Which of its two stores a deployed server uses, and the way from one to the other.
//!
//! The config names the database, but a file in the folder says whether the gallery is in it. So a
//! changed config never serves an empty or a stale store, and a move has one instant at which the
//! new store takes over: when that file is made or renamed. Only then is the old store deleted.

use std::fs;
use std::path::{Path, PathBuf};

use veilmatch_base::{Result, bail, ensure};
use veilmatch_disk::{At, files};
use veilmatch_gallery::{CommitState, State};
use veilmatch_sharing::{Setup, Side};

use crate::folder::Folder;
use crate::postgres::Postgres;
use crate::{Database, ServerStore};

/// The database is the store, and any catalogue or shares in the folder are left from a move.
const IN_DATABASE: &str = "in-postgresql";
/// The folder is the store, and the database has yet to be emptied.
const LEAVING: &str = "leaving-postgresql";

/// The places where one server's store may be.
pub struct Home {
    /// The folder with its manifest.
    pub folder: PathBuf,
    /// The database in its config.
    pub database: Option<Database>,
    /// Its gallery.
    pub setup: Setup,
    /// Its side.
    pub side: Side,
}

impl Home {
    /// Makes an empty store: in the database, if there is one.
    pub fn create(&self) -> Result<()> {
        self.local().create()?;
        self.database.as_ref().map_or(Ok(()), |_| self.move_to_database(false).map(drop))
    }

    /// The store, for its server. No other process can write to a database while this lives.
    pub fn open(&self) -> Result<ServerStore> {
        let Some(database) = self.database_in_use()? else {
            return Ok(ServerStore::open(&self.folder, &self.setup, self.side));
        };
        let postgres = Postgres::writer(database, &self.setup, self.side)?;
        postgres.take_over().map(|()| ServerStore::remote(postgres, &self.setup))
    }

    /// Makes a checked copy in the folder `to`, as files whatever the store. The server may be
    /// running.
    pub fn back_up(&self, to: &Path) -> Result<State> {
        let Some(database) = self.database_in_use()? else { return self.local().copy_to(to) };
        Postgres::reader(database, &self.setup, self.side)?
            .with_contents(|contents| Folder { path: to, ..self.local() }.fill(contents))
    }

    /// Puts a checked copy of the store in `backup` into the folder, which has none, or in place
    /// of what the database holds.
    pub fn restore(&self, backup: &Path) -> Result<State> {
        ensure!(
            !backup.join(IN_DATABASE).exists(),
            Usage,
            "{} holds no shares, as it is the folder of a server on PostgreSQL; give a backup that \
             `veilmatch backup` made, or restore the database with PostgreSQL's tools",
            backup.display()
        );
        let backup = Folder { path: backup, ..self.local() };
        if self.database.is_none() {
            return backup.copy_to(&self.folder);
        }
        let state = upload(backup, &self.writer()?)?;
        self.mark().map(|()| state)
    }

    /// Moves the store into the database, or finishes doing so. With `keep_database` nothing is
    /// copied: the database holds this server's store already, and the folder's is given up.
    pub fn move_to_database(&self, keep_database: bool) -> Result<State> {
        let postgres = self.writer()?;
        // A folder that cannot be read has nothing to lose.
        let own = self.local_commit_state().ok().filter(|_| !self.has(IN_DATABASE));
        if let Some((own, held)) = own.zip(postgres.commit_state()?) {
            let (own, held) = (own.committed.version, held.committed.version);
            ensure!(
                held >= own,
                OutOfSync,
                "{} holds an older state of this gallery (version {held}) than the folder does \
                 (version {own}); give an empty database",
                postgres.name()
            );
        }
        let state = if keep_database || self.has(IN_DATABASE) {
            let state = postgres
                .with_contents(|contents| contents.digest().and(contents.tables.state()))?;
            let reader = ServerStore::reader(self.named_database()?, &self.setup, self.side)?;
            reader.check_all(&self.setup, self.side).map(|()| state)?
        } else {
            let advice = "give an empty database, or add --keep-database to use that version and \
                          erase the folder's";
            self.check_nothing_else_in(&postgres, advice)?;
            upload(self.local(), &postgres)?
        };
        self.mark()?;
        self.local().erase().map(|()| state)
    }

    /// Moves the store into the folder, or finishes doing so.
    pub fn move_to_folder(&self) -> Result<State> {
        let (local, leaving) = (self.local(), &self.folder.join(LEAVING));
        if self.has(IN_DATABASE) || self.has(LEAVING) {
            let postgres = self.writer()?;
            if self.has(IN_DATABASE) {
                postgres.with_contents(|contents| {
                    local.erase()?;
                    local.fill(contents).inspect_err(|_| drop(local.erase()))
                })?;
                files::rename(&self.folder.join(IN_DATABASE), leaving)?;
            }
            let advice = format!("to leave the database as it is, delete {}", leaving.display());
            self.check_nothing_else_in(&postgres, &advice)?;
            postgres.clear()?;
            fs::remove_file(leaving).at(leaving)?;
            files::sync_parent(leaving)?;
        }
        Ok(self.local_commit_state()?.committed)
    }

    /// Fails unless the config and the folder agree on where the store is.
    fn database_in_use(&self) -> Result<Option<&Database>> {
        let (party, folder) = (self.side.party(), self.folder.display());
        ensure!(
            !(self.has(LEAVING) || self.has(IN_DATABASE) && self.local().has_files()),
            InvalidConfig,
            "a move of the store of {party} was cut short; run `veilmatch move` again"
        );
        match (&self.database, self.has(IN_DATABASE)) {
            (Some(_), false) => bail!(
                InvalidConfig,
                "the config names a database, but the store of {party} is in {folder}; run \
                 `veilmatch move CONFIG --to postgresql`, or take `database` out of the config"
            ),
            (None, true) => bail!(
                InvalidConfig,
                "the store of {party} is in PostgreSQL; set `database` in the config to its URL"
            ),
            (database, _) => Ok(database.as_ref()),
        }
    }

    /// Fails if what the database holds would be lost with it.
    fn check_nothing_else_in(&self, postgres: &Postgres, advice: &str) -> Result<()> {
        let own = self.local_commit_state()?;
        match postgres.commit_state()? {
            Some(held) if held != own => bail!(
                OutOfSync,
                "{} holds another state of this gallery (version {}) than the folder does (version \
                 {}); {advice}",
                postgres.name(),
                held.committed.version,
                own.committed.version
            ),
            _ => Ok(()),
        }
    }

    fn mark(&self) -> Result<()> {
        let mark = &self.folder.join(IN_DATABASE);
        match (self.has(IN_DATABASE), self.has(LEAVING)) {
            (true, _) => files::sync_parent(mark),
            (_, true) => files::rename(&self.folder.join(LEAVING), mark),
            _ => files::create_file(mark, &[]),
        }
    }

    fn writer(&self) -> Result<Postgres> {
        Postgres::writer(self.named_database()?, &self.setup, self.side)
    }

    fn named_database(&self) -> Result<&Database> {
        let Some(database) = &self.database else {
            bail!(
                InvalidConfig,
                "a move needs the URL of the database; set `database` in the config"
            );
        };
        Ok(database)
    }

    fn local(&self) -> Folder<'_> {
        Folder { path: &self.folder, setup: &self.setup, side: self.side }
    }

    fn local_commit_state(&self) -> Result<CommitState> {
        self.local().catalogue().transact(|tables| tables.commit_state())
    }

    fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }
}

/// Replaces what the database holds, in a transaction that ends only once the copy is verified.
fn upload(folder: Folder, postgres: &Postgres) -> Result<State> {
    folder.check()?;
    folder.with_contents(|source| {
        postgres.replace(|copy| copy.verify(source.copy_to(copy)?))?;
        source.tables.state()
    })
}
