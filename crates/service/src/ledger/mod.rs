//! What a server remembers about its callers: credentials, budgets, failures and charged requests.
//!
//! It is apart from the gallery's data, so that restoring those brings back no revoked credential
//! and refills no budget. Times are seconds since 1970, and always given by the caller.

mod upgrade;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, ErrorKind, Nonce, Result, ensure};
use veilmatch_gallery::Reveal;
use veilmatch_store::files::{self, At};

use self::upgrade::MIGRATIONS;
use crate::audit::AuditLog;
use crate::clock::Window;
use crate::credential::{Credential, Permission};
use crate::id_hash::{IdHash, IdKey};
use crate::lockout::{self, Tally};
use crate::sqlite::{self, Journal, explain};

/// For how long a request may be sent again without charge, and how often it may be run meanwhile.
pub const RETRY_SECONDS: i64 = 600;
const MAX_RUNS: i64 = 32;
const LOG_IS_CLEAR: &str = "SELECT 1 FROM id_key WHERE NOT covers_log";

/// What a request costs, and the budget that it must fit.
#[derive(Clone, Copy)]
pub struct Charge {
    pub probes: u64,
    pub is_verification: bool,
    pub budget: Window,
    /// Whether searches and verifications both count against it, or only the request's own kind.
    pub is_shared: bool,
}

/// A verification's failure, which has been counted.
pub struct Presumed {
    id: IdHash,
    tally: Tally,
    /// Whether this run counted it, and not an earlier one of the same request.
    pub is_new: bool,
}

/// The crash that a write survives; the values are SQLite's.
enum Durability {
    Process = 1,
    Machine = 2,
}

pub struct Ledger {
    path: PathBuf,
    key: IdKey,
    writer: Mutex<Connection>,
    /// Every request looks up its credential, and should not wait for another's charge to be synced.
    reader: Mutex<Connection>,
}

impl Ledger {
    pub fn create(path: &Path) -> Result<()> {
        files::create_file(path, &[])?;
        let lay_out = |db: &Connection| sqlite::migrate(db, MIGRATIONS).map(Ok);
        sqlite::transact(&mut connect(path)?, TransactionBehavior::Deferred, lay_out)
            .map_err(|cause| explain(path.display(), cause))??;
        Self::open(path).map(drop)
    }

    /// Whether [`Self::open`] would migrate it, which must not happen under a running server.
    pub fn is_outdated(path: &Path) -> Result<bool> {
        let db = connect(path)?;
        let is_outdated = || match sqlite::version(&db)? as usize {
            version if version == MIGRATIONS.len() => db.prepare(LOG_IS_CLEAR)?.exists([]),
            version => Ok(version < MIGRATIONS.len()),
        };
        is_outdated().map_err(|cause| explain(path.display(), cause))
    }

