//! Private biometric matching: no single server sees a template, a probe or a score.
//!
//! ```
//! use veilmatch::{Existing, Metric, Spec};
//!
//! let spec = Spec::builder(3, Metric::Cosine).min_similarity(0.9).build()?;
//! let gallery = veilmatch::in_memory(spec)?;
//! gallery.enroll(&["alice", "bob"], &[1.0, 0.1, 0.0, 0.0, 1.0, 0.2], Existing::Refuse)?;
//!
//! assert_eq!(gallery.identify(&[0.9, 0.2, 0.0])?.ids, ["alice"]);
//! assert!(!gallery.verify("bob", &[0.9, 0.2, 0.0])?.matched);
//! # Ok::<(), veilmatch::Error>(())
//! ```
//!
//! The galleries of this crate are *embedded*: both servers and the dealer run in this process, so
//! whoever owns the machine can join the shares. The parties themselves are in [`parties`].

mod embedded;
mod folder;
mod locks;

use std::path::Path;

pub use veilmatch_base::codec::FORMAT_VERSION;
pub use veilmatch_base::{Compute, Cost, Error, ErrorKind, Result, Usage};
pub use veilmatch_gallery::{
    Client as Gallery, Costs, Enrollment, Existing, IdFault, Identified, MAX_ID_BYTES, Summary,
    Verified, record_bytes,
};
pub use veilmatch_kernels::Backend;
pub use veilmatch_template::{
    Encoding, Entry, Fault, MAX_DIM, MAX_MAHALANOBIS_DIM, Metric, Ring, Spec, SpecBuilder,
    reference,
};

pub use self::locks::set_interrupt_check;

/// Each party on its own, for those who bring their own transport.
pub mod parties {
    pub use veilmatch_base::{Channel, Frame, Nonce};
    pub use veilmatch_gallery::{
        Access, Client, Dealer, DealerKey, Server, Setup, Side, Store, Transport,
    };
    pub use veilmatch_store::{LocalStore, Manifest};
}

/// Creates an empty gallery in a folder that is new or empty.
pub fn create(folder: impl AsRef<Path>, spec: Spec) -> Result<Gallery> {
    folder::create(folder.as_ref(), spec)?;
    open(folder)
}

/// Opens the gallery in a folder. Any number of threads and processes may have it open.
pub fn open(folder: impl AsRef<Path>) -> Result<Gallery> {
    folder::open(folder.as_ref())
}

/// Creates an empty gallery that touches no disk.
pub fn in_memory(spec: Spec) -> Result<Gallery> {
    embedded::in_memory(spec)
}
