//! What a login server remembers: people's records, their failures, and invitations.
//!
//! Times are seconds since 1970, and always given by the caller.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use veilmatch_base::codec::{self, Digest};
use veilmatch_base::{Error, ErrorKind, Result, ensure, ids};
use veilmatch_login::Record;
use veilmatch_store::files;

use super::schema::{self, MIGRATIONS};
use crate::clock::Window;
use crate::id_hash::{IdHash, IdKey};
use crate::lockout::{self, Tally};
use crate::sqlite::{self, Database, Journal};

/// How many enrolments one invitation may begin. Each makes the server work.
const MAX_TRIES: i64 = 5;

/// So that no file keeps a record that was revoked.
const JOURNAL: Journal = Journal::Rollback;

/// Someone who is enrolled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Person {
    /// Their id.
    pub id: String,
    /// When they enrolled, in seconds since 1970.
    pub enrolled: i64,
    /// Their failed and abandoned logins in the current window.
    pub failures: u64,
    /// Whether those are as many as are allowed.
    pub locked: bool,
}

/// One failure that has been counted, and that a match takes back.
pub struct Presumed {
    pub id: String,
    signer: [u8; 32],
    tally: Tally,
}

pub struct Store {
    database: Database,
    key: IdKey,
}

impl Store {
    pub fn create(path: Option<PathBuf>, realm: &Digest) -> Result<Self> {
        let database = match path {
            Some(path) => files::create_file(&path, &[]).map(|()| Database::File(path, JOURNAL))?,
            None => Database::in_memory().map_err(|cause| explain("memory", cause))?,
        };
        let lay_out = |db: &Connection| {
            sqlite::migrate(db, MIGRATIONS)?;
            db.execute("INSERT INTO realm VALUES (?)", [realm])?;
            IdKey::read(db).map(Ok)
        };
        let key =
            with(&database, |db| sqlite::transact(db, TransactionBehavior::Immediate, lay_out))??;
        Ok(Self { database, key })
    }

    pub fn open(path: &Path, realm: &Digest) -> Result<Self> {
        let (database, name) = (Database::File(path.into(), JOURNAL), path.display());
        ensure!(path.is_file(), Corrupt, "{name} is missing; restore it from a backup");
        with(&database, |db| sqlite::upgrade(db, path, MIGRATIONS))??;
        let store = Self { key: with(&database, |db| IdKey::read(db))?, database };
        let own =
            store.read(|db| db.prepare("SELECT 1 FROM realm WHERE digest = ?")?.exists([realm]))?;
        ensure!(own, OutOfSync, "{name} is another server's than the card beside it");
        Ok(store)
    }

    pub fn hash(&self, id: &str) -> IdHash {
        self.key.hash(id)
    }

    /// Replaces any earlier invitation for `id`.
    pub fn invite(
        &self,
        id: &str,
        code: &str,
        replaces: bool,
        expires: i64,
        now: i64,
    ) -> Result<()> {
        self.write(|db| {
            if !replaces && is_enrolled(db, self.hash(id))? {
                return Ok(Err(duplicate(id)));
            }
            db.execute("DELETE FROM invitations WHERE expires <= ?", [now])?;
            let sql =
                "REPLACE INTO invitations (id_hash, code, replaces, expires) VALUES (?, ?, ?, ?)";
            db.execute(sql, params![self.hash(id).0, hash(code), replaces, expires]).map(|_| Ok(()))
        })
    }

    /// Counts one try of an invitation. A stranger's takes no lock that a writer would wait for.
    pub fn try_invitation(&self, id: &str, code: &str, now: i64) -> Result<()> {
        let (good, values) = (
            "id_hash = ? AND code = ? AND expires > ? AND tries < ?",
            params![self.hash(id).0, hash(code), now, MAX_TRIES],
        );
        let find = format!("SELECT 1 FROM invitations WHERE {good}");
        let count = format!("UPDATE invitations SET tries = tries + 1 WHERE {good}");
        let counted = self.read(|db| db.prepare(&find)?.exists(values))?
            && self.write(|db| db.execute(&count, values).map(Ok))? == 1;
        counted.then_some(()).ok_or_else(uninvited)
    }

