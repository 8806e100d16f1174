//! The order in which shares and catalogue are written, so that a crash between any two steps
//! loses nothing.

use std::ops::Range;
use std::sync::Arc;

use veilmatch_base::ids::Ids;
use veilmatch_base::{Nonce, Result, ensure};
use veilmatch_gallery::{
    Change, CommitState, Reading, RecordCache, Records, Run, Server, ServerKey, Store, record_bytes,
};
use veilmatch_sharing::{Setup, Side};

use crate::postgres::{Database, Postgres};
use crate::shares::{Erasure, MemoryShares, Shares};
use crate::sqlite::Sqlite;
use crate::tables::{Note, Tables, total};

/// Only a rebuild makes SQLite's file smaller. One is worth its time after erasing a template for
/// every so many that remain.
const REBUILD_RATIO: u64 = 8;

/// A server's store: in its folder, in memory, or in PostgreSQL.
pub struct ServerStore {
    catalogue: Catalogue,
    shares: Arc<dyn Shares>,
    /// What sweeps have read, where the shares are not on this machine.
    cache: Option<RecordCache>,
}

enum Catalogue {
    Sqlite(Box<Sqlite>),
    Postgres(Arc<Postgres>),
}

impl Catalogue {
    /// Runs `work` in one transaction, which is durable when this returns.
    fn transact<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transact(work),
            Self::Postgres(postgres) => postgres.transact(|connection| work(connection)),
        }
    }

    /// The same for a long read, which in PostgreSQL then holds up no other request.
    fn read_all<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        match self {
            Self::Sqlite(sqlite) => sqlite.transact(work),
            Self::Postgres(postgres) => postgres.read_aside(|connection| work(connection)),
        }
    }

    /// Whether the files may hold copies of removed ids, and [`Self::scrub`] can clear them now.
    fn is_scrub_due(&self) -> Result<bool> {
        match self {
            Self::Sqlite(sqlite) => {
                sqlite.transact(|tables| Ok(tables.packed_note(Note::Unscrubbed)?.is_some()))
            }
            Self::Postgres(postgres) => postgres.is_scrub_due(),
        }
    }

    fn scrub(&self) -> Result<()> {
        match self {
            Self::Sqlite(sqlite) => sqlite.scrub(),
            // It needs room, and the table to itself. The removal stands, and it is tried again.
            Self::Postgres(postgres) => postgres.scrub().or(Ok(())),
        }
    }
}

impl ServerStore {
    /// An empty store that touches no disk.
    pub fn in_memory(setup: &Setup, side: Side) -> Result<Self> {
        let shares = Arc::new(MemoryShares::new(record_bytes(&setup.spec)));
        Ok(Self::local(Sqlite::create(None, (setup.gallery, side))?, shares))
    }

    /// The store in a database, for any number of processes to read while its server runs. It takes
    /// no lock, and its sessions cannot write. Calls block, so keep them off an async runtime.
    #[doc(hidden)]
    pub fn reader(database: &Database, setup: &Setup, side: Side) -> Result<Self> {
        Postgres::reader(database, setup, side).map(|postgres| Self::remote(postgres, setup))
    }

    pub(crate) fn local(sqlite: Sqlite, shares: Arc<dyn Shares>) -> Self {
        Self { catalogue: Catalogue::Sqlite(Box::new(sqlite)), shares, cache: None }
    }

    pub(crate) fn remote(postgres: Postgres, setup: &Setup) -> Self {
        let (postgres, cache) = (Arc::new(postgres), RecordCache::new(record_bytes(&setup.spec)));
        Self {
            catalogue: Catalogue::Postgres(postgres.clone()),
            shares: postgres,
            cache: Some(cache),
        }
    }

    /// Reads the whole catalogue and every record for damage.
    pub(crate) fn check_all(self, setup: &Setup, side: Side) -> Result<()> {
        Server::new(side, setup.clone(), ServerKey::fresh(), Box::new(self)).check_store().map(drop)
    }

    /// Erases the records in `unerased`, which lie before `end`.
    fn erase(&self, unerased: Vec<Range<u64>>, end: u64) -> Result<()> {
        let many = total(&unerased) * REBUILD_RATIO >= self.commit_state()?.committed.templates;
        let runs = self.catalogue.transact(|tables| tables.counted_runs())?;
        let erasure = |slots: Range<u64>| {
            let (before, after) =
                runs.split_at(runs.partition_point(|run| run.first_slot <= slots.start));
            let gap = before.last().map_or(0, |run| run.slots().end)
                ..after.first().map_or(end, |run| run.first_slot);
            Erasure { slots, gap }
        };
        self.shares.erase(&unerased.into_iter().map(erasure).collect::<Vec<_>>())?;
        if let Catalogue::Sqlite(sqlite) = &self.catalogue
            && many
        {
            // It needs room on the disk, and the removal is whole without it.
            sqlite.rebuild().ok();
        }
        self.catalogue.transact(|tables| tables.clear_note(Note::Unerased))
    }
}

