//! Creates a stream that continues a backup.
//!
//! The stream is created with a "restoring" flag in its metadata, and no service opens it until the last step removes
//! that flag. So a restore that stops half way leaves nothing that reads as a log, and the next restore may replace
//! what it left.

use orch_model::draft::Batch;
use orch_model::{Epoch, Index};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{REQUEST_TIMEOUT, RequestError, code};
use super::connection::{Backoff, Connection, WarningThrottle};
use super::stream::Stream;
use super::{STREAM, publish, settings};
use crate::{Appended, LogError};

/// A new stream first has to elect its leader. With the backoff between them, these tries take about a minute.
const TRIES: usize = 80;

/// An empty stream that a restore has created. No service opens it until [`complete`](Self::complete) has appended its
/// first record.
pub struct Reserved {
    stream: Stream,
    replicas: usize,
    first: Index,
}

impl Reserved {
    pub(super) async fn new(connection: &Connection, epoch: Epoch, first: Index) -> Result<Self, LogError> {
        let replicas = with_retries(async || connection.plan_new_log().await).await?;
        let reserved = Self { stream: Stream::new(connection.api.clone(), epoch), replicas, first };
        with_retries(async || reserved.create_stream().await).await?;
        Ok(reserved)
    }

    /// Creates the stream, in place of an empty or half-restored one.
    async fn create_stream(&self) -> Result<(), LogError> {
        match self.stream.api.stream_info().await {
            Ok(info) if info.config.epoch()? == self.stream.epoch => return Ok(()),
            Ok(info) if info.config.is_restoring() || info.extent().last == Index::ZERO => {
                self.change("DELETE", &json!({})).await?;
            }
            Ok(info) => return Err(LogError::Occupied { last: info.extent().last }),
            Err(RequestError::Refused(refusal)) if refusal.err_code == code::NO_STREAM => {}
            Err(failure) => return Err(failure.into()),
        }
        self.change("CREATE", &self.settings(true)).await
    }

    /// Appends the log's first record, and opens the log to services.
    pub async fn complete(self, first_record: &Batch) -> Result<(), LogError> {
        with_retries(async || {
            self.stream.extent().await.map_err(|error| self.stream.outage_if_server_may_be_stale(error))?;
            // A conflict is ignored: either an earlier try landed, or the check below fails.
            let _: Appended = publish::append(&self.stream.api, first_record).await?;
            let found = self.stream.api.message(json!({ "seq": self.first })).await?;
            if found.and_then(|found| found.cursor(self.stream.epoch).record) != Some(first_record.id()) {
                return Err(LogError::Unusable(format!(
                    "something else wrote to the stream {STREAM} during the restore; stop it, and restore again"
                )));
            }
            self.change("UPDATE", &self.settings(false)).await
        })
        .await
    }

    fn settings(&self, restoring: bool) -> Value {
        settings::restored_stream(self.stream.epoch, self.replicas, self.first, restoring)
    }

    async fn change(&self, verb: &str, body: &Value) -> Result<(), LogError> {
        match self.stream.api.call(&format!("STREAM.{verb}.{STREAM}"), body, REQUEST_TIMEOUT).await {
            Ok(IgnoredAny) => Ok(()),
            Err(RequestError::Refused(refusal)) if refusal.code != 503 => Err(LogError::Unusable(format!(
                "NATS refused to {} the stream {STREAM}: {}",
                verb.to_lowercase(),
                refusal.description
            ))),
            Err(failure) => Err(failure.into()),
        }
    }
}

async fn with_retries<T>(mut attempt: impl AsyncFnMut() -> Result<T, LogError>) -> Result<T, LogError> {
    let mut backoff = Backoff::new(WarningThrottle::default());
    for _ in 1..TRIES {
        match attempt().await {
            Err(error) if error.is_transient() => backoff.pause(format!("waiting for NATS: {error}")).await,
            result => return result,
        }
    }
    attempt().await
}
