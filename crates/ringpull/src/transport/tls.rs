//! TLS settings. The connection itself is in [`session`].

mod session;
#[cfg(test)]
mod tests;

use std::{fmt, io, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

pub(crate) use self::session::Session;

/// How connections to name servers and brokers are encrypted. Cloning is cheap.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use ringpull::Tls;
///
/// let tls = Tls::with_ca_pem(&std::fs::read("ca.pem")?)?
///     .client_certificate_pem(&std::fs::read("client.pem")?, &std::fs::read("client.key")?)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

/// TLS settings were refused. The text names the cause, and never holds any part of a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("bad TLS settings: {0}")]
pub struct TlsError(String);

impl Tls {
    /// Verifies servers against the system's root certificates, or those that `SSL_CERT_FILE`
    /// and `SSL_CERT_DIR` name.
    pub fn new() -> Result<Self, TlsError> {
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let cause = found.errors.first().map(|error| format!(" ({error})"));
            return Err(TlsError(format!(
                "the system has no root certificates{}; install some or name a CA",
                cause.unwrap_or_default()
            )));
        }
        Self::trusting(roots)
    }

    /// Verifies servers against the certificates in `pem`, and no others.
    pub fn with_ca_pem(pem: &[u8]) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(pem, "the CA")? {
            roots
                .add(certificate)
                .map_err(|error| TlsError(format!("the CA is unusable: {error}")))?;
        }
        Self::trusting(roots)
    }

    /// Encrypts, but accepts any server: whoever is on the path can read and change everything.
    ///
    /// A broker left in its test mode makes up a self-signed certificate at each start, and can
    /// be reached in no other way. The Java client does this by default.
    pub fn dangerous_without_verification() -> Result<Self, TlsError> {
        let mut tls = Self::trusting(RootCertStore::empty())?;
        let config = Arc::make_mut(&mut tls.config);
        let algorithms = config.crypto_provider().signature_verification_algorithms;
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
        Ok(tls)
    }

    /// Presents this certificate chain, leaf first, to servers that ask for one. The key is
    /// unencrypted PKCS#8, PKCS#1 or SEC1. One file may serve as both arguments.
    pub fn client_certificate_pem(mut self, chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let chain = certificates(chain, "the client certificate")?;
        // The parser's own errors quote their input.
        let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(key)).map_err(|_| {
            TlsError("the client key holds no unencrypted private key in PEM form".into())
        })?;
        let config = Arc::make_mut(&mut self.config);
        let identity = CertifiedKey::from_der(chain, key, config.crypto_provider())
            .map_err(|error| TlsError(format!("the client key is unusable: {error}")))?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        Ok(self)
    }

    /// Expects this name in every server's certificate, in place of the host connected to.
    /// Routes usually give brokers as IP addresses, which few certificates list.
    pub fn server_name(mut self, name: &str) -> Result<Self, TlsError> {
        self.server_name = Some(parse_server_name(name)?);
        Ok(self)
    }

    /// Starts a client session with `host`, which has no port and no brackets.
    pub(crate) fn session(&self, host: &str) -> io::Result<Session> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => parse_server_name(host).map_err(io::Error::other)?,
        };
        ClientConnection::new(Arc::clone(&self.config), name)
            .map(Session::new)
            .map_err(io::Error::other)
    }

    fn trusting(roots: RootCertStore) -> Result<Self, TlsError> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| TlsError(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            config: Arc::new(config),
            server_name: None,
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("server_name", &self.server_name)
            .finish_non_exhaustive()
    }
}

// ring builds with a C compiler alone. It is deprecated for having no post-quantum key exchange.
#[allow(deprecated)]
fn provider() -> Arc<crypto::CryptoProvider> {
    crypto::ring::default_provider().into()
}

fn parse_server_name(name: &str) -> Result<ServerName<'static>, TlsError> {
    let without_zone = name.split_once('%').map_or(name, |(ip, _)| ip);
    ServerName::try_from(without_zone.to_owned())
        .map_err(|_| TlsError(format!("{name:?} is neither a host name nor an IP address")))
}

fn without_byte_order_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn certificates(pem: &[u8], role: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_slice_iter(without_byte_order_mark(pem))
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| TlsError(format!("{role} holds no well-formed PEM certificate")))
}

/// Skips the certificate's checks, and keeps those of the handshake's signatures.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