impl Store for ServerStore {
    fn commit_state(&self) -> Result<CommitState> {
        self.catalogue.transact(|tables| tables.commit_state())
    }

    fn runs(&self) -> Result<Vec<Run>> {
        self.catalogue.transact(|tables| tables.runs())
    }

    fn ids_from(&self, first_slot: u64) -> Result<Ids> {
        self.catalogue.read_all(|tables| {
            let end = tables.state()?.next_slot;
            tables.ids_in(first_slot.min(end)..end)
        })
    }

    fn slots_of(&self, ids: &[&str]) -> Result<Vec<Vec<u64>>> {
        self.catalogue.transact(|tables| tables.slots_of(ids, tables.state()?.next_slot))
    }

    fn for_each_shared_id(&self, visit: &mut dyn FnMut(&[u64])) -> Result<()> {
        self.catalogue
            .read_all(|tables| tables.for_each_shared_id(tables.state()?.next_slot, visit))
    }

    fn runs_at(&self, slots: &[u64]) -> Result<Vec<Run>> {
        self.catalogue.transact(|tables| {
            slots.iter().map(|&slot| Ok(tables.run_with(slot)?.part(slot..slot + 1))).collect()
        })
    }

    fn records(&self, runs: &[Run], reading: Reading) -> Result<Records> {
        match (&self.cache, reading) {
            (Some(cache), Reading::Scan) => {
                cache.records(runs, |missing| self.shares.read(missing, Reading::Pick))
            }
            _ => self.shares.read(runs, reading),
        }
    }

    fn outcome(&self, change: Nonce) -> Result<Option<u64>> {
        self.catalogue.transact(|tables| tables.outcome(change))
    }

    fn place_of(&self, slot: u64) -> String {
        self.shares.place_of(slot)
    }

    fn append(&self, first_slot: u64, records: &[u8]) -> Result<()> {
        self.shares.append(first_slot, records)
    }

    fn prepare(&self, change: &Change, added_ids: &Ids) -> Result<()> {
        let added = change.next.next_slot - added_ids.len() as u64..change.next.next_slot;
        self.shares.sync(added.clone())?;
        self.catalogue.transact(|tables| {
            let idle = tables.prepared()?.is_none() && tables.unerased()?.is_none();
            ensure!(idle, Unsettled, "an earlier change is unfinished");
            // The ids stay unseen for as long as their slots are past the committed state's.
            tables.add_ids(added.start, added_ids)?;
            tables.set_note(Note::Prepared, change)?;
            tables.note_normalized()
        })
    }

    fn commit(&self) -> Result<()> {
        self.catalogue.transact(|tables| {
            let Some(change) = tables.prepared()? else { return Ok(()) };
            tables.apply(&change)?;
            if !change.removed.is_empty() {
                tables.set_note(Note::Unerased, &change.removed)?;
                // A change that also adds templates replaces them, and so keeps their ids.
                if change.added.is_empty() {
                    tables.set_note(Note::Unscrubbed, &())?;
                }
            }
            tables.clear_note(Note::Prepared)
        })
    }

    fn tidy(&self) -> Result<()> {
        let (end, prepared, unerased) = self.catalogue.transact(leftovers)?;
        if let Some(cache) = &self.cache
            && (unerased.is_some() || !self.shares.ends_at(end)?)
        {
            cache.keep(&self.runs()?);
        }
        if let Some(change) = prepared {
            // Files go first: on a full disk that makes room for the catalogue's journal. In a
            // database they go last, so that no snapshot has the change without its shares.
            if let Catalogue::Sqlite(_) = self.catalogue {
                self.shares.truncate(end)?;
            }
            self.catalogue.transact(|tables| {
                let added = end..change.next.next_slot;
                if !added.is_empty() {
                    tables.delete_ids(&[added])?;
                    tables.set_note(Note::Unscrubbed, &())?;
                }
                tables.clear_note(Note::Prepared)
            })?;
        }
        self.shares.truncate(end)?;
        unerased.map(|unerased| self.erase(unerased, end)).transpose()?;
        if self.catalogue.is_scrub_due()? { self.catalogue.scrub() } else { Ok(()) }
    }

    fn is_tidy(&self) -> Result<bool> {
        let (end, prepared, unerased) = self.catalogue.transact(leftovers)?;
        let is_done = self.shares.ends_at(end)? && prepared.is_none() && unerased.is_none();
        Ok(is_done && !self.catalogue.is_scrub_due()?)
    }

    fn check(&self) -> Result<()> {
        // The sweep that follows must test what is stored, and not what was read before.
        if let Some(cache) = &self.cache {
            cache.keep(&[]);
        }
        self.catalogue.read_all(|tables| tables.check())
    }
}

/// The end of the committed slots, the prepared change, and the slots that have yet to be erased.
type Leftovers = (u64, Option<Change>, Option<Vec<Range<u64>>>);

fn leftovers(tables: &dyn Tables) -> Result<Leftovers> {
    Ok((tables.state()?.next_slot, tables.prepared()?, tables.unerased()?))
}
