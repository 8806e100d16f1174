//! Clearing removed ids from the files of PostgreSQL's tables.
//!
//! A deleted row stays in its page, and its key in the index, even after a `VACUUM`. Only a rewrite
//! of the table leaves them out. The write-ahead log is beyond the reach of any statement.

use std::time::Instant;

use veilmatch_base::Result;

use super::{PATIENCE, Postgres};
use crate::tables::{Note, Tables};

/// Requests wait for a rewrite, so that of a larger table is left to the operator.
const MAX_TEMPLATES: u64 = 4_000_000;
/// The next rewrite waits this many times as long as the last took, so a run of removals shares one.
const REST: u32 = 10;

/// A rewrite would keep the rows that an older snapshot can see, such as a backup's or a standby's,
/// and would wait for whoever is reading the table.
const IS_DUE: &str = "
    SELECT EXISTS (SELECT FROM notes WHERE name = $1
        AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE age(backend_xmin) >= age(notes.xmin)
            AND coalesce(datname = current_database(), true))
        AND NOT EXISTS (SELECT FROM pg_replication_slots AS slots
            WHERE age(slots.xmin) >= age(notes.xmin))
        AND NOT EXISTS (SELECT FROM pg_locks JOIN pg_database ON database = pg_database.oid
            WHERE datname = current_database() AND relation = 'templates'::regclass
            AND pid <> pg_backend_pid()))";

impl Postgres {
    /// Whether ids have been removed since the last rewrite, and one would leave them out now.
    pub fn is_scrub_due(&self) -> Result<bool> {
        if Instant::now() < *self.next_scrub.lock() {
            return Ok(false);
        }
        self.transact(|connection| {
            Ok(connection.packed_note(Note::Unscrubbed)?.is_some()
                && <dyn Tables>::state(connection)?.templates <= MAX_TEMPLATES
                && connection.value(IS_DUE, &[&Note::Unscrubbed.name()])?)
        })
    }

    /// Rewrites the table of ids and its indexes. Unlike `VACUUM FULL`, this runs in a transaction.
    pub fn scrub(&self) -> Result<()> {
        let start = Instant::now();
        let outcome = self.transact(|connection| {
            connection.be_patient(PATIENCE);
            connection.run("CLUSTER templates USING templates_pkey")?;
            connection.clear_note(Note::Unscrubbed)
        });
        *self.next_scrub.lock() = Instant::now() + start.elapsed() * REST;
        outcome
    }
}
