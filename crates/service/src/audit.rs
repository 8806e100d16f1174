//! A party's `audit.log`: a line of JSON for each thing that was asked of it. It holds no id in clear.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use veilmatch_base::Result;
use veilmatch_disk::{At, files};

use crate::IdHash;

const NAME: &str = "audit.log";
/// A change of more templates takes several lines.
const IDS_IN_LINE: usize = 1000;

/// One line of an audit log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// In seconds since 1970.
    pub time: f64,
    /// The name of the credential that asked. An operator and a person's device have none.
    pub client: Option<String>,
    /// What was asked.
    pub operation: String,
    /// `ok`, `match`, `no-match`, `repeated`, `abandoned`, or an error's code.
    pub outcome: String,
    /// The request's id, which is the same on both servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// How many probes, templates or ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// Whom it was about, as hashes under this party's own key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub id_hashes: Vec<String>,
    /// What an operator acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// A log's entries, oldest first, read as they are asked for.
pub type AuditEntries = Box<dyn Iterator<Item = Result<AuditEntry>> + Send + Sync>;

impl AuditEntry {
    #[doc(hidden)]
    pub fn new(operation: &str, outcome: &str) -> Self {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1e3;
        Self { time, operation: operation.into(), outcome: outcome.into(), ..Self::default() }
    }

    /// Stands for a line that cannot be read, as a full disk leaves one.
    #[doc(hidden)]
    pub fn damaged(time: f64) -> Self {
        Self { time, ..Self::new("unknown", "damaged") }
    }

    /// As it stands in the log, with its line break.
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("plain data encodes") + "\n"
    }
}

/// The log in a party's folder. A party in memory has none. The file is opened for each entry, so
/// that the operator's commands can write to it too, and it can be rotated by renaming.
#[derive(Default)]
pub struct AuditLog(Option<PathBuf>);

impl AuditLog {
    pub fn in_folder(folder: &Path) -> Self {
        Self(Some(std::path::absolute(folder).unwrap_or_else(|_| folder.into())))
    }

    /// Fails unless it can be written.
    pub fn check(&self) -> Result<()> {
        self.append("")
    }

    /// Logs a request. It has been served by now, so a failure can only be reported.
    pub fn note(&self, mut entry: AuditEntry, ids: &[IdHash]) {
        let chunks = ids.chunks(IDS_IN_LINE).chain(ids.is_empty().then_some(ids));
        for chunk in chunks {
            entry.id_hashes = chunk.iter().map(IdHash::to_string).collect();
            if chunk.len() < ids.len() {
                entry.count = Some(chunk.len() as u64);
            }
            if let Err(error) = self.append(&entry.line()) {
                return tracing::error!(%error, "cannot write the audit log");
            }
        }
    }

    /// Logs the `outcome` of an operator's action, and passes it on.
    pub fn action<T>(
        &self,
        operation: &str,
        id: Option<IdHash>,
        detail: Option<String>,
        outcome: Result<T>,
    ) -> Result<T> {
        let word = outcome.as_ref().map_or_else(|error| error.kind().code(), |_| "ok");
        let id_hashes = id.iter().map(IdHash::to_string).collect();
        let entry = AuditEntry { id_hashes, detail, ..AuditEntry::new(operation, word) };
        let logged = self.append(&entry.line());
        let logged =
            logged.map_err(|error| error.context("this was done, but could not be logged"));
        outcome.and_then(|value| logged.map(|()| value))
    }

    /// The entries from the time `since` on. With an `id`, only those about it, and with no other hash.
    pub fn read(&self, id: Option<IdHash>, since: Option<f64>) -> Result<AuditEntries> {
        let mut parts = Vec::new();
        for path in self.parts()? {
            let mut entries = entries_of(path)?.peekable();
            let start = entries.peek().and_then(|first| first.as_ref().ok()).map(|it| it.time);
            parts.push((start.unwrap_or_default(), entries));
        }
        parts.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let id = id.map(|id| id.to_string());
        let wanted = move |mut entry: AuditEntry| {
            entry.id_hashes.retain(|hash| id.as_ref().is_none_or(|id| id == hash));
            let is_about = id.is_none() || !entry.id_hashes.is_empty();
            (is_about && since.is_none_or(|since| entry.time >= since)).then_some(entry)
        };
        let entries = parts.into_iter().flat_map(|(_, entries)| entries);
        Ok(Box::new(entries.filter_map(move |entry| entry.map(&wanted).transpose())))
    }

    /// The log, and the copies beside it that logrotate has numbered or dated, but not compressed.
    pub fn parts(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.0 else { return Ok(Vec::new()) };
        let is_part = |path: &PathBuf| {
            let suffix = path.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME));
            suffix.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || ".-".contains(c)))
        };
        let paths = folder.read_dir().at(folder)?.map(|entry| Ok(entry.at(folder)?.path()));
        paths.filter(|path| path.as_ref().map_or(true, is_part)).collect()
    }

    fn append(&self, line: &str) -> Result<()> {
        let Some(path) = &self.0.as_ref().map(|folder| folder.join(NAME)) else { return Ok(()) };
        let mut file = files::private().create(true).append(true).open(path).at(path)?;
        file.write_all(line.as_bytes()).at(path)
    }
}

fn entries_of(path: PathBuf) -> Result<impl Iterator<Item = Result<AuditEntry>> + Send + Sync> {
    let (lines, mut time) = (BufReader::new(File::open(&path).at(&path)?).split(b'\n'), 0.0);
    Ok(lines.map(move |line| {
        let entry = serde_json::from_slice(&line.at(&path)?);
        let entry = entry.unwrap_or_else(|_| AuditEntry::damaged(time));
        time = entry.time;
        Ok(entry)
    }))
}
