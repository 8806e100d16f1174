//! What all parties to one gallery agree on from the start, and the dealer's key behind it.

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Result, Seed, random};
use veilmatch_template::{Security, Spec};
use zeroize::Zeroize;

use crate::sealed_seed::{OpeningKey, SealedSeed, SealingKey};

/// A gallery's name and spec. Neither is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// Tells this gallery from every other, even one with the same spec. It is a hash of the
    /// dealer's key.
    pub gallery: Nonce,
    /// The dimension, the metric and the first thresholds.
    pub spec: Spec,
    /// Under malicious security, the key to which clients seal the seeds of their masks.
    #[doc(hidden)]
    pub sealing_key: Option<SealingKey>,
}

/// The dealer's secrets: a key, which with either server's store gives away every template, and the
/// threshold, for a gallery whose servers are not to know it.
#[derive(Serialize, Deserialize)]
pub struct DealerKey {
    key: Box<[u8; 32]>,
    threshold: i64,
}

impl Setup {
    /// The setup of a new gallery, and its dealer's key. With no dealer, nobody keeps that.
    pub fn fresh(spec: Spec) -> Result<(Self, DealerKey)> {
        let key = DealerKey { key: Box::new(random()), threshold: spec.threshold()? };
        let sealing_key =
            (spec.security() == Security::Malicious).then(|| OpeningKey::derive(&key.key).public());
        Ok((Self { gallery: key.gallery(), spec, sealing_key }, key))
    }

    /// Every request carries this, so that parties with different setups never compute together.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Digest {
        digest("veilmatch gallery setup", self)
    }
}

#[doc(hidden)]
impl DealerKey {
    /// The name of the one gallery that this key deals for.
    pub fn gallery(&self) -> Nonce {
        let name = blake3::derive_key("veilmatch gallery name", &*self.key);
        Nonce(std::array::from_fn(|i| name[i]))
    }

    pub fn threshold(&self) -> i64 {
        self.threshold
    }

    /// A seed that is independent of every other label's.
    pub fn seed(&self, label: &[u8]) -> Seed {
        Seed::derive(&self.key, label)
    }

    /// The challenge for an input proof. One input always gets the same, since two proofs of a share
    /// would give it away.
    pub fn challenge(&self, input: &impl Serialize) -> Digest {
        digest("veilmatch gallery dealer's challenge", &(&self.key, input))
    }

    /// Undoes [`SealingKey::seal`].
    pub fn open(&self, sealed: &SealedSeed, binding: &Digest) -> Result<Seed> {
        OpeningKey::derive(&self.key).open(sealed, binding)
    }
}

impl Drop for DealerKey {
    fn drop(&mut self) {
        self.key.zeroize();
    }
}
