//! What a search may reveal, and how it compares.

use serde::{Deserialize, Serialize};
use veilmatch_base::named;
use veilmatch_mpc::gates::Comparison;

/// All that the client learns from a search. The servers learn none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reveal {
    /// Each id that has a matching template.
    #[default]
    Ids,
    /// Whether there is one.
    Any,
    /// How many there are.
    Count,
    /// The id of the closest template if that matches; of equals, the one enrolled first.
    Best,
}

named!(Reveal { Ids = "ids", Any = "any", Count = "count", Best = "best" }
    else Usage, "a search reveals ids, any, count or best");

impl Reveal {
    /// Whether the answer has ids in it.
    #[doc(hidden)]
    pub fn names_people(self) -> bool {
        matches!(self, Self::Ids | Self::Best)
    }
}

/// How to search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Query {
    /// What the answer tells.
    pub reveal: Reveal,
    /// The comparison, unless server A is to choose it.
    pub comparison: Option<Comparison>,
}

impl Query {
    /// The same, with this comparison.
    pub fn comparison(self, comparison: impl Into<Option<Comparison>>) -> Self {
        Self { comparison: comparison.into(), ..self }
    }
}

impl From<Reveal> for Query {
    fn from(reveal: Reveal) -> Self {
        Self { reveal, comparison: None }
    }
}

/// A query with its comparison chosen. Correlated randomness fits one plan alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub reveal: Reveal,
    pub comparison: Comparison,
}
