//! One message as bytes: the wire version, what its protocol puts before it, its tag, its fields.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result, Secret, codec, ensure};

/// Parties that talk to each other must have the same. It goes up with any change to a message, or
/// to what is computed from one, and no code is kept for an older one.
pub const WIRE_VERSION: u8 = 2;

/// The fields of a message. Its bulk, if it has any, goes beside them as a body of bytes.
pub trait Message: Serialize {
    /// Tells this message from the others of its protocol.
    const TAG: u8;
}

/// Makes each type a [`Message`] with the given tag.
#[macro_export]
macro_rules! tags {
    ($($message:ty = $tag:literal),*) => {
        $(impl $crate::Message for $message { const TAG: u8 = $tag; })*
    };
}

/// Any message may be replaced by the reason why the sender gave up.
impl Message for Error {
    const TAG: u8 = 0;
}

/// The version, `route`, the tag and the fields.
pub fn write<M: Message>(route: &[u8], message: &M) -> Secret<u8> {
    codec::encode(&[&[WIRE_VERSION], route, &[M::TAG]].concat(), message, 0)
}

/// Undoes [`write()`], and gives the bytes that follow the fields. The parties are named in errors.
pub fn read<'a, M: Message + DeserializeOwned>(
    bytes: &'a [u8],
    route: &[u8],
    sender: impl Display,
    recipient: impl Display,
) -> Result<(M, &'a [u8])> {
    let fault = |what| Error::new(ErrorKind::Protocol, format!("a message from {sender} {what}"));
    let malformed = || fault("is cut short, too long or malformed");
    let content = strip_version(bytes, WIRE_VERSION, &sender, recipient)?;
    match content.strip_prefix(route).and_then(<[u8]>::split_first) {
        Some((&Error::TAG, fields)) => Err(codec::decode(fields).unwrap_or_else(malformed)),
        Some((&tag, fields)) if tag == M::TAG => {
            postcard::take_from_bytes(fields).map_err(|_| malformed())
        }
        None if route.starts_with(content) => Err(malformed()),
        _ => Err(fault("is out of turn, or meant for another request")),
    }
}

/// [`read`] for a message that nothing follows.
pub fn read_whole<M: Message + DeserializeOwned>(
    bytes: &[u8],
    route: &[u8],
    sender: impl Display,
    recipient: impl Display,
) -> Result<M> {
    let (message, rest) = read(bytes, route, &sender, recipient)?;
    ensure!(rest.is_empty(), Protocol, "a message from {sender} is too long");
    Ok(message)
}

/// What follows a message's first byte, which must be the recipient's `version`. Either party may
/// show the error, so it names both.
pub fn strip_version(
    bytes: &[u8],
    version: u8,
    sender: impl Display,
    recipient: impl Display,
) -> Result<&[u8]> {
    ensure!(!bytes.is_empty(), Protocol, "a message from {sender} is cut short");
    let older: &dyn Display = if bytes[0] < version { &sender } else { &recipient };
    ensure!(
        bytes[0] == version,
        Protocol,
        "{sender} speaks version {} of the protocol, and {recipient} version {version}; upgrade \
         veilmatch on {older}",
        bytes[0]
    );
    Ok(&bytes[1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_names_the_party_that_must_upgrade() {
        let refusal = |sent| strip_version(&[sent], 5, "the client", "server A").unwrap_err();
        assert!(refusal(4).to_string().ends_with("upgrade veilmatch on the client"));
        assert!(refusal(6).to_string().ends_with("upgrade veilmatch on server A"));
        assert_eq!(strip_version(&[5, 9], 5, "the client", "server A"), Ok(&[9][..]));
    }

    #[test]
    fn an_error_of_a_later_release_keeps_its_message() {
        let read = |code: &str| codec::decode(&codec::encode(&[], &(code, "try at dawn"), 0));
        assert_eq!(read("busy"), Some(Error::new(ErrorKind::Busy, "try at dawn")));
        assert_eq!(read("asleep"), Some(Error::new(ErrorKind::Protocol, "try at dawn")));
    }
}
