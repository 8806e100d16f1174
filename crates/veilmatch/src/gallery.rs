//! An open gallery, embedded or deployed.

use std::ops::Deref;

use veilmatch_base::{Error, ErrorKind, Result};
use veilmatch_gallery::Client;
use veilmatch_service::Remote;

/// An open gallery. Enrolment and search are the methods of [`Client`]; those here need real servers.
#[derive(Clone)]
pub struct Gallery {
    pub(crate) client: Client,
    pub(crate) remote: Option<Remote>,
}

impl Gallery {
    /// The addresses of servers A and B, unless the gallery is embedded.
    pub fn servers(&self) -> Option<[String; 2]> {
        self.remote.as_ref().map(Remote::addresses)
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
        let message = "this gallery is embedded; sealed probes and locked ids need a deployed one";
        self.remote.as_ref().ok_or_else(|| Error::new(ErrorKind::Usage, message))
    }
}

impl Deref for Gallery {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
