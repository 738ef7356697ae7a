//! Reads the audit trail: every event of a record whose actor is a user, and every event on the audit subject.
//!
//! An entry has only an event's summary. Its data can hold what an auditor may not read, such as a job's environment.

mod filter;
mod search;

use std::cmp::Reverse;
use std::sync::Arc;

use axum::response::Response;
use orch_api_core::audit::Who;
use orch_model::audit::{Act, Occurrences};
use orch_model::{Event, Index, Name};
use orch_nomad::audit::{AuditEntry, AuditPage, WaitingEntries};
use orch_replica::history::{At, HistoryError};
use tokio::time::{Instant, sleep_until};

use self::filter::Filter;
use self::search::{Found, Position, Search};
use crate::access::{Need, arguments};
use crate::error::{Error, Result};
use crate::http::Read;
use crate::{Api, limits};

const DEFAULT_PAGE_ENTRIES: usize = 100;

/// One entry of the trail, in the log or waiting for it.
struct Item {
    /// This is `None` for an entry that waits.
    position: Option<Position>,
    who: Who,
    occurrences: Occurrences,
    event: Event,
}

pub async fn page(read: Read) -> Result<Response> {
    let Read { api, params, .. } = &read;
    params.refuse_unread_filter()?;
    let filter = Filter::new(params)?;
    let in_range = |text: &str| text.parse().ok().filter(|count| (1..=limits::AUDIT_PAGE_ENTRIES).contains(count));
    let limit = params.parse("per_page", "a number from 1 to 1000", in_range)?.unwrap_or(DEFAULT_PAGE_ENTRIES);
    let before = params.parse("next_token", "the NextToken of an earlier page", Position::parse)?;
    let opens_arguments = params.flag_with_optional_value("arguments")?;
    if opens_arguments {
        // This catches up first, because a revoked token must never get a secret.
        api.catch_up().await.map_err(Error::Unavailable)?;
        params.caller().reauthorize(api.replica.read().cluster.access(), orch_model::Timestamp::now())?;
        params.caller().require(Need::Management, None)?;
    }
    let at = params.at()?;
    let waiting = if before.is_none() && at.is_none() { flush(api, &filter).await } else { None };

    let search = async {
        let search = Search { history: api.replica.history(), filter: &filter, limit };
        let end = Position::after(last_index(api, at).await?);
        Ok(search.before(before.map_or(end, |before| before.min(end))).await?)
    };
    let Found { items, next, first_index, holes } = api.past.with_search_permit(params.client(), search).await?;
    let mut entries: Vec<_> = items.iter().map(Item::to_entry).collect();
    if opens_arguments {
        open_arguments(&read, &items, &mut entries).await?;
    }
    read.respond(&AuditPage { entries, next_token: next.map(|next| next.to_string()), first_index, holes, waiting })
}

async fn last_index(api: &Api, at: Option<At>) -> Result<Index, HistoryError> {
    let history = api.replica.history();
    let last = history.last().await?;
    match at {
        None => Ok(last),
        Some(At::Index(index)) if index > last => Err(HistoryError::Future { last }),
        Some(At::Index(index)) => Ok(index),
        Some(At::Time(time)) => history.index_at(time).await,
    }
}

/// Appends the repeats that this service has counted, so that the page's counts are exact. Returns the entries that
/// the log does not take.
async fn flush(api: &Api, filter: &Filter) -> Option<WaitingEntries> {
    if api.trail.backlog_len() == 0 {
        return None;
    }
    let reason = {
        // Flushes take turns and are spaced out, so that reading the trail cannot be used to fill the log.
        let mut earliest = api.next_flush.lock().await;
        if api.trail.backlog_len() == 0 {
            return None;
        }
        sleep_until(*earliest).await;
        let flushed = api.trail.flush().await;
        if flushed.is_ok() {
            *earliest = Instant::now() + limits::FLUSH_PAUSE;
        }
        flushed.err()?
    };
    let backlog = api.trail.backlog().await;
    let count = backlog.len();
    let items = backlog.into_iter().map(|(key, occurrences)| {
        let event = Event::Audited { act: Arc::clone(&key.act), occurrences };
        Item { position: None, who: key.who, occurrences, event }
    });
    let mut items: Vec<_> = items.filter(|item| filter.matches(&item.who, &item.event, item.occurrences)).collect();
    items.sort_by_key(|item| Reverse(item.occurrences.first));
    let entries = items.iter().take(limits::AUDIT_PAGE_ENTRIES).map(Item::to_entry).collect();
    (count > 0).then_some(WaitingEntries { count, reason, entries })
}

/// Adds its arguments to the entry of each command, and records that they were read.
async fn open_arguments(read: &Read, items: &[Item], entries: &mut [AuditEntry]) -> Result<()> {
    let mut acts = Vec::new();
    for (item, entry) in items.iter().zip(entries) {
        let (Event::AllocActionRequested { alloc, arguments: Some(sealed), .. }, Some(index)) =
            (&item.event, entry.index)
        else {
            continue;
        };
        match arguments::open(&read.api, *alloc, sealed).await {
            Ok(opened) => {
                entry.arguments = Some(opened);
                acts.push(Act::ArgumentsRead { alloc: *alloc, index });
            }
            Err(error) => entry.arguments_error = Some(error.to_string()),
        }
    }
    read.api.record(read.params.caller().who(), acts).await
}

impl Item {
    fn to_entry(&self) -> AuditEntry {
        let Self { position, who: Who { actor, sender }, occurrences, event } = self;
        AuditEntry {
            index: position.map(|position| position.index),
            time: occurrences.first,
            last_time: occurrences.last,
            count: occurrences.count,
            actor: actor.to_string(),
            accessor_id: sender.and_then(|sender| sender.accessor),
            address: sender.map(|sender| sender.address),
            kind: Name::new_static(kind(event)),
            summary: match event {
                Event::Audited { act, .. } => act.to_string(),
                event => event.to_string(),
            },
            arguments: None,
            arguments_error: None,
        }
    }
}

fn kind(event: &Event) -> &'static str {
    match event {
        Event::Audited { act, .. } => act.kind().into(),
        event => event.kind(),
    }
}
