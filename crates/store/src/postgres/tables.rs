//! The catalogue's statements in PostgreSQL. None touches more than a page of rows.

use std::ops::Range;

use tokio_postgres::Row;
use veilmatch_base::codec::digest;
use veilmatch_base::{Error, Nonce, Result};
use veilmatch_gallery::{CommitState, Run};

use super::connection::{Connection, Rows};
use crate::tables::{MAX_COUNT, Note, PAGE_ROWS, Tables, Visit, pages};

const PAGE: i64 = PAGE_ROWS as i64;

impl Connection {
    /// Runs a statement that takes an array of slots, on `len` of them at a time.
    pub fn execute_on_slots(
        &self,
        sql: &'static str,
        slots: impl Iterator<Item = u64>,
        len: usize,
    ) -> Result<()> {
        pages(slots.map(|slot| slot as i64), len).try_for_each(|page| self.execute(sql, &[&page]))
    }

    fn copy_each<T>(
        &self,
        sql: &'static str,
        items: &[T],
        push: impl Fn(&mut Rows, &T),
    ) -> Result<()> {
        items.chunks(PAGE_ROWS).try_for_each(|page| {
            let mut rows = Rows::new();
            page.iter().for_each(|item| push(&mut rows, item));
            self.copy(sql, rows)
        })
    }

    fn count_in(&self, row: &Row, column: usize) -> Result<u64> {
        self.count(self.field(row, column)?)
    }

    fn nonce_in(&self, row: &Row, column: usize) -> Result<Nonce> {
        let bytes = self.field::<&[u8]>(row, column)?.try_into();
        bytes.map(Nonce).map_err(|_| Error::corrupt(self.name(), "a name has the wrong length"))
    }

    fn run_in(&self, row: &Row) -> Result<Run> {
        Ok(Run {
            first_slot: self.count_in(row, 0)?,
            len: self.count_in(row, 1)?,
            batch: self.nonce_in(row, 2)?,
            batch_row: self.count_in(row, 3)?,
        })
    }

    /// Visits one page of templates after another. `after` is given the last row of the one before.
    fn walk(
        &self,
        after: impl Fn(Option<(i64, &str)>) -> Result<Vec<Row>>,
        visit: Visit,
    ) -> Result<()> {
        let mut rows = after(None)?;
        loop {
            for row in &rows {
                visit(self.count_in(row, 0)?, self.field(row, 1)?)?;
            }
            let Some(last) = rows.get(PAGE_ROWS - 1) else { return Ok(()) };
            rows = after(Some((self.field(last, 0)?, self.field(last, 1)?)))?;
        }
    }
}

impl Tables for Connection {
    fn place(&self) -> &str {
        self.name()
    }

    fn packed_note(&self, note: Note) -> Result<Option<Vec<u8>>> {
        self.value("SELECT (SELECT value FROM notes WHERE name = $1)", &[&note.name()])
    }

    fn set_packed_note(&self, note: Note, packed: &[u8]) -> Result<()> {
        let sql = "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.execute(sql, &[&note.name(), &packed])
    }

    fn clear_note(&self, note: Note) -> Result<()> {
        self.execute("DELETE FROM notes WHERE name = $1", &[&note.name()])
    }

    fn runs(&self) -> Result<Vec<Run>> {
        let sql = "SELECT first_slot, len, batch, batch_row FROM runs
                   WHERE first_slot > $1 ORDER BY first_slot LIMIT $2";
        let mut runs = Vec::<Run>::new();
        loop {
            let after = runs.last().map_or(i64::MIN, |run| run.first_slot as i64);
            let rows = self.query(sql, &[&after, &PAGE])?;
            for row in &rows {
                runs.push(self.run_in(row)?);
            }
            if rows.len() < PAGE_ROWS {
                return Ok(runs);
            }
        }
    }

    fn run_from(&self, slot: u64) -> Result<Option<Run>> {
        let sql = "SELECT first_slot, len, batch, batch_row FROM runs
                   WHERE first_slot <= $1 ORDER BY first_slot DESC LIMIT 1";
        self.query(sql, &[&(slot as i64)])?.first().map(|row| self.run_in(row)).transpose()
    }

    fn insert_runs(&self, runs: &[Run]) -> Result<()> {
        self.copy_each("COPY runs FROM STDIN (FORMAT binary)", runs, |rows, run| {
            let [first, len, row] = [run.first_slot, run.len, run.batch_row].map(u64::to_be_bytes);
            rows.push(&[&first, &len, &run.batch.0, &row])
        })
    }

    fn delete_runs(&self, first_slots: &[u64]) -> Result<()> {
        let sql = "DELETE FROM runs WHERE first_slot = ANY($1)";
        self.execute_on_slots(sql, first_slots.iter().copied(), PAGE_ROWS)
    }

