//! The log itself, through the archive and on into the present, as one line of JSON for each event.

mod extent;
mod filter;
mod span;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use orch_events::log::{Delivery, LogError, Outage};
use orch_events::{Actor, Entry, Event, Index, Subject, Timestamp};
use orch_projections::History;
use orch_projections::history::HistoryError;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

pub use self::extent::extent;
use self::filter::Filter;
use self::span::Span;
use crate::error::{Error, Result};
use crate::http::{Outlet, Params, StreamSlot, patiently};
use crate::{Api, limits};

/// A stream that is meant to end gives up when the log has delivered nothing for this long.
const STALL: Duration = Duration::from_secs(40);

pub async fn stream(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.without_at()?;
    let filter = Filter::new(&params)?;
    let limit = params.read("limit", "a number above 0", |text| text.parse().ok().filter(|&limit| limit > 0))?;
    let slot = StreamSlot::take(&api)?;
    let span = Span::find(&api, &params, &filter).await?;
    let tail = Tail { history: api.replica.history().clone(), filter, span, left: limit.unwrap_or(u64::MAX) };
    let last_line =
        |error: &Error| json!({"error": error.to_string(), "retry": error.status() == StatusCode::SERVICE_UNAVAILABLE});
    Ok(slot.feed(&api, "application/x-ndjson", last_line, |outlet| tail.write(outlet)))
}

struct Tail {
    history: History,
    filter: Filter,
    span: Span,
    /// How many more events are wanted.
    left: u64,
}

impl Tail {
    async fn write(mut self, outlet: Outlet) -> Result<()> {
        let Span { after, mut through, clipped, is_exact } = self.span;
        if clipped {
            let first = after.next();
            let gap = json!({"gap": HistoryError::Gap { first }.to_string(), "first": first});
            outlet.send(format!("{gap}\n").into()).await;
        }
        // An index that is still to come is waited for.
        let mut last = self.history.last().await?;
        let mut reached = after.min(last);
        let mut entries = self.history.follow(reached);
        while self.left > 0 {
            if self.filter.until.is_some_and(|until| until < Timestamp::now()) && through.is_none_or(|end| end > last) {
                // A read that was left waiting can hold what the next call needs.
                entries = self.history.follow(reached);
                last = self.history.last().await?;
                through = Some(through.map_or(last, |end| end.min(last)));
            }
            if through.is_some_and(|end| reached >= end) {
                break;
            }
            let is_due = through.is_some() && reached < last;
            match timeout(if is_due { STALL } else { limits::HEARTBEAT }, patiently(&mut entries)).await {
                Ok(Err(error @ HistoryError::Hole(hole))) if !is_exact || hole.last <= after => {
                    outlet
                        .send(format!("{}\n", json!({"gap": error.to_string(), "first": hole.last.next()})).into())
                        .await;
                    (reached, entries) = (hole.last, self.history.follow(hole.last));
                }
                Ok(delivery) => {
                    let Some(delivery) = delivery? else { break };
                    reached = delivery.cursor.index;
                    outlet.send(self.lines(&delivery, through).map_err(Error::bug)?).await;
                }
                Err(_) if is_due => return Err(HistoryError::Log(LogError::Unavailable(Outage::Timeout)).into()),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// A limit never cuts a record in two, so a client can always go on from the next index.
    fn lines(&mut self, delivery: &Delivery, through: Option<Index>) -> serde_json::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for entry in delivery.entries.iter().filter(|entry| entry.index > self.span.after) {
            if self.left == 0 || through.is_some_and(|end| entry.index > end) {
                break;
            }
            for event in entry.events().filter(|event| self.filter.passes(entry, event)) {
                serde_json::to_writer(&mut lines, &Line::new(entry, event)?)?;
                lines.push(b'\n');
                self.left = self.left.saturating_sub(1);
            }
        }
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
