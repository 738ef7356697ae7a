//! The log itself, through the archive and on into the present, as one line of JSON for each event.

mod extent;
mod filter;
mod reader;
mod span;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use orch_model::{Actor, Entry, Event, Index, Subject, Timestamp};
use orch_replica::History;
use orch_replica::history::HistoryError;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::extent::extent;
use self::filter::Filter;
pub use self::reader::Newest;
use self::reader::{Batch, Reader};
use self::span::Span;
use crate::error::{Error, Result};
use crate::http::{Outlet, Params, StreamSlot};
use crate::{Api, limits};

pub async fn stream(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.without_at()?;
    let filter = Filter::new(&params)?;
    let limit = params.read("limit", "a number above 0", |text| text.parse().ok().filter(|&limit| limit > 0))?;
    let slot = StreamSlot::take(&api, &params)?;
    let span = Span::find(&api, &params, &filter).await?;
    let reader = Reader::new(Arc::clone(&api), params.client(), params.switch("follow")?);
    let (history, left) = (api.replica.history().clone(), limit.unwrap_or(u64::MAX));
    let tail = Tail { history, filter, span, left, reached: Index::ZERO, begun: 0 };
    let last_line =
        |error: &Error| json!({"error": error.to_string(), "retry": error.status() == StatusCode::SERVICE_UNAVAILABLE});
    Ok(slot.feed(&api, "application/x-ndjson", last_line, |outlet| tail.write(reader, outlet)))
}

struct Tail {
    history: History,
    filter: Filter,
    span: Span,
    /// How many more events are wanted.
    left: u64,
    /// All records up to here have been sent, and so many events of the next one looked at.
    reached: Index,
    begun: usize,
}

impl Tail {
    async fn write(mut self, mut reader: Reader, outlet: Outlet) -> Result<()> {
        let Span { after, mut through, clipped, is_exact } = self.span;
        if clipped {
            let first = after.next();
            let gap = json!({"gap": HistoryError::Gap { first }.to_string(), "first": first});
            outlet.send(format!("{gap}\n").into()).await;
        }
        // An index that is still to come is waited for.
        let mut last = self.history.last().await?;
        self.reached = after.min(last);
        while self.wants_more() {
            if self.filter.until.is_some_and(|until| until < Timestamp::now()) && through.is_none_or(|end| end > last) {
                last = self.history.last().await?;
                through = Some(through.map_or(last, |end| end.min(last)));
            }
            if through.is_some_and(|end| self.reached >= end) {
                break;
            }
            reader.await_client(&outlet).await;
            let lines = match reader.next(self.reached, through.is_some() && self.reached < last).await {
                Err(error @ HistoryError::Hole(hole)) if !is_exact || hole.last <= after => {
                    (self.reached, self.begun) = (hole.last, 0);
                    format!("{}\n", json!({"gap": error.to_string(), "first": hole.last.next()})).into()
                }
                batch => batch?.map_or(Ok(Vec::new()), |batch| self.lines(&batch, through)).map_err(Error::bug)?,
            };
            outlet.send(lines).await;
        }
        Ok(())
    }

    /// A limit never cuts a record in two, so a client can always go on from the next index.
    fn wants_more(&self) -> bool {
        self.left > 0 || self.begun > 0
    }

    /// As much of the batch as makes one piece, which can end inside a record.
    fn lines(&mut self, batch: &Batch, through: Option<Index>) -> serde_json::Result<Vec<u8>> {
        let (mut lines, after) = (Vec::new(), self.span.after);
        for entry in batch.entries.iter().filter(|entry| entry.index > after) {
            if !self.wants_more() || through.is_some_and(|end| entry.index > end) {
                break;
            }
            self.reached = entry.index.previous();
            for event in entry.events().skip(self.begun) {
                if lines.len() >= limits::PIECE_BYTES {
                    return Ok(lines);
                }
                self.begun += 1;
                if self.filter.passes(entry, event) {
                    serde_json::to_writer(&mut lines, &Line::new(entry, event)?)?;
                    lines.push(b'\n');
                    self.left = self.left.saturating_sub(1);
                }
            }
            self.begun = 0;
        }
        self.reached = batch.through;
        Ok(lines)
    }
}

#[derive(Serialize)]
struct Line<'a> {
    index: Index,
    #[serde(rename = "type")]
    kind: &'static str,
    time: Timestamp,
    actor: &'a Actor,
    subject: Subject,
    cause: Option<Index>,
    summary: String,
    data: Value,
}

impl<'a> Line<'a> {
    fn new(entry: &'a Entry, event: &Event) -> serde_json::Result<Self> {
        let Entry { index, subject, ref record, .. } = *entry;
        let (kind, summary) = (event.kind(), event.to_string());
        // An event is serialised as `{kind: fields}`.
        let data = serde_json::to_value(event)?.get_mut(kind).map(Value::take).unwrap_or_default();
        Ok(Self { index, kind, time: record.time, actor: &record.actor, subject, cause: record.cause, summary, data })
    }
}
