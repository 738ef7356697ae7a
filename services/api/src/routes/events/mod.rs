//! Streams the events of the log, from the archive through to new records, as one line of JSON each.

mod extent;
mod filter;
mod range;
mod reader;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use orch_model::{Entry, Event, Index, Name, Timestamp};
use orch_nomad::event::{ErrorLine, EventLine, GapLine};
use orch_replica::History;
use orch_replica::history::HistoryError;
use serde_json::{Value, json};

pub use self::extent::extent;
use self::filter::EventFilter;
use self::range::EventRange;
pub use self::reader::SharedLogTail;
use self::reader::{Batch, Reader};
use crate::error::{Error, Result};
use crate::http::{Params, StreamPermit, StreamSender};
use crate::{Api, limits};

pub async fn stream(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let filter = EventFilter::new(&params)?;
    let limit = params.parse("limit", "a number above 0", |text| text.parse().ok().filter(|&limit| limit > 0))?;
    let slot = StreamPermit::take(&api, &params)?;
    let range = EventRange::resolve(&api, &params, &filter).await?;
    let follows = params.flag_with_optional_value("follow")?;
    let reader = Reader::new(Arc::clone(&api), params.client(), follows, filter.selection());
    let stream = EventStream {
        history: api.replica.history().clone(),
        filter,
        range,
        remaining: limit.unwrap_or(u64::MAX),
        sent_through: Index::ZERO,
        events_seen_in_next: 0,
    };
    let last_line = |error: &Error| {
        json!(ErrorLine { error: error.to_string(), retry: error.status() == StatusCode::SERVICE_UNAVAILABLE })
    };
    Ok(slot.feed(&api, "application/x-ndjson", last_line, |sender| stream.write(reader, sender)))
}

struct EventStream {
    history: History,
    filter: EventFilter,
    range: EventRange,
    /// How many more events the request's `limit` allows.
    remaining: u64,
    /// Every record up to this index has been sent.
    sent_through: Index,
    /// How many events of the record after `sent_through` have been sent or filtered out.
    events_seen_in_next: usize,
}

impl EventStream {
    async fn write(mut self, mut reader: Reader, sender: StreamSender) -> Result<()> {
        let EventRange { after, mut through, is_clipped, has_explicit_start } = self.range;
        if is_clipped {
            let first = after.next();
            sender.send(gap_line(&HistoryError::Gap { first }, first)).await;
        }
        // If the range starts beyond the log's end, the stream reads from the end and skips records until the start.
        let mut log_end = self.history.last().await?;
        self.sent_through = after.min(log_end);
        while self.wants_more() {
            // Once the time `until` has passed, no new record can match, so the stream ends at the log's current end.
            let is_past_until = self.filter.until.is_some_and(|until| until < Timestamp::now());
            if is_past_until && through.is_none_or(|end| end > log_end) {
                log_end = self.history.last().await?;
                through = Some(through.map_or(log_end, |end| end.min(log_end)));
            }
            if through.is_some_and(|end| self.sent_through >= end) {
                break;
            }
            reader.wait_for_client(&sender).await;
            let expects_records = through.is_some() && self.sent_through < log_end;
            let lines = match reader.next_batch(self.sent_through, expects_records).await {
                Err(error @ HistoryError::Hole(hole)) if !has_explicit_start || hole.last <= after => {
                    self.sent_through = hole.last;
                    self.events_seen_in_next = 0;
                    gap_line(&error, hole.last.next())
                }
                Err(error) => return Err(error.into()),
                Ok(Some(batch)) => self.encode_chunk(&batch, through).map_err(Error::bug)?,
                Ok(None) => Vec::new(),
            };
            sender.send(lines).await;
        }
        Ok(())
    }

    /// Whether the stream has more to send. It always finishes its current record, even past the `limit`, so that a
    /// client can resume from the next index.
    fn wants_more(&self) -> bool {
        self.remaining > 0 || self.events_seen_in_next > 0
    }

    /// Encodes as much of the batch as fits in one chunk of the response, which can end inside a record.
    fn encode_chunk(&mut self, batch: &Batch, through: Option<Index>) -> serde_json::Result<Vec<u8>> {
        let mut lines = Vec::new();
        let after = self.range.after;
        for entry in batch.entries.iter().filter(|entry| entry.index > after) {
            if !self.wants_more() || through.is_some_and(|end| entry.index > end) {
                break;
            }
            self.sent_through = entry.index.previous();
            for event in entry.events().skip(self.events_seen_in_next) {
                if lines.len() >= limits::CHUNK_BYTES {
                    return Ok(lines);
                }
                self.events_seen_in_next += 1;
                if self.filter.matches(entry, event) {
                    serde_json::to_writer(&mut lines, &event_line(entry, event)?)?;
                    lines.push(b'\n');
                    self.remaining = self.remaining.saturating_sub(1);
                }
            }
            self.events_seen_in_next = 0;
        }
        self.sent_through = batch.through;
        Ok(lines)
    }
}

/// Encodes the line that tells the client that some records are missing, and that the stream continues at `first`.
fn gap_line(cause: &HistoryError, first: Index) -> Vec<u8> {
    format!("{}\n", json!(GapLine { first, gap: cause.to_string() })).into()
}

fn event_line(entry: &Entry, event: &Event) -> serde_json::Result<EventLine> {
    // An event is serialised as `{TYPE: FIELDS}`.
    let data = serde_json::to_value(event)?.get_mut(event.kind()).map(Value::take).unwrap_or_default();
    Ok(EventLine {
        index: entry.index,
        kind: Name::new_static(event.kind()),
        time: entry.record.time,
        actor: entry.record.actor.clone().into(),
        subject: entry.subject,
        cause: entry.record.cause,
        summary: event.to_string(),
        data,
    })
}
