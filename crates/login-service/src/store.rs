//! What a login server remembers: people's records, their failures, and invitations.
//!
//! Times are seconds since 1970, and always given by the caller.

use std::path::PathBuf;

use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, Result, codec, ensure, err, ids};
use veilmatch_disk::sqlite;
use veilmatch_disk::sqlite::{Connection, Database, params};
use veilmatch_login::Record;
use veilmatch_service::lockout::Tally;
use veilmatch_service::{IdHash, IdKey, Invited, Window, lockout};

use crate::schema;
use crate::schema::MIGRATIONS;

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

/// It has a rollback journal, so that no file keeps a record that was revoked.
pub struct Store {
    database: Database,
    key: IdKey,
}

impl Store {
    pub fn create(path: Option<PathBuf>, realm: &Digest) -> Result<Self> {
        let database = Database::create(path, sqlite::ROLLBACK, MIGRATIONS)?;
        database.write(|db| db.execute("INSERT INTO realm VALUES (?)", [realm]))?;
        Ok(Self { key: database.with(IdKey::read)?, database })
    }

    pub fn open(path: PathBuf, realm: &Digest) -> Result<Self> {
        let database = Database::open(path, sqlite::ROLLBACK, MIGRATIONS)?;
        let key = database.with(|db| {
            let own = db.exists("SELECT 1 FROM realm WHERE digest = ?", [realm])?;
            ensure!(own, OutOfSync, "{} is another server's than the card beside it", db.name);
            IdKey::read(db)
        })?;
        Ok(Self { database, key })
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
        self.database.write(|db| {
            self.expect_room(db, id, replaces)?;
            Invited::purge(db, now)?;
            let sql = "REPLACE INTO invitations VALUES (?, ?, ?, ?, 0)";
            db.execute(sql, params![self.hash(id).0, hash(code), replaces, expires]).map(drop)
        })
    }

    /// Counts one try of an invitation.
    pub fn try_invitation(&self, id: &str, code: &str, now: i64) -> Result<()> {
        self.invited(id, code, now).count_try(&self.database)?.then_some(()).ok_or_else(uninvited)
    }

    /// Spends an invitation and stores the record, in one step that is on disk when this returns.
    pub fn enroll(&self, id: &str, code: &str, record: &Record, now: i64) -> Result<()> {
        self.database.write(|db| {
            let replaces = self.invited(id, code, now).spend(db)?.ok_or_else(uninvited)?;
            self.expect_room(db, id, replaces)?;
            let owner = self.hash(id);
            erase(db, owner)?;
            let sql = "INSERT INTO people (id, id_hash, signer, enrolled) VALUES (?, ?, ?, ?)";
            db.execute(sql, params![ids::normalize(id), owner.0, record.signer, now])?;
            let sql = "INSERT INTO records VALUES (last_insert_rowid(), ?)";
            db.execute(sql, [&*schema::pack(owner, record)]).map(drop)
        })
    }

