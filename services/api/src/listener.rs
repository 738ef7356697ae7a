//! Takes connections, with or without TLS.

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

impl Tls {
    /// Reads the server's certificate chain and private key. It blocks.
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
