//! The public parameters: what a provider, its terminals and its devices all agree on.

use serde::{Deserialize, Serialize, Serializer};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, Result, Secret, codec, ensure, err};
use veilmatch_template::{Entry, Spec};

use crate::packing::Layout;
use crate::{Protocol, Signed, Statement};

/// The size of a device's key, unless the provider chooses 2048.
pub const DEFAULT_KEY_BITS: usize = 3072;
/// The most entries in a template. An enrollment then takes about a minute.
pub const MAX_DIM: usize = 4096;

/// A spec, a protocol, a key size and the provider's public key. Every signature and proof covers them.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Given")]
pub struct Terms {
    given: Given,
    digest: Digest,
    layout: Layout,
}

#[derive(Clone, Serialize, Deserialize)]
struct Given {
    spec: Spec,
    protocol: Protocol,
    key_bits: usize,
    provider: [u8; 32],
}

impl Terms {
    pub(crate) fn new(
        spec: Spec,
        protocol: Protocol,
        key_bits: usize,
        provider: [u8; 32],
    ) -> Result<Self> {
        Given { spec, protocol, key_bits, provider }.try_into()
    }

    /// What is compared, and what matches.
    pub fn spec(&self) -> &Spec {
        &self.given.spec
    }

    /// Who learns the score.
    pub fn protocol(&self) -> Protocol {
        self.given.protocol
    }

    /// The size of each device's modulus.
    pub fn key_bits(&self) -> usize {
        self.given.key_bits
    }

    /// Where the entries and the score lie in a plaintext.
    #[doc(hidden)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The hash of it all.
    #[doc(hidden)]
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// What the provider has stated under these terms.
    #[doc(hidden)]
    pub fn open<'a, T: Statement>(&self, signed: &'a Signed<T>) -> Result<&'a T> {
        signed.open(&self.given.provider, &self.digest)
    }

    /// The integers for one vector, which errors call by `name`.
    #[doc(hidden)]
    pub fn quantize(&self, name: &str, vector: &[impl Entry]) -> Result<Secret<i32>> {
        let (len, dim) = (vector.len(), self.spec().dim());
        ensure!(len == dim, InvalidTemplate, "the {name} has {len} entries, and needs {dim}");
        let named = |fault| err!(InvalidTemplate, "the {name}: {fault}");
        Ok(Secret::concat([self.spec().quantizer().quantize(vector).map_err(named)?]))
    }
}

impl TryFrom<Given> for Terms {
    type Error = Error;

    fn try_from(given: Given) -> Result<Self> {
        let Given { spec, protocol, key_bits, .. } = &given;
        ensure!(matches!(key_bits, 2048 | 3072), InvalidSpec, "key_bits must be 2048 or 3072");
        ensure!(
            spec.iris().is_none(),
            InvalidSpec,
            "gate mode does not cover masked-hamming, which needs a comparison for each shift"
        );
        ensure!(spec.dim() <= MAX_DIM, Limit, "in gate mode dim is at most {MAX_DIM}");
        let layout = Layout::new(spec, *protocol, *key_bits)?;
        Ok(Self { digest: codec::digest("veilmatch gate terms", &given), layout, given })
    }
}

impl Serialize for Terms {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.given.serialize(serializer)
    }
}
