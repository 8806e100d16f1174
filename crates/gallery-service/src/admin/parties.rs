//! Setting up the parties. Only cards and `deployment.toml`, all public, pass between them.

use std::path::{Path, PathBuf};

use veilmatch_base::{Result, bail, ensure};
use veilmatch_disk::files::fill_folder;
use veilmatch_disk::{files, text};
use veilmatch_gallery::{Reveal, ServerKey};
use veilmatch_service::{Address, CONFIG, FileKind, IDENTITY, Identity};
use veilmatch_sharing::envelope::SealKey;
use veilmatch_sharing::{DealerKey, Setup};
use veilmatch_store::{Manifest, ServerStore};
use veilmatch_template::{Amendment, Spec};

use super::audit::logged;
use super::{client_add, clients};
use crate::Role;
use crate::config::{Config, DATA, DEPLOYMENT, LEDGER, SEAL_KEY};
use crate::credential::Permission::{Admin, Enrol, Import, Query};
use crate::deployment::{Deployment, Descriptor};
use crate::ledger::Ledger;
use crate::party::{claim_folder, read_party};
use crate::remote::ClientFile;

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
        let port = make_keys(folder, role, address)?.address.port();
        role.side().map(|_| Ledger::create(&folder.join(LEDGER))).transpose()?;
        files::create_file(&folder.join(CONFIG), Config::template(role, port, listen).as_bytes())
    })
}

/// Gives a stopped party new keys and a new card, which everyone must then be told to [`trust`].
/// Returns the deployment's new fingerprint.
pub fn party_rekey(config: &Path) -> Result<String> {
    logged(config, "rekey", None, rekey)
}

fn rekey(config: &Config) -> Result<String> {
    let _stopped = claim_folder(config)?;
    let (deployment, manifest) = read_party(config)?;
    let card =
        make_keys(&config.folder, config.role, deployment.party(config.role)?.address.clone())?;
    // A request that is sent again must get the same challenge, or two proofs would give its share
    // away. So this key changes only once the old TLS and sealing keys, which every earlier request
    // was made for, are gone. The server does not start until the deployment has its new card.
    if let Manifest::Server(setup, side, _) = manifest {
        Manifest::Server(setup, side, ServerKey::fresh()).replace(&config.file(DATA))?;
    }
    let deployment = deployment.with_party(card)?;
    deployment.write(&config.file(DEPLOYMENT)).map(|()| deployment.fingerprint())
}

/// Puts a party's new card in a `deployment.toml` or a `client.toml`. Returns the deployment's new
/// fingerprint.
pub fn trust(file: &Path, card: &Path) -> Result<String> {
    FileKind::expect(file, &[FileKind::Deployment, FileKind::Client])?;
    let card: Descriptor = FileKind::Card.read(card)?;
    if FileKind::of(file) == Some(FileKind::Client) {
        let mut client: ClientFile = text::read_toml(file)?;
        client.deployment = client.deployment.with_party(card)?;
        return client.write(file).map(|()| client.deployment.fingerprint());
    }
    let role = card.role.name();
    let deployment = text::read_toml::<Deployment>(file)?.with_party(card)?;
    let (fingerprint, config) = (deployment.fingerprint(), &file.with_file_name(CONFIG));
    // A party's own copy, unlike a device's, has a config beside it.
    match FileKind::of(config) {
        Some(FileKind::Config) => {
            let detail = Some(format!("{role}; deployment {fingerprint}"));
            logged(config, "trust", detail, |_| deployment.write(file))?
        }
        _ => deployment.write(file)?,
    }
    Ok(fingerprint)
}

/// Records a gallery's new norm limits in a `client.toml`, and in the `deployment.toml` beside it,
/// which is what devices are given.
pub fn publish_norm_limits(client: &Path, norm_limits: Amendment) -> Result<()> {
    let mut file: ClientFile = text::read_toml(client)?;
    file.deployment.norm_limits = norm_limits;
    let public = client.with_file_name(DEPLOYMENT);
    let same_gallery = |old: Deployment| old.setup == file.deployment.setup;
    ensure!(
        !public.exists() || text::read_toml(&public).is_ok_and(same_gallery),
        GalleryExists,
        "{} is another deployment's",
        public.display()
    );
    file.deployment.write(&public)?;
    file.write(client)
}

/// Has the dealer start a gallery with the servers whose cards these are. With no dealer either
/// server does, with the other's card, and has then joined. Returns the fingerprint of the
/// `deployment.toml` that it writes.
pub fn party_found(
    config: &Path,
    cards: &[PathBuf],
    spec: Spec,
    secret_bound: bool,
) -> Result<String> {
    spec.check_norm_limits()?;
    let (setup, key) = Setup::fresh(spec)?;
    let key = setup.spec.has_dealer().then_some(key);
    logged(config, "found", None, |config| {
        let deployment = create(config, cards, setup, key, secret_bound)?;
        if config.role != Role::Dealer {
            join(config, &deployment, None)?;
        }
        Ok(deployment.fingerprint())
    })
}

