//! What a server remembers about its callers: credentials, budgets, failures and charged requests.
//!
//! It is apart from the gallery's data, so that restoring those brings back no revoked credential
//! and refills no budget. Times are seconds since 1970, and always given by the caller.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, ErrorKind, Nonce, Result, ensure};
use veilmatch_gallery::Reveal;
use veilmatch_store::files::{self, At};

use crate::clock::Window;
use crate::credential::{Credential, Permission};
use crate::sqlite::{self, Journal, Migration, explain};

/// For how long a request may be sent again without charge, and how often it may be run meanwhile.
pub const RETRY_SECONDS: i64 = 600;
const MAX_RUNS: i64 = 32;

const MIGRATIONS: &[Migration] = &[&|db| db.execute_batch(SCHEMA)];
const SCHEMA: &str = "
    CREATE TABLE clients (
        fingerprint TEXT PRIMARY KEY, name TEXT NOT NULL, permissions INTEGER NOT NULL,
        reveals INTEGER NOT NULL, budget INTEGER, revoked INTEGER NOT NULL DEFAULT 0,
        since INTEGER NOT NULL DEFAULT 0, used INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE TABLE requests (
        id BLOB PRIMARY KEY, content BLOB NOT NULL, time INTEGER NOT NULL,
        runs INTEGER NOT NULL DEFAULT 0, answered_at BLOB, failed INTEGER NOT NULL DEFAULT 0
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX requests_by_time ON requests (time);
    CREATE TABLE failures (id TEXT PRIMARY KEY, since INTEGER NOT NULL, count INTEGER NOT NULL) STRICT;
    CREATE INDEX failures_by_time ON failures (since);
";

/// The crash that a write survives; the values are SQLite's.
enum Durability {
    Process = 1,
    Machine = 2,
}

pub struct Ledger {
    path: PathBuf,
    writer: Mutex<Connection>,
    /// Every request looks up its credential, and should not wait for another's charge to be synced.
    reader: Mutex<Connection>,
}

impl Ledger {
    pub fn create(path: &Path) -> Result<()> {
        files::create_file(path, &[])?;
        let lay_out = |db: &Connection| sqlite::migrate(db, MIGRATIONS).map(Ok);
        sqlite::connect(path, Journal::WriteAhead)
            .and_then(|mut db| sqlite::transact(&mut db, TransactionBehavior::Deferred, lay_out))
            .map_err(|cause| explain(path.display(), cause))?
    }

    pub fn open(path: &Path) -> Result<Self> {
        path.metadata().at(path)?;
        let connect = || {
            let connection = sqlite::connect(path, Journal::WriteAhead);
            connection.map(Mutex::new).map_err(|cause| explain(path.display(), cause))
        };
        let ledger = Self { path: path.into(), writer: connect()?, reader: connect()? };
        sqlite::upgrade(&mut ledger.writer.lock(), path, MIGRATIONS)
            .map_err(|cause| explain(path.display(), cause))??;
        Ok(ledger)
    }

    pub fn copy_to(&self, path: &Path) -> Result<()> {
        files::create_file(path, &[])?;
        let target = files::literal(path);
        self.read(|db| {
            db.execute("VACUUM INTO CAST(? AS TEXT)", [target.as_os_str().as_encoded_bytes()])
        })?;
        files::sync(path)
    }

    /// Registers a certificate, or changes the roles and budget of one that has this name already.
    pub fn add(
        &self,
        fingerprint: &str,
        name: &str,
        permissions: &[Permission],
        reveals: &[Reveal],
        budget: Option<u64>,
    ) -> Result<()> {
        for old in self.credentials()? {
            let (same_key, same_name, called) =
                (old.fingerprint == fingerprint, old.name == name, &old.name);
            ensure!(
                !(same_key && old.revoked),
                InvalidConfig,
                "this certificate was revoked; make a new one"
            );
            ensure!(
                old.revoked || same_key == same_name,
                InvalidConfig,
                "this name or certificate is in use by \"{called}\"; revoke that, or choose another"
            );
        }
        let bits = permissions.iter().fold(0, |bits, &role| bits | 1 << role as u8);
        let reveals = reveals.iter().fold(0, |bits, &reveal| bits | 1 << reveal as u8);
        let budget = budget.map(|budget| i64::try_from(budget).unwrap_or(i64::MAX));
        let sql =
            "INSERT INTO clients (fingerprint, name, permissions, budget, reveals) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET permissions = ?3, budget = ?4, reveals = ?5";
        self.write(|db| {
            db.execute(sql, params![fingerprint, name, bits, budget, reveals]).map(|_| Ok(()))
        })
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let changed = self.write(|db| {
            db.execute("UPDATE clients SET revoked = 1 WHERE name = ?", [name]).map(Ok)
        })?;
        ensure!(changed > 0, InvalidConfig, "no client is called {name:?} on this server");
        Ok(())
    }

    pub fn credentials(&self) -> Result<Vec<Credential>> {
        self.read(|db| {
            db.prepare("SELECT * FROM clients ORDER BY rowid")?.query_map([], credential)?.collect()
        })
    }

    pub fn find(&self, fingerprint: &str) -> Result<Option<Credential>> {
        let sql = "SELECT * FROM clients WHERE fingerprint = ?";
        self.read(|db| db.prepare_cached(sql)?.query_one([fingerprint], credential).optional())
    }

    /// Charges a request's probes to a client, unless this very request was charged before, and says
    /// whether it was.
    pub fn charge(
        &self,
        client: &Credential,
        request: Nonce,
        content: Digest,
        probes: u64,
        budget: Window,
        now: i64,
    ) -> Result<bool> {
        self.write(|db| {
            db.execute("DELETE FROM requests WHERE time < ?", [now - RETRY_SECONDS])?;
            let sql = "SELECT content, runs FROM requests WHERE id = ?";
            let earlier = db.query_one(sql, [request.0], |row| Ok((row.get::<_, Digest>(0)?, row.get::<_, i64>(1)?)));
            match earlier.optional()? {
                Some((earlier, runs)) if earlier == content && runs < MAX_RUNS => return Ok(Ok(true)),
                Some((earlier, _)) if earlier == content => {
                    return Ok(Err(Error::new(ErrorKind::Conflict, "this request was run too often; make a new one")));
                }
                Some(_) => return Ok(Err(conflict())),
                None => {}
            }

            let sql = "UPDATE clients SET used = ?1 + iif(since > ?2, used, 0), since = iif(since > ?2, since, ?3)
                       WHERE fingerprint = ?4 RETURNING used, since";
            let values = params![probes as i64, now - budget.seconds as i64, now, client.fingerprint];
            let (used, since): (i64, i64) = db.query_one(sql, values, |row| row.try_into())?;
            if used as u64 > budget.limit {
                let (name, left, wait) = (&client.name, budget.limit.saturating_sub(used as u64 - probes), since + budget.seconds as i64 - now);
                let message = format!("\"{name}\" has {left} of its budget of {} probes left, and asked for {probes}; it is renewed in {wait} s, or each server's operator can raise it with `veilmatch client add --budget`", budget.limit);
                return Ok(Err(Error::new(ErrorKind::OverBudget, message)));
            }
            db.execute("INSERT INTO requests (id, content, time) VALUES (?, ?, ?)", params![request.0, content, now])?;
            Ok(Ok(false))
        })
    }

    /// Fails if the request was answered for another version of the gallery than `history`. A new
    /// answer might differ, and would be one that was never paid for.
    pub fn check_rerun(&self, request: Nonce, history: Digest) -> Result<()> {
        let sql = "SELECT 1 FROM requests WHERE id = ? AND answered_at != ?";
        let stale = self.read(|db| db.prepare_cached(sql)?.exists(params![request.0, history]))?;
        ensure!(
            !stale,
            Conflict,
            "this request was answered before the gallery changed; make a new one"
        );
        Ok(())
    }

    /// Notes a run whose result has left this server.
    pub fn note_answer(&self, request: Nonce, history: Digest) -> Result<()> {
        let sql = "UPDATE requests SET runs = runs + 1, answered_at = ? WHERE id = ?";
        self.transact(Durability::Process, |db| {
            db.execute(sql, params![history, request.0]).map(|_| Ok(()))
        })
    }

    /// Whether this very request was charged lately. Fails if another had its id.
    pub fn was_charged(&self, request: Nonce, content: Digest, now: i64) -> Result<bool> {
        let sql = "SELECT content FROM requests WHERE id = ? AND time >= ?";
        let values = params![request.0, now - RETRY_SECONDS];
        match self.read(|db| db.query_one(sql, values, |row| row.get::<_, Digest>(0)).optional())? {
            Some(earlier) if earlier != content => Err(conflict()),
            earlier => Ok(earlier.is_some()),
        }
    }

    /// Counts a verification as failed before it is run, so that no crash makes a guess free. Says
    /// whether it did: an earlier run of the same request may have.
    pub fn presume_failure(
        &self,
        request: Nonce,
        id: &str,
        failures: Window,
        now: i64,
    ) -> Result<bool> {
        self.write(|db| {
            let sql = "SELECT failed FROM requests WHERE id = ?";
            if db.query_one(sql, [request.0], |row| row.get(0)).optional()? == Some(true) {
                return Ok(Ok(false));
            }
            db.execute("UPDATE requests SET failed = 1 WHERE id = ?", [request.0])?;
            db.execute("DELETE FROM failures WHERE since <= ?", [now - failures.seconds as i64])?;
            let sql = "INSERT INTO failures VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count, since";
            let (count, since): (i64, i64) = db.query_one(sql, params![id, now], |row| row.try_into())?;
            if count as u64 > failures.limit {
                let (limit, wait) = (failures.limit, since + failures.seconds as i64 - now);
                let message = format!("\"{id}\" has failed {limit} verifications; wait {wait} s, or have it unlocked");
                return Ok(Err(Error::new(ErrorKind::Locked, message)));
            }
            Ok(Ok(true))
        })
    }

    /// Takes back that request's failure alone. A match clears no others, or a guesser could
    /// keep going for as long as the rightful person does.
    pub fn acquit(&self, request: Nonce, id: &str) -> Result<()> {
        self.transact(Durability::Process, |db| {
            db.execute("UPDATE requests SET failed = 0 WHERE id = ?", [request.0])?;
            db.execute("UPDATE failures SET count = count - 1 WHERE id = ?", [id])?;
            db.execute("DELETE FROM failures WHERE id = ? AND count <= 0", [id]).map(|_| Ok(()))
        })
    }

    pub fn unlock(&self, id: &str) -> Result<()> {
        self.write(|db| db.execute("DELETE FROM failures WHERE id = ?", [id]).map(|_| Ok(())))
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.reader.lock()).map_err(|cause| explain(self.path.display(), cause))
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<Result<T>>) -> Result<T> {
        self.transact(Durability::Machine, work)
    }

    fn transact<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Connection) -> rusqlite::Result<Result<T>>,
    ) -> Result<T> {
        let mut connection = self.writer.lock();
        connection
            .pragma_update(None, "synchronous", durability as u8)
            .and_then(|()| sqlite::transact(&mut connection, TransactionBehavior::Immediate, work))
            .map_err(|cause| explain(self.path.display(), cause))?
    }
}