    /// Brings it and the audit log beside it up to date. What a crash cuts short, the next call does.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut writer, failed) = (connect(path)?, |cause| explain(path.display(), cause));
        sqlite::upgrade(&mut writer, path, MIGRATIONS).map_err(failed)??;
        let (key, reader) = (IdKey::read(&writer).map_err(failed)?, connect(path)?.into());
        let ledger = Self { path: path.into(), key, writer: writer.into(), reader };
        if ledger.read(|db| db.prepare(LOG_IS_CLEAR)?.exists([]))? {
            for log in AuditLog::in_folder(&path.with_file_name(".")).parts()? {
                upgrade::hash_log(&log, &ledger.key)?;
            }
            ledger.read(sqlite::empty_journal)?;
            ledger.write(|db| db.execute("UPDATE id_key SET covers_log = 1", []).map(Ok))?;
        }
        Ok(ledger)
    }

    /// Copies a ledger as it is, which a server may be using.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        let (db, target) = (connect(from)?, files::literal(to));
        files::create_file(to, &[])?;
        db.execute("VACUUM INTO CAST(? AS TEXT)", [target.as_os_str().as_encoded_bytes()])
            .map_err(|cause| explain(from.display(), cause))?;
        files::sync(to)
    }

    pub fn hash(&self, id: &str) -> IdHash {
        self.key.hash(id)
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
        Charge { probes, is_verification, budget, is_shared }: Charge,
        now: i64,
    ) -> Result<bool> {
        self.write(|db| {
            // Rows stay for longer than they count, so that a request finds what its own time says.
            db.execute("DELETE FROM requests WHERE time < ?", [now - 2 * RETRY_SECONDS])?;
            let sql = "SELECT content, runs FROM requests WHERE id = ? AND time >= ?";
            let earlier = db.query_one(sql, params![request.0, now - RETRY_SECONDS], |row| {
                <(Digest, i64)>::try_from(row)
            });
            match earlier.optional()? {
                Some((earlier, runs)) if earlier == content && runs < MAX_RUNS => {
                    return Ok(Ok(true));
                }
                Some((earlier, _)) if earlier == content => {
                    let message = "this request was run too often; make a new one";
                    return Ok(Err(Error::new(ErrorKind::Conflict, message)));
                }
                Some(_) => return Ok(Err(conflict())),
                None => {}
            }

            let sql = "UPDATE clients SET used = ?1 + iif(since > ?3, used, 0),
                       verified = ?1 * ?2 + iif(since > ?3, verified, 0), since = iif(since > ?3, since, ?4)
                       WHERE fingerprint = ?5 RETURNING used, verified, since";
            let start = now - budget.seconds as i64;
            let values = params![probes as i64, is_verification, start, now, client.fingerprint];
            let (all, verified, since): (i64, i64, i64) =
                db.query_one(sql, values, |row| row.try_into())?;
            let (used, kind) = match (is_shared, is_verification) {
                (true, _) => (all as u64, "probes"),
                (false, true) => (verified as u64, "verifications"),
                (false, false) => ((all - verified) as u64, "searches"),
            };
            if used > budget.limit {
                let (name, limit, wait) = (&client.name, budget.limit, since - start);
                let (left, command) = (limit.saturating_sub(used - probes), client.budget_command());
                let message = format!(
                    "\"{name}\" has {left} of its budget of {limit} {kind} left, and asked for \
                     {probes}; it is renewed in {wait} s, or each server's operator can raise it \
                     with `{command}`"
                );
                return Ok(Err(Error::new(ErrorKind::OverBudget, message)));
            }
            let sql = "REPLACE INTO requests (id, content, time) VALUES (?, ?, ?)";
            db.execute(sql, params![request.0, content, now])?;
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

    /// Notes the gallery for which a run's result has left this server, if it has, and takes back its
    /// failure, if it is `acquitted`. It is one write, or the network could count them to see a match.
    pub fn conclude(
        &self,
        request: Nonce,
        answered_at: Option<Digest>,
        acquitted: Option<Presumed>,
    ) -> Result<()> {
        self.transact(Durability::Process, |db| {
            let sql =
                "UPDATE requests SET runs = runs + (?1 NOT NULL), tally = iif(?2, NULL, tally),
                       answered_at = ifnull(?1, answered_at) WHERE id = ?3";
            db.execute(sql, params![answered_at, acquitted.is_some(), request.0])?;
            acquitted.map_or(Ok(()), |it| lockout::acquit(db, it.id, it.tally)).map(Ok)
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

    /// Counts a verification as failed before it is run, unless an earlier run of the request has.
    pub fn presume_failure(
        &self,
        request: Nonce,
        id: &str,
        window: Window,
        now: i64,
    ) -> Result<Presumed> {
        let presumed = |tally, is_new| Presumed { id: self.hash(id), tally, is_new };
        self.write(|db| {
            let sql = "SELECT tally FROM requests WHERE id = ? AND tally NOT NULL";
            if let Some(tally) = db.query_one(sql, [request.0], |row| row.get(0)).optional()? {
                return Ok(Ok(presumed(Tally(tally), false)));
            }
            let counted =
                lockout::presume_failure(db, &self.key, id, "failed verifications", window, now)?;
            let values = params![counted.as_ref().ok().map(|tally| tally.0), request.0];
            db.execute("UPDATE requests SET tally = ? WHERE id = ?", values)?;
            Ok(counted.map(|tally| presumed(tally, true)))
        })
    }

    /// The ids that have failures.
    pub fn failing(&self) -> Result<HashSet<IdHash>> {
        self.read(lockout::failing)
    }

    pub fn unlock(&self, ids: &[IdHash]) -> Result<()> {
        self.write(|db| ids.iter().try_for_each(|&id| lockout::clear(db, id)).map(Ok))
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

fn connect(path: &Path) -> Result<Connection> {
    path.metadata().at(path)?;
    sqlite::connect(path, Journal::WriteAhead).map_err(|cause| explain(path.display(), cause))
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
        verified: row.get::<_, i64>("verified")?.max(0) as u64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Window = Window { limit: 3, seconds: 1000 };
    const START: i64 = 1_000_000;

    fn searches(probes: u64) -> Charge {
        Charge { probes, is_verification: false, budget: WINDOW, is_shared: false }
    }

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
                searches(probes),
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
            ledger.conclude(Nonce([1; 16]), Some([7; 32]), None).unwrap();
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
            ledger.charge(&client, request, [0; 32], searches(0), now).unwrap();
            ledger.presume_failure(request, "alice", WINDOW, now).map_err(|error| error.kind())
        };
        let counts = |request, after| verify(request, after).map(|presumed| presumed.is_new);
        assert_eq!([counts(1, 0), counts(1, 0), counts(2, 0)], [true, false, true].map(Ok));
        ledger.conclude(Nonce([3; 16]), None, Some(verify(3, 0).unwrap())).unwrap();
        assert_eq!(
            [counts(4, 0), counts(5, 999), counts(6, 1000)],
            [Ok(true), Err(ErrorKind::Locked), Ok(true)]
        );
    }

    #[test]
    fn a_request_from_before_an_unlock_takes_back_no_later_failure() {
        let (ledger, client, _folder) = ledger();
        let verify = |request| {
            ledger.charge(&client, Nonce([request; 16]), [0; 32], searches(0), START).unwrap();
            ledger.presume_failure(Nonce([request; 16]), "alice", WINDOW, START)
        };
        let (running, _sent_again) = (verify(1).unwrap(), verify(2).unwrap());
        ledger.unlock(&[ledger.hash("alice")]).unwrap();
        assert!([3, 4, 5].map(verify).iter().all(Result::is_ok));
        ledger.conclude(Nonce([1; 16]), None, Some(running)).unwrap();
        ledger.conclude(Nonce([2; 16]), None, Some(verify(2).unwrap())).unwrap();
        assert_eq!(verify(6).err().map(|error| error.kind()), Some(ErrorKind::Locked));
    }
}
