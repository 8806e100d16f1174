//! Records in PostgreSQL, one to a row, so that removing one makes no new copy of any other.

use std::ops::Range;
use std::thread::sleep;
use std::time::Instant;

use veilmatch_base::{Error, ErrorKind, Result, Secret, ensure};
use veilmatch_gallery::{Reading, Records, Run};

use super::connection::{Connection, Rows};
use super::{PAUSE, Postgres};
use crate::shares::{Erasure, Shares, page_len};
use crate::tables::{Tables, pages};

impl Postgres {
    /// The records of `runs` that are there, in order.
    pub(super) fn select(&self, connection: &Connection, runs: &[Run]) -> Result<Records> {
        let slots = runs.iter().flat_map(Run::slots).map(|slot| slot as i64);
        let mut extents = Vec::new();
        for page in pages(slots, page_len(self.record_bytes)) {
            let sql = "SELECT slot, record FROM shares WHERE slot = ANY($1)";
            let (rows, mut found) = (connection.query(sql, &[&page])?, Vec::new());
            for row in &rows {
                let slot = connection.count(connection.field(row, 0)?)?;
                let record: &[u8] = connection.field(row, 1)?;
                if record.len() != self.record_bytes {
                    let damage = format_args!("record {slot} has the wrong size");
                    return Err(Error::corrupt(self.name(), damage));
                }
                found.push((slot, record));
            }
            found.sort_unstable_by_key(|&(slot, _)| slot);
            extents.extend(found.chunk_by(|one, next| one.0 + 1 == next.0).map(|together| {
                (together[0].0, Secret::concat(together.iter().map(|&(_, record)| record)).into())
            }));
        }
        Ok(Records { extents })
    }

    /// Adds extents of records, each from its first slot.
    pub(super) fn insert<'a>(
        &self,
        connection: &Connection,
        extents: impl IntoIterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        let records = extents
            .into_iter()
            .flat_map(|(first, bytes)| (first..).zip(bytes.chunks_exact(self.record_bytes)));
        pages(records, page_len(self.record_bytes)).try_for_each(|page| {
            let mut rows = Rows::new();
            page.iter().for_each(|(slot, record)| rows.push(&[&slot.to_be_bytes(), record]));
            connection.copy("COPY shares FROM STDIN (FORMAT binary)", rows)
        })
    }

    fn delete(&self, connection: &Connection, slots: impl Iterator<Item = u64>) -> Result<()> {
        let sql = "DELETE FROM shares WHERE slot = ANY($1)";
        connection.execute_on_slots(sql, slots, page_len(self.record_bytes))
    }

    /// Each append is durable, but a failover to a standby that lagged would lose the last ones.
    fn check_appended(&self, connection: &Connection, end: u64) -> Result<()> {
        ensure!(
            end <= stored_end(connection)?.max(<dyn Tables>::state(connection)?.next_slot),
            Unsettled,
            "{} has lost part of this enrolment; nothing was enrolled, so start it again",
            self.name()
        );
        Ok(())
    }
}

impl Shares for Postgres {
    fn read(&self, runs: &[Run], _: Reading) -> Result<Records> {
        self.read_aside(|connection| self.select(connection, runs))
    }

    /// It can be repeated, so it outlasts a short restart, which would else end a long enrollment.
    fn append(&self, end: u64, records: &[u8]) -> Result<()> {
        let deadline = Instant::now() + self.endpoint.target.timeout;
        loop {
            let outcome = self.transact(|connection| {
                self.check_appended(connection, end)?;
                self.delete(connection, end..stored_end(connection)?)?;
                self.insert(connection, [(end, records)])
            });
            match outcome {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && Instant::now() < deadline =>
                {
                    sleep(PAUSE)
                }
                outcome => return outcome,
            }
        }
    }

    fn sync(&self, slots: Range<u64>) -> Result<()> {
        self.transact(|connection| self.check_appended(connection, slots.end))
    }

    fn ends_at(&self, end: u64) -> Result<bool> {
        self.transact(|connection| {
            let stored_end = stored_end(connection)?;
            match connection.run_from(end)?.map(|last| last.slots().end) {
                Some(needed) if stored_end < needed => {
                    Err(<dyn Tables>::lacks(connection, needed - 1))
                }
                _ => Ok(stored_end <= end),
            }
        })
    }

    fn truncate(&self, end: u64) -> Result<()> {
        self.transact(|connection| self.delete(connection, end..stored_end(connection)?))
    }

    fn erase(&self, erasures: &[Erasure]) -> Result<()> {
        let slots = erasures.iter().flat_map(|erasure| erasure.slots.clone());
        self.transact(|connection| self.delete(connection, slots))
    }

    fn place_of(&self, _: u64) -> String {
        self.name().to_owned()
    }
}

/// The slot after the last record.
fn stored_end(connection: &Connection) -> Result<u64> {
    connection.count(connection.value("SELECT coalesce(max(slot) + 1, 0) FROM shares", &[])?)
}
