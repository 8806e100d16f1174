//! What all parties to one gallery agree on from the start.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Result};
use veilmatch_template::{Amendment, Spec};

use crate::guarded::is_guarded;
use crate::{DealerKey, NoteKey, State};

/// A gallery's name and spec. Neither is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// Tells this gallery from every other, even one with the same spec. It is a hash of the
    /// dealer's key.
    pub gallery: Nonce,
    /// The dimension, the metric and the first thresholds.
    pub spec: Spec,
    /// Under malicious security, the key to which clients seal their masks for the dealer.
    #[doc(hidden)]
    pub note_key: Option<NoteKey>,
}

/// What a request's thresholds and norm limits follow from, beside the setup.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub amendment: Amendment,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Search { templates: u64 },
    Verification,
    NormTest { at_most: u64 },
}

impl Rule {
    /// That of a search in `state`, with `more` templates staged.
    pub fn of_search(state: &State, more: u64) -> Self {
        let purpose = Purpose::Search { templates: state.templates.saturating_add(more) };
        Self { amendment: state.amendment, purpose }
    }
}

impl Setup {
    /// The setup of a new gallery, and its dealer's key. With no dealer, nobody keeps that.
    pub fn fresh(spec: Spec) -> Result<(Self, DealerKey)> {
        let key = DealerKey::fresh(spec.threshold()?);
        let note_key = is_guarded(&spec).then(|| key.notes().public());
        Ok((Self { gallery: key.gallery(), spec, note_key }, key))
    }

    /// The spec that a request is answered under.
    pub(crate) fn spec_under(&self, Rule { amendment, purpose }: Rule) -> Result<Cow<'_, Spec>> {
        fn apply(spec: &Spec, purpose: Purpose) -> Result<Cow<'_, Spec>> {
            match purpose {
                Purpose::Search { templates } => spec.for_search(templates),
                Purpose::Verification => spec.for_verification(),
                Purpose::NormTest { at_most } => spec.for_norm_test(at_most).map(Cow::Owned),
            }
        }
        if amendment == Amendment::default() {
            return apply(&self.spec, purpose);
        }
        Ok(Cow::Owned(apply(&self.spec.amended(amendment)?, purpose)?.into_owned()))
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
            veilmatch_template::Ring::Bits16 => {
                type $word = u16;
                $body
            }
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
