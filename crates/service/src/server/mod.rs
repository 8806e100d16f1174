//! One party as a process: starts it, keeps it up, and stops it cleanly.

mod challenges;
mod dealer;
mod gallery;
mod keeper;
mod lease;
mod links;
mod people;
mod policy;
mod replies;
mod routes;
mod telemetry;
mod tending;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use veilmatch_base::{Compute, Error, ErrorKind, Result, bail, ensure};
use veilmatch_store::Manifest;
use veilmatch_store::files::{self, At};

use self::dealer::DealerService;
use self::gallery::GalleryService;
use self::telemetry::Telemetry;
use self::tending::Tended;
use crate::admission::{Admission, Admitted};
use crate::cluster::Cluster;
use crate::config::{Config, DATA, DEPLOYMENT, IDENTITY, Role};
use crate::credential::Credential;
use crate::deployment::Deployment;
use crate::endpoint::Endpoint;
use crate::host::{self, blocking};
use crate::listener::{PATIENCE, Site};
use crate::text;
use crate::tls::{self, Identity};

/// The largest request.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// What every party has.
pub struct Node {
    config: Config,
    /// The parties' certificates and the ways to them, in the order of the roles.
    certificates: Vec<CertificateDer<'static>>,
    endpoints: Vec<Endpoint>,
    telemetry: Telemetry,
    admission: Admission,
    /// Why this party cannot answer now.
    trouble: Mutex<Option<Error>>,
    stopping: AtomicBool,
    service: Service,
    /// Its workers, if it is sharded.
    tended: Option<Tended>,
}

enum Service {
    Gallery(Box<GalleryService>),
    Dealer(Box<DealerService>),
}

/// Who is at the other end of a connection.
#[derive(Clone)]
pub enum Caller {
    Party(Role),
    Client(Credential),
}

/// Runs the party that `config` describes until SIGTERM or SIGINT, and logs JSON to stderr. With a
/// `ray_address` it needs `python3`, with the package `veilmatch[cluster]`.
pub fn serve(config: &Path) -> Result<()> {
    serve_with_python(config, "python3".as_ref())
}

/// [`serve`], with the interpreter through which it talks to Ray.
pub fn serve_with_python(config: &Path, python: &Path) -> Result<()> {
    let config = Config::read(config)?;
    Compute::current()?;
    let _claim = claim_folder(&config)?;
    let (deployment, manifest) = read_party(&config)?;
    let identity = Identity::read(&config.file(IDENTITY))?;
    let published = deployment.card(config.role)?.address.clone();
    let (tls, address) = (identity.server_config()?, config.listen(&published));
    let node = Arc::new(Node::new(config, &deployment, manifest, identity.into())?);
    let _leash = node.tended.as_ref().map(|it| it.cluster.supervise(python)).transpose()?;

    let known = node.clone();
    let site = Site {
        router: routes::router(node.clone()),
        tls,
        max_connections: node.config.max_connections as usize,
        knows: Box::new(move |certificate| known.authenticate(Some(certificate)).is_ok()),
        stranger_timeout: PATIENCE,
    };
    let started = || {
        tracing::info!(role = node.config.role.name(), %address, %published, "listening");
        tending::start(&node);
        keeper::start(&node, deployment.setup, address)
    };
    host::run(site, address, started, node.admission.drain(&node.stopping))
}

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

impl Node {
    fn new(
        config: Config,
        deployment: &Deployment,
        manifest: Manifest,
        identity: Arc<Identity>,
    ) -> Result<Self> {
        let parties = deployment.cards.iter().map(|card| {
            let endpoint =
                Endpoint::new(&identity, card, config.addresses[card.role as usize].as_ref())?;
            Ok::<_, Error>((card.certificate()?, endpoint))
        });
        let (certificates, endpoints): (Vec<_>, Vec<_>) = parties.collect::<Result<_>>()?;
        ensure!(
            certificates[config.role as usize] == identity.certificate,
            InvalidConfig,
            "{IDENTITY} is not the one on the card of {} in {DEPLOYMENT}",
            config.role
        );
        let cluster = config.ray_address.as_ref();
        let cluster =
            cluster.map(|at| Cluster::new(&config, at, deployment, identity)).transpose()?;
        let service = match manifest {
            Manifest::Server(setup, side, key) => {
                let card = deployment.card(config.role)?;
                let service =
                    GalleryService::new(&config, card, setup, side, key, cluster.clone())?;
                Service::Gallery(Box::new(service))
            }
            Manifest::Dealer(setup, key) => {
                Service::Dealer(Box::new(DealerService::new(setup, key, cluster.clone())?))
            }
        };
        let starting =
            config.role.side().map(|_| Error::new(ErrorKind::Unavailable, "it is starting"));
        Ok(Self {
            certificates,
            endpoints,
            telemetry: Telemetry::new(&config)?,
            admission: Admission::new((config.max_running + config.max_waiting) as usize),
            trouble: Mutex::new(starting),
            stopping: false.into(),
            service,
            tended: cluster.map(Tended::new),
            config,
        })
    }

    fn trouble(&self) -> Option<Error> {
        self.trouble.lock().clone().or_else(|| self.tended.as_ref()?.check().err())
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn gallery(&self) -> Result<&GalleryService> {
        match &self.service {
            Service::Gallery(gallery) => Ok(gallery),
            Service::Dealer(_) => bail!(Forbidden, "the dealer talks to the two servers alone"),
        }
    }

    /// Looked up for each request, so that a revocation ends connections that are open too.
    fn authenticate(&self, certificate: Option<&CertificateDer>) -> Result<Caller> {
        let own = self.config.role;
        let Some(certificate) = certificate else {
            bail!(Unauthenticated, "{own} needs a client certificate for this");
        };
        if let Some(index) = self.certificates.iter().position(|party| party == certificate) {
            return Ok(Caller::Party(Role::ALL[index]));
        }
        let known =
            self.gallery().ok().map(|gallery| gallery.ledger.find(&tls::fingerprint(certificate)));
        match known.transpose()?.flatten() {
            Some(client) if client.revoked => {
                bail!(Unauthenticated, "{own} has revoked this credential")
            }
            Some(client) => Ok(Caller::Client(client)),
            None => bail!(
                Unauthenticated,
                "{own} does not know this credential; have its operator add client.crt"
            ),
        }
    }

    fn admit(&self, client: Option<&str>, bytes: usize) -> Result<Admitted> {
        let own = self.config.role;
        ensure!(!self.is_stopping(), Unavailable, "{own} is shutting down");
        let overloaded =
            || Error::new(ErrorKind::Busy, format!("{own} is overloaded; try again shortly"));
        self.admission.admit(client, bytes).ok_or_else(overloaded)
    }
}

impl Caller {
    fn client(&self) -> Option<&Credential> {
        match self {
            Self::Party(_) => None,
            Self::Client(client) => Some(client),
        }
    }
}
