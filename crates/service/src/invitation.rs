//! The rules of a one-time invitation to enroll, for gate and login modes alike.
//!
//! Each has its own table `invitations`, with the columns `replaces`, `expires` and `tries`. It keeps
//! a hash of the secret, so that a copy of the database lets nobody enroll.

use veilmatch_base::Result;
use veilmatch_base::codec::Digest;
use veilmatch_disk::sqlite::{Connection, Database, ReadRow};

use crate::IdHash;

/// How many enrollments one invitation may begin. Each makes the server check a proof.
const MAX_TRIES: i64 = 5;

/// A caller's claim to be invited.
pub struct Invited {
    /// The condition on its row, in which `?` stands for `secret`.
    condition: String,
    secret: Digest,
}

impl Invited {
    /// The claim to the row whose `column` holds this hash and, if there is an `owner`, whose
    /// `id_hash` is that. `now` is in seconds since 1970.
    pub fn new(column: &str, secret: Digest, owner: Option<IdHash>, now: i64) -> Self {
        let owner = owner.map(|hash| format!("AND id_hash = x'{hash}'")).unwrap_or_default();
        Self { condition: format!("{column} = ? AND expires > {now} {owner}"), secret }
    }

    /// Deletes the invitations that have run out.
    pub fn purge(db: &Connection, now: i64) -> Result<()> {
        db.execute("DELETE FROM invitations WHERE expires <= ?", [now]).map(drop)
    }

    /// The `columns` of the invitation, if it may still begin an enrollment.
    pub fn find<T>(
        &self,
        db: &Connection,
        columns: &str,
        read: impl ReadRow<T>,
    ) -> Result<Option<T>> {
        let sql = format!("SELECT {columns} FROM invitations WHERE {}", self.has_tries());
        Ok(db.rows(&sql, [self.secret], read)?.pop())
    }

    /// Counts one try, if it has any left. A stranger's takes no lock that a writer would wait for.
    pub fn count_try(&self, database: &Database) -> Result<bool> {
        let sql = format!("UPDATE invitations SET tries = tries + 1 WHERE {}", self.has_tries());
        Ok(database.with(|db| self.find(db, "1", |_| Ok(())))?.is_some()
            && database.write(|db| db.execute(&sql, [self.secret]))? == 1)
    }

    /// Spends it, in the transaction that enrolls, and says whether it may replace an enrollment. There
    /// is no answer if it was used, withdrawn or ran out while the proof was checked.
    pub fn spend(&self, db: &Connection) -> Result<Option<bool>> {
        let sql = format!("DELETE FROM invitations WHERE {} RETURNING replaces", self.condition);
        db.value(&sql, [self.secret])
    }

    fn has_tries(&self) -> String {
        format!("{} AND tries < {MAX_TRIES}", self.condition)
    }
}
