//! The file that says whose folder this is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilmatch_base::format::MANIFEST;
use veilmatch_base::{Error, Result, Secret};
use veilmatch_gallery::ServerKey;
use veilmatch_sharing::{DealerKey, Setup, Side};

use crate::files::{self, At};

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
        self.write(&folder.join(NAME))
    }

    /// Puts this in place of a party's manifest, in one step.
    pub fn replace(&self, folder: &Path) -> Result<()> {
        let draft = &folder.join(NAME).with_extension("new");
        files::erase(draft)?;
        self.write(draft)?;
        files::rename(draft, &folder.join(NAME))
    }

    fn write(&self, path: &Path) -> Result<()> {
        let (Self::Server(setup, ..) | Self::Dealer(setup, _)) = self;
        files::create_file(path, &MANIFEST.pack(setup.spec.format_version(), self))
    }

    /// The manifest in a party's folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = &folder.join(NAME);
        let mut file = File::open(path).at(path)?;
        let len = file.metadata().at(path)?.len();
        if len > MAX_BYTES {
            return Err(Error::corrupt(path.display(), "it is too large"));
        }
        let mut bytes = Secret::zeroed(len as usize);
        file.read_exact(&mut bytes).at(path)?;
        MANIFEST.unpack(&bytes, path.display())
    }
}
