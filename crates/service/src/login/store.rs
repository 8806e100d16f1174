//! What a login server remembers: people's records, their failures, and invitations.
//!
//! Times are seconds since 1970, and always given by the caller.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use veilmatch_base::codec::{self, Digest};
use veilmatch_base::format::LOGIN_RECORD;
use veilmatch_base::{Error, ErrorKind, Result, ensure};
use veilmatch_login::Record;
use veilmatch_store::files;

use crate::clock::Window;
use crate::sqlite::{self, Database, Journal, Migration};

/// How many enrolments one invitation may begin. Each makes the server work.
const MAX_TRIES: i64 = 5;

/// So that no file keeps a record that was revoked.
const JOURNAL: Journal = Journal::Rollback;
const MIGRATIONS: &[Migration] = &[&|db| db.execute_batch(SCHEMA)];
/// Failures are apart from the large records, so that counting one writes a page or two. `tally`
/// is drawn whenever their count starts again, which can happen twice in the second that `since` names.
const SCHEMA: &str = "
    CREATE TABLE realm (digest BLOB NOT NULL) STRICT;
    CREATE TABLE people (
        id TEXT PRIMARY KEY, signer BLOB NOT NULL, enrolled INTEGER NOT NULL,
        since INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
        tally INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE TABLE records (id TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;
    CREATE TABLE invitations (
        id TEXT PRIMARY KEY, code BLOB NOT NULL, replaces INTEGER NOT NULL,
        expires INTEGER NOT NULL, tries INTEGER NOT NULL DEFAULT 0
    ) STRICT;
";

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
    tally: i64,
}

pub struct Store(Database);

impl Store {
    pub fn create(path: Option<PathBuf>, realm: &Digest) -> Result<Self> {
        let store = Self(match path {
            Some(path) => files::create_file(&path, &[]).map(|()| Database::File(path, JOURNAL))?,
            None => Database::in_memory().map_err(|cause| explain("memory", cause))?,
        });
        store.write(|db| {
            sqlite::migrate(db, MIGRATIONS)?;
            db.execute("INSERT INTO realm VALUES (?)", [realm]).map(|_| Ok(()))
        })?;
        Ok(store)
    }

    pub fn open(path: &Path, realm: &Digest) -> Result<Self> {
        let (store, name) = (Self(Database::File(path.into(), JOURNAL)), path.display());
        ensure!(path.is_file(), Corrupt, "{name} is missing; restore it from a backup");
        store.read(|db| sqlite::upgrade(db, path, MIGRATIONS))??;
        let own =
            store.read(|db| db.prepare("SELECT 1 FROM realm WHERE digest = ?")?.exists([realm]))?;
        ensure!(own, OutOfSync, "{name} is another server's than the card beside it");
        Ok(store)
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
            if !replaces && is_enrolled(db, id)? {
                return Ok(Err(duplicate(id)));
            }
            db.execute("DELETE FROM invitations WHERE expires <= ?", [now])?;
            let sql = "REPLACE INTO invitations (id, code, replaces, expires) VALUES (?, ?, ?, ?)";
            db.execute(sql, params![id, hash(code), replaces, expires]).map(|_| Ok(()))
        })
    }

    /// Counts one try of an invitation. A stranger's takes no lock that a writer would wait for.
    pub fn try_invitation(&self, id: &str, code: &str, now: i64) -> Result<()> {
        let (good, values) = (
            "id = ? AND code = ? AND expires > ? AND tries < ?",
            params![id, hash(code), now, MAX_TRIES],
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
            let sql = "DELETE FROM invitations WHERE id = ? AND code = ? AND expires > ?
                       RETURNING replaces";
            match db.query_one(sql, params![id, hash(code), now], |row| row.get(0)).optional()? {
                None => return Ok(Err(uninvited())),
                Some(false) if is_enrolled(db, id)? => return Ok(Err(duplicate(id))),
                Some(_) => {}
            }
            let sql = "REPLACE INTO people (id, signer, enrolled) VALUES (?, ?, ?)";
            db.execute(sql, params![id, record.signer, now])?;
            let packed = LOGIN_RECORD.pack(1, &(id, record));
            db.execute("REPLACE INTO records VALUES (?, ?)", params![id, &*packed]).map(|_| Ok(()))
        })
    }

    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let sql = "SELECT record FROM records WHERE id = ?";
        let packed: Option<Vec<u8>> =
            self.read(|db| db.query_one(sql, [id], |row| row.get(0)).optional())?;
        let unpack = |packed: Vec<u8>| match LOGIN_RECORD.unpack::<(String, Record)>(&packed, id) {
            Ok((owner, record)) if owner == id => Ok(record),
            _ => Err(Error::new(
                ErrorKind::Corrupt,
                format!("the record of \"{id}\" is damaged; enrol them again"),
            )),
        };
        packed.map(unpack).transpose()
    }

    /// Counts a login as failed before it is run, so that walking away makes no guess free.
    pub fn presume_failure(
        &self,
        id: &str,
        record: &Record,
        window: Window,
        now: i64,
    ) -> Result<Presumed> {
        let sql = "UPDATE people SET failures = 1 + iif(since > ?1, failures, 0),
                   since = iif(since > ?1 AND failures > 0, since, ?2),
                   tally = iif(since > ?1 AND failures > 0, tally, random())
                   WHERE id = ?3 AND signer = ?4 RETURNING failures, since, tally";
        let values = params![now - window.seconds as i64, now, id, record.signer];
        self.write(|db| {
            Ok(match db.query_one(sql, values, |row| <(i64, i64, i64)>::try_from(row)).optional()? {
                None => Err(unknown_key()),
                Some((failures, since, _)) if failures as u64 > window.limit => {
                    let (limit, wait) = (window.limit, since + window.seconds as i64 - now);
                    let message = format!(
                        "\"{id}\" has {limit} failed or abandoned logins; wait {wait} s, or have it unlocked"
                    );
                    Err(Error::new(ErrorKind::Locked, message))
                }
                Some((.., tally)) => Ok(Presumed { id: id.into(), signer: record.signer, tally }),
            })
        })
    }

    /// Fails if the key has been revoked or replaced since its login began.
    pub fn expect_current(&self, login: &Presumed) -> Result<()> {
        let sql = "SELECT 1 FROM people WHERE id = ? AND signer = ?";
        let current = self.read(|db| db.prepare(sql)?.exists(params![login.id, login.signer]))?;
        current.then_some(()).ok_or_else(unknown_key)
    }

    /// Takes back that failure alone. A match clears no others, or someone with a copy of the key
    /// could keep guessing for as long as the rightful person logs in.
    pub fn acquit(&self, login: &Presumed) -> Result<()> {
        let sql = "UPDATE people SET failures = failures - (tally = ? AND failures > 0)
                   WHERE id = ? AND signer = ?";
        let values = params![login.tally, login.id, login.signer];
        (self.write(|db| db.execute(sql, values).map(Ok))? == 1)
            .then_some(())
            .ok_or_else(unknown_key)
    }

    pub fn unlock(&self, id: &str) -> Result<()> {
        let sql = "UPDATE people SET failures = 0, since = 0 WHERE id = ?";
        let changed = self.write(|db| db.execute(sql, [id]).map(Ok))?;
        ensure!(changed == 1, UnknownId, "\"{id}\" is not enrolled");
        Ok(())
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let delete =
            |db: &Connection, table| db.execute(&format!("DELETE FROM {table} WHERE id = ?"), [id]);
        let deleted = self.write(|db| {
            Ok(Ok(delete(db, "people")? + delete(db, "records")? + delete(db, "invitations")?))
        })?;
        ensure!(deleted > 0, UnknownId, "\"{id}\" is neither enrolled nor invited");
        Ok(())
    }

    pub fn people(&self, window: Window, now: i64) -> Result<Vec<Person>> {
        let sql = "SELECT id, enrolled, iif(since > ?, failures, 0) FROM people ORDER BY rowid";
        let person = |row: &rusqlite::Row| {
            let (id, enrolled, failures): (_, _, u32) = row.try_into()?;
            let failures = failures.into();
            Ok(Person { id, enrolled, failures, locked: failures >= window.limit })
        };
        self.read(|db| db.prepare(sql)?.query_map([now - window.seconds as i64], person)?.collect())
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<Result<T>>) -> Result<T> {
        self.read(|db| sqlite::transact(db, TransactionBehavior::Immediate, work))?
    }

    fn read<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.0.with(work).map_err(|cause| match &self.0 {
            Database::File(path, _) => explain(path.display(), cause),
            Database::Memory(_) => explain("memory", cause),
        })
    }
}

fn is_enrolled(db: &Connection, id: &str) -> rusqlite::Result<bool> {
    db.prepare("SELECT 1 FROM people WHERE id = ?")?.exists([id])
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
    fn an_invitation_that_expires_while_the_proof_is_checked_enrols_nobody() {
        let store = Store::create(None, &[0; 32]).unwrap();
        assert_eq!(enrol(&store, NOW).err().map(|error| error.kind()), Some(ErrorKind::Forbidden));
        assert!(store.people(WINDOW, NOW).unwrap().is_empty());
    }
}
