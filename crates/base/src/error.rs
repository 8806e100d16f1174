//! One error type, so that a failure reads the same on both sides of a link.

use std::fmt;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and a message that names the input and says what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The cause of an [`Error`]. New causes go last: the order is part of the wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A dimension, metric or bound that makes no sense.
    InvalidSpec,
    /// A template or probe that the gallery cannot hold.
    InvalidTemplate,
    /// An id that is empty, too long or not plain text.
    InvalidId,
    /// An id that is not enrolled.
    UnknownId,
    /// An id that is enrolled already.
    DuplicateId,
    /// More than a stated limit allows.
    Limit,
    /// A kernel or thread count that cannot be used.
    InvalidSetting,
    /// Something is in the way of a new gallery.
    GalleryExists,
    /// There is no gallery at the path.
    GalleryNotFound,
    /// Stored by a newer release.
    UnsupportedFormat,
    /// Stored data is damaged or missing.
    Corrupt,
    /// The parties hold different galleries, or different versions of one.
    OutOfSync,
    /// A change was cut short, and the servers have yet to finish or undo it.
    Unsettled,
    /// The operating system refused: a full disk, a permission, no memory.
    Storage,
    /// A message that the protocol does not allow.
    Protocol,
    /// The other end of a link went away.
    Unavailable,
    /// A call that is not allowed in this state.
    Usage,
}

impl ErrorKind {
    /// The stable name of this cause.
    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidSpec => "invalid-spec",
            Self::InvalidTemplate => "invalid-template",
            Self::InvalidId => "invalid-id",
            Self::UnknownId => "unknown-id",
            Self::DuplicateId => "duplicate-id",
            Self::Limit => "limit",
            Self::InvalidSetting => "invalid-setting",
            Self::GalleryExists => "gallery-exists",
            Self::GalleryNotFound => "gallery-not-found",
            Self::UnsupportedFormat => "unsupported-format",
            Self::Corrupt => "corrupt",
            Self::OutOfSync | Self::Unsettled => "out-of-sync",
            Self::Storage => "storage",
            Self::Protocol | Self::Unavailable => "protocol",
            Self::Usage => "usage",
        }
    }
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Damage at `place`, with the way to recover.
    pub fn corrupt(place: impl fmt::Display, damage: impl fmt::Display) -> Self {
        let advice = "restore both servers from one backup, or enrol into a new gallery";
        Self::new(ErrorKind::Corrupt, format!("{place} is damaged: {damage}; {advice}"))
    }

    /// A failure to use one of a party's files. One that has gone missing counts as damage.
    pub fn file(path: &Path, cause: io::Error) -> Self {
        let advice = match cause.kind() {
            io::ErrorKind::NotFound => return Self::corrupt(path.display(), "it is missing"),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "; free some space and try again"
            }
            _ => "",
        };
        Self::new(ErrorKind::Storage, format!("cannot use {}: {cause}{advice}", path.display()))
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] of the named kind, with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)).into())
    };
}

/// [`bail!`]s unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
