//! The limit on each id's failed attempts, as a table in a server's database.
//!
//! An attempt is counted as failed before it is run, so that neither a crash nor walking away makes a
//! guess free. A match takes back that failure alone, or a guesser could keep going for as long as
//! the rightful person does. Times are seconds since 1970.

use std::collections::HashSet;

use veilmatch_base::{Result, ensure};
use veilmatch_disk::sqlite::{Connection, params};

use crate::{IdHash, IdKey, Window};

/// Names one count of an id's failures. It is drawn whenever the count starts again: after an
/// unlock, a removal, or the end of a window.
#[derive(Clone, Copy)]
pub struct Tally(pub i64);

/// Makes the table, from a query for the id, the window's start and the count in an older one.
pub fn create(db: &Connection, key: &IdKey, earlier: &str) -> Result<()> {
    db.run(
        "CREATE TABLE lockouts (
            id_hash BLOB PRIMARY KEY, since INTEGER NOT NULL, failures INTEGER NOT NULL,
            tally INTEGER NOT NULL
        ) STRICT, WITHOUT ROWID;
        CREATE INDEX lockouts_by_time ON lockouts (since);",
    )?;
    let sql = "INSERT INTO lockouts VALUES (?1, ?2, ?3, random())
               ON CONFLICT DO UPDATE SET since = max(since, ?2), failures = failures + ?3";
    for (id, since, failures) in db.rows(earlier, [], |row| <(String, i64, i64)>::try_from(row))? {
        db.execute(sql, params![key.hash(&id).0, since, failures])?;
    }
    Ok(())
}

/// Counts one failure, or refuses if that is one too many; the caller then undoes its transaction.
/// `failures` says what they are, as in "failed verifications".
pub fn presume_failure(
    db: &Connection,
    key: &IdKey,
    id: &str,
    failures: &str,
    window: Window,
    now: i64,
) -> Result<Tally> {
    db.execute("DELETE FROM lockouts WHERE since <= ?", [now - window.seconds as i64])?;
    let sql = "INSERT INTO lockouts VALUES (?, ?, 1, random())
               ON CONFLICT DO UPDATE SET failures = failures + 1 RETURNING failures, since, tally";
    let (count, since, tally): (i64, i64, _) =
        db.row(sql, params![key.hash(id).0, now], |row| row.try_into())?;
    let (limit, wait) = (window.limit, since + window.seconds as i64 - now);
    ensure!(
        count as u64 <= limit,
        Locked,
        "\"{id}\" has {limit} {failures}; wait {wait} s, or have it unlocked"
    );
    Ok(Tally(tally))
}

/// Takes back one failure, unless the count that it was part of is over.
pub fn acquit(db: &Connection, id: IdHash, tally: Tally) -> Result<()> {
    let sql = "UPDATE lockouts SET failures = failures - 1 WHERE id_hash = ? AND tally = ?";
    db.execute(sql, params![id.0, tally.0])?;
    db.execute("DELETE FROM lockouts WHERE id_hash = ? AND failures <= 0", [id.0]).map(drop)
}

pub fn clear(db: &Connection, id: IdHash) -> Result<()> {
    db.execute("DELETE FROM lockouts WHERE id_hash = ?", [id.0]).map(drop)
}

/// The id's failures in its current window.
pub fn failures(db: &Connection, id: IdHash, window: Window, now: i64) -> Result<u64> {
    let sql = "SELECT failures FROM lockouts WHERE id_hash = ? AND since > ?";
    Ok(db.value::<u32>(sql, params![id.0, now - window.seconds as i64])?.map_or(0, u64::from))
}

/// The ids that have any.
pub fn failing(db: &Connection) -> Result<HashSet<IdHash>> {
    db.rows("SELECT id_hash FROM lockouts", [], |row| row.get(0).map(IdHash))
        .map(HashSet::from_iter)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Window = Window { limit: 3, seconds: 1000 };

    #[test]
    fn a_match_takes_back_no_failure_of_a_count_that_began_again() {
        for (unlocks, later) in [(true, 0), (false, 1000)] {
            let db = &Connection::open(None, veilmatch_disk::sqlite::ROLLBACK).unwrap();
            let key = &IdKey::create(db).unwrap();
            create(db, key, "SELECT 'alice', 0, 2").unwrap();
            let id = key.hash("alice");
            let presume = |now| presume_failure(db, key, "alice", "", WINDOW, now).unwrap();
            let failures_after = |tally| {
                acquit(db, id, tally).unwrap();
                failures(db, id, WINDOW, later).unwrap()
            };
            let earlier = presume(0);
            if unlocks {
                clear(db, id).unwrap();
            }
            assert_eq!([earlier, presume(later)].map(failures_after), [1, 0]);
        }
    }
}
