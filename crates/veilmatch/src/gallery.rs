//! An open gallery, embedded or deployed.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use veilmatch_base::{Result, bail};
use veilmatch_gallery::Client;
use veilmatch_gallery_service::{Remote, admin};
use veilmatch_template::Amendment;

/// An open gallery. Enrollment and search are the methods of [`Client`]; those here need real servers.
#[derive(Clone)]
pub struct Gallery {
    pub(crate) client: Client,
    /// With its `client.toml`.
    pub(crate) remote: Option<(Remote, PathBuf)>,
}

impl Gallery {
    /// The addresses of servers A and B, unless the gallery is embedded.
    pub fn servers(&self) -> Option<[String; 2]> {
        self.remote.as_ref().map(|(remote, _)| remote.addresses())
    }

    /// [`Client::set_bound`]. A deployed gallery's new norm limits are also written to its
    /// `client.toml`, and to a `deployment.toml` beside that, which devices must then be given.
    pub fn set_bound(&self, amendment: impl Into<Amendment>) -> Result<()> {
        let amendment = amendment.into();
        self.client.set_bound(amendment)?;
        match &self.remote {
            Some((_, path)) if amendment.norm_limits() != Amendment::default() => {
                let published = publish_norm_limits(self, path);
                published
                    .map_err(|error| error.context("the limits are set, but no file records them"))
            }
            _ => Ok(()),
        }
    }

    /// A one-time challenge, for the device of the person who claims to be `id` to answer with a
    /// [`crate::Sealer`].
    pub fn challenge(&self, id: &str) -> Result<String> {
        self.remote()?.challenge(id)
    }

    /// Relays a sealed probe, and learns only whether it matches `id`.
    pub fn verify_sealed(&self, id: &str, envelope: &[u8]) -> Result<bool> {
        self.remote()?.verify_sealed(id, envelope)
    }

    /// Has both servers forget the failed verifications of `id`.
    pub fn unlock(&self, id: &str) -> Result<()> {
        self.remote()?.unlock(id)
    }

    fn remote(&self) -> Result<&Remote> {
        let Some((remote, _)) = &self.remote else {
            bail!(
                Usage,
                "this gallery is embedded; sealed probes and locked ids need a deployed one"
            );
        };
        Ok(remote)
    }
}

pub(crate) fn publish_norm_limits(gallery: &Client, client_file: &Path) -> Result<()> {
    admin::publish_norm_limits(client_file, gallery.amendment().norm_limits())
}

impl Deref for Gallery {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
