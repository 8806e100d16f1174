//! Where a party can be reached.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, Result, err};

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
        text.rsplit_once(':')
            .and_then(parse)
            .ok_or_else(|| err!(InvalidConfig, "{text:?} is no address; write it as HOST:PORT"))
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
