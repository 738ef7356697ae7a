//! Serves HTTP on a bounded number of connections, and closes those that ask for nothing.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::limits;
use crate::listener::{Connection, Listener};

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
pub async fn serve(mut listener: Listener, router: Router, bounds: Bounds, shutdown: CancellationToken) {
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Some(_) = open.join_next() => {}
            (connection, _) = listener.next(), if open.len() < bounds.connections => {
                open.spawn(converse(connection, router.clone(), bounds.idle, shutdown.clone()));
            }
        }
    }
    drop(listener);
    while open.join_next().await.is_some() {}
}

async fn converse(connection: Connection, router: Router, idle: Duration, shutdown: CancellationToken) {
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(idle);
    let mut serving =
        pin!(settings.serve_connection(TokioIo::new(connection), TowerToHyperService::new(router)).with_upgrades());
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
        tokio::spawn(serve(listener.into(), router, Bounds { connections: 1, idle }, CancellationToken::new()));

        let (mut last, mut answer) = (clients.pop().unwrap(), String::new());
        timeout(orch_harness::PATIENCE, last.read_to_string(&mut answer)).await.unwrap().unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        for mut earlier in clients {
            timeout(orch_harness::PATIENCE, earlier.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        }
    }
}
