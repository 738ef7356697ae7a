//! Serves HTTP on a bounded number of connections, and closes those that ask for nothing.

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

/// How long a peer that has too many connections gets to ask on one more, and to be told so.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Bounds {
    /// Further ones wait in the kernel's queue. One that has become a websocket counts as a stream instead.
    connections: usize,
    /// For the whole head of a request, from the end of the last answer.
    idle: Duration,
}

impl Bounds {
    /// A quarter of the process's descriptors is left for the log and the store.
    pub fn for_one_of(listeners: usize) -> Self {
        let room = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files - files / 4).ok());
        Self { connections: room.unwrap_or(usize::MAX).min(limits::CONNECTIONS) / listeners, idle: limits::IDLE_TIME }
    }
}

/// Returns after the shutdown, once the requests that were under way have been answered.
pub async fn serve(mut listener: Listener, router: Router, bounds: Bounds, peers: &Peers, shutdown: CancellationToken) {
    // An eighth is kept from any one peer.
    let shares = FairSemaphore::new(bounds.connections, bounds.connections - bounds.connections / 8);
    let server =
        Arc::new(Server { router, idle: bounds.idle, peers: peers.clone(), shares, shutdown: shutdown.clone() });
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = open.join_next() => {}
            (connection, from) = listener.next(), if open.len() < bounds.connections => {
                open.spawn(converse(Arc::clone(&server), connection, from));
            }
        }
    }
    drop(listener);
    while open.join_next().await.is_some() {}
}

struct Server {
    router: Router,
    idle: Duration,
    peers: Peers,
    shares: FairSemaphore<Peer>,
    shutdown: CancellationToken,
}

/// Each request gets the connection's [`Peer`] as an extension.
async fn converse(server: Arc<Server>, connection: Connection, from: SocketAddr) {
    let Server { router, idle, peers, shares, shutdown } = &*server;
    let Ok(own) = own_address(&connection) else { return };
    let peer = peers.identify(own, from).await;
    let turn = shares.try_take(peer);
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(*idle).max_buf_size(limits::HEAD_BYTES);
    let router = TowerToHyperService::new(if turn.is_some() {
        router.clone()
    } else {
        settings.header_read_timeout(REFUSAL_TIME).keep_alive(false);
        Router::new().fallback(async || Error::Overloaded("connections from this client"))
    });
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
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

    fn start(listener: TcpListener, router: Router, bounds: Bounds) {
        tokio::spawn(async move {
            serve(listener.into(), router, bounds, &Peers::default(), CancellationToken::new()).await;
        });
    }

    #[tokio::test]
    async fn one_peer_cannot_take_every_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        start(listener, Router::new().fallback(async || ()), Bounds { connections: 8, idle: orch_harness::TIMEOUT });
        let mut open = Vec::new();
        for (from, status) in [(1, "200"); 7].into_iter().chain([(1, "429"), (2, "200")]) {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, from], 0).into()).unwrap();
            let (mut client, mut answer) = (socket.connect(address).await.unwrap(), [0; 12]);
            client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
            timeout(orch_harness::TIMEOUT, client.read_exact(&mut answer)).await.unwrap().unwrap();
            assert_eq!(&answer[9..], status.as_bytes());
            open.push(client);
        }
    }

    #[tokio::test]
    async fn a_connection_that_asks_for_nothing_gives_its_place_to_one_that_waits() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, idle) = (listener.local_addr().unwrap(), Duration::from_millis(200));
        // An answer may take longer than a connection may idle.
        let router = Router::new().fallback(async move || tokio::time::sleep(2 * idle).await);
        let mut clients = Vec::new();
        for request in ["", "GET / HTTP/1.1\r\nHost:", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"] {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(request.as_bytes()).await.unwrap();
            clients.push(client);
        }
        start(listener, router, Bounds { connections: 1, idle });

        let (mut last, mut answer) = (clients.pop().unwrap(), String::new());
        timeout(orch_harness::TIMEOUT, last.read_to_string(&mut answer)).await.unwrap().unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        for mut earlier in clients {
            timeout(orch_harness::TIMEOUT, earlier.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        }
    }
}
