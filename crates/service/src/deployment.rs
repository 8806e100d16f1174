//! The public description of a deployment: its gallery, and each party's card.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, ServerName};
use serde::{Deserialize, Serialize};
use veilmatch_base::format::CARD;
use veilmatch_base::{Error, Result, bail, codec, ensure};
use veilmatch_sharing::Setup;
use veilmatch_template::Amendment;

use crate::config::Role;
use crate::{text, tls};

/// `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// This port, where only this machine can connect to it.
    pub fn on_loopback(&self) -> SocketAddr {
        let loopback = self.host.parse().ok().filter(IpAddr::is_loopback);
        (loopback.unwrap_or(Ipv4Addr::LOCALHOST.into()), self.port).into()
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parse = |(host, port): (&str, &str)| {
            let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
                Some(host) => host.parse::<Ipv6Addr>().ok()?.to_string(),
                None => (!host.contains(':') && ServerName::try_from(host).is_ok())
                    .then(|| host.into())?,
            };
            Some(Self { host, port: port.parse().ok().filter(|&port| port != 0)? })
        };
        match text.rsplit_once(':').and_then(parse) {
            Some(address) => Ok(address),
            None => bail!(InvalidConfig, "{text:?} is no address; write it as HOST:PORT"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

/// What a party tells everyone about itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub role: Role,
    pub address: Address,
    /// A server's X25519 key for sealed probes, in hex.
    pub seal_key: Option<String>,
    pub certificate: String,
}

impl Card {
    pub fn file_name(role: Role) -> String {
        format!("{}.card", role.name())
    }

    pub fn certificate(&self) -> Result<CertificateDer<'static>> {
        tls::certificate(&self.certificate)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "File", into = "File")]
pub struct Deployment {
    pub setup: Setup,
    /// In the order of the roles. A gallery with no dealer has two.
    pub cards: Vec<Card>,
    /// Those that have replaced the setup's. Devices, which never ask the servers, read them here.
    pub norm_limits: Amendment,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// The packed setup, which carries the format version.
    gallery: String,
    min_norm: Option<f64>,
    max_norm: Option<f64>,
    party: Vec<Card>,
}

impl Deployment {
    /// Fails unless there is one card for each role, and no two share a key or an address.
    pub fn new(setup: Setup, mut cards: Vec<Card>) -> Result<Self> {
        cards.sort_by_key(|card| card.role as u8);
        ensure!(
            cards.iter().map(|card| &card.role).eq(Role::of(&setup.spec)),
            InvalidConfig,
            "a deployment needs one card each of server-a{}",
            match setup.spec.has_dealer() {
                true => ", server-b and the dealer",
                false => " and server-b, and no other, as this gallery has no dealer",
            }
        );
        for (index, card) in cards.iter().enumerate() {
            for other in &cards[..index] {
                let (first, second) = (other.role, card.role);
                ensure!(
                    card.address != other.address,
                    InvalidConfig,
                    "{first} and {second} have one address"
                );
                let apart =
                    card.certificate()? != other.certificate()? && card.seal_key != other.seal_key;
                ensure!(apart, InvalidConfig, "{first} and {second} have one key");
            }
        }
        Ok(Self { setup, cards, norm_limits: Amendment::default() })
    }

    /// This deployment, with one party's card replaced.
    pub fn with_card(mut self, card: Card) -> Result<Self> {
        self.cards.retain(|old| old.role != card.role);
        self.cards.push(card);
        Ok(Self { norm_limits: self.norm_limits, ..Self::new(self.setup, self.cards)? })
    }

    pub fn card(&self, role: Role) -> Result<&Card> {
        match self.cards.get(role as usize) {
            Some(card) => Ok(card),
            None => bail!(InvalidConfig, "this gallery has no dealer; give a server's config"),
        }
    }

    /// The cards of servers A and B.
    pub fn servers(&self) -> [&Card; 2] {
        [&self.cards[0], &self.cards[1]]
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let comment =
            format!("A Veilmatch deployment. It is public. Fingerprint: {}", self.fingerprint());
        text::write_public(path, &text::to_toml(&comment, self))
    }

    /// For operators to compare by another way than the file came. It leaves out the format's version,
    /// so that it outlives a migration, and the norm limits, which the servers enforce themselves.
    pub fn fingerprint(&self) -> String {
        let digest = codec::digest("veilmatch deployment", &(&self.setup, &self.cards));
        digest[..16].chunks(2).map(hex::encode).collect::<Vec<_>>().join("-")
    }
}

impl TryFrom<File> for Deployment {
    type Error = Error;

    fn try_from(file: File) -> Result<Self> {
        let packed = BASE64_STANDARD.decode(file.gallery).unwrap_or_default();
        let mut norm_limits = Amendment::default();
        (norm_limits.min_norm, norm_limits.max_norm) = (file.min_norm, file.max_norm);
        Self::new(CARD.unpack(&packed, "the gallery's description")?, file.party)
            .map(|deployment| Self { norm_limits, ..deployment })
    }
}

impl From<Deployment> for File {
    fn from(Deployment { setup, cards, norm_limits }: Deployment) -> Self {
        let Amendment { min_norm, max_norm, .. } = norm_limits;
        Self {
            gallery: BASE64_STANDARD.encode(CARD.pack(setup.spec.format_version(), &setup)),
            min_norm,
            max_norm,
            party: cards,
        }
    }
}
