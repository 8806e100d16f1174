//! A party's folder, as its server and its operator open it.

use std::fs::File;

use veilmatch_base::{Error, Result, ensure};
use veilmatch_disk::{At, files, text};
use veilmatch_store::Manifest;

use crate::config::{Config, DATA, DEPLOYMENT, LEDGER};
use crate::deployment::Deployment;
use crate::ledger::Ledger;

/// Keeps a second process from serving or restoring this folder, for as long as the file is open.
pub fn claim_folder(config: &Config) -> Result<File> {
    let path = &config.file("running.lock");
    let file = files::private().create(true).open(path).at(path)?;
    ensure!(
        file.try_lock().is_ok(),
        Busy,
        "{} is running from {}; stop it first",
        config.role,
        config.folder.display()
    );
    Ok(file)
}

/// A party's deployment and manifest, which must belong together.
pub fn read_party(config: &Config) -> Result<(Deployment, Manifest)> {
    let folder = config.folder.display();
    ensure!(
        config.file(DEPLOYMENT).exists(),
        InvalidConfig,
        "{folder} has not joined a deployment yet; run `veilmatch party join`, or `party found` as \
         its founder"
    );
    let deployment: Deployment = text::read_toml(&config.file(DEPLOYMENT))?;
    let manifest = Manifest::read(&config.file(DATA))?;
    let (setup, side) = match &manifest {
        Manifest::Server(setup, side, _) => (setup, Some(*side)),
        Manifest::Dealer(setup, _) => (setup, None),
    };
    ensure!(
        *setup == deployment.setup && side == config.role.side(),
        OutOfSync,
        "the data in {folder} is not that of {} in this deployment; restore the right backup",
        config.role
    );
    Ok((deployment, manifest))
}

/// A server's ledger, for its operator. An older release's is upgraded, if the server is stopped.
pub fn ledger(config: &Config) -> Result<Ledger> {
    config.side()?;
    let path = &config.file(LEDGER);
    let explain = |error: Error| {
        Error::new(
            error.kind(),
            format!("{error}, as an older release's {LEDGER} must be upgraded"),
        )
    };
    let _stopped =
        Ledger::is_outdated(path)?.then(|| claim_folder(config).map_err(explain)).transpose()?;
    Ledger::open(path)
}
