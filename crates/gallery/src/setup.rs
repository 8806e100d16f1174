//! What all parties to one gallery agree on from the start.

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Result};
use veilmatch_template::Spec;

use crate::DealerKey;

/// A gallery's name and spec. Neither is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// Tells this gallery from every other, even one with the same spec. It is a hash of the
    /// dealer's key.
    pub gallery: Nonce,
    /// The dimension, metric and bound.
    pub spec: Spec,
}

impl Setup {
    /// The setup of a new gallery, and its dealer's key.
    pub fn fresh(spec: Spec) -> Result<(Self, DealerKey)> {
        let key = DealerKey::fresh(spec.threshold()?);
        Ok((Self { gallery: key.gallery(), spec }, key))
    }

    /// Every request carries this, so that parties with different setups never compute together.
    pub(crate) fn fingerprint(&self) -> Digest {
        digest("veilmatch gallery setup", self)
    }
}

/// Evaluates `$body` with `$word` standing for the word of the spec's ring.
macro_rules! in_ring {
    ($spec:expr, $word:ident => $body:expr) => {
        match $spec.encoding().ring {
            veilmatch_template::Ring::Bits32 => {
                type $word = u32;
                $body
            }
            veilmatch_template::Ring::Bits64 => {
                type $word = u64;
                $body
            }
        }
    };
}
pub(crate) use in_ring;
