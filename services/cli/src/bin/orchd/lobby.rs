//! Answers HTTP while the api service has no log yet, so that a client gets a reason and not a hang.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use orch_api::listener::{Connection, Listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const REASON: &str = "orch is starting, and is waiting for NATS and its log; nothing was saved, so try again\n";

/// A start that is over by then keeps its first clients waiting, and turns none away.
const OPENS_AFTER: Duration = Duration::from_secs(1);
const PER_CLIENT: Duration = Duration::from_secs(1);

/// It takes one client at a time.
pub async fn serve(listener: &mut Listener) -> Infallible {
    sleep(OPENS_AFTER).await;
    loop {
        drop(timeout(PER_CLIENT, turn_away(listener.next().await.0)).await);
    }
}

async fn turn_away(mut client: Connection) -> io::Result<()> {
    client.read_u8().await?;
    let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-type: text/plain";
    client.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{REASON}", REASON.len()).as_bytes()).await?;
    client.shutdown().await?;
    // Closing with some of the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
}
