//! A person's device, which seals probes for the servers of a `deployment.toml`.

use std::path::Path;

use veilmatch_base::Result;
use veilmatch_disk::text;
use veilmatch_service::FileKind;
use veilmatch_sharing::envelope;
use veilmatch_sharing::envelope::{Destination, PublicKey};
use veilmatch_template::{Entry, Spec};

use crate::deployment::Deployment;

/// What a person's device needs to seal probes. It holds no secret.
pub struct Sealer {
    gallery: Destination,
    keys: [PublicKey; 2],
}

impl Sealer {
    /// Reads a `deployment.toml`. It must come from a source that the device trusts: whoever
    /// supplies both keys can open the envelope.
    pub fn open(path: &Path) -> Result<Self> {
        let deployment: Deployment = FileKind::Deployment.read(path)?;
        let [a, b] = deployment.servers().map(|party| PublicKey::parse(party.seal_key.as_ref()?));
        let keys = a.zip(b).ok_or_else(|| text::invalid(path, "a seal key is bad"))?.into();
        Ok(Self { gallery: Destination::new(&deployment.setup, deployment.norm_limits)?, keys })
    }

    /// The gallery's spec.
    pub fn spec(&self) -> &Spec {
        self.gallery.spec()
    }

    /// The envelope that answers `challenge` with `probe`, for the person who claims to be `claim`.
    /// A challenge for anyone else is refused, or the relay could choose whom to compare with.
    pub fn seal(&self, claim: &str, challenge: &str, probe: &[impl Entry]) -> Result<Vec<u8>> {
        envelope::seal((&self.gallery, &self.keys), claim, challenge, probe)
    }
}
