//! A store in a server's folder, as a whole: making, copying, checking and erasing it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use veilmatch_base::{Result, bail};
use veilmatch_disk::{At, files};
use veilmatch_gallery::{Reading, Records, Run, State, record_bytes};
use veilmatch_sharing::{Setup, Side};

use crate::ServerStore;
use crate::segments::Segments;
use crate::shares::Shares;
use crate::sqlite::Sqlite;
use crate::transfer::Contents;

const CATALOGUE: &str = "catalogue.db";
const JOURNAL: &str = "catalogue.db-journal";
const SHARES: &str = "shares";

#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub path: &'a Path,
    pub setup: &'a Setup,
    pub side: Side,
}

impl ServerStore {
    /// Makes an empty store in a server's folder.
    pub fn create(folder: &Path, setup: &Setup, side: Side) -> Result<()> {
        Folder { path: folder, setup, side }.create()
    }

    /// The store in a server's folder, whose path must stay valid. Nothing is read yet.
    pub fn open(folder: &Path, setup: &Setup, side: Side) -> Self {
        let folder = Folder { path: folder, setup, side };
        Self::local(folder.catalogue().serving(), Arc::new(folder.segments()))
    }

    /// Copies the store in `from` into the folder `to`, while its server may be running. Returns the
    /// state of the copy, once every record in it has passed its checksum.
    #[doc(hidden)]
    pub fn copy(from: &Path, to: &Path, setup: &Setup, side: Side) -> Result<State> {
        Folder { path: from, setup, side }.copy_to(to)
    }
}

impl Folder<'_> {
    /// Makes an empty store.
    pub fn create(&self) -> Result<()> {
        files::create_folder(&self.path.join(SHARES))?;
        Sqlite::create(Some(self.path.join(CATALOGUE)), (self.setup.gallery, self.side)).map(drop)
    }

    pub fn catalogue(&self) -> Sqlite {
        Sqlite::new(Some(self.path.join(CATALOGUE)), (self.setup.gallery, self.side))
    }

    pub fn segments(&self) -> Segments {
        Segments::new(self.path.join(SHARES), self.setup, self.side)
    }

    /// Whether any part of a store is here.
    pub fn has_files(&self) -> bool {
        [SHARES, CATALOGUE, JOURNAL].iter().any(|name| self.path.join(name).exists())
    }

    /// Reads the whole catalogue and every record for damage.
    pub fn check(&self) -> Result<()> {
        ServerStore::local(self.catalogue(), Arc::new(self.segments()))
            .check_all(self.setup, self.side)
    }

    /// Runs `work` on the contents, in one transaction. No server may be using them.
    pub fn with_contents<T>(&self, work: impl FnOnce(&Contents) -> Result<T>) -> Result<T> {
        let segments = self.segments();
        let read = |runs: &[Run]| segments.read(runs, Reading::Pick);
        let write = |records: &Records| segments.put(records);
        let record_bytes = record_bytes(&self.setup.spec);
        self.catalogue()
            .transact(|tables| work(&Contents { tables, read: &read, write: &write, record_bytes }))
    }

    /// Makes a store with the same contents as `source`. Returns its state, once all of it has been
    /// read back and every record has passed its checksum.
    pub fn fill(&self, source: &Contents) -> Result<State> {
        self.create()?;
        let digest = self.with_contents(|copy| source.copy_to(copy))?;
        let commit_state = source.tables.commit_state()?;
        self.segments()
            .finish(commit_state.prepared.unwrap_or(commit_state.committed).next_slot)?;
        self.with_contents(|copy| copy.verify(digest))?;
        self.check().map(|()| commit_state.committed)
    }

    /// See [`ServerStore::copy`].
    pub fn copy_to(&self, to: &Path) -> Result<State> {
        let (source, shares) = (self.catalogue(), &self.path.join(SHARES));
        let copy = Folder { path: to, ..*self };
        for _ in 0..5 {
            let state = source.copy_to(&to.join(CATALOGUE))?;
            files::create_folder(&to.join(SHARES))?;
            let copied = fs::read_dir(shares).at(shares)?.try_for_each(|entry| {
                let name = entry.at(shares)?.file_name();
                files::copy(&shares.join(&name), &to.join(SHARES).join(name))
            });
            // Enrollment only appends, so the records match the catalogue unless some were erased.
            let now = source.transact(|tables| tables.commit_state())?.committed;
            if copied.is_ok() && now.next_slot - now.templates == state.next_slot - state.templates
            {
                // Shares that were on their way in, perhaps by a refresh, are no part of this version.
                let prepared = copy.catalogue().transact(|tables| tables.commit_state())?.prepared;
                copy.segments().truncate(prepared.unwrap_or(state).next_slot)?;
                return copy.check().map(|()| state);
            } else if now == state {
                copied?;
            }
            fs::remove_dir_all(to.join(SHARES))
                .and_then(|()| fs::remove_file(to.join(CATALOGUE)))
                .at(to)?;
        }
        bail!(Busy, "templates keep being removed while the gallery is copied; try again later");
    }

    /// Overwrites and removes whatever there is of a store.
    pub fn erase(&self) -> Result<()> {
        let shares = &self.path.join(SHARES);
        if shares.exists() {
            self.segments().truncate(0)?;
            fs::remove_dir_all(shares).at(shares)?;
        }
        [JOURNAL, CATALOGUE].iter().try_for_each(|name| files::erase(&self.path.join(name)))?;
        files::sync(self.path)
    }
}
