//! Telling a deployment's files apart, so that one given for another is named for what it is.

use std::path::Path;

use serde::de::DeserializeOwned;
use veilmatch_base::Result;
use veilmatch_disk::text;

pub const CONFIG: &str = "config.toml";
pub const IDENTITY: &str = "identity.pem";

/// What a file of a deployment is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Client,
    Deployment,
    Card,
    Config,
    Certificate,
    PrivateKey,
}

impl FileKind {
    /// Reads a TOML file of this kind.
    pub fn read<T: DeserializeOwned>(self, path: &Path) -> Result<T> {
        text::read_toml(path).map_err(|error| Self::expect(path, &[self]).err().unwrap_or(error))
    }

    /// Fails if the file is plainly of another kind than those `wanted`.
    pub fn expect(path: &Path, wanted: &[Self]) -> Result<()> {
        let Some(found) = Self::of(path).filter(|found| !wanted.contains(found)) else {
            return Ok(());
        };
        let names: Vec<_> = wanted.iter().map(|kind| kind.name()).collect();
        let (found, names) = (found.name(), names.join(" or "));
        let source = match wanted {
            [Self::Client] => ", which `veilmatch client init` makes",
            _ => "",
        };
        Err(text::invalid(path, format_args!("it is {found}; give {names}{source}")))
    }

    /// The kind of the file, if it has one.
    pub fn of(path: &Path) -> Option<Self> {
        let text = text::read(path.is_file().then_some(path)?).ok()?;
        let keys = text.trim_start_matches('\u{feff}').parse::<toml::Table>().unwrap_or_default();
        // Each sign is one that no later kind has.
        let signs = [
            (keys.contains_key("identity"), Self::Client),
            (text.contains("PRIVATE KEY-----"), Self::PrivateKey),
            (keys.contains_key("party"), Self::Deployment),
            (keys.contains_key("certificate"), Self::Card),
            (keys.contains_key("role"), Self::Config),
            (text.trim_start().starts_with("-----BEGIN CERTIFICATE-----"), Self::Certificate),
        ];
        signs.into_iter().find_map(|(shown, kind)| shown.then_some(kind))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Client => "a client's secret client.toml",
            Self::Deployment => "the public deployment.toml",
            Self::Card => "a party's .card file",
            Self::Config => "a party's config.toml",
            Self::Certificate => "a public certificate, such as a client.crt",
            Self::PrivateKey => "a secret key",
        }
    }
}