    /// Spends an invitation and stores the record, in one step that is on disk when this returns.
    pub fn enroll(&self, id: &str, code: &str, record: &Record, now: i64) -> Result<()> {
        self.write(|db| {
            let sql = "DELETE FROM invitations WHERE id_hash = ? AND code = ? AND expires > ?
                       RETURNING replaces";
            match db
                .query_one(sql, params![self.hash(id).0, hash(code), now], |row| row.get(0))
                .optional()?
            {
                None => return Ok(Err(uninvited())),
                Some(false) if is_enrolled(db, self.hash(id))? => return Ok(Err(duplicate(id))),
                Some(_) => {}
            }
            let owner = self.hash(id);
            erase(db, owner)?;
            let sql = "INSERT INTO people (id, id_hash, signer, enrolled) VALUES (?, ?, ?, ?)";
            db.execute(sql, params![ids::normalize(id), owner.0, record.signer, now])?;
            let values = params![db.last_insert_rowid(), &*schema::pack(owner, record)];
            db.execute("INSERT INTO records VALUES (?, ?)", values).map(|_| Ok(()))
        })
    }

    /// Where 0.1.0 enrolled two spellings of `id` apart, this gives each device its own record.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let owner = self.hash(id);
        let sql = "SELECT record FROM people JOIN records USING (number) WHERE id_hash = ?
                   ORDER BY id = ? DESC LIMIT 1";
        let packed: Option<Vec<u8>> =
            self.read(|db| db.query_one(sql, params![owner.0, id], |row| row.get(0)).optional())?;
        let damaged = || {
            // This is logged, so it does not name the id.
            let message =
                format!("the record with the id hash {owner} is damaged; enrol them again");
            Error::new(ErrorKind::Corrupt, message)
        };
        packed.map(|it| schema::unpack(&it, &owner.to_string()).ok_or_else(damaged)).transpose()
    }

    /// Counts a login as failed before it is run.
    pub fn presume_failure(
        &self,
        id: &str,
        record: &Record,
        window: Window,
        now: i64,
    ) -> Result<Presumed> {
        let (signer, failures) = (record.signer, "failed or abandoned logins");
        let tally = self.write(|db| match self.is_current(db, id, &signer)? {
            true => lockout::presume_failure(db, &self.key, id, failures, window, now),
            false => Ok(Err(unknown_key())),
        })?;
        Ok(Presumed { id: ids::normalize(id).into(), signer, tally })
    }

    /// Fails if the key has been revoked or replaced since its login began.
    pub fn expect_current(&self, login: &Presumed) -> Result<()> {
        let current = self.read(|db| self.is_current(db, &login.id, &login.signer))?;
        current.then_some(()).ok_or_else(unknown_key)
    }

    pub fn acquit(&self, login: &Presumed) -> Result<()> {
        self.write(|db| match self.is_current(db, &login.id, &login.signer)? {
            true => lockout::acquit(db, self.hash(&login.id), login.tally).map(Ok),
            false => Ok(Err(unknown_key())),
        })
    }

    pub fn unlock(&self, id: &str) -> Result<()> {
        let hash = self.hash(id);
        let enrolled =
            self.write(|db| lockout::clear(db, hash).and_then(|()| is_enrolled(db, hash)).map(Ok))?;
        ensure!(enrolled, UnknownId, "\"{id}\" is not enrolled");
        Ok(())
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let hash = self.hash(id);
        let deleted = self.write(|db| {
            let people = erase(db, hash)?;
            if people > 0 {
                sqlite::rewrite(db, "people")?;
            }
            Ok(Ok(people + db.execute("DELETE FROM invitations WHERE id_hash = ?", [hash.0])?))
        })?;
        ensure!(deleted > 0, UnknownId, "\"{id}\" is neither enrolled nor invited");
        Ok(())
    }

    pub fn people(&self, window: Window, now: i64) -> Result<Vec<Person>> {
        self.read(|db| {
            let person = |row: &rusqlite::Row| {
                let (id, hash, enrolled): (String, _, _) = row.try_into()?;
                let id = ids::normalize(&id).into();
                let failures = lockout::failures(db, IdHash(hash), window, now)?;
                Ok(Person { id, enrolled, failures, locked: failures >= window.limit })
            };
            let sql = "SELECT id, id_hash, min(enrolled) FROM people GROUP BY id_hash
                       ORDER BY min(number)";
            db.prepare(sql)?.query_map([], person)?.collect()
        })
    }

    fn is_current(&self, db: &Connection, id: &str, signer: &[u8; 32]) -> rusqlite::Result<bool> {
        let sql = "SELECT 1 FROM people WHERE id_hash = ? AND signer = ?";
        db.prepare(sql)?.exists(params![self.hash(id).0, signer])
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<Result<T>>) -> Result<T> {
        self.read(|db| sqlite::transact(db, TransactionBehavior::Immediate, work))?
    }

    fn read<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        with(&self.database, work)
    }
}

