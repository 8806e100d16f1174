//! Keyed hashes of ids. They stand for people wherever a party keeps something that outlives them.

use std::fmt;

use veilmatch_base::{Result, ids, random};
use veilmatch_disk::sqlite::Connection;
use zeroize::Zeroizing;

/// One party's name for an id. Without its key, nobody can test a guess of the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdHash(pub [u8; 16]);

impl fmt::Display for IdHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// It lives in the party's database, so that no backup has the hashes without it, and it never
/// changes, so that the whole log can be searched.
pub struct IdKey(Zeroizing<[u8; 32]>);

impl IdKey {
    pub fn create(db: &Connection) -> Result<Self> {
        let key = Self(random().into());
        db.run("CREATE TABLE id_key (key BLOB NOT NULL) STRICT")?;
        db.execute("INSERT INTO id_key VALUES (?)", [&*key.0]).map(|_| key)
    }

    pub fn read(db: &Connection) -> Result<Self> {
        db.row("SELECT key FROM id_key", [], |row| Ok(Self(Zeroizing::new(row.get(0)?))))
    }

    /// The same for every spelling of one id.
    pub fn hash(&self, id: &str) -> IdHash {
        let hash = blake3::keyed_hash(&self.0, ids::normalize(id).as_bytes());
        IdHash(hash.as_bytes().as_chunks().0[0])
    }
}
