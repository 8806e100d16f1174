//! One error type, so that a failure reads the same on both sides of a link.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and a message that names the input and says what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $code:literal,)*) => {
        /// The cause of an [`Error`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            /// The stable name of this cause.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$kind => $code,)*
                }
            }

            /// The cause with this name.
            pub fn from_code(code: &str) -> Option<Self> {
                [$(Self::$kind),*].into_iter().find(|kind| kind.code() == code)
            }
        }
    };
}

kinds! {
    /// A dimension, metric or threshold that makes no sense.
    InvalidSpec = "invalid-spec",
    /// A template or probe that the gallery cannot hold.
    InvalidTemplate = "invalid-template",
    /// An id that is empty, too long or not plain text.
    InvalidId = "invalid-id",
    /// An id that is not enrolled.
    UnknownId = "unknown-id",
    /// An id that is enrolled already.
    DuplicateId = "duplicate-id",
    /// More than a stated limit allows.
    Limit = "limit",
    /// A kernel or thread count that cannot be used.
    InvalidSetting = "invalid-setting",
    /// Something is in the way of a new gallery.
    GalleryExists = "gallery-exists",
    /// There is no gallery at the path.
    GalleryNotFound = "gallery-not-found",
    /// Stored by a newer release.
    UnsupportedFormat = "unsupported-format",
    /// Stored data is damaged or missing.
    Corrupt = "corrupt",
    /// The parties hold different galleries, or different versions of one.
    OutOfSync = "out-of-sync",
    /// A change was cut short, and the servers have yet to finish or undo it.
    Unsettled = "unsettled",
    /// The operating system refused: a full disk, a permission, no memory.
    Storage = "storage",
    /// A message that the protocol does not allow.
    Protocol = "protocol",
    /// A party is down, out of reach, or went away.
    Unavailable = "unavailable",
    /// A call that is not allowed in this state.
    Usage = "usage",
    /// A configuration, card or key file that cannot be used.
    InvalidConfig = "invalid-config",
    /// A credential that is missing, unknown or revoked.
    Unauthenticated = "unauthenticated",
    /// A credential that lacks the role.
    Forbidden = "forbidden",
    /// The client has used up its queries.
    OverBudget = "over-budget",
    /// The id has failed too many verifications.
    Locked = "locked",
    /// A request id that was used for something else.
    Conflict = "conflict",
    /// A sealed probe that is damaged, stale, used or meant for something else.
    InvalidEnvelope = "invalid-envelope",
    /// The server has too much to do, or another change is under way.
    Busy = "busy",
    /// A server deviated from the protocol, and was caught.
    Tampering = "tampering",
}

/// A cause travels as its code, so that a later release's still brings its message.
impl Serialize for ErrorKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.code().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ErrorKind {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_code(&String::deserialize(deserializer)?).unwrap_or(Self::Protocol))
    }
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Damage at `place`, with the way to recover.
    #[doc(hidden)]
    pub fn corrupt(place: impl fmt::Display, damage: impl fmt::Display) -> Self {
        let advice = "restore both servers from one backup, or enroll into a new gallery";
        Self::new(ErrorKind::Corrupt, format!("{place} is damaged: {damage}; {advice}"))
    }

    /// A failure to use one of a party's files. One that has gone missing counts as damage.
    #[doc(hidden)]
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

    /// Both servers' outcomes. When one fails the other sees only that it left, so the other error is
    /// the cause.
    #[doc(hidden)]
    pub fn both<T>(a: Result<T>, b: Result<T>) -> Result<(T, T)> {
        match (a, b) {
            (Err(a), Err(b)) if a.kind == ErrorKind::Unavailable => Err(b),
            (a, b) => Ok((a?, b?)),
        }
    }

    /// The same error, after some words on what it has prevented.
    #[doc(hidden)]
    pub fn context(self, words: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{words}: {self}"))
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

/// An [`Error`] of the named kind, with a formatted message.
#[macro_export]
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`err!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::err!($($error)+).into())
    };
}

/// [`bail!`]s unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    }};
}
