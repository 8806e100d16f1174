//! The ledger's tables, and the steps that bring a server's ledger and audit log up to date.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use serde::Deserialize;
use veilmatch_base::Result;
use veilmatch_disk::sqlite::{Connection, Migration};
use veilmatch_disk::{At, files};
use veilmatch_service::{AuditEntry, IdKey, lockout};

pub const MIGRATIONS: &[Migration] = &[|db| db.run(FIRST_SCHEMA), hash_ids];

const FIRST_SCHEMA: &str = "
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

/// The key must be on disk before the log is hashed under it. So the log is a later step, which
/// `id_key.covers_log` records.
fn hash_ids(db: &Connection) -> Result<()> {
    lockout::create(db, &IdKey::create(db)?, "SELECT id, since, count FROM failures")?;
    db.run(
        "DROP TABLE failures;
        ALTER TABLE id_key ADD covers_log INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE clients ADD verified INTEGER NOT NULL DEFAULT 0;
        UPDATE clients SET verified = used;
        ALTER TABLE requests ADD tally INTEGER;
        UPDATE requests SET tally = random() WHERE failed;
        ALTER TABLE requests DROP failed;",
    )
}

/// An entry as 0.1.0 wrote it.
#[derive(Deserialize)]
struct ClearEntry {
    id: Option<String>,
    #[serde(flatten)]
    rest: AuditEntry,
}

/// Replaces a log, in one step, by one with hashes for its ids. To do so again changes nothing.
pub fn hash_log(path: &Path, key: &IdKey) -> Result<()> {
    // The log itself, not a link to it.
    let path = &path.canonicalize().at(path)?;
    files::erase_drafts(path)?;
    files::replace(path, |draft| write_hashed(path, key, BufWriter::new(draft)))
}

fn write_hashed(path: &Path, key: &IdKey, mut out: impl Write) -> Result<()> {
    let mut time = 0.0;
    for line in BufReader::new(File::open(path).at(path)?).split(b'\n') {
        let line = String::from_utf8_lossy(&line.at(path)?).into_owned();
        // A line that was torn may hold part of an id, and have the next entry behind it.
        let (torn, last) = line.split_at(line.rfind("{\"client\":").unwrap_or(0));
        for text in [torn, last].into_iter().filter(|text| !text.is_empty()) {
            let entry = match serde_json::from_str(text) {
                Ok(ClearEntry { id, mut rest }) => {
                    rest.id_hashes.extend(id.map(|id| key.hash(&id).to_string()));
                    rest
                }
                Err(_) => AuditEntry::damaged(time),
            };
            time = entry.time;
            out.write_all(entry.line().as_bytes()).at(path)?;
        }
    }
    out.flush().at(path)
}
