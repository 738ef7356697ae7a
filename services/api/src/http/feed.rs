//! A long response made of lines of JSON: one future writes them, and heartbeats fill its silences.

use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use orch_model::Delivery;
use orch_replica::history::{Entries, HistoryError};
use orch_runtime::FairSemaphore;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::StreamSlot;
use crate::error::{Error, Result};
use crate::peer::Client;
use crate::{Api, limits};

const HEARTBEAT: Bytes = Bytes::from_static(b"{}\n");

/// An outage of the log or the archive is ridden out for this long, with this pause between attempts.
const OUTAGE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

const SLOW: Duration = Duration::from_secs(1);
const SLOW_WHILE_OTHERS_WAIT: Duration = Duration::from_millis(50);

/// The writer's end. It holds one chunk, so the writer goes no faster than the client reads.
pub struct Outlet(mpsc::Sender<Bytes>);

impl Outlet {
    pub async fn send(&self, lines: Vec<u8>) {
        if !lines.is_empty() {
            // A writer whose client has gone is about to be dropped.
            drop(self.0.send(lines.into()).await);
        }
        // With a long log and a quick client, or a filter, nothing else would make the writer wait.
        tokio::task::yield_now().await;
    }

    /// Waits until the next chunk can be sent at once.
    pub async fn ready(&self) {
        drop(self.0.reserve().await);
    }
}

impl StreamSlot {
    /// Runs `write` until it ends, the client leaves or the service stops. A failure's `last_line` ends the response.
    pub fn feed<F: Future<Output = Result<()>> + Send + 'static>(
        self,
        api: &Api,
        kind: &'static str,
        last_line: fn(&Error) -> Value,
        write: impl FnOnce(Outlet) -> F,
    ) -> Response {
        let (sender, chunks) = mpsc::channel(1);
        let (writing, shutdown) = (write(Outlet(sender.clone())), api.shutdown.clone());
        tokio::spawn(async move {
            let result = tokio::select! {
                result = writing => result,
                () = shutdown.cancelled() => Err(Error::ShuttingDown),
                () = sender.closed() => return,
            };
            if let Err(error) = result {
                drop(sender.send(format!("{}\n", last_line(&error)).into()).await);
            }
        });
        let chunks = stream::unfold((chunks, true), async |(mut chunks, is_between_lines)| {
            let chunk = match is_between_lines {
                true => timeout(limits::HEARTBEAT, chunks.recv()).await.unwrap_or(Some(HEARTBEAT))?,
                false => chunks.recv().await?,
            };
            let is_between_lines = chunk.ends_with(b"\n");
            Some((Ok(chunk), (chunks, is_between_lines)))
        });
        self.respond(kind, chunks)
    }
}

/// Resolves when a stream that has one of `turns` has waited too long for its client, and has to give the turn up with
/// all that it has read ahead.
pub async fn too_slow(turns: &FairSemaphore<Client>) {
    let began = Instant::now();
    loop {
        sleep(SLOW_WHILE_OTHERS_WAIT).await;
        if turns.is_contended() || began.elapsed() >= SLOW {
            return;
        }
    }
}

/// The next records, through a short outage.
pub async fn patiently(entries: &mut Entries) -> Result<Option<Delivery>, HistoryError> {
    let mut failing_since = None;
    loop {
        match entries.next().await {
            Err(error) if error.is_transient() && failing_since.get_or_insert_with(Instant::now).elapsed() < OUTAGE => {
                sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}
