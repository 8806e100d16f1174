//! The file that says whose folder this is.

use std::io;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilmatch_base::format::MANIFEST;
use veilmatch_base::{Error, Result, Secret};
use veilmatch_disk::{At, files};
use veilmatch_gallery::ServerKey;
use veilmatch_sharing::{DealerKey, Setup, Side};

const NAME: &str = "manifest";
/// The largest Mahalanobis matrix, and room to spare.
const MAX_BYTES: u64 = 129 << 20;

/// A party, and the gallery that it belongs to. This is the stored form: see
/// [`veilmatch_base::format`].
#[derive(Serialize, Deserialize)]
pub enum Manifest {
    /// One of the servers, with its key.
    Server(Setup, Side, ServerKey),
    /// The dealer, with its key.
    Dealer(Setup, DealerKey),
}

impl Manifest {
    /// Creates the party's folder, with this in it.
    pub fn create(&self, folder: &Path) -> Result<()> {
        files::create_folder(folder)?;
        files::create_file(&folder.join(NAME), &self.pack())
    }

    /// Puts this in place of a stopped party's manifest, in one step.
    pub fn replace(&self, folder: &Path) -> Result<()> {
        let path = &folder.join(NAME);
        files::erase_drafts(path)?;
        files::replace(path, |file| file.write_all(&self.pack()).at(path))
    }

    /// The manifest in a party's folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = &folder.join(NAME);
        let bytes = files::read_secret(path, MAX_BYTES).map_err(|cause| match cause.kind() {
            io::ErrorKind::FileTooLarge => Error::corrupt(path.display(), "it is too large"),
            _ => Error::file(path, cause),
        })?;
        MANIFEST.unpack(&bytes, path.display())
    }

    fn pack(&self) -> Secret<u8> {
        let (Self::Server(setup, ..) | Self::Dealer(setup, _)) = self;
        MANIFEST.pack(setup.spec.format_version(), self)
    }
}
