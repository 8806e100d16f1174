//! The catalogue's statements in SQLite.

use std::ops::Range;

use rusqlite::{Params, Row, params};
use veilmatch_base::{Error, Nonce, Result};
use veilmatch_disk::sqlite::Connection;
use veilmatch_gallery::Run;

use crate::tables::{MAX_COUNT, Note, PAGE_ROWS, Tables, Visit};

pub const SCHEMA: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE runs (
        first_slot INTEGER PRIMARY KEY,
        len INTEGER NOT NULL,
        batch BLOB NOT NULL,
        batch_row INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE changes (name BLOB PRIMARY KEY, erased INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE templates (slot INTEGER PRIMARY KEY, id TEXT NOT NULL) STRICT;
    CREATE INDEX templates_by_id ON templates (id);
";

/// Rows in one `INSERT`, which is several times faster than one statement for each.
const INSERT_ROWS: usize = 128;

impl Tables for Connection {
    fn place(&self) -> &str {
        &self.name
    }

    fn packed_note(&self, note: Note) -> Result<Option<Vec<u8>>> {
        self.value("SELECT value FROM notes WHERE name = ?", [note.name()])
    }

    fn set_packed_note(&self, note: Note, packed: &[u8]) -> Result<()> {
        execute_each(self, "REPLACE INTO notes VALUES (?, ?)", [(note.name(), packed)])
    }

    fn clear_note(&self, note: Note) -> Result<()> {
        execute_each(self, "DELETE FROM notes WHERE name = ?", [[note.name()]])
    }

    fn runs(&self) -> Result<Vec<Run>> {
        self.rows("SELECT * FROM runs ORDER BY first_slot", [], run)
    }

    fn run_from(&self, slot: u64) -> Result<Option<Run>> {
        let sql = "SELECT * FROM runs WHERE first_slot <= ? ORDER BY first_slot DESC LIMIT 1";
        Ok(self.rows(sql, [slot as i64], run)?.pop())
    }

    fn insert_runs(&self, runs: &[Run]) -> Result<()> {
        let row =
            |run: &Run| (run.first_slot as i64, run.len as i64, run.batch.0, run.batch_row as i64);
        execute_each(self, "INSERT INTO runs VALUES (?, ?, ?, ?)", runs.iter().map(row))
    }

    fn delete_runs(&self, first_slots: &[u64]) -> Result<()> {
        let rows = first_slots.iter().map(|&slot| [slot as i64]);
        execute_each(self, "DELETE FROM runs WHERE first_slot = ?", rows)
    }

    fn walk_slots(&self, slots: Range<u64>, visit: Visit) -> Result<()> {
        let sql = "SELECT slot, id FROM templates WHERE slot >= ? AND slot < ? ORDER BY slot";
        walk(self, sql, [slots.start as i64, slots.end as i64], visit)
    }

    fn walk_ids(&self, visit: Visit) -> Result<()> {
        let sql = "SELECT slot, id FROM templates INDEXED BY templates_by_id ORDER BY id, slot";
        walk(self, sql, [], visit)
    }

    fn slots_of(&self, ids: &[&str], end: u64) -> Result<Vec<Vec<u64>>> {
        self.with("SELECT slot FROM templates WHERE id = ? AND slot < ? ORDER BY slot", |select| {
            let slots =
                |id| select.query_map(params![id, end as i64], |row| count(row, 0))?.collect();
            ids.iter().map(slots).collect()
        })
    }

    fn insert_ids(&self, rows: &[(u64, &str)]) -> Result<()> {
        let (many, few) = rows.split_at(rows.len() - rows.len() % INSERT_ROWS);
        [(INSERT_ROWS, many), (1, few)].into_iter().try_for_each(|(size, rows)| {
            // A plain INSERT of several rows would journal each statement, to be able to undo it.
            let sql =
                format!("INSERT OR FAIL INTO templates VALUES {}", vec!["(?, ?)"; size].join(","));
            self.with(&sql, |insert| {
                rows.chunks(size).try_for_each(|rows| {
                    for (index, &(slot, id)) in rows.iter().enumerate() {
                        insert.raw_bind_parameter(2 * index + 1, slot as i64)?;
                        insert.raw_bind_parameter(2 * index + 2, id)?;
                    }
                    insert.raw_execute().map(drop)
                })
            })
        })
    }

    fn delete_ids(&self, slots: &[Range<u64>]) -> Result<()> {
        let rows = slots.iter().map(|slots| [slots.start as i64, slots.end as i64]);
        execute_each(self, "DELETE FROM templates WHERE slot >= ? AND slot < ?", rows)
    }

    fn outcome(&self, change: Nonce) -> Result<Option<u64>> {
        Ok(self
            .rows("SELECT erased FROM changes WHERE name = ?", [change.0], |row| count(row, 0))?
            .pop())
    }

    fn outcomes_after(&self, name: &[u8]) -> Result<Vec<(Nonce, u64)>> {
        let sql = "SELECT name, erased FROM changes WHERE name > ? ORDER BY name LIMIT ?";
        self.rows(sql, (name, PAGE_ROWS as i64), |row| Ok((Nonce(row.get(0)?), count(row, 1)?)))
    }

    fn insert_outcomes(&self, outcomes: &[(Nonce, u64)]) -> Result<()> {
        let rows = outcomes.iter().map(|&(name, erased)| (name.0, erased as i64));
        execute_each(self, "INSERT INTO changes VALUES (?, ?)", rows)
    }

    fn check(&self) -> Result<()> {
        match &*self.row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? {
            "ok" => Ok(()),
            verdict => Err(Error::corrupt(&self.name, verdict.replace('\n', " "))),
        }
    }
}

fn execute_each(db: &Connection, sql: &str, rows: impl IntoIterator<Item: Params>) -> Result<()> {
    db.with(sql, |statement| rows.into_iter().try_for_each(|row| statement.execute(row).map(drop)))
}

fn walk(db: &Connection, sql: &str, values: impl Params, visit: Visit) -> Result<()> {
    db.with(sql, |select| {
        let mut rows = select.query(values)?;
        while let Some(row) = rows.next()? {
            if let Err(error) = visit(count(row, 0)?, row.get_ref(1)?.as_str()?) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    })?
}

fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    match row.get(column)? {
        count @ 0..=MAX_COUNT => Ok(count as u64),
        other => Err(rusqlite::Error::IntegralValueOutOfRange(column, other)),
    }
}

fn run(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run {
        first_slot: count(row, 0)?,
        len: count(row, 1)?,
        batch: Nonce(row.get(2)?),
        batch_row: count(row, 3)?,
    })
}
