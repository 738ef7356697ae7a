//! Which part of history a request for events covers.

use std::collections::VecDeque;

use orch_model::Index;
use orch_model::archive::Catalog;
use orch_replica::History;
use orch_replica::history::HistoryError;

use super::filter::Filter;
use crate::error::{Error, Result};
use crate::http::Params;
use crate::{Api, limits};

/// The search for the last events looks at this many records first, and then at four times as many each time.
const FIRST_WINDOW: u64 = 64;

pub struct Span {
    pub after: Index,
    /// `None` to follow the log.
    pub through: Option<Index>,
    /// Whether events that were asked for may have come before `after`, and are past the retention.
    pub clipped: bool,
    /// Whether the request names its first index, so that a hole fails it. Any other is told of a hole, and goes on.
    pub is_exact: bool,
}

impl Span {
    pub async fn find(api: &Api, params: &Params, filter: &Filter) -> Result<Self> {
        let from = params.number("from")?.map(Index).filter(|&from| from != Index::ZERO);
        let (to, follow) = (params.number("to")?.map(Index), params.switch("follow")?);
        let in_range = |text: &str| text.parse().ok().filter(|count| (1..=limits::LAST_EVENTS).contains(count));
        let count = params.read("last", "a number from 1 to 10000", in_range)?;
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Error::Invalid { name: "to", expected: "no less than `from`" });
        }

        let history = api.replica.history();
        let (catalog, last) = (history.archive_status().await?.catalog, history.last().await?);
        let origin = catalog.origin().index;
        if [from, to].into_iter().flatten().any(|index| Index::ZERO < index && index <= origin) {
            return Err(HistoryError::Gap { first: catalog.first() }.into());
        }
        let end = to.map_or(last, |to| to.min(last));
        let dropped_matter = |until| filter.since.is_none_or(|since| since <= until);
        let mut span = Self {
            after: from.map_or(origin, Index::previous).max(too_old(&catalog, filter)),
            through: if follow { to } else { Some(end) },
            clipped: from.is_none() && catalog.start.as_ref().is_some_and(|start| dropped_matter(start.time)),
            is_exact: from.is_some(),
        };
        if let Some(count) = count
            && let Some(first) =
                api.past.search(params.client(), start_of_last(history, filter, count, span.after, end)).await?
        {
            (span.after, span.clipped) = (first.previous(), false);
        }
        Ok(span)
    }
}

/// The end of the segments that hold nothing as late as the filter wants.
fn too_old(catalog: &Catalog, filter: &Filter) -> Index {
    let old = catalog.segments.iter().take_while(|segment| filter.since.is_some_and(|since| segment.until < since));
    old.last().map_or(Index::ZERO, |segment| segment.through.index)
}

/// The record that holds the first of the last `count` events, or `None` when the span has fewer.
async fn start_of_last(
    history: &History,
    filter: &Filter,
    mut count: usize,
    floor: Index,
    mut through: Index,
) -> Result<Option<Index>> {
    let mut window = FIRST_WINDOW;
    while through > floor {
        let after = Index(through.0.saturating_sub(window)).max(floor);
        let (mut entries, mut found) = (history.read(after, through), VecDeque::new());
        while let Some(delivery) = entries.next_across(&mut Vec::new()).await? {
            for entry in &delivery.entries {
                found.extend(entry.events().filter(|event| filter.passes(entry, event)).map(|_| entry.index));
                found.drain(..found.len().saturating_sub(count));
            }
            tokio::task::yield_now().await;
        }
        count -= found.len();
        if count == 0 {
            return Ok(found.pop_front());
        }
        (through, window) = (after, window.saturating_mul(4));
    }
    Ok(None)
}
