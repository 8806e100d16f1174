//! The ways to compare two templates.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, bail, named};

/// How two templates are compared. New metrics go last: the order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Metric {
    /// The cosine of their angle.
    Cosine,
    /// Their dot product.
    InnerProduct,
    /// The length of their difference, not squared.
    Euclidean,
    /// The number of bits in which they differ.
    Hamming,
    /// The length of their difference after whitening.
    Mahalanobis,
    /// For iris codes, the share of usable bits in which they differ: see [`crate::IrisRule`].
    MaskedHamming,
}

named!(Metric {
    Cosine = "cosine",
    InnerProduct = "inner-product",
    Euclidean = "euclidean",
    Hamming = "hamming",
    Mahalanobis = "mahalanobis",
    MaskedHamming = "masked-hamming",
});

/// What limits the length of a vector.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length {
    /// The client normalises it, and the servers hold it to that.
    Unit,
    /// The spec's norm limits.
    Free,
    /// Its entries, none of which exceeds 1.
    Bits,
}

impl Metric {
    /// True if lower means more alike.
    pub fn is_distance(self) -> bool {
        match self {
            Self::Cosine | Self::InnerProduct => false,
            Self::Euclidean | Self::Mahalanobis | Self::Hamming | Self::MaskedHamming => true,
        }
    }

    pub(crate) fn length(self) -> Length {
        match self {
            Self::Cosine => Length::Unit,
            Self::InnerProduct | Self::Euclidean | Self::Mahalanobis => Length::Free,
            Self::Hamming | Self::MaskedHamming => Length::Bits,
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let typed = name.trim().to_ascii_lowercase().replace('_', "-");
        let Some(&metric) = Self::ALL.iter().find(|metric| metric.name() == typed) else {
            let names: Vec<_> = Self::ALL.iter().map(|metric| metric.name()).collect();
            bail!(InvalidSpec, "there is no metric {name:?}; choose from {}", names.join(", "));
        };
        Ok(metric)
    }
}