    fn walk_slots(&self, slots: Range<u64>, visit: Visit) -> Result<()> {
        let sql = "SELECT slot, id FROM templates
                   WHERE slot >= $1 AND slot < $2 ORDER BY slot LIMIT $3";
        let after = |last: Option<(i64, &str)>| {
            let start = last.map_or(slots.start as i64, |(slot, _)| slot + 1);
            self.query(sql, &[&start, &(slots.end as i64), &PAGE])
        };
        self.walk(after, visit)
    }

    fn walk_ids(&self, visit: Visit) -> Result<()> {
        let sql = "SELECT slot, id FROM templates
                   WHERE (id, slot) > ($1, $2) ORDER BY id, slot LIMIT $3";
        let after = |last: Option<(i64, &str)>| {
            let (slot, id) = last.unwrap_or((i64::MIN, ""));
            self.query(sql, &[&id, &slot, &PAGE])
        };
        self.walk(after, visit)
    }

    fn slots_of(&self, ids: &[&str], end: u64) -> Result<Vec<Vec<u64>>> {
        // Any mention of the slot here would let the planner take the wrong index.
        let sql = "SELECT ARRAY(SELECT slot FROM templates WHERE id = wanted)
                   FROM unnest($1::text[]) WITH ORDINALITY AS list (wanted, place) ORDER BY place";
        let mut all = Vec::with_capacity(ids.len());
        for page in ids.chunks(PAGE_ROWS) {
            for row in self.query(sql, &[&page])? {
                let slots = self.field::<Vec<i64>>(&row, 0)?.into_iter().map(|it| self.count(it));
                let mut slots = slots.collect::<Result<Vec<_>>>()?;
                slots.retain(|&slot| slot < end);
                slots.sort_unstable();
                all.push(slots);
            }
        }
        Ok(all)
    }

    fn insert_ids(&self, rows: &[(u64, &str)]) -> Result<()> {
        self.copy_each("COPY templates FROM STDIN (FORMAT binary)", rows, |rows, (slot, id)| {
            rows.push(&[&slot.to_be_bytes(), id.as_bytes()])
        })
    }

    fn delete_ids(&self, slots: &[Range<u64>]) -> Result<()> {
        let sql = "DELETE FROM templates WHERE slot = ANY($1)";
        self.execute_on_slots(sql, slots.iter().cloned().flatten(), PAGE_ROWS)
    }

    fn outcome(&self, change: Nonce) -> Result<Option<u64>> {
        let rows = self.query("SELECT erased FROM changes WHERE name = $1", &[&&change.0[..]])?;
        rows.first().map(|row| self.count_in(row, 0)).transpose()
    }

    fn outcomes_after(&self, name: &[u8]) -> Result<Vec<(Nonce, u64)>> {
        let sql = "SELECT name, erased FROM changes WHERE name > $1 ORDER BY name LIMIT $2";
        let outcome = |row| Ok((self.nonce_in(row, 0)?, self.count_in(row, 1)?));
        let rows = self.query(sql, &[&name, &PAGE])?;
        rows.iter().map(outcome).collect()
    }

    fn insert_outcomes(&self, outcomes: &[(Nonce, u64)]) -> Result<()> {
        self.copy_each(
            "COPY changes FROM STDIN (FORMAT binary)",
            outcomes,
            |rows, (name, erased)| rows.push(&[&name.0, &erased.to_be_bytes()]),
        )
    }

    /// Every template must have one id, and the index on ids must hold the same as the table.
    fn check(&self) -> Result<()> {
        let tables: &dyn Tables = self;
        let (runs, CommitState { committed, prepared }) =
            (tables.counted_runs()?, tables.commit_state()?);
        let added = committed.next_slot..prepared.unwrap_or(committed).next_slot;
        let mut expected = runs.iter().flat_map(Run::slots).chain(added);
        let mut difference = [0; 32];
        let mut toggle = |slot: u64, id: &str| {
            let hash = digest("veilmatch store template", &(slot, id));
            difference.iter_mut().zip(hash).for_each(|(sum, byte)| *sum ^= byte);
        };
        let mut matching = true;
        self.walk_slots(0..MAX_COUNT as u64, &mut |slot, id| {
            toggle(slot, id);
            matching &= expected.next() == Some(slot);
            Ok(())
        })?;
        self.walk_ids(&mut |slot, id| {
            toggle(slot, id);
            Ok(())
        })?;
        match (matching && expected.next().is_none(), difference == [0; 32]) {
            (false, _) => Err(tables.damaged("its ids are not those of its templates")),
            (_, false) => Err(tables.damaged("its index of ids is wrong")),
            _ => Ok(()),
        }
    }
}
