//! A realm with its public points, each kind computed when it is first needed.

use std::sync::OnceLock;

use veilmatch_base::Result;

use crate::commit::Multiples;
use crate::curve::{G1Affine, G2Affine, Point, tabulate};
use crate::{Realm, proof};

/// What both parties compute with.
pub struct Scheme {
    /// The spec and the server.
    pub realm: Realm,
    first: OnceLock<Vec<G1Affine>>,
    second: OnceLock<Vec<G2Affine>>,
    pub(crate) multiples: OnceLock<Vec<Multiples>>,
}

impl Scheme {
    /// Computes nothing yet.
    pub fn new(realm: Realm) -> Self {
        Self { realm, first: OnceLock::new(), second: OnceLock::new(), multiples: OnceLock::new() }
    }

    /// The entries of a vector.
    pub fn dim(&self) -> usize {
        self.realm.spec().dim()
    }

    /// `Q`, and then a `U` for each number that a proof commits to.
    pub(crate) fn commitment_bases(&self) -> Result<&[G1Affine]> {
        let len = 1 + proof::committed_len(self.dim());
        Ok(kept(&self.first, || tabulate(len, G1Affine::hashed))?)
    }

    /// A `V` for each entry of a plaintext.
    pub(crate) fn template_bases(&self) -> Result<&[G2Affine]> {
        Ok(kept(&self.second, || tabulate(self.dim() + 2, G2Affine::hashed))?)
    }
}

/// The value in `cell`. It is made under no lock, which a `fork` could leave held.
pub(crate) fn kept<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}
