//! Moving a stopped server from one store to the other. A move that is cut short is run again.

use std::path::Path;

use veilmatch_base::Result;
use veilmatch_gallery::State;
use veilmatch_store::Home;

use super::audit::logged;
use crate::party::{claim_folder, read_party};

/// Moves the store from the server's folder to the database in its config, and returns the version
/// of the gallery. With `keep_database`, what the database holds already takes the folder's place.
pub fn move_to_postgresql(config: &Path, keep_database: bool) -> Result<u64> {
    while_stopped(config, "postgresql", |home| home.move_to_database(keep_database))
}

/// Moves the store from the database in the server's config to its folder, and returns the version.
pub fn move_to_sqlite(config: &Path) -> Result<u64> {
    while_stopped(config, "sqlite", Home::move_to_folder)
}

fn while_stopped(
    config: &Path,
    to: &str,
    work: impl FnOnce(&Home) -> Result<State>,
) -> Result<u64> {
    logged(config, "move", Some(format!("to {to}")), |config| {
        config.side()?;
        let _stopped = claim_folder(config)?;
        let (deployment, _) = read_party(config)?;
        Ok(work(&config.home(&deployment.setup)?)?.version)
    })
}
