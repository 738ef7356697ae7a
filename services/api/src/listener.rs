//! Takes connections, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::limits;

/// How many handshakes run at once, and how long each may take.
const HANDSHAKES: usize = 1_024;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nthis API speaks TLS; start its address with https://\n";

pub type Connection = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The address at which a connection arrived.
pub(crate) fn own_address(connection: &Connection) -> io::Result<SocketAddr> {
    match connection {
        Either::Left(tcp) => tcp.local_addr(),
        Either::Right(tls) => tls.get_ref().0.local_addr(),
    }
}

pub struct Tls(TlsAcceptor);

/// The parser's own errors can quote the file, so these do not pass them on.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} holds no {wanted} in PEM form", .path.display())]
    NotPem { path: PathBuf, wanted: &'static str },
    #[error("the TLS certificate and its key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

impl Tls {
    /// Blocks.
    pub fn load(chain_file: &Path, key_file: &Path) -> Result<Self, TlsError> {
        let read = |path: &Path| {
            orch_files::text::read(path).map_err(|cause| TlsError::Unreadable { path: path.into(), cause })
        };
        let lacks = |path: &Path, wanted| TlsError::NotPem { path: path.into(), wanted };
        let chain = CertificateDer::pem_slice_iter(read(chain_file)?.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
        let chain = chain.filter(|chain| !chain.is_empty()).ok_or_else(|| lacks(chain_file, "certificate"))?;
        let key =
            PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes()).map_err(|_| lacks(key_file, "private key"))?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what the NATS client uses too")]
        let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
        let config =
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }
}

pub struct Listener {
    tcp: TcpListener,
    tls: Option<Tls>,
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl From<TcpListener> for Listener {
    fn from(tcp: TcpListener) -> Self {
        Self::new(tcp, None)
    }
}

impl Listener {
    pub fn new(tcp: TcpListener, tls: Option<Tls>) -> Self {
        Self { tcp, tls, handshakes: JoinSet::new() }
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.tcp.local_addr()?))
    }

    /// Cancelling it loses no connection.
    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (tcp, peer) = tokio::select! {
                Some(shaken) = self.handshakes.join_next() => match shaken {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
                accepted = axum::serve::Listener::accept(&mut self.tcp), if self.handshakes.len() < HANDSHAKES => accepted,
            };
            if let Err(error) = tcp.set_nodelay(true) {
                tracing::debug!(%error, "a connection keeps Nagle's delay");
            }
            if let Err(error) = SockRef::from(&tcp).set_tcp_notsent_lowat(limits::UNSENT_BYTES) {
                tracing::debug!(%error, "the kernel may hold megabytes for a client that does not read");
            }
            let Some(Tls(acceptor)) = &self.tls else { return (Either::Left(tcp), peer) };
            let shaking = timeout(HANDSHAKE_TIME, shake_hands(acceptor.clone(), tcp));
            self.handshakes.spawn(async move {
                let shaken = shaking.await.ok()?.inspect_err(|error| tracing::debug!(%peer, %error, "TLS failed"));
                Some((Either::Right(Box::new(shaken.ok()?)), peer))
            });
        }
    }
}

async fn shake_hands(acceptor: TlsAcceptor, mut tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    let mut first = [0];
    tcp.peek(&mut first).await?;
    if !first[0].is_ascii_uppercase() {
        return acceptor.accept(tcp).await;
    }
    tcp.write_all(NOT_TLS).await?;
    tcp.shutdown().await?;
    // Closing with some of the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut tcp, &mut tokio::io::sink()).await?;
    Err(io::Error::other("the client spoke plain HTTP"))
}
