//! Which database, and how to reach it safely. No error here quotes the URL.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use veilmatch_base::{Error, Result, ensure, err};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const FORM: &str = "it must have the form postgresql://USER@HOST:PORT/NAME";

/// A PostgreSQL database. It holds contents and no paths, so it can be sent to another machine.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    /// `postgresql://USER@HOST:PORT/NAME`, which may hold the password.
    pub url: String,
    /// The password, if the URL has none.
    pub password: Option<String>,
    /// The certificates, as PEM, of the authorities that may vouch for the host. With them TLS is
    /// required, and without them the host must be this machine.
    pub ca: Option<String>,
}

impl Database {
    /// The host, the port and the name, if all of this can be understood. Nothing is dialled.
    #[doc(hidden)]
    pub fn address(&self) -> Result<String> {
        Target::of(self).map(|target| target.address)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Database(..)")
    }
}

/// A [`Database`] that has been understood.
pub struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The longest wait for a connection, or for the answer to one statement.
    pub timeout: Duration,
    /// The host, the port and the database's name.
    pub address: String,
}

impl Target {
    pub fn of(database: &Database) -> Result<Self> {
        let Url { mut config, timeout, wants_tls } = Url::parse(&database.url)?;
        let (host, is_local) = match config.get_hosts() {
            [Host::Unix(path)] => (path.display().to_string(), true),
            [Host::Tcp(host)] if !host.is_empty() => {
                let is_loopback = host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
                (host.clone(), is_loopback || host == "localhost")
            }
            _ => return Err(bad_url("it must name one host")),
        };
        let port = match config.get_ports() {
            [] => DEFAULT_PORT,
            &[port] => port,
            // The driver takes a host before the path to have a port, given or not.
            _ => return Err(bad_url("give its port after its host, as in HOST:PORT")),
        };
        let name = config.get_dbname().ok_or_else(|| bad_url(FORM))?;
        if name.contains('=') {
            return Err(bad_url("a database's name cannot have =, and parameters come after ?"));
        }
        let address = format!("{host}:{port}/{name}").escape_debug().to_string();

        if let Some(password) = &database.password {
            ensure!(
                config.get_password().is_none(),
                InvalidConfig,
                "give the database's password in the URL or in `database_password_file`, not both"
            );
            config.password(password);
        }
        let has_tls = database.ca.is_some();
        ensure!(
            has_tls || is_local && wants_tls != Some(true),
            InvalidConfig,
            "the connection to the database needs TLS; set `database_ca_file` to the certificate of \
             the authority that signed the database's"
        );
        if has_tls && wants_tls == Some(false) {
            return Err(bad_url("sslmode=disable contradicts `database_ca_file`"));
        }
        config.ssl_mode(if has_tls { SslMode::Require } else { SslMode::Disable });
        config.keepalives_idle(timeout).keepalives_interval(timeout);
        Ok(Self { config, tls: tls(database.ca.as_deref())?, timeout, address })
    }
}

struct Url {
    config: Config,
    timeout: Duration,
    wants_tls: Option<bool>,
}

impl Url {
    /// The driver parses it, once anything is refused that could make part of a password pass for
    /// a host or a name, which errors show.
    fn parse(url: &str) -> Result<Self> {
        let rest =
            ["postgresql://", "postgres://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        let rest = rest.ok_or_else(|| bad_url(FORM))?;
        if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?'])) {
            return Err(bad_url("any @, / or ? in a user or a password must be percent-encoded"));
        }
        let (base, parameters) = url.split_once('?').unwrap_or((url, ""));
        let (mut timeout, mut wants_tls, mut passed) = (DEFAULT_TIMEOUT, None, Vec::new());
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or_default() {
                ("host" | "port" | "user", _) => passed.push(parameter),
                ("sslmode", "disable") => wants_tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => wants_tls = Some(true),
                ("sslmode", _) => return Err(bad_url("sslmode is verify-full or disable")),
                ("timeout", seconds) => match seconds.parse() {
                    Ok(seconds @ 1..=3600) => timeout = Duration::from_secs(seconds),
                    _ => return Err(bad_url("timeout is from 1 to 3600 seconds")),
                },
                _ => {
                    return Err(bad_url(
                        "its parameters are host, port, user, sslmode and timeout",
                    ));
                }
            }
        }
        let config = format!("{base}?{}", passed.join("&")).parse().map_err(|_| bad_url(FORM))?;
        Ok(Self { config, timeout, wants_tls })
    }
}

/// Verifies the host's certificate, and its name, against these authorities alone.
fn tls(authorities: Option<&str>) -> Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = authorities {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        ensure!(!roots.is_empty(), InvalidConfig, "`database_ca_file` holds no certificate in PEM");
    }
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3");
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}

fn bad_url(fault: &str) -> Error {
    err!(InvalidConfig, "the `database` URL cannot be used: {fault}")
}

#[cfg(test)]
mod tests {
    use veilmatch_base::ErrorKind;

    use super::*;

    fn database(url: &str) -> Database {
        Database { url: url.to_owned(), password: None, ca: None }
    }

    #[test]
    fn a_url_is_read_as_libpq_reads_it() {
        for (url, address) in [
            ("postgresql://me@localhost/staff", "localhost:5432/staff"),
            ("postgres://me:p%40ss@127.0.0.1:99/a%20b?sslmode=disable", "127.0.0.1:99/a b"),
            ("postgresql://me@[::1]:99/staff?timeout=30", "::1:99/staff"),
            ("postgresql:///staff?host=/run/postgresql&port=99", "/run/postgresql:99/staff"),
        ] {
            assert_eq!(Target::of(&database(url)).unwrap().address, address);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for (url, cause) in [
            ("mysql://me:secret@localhost/staff", "form"),
            ("host=localhost password=secret", "form"),
            ("postgresql://me:secret/staff", "form"),
            ("postgresql://me:secret@localhost", "form"),
            ("postgresql://me:secret@localhost:port/staff", "form"),
            ("postgresql://me:secret@/staff", "one host"),
            ("postgresql://me:secret@localhost,localhost/staff", "one host"),
            ("postgresql://me:a@secret@localhost/staff", "percent"),
            ("postgresql://localhost:1/secret@localhost/staff", "percent"),
            ("postgresql://localhost/staff?password=a@secret/b", "percent"),
            ("postgresql://localhost/staff?password=secret", "parameters"),
            ("postgresql://localhost/staff?hostaddr=192.0.2.1&secret", "parameters"),
            ("postgresql://me:secret@localhost/staff?port=99", "HOST:PORT"),
            ("postgresql://localhost/staff?timeout=secret", "seconds"),
            ("postgresql://me:secret@localhost/staff?sslmode=prefer", "sslmode"),
            ("postgresql://me:secret@localhost/staff?sslmode=require", "needs TLS"),
            ("postgresql://me:secret@db.example.org/staff", "needs TLS"),
            ("postgresql://me:secret@192.0.2.1/staff?sslmode=disable", "needs TLS"),
        ] {
            let error = Target::of(&database(url)).err().expect(url);
            let shown = format!("{error} {:?}", database(url));
            assert_eq!(error.kind(), ErrorKind::InvalidConfig);
            assert!(shown.contains(cause) && !shown.contains("secret"), "{url}: {shown}");
        }
    }
}
