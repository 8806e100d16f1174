//! The catalogue's notes as they are stored. The working types may change, and these may only gain
//! a last variant, with a new version for the values that use it.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_base::Nonce;
use veilmatch_base::codec::Digest;
use veilmatch_gallery as working;

/// A working type that a note can hold.
pub trait Noted: Sized {
    /// What is written in its place.
    type Stored: Serialize + DeserializeOwned;

    /// With the oldest version of the catalogue's format that can express it.
    fn store(&self) -> (u32, Self::Stored);
    /// Undoes [`Self::store`].
    fn load(stored: Self::Stored) -> Self;
}

/// Types whose own encoding is the stored one.
macro_rules! plain {
    ($($name:ty),*) => {$(
        impl Noted for $name {
            type Stored = Self;

            fn store(&self) -> (u32, Self) {
                (1, Clone::clone(self))
            }

            fn load(stored: Self) -> Self {
                stored
            }
        }
    )*};
}
plain!((), Nonce, [Digest; 2], (Nonce, veilmatch_sharing::Side), Vec<Range<u64>>);

#[derive(Serialize, Deserialize)]
pub struct State {
    version: u64,
    history: Digest,
    next_slot: u64,
    templates: u64,
    ids: u64,
    amendment: Amendment,
}

/// A least similarity, a greatest distance, and the gallery size that they were chosen for.
type Bound = (Option<f64>, Option<f64>, Option<u64>);

#[derive(Serialize, Deserialize)]
enum Amendment {
    None,
    Bound(Bound),
    /// From version 2: also the threshold of verifications, and the least and greatest norms.
    Whole(Option<Bound>, [Option<f64>; 3]),
}

impl Noted for working::State {
    type Stored = State;

    fn store(&self) -> (u32, State) {
        let Self { version, history, next_slot, templates, ids, amendment: given } = *self;
        let bound = given.bound.map(|b| (b.min_similarity, b.max_distance, b.gallery_size));
        let (format, amendment) =
            match [given.verification_threshold, given.min_norm, given.max_norm] {
                [None, None, None] => (1, bound.map_or(Amendment::None, Amendment::Bound)),
                rest => (2, Amendment::Whole(bound, rest)),
            };
        (format, State { version, history, next_slot, templates, ids, amendment })
    }

    fn load(State { version, history, next_slot, templates, ids, amendment }: State) -> Self {
        let (bound, rest) = match amendment {
            Amendment::None => (None, [None; 3]),
            Amendment::Bound(bound) => (Some(bound), [None; 3]),
            Amendment::Whole(bound, rest) => (bound, rest),
        };
        let mut amendment = veilmatch_template::Amendment::default();
        [amendment.verification_threshold, amendment.min_norm, amendment.max_norm] = rest;
        amendment.bound = bound.map(|stored| {
            let mut bound = veilmatch_template::Bound::default();
            (bound.min_similarity, bound.max_distance, bound.gallery_size) = stored;
            bound
        });
        Self { version, history, next_slot, templates, ids, amendment }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    name: Nonce,
    next: State,
    added: Vec<Run>,
    removed: Vec<Range<u64>>,
}

/// Its first slot, its length, its batch, and its first row in that.
type Run = (u64, u64, Nonce, u64);

impl Noted for working::Change {
    type Stored = Change;

    fn store(&self) -> (u32, Change) {
        let Self { name, next, added, removed } = self.clone();
        let run = |run: working::Run| (run.first_slot, run.len, run.batch, run.batch_row);
        let (format, next) = next.store();
        (format, Change { name, next, added: added.into_iter().map(run).collect(), removed })
    }

    fn load(Change { name, next, added, removed }: Change) -> Self {
        let run = |(first_slot, len, batch, batch_row)| working::Run {
            first_slot,
            len,
            batch,
            batch_row,
        };
        Self { name, next: Noted::load(next), added: added.into_iter().map(run).collect(), removed }
    }
}
