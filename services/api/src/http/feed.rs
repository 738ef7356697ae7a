//! Long responses of newline-delimited JSON. One future writes the lines, and heartbeats are sent while it is idle.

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

use super::StreamPermit;
use crate::error::{Error, Result};
use crate::peer::Client;
use crate::{Api, limits};

const HEARTBEAT: Bytes = Bytes::from_static(b"{}\n");

/// How long reads of the log or the archive are retried during an outage, and the pause between attempts.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How long a stream may hold a permit while it waits for its client: normally, and if other streams need the permit.
const SLOW_CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const CONTENDED_SLOW_CLIENT_TIMEOUT: Duration = Duration::from_millis(50);

/// The writer's end of the response. It buffers one chunk, so the writer goes no faster than the client reads.
pub struct StreamSender(mpsc::Sender<Bytes>);

impl StreamSender {
    pub async fn send(&self, lines: Vec<u8>) {
        if !lines.is_empty() {
            // Sending fails only if the client has gone, and then the writer is about to be dropped.
            drop(self.0.send(lines.into()).await);
        }
        // With a long log and a fast client or a selective filter, the writer would otherwise never yield.
        tokio::task::yield_now().await;
    }

    /// Drops `lines` unless the client is ready for them.
    pub fn try_send(&self, lines: Vec<u8>) {
        drop(self.0.try_send(lines.into()));
    }

    /// Waits until the next chunk can be sent at once.
    pub async fn ready(&self) {
        drop(self.0.reserve().await);
    }
}

impl StreamPermit {
    /// Streams what `write` sends, until it returns, the client leaves or the service stops. On an error, the response
    /// ends with the line that `last_line` makes of it.
    pub fn feed<F: Future<Output = Result<()>> + Send + 'static>(
        self,
        api: &Api,
        content_type: &'static str,
        last_line: fn(&Error) -> Value,
        write: impl FnOnce(StreamSender) -> F,
    ) -> Response {
        let (sender, chunks) = mpsc::channel(1);
        let writing = write(StreamSender(sender.clone()));
        let shutdown = api.shutdown.clone();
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
        self.respond(content_type, chunks)
    }
}

/// Resolves when a stream that holds one of `permits` has waited too long for its client. The stream must then release
/// its permit, and drop the records that it has read ahead.
pub async fn client_too_slow(permits: &FairSemaphore<Client>) {
    let began = Instant::now();
    loop {
        sleep(CONTENDED_SLOW_CLIENT_TIMEOUT).await;
        if permits.is_contended() || began.elapsed() >= SLOW_CLIENT_TIMEOUT {
            return;
        }
    }
}

/// Returns the next records, and retries during a short outage.
pub async fn next_with_retries(entries: &mut Entries) -> Result<Option<Delivery>, HistoryError> {
    let mut failing_since = None;
    loop {
        match entries.next().await {
            Err(error)
                if error.is_transient()
                    && failing_since.get_or_insert_with(Instant::now).elapsed() < OUTAGE_TIMEOUT =>
            {
                sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}
