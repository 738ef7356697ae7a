//! Works out which range of the log a request for events covers.

use std::collections::VecDeque;

use orch_model::Index;
use orch_model::archive::Catalog;
use orch_replica::History;
use orch_replica::history::HistoryError;

use super::filter::EventFilter;
use crate::error::{Error, Result};
use crate::http::Params;
use crate::{Api, limits};

/// The search for the last events looks at this many records first, and then at four times as many each time.
const FIRST_WINDOW: u64 = 64;

pub struct EventRange {
    /// The range starts just after this index.
    pub after: Index,
    /// The last index of the range, or `None` to follow the log.
    pub through: Option<Index>,
    /// Whether older matching events may have expired from the archive. The stream then starts with a line that says
    /// so.
    pub is_clipped: bool,
    /// Whether the request gave `from`. If so, a hole in the range is an error. Otherwise it is reported and skipped.
    pub has_explicit_start: bool,
}

impl EventRange {
    pub async fn resolve(api: &Api, params: &Params, filter: &EventFilter) -> Result<Self> {
        let from = params.number("from")?.map(Index).filter(|&from| from != Index::ZERO);
        let to = params.number("to")?.map(Index);
        let follow = params.flag_with_optional_value("follow")?;
        let in_range = |text: &str| text.parse().ok().filter(|count| (1..=limits::LAST_EVENTS).contains(count));
        let count = params.parse("last", "a number from 1 to 10000", in_range)?;
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Error::Invalid { name: "to", expected: "no less than `from`" });
        }

        let history = api.replica.history();
        let catalog = history.archive_status().await?.catalog;
        let log_end = history.last().await?;
        let origin = catalog.origin().index;
        if [from, to].into_iter().flatten().any(|index| Index::ZERO < index && index <= origin) {
            return Err(HistoryError::Gap { first: catalog.first() }.into());
        }
        let end = to.map_or(log_end, |to| to.min(log_end));
        let wants_events_before = |time| filter.since.is_none_or(|since| since <= time);
        let mut range = Self {
            after: from.map_or(origin, Index::previous).max(last_index_before_since(&catalog, filter)),
            through: if follow { to } else { Some(end) },
            is_clipped: from.is_none() && catalog.start.as_ref().is_some_and(|start| wants_events_before(start.time)),
            has_explicit_start: from.is_some(),
        };
        if let Some(count) = count
            && let Some(first) = api
                .past
                .with_search_permit(
                    params.client(),
                    find_start_of_last_events(history, filter, count, range.after, end),
                )
                .await?
        {
            range.after = first.previous();
            range.is_clipped = false;
        }
        Ok(range)
    }
}

/// The last index of the archive segments that are entirely older than the filter's `since`.
fn last_index_before_since(catalog: &Catalog, filter: &EventFilter) -> Index {
    let old = catalog.segments.iter().take_while(|segment| filter.since.is_some_and(|since| segment.until < since));
    old.last().map_or(Index::ZERO, |segment| segment.through.index)
}

/// Searches backwards from `through` to `floor` for the record that holds the first of the last `count` matching
/// events. Returns `None` if there are fewer.
async fn find_start_of_last_events(
    history: &History,
    filter: &EventFilter,
    mut count: usize,
    floor: Index,
    mut through: Index,
) -> Result<Option<Index>> {
    let mut window = FIRST_WINDOW;
    while through > floor {
        let after = Index(through.0.saturating_sub(window)).max(floor);
        let mut entries = history.read(after, through).selecting(filter.selection());
        // The index of each matching event in this window, of which only the last `count` are kept.
        let mut found = VecDeque::new();
        while let Some(delivery) = entries.next_skipping_holes(&mut Vec::new()).await? {
            for entry in &delivery.entries {
                found.extend(entry.events().filter(|event| filter.matches(entry, event)).map(|_| entry.index));
                found.drain(..found.len().saturating_sub(count));
            }
            tokio::task::yield_now().await;
        }
        count -= found.len();
        if count == 0 {
            return Ok(found.pop_front());
        }
        through = after;
        window = window.saturating_mul(4);
    }
    Ok(None)
}