pub fn conflict() -> Error {
    Error::new(ErrorKind::Conflict, "this request id was used for another request; take a new one")
}

fn credential(row: &Row) -> rusqlite::Result<Credential> {
    let (bits, reveals): (u8, u8) = (row.get("permissions")?, row.get("reveals")?);
    Ok(Credential {
        fingerprint: row.get("fingerprint")?,
        name: row.get("name")?,
        permissions: Permission::ALL
            .iter()
            .copied()
            .filter(|&role| bits >> role as u8 & 1 == 1)
            .collect(),
        reveals: Reveal::ALL
            .iter()
            .copied()
            .filter(|&reveal| reveals >> reveal as u8 & 1 == 1)
            .collect(),
        budget: row.get::<_, Option<i64>>("budget")?.map(|budget| budget.max(0) as u64),
        revoked: row.get("revoked")?,
        used: row.get::<_, i64>("used")?.max(0) as u64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Window = Window { limit: 3, seconds: 1000 };
    const START: i64 = 1_000_000;

    fn ledger() -> (Ledger, Credential, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger.db");
        Ledger::create(&path).unwrap();
        let ledger = Ledger::open(&path).unwrap();
        ledger.add("key", "app", &[Permission::Query], Reveal::ALL, None).unwrap();
        let client = ledger.find("key").unwrap().unwrap();
        (ledger, client, folder)
    }

    #[test]
    fn a_budget_is_renewed_with_its_window_and_a_retry_is_free_for_a_while() {
        let (ledger, client, _folder) = ledger();
        let charge = |request, content, probes, after| {
            let charged = ledger.charge(
                &client,
                Nonce([request; 16]),
                [content; 32],
                probes,
                WINDOW,
                START + after,
            );
            charged.map_err(|error| error.kind())
        };
        assert_eq!(charge(1, 1, 2, 0), Ok(false));
        assert_eq!(charge(2, 2, 2, 1), Err(ErrorKind::OverBudget));
        assert_eq!(charge(1, 2, 1, 1), Err(ErrorKind::Conflict));
        assert_eq!(charge(3, 3, 1, 1), Ok(false));
        for _ in 0..MAX_RUNS {
            assert_eq!(charge(1, 1, 2, RETRY_SECONDS), Ok(true));
            ledger.check_rerun(Nonce([1; 16]), [7; 32]).unwrap();
            ledger.note_answer(Nonce([1; 16]), [7; 32]).unwrap();
        }
        assert!(ledger.check_rerun(Nonce([1; 16]), [8; 32]).is_err());
        assert_eq!(charge(1, 1, 2, RETRY_SECONDS), Err(ErrorKind::Conflict));
        assert_eq!(charge(1, 1, 2, RETRY_SECONDS + 1), Err(ErrorKind::OverBudget));
        assert_eq!(charge(4, 4, 1, 999), Err(ErrorKind::OverBudget));
        assert_eq!(charge(4, 4, 3, 1000), Ok(false));
    }

    #[test]
    fn failures_count_once_each_and_a_match_clears_only_its_own() {
        let (ledger, client, _folder) = ledger();
        let verify = |request, after| {
            let (request, now) = (Nonce([request; 16]), START + after);
            ledger.charge(&client, request, [0; 32], 0, WINDOW, now).unwrap();
            ledger.presume_failure(request, "alice", WINDOW, now).map_err(|error| error.kind())
        };
        assert_eq!(
            [verify(1, 0), verify(1, 0), verify(2, 0), verify(3, 0)],
            [true, false, true, true].map(Ok)
        );
        ledger.acquit(Nonce([3; 16]), "alice").unwrap();
        assert_eq!(
            [verify(4, 0), verify(5, 999), verify(6, 1000)],
            [Ok(true), Err(ErrorKind::Locked), Ok(true)]
        );
    }
}