    /// Where 0.1.0 enrolled two spellings of `id` apart, this gives each device its own record.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let owner = self.hash(id);
        let sql = "SELECT record FROM people JOIN records USING (number) WHERE id_hash = ?
                   ORDER BY id = ? DESC LIMIT 1";
        let packed = self.database.with(|db| db.value::<Vec<u8>>(sql, params![owner.0, id]))?;
        // This is logged, so it does not name the id.
        let damaged =
            || err!(Corrupt, "the record with the id hash {owner} is damaged; enrol them again");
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
        let tally = self.database.write(|db| {
            self.expect_signer(db, id, &record.signer)?;
            lockout::presume_failure(db, &self.key, id, "failed or abandoned logins", window, now)
        })?;
        Ok(Presumed { id: ids::normalize(id).into(), signer: record.signer, tally })
    }

    /// Fails if the key has been revoked or replaced since its login began.
    pub fn expect_current(&self, login: &Presumed) -> Result<()> {
        self.database.with(|db| self.expect_signer(db, &login.id, &login.signer))
    }

    pub fn acquit(&self, login: &Presumed) -> Result<()> {
        self.database.write(|db| {
            self.expect_signer(db, &login.id, &login.signer)?;
            lockout::acquit(db, self.hash(&login.id), login.tally)
        })
    }

    pub fn unlock(&self, id: &str) -> Result<()> {
        self.database.write(|db| {
            ensure!(self.is_enrolled(db, id)?, UnknownId, "\"{id}\" is not enrolled");
            lockout::clear(db, self.hash(id))
        })
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let hash = self.hash(id);
        self.database.write(|db| {
            let people = erase(db, hash)?;
            let invitations = db.execute("DELETE FROM invitations WHERE id_hash = ?", [hash.0])?;
            ensure!(
                people + invitations > 0,
                UnknownId,
                "\"{id}\" is neither enrolled nor invited"
            );
            if people > 0 { db.rewrite("people") } else { Ok(()) }
        })
    }

    pub fn people(&self, window: Window, now: i64) -> Result<Vec<Person>> {
        let list = |db: &Connection| {
            let person = |(id, hash, enrolled): (String, _, _)| {
                let (id, failures) =
                    (ids::normalize(&id).into(), lockout::failures(db, IdHash(hash), window, now)?);
                Ok(Person { id, enrolled, failures, locked: failures >= window.limit })
            };
            let sql = "SELECT id, id_hash, min(enrolled) FROM people GROUP BY id_hash
                       ORDER BY min(number)";
            db.rows(sql, [], |row| row.try_into())?.into_iter().map(person).collect()
        };
        self.database.with(|db| db.transact(list))
    }

    fn invited(&self, id: &str, code: &str, now: i64) -> Invited {
        Invited::new("code", hash(code), Some(self.hash(id)), now)
    }

    fn is_enrolled(&self, db: &Connection, id: &str) -> Result<bool> {
        db.exists("SELECT 1 FROM people WHERE id_hash = ?", [self.hash(id).0])
    }

    fn expect_room(&self, db: &Connection, id: &str, replaces: bool) -> Result<()> {
        ensure!(
            replaces || !self.is_enrolled(db, id)?,
            DuplicateId,
            "\"{id}\" is enrolled already; to replace their key, give replace=True"
        );
        Ok(())
    }

    fn expect_signer(&self, db: &Connection, id: &str, signer: &[u8; 32]) -> Result<()> {
        let sql = "SELECT 1 FROM people WHERE id_hash = ? AND signer = ?";
        db.exists(sql, params![self.hash(id).0, signer])?.then_some(()).ok_or_else(unknown_key)
    }
}

/// Deletes an id's enrollment with its failures, and says how many rows of `people` that was.
fn erase(db: &Connection, id: IdHash) -> Result<usize> {
    lockout::clear(db, id)?;
    let sql = "DELETE FROM records WHERE number IN (SELECT number FROM people WHERE id_hash = ?)";
    db.execute(sql, [id.0])?;
    db.execute("DELETE FROM people WHERE id_hash = ?", [id.0])
}

fn hash(code: &str) -> Digest {
    codec::digest("veilmatch login invitation", &code)
}

/// The same whether or not the id is enrolled.
pub fn unknown_key() -> Error {
    err!(Unauthenticated, "the server does not know this key; it may have been revoked or replaced")
}

fn uninvited() -> Error {
    err!(Forbidden, "the invitation is wrong, spent, expired or for another id; ask for a new one")
}

#[cfg(test)]
mod tests {
    use veilmatch_base::ErrorKind;

    use super::*;

    const WINDOW: Window = Window { limit: 3, seconds: 1000 };
    const NOW: i64 = 1_000_000;

    fn enroll(store: &Store, expires: i64) -> Result<Record> {
        let record =
            Record { signer: [1; 32], mask_commitment: vec![], template: vec![], cross: vec![] };
        store.invite("alice", "code", true, expires, NOW - 1)?;
        store.try_invitation("alice", "code", NOW - 1)?;
        store.enroll("alice", "code", &record, NOW).map(|()| record)
    }

    #[test]
    fn a_match_takes_back_no_failure_of_a_count_that_began_again_in_the_same_second() {
        let restarts: [fn(&Store) -> Result<()>; 2] =
            [|store| store.unlock("alice"), |store| enroll(store, NOW + 1).map(drop)];
        for restart in restarts {
            let store = Store::create(None, &[0; 32]).unwrap();
            let record = enroll(&store, NOW + 1).unwrap();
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
            Ok(())
        };
        store.database.write(fill).unwrap();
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
        assert_eq!(enroll(&store, NOW).err().map(|error| error.kind()), Some(ErrorKind::Forbidden));
        assert!(store.people(WINDOW, NOW).unwrap().is_empty());
    }
}
