//! TLS 1.3 with self-signed certificates that are pinned.
//!
//! There is no certificate authority, as whoever ran one could stand in for any party. A caller
//! accepts exactly the certificate that the server has published. A server accepts any certificate whose key the caller
//! proves to hold, and then looks up what that certificate may do.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, PeerIncompatible,
    ServerConfig, SignatureScheme,
};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, Result, err};
use veilmatch_disk::text;
use zeroize::Zeroizing;

use crate::FileKind;

/// A private key and its certificate.
pub struct Identity {
    key: PrivateKeyDer<'static>,
    pub certificate: CertificateDer<'static>,
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    err!(InvalidConfig, "a key or certificate cannot be used: {cause}")
}

/// The first certificate in PEM text.
pub fn certificate(pem: &str) -> Result<CertificateDer<'static>> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unusable)?;
    rustls::server::ParsedCertificate::try_from(&certificate).map_err(unusable)?;
    Ok(certificate)
}

/// The first certificate in a PEM file. A file that also holds a key is refused, as it should never
/// have left its owner.
pub fn read_certificate(path: &Path) -> Result<CertificateDer<'static>> {
    FileKind::expect(path, &[FileKind::Certificate])?;
    certificate(&text::read(path)?).map_err(|cause| text::invalid(path, cause))
}

/// How the holder of a certificate is known.
pub fn holder(certificate: &CertificateDer) -> Digest {
    blake3::hash(certificate).into()
}

/// The same in hex.
pub fn fingerprint(certificate: &CertificateDer) -> String {
    hex::encode(holder(certificate))
}

impl Identity {
    /// A new identity as PEM, and its certificate alone. The host names are for other people's tools.
    pub fn generate(name: &str, hosts: &[&str]) -> Result<(Zeroizing<String>, String)> {
        let key = Zeroizing::new(rcgen::KeyPair::generate().map_err(unusable)?);
        let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
        let mut params = rcgen::CertificateParams::new(hosts).map_err(unusable)?;
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("veilmatch {name}"));
        let certificate = params.self_signed(&*key).map_err(unusable)?.pem();
        let key = Zeroizing::new(key.serialize_pem());
        Ok((Zeroizing::new([key.as_str(), &certificate].concat()), certificate))
    }

    /// A new identity that is never stored, and its certificate as PEM.
    pub fn ephemeral(name: &str) -> Result<(Self, String)> {
        let (pem, certificate) = Self::generate(name, &[])?;
        Ok((Self::parse(&pem)?, certificate))
    }

    pub fn parse(pem: &str) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(unusable)?;
        Ok(Self { key, certificate: certificate(pem)? })
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?).map_err(|cause| text::invalid(path, cause))
    }

    pub fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(Arc::new(AnyHolder))
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())
            .map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

/// For a server that shows each caller a new certificate, so that nobody can follow it about.
pub fn nameless_server_config() -> Result<Arc<ServerConfig>> {
    let mut config = Arc::unwrap_or_clone(Identity::ephemeral("device")?.0.server_config()?);
    config.cert_resolver = Arc::new(Nameless);
    Ok(config.into())
}

/// For a caller that accepts only `server`, or any if there is none. It has no certificate of its
/// own without an `identity`.
pub(crate) fn client_config(
    identity: Option<&Identity>,
    server: Option<CertificateDer<'static>>,
) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(server)));
    let mut config = match identity {
        Some(Identity { key, certificate }) => builder
            .with_client_auth_cert(vec![certificate.clone()], key.clone_key())
            .map_err(unusable)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

impl Drop for Identity {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.key);
    }
}

/// It prefers a post-quantum key exchange. Recorded links would give away templates, which last for
/// life.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// The part of both verifiers that makes the other end prove that it holds the key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct Nameless;

impl ResolvesServerCert for Nameless {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let Identity { key, certificate } = &Identity::ephemeral("device").ok()?.0;
        let certified =
            CertifiedKey::from_der(vec![certificate.clone()], key.clone_key(), &provider());
        certified.ok().map(Arc::new)
    }
}

#[derive(Debug)]
struct Pinned(Option<CertificateDer<'static>>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.0.as_ref().is_some_and(|pinned| pinned != certificate) {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
struct AnyHolder;

impl ClientCertVerifier for AnyHolder {
    /// Health checks have no certificate.
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
