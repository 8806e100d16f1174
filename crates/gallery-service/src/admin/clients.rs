//! Clients' credentials. A client makes its own key, and each server's operator registers it.

use std::path::{Path, PathBuf};

use veilmatch_base::ids::IdFault;
use veilmatch_base::{Result, ensure};
use veilmatch_disk::files::fill_folder;
use veilmatch_disk::text;
use veilmatch_gallery::Reveal;
use veilmatch_service::{FileKind, Identity, tls};

use super::audit::logged;
use crate::config::Config;
use crate::credential::{Credential, Permission, grant_flags};
use crate::deployment::Deployment;
use crate::party::ledger;
use crate::remote::ClientFile;

/// Makes a private `client.toml` and a public `client.crt`. Returns the deployment's fingerprint.
pub fn client_init(folder: &Path, deployment: &Path) -> Result<String> {
    let deployment: Deployment = FileKind::Deployment.read(deployment)?;
    let fingerprint = deployment.fingerprint();
    fill_folder(folder, || create(folder, deployment))?;
    Ok(fingerprint)
}

/// Returns the path of the certificate.
pub(super) fn create(folder: &Path, deployment: Deployment) -> Result<PathBuf> {
    let (identity, certificate) = Identity::generate("client", &[])?;
    let file = ClientFile {
        identity,
        retry_seconds: None,
        server_a_address: None,
        server_b_address: None,
        deployment,
    };
    file.write(&folder.join("client.toml"))?;
    let path = folder.join("client.crt");
    text::write_public(&path, &certificate)?;
    Ok(path)
}

/// Lets a certificate use one server, at once. Given the same name and certificate again, it
/// changes the roles, the budget and the answers that its searches may ask for.
pub fn client_add(
    config: &Path,
    certificate: &Path,
    name: &str,
    roles: &[Permission],
    reveals: &[Reveal],
    budget: Option<u64>,
) -> Result<()> {
    ensure!(IdFault::of(name).is_none(), InvalidConfig, "a client's name is one line of text");
    ensure!(
        !roles.is_empty(),
        InvalidConfig,
        "a client needs a role: query, verify, enrol, import or admin"
    );
    ensure!(
        !reveals.is_empty(),
        InvalidConfig,
        "allow at least one answer: ids, any, count or best"
    );
    let fingerprint = tls::fingerprint(&tls::read_certificate(certificate)?);
    let limit = budget.map(|budget| format!(" --budget {budget}")).unwrap_or_default();
    let detail =
        format!("{name:?} {}{limit}; certificate {fingerprint}", grant_flags(roles, reveals));
    logged(config, "client-add", Some(detail), |config| {
        ledger(config)?.add(&fingerprint, name, roles, reveals, budget)
    })
}

/// Has one server refuse a client from its next request on, which is enough to stop it.
pub fn client_revoke(config: &Path, name: &str) -> Result<()> {
    logged(config, "client-revoke", Some(format!("{name:?}")), |config| {
        ledger(config)?.revoke(name)
    })
}

/// The clients of one server.
pub fn client_list(config: &Path) -> Result<Vec<Credential>> {
    ledger(&Config::read(config)?)?.credentials()
}