fn with<T>(
    database: &Database,
    work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
) -> Result<T> {
    database.with(work).map_err(|cause| match database {
        Database::File(path, _) => explain(path.display(), cause),
        Database::Memory(_) => explain("memory", cause),
    })
}

/// Deletes an id's enrolment with its failures, and says how many rows of `people` that was.
fn erase(db: &Connection, id: IdHash) -> rusqlite::Result<usize> {
    lockout::clear(db, id)?;
    let sql = "DELETE FROM records WHERE number IN (SELECT number FROM people WHERE id_hash = ?)";
    db.execute(sql, [id.0])?;
    db.execute("DELETE FROM people WHERE id_hash = ?", [id.0])
}

fn is_enrolled(db: &Connection, id: IdHash) -> rusqlite::Result<bool> {
    db.prepare("SELECT 1 FROM people WHERE id_hash = ?")?.exists([id.0])
}

/// A copy of the store then holds no invitation that could be used.
fn hash(code: &str) -> Digest {
    codec::digest("veilmatch login invitation", &code)
}

/// The same whether or not the id is enrolled.
pub fn unknown_key() -> Error {
    let message = "the server does not know this key; it may have been revoked or replaced";
    Error::new(ErrorKind::Unauthenticated, message)
}

fn uninvited() -> Error {
    let message = "the invitation is wrong, spent, expired or for another id; ask for a new one";
    Error::new(ErrorKind::Forbidden, message)
}

fn duplicate(id: &str) -> Error {
    let message = format!("\"{id}\" is enrolled already; to replace their key, give replace=True");
    Error::new(ErrorKind::DuplicateId, message)
}

fn explain(place: impl std::fmt::Display, cause: rusqlite::Error) -> Error {
    let kind = match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Corrupt,
        Some(ErrorCode::DatabaseBusy) => ErrorKind::Busy,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, sqlite::explain(place, cause).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Window = Window { limit: 3, seconds: 1000 };
    const NOW: i64 = 1_000_000;

    fn enrol(store: &Store, expires: i64) -> Result<Record> {
        let record =
            Record { signer: [1; 32], mask_commitment: vec![], template: vec![], cross: vec![] };
        store.invite("alice", "code", true, expires, NOW - 1)?;
        store.try_invitation("alice", "code", NOW - 1)?;
        store.enroll("alice", "code", &record, NOW).map(|()| record)
    }

    #[test]
    fn a_match_takes_back_no_failure_of_a_count_that_began_again_in_the_same_second() {
        let restarts: [fn(&Store) -> Result<()>; 2] =
            [|store| store.unlock("alice"), |store| enrol(store, NOW + 1).map(drop)];
        for restart in restarts {
            let store = Store::create(None, &[0; 32]).unwrap();
            let record = enrol(&store, NOW + 1).unwrap();
            let presume = || store.presume_failure("alice", &record, WINDOW, NOW).unwrap();
            let failures_after = |login| {
                store.acquit(&login).unwrap();
                store.people(WINDOW, NOW).unwrap()[0].failures
            };
            let earlier = presume();
            restart(&store).unwrap();
            let later = presume();
            assert_eq!([earlier, later].map(failures_after), [1, 0]);
        }
    }

    #[test]
    fn no_page_keeps_a_revoked_id() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("login.db");
        let store = Store::create(Some(path.clone()), &[0; 32]).unwrap();
        // Of many lengths, so that pages are split and merged.
        let id = |number: usize| format!("person-{number:04}-{}", "x".repeat(number * 37 % 200));
        let fill = |db: &Connection| {
            let sql = "INSERT INTO people VALUES (?, ?, ?, x'', 0)";
            for number in (0..600).map(|step| step * 271 % 600) {
                db.execute(sql, params![number as i64, id(number), store.hash(&id(number)).0])?;
            }
            Ok(Ok(()))
        };
        store.write(fill).unwrap();
        for number in (0..600).step_by(7) {
            store.revoke(&id(number)).unwrap();
            let bytes = std::fs::read(&path).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains(&id(number)[..12]), "{number}");
        }
        assert_eq!(store.people(WINDOW, NOW).unwrap().len(), 600 - 86);
    }

    #[test]
    fn an_invitation_that_expires_while_the_proof_is_checked_enrols_nobody() {
        let store = Store::create(None, &[0; 32]).unwrap();
        assert_eq!(enrol(&store, NOW).err().map(|error| error.kind()), Some(ErrorKind::Forbidden));
        assert!(store.people(WINDOW, NOW).unwrap().is_empty());
    }
}