/// Has a server take its place in a deployment, with an empty store. Returns the fingerprint.
pub fn party_join(config: &Path, deployment: &Path) -> Result<String> {
    let deployment: Deployment = FileKind::Deployment.read(deployment)?;
    let detail = Some(format!("deployment {}", deployment.fingerprint()));
    logged(config, "join", detail, |config| join(config, &deployment, None))?;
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
    let manifest = |role: Role| Manifest::read(&gallery.join(role.name()));
    let (creator, setup, key) = match manifest(Role::ServerA)? {
        Manifest::Server(setup, ..) if !setup.spec.has_dealer() => (Role::ServerA, setup, None),
        _ => match manifest(Role::Dealer)? {
            Manifest::Dealer(setup, key) => (Role::Dealer, setup, Some(key)),
            Manifest::Server(..) => bail!(Corrupt, "{} has no dealer", gallery.display()),
        },
    };
    ensure!(
        key.is_some() || addresses[Role::Dealer as usize].is_none(),
        Usage,
        "this gallery has no dealer; leave out its address"
    );
    fill_folder(out, || {
        let file = |role: Role, name: &str| out.join(role.name()).join(name);
        for (&role, address) in Role::of(&setup.spec).iter().zip(addresses) {
            let default = format!("127.0.0.1:{}", FIRST_PORT + role as usize);
            party_init(&out.join(role.name()), role, address.unwrap_or(&default), None)?;
        }
        let servers = [Role::ServerA, Role::ServerB];
        let cards = servers.map(|role| file(role, &Descriptor::file_name(role)));
        let deployment =
            create(&Config::read(&file(creator, CONFIG))?, &cards, setup, key, secret_bound)?;
        deployment.write(&out.join(DEPLOYMENT))?;
        let certificate = clients::create(out, deployment.clone())?;

        let mut versions = Vec::new();
        for role in servers {
            let (config, records) = (&file(role, CONFIG), &gallery.join(role.name()));
            versions.push(join(&Config::read(config)?, &deployment, Some(records))?);
            let roles = &[Query, Enrol, Import, Admin];
            client_add(config, &certificate, "owner", roles, Reveal::ALL, None)?;
        }
        ensure!(
            versions[0] == versions[1],
            Busy,
            "the gallery changed while it was copied; try again"
        );
        Ok(())
    })
}

fn make_keys(folder: &Path, role: Role, address: Address) -> Result<Descriptor> {
    let (identity, certificate) = Identity::generate(role.name(), &[address.host(), "localhost"])?;
    text::write_private(&folder.join(IDENTITY), &identity)?;
    let mut own = Descriptor { role, address, seal_key: None, certificate };
    if role.side().is_some() {
        let key = SealKey::generate();
        text::write_private(&folder.join(SEAL_KEY), &key)?;
        own.seal_key = Some(SealKey::parse(&key)?.public());
    }
    let content = text::to_toml("A Veilmatch party's card. It is public.", &own);
    text::write_public(&folder.join(Descriptor::file_name(role)), &content).map(|()| own)
}

fn create(
    config: &Config,
    cards: &[PathBuf],
    mut setup: Setup,
    key: Option<DealerKey>,
    secret_bound: bool,
) -> Result<Deployment> {
    ensure!(
        (config.role == Role::Dealer) == key.is_some(),
        InvalidConfig,
        "{}",
        match key {
            Some(_) => "the dealer founds a gallery; give its config, or --no-dealer",
            None => "a server founds a gallery with no dealer; give a server's config",
        }
    );
    check_unattached(config)?;
    if secret_bound {
        setup.spec = setup.spec.conceal_bound()?;
    }
    let own = config.file(&Descriptor::file_name(config.role));
    let own: Descriptor = text::read_toml(&own)?;
    let mut parties: Vec<Descriptor> =
        cards.iter().map(|path| FileKind::Card.read(path)).collect::<Result<_>>()?;
    if !parties.contains(&own) {
        parties.push(own);
    }
    let deployment = Deployment::new(setup.clone(), parties)?;
    if let Some(key) = key {
        Manifest::Dealer(setup, key).create(&config.file(DATA))?;
    }
    store_deployment(config, &deployment)?;
    Ok(deployment)
}

/// Returns the version of the store, which is empty or a copy of the one in `records`.
fn join(config: &Config, deployment: &Deployment, records: Option<&Path>) -> Result<u64> {
    let (side, data, setup) = (config.side()?, &config.file(DATA), &deployment.setup);
    let own: Descriptor = text::read_toml(&config.file(&Descriptor::file_name(config.role)))?;
    ensure!(
        *deployment.party(config.role)? == own,
        InvalidConfig,
        "this deployment has another card for {} than this folder's; do not use it",
        config.role
    );
    check_unattached(config)?;
    let home = config.home(setup)?;
    store_deployment(config, deployment)?;
    Manifest::Server(setup.clone(), side, ServerKey::fresh()).create(data)?;
    match records {
        Some(records) => Ok(ServerStore::copy(records, data, setup, side)?.version),
        // If the database cannot be used, the operator mends that and joins again.
        None => home.create().map(|()| 0).inspect_err(|_| drop(std::fs::remove_dir_all(data))),
    }
}

fn check_unattached(config: &Config) -> Result<()> {
    let folder = config.folder.display();
    ensure!(!config.file(DATA).exists(), GalleryExists, "{folder} belongs to a gallery already");
    Ok(())
}

/// Puts the deployment in the party's folder, unless the operator has.
fn store_deployment(config: &Config, deployment: &Deployment) -> Result<()> {
    let path = &config.file(DEPLOYMENT);
    if !path.exists() {
        return deployment.write(path);
    }
    let same = text::read_toml::<Deployment>(path)? == *deployment;
    ensure!(same, GalleryExists, "{} is another deployment's", path.display());
    Ok(())
}
