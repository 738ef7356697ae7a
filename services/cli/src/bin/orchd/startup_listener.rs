//! Answers HTTP requests with a 503 while the api service waits for its log, so that clients get a reason instead of
//! hanging.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use orch_api::listener::{Connection, Listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const REASON: &str = "orch is starting, and is waiting for NATS and its log; nothing was saved, so try again\n";

/// For this long, clients are left in the accept queue, so that a quick start refuses none of them.
const INITIAL_DELAY: Duration = Duration::from_secs(1);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

/// Refuses one client at a time, until this future is dropped.
pub async fn serve(listener: &mut Listener) -> Infallible {
    sleep(INITIAL_DELAY).await;
    loop {
        drop(timeout(CLIENT_TIMEOUT, respond_unavailable(listener.next().await.0)).await);
    }
}

async fn respond_unavailable(mut client: Connection) -> io::Result<()> {
    client.read_u8().await?;
    let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-type: text/plain";
    client.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{REASON}", REASON.len()).as_bytes()).await?;
    client.shutdown().await?;
    // Closing a socket with unread data would reset the connection, and the client could lose the response.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}
