//! What a server remembers about its callers: credentials, budgets, failures and charged requests.
//!
//! It is apart from the gallery's data, so that restoring those brings back no revoked credential
//! and refills no budget. Times are seconds since 1970, and always given by the caller.

mod requests;
mod upgrade;

use std::collections::HashSet;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::Row;
use veilmatch_base::{Result, ensure};
use veilmatch_disk::sqlite;
use veilmatch_disk::sqlite::{Connection, Database, params};
use veilmatch_gallery::Reveal;
use veilmatch_service::{AuditLog, IdHash, IdKey, lockout};

pub use self::requests::{Charge, RETRY_SECONDS, conflict};
use self::upgrade::MIGRATIONS;
use crate::credential::{Credential, Permission};

const LOG_IS_CLEAR: &str = "SELECT 1 FROM id_key WHERE NOT covers_log";

/// The crash that a write survives; the values are SQLite's.
enum Durability {
    Process = 1,
    Machine = 2,
}

pub struct Ledger {
    key: IdKey,
    writer: Mutex<Connection>,
    /// Every request looks up its credential, and should not wait for another's charge to be synced.
    reader: Mutex<Connection>,
}

impl Ledger {
    pub fn create(path: &Path) -> Result<()> {
        Database::create(Some(path.into()), sqlite::WRITE_AHEAD, MIGRATIONS)?;
        Self::open(path).map(drop)
    }

    /// Whether [`Self::open`] would migrate it, which must not happen under a running server.
    pub fn is_outdated(path: &Path) -> Result<bool> {
        let db = connect(path)?;
        match db.version()? as usize {
            version if version == MIGRATIONS.len() => db.exists(LOG_IS_CLEAR, []),
            version => Ok(version < MIGRATIONS.len()),
        }
    }

    /// Brings it and the audit log beside it up to date. What a crash cuts short, the next call does.
    pub fn open(path: &Path) -> Result<Self> {
        let db = connect(path)?;
        db.upgrade(MIGRATIONS)?;
        let key = IdKey::read(&db)?;
        if db.exists(LOG_IS_CLEAR, [])? {
            for log in AuditLog::in_folder(&path.with_file_name(".")).parts()? {
                upgrade::hash_log(&log, &key)?;
            }
            db.empty_journal()?;
            db.write(|db| db.run("UPDATE id_key SET covers_log = 1"))?;
        }
        Ok(Self { key, writer: db.into(), reader: connect(path)?.into() })
    }

    /// Copies a ledger as it is, which a server may be using.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        connect(from)?.copy_to(to)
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
            db.execute(sql, params![fingerprint, name, bits, budget, reveals]).map(drop)
        })
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let sql = "UPDATE clients SET revoked = 1 WHERE name = ?";
        let changed = self.write(|db| db.execute(sql, [name]))?;
        ensure!(changed > 0, InvalidConfig, "no client is called {name:?} on this server");
        Ok(())
    }

    pub fn credentials(&self) -> Result<Vec<Credential>> {
        self.reader.lock().rows("SELECT * FROM clients ORDER BY rowid", [], credential)
    }

    pub fn find(&self, fingerprint: &str) -> Result<Option<Credential>> {
        let sql = "SELECT * FROM clients WHERE fingerprint = ?";
        Ok(self.reader.lock().rows(sql, [fingerprint], credential)?.pop())
    }

    /// The ids that have failures.
    pub fn failing(&self) -> Result<HashSet<IdHash>> {
        lockout::failing(&self.reader.lock())
    }

    pub fn unlock(&self, ids: &[IdHash]) -> Result<()> {
        self.write(|db| ids.iter().try_for_each(|&id| lockout::clear(db, id)))
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transact(Durability::Machine, work)
    }

    fn transact<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let db = self.writer.lock();
        db.run(&format!("PRAGMA synchronous = {}", durability as u8))?;
        db.write(work)
    }
}

fn connect(path: &Path) -> Result<Connection> {
    Connection::open(Some(path), sqlite::WRITE_AHEAD)
}

fn credential(row: &Row) -> rusqlite::Result<Credential> {
    let count = |count: i64| count.max(0) as u64;
    Ok(Credential {
        fingerprint: row.get("fingerprint")?,
        name: row.get("name")?,
        permissions: members(Permission::ALL, row.get("permissions")?, |role| role as u8),
        reveals: members(Reveal::ALL, row.get("reveals")?, |reveal| reveal as u8),
        budget: row.get::<_, Option<i64>>("budget")?.map(count),
        revoked: row.get("revoked")?,
        used: count(row.get("used")?),
        verified: count(row.get("verified")?),
    })
}

/// Those of `all` whose `bit` is set in `bits`.
fn members<T: Copy>(all: &[T], bits: u8, bit: fn(T) -> u8) -> Vec<T> {
    all.iter().copied().filter(|&one| bits >> bit(one) & 1 == 1).collect()
}
