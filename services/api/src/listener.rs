//! Accepts connections, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orch_http::tls::{TlsError, server_config};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::limits;

/// The most TLS handshakes that run at once, and how long each may take.
const MAX_HANDSHAKES: usize = 1_024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

const NOT_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nthis API speaks TLS; start its address with https://\n";

pub type Connection = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Returns the local address of a connection.
pub(crate) fn own_address(connection: &Connection) -> io::Result<SocketAddr> {
    match connection {
        Either::Left(tcp) => tcp.local_addr(),
        Either::Right(tls) => tls.get_ref().0.local_addr(),
    }
}

pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads the server's certificate chain and private key. This blocks the thread.
    pub fn load(chain_file: &Path, key_file: &Path) -> Result<Self, TlsError> {
        Ok(Self(Arc::new(server_config(chain_file, key_file)?).into()))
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

    /// Returns the next connection. This is cancellation safe.
    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (tcp, peer) = tokio::select! {
                Some(result) = self.handshakes.join_next() => match result {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
                accepted = axum::serve::Listener::accept(&mut self.tcp), if self.handshakes.len() < MAX_HANDSHAKES => {
                    accepted
                }
            };
            if let Err(error) = tcp.set_nodelay(true) {
                tracing::debug!(%error, "TCP_NODELAY could not be set");
            }
            if let Err(error) = SockRef::from(&tcp).set_tcp_notsent_lowat(limits::UNSENT_BYTES) {
                tracing::debug!(%error, "the kernel may hold megabytes for a client that does not read");
            }
            let Some(Tls(acceptor)) = &self.tls else { return (Either::Left(tcp), peer) };
            let pending = timeout(HANDSHAKE_TIMEOUT, handshake(acceptor.clone(), tcp));
            self.handshakes.spawn(async move {
                let result = pending.await.ok()?.inspect_err(|error| tracing::debug!(%peer, %error, "TLS failed"));
                Some((Either::Right(Box::new(result.ok()?)), peer))
            });
        }
    }
}

/// Performs the TLS handshake. If the first byte is an upper-case letter, the client speaks plain HTTP, and is told to
/// use HTTPS.
async fn handshake(acceptor: TlsAcceptor, mut tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    let mut first = [0];
    tcp.peek(&mut first).await?;
    if !first[0].is_ascii_uppercase() {
        return acceptor.accept(tcp).await;
    }
    tcp.write_all(NOT_TLS).await?;
    tcp.shutdown().await?;
    // Closing a socket with unread data would reset the connection, and the client could lose the response.
    tokio::io::copy(&mut tcp, &mut tokio::io::sink()).await?;
    Err(io::Error::other("the client spoke plain HTTP"))
}
