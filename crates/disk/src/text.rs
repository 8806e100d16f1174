//! Reading and writing the small text files that operators handle.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::{Error, Result, err};
use zeroize::Zeroizing;

use crate::{At, files};

/// A deployment holds its Mahalanobis matrix, in base64.
pub(crate) const MAX_BYTES: u64 = 180 << 20;

/// The error for a file that the user has named.
pub fn invalid(path: &Path, cause: impl Display) -> Error {
    err!(InvalidConfig, "cannot use {}: {cause}", path.display())
}

/// A file's text, which may hold a key.
pub fn read(path: &Path) -> Result<Zeroizing<String>> {
    read_bounded(path).map_err(|cause| invalid(path, cause))
}

/// The same, with an error that does not name the path.
pub fn read_bounded(path: &Path) -> io::Result<Zeroizing<String>> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    if len > MAX_BYTES {
        return Err(io::Error::other("it is too large"));
    }
    let mut text = Zeroizing::new(String::with_capacity(len as usize + 1));
    file.take(MAX_BYTES).read_to_string(&mut text)?;
    Ok(text)
}

/// The value in a TOML file.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read(path)?;
    let text = text.trim_start_matches('\u{feff}');
    // The parser's own display quotes the line, which may hold a key.
    toml::from_str(text).map_err(|cause| {
        let line = cause.span().map_or(1, |span| text[..span.start].split('\n').count());
        invalid(path, format_args!("line {line}: {}", cause.message()))
    })
}

/// A value as TOML, under one line of `comment`.
pub fn to_toml(comment: &str, value: &impl Serialize) -> Zeroizing<String> {
    let text = Zeroizing::new(toml::to_string(value).expect("plain data encodes"));
    Zeroizing::new(["# ", comment, "\n", &text].concat())
}

/// Creates or replaces, in one step, a file that only its owner may read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    files::replace(path, |file| file.write_all(text.as_bytes()).at(path))
}

/// The same for a file that anyone may read.
pub fn write_public(path: &Path, text: &str) -> Result<()> {
    write_private(path, text)?;
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).at(path)
}
