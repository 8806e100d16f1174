//! Setting up the three parties. Only cards and `deployment.toml`, all public, pass between them.

use std::path::{Path, PathBuf};

use veilmatch_base::{Result, bail, ensure};
use veilmatch_gallery::{DealerKey, Setup};
use veilmatch_store::{LocalStore, Manifest, files};
use veilmatch_template::Spec;

use super::{client_add, clients, fill_folder};
use crate::config::{CONFIG, Config, DATA, DEPLOYMENT, IDENTITY, LEDGER, Role, SEAL_KEY};
use crate::deployment::{Address, Card, Deployment};
use crate::envelope::SealKey;
use crate::ledger::{Ledger, Permission};
use crate::text;
use crate::tls::Identity;

const FIRST_PORT: usize = 7401;

/// Makes a party's folder, with its keys, its config and its public card.
pub fn party_init(folder: &Path, role: Role, address: &str, listen: Option<&str>) -> Result<()> {
    let address = Address::try_from(address.to_owned())?;
    let Ok(listen) = listen.map(str::parse).transpose() else {
        bail!(
            InvalidConfig,
            "the address to listen on is IP:PORT, such as 0.0.0.0:{}",
            address.port()
        );
    };
    fill_folder(folder, || {
        let (identity, certificate) =
            Identity::generate(role.name(), &[address.host(), "localhost"])?;
        files::create_file(&folder.join(IDENTITY), identity.as_bytes())?;
        let mut card = Card { role, address, seal_key: None, certificate };
        if role.side().is_some() {
            let key = SealKey::generate();
            files::create_file(&folder.join(SEAL_KEY), key.as_bytes())?;
            card.seal_key = Some(SealKey::parse(&key)?.public());
            Ledger::create(&folder.join(LEDGER))?;
        }
        let card = text::to_toml("A Veilmatch party's card. It is public.", &card);
        text::create_public(&folder.join(Card::file_name(role)), &card)?;
        files::create_file(&folder.join(CONFIG), Config::template(role, listen).as_bytes())
    })
}

/// Has the dealer start a gallery with the servers whose cards these are. Returns the fingerprint
/// of the `deployment.toml` that it writes.
pub fn party_found(
    config: &Path,
    cards: &[PathBuf],
    spec: Spec,
    secret_bound: bool,
) -> Result<String> {
    let (setup, key) = Setup::fresh(spec)?;
    Ok(found(&Config::read(config)?, cards, setup, key, secret_bound)?.fingerprint())
}

/// Has a server take its place in a deployment, with an empty store. Returns the fingerprint.
pub fn party_join(config: &Path, deployment: &Path) -> Result<String> {
    let deployment: Deployment = text::read_toml(deployment)?;
    join(&Config::read(config)?, &deployment, None)?;
    Ok(deployment.fingerprint())
}

/// Sets up all parties and a client in `out`, from a copy of the embedded gallery in `gallery`.
/// One machine then holds everything, so it is for trials.
pub fn deploy(
    gallery: &Path,
    out: &Path,
    addresses: [Option<&str>; 3],
    secret_bound: bool,
) -> Result<()> {
    let Manifest::Dealer(setup, key) = Manifest::read(&gallery.join(Role::Dealer.name()))? else {
        bail!(Corrupt, "{} has no dealer", gallery.display());
    };
    fill_folder(out, || {
        let file = |role: Role, name: &str| out.join(role.name()).join(name);
        for (role, address) in Role::ALL.into_iter().zip(addresses) {
            let default = format!("127.0.0.1:{}", FIRST_PORT + role as usize);
            party_init(&out.join(role.name()), role, address.unwrap_or(&default), None)?;
        }
        let servers = [Role::ServerA, Role::ServerB];
        let cards = servers.map(|role| file(role, &Card::file_name(role)));
        let deployment =
            found(&Config::read(&file(Role::Dealer, CONFIG))?, &cards, setup, key, secret_bound)?;
        deployment.write(&out.join(DEPLOYMENT))?;
        let certificate = clients::create(out, deployment.clone())?;

        let mut versions = Vec::new();
        for role in servers {
            versions.push(join(
                &Config::read(&file(role, CONFIG))?,
                &deployment,
                Some(&gallery.join(role.name())),
            )?);
            client_add(&file(role, CONFIG), &certificate, "owner", &Permission::ALL, None)?;
        }
        ensure!(
            versions[0] == versions[1],
            Busy,
            "the gallery changed while it was copied; try again"
        );
        Ok(())
    })
}

fn found(
    config: &Config,
    cards: &[PathBuf],
    mut setup: Setup,
    key: DealerKey,
    secret_bound: bool,
) -> Result<Deployment> {
    ensure!(
        config.role == Role::Dealer,
        InvalidConfig,
        "the dealer founds a gallery; give its config"
    );
    check_unattached(config)?;
    if secret_bound {
        setup.spec = setup.spec.conceal_bound()?;
    }
    let own = config.file(&Card::file_name(config.role));
    let cards =
        cards.iter().chain([&own]).map(|path| text::read_toml(path)).collect::<Result<_>>()?;
    let deployment = Deployment::new(setup.clone(), cards)?;
    Manifest::Dealer(setup, key).create(&config.file(DATA))?;
    keep(config, &deployment)?;
    Ok(deployment)
}

/// Returns the version of the store, which is empty or a copy of the one in `records`.
fn join(config: &Config, deployment: &Deployment, records: Option<&Path>) -> Result<u64> {
    let (side, data, setup) = (config.side()?, &config.file(DATA), &deployment.setup);
    let own: Card = text::read_toml(&config.file(&Card::file_name(config.role)))?;
    ensure!(
        *deployment.card(config.role) == own,
        InvalidConfig,
        "this deployment has another card for {} than this folder's; do not use it",
        config.role
    );
    check_unattached(config)?;
    keep(config, deployment)?;
    Manifest::Server(setup.clone(), side).create(data)?;
    match records {
        Some(records) => Ok(LocalStore::copy(records, data, setup, side)?.version),
        None => LocalStore::create(data, setup, side).map(|()| 0),
    }
}

fn check_unattached(config: &Config) -> Result<()> {
    let folder = config.folder.display();
    ensure!(!config.file(DATA).exists(), GalleryExists, "{folder} belongs to a gallery already");
    Ok(())
}

/// Puts the deployment in the party's folder, unless the operator has.
fn keep(config: &Config, deployment: &Deployment) -> Result<()> {
    let path = &config.file(DEPLOYMENT);
    if !path.exists() {
        return deployment.write(path);
    }
    let same = text::read_toml::<Deployment>(path)? == *deployment;
    ensure!(same, GalleryExists, "{} is another deployment's", path.display());
    Ok(())
}
