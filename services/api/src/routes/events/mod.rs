//! The log itself, as one line of JSON for each event.

mod filter;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use orch_events::log::{Cursor, Delivery, Extent, LogError, Reader, Scope};
use orch_events::{Actor, Entry, Event, Index, Subject, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use self::filter::Filter;
use crate::error::{Error, Lag, Result};
use crate::http::{Params, StreamSlot};
use crate::{Api, limits};

/// A stream that is meant to end gives up when the log has delivered nothing for this long.
const STALL: Duration = Duration::from_secs(30);

pub async fn stream(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response> {
    let params = Params::new(&uri, &api.config)?.without_at()?;
    let (filter, follow) = (Filter::new(&params)?, params.switch("follow")?);
    let from = params.number("from")?.map(Index).filter(|&from| from != Index::ZERO);
    let slot = StreamSlot::take(&api)?;

    let unavailable = |error| Error::Unavailable(Lag::Log(error));
    let extent = api.replica.log().extent().await.map_err(unavailable)?;
    let (cursor, reader) = open(&api, from, extent).await.map_err(unavailable)?;
    let end = (!follow).then_some(extent.last);
    let feed = Feed { api, reader, filter, from: from.unwrap_or_default(), end, cursor, heard: Instant::now() };
    let chunks = stream::unfold(Some(feed), async |feed| {
        let mut feed = feed?;
        Some(match feed.next().await.transpose()? {
            Ok(lines) => (Ok(lines), Some(feed)),
            Err(error) => (Ok(format!("{}\n", json!({"error": error})).into()), None),
        })
    });
    Ok(slot.respond("application/x-ndjson", chunks))
}

/// Where entries come from: a reader that starts no later than `from`, and the index that it starts after.
async fn open(api: &Api, from: Option<Index>, extent: Extent) -> Result<(Index, Box<dyn Reader>), LogError> {
    let index = Index(from.unwrap_or(extent.first).0.saturating_sub(1)).min(extent.last);
    Ok((index, api.replica.log().read(Cursor { index, record: None }, Scope::All).await?))
}

struct Feed {
    api: Arc<Api>,
    reader: Box<dyn Reader>,
    filter: Filter,
    from: Index,
    /// The last index to send, or `None` to follow the log.
    end: Option<Index>,
    cursor: Index,
    /// When the log last delivered.
    heard: Instant,
}

impl Feed {
    /// The next lines or a heartbeat, `None` at the end, or the text of the last line.
    async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let heartbeat = Instant::now() + limits::HEARTBEAT;
        while self.end.is_none_or(|end| self.cursor < end) {
            let next = timeout_at(heartbeat, self.api.shutdown.run_until_cancelled(self.reader.next())).await;
            match next {
                Ok(Some(delivery)) => {
                    let delivery = delivery.map_err(|error| error.to_string())?;
                    (self.cursor, self.heard) = (delivery.cursor.index, Instant::now());
                    let lines = self.lines(&delivery).map_err(|error| Error::bug(error).to_string())?;
                    if !lines.is_empty() {
                        return Ok(Some(lines.into()));
                    }
                    // A filter can pass over a long log whose reader never has to wait.
                    tokio::task::yield_now().await;
                }
                Ok(None) => return Err(Error::ShuttingDown.to_string()),
                Err(_) if self.end.is_some() && self.heard.elapsed() >= STALL => {
                    return Err(format!("the log stopped answering; ask again from index {}", self.cursor.next()));
                }
                Err(_) => {}
            }
            if Instant::now() >= heartbeat {
                return Ok(Some(Bytes::from_static(b"{}\n")));
            }
        }
        Ok(None)
    }

    fn lines(&self, delivery: &Delivery) -> serde_json::Result<Vec<u8>> {
        let asked_for = |entry: &&Entry| entry.index >= self.from && self.end.is_none_or(|end| entry.index <= end);
        let mut lines = Vec::new();
        for entry in delivery.entries.iter().filter(asked_for) {
            for event in entry.events().filter(|event| self.filter.passes(entry, event)) {
                serde_json::to_writer(&mut lines, &Line::new(entry, event)?)?;
                lines.push(b'\n');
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
        let Entry { index, subject, ref record } = *entry;
        let (kind, summary) = (event.kind(), event.to_string());
        // An event is serialised as `{kind: fields}`.
        let data = serde_json::to_value(event)?.get_mut(kind).map(Value::take).unwrap_or_default();
        Ok(Self { index, kind, time: record.time, actor: &record.actor, subject, cause: record.cause, summary, data })
    }
}
