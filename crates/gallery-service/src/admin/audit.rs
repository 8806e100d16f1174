//! A gallery party's audit log, as its operator writes and reads it.

use std::path::Path;

use veilmatch_base::{Result, ids};
use veilmatch_service::{AuditEntries, AuditLog};

use crate::config::Config;
use crate::party::ledger;

/// A party's audit log, from the time `since` on, in seconds since 1970. With an `id`, which need not
/// be enrolled any more, only what is about that id. The party may be running.
pub fn audit(config: &Path, id: Option<&str>, since: Option<f64>) -> Result<AuditEntries> {
    let (config, id) = (Config::read(config)?, id.map(ids::parse).transpose()?);
    // Opening the ledger brings an older release's log up to date. The dealer has no ledger, or ids.
    let ledger = (id.is_some() || config.role.side().is_some()).then(|| ledger(&config));
    let hash = ledger.transpose()?.zip(id).map(|(ledger, id)| ledger.hash(&id));
    AuditLog::in_folder(&config.folder).read(hash, since)
}

/// Does what an operator asks of the party with this config, and logs it.
pub fn logged<T>(
    config: &Path,
    operation: &str,
    detail: Option<String>,
    action: impl FnOnce(&Config) -> Result<T>,
) -> Result<T> {
    let config = Config::read(config)?;
    AuditLog::in_folder(&config.folder).action(operation, None, detail, action(&config))
}
