//! Files and folders that only their owner can read, and that survive a power cut.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use veilmatch_base::{Error, Result, Secret, ensure, random};

/// Names the path in an I/O error.
pub trait At<T> {
    /// See [`Error::file`].
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}

/// Options for writing a file that, if it is created, is private.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

/// Creates a private folder.
pub fn create_folder(path: &Path) -> Result<()> {
    DirBuilder::new().mode(0o700).create(path).at(path)?;
    sync_parent(path)
}

/// Has `fill` fill a new or empty folder, and leaves it empty if that fails.
pub fn fill_folder<T>(folder: &Path, fill: impl FnOnce() -> Result<T>) -> Result<T> {
    if !folder.exists() {
        folder.parent().map(fs::create_dir_all).transpose().at(folder)?;
        create_folder(folder)?;
    }
    let empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(empty, GalleryExists, "{} is in use; choose a new or empty folder", folder.display());
    fill().inspect_err(|_| {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
        }
    })
}

/// Creates a private file.
pub fn create_file(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = private().create_new(true).open(path).at(path)?;
    file.write_all(content).and_then(|()| file.sync_all()).at(path)?;
    sync_parent(path)
}

/// Has `write` fill a private draft, which then takes the place of any file at `path` in one step.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    with_draft(path, write, |draft| fs::rename(draft, path).at(path))
}

/// Has `publish` give a whole and durable draft its name. Each writer has a draft of its own.
pub(crate) fn with_draft(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<()>,
    publish: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let draft = &path.with_added_extension(format!("{:08x}.new", u32::from_le_bytes(random())));
    let mut file = private().create_new(true).open(draft).at(draft)?;
    let outcome = write(&mut file).and_then(|()| file.sync_all().at(path));
    let outcome = outcome.and_then(|()| publish(draft));
    fs::remove_file(draft).ok();
    outcome.and_then(|()| sync_parent(path))
}

/// Erases the drafts of `path` that crashes have left. Nobody may be writing it.
pub fn erase_drafts(path: &Path) -> Result<()> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
    for entry in fs::read_dir(path.with_file_name(".")).at(path)? {
        let name = entry.at(path)?.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(&prefix) && name.ends_with(".new")) {
            erase(&path.with_file_name(name))?;
        }
    }
    Ok(())
}

/// All of a file of at most `limit` bytes, in memory that is wiped.
pub fn read_secret(path: &Path, limit: u64) -> io::Result<Secret<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = match file.metadata()? {
        about if about.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        about if about.len() > limit => return Err(io::ErrorKind::FileTooLarge.into()),
        about => Secret::<u8>::zeroed(about.len() as usize),
    };
    file.read_exact(&mut bytes).map(|()| bytes)
}

/// Makes durable that `path` was created or removed.
pub fn sync_parent(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new("."));
    sync(parent)
}

/// Makes a file's or a folder's content durable.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Overwrites a file with zeros and removes it, if it is there.
pub fn erase(path: &Path) -> Result<()> {
    let mut file = match private().open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened.at(path)?,
    };
    let mut zeros = io::repeat(0).take(file.metadata().at(path)?.len());
    io::copy(&mut zeros, &mut file).and_then(|_| file.sync_data()).at(path)?;
    fs::remove_file(path).at(path)?;
    sync_parent(path)
}

/// Renames a file within its folder, durably.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    sync_parent(to)
}

/// Copies a file, with its permissions, durably.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    from.metadata().at(from)?;
    fs::copy(from, to).at(to)?;
    sync(to).and_then(|()| sync_parent(to))
}
