//! Searches the history backwards for one page of the audit trail, in bounded memory and time.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use orch_api_core::audit::Who;
use orch_model::audit::Occurrences;
use orch_model::recovery::Hole;
use orch_model::{Entry, Event, Index};
use orch_replica::History;
use orch_replica::history::HistoryError;
use orch_state::mentions::is_in_audit_trail;
use tokio::time::Instant;

use super::{Filter, Item};

/// The search looks at this many records first, and then at four times as many each time, up to `LARGEST_WINDOW`.
const FIRST_WINDOW: u64 = 1_024;
const LARGEST_WINDOW: u64 = 65_536;

/// After this long, a page ends where the search has got to.
const PAGE_TIME: Duration = Duration::from_secs(5);

/// The place of an event: its record's index, and its number in that record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub index: Index,
    event: usize,
}

impl Position {
    /// The first position after the record at `index`.
    pub fn after(index: Index) -> Self {
        Self { index: index.next(), event: 0 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (index, event) = text.split_once('.')?;
        Some(Self { index: Index(index.parse().ok()?), event: event.parse().ok()? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.event)
    }
}

pub struct Search<'a> {
    pub history: &'a History,
    pub filter: &'a Filter,
    pub limit: usize,
}

pub struct Found {
    /// The entries, newest first.
    pub items: Vec<Item>,
    /// The position before which the next page lies.
    pub next: Option<Position>,
    pub first_index: Index,
    pub holes: Vec<Hole>,
}

impl Search<'_> {
    /// Finds the last entries before `end`, which must not lie beyond the history.
    pub async fn before(&self, end: Position) -> Result<Found, HistoryError> {
        let deadline = Instant::now() + PAGE_TIME;
        let catalog = self.history.archive_status().await?.catalog;
        let too_old =
            catalog.segments.iter().take_while(|old| self.filter.since.is_some_and(|since| old.until < since));
        let floor = too_old.last().map_or(catalog.origin().index, |segment| segment.through.index);

        let mut found = Found { items: Vec::new(), next: None, first_index: catalog.first(), holes: Vec::new() };
        let mut through = if end.event == 0 { Index(end.index.0.saturating_sub(1)) } else { end.index };
        let mut window = FIRST_WINDOW;
        while through > floor && found.next.is_none() {
            let after = Index(through.0.saturating_sub(window)).max(floor);
            // One more than the limit is looked for, to learn whether there is a next page.
            let wanted = self.limit + 1 - found.items.len();
            let mut latest = VecDeque::new();
            let mut entries = self.history.read(after, through).selecting(Some(self.filter.selection()));
            while let Some(delivery) = entries.next_skipping_holes(&mut found.holes).await? {
                for entry in delivery.entries.iter().filter(|entry| is_in_audit_trail(entry)) {
                    latest.extend(self.items_of(entry).filter(|item| item.position < Some(end)));
                    latest.drain(..latest.len().saturating_sub(wanted));
                }
                tokio::task::yield_now().await;
            }
            found.items.extend(latest.into_iter().rev());
            if found.items.len() > self.limit {
                found.items.truncate(self.limit);
                found.next = found.items.last().and_then(|item| item.position);
            } else if after > floor && Instant::now() >= deadline {
                found.next = Some(Position::after(after));
            }
            through = after;
            window = LARGEST_WINDOW.min(4 * window);
        }
        Ok(found)
    }

    fn items_of(&self, entry: &Entry) -> impl Iterator<Item = Item> {
        let who = Who { actor: entry.record.actor.clone(), sender: entry.record.sender };
        entry.events().enumerate().filter_map(move |(number, event)| {
            let occurrences = match event {
                Event::Audited { occurrences, .. } => *occurrences,
                _ => Occurrences::once(entry.record.time),
            };
            self.filter.matches(&who, event, occurrences).then(|| Item {
                position: Some(Position { index: entry.index, event: number }),
                who: who.clone(),
                occurrences,
                event: event.clone(),
            })
        })
    }
}
