//! The TLS set-up: rustls with ring, which the NATS client uses too.

mod skip_verify;
mod system;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

pub use tokio_rustls::rustls;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use self::skip_verify::AnyCertificate;

/// The PEM parser's own errors can quote a private key, so no variant includes one of them.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read the CA certificate {}: {cause}", .path.display())]
    UnreadableAuthority { path: PathBuf, cause: io::Error },
    #[error("{} holds no {wanted} in PEM form", .path.display())]
    NotPem { path: PathBuf, wanted: &'static str },
    #[error("{} holds no certificate in PEM form; save it as UTF-8, with no byte-order mark", .0.display())]
    NotPlainPem(PathBuf),
    #[error("the TLS certificate and its key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

/// Which servers a client trusts.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Servers whose certificate one of the host's authorities has signed.
    System,
    /// Servers whose certificate one of these authorities has signed.
    Only(Authorities),
    /// Every server. The connection is encrypted, but the peer could be anybody.
    Anyone,
}

/// Certificate authorities, in the form that ureq takes and in the form that rustls takes. A clone shares them.
#[derive(Clone, Debug)]
pub struct Authorities {
    certificates: Arc<Vec<Certificate<'static>>>,
    store: Arc<RootCertStore>,
}

impl Authorities {
    fn new(found: Vec<CertificateDer<'static>>) -> Self {
        let certificates = found.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(found);
        Self { certificates: Arc::new(certificates), store: Arc::new(store) }
    }
}

impl Default for Authorities {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Trust {
    /// Trusts the authorities in a PEM file, or the host's if there is no file.
    pub fn from_ca_file(file: Option<impl AsRef<Path>>) -> Result<Self, TlsError> {
        let Some(path) = file.as_ref().map(AsRef::as_ref) else { return Ok(Self::System) };
        let pem = orch_files::text::read(path);
        let pem = pem.map_err(|cause| TlsError::UnreadableAuthority { path: path.into(), cause })?;
        let authorities = Authorities::new(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect());
        if authorities.store.is_empty() {
            return Err(TlsError::NotPem { path: path.into(), wanted: "certificate" });
        }
        Ok(Self::Only(authorities))
    }

    /// Trusts no server. This is for a client that speaks only plain HTTP, and saves reading the host's authorities.
    pub fn nobody() -> Self {
        Self::Only(Authorities::default())
    }

    /// `None` if certificates are not checked.
    fn authorities(&self) -> Option<Authorities> {
        match self {
            Self::System => Some(system::authorities()),
            Self::Only(authorities) => Some(authorities.clone()),
            Self::Anyone => None,
        }
    }

    /// The settings for a connection that the caller opens itself.
    pub fn client_config(&self) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match self.authorities() {
            Some(authorities) => builder.with_root_certificates(authorities.store),
            None => {
                let schemes = builder.crypto_provider().signature_verification_algorithms.supported_schemes();
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate { schemes }))
            }
        };
        Ok(builder.with_no_client_auth())
    }

    pub(crate) fn agent_config(&self) -> TlsConfig {
        let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
        match self.authorities() {
            Some(authorities) => builder.root_certs(RootCerts::Specific(authorities.certificates)).build(),
            None => builder.disable_verification(true).build(),
        }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Reads a server's certificate chain and private key from PEM files. It blocks.
pub fn server_config(chain_file: &Path, key_file: &Path) -> Result<ServerConfig, TlsError> {
    let read =
        |path: &Path| orch_files::text::read(path).map_err(|cause| TlsError::Unreadable { path: path.into(), cause });
    let not_pem = |path: &Path, wanted| TlsError::NotPem { path: path.into(), wanted };
    let chain = CertificateDer::pem_slice_iter(read(chain_file)?.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or_else(|| not_pem(chain_file, "certificate"))?;
    let key =
        PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes()).map_err(|_| not_pem(key_file, "private key"))?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(chain, key)?)
}

/// Checks a CA file for the NATS client, which opens the file itself and understands neither UTF-16 nor a byte-order
/// mark.
pub fn check_plain_ca_file(path: &Path) -> Result<(), TlsError> {
    let pem = fs::read(path).map_err(|cause| TlsError::UnreadableAuthority { path: path.into(), cause })?;
    let has_certificate = CertificateDer::pem_slice_iter(&pem).flatten().next().is_some();
    if has_certificate { Ok(()) } else { Err(TlsError::NotPlainPem(path.into())) }
}

/// Whether TLS itself failed, as it does on a certificate that is not trusted.
pub fn is_tls_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}
