//! Serves HTTP on a bounded number of connections, and closes idle ones.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use orch_runtime::FairSemaphore;
use rustix::process::{Resource, getrlimit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::limits;
use crate::listener::{Connection, Listener, own_address};
use crate::peer::{Peer, Peers};

/// How long a peer that is over its connection limit gets to send a request, which is then answered with a 429.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    /// The most open connections. Further ones wait in the kernel's accept queue. A connection that is upgraded to a
    /// websocket no longer counts here, and counts against `limits::STREAMS` instead.
    connections: usize,
    /// How long a client has to send a request's headers, from the end of the previous response.
    idle_timeout: Duration,
}

impl ConnectionLimits {
    /// Returns the limits for one of `listeners` listeners. A quarter of the process's file descriptors is left for the
    /// log and the store.
    pub fn per_listener(listeners: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files - files / 4).ok());
        Self {
            connections: descriptors.unwrap_or(usize::MAX).min(limits::CONNECTIONS) / listeners,
            idle_timeout: limits::IDLE_TIME,
        }
    }
}

/// Serves until the shutdown, and returns once the requests in flight have been answered.
pub async fn serve(
    mut listener: Listener,
    router: Router,
    connection_limits: ConnectionLimits,
    peers: &Peers,
    shutdown: CancellationToken,
) {
    // One peer can have at most seven eighths of the connections.
    let permits = FairSemaphore::new(
        connection_limits.connections,
        connection_limits.connections - connection_limits.connections / 8,
    );
    let server = Arc::new(Server {
        router,
        idle_timeout: connection_limits.idle_timeout,
        peers: peers.clone(),
        permits,
        shutdown: shutdown.clone(),
    });
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = open.join_next() => {}
            (connection, from) = listener.next(), if open.len() < connection_limits.connections => {
                open.spawn(serve_connection(Arc::clone(&server), connection, from));
            }
        }
    }
    drop(listener);
    while open.join_next().await.is_some() {}
}

struct Server {
    router: Router,
    idle_timeout: Duration,
    peers: Peers,
    permits: FairSemaphore<Peer>,
    shutdown: CancellationToken,
}

/// Serves one connection. Each request gets the connection's [`Peer`] and remote address as extensions.
async fn serve_connection(server: Arc<Server>, connection: Connection, from: SocketAddr) {
    let Server { router, idle_timeout, peers, permits, shutdown } = &*server;
    let Ok(local) = own_address(&connection) else { return };
    let peer = peers.identify(local, from).await;
    let permit = permits.try_acquire(peer);
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(*idle_timeout).max_buf_size(limits::HEAD_BYTES);
    let router = TowerToHyperService::new(if permit.is_some() {
        router.clone()
    } else {
        settings.header_read_timeout(REFUSAL_TIMEOUT).keep_alive(false);
        Router::new().fallback(async || Error::Overloaded("connections from this client"))
    });
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(from);
        router.call(request)
    });
    let mut serving = pin!(settings.serve_connection(TokioIo::new(connection), service).with_upgrades());
    let result = match shutdown.run_until_cancelled(serving.as_mut()).await {
        Some(result) => result,
        None => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = result {
        tracing::trace!(%error, "a connection has ended");
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::time::timeout;

    use super::*;

    fn start(listener: TcpListener, router: Router, connection_limits: ConnectionLimits) {
        tokio::spawn(async move {
            serve(listener.into(), router, connection_limits, &Peers::default(), CancellationToken::new()).await;
        });
    }

    #[tokio::test]
    async fn one_peer_cannot_take_every_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        start(
            listener,
            Router::new().fallback(async || ()),
            ConnectionLimits { connections: 8, idle_timeout: orch_harness::TIMEOUT },
        );
        let mut open = Vec::new();
        for (from, status) in [(1, "200"); 7].into_iter().chain([(1, "429"), (2, "200")]) {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, from], 0).into()).unwrap();
            let mut client = socket.connect(address).await.unwrap();
            let mut response = [0; 12];
            client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
            timeout(orch_harness::TIMEOUT, client.read_exact(&mut response)).await.unwrap().unwrap();
            assert_eq!(&response[9..], status.as_bytes());
            open.push(client);
        }
    }

    #[tokio::test]
    async fn an_idle_connection_is_closed_so_that_a_waiting_one_is_served() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let idle_timeout = Duration::from_millis(200);
        // A response may take longer than the idle timeout.
        let router = Router::new().fallback(async move || tokio::time::sleep(2 * idle_timeout).await);
        let mut clients = Vec::new();
        for request in ["", "GET / HTTP/1.1\r\nHost:", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"] {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(request.as_bytes()).await.unwrap();
            clients.push(client);
        }
        start(listener, router, ConnectionLimits { connections: 1, idle_timeout });

        let mut last = clients.pop().unwrap();
        let mut response = String::new();
        timeout(orch_harness::TIMEOUT, last.read_to_string(&mut response)).await.unwrap().unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        for mut earlier in clients {
            timeout(orch_harness::TIMEOUT, earlier.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        }
    }
}
