//! What a provider remembers: who is invited, enrolled and revoked, and its terminals. No template is
//! among it, encrypted or not. Times are seconds since 1970.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use veilmatch_base::codec::{self, Digest};
use veilmatch_base::{Nonce, Result, bail, ensure, ids};
use veilmatch_gate::Credential;
use veilmatch_store::files;

use crate::id_hash::IdKey;
use crate::sqlite::{self, Database, Journal, Migration, explain};
use crate::text;

const INVITATION_SECONDS: i64 = 7 * 24 * 3600;

const MIGRATIONS: &[Migration] = &[&|db| db.execute_batch(FIRST_SCHEMA), &normalize_ids];
const FIRST_SCHEMA: &str = "
    CREATE TABLE invitations (
        token BLOB PRIMARY KEY, account TEXT NOT NULL, replaces INTEGER NOT NULL,
        lifetime INTEGER NOT NULL, expires INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE accounts (
        name TEXT PRIMARY KEY, serial BLOB NOT NULL, holder BLOB NOT NULL, expires INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX accounts_by_holder ON accounts (holder);
    CREATE TABLE revoked (serial BLOB PRIMARY KEY, expires INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE terminals (name TEXT PRIMARY KEY, holder BLOB NOT NULL UNIQUE) STRICT;
";

/// Puts ids in NFC, and adds the key of the audit log. Two spellings that were enrolled apart become
/// one account with two credentials. An invitation keeps the `spelling` that its proof is bound to.
fn normalize_ids(db: &Connection) -> rusqlite::Result<()> {
    IdKey::create(db)?;
    db.execute_batch(
        "ALTER TABLE accounts RENAME TO old_accounts;
        CREATE TABLE accounts (
            name TEXT NOT NULL, serial BLOB NOT NULL, holder BLOB NOT NULL, expires INTEGER NOT NULL
        ) STRICT;
        INSERT INTO accounts SELECT * FROM old_accounts;
        DROP TABLE old_accounts;
        CREATE INDEX accounts_by_name ON accounts (name);
        CREATE INDEX accounts_by_holder ON accounts (holder);
        ALTER TABLE invitations ADD spelling TEXT;",
    )?;
    let mut select =
        db.prepare("SELECT name FROM accounts UNION SELECT account FROM invitations")?;
    let names = select.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    for name in names.iter().filter(|name| ids::normalize(name) != **name) {
        let values = params![ids::normalize(name), name];
        db.execute("UPDATE accounts SET name = ?1 WHERE name = ?2", values)?;
        db.execute(
            "UPDATE invitations SET account = ?1, spelling = ?2 WHERE account = ?2",
            values,
        )?;
    }
    Ok(())
}

/// Someone who is enrolled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Account {
    /// Their id.
    pub name: String,
    /// When their credential expires, in seconds since 1970.
    pub expires: i64,
}

/// What an invitation allows.
pub struct Leave {
    /// As the invitation spells it.
    pub account: String,
    /// Whether it may take the place of a credential that is still good.
    pub replaces: bool,
    /// The credential's, in seconds.
    pub lifetime: i64,
}

pub struct Register(Database);

impl Register {
    pub fn create(path: Option<PathBuf>) -> Result<Self> {
        let register = match path {
            Some(path) => files::create_file(&path, &[]).map(|()| Self::at(path))?,
            None => Self(Database::in_memory().map_err(unusable)?),
        };
        register.write(|db| sqlite::migrate(db, MIGRATIONS))?;
        Ok(register)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let register = Self::at(path.into());
        path.metadata().map_err(|cause| text::invalid(path, cause))?;
        let upgraded = register.0.with(|db| sqlite::upgrade(db, path, MIGRATIONS));
        upgraded.map_err(|cause| explain(path.display(), cause))??;
        Ok(register)
    }

    fn at(path: PathBuf) -> Self {
        Self(Database::File(path, Journal::WriteAhead))
    }

    pub fn id_key(&self) -> Result<IdKey> {
        self.read(IdKey::read)
    }

    pub fn invite(&self, token: Nonce, leave: &Leave, now: i64) -> Result<()> {
        let Leave { account, replaces, lifetime } = leave;
        expect_room(leave, self.read(|db| is_enrolled(db, account, now))?)?;
        self.write(|db| {
            db.execute("DELETE FROM invitations WHERE expires <= ?", [now])?;
            let row = params![hashed(token), account, replaces, lifetime, now + INVITATION_SECONDS];
            db.execute("INSERT INTO invitations VALUES (?, ?, ?, ?, ?, NULL)", row).map(drop)
        })
    }

    pub fn leave(&self, token: Nonce, now: i64) -> Result<Option<Leave>> {
        let sql = "SELECT ifnull(spelling, account), replaces, lifetime FROM invitations
                   WHERE token = ? AND expires > ?";
        self.read(|db| {
            db.query_one(sql, params![hashed(token), now], |row| {
                Ok(Leave { account: row.get(0)?, replaces: row.get(1)?, lifetime: row.get(2)? })
            })
            .optional()
        })
    }

    /// Spends the invitation, and revokes what the account had before.
    pub fn enroll(
        &self,
        token: Nonce,
        leave: &Leave,
        credential: &Credential,
        holder: Digest,
        now: i64,
    ) -> Result<()> {
        let Credential { account, serial, expires, .. } = credential;
        let account = &*ids::normalize(account);
        let (invited, enrolled) = self.write(|db| {
            let invited =
                db.execute("DELETE FROM invitations WHERE token = ?", [hashed(token)])? == 1;
            let enrolled = is_enrolled(db, account, now)?;
            if invited && (leave.replaces || !enrolled) {
                revoke(db, account)?;
                let row = params![account, serial.0, holder, expires];
                db.execute("INSERT INTO accounts VALUES (?, ?, ?, ?)", row)?;
            }
            Ok((invited, enrolled))
        })?;
        ensure!(invited, Unauthenticated, "the invitation was used or withdrawn meanwhile");
        expect_room(leave, enrolled)
    }

    /// Revokes the account's credential, and withdraws its invitations. Only the credential's serial
    /// is kept, which is random.
    pub fn revoke(&self, account: &str) -> Result<()> {
        let changed = self.write(|db| {
            let changed = revoke(db, account)?;
            sqlite::rewrite(db, "accounts")?;
            sqlite::rewrite(db, "invitations").map(|()| changed)
        })?;
        self.0.with(|db| sqlite::empty_journal(db)).map_err(unusable)?;
        ensure!(changed > 0, UnknownId, "{account:?} is neither enrolled nor invited");
        Ok(())
    }

    pub fn accounts(&self) -> Result<Vec<Account>> {
        self.read(|db| {
            db.prepare("SELECT name, max(expires) FROM accounts GROUP BY name ORDER BY name")?
                .query_map([], |row| Ok(Account { name: row.get(0)?, expires: row.get(1)? }))?
                .collect()
        })
    }

    pub fn revoked(&self, now: i64) -> Result<Vec<Nonce>> {
        // A terminal's clock may be behind.
        let sql = "SELECT serial FROM revoked WHERE expires > ? - 86400";
        self.read(|db| db.prepare(sql)?.query_map([now], |row| row.get(0).map(Nonce))?.collect())
    }

    /// The serial of the good credential that this device has.
    pub fn serial(&self, holder: Digest, now: i64) -> Result<Nonce> {
        let sql = "SELECT serial FROM accounts WHERE holder = ? AND expires > ?";
        match self
            .read(|db| db.query_row(sql, params![holder, now], |row| row.get(0)).optional())?
        {
            Some(serial) => Ok(Nonce(serial)),
            None => bail!(Unauthenticated, "the device's credential has expired or was revoked"),
        }
    }

    pub fn add_terminal(&self, name: &str, holder: Digest) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO terminals VALUES (?, ?)";
        let added = self.write(|db| db.execute(sql, params![name, holder]))?;
        ensure!(
            added == 1,
            DuplicateId,
            "there is a terminal {name:?}; revoke it, or choose another name"
        );
        Ok(())
    }

    pub fn remove_terminal(&self, name: &str) -> Result<()> {
        let removed =
            self.write(|db| db.execute("DELETE FROM terminals WHERE name = ?", [name]))?;
        ensure!(removed == 1, UnknownId, "there is no terminal {name:?}");
        Ok(())
    }

    pub fn terminals(&self) -> Result<Vec<String>> {
        let sql = "SELECT name FROM terminals ORDER BY name";
        self.read(|db| db.prepare(sql)?.query_map([], |row| row.get(0))?.collect())
    }

    pub fn expect_terminal(&self, holder: Digest) -> Result<()> {
        let sql = "SELECT 1 FROM terminals WHERE holder = ?";
        let known = self.read(|db| db.prepare(sql)?.exists([holder]))?;
        ensure!(known, Forbidden, "the provider has revoked this terminal, or never knew it");
        Ok(())
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let run = || self.0.with(|db| sqlite::transact(db, behavior, |db| work(db).map(Ok)));
        match &self.0 {
            Database::File(path, _) => {
                path.metadata().map_err(|cause| text::invalid(path, cause))?;
                run().map_err(|cause| explain(path.display(), cause))?
            }
            Database::Memory(_) => run().map_err(unusable)?,
        }
    }
}

fn unusable(cause: rusqlite::Error) -> veilmatch_base::Error {
    explain("the provider's register", cause)
}

/// A copy of the register lets nobody enrol.
fn hashed(token: Nonce) -> Digest {
    codec::digest("veilmatch gate invitation", &token)
}

fn expect_room(Leave { account, replaces, .. }: &Leave, enrolled: bool) -> Result<()> {
    ensure!(
        *replaces || !enrolled,
        DuplicateId,
        "{account:?} is enrolled already; give replace=True to revoke that device and enrol another"
    );
    Ok(())
}

fn is_enrolled(db: &Connection, account: &str, now: i64) -> rusqlite::Result<bool> {
    db.prepare("SELECT 1 FROM accounts WHERE name = ? AND expires > ?")?
        .exists(params![account, now])
}

fn revoke(db: &Connection, account: &str) -> rusqlite::Result<usize> {
    let statements = [
        "INSERT INTO revoked SELECT serial, expires FROM accounts WHERE name = ?",
        "DELETE FROM accounts WHERE name = ?",
        "DELETE FROM invitations WHERE account = ?",
    ];
    statements.into_iter().map(|sql| db.execute(sql, [account])).sum()
}
