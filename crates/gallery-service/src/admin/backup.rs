//! Copies of a party's folder.

use std::fs;
use std::path::Path;

use veilmatch_base::{Result, ensure};
use veilmatch_disk::files::fill_folder;
use veilmatch_disk::{At, files, text};
use veilmatch_gallery::ServerKey;
use veilmatch_service::{CONFIG, IDENTITY};
use veilmatch_store::{Home, Manifest};

use super::audit::logged;
use crate::config::{Config, DATA, DEPLOYMENT, LEDGER, SEAL_KEY};
use crate::deployment::{Deployment, Descriptor};
use crate::ledger::Ledger;
use crate::party::{claim_folder, read_party};

/// Copies a party, which may be running, into a folder that can stand in for its own. Returns the
/// version of the gallery in a server's copy.
pub fn backup(config_path: &Path, out: &Path) -> Result<Option<u64>> {
    let detail = Some(format!("to {}", out.display()));
    logged(config_path, "backup", detail, |config| copy_party(config, config_path, out))
}

fn copy_party(config: &Config, config_path: &Path, out: &Path) -> Result<Option<u64>> {
    let (_, manifest) = read_party(config)?;
    fill_folder(out, || {
        let [out_path, data] = [out, &config.file(DATA)].map(|path| path.canonicalize().at(path));
        ensure!(
            !out_path?.starts_with(data?),
            Usage,
            "a restore would delete a backup inside {DATA}; choose another place"
        );
        files::copy(config_path, &out.join(CONFIG))?;
        let copy = |name: &str| files::copy(&config.file(name), &out.join(name));
        [IDENTITY, DEPLOYMENT, &Descriptor::file_name(config.role)]
            .into_iter()
            .try_for_each(copy)?;
        if config.role.side().is_some() {
            copy(SEAL_KEY)?;
            Ledger::copy(&config.file(LEDGER), &out.join(LEDGER))?;
        }
        manifest.create(&out.join(DATA))?;
        let Manifest::Server(setup, ..) = &manifest else { return Ok(None) };
        Ok(Some(config.home(setup)?.back_up(&out.join(DATA))?.version))
    })
}

/// Replaces a stopped party's data by a backup's, and returns a server's version of the gallery.
/// Credentials, budgets and failures stay as they are now.
pub fn restore(config: &Path, backup: &Path) -> Result<Option<u64>> {
    let detail = Some(format!("from {}", backup.display()));
    logged(config, "restore", detail, |config| replace_data(config, backup))
}

fn replace_data(config: &Config, backup: &Path) -> Result<Option<u64>> {
    let saved = Config::read(&backup.join(CONFIG))?;
    let _stopped = claim_folder(config)?;
    let (deployment, mut manifest) = read_party(&saved)?;
    let own: Deployment = text::read_toml(&config.file(DEPLOYMENT))?;
    ensure!(
        saved.role == config.role && deployment.setup == own.setup,
        OutOfSync,
        "{} is a backup of another party or gallery",
        backup.display()
    );
    // A backup from before a `party rekey` must not bring back the key for input checks.
    if let Manifest::Server(.., key) = &mut manifest
        && deployment.party(config.role)? != own.party(config.role)?
    {
        *key = match Manifest::read(&config.file(DATA)) {
            Ok(Manifest::Server(.., current)) => current,
            _ => ServerKey::fresh(),
        };
    }

    // The old data goes only once the new is whole. A restore that is cut short is run again.
    let (data, incoming) = (&config.file(DATA), &config.file("data.restoring"));
    let clear =
        |path: &Path| if path.exists() { fs::remove_dir_all(path).at(path) } else { Ok(()) };
    clear(incoming)?;
    let copied = manifest.create(incoming).and_then(|()| {
        let Manifest::Server(setup, ..) = &manifest else { return Ok(None) };
        let home = Home { folder: incoming.clone(), ..config.home(setup)? };
        Ok(Some(home.restore(&saved.file(DATA))?.version))
    });
    let version = copied.inspect_err(|_| drop(clear(incoming)))?;
    clear(data)?;
    files::rename(incoming, data).map(|()| version)
}
