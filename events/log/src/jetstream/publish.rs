//! Makes one attempt to append, and works out what the reply proves.

use std::time::Duration;

use async_nats::{HeaderMap, Request};
use orch_model::Index;
use orch_model::draft::Batch;
use serde::Deserialize;

use super::api::{Api, ApiError, RequestError, code};
use crate::{Appended, LogError, Outage};

pub const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";
const BATCH_ID: &str = "Nats-Batch-Id";
const BATCH_SEQUENCE: &str = "Nats-Batch-Sequence";
const BATCH_COMMIT: &str = "Nats-Batch-Commit";

/// The base timeout of an append. A batch also gets the time that it takes to send at `SLOWEST_BYTES_PER_SECOND`.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const SLOWEST_BYTES_PER_SECOND: f64 = 4e6;

/// An upper bound on the subject, headers and framing that NATS stores with a record.
const STORED_OVERHEAD: usize = 256;

/// A message's position in its atomic batch. A message outside any batch is both the first and the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchPosition {
    pub is_first: bool,
    pub is_last: bool,
}

impl BatchPosition {
    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is_unbatched = header(BATCH_ID).is_none();
        Self {
            is_first: is_unbatched || header(BATCH_SEQUENCE) == Some("1"),
            is_last: is_unbatched || header(BATCH_COMMIT).is_some(),
        }
    }
}

/// An upper bound on the space that the batch takes in a server's store.
pub fn stored_size(batch: &Batch) -> u64 {
    batch.records().iter().map(|record| (record.payload.len() + STORED_OVERHEAD) as u64).sum()
}

#[derive(Deserialize)]
struct Ack {
    seq: u64,
}

pub async fn append(api: &Api, batch: &Batch) -> Result<Appended, LogError> {
    match publish(api, batch).await {
        Ok(Ack { seq }) => {
            let first = seq.saturating_sub(batch.records().len() as u64 - 1);
            Ok(Appended::At { first: Index(first), last: Index(seq) })
        }
        Err(RequestError::Undelivered(outage)) => Err(LogError::Unavailable(outage)),
        Err(RequestError::Unanswered(outage)) => Err(LogError::Unanswered(outage)),
        Err(RequestError::Refused(refusal)) => classify_refusal(&refusal),
    }
}

/// Sends each record as one message. Only the last message asks for a reply. That message commits the batch, and is
/// refused if anything before it went wrong.
async fn publish(api: &Api, batch: &Batch) -> Result<Ack, RequestError> {
    let records = batch.records();
    let (last_record, leading) = records.split_last().expect("a batch is never empty");
    let bytes: usize = records.iter().map(|record| record.payload.len()).sum();
    let timeout = ACK_TIMEOUT + Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);

    // A single record is not sent as a batch, which would cost the server several more fsyncs. Each attempt has its own
    // batch id, so that what is left of an earlier attempt cannot mix with it.
    let id = (!leading.is_empty()).then(|| format!("{:032x}", rand::random::<u128>()));
    let headers = |position: usize| {
        let mut headers = HeaderMap::new();
        if position == 0 {
            headers.insert(EXPECTED, batch.expect().to_string());
        }
        if let Some(id) = &id {
            headers.insert(BATCH_ID, id.as_str());
            headers.insert(BATCH_SEQUENCE, (position + 1).to_string());
            if position == leading.len() {
                headers.insert(BATCH_COMMIT, "1");
            }
        }
        headers
    };

    let send_leading = async {
        for (position, record) in leading.iter().enumerate() {
            let subject = record.subject.to_string();
            let payload = record.payload.clone();
            let sent = api.connected()?.publish_with_headers(subject, headers(position), payload).await;
            sent.map_err(|error| RequestError::Undelivered(Outage::Other(error.to_string())))?;
        }
        Ok(())
    };
    tokio::time::timeout(timeout, send_leading).await.unwrap_or(Err(RequestError::Undelivered(Outage::Timeout)))?;
    let request = Request::new().headers(headers(leading.len())).payload(last_record.payload.clone());
    api.send(last_record.subject.to_string(), request, timeout).await
}

/// Classifies JetStream's error. An error proves that nothing was stored only if the server gives it before it
/// replicates the write, so any error that is not known to be of that kind leaves the outcome unknown.
fn classify_refusal(refusal: &ApiError) -> Result<Appended, LogError> {
    match refusal.err_code {
        code::WRONG_LAST_SEQUENCE => {
            let last = refusal.description.rsplit(' ').next().and_then(|last| last.parse().ok());
            Ok(Appended::Conflict { last: Index(last.unwrap_or(0)) })
        }
        code::WRITE_IN_FLIGHT
        | code::BATCH_INCOMPLETE
        | code::TOO_MANY_BATCHES
        | code::ACCOUNT_FULL
        | code::SERVER_FULL => Err(LogError::Unavailable(refusal.outage())),
        code::MESSAGE_TOO_LARGE | code::BATCH_TOO_LARGE | code::ATOMIC_DISABLED => Err(LogError::Unusable(format!(
            "NATS refused the write: {}; put the limits of the server and the stream back to their defaults",
            refusal.description
        ))),
        _ => Err(LogError::Unanswered(refusal.outage())),
    }
}
