//! A party's keys in one binary file: private, versioned, checksummed, and whole or absent.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::format::KEY_FILE;
use veilmatch_base::{ErrorKind, Result, Secret, ensure};

use crate::text::{MAX_BYTES, invalid};
use crate::{At, files};

/// A kind of key file. The encoding of `T` is the stored form: see [`veilmatch_base::format`].
pub struct KeyFile<T> {
    /// What it is, as in "a login key". It is stored, and so never changes.
    pub kind: &'static str,
    /// The oldest version of the format that can hold a value.
    pub version: fn(&T) -> u32,
}

/// Fails unless a new file could be put at `path`.
pub fn expect_vacant(path: &Path) -> Result<()> {
    let name = path.display();
    ensure!(path.symlink_metadata().is_err(), InvalidConfig, "{name} exists; choose a new name");
    match path.parent().filter(|folder| !Path::new(".").join(folder).is_dir()) {
        Some(folder) => Err(invalid(folder, "it is not a folder")),
        None => Ok(()),
    }
}

impl<T: Serialize + DeserializeOwned> KeyFile<T> {
    /// Writes a new file, and never replaces one.
    pub fn create(&self, path: &Path, value: &T) -> Result<()> {
        expect_vacant(path)?;
        // Unlike a rename, a link fails if another process has taken the name meanwhile.
        let link = |draft: &Path| match fs::hard_link(draft, path) {
            Ok(()) => Ok(()),
            // Some file systems have no links.
            Err(_) => expect_vacant(path).and_then(|()| fs::rename(draft, path).at(path)),
        };
        files::with_draft(path, |file| file.write_all(&self.pack(value)).at(path), link)
    }

    /// The same for a file that may be there already.
    pub fn replace(&self, path: &Path, value: &T) -> Result<()> {
        files::replace(path, |file| file.write_all(&self.pack(value)).at(path))
    }

    /// The value in a file of this kind.
    pub fn read(&self, path: &Path) -> Result<T> {
        let bytes = files::read_secret(path, MAX_BYTES).map_err(|cause| invalid(path, cause))?;
        let (kind, name) = (self.kind, path.display());
        let unpack = |is_kind: bool| is_kind.then(|| KEY_FILE.unpack::<(String, T)>(&bytes, &name));
        match KEY_FILE
            .is_labelled(&bytes, kind, &name)
            .and_then(|is_kind| unpack(is_kind).transpose())
        {
            Ok(Some((_, value))) => Ok(value),
            Err(error) if error.kind() == ErrorKind::UnsupportedFormat => Err(error),
            _ => Err(invalid(path, format_args!("it is not {kind}, or it is damaged"))),
        }
    }

    fn pack(&self, value: &T) -> Secret<u8> {
        KEY_FILE.pack((self.version)(value), &(self.kind, value))
    }
}
