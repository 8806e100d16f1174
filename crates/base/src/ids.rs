//! The names that users give to people.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::{Error, ErrorKind, Result};

/// The longest id, in bytes of UTF-8.
pub const MAX_ID_BYTES: usize = 1024;

/// The one spelling under which an id is stored and compared: Unicode's composed form, NFC. macOS
/// names a folder `José` with a separate accent, and a keyboard gives one letter.
///
/// A few scripts grow in that form. An id that would then be too long keeps its spelling.
pub fn normalize(id: &str) -> Cow<'_, str> {
    if id.is_ascii() || is_nfc(id) {
        return id.into();
    }
    let composed: String = id.nfc().collect();
    if composed.len() <= MAX_ID_BYTES { composed.into() } else { id.into() }
}

/// The [normalized](normalize) spelling of a valid id.
pub fn parse(id: &str) -> Result<Cow<'_, str>> {
    IdFault::check(id).map(|()| normalize(id))
}

/// Why a text cannot be an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdFault {
    /// It has nothing but white space.
    Blank,
    /// It is longer than [`MAX_ID_BYTES`].
    TooLong,
    /// It holds a character that would break a line or steer a terminal.
    Control(char),
}

impl IdFault {
    /// Fails unless `id` can be one.
    pub fn check(id: &str) -> Result<()> {
        Self::of(id)
            .map_or(Ok(()), |fault| Err(Error::new(ErrorKind::InvalidId, fault.to_string())))
    }

    /// What is wrong with `id`, if anything.
    pub fn of(id: &str) -> Option<Self> {
        if id.len() > MAX_ID_BYTES {
            return Some(Self::TooLong);
        }
        let is_control = |c: &char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        let control = id.chars().find(is_control).map(Self::Control);
        control.or_else(|| id.trim_start().is_empty().then_some(Self::Blank))
    }
}

impl fmt::Display for IdFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Blank => write!(f, "the id is empty"),
            Self::TooLong => write!(f, "the id is longer than {MAX_ID_BYTES} bytes"),
            Self::Control(c) => write!(f, "the id holds the control character U+{:04X}", *c as u32),
        }
    }
}

/// A list of valid, [normalized](normalize) ids, one a line in a single string: a million take one
/// allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Ids {
    lines: String,
    len: usize,
}

impl Ids {
    /// Fails at the first bad id, which is named by its row counted from `first_row`.
    pub fn collect(ids: impl IntoIterator<Item: AsRef<str>>, first_row: u64) -> Result<Self> {
        let mut list = Self::default();
        for (row, id) in (first_row..).zip(ids) {
            let named = |fault| Error::new(ErrorKind::InvalidId, format!("row {row}: {fault}"));
            list.push(id.as_ref()).map_err(named)?;
        }
        Ok(list)
    }

    /// Adds one id.
    pub fn push(&mut self, id: &str) -> Result<(), IdFault> {
        IdFault::of(id).map_or(Ok(()), Err)?;
        self.lines.extend([&*normalize(id), "\n"]);
        self.len += 1;
        Ok(())
    }

    /// Adds all of `more`.
    pub fn extend(&mut self, more: &Self) {
        self.lines.push_str(&more.lines);
        self.len += more.len;
    }

    /// The ids in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.lines.split_terminator('\n')
    }

    /// How many there are, repeats included.
    pub fn len(&self) -> usize {
        self.len
    }

    /// True if there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Serialize for Ids {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.lines)
    }
}

impl TryFrom<String> for Ids {
    type Error = Error;

    fn try_from(lines: String) -> Result<Self> {
        Self::collect(lines.split_terminator('\n'), 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_are_one_id() {
        let spellings = ["Jos\u{e9}", "Jose\u{301}", "\u{1112}\u{1161}\u{11ab}", "\u{fb01}"];
        let ids = Ids::collect(spellings, 0).unwrap();
        assert!(ids.iter().eq(["Jos\u{e9}", "Jos\u{e9}", "\u{d55c}", "\u{fb01}"]));
    }

    #[test]
    fn a_valid_id_stays_valid() {
        assert_eq!(normalize("\u{958}"), "\u{915}\u{93c}");
        let longest = "\u{958}".repeat(MAX_ID_BYTES / 3);
        assert_eq!(parse(&longest).unwrap(), longest);
    }
}
