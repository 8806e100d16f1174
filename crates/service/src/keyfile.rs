//! A party's keys in one binary file: private, versioned, checksummed, and whole or absent.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::format::KEY_FILE;
use veilmatch_base::{ErrorKind, Nonce, Result, Secret, ensure};
use veilmatch_store::files::{self, At};

use crate::text::invalid;

const MAX_BYTES: u64 = 180 << 20;

/// What a key file holds. Its encoding is the stored form: see [`veilmatch_base::format`].
pub trait Contents: Serialize + DeserializeOwned {
    /// What it is, as in "a login key". It is stored, and so never changes.
    const KIND: &str;

    /// The oldest version of the format that can hold it.
    fn version(&self) -> u32;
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

/// Writes a new file, and never replaces one.
pub fn create<T: Contents>(path: &Path, value: &T) -> Result<()> {
    expect_vacant(path)?;
    let draft = &path.with_added_extension(hex::encode(&Nonce::fresh().0[..4]));
    let packed = KEY_FILE.pack(value.version(), &(T::KIND, value));
    // Unlike a rename, a link fails if another process has taken the name meanwhile.
    let linked = files::create_file(draft, &packed).and_then(|()| {
        match std::fs::hard_link(draft, path) {
            Ok(()) => Ok(()),
            // Some file systems have no links.
            Err(_) => expect_vacant(path).and_then(|()| std::fs::rename(draft, path).at(path)),
        }
    });
    std::fs::remove_file(draft).ok();
    linked.and_then(|()| files::sync_parent(path))
}

/// The same for a file that may be there already.
pub fn replace(path: &Path, value: &impl Contents) -> Result<()> {
    let draft = &path.with_added_extension(hex::encode(Nonce::fresh().0));
    create(draft, value)?;
    files::rename(draft, path)
}

/// The value in a file of its kind.
pub fn read<T: Contents>(path: &Path) -> Result<T> {
    let load = || {
        let mut file = File::open(path)?;
        let mut bytes = match file.metadata()? {
            about if about.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            about if about.len() > MAX_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
            about => Secret::<u8>::zeroed(about.len() as usize),
        };
        file.read_exact(&mut bytes).map(|()| bytes)
    };
    let (bytes, name) = (load().map_err(|cause| invalid(path, cause))?, path.display());
    let kind = T::KIND;
    let unpack = |is_kind: bool| is_kind.then(|| KEY_FILE.unpack::<(String, T)>(&bytes, &name));
    match KEY_FILE.is_labelled(&bytes, kind, &name).and_then(|is_kind| unpack(is_kind).transpose())
    {
        Ok(Some((_, value))) => Ok(value),
        Err(error) if error.kind() == ErrorKind::UnsupportedFormat => Err(error),
        _ => Err(invalid(path, format_args!("it is not {kind}, or it is damaged"))),
    }
}
