//! What can be had from a log that has lost records, and whether it holds a given one.

use std::sync::Arc;

use orch_log::{Divergence, LogError};
use orch_model::recovery::{Hole, Recovery};
use orch_model::{AllocId, Cursor, Entry, Event, Index, NodeId, Subject};
use orch_state::{View, mentions};

use super::{Damages, History, HistoryError};

/// The state that the records which are left add up to.
#[derive(Debug)]
pub struct Salvage {
    pub view: View,
    /// With the holes in the log itself.
    pub damages: Damages,
}

impl Salvage {
    /// Whether the services that are running may hold another state than a new one would fold.
    pub fn is_tainted(&self) -> bool {
        self.damages.holes.iter().any(Hole::taints_state)
    }

    /// The event that accepts every loss. `recovery` says the rest.
    pub fn accept(&self, recovery: Recovery) -> Event {
        let open = self.damages.holes.iter().filter(|hole| !hole.accepted);
        let holes = open.map(|&hole| Hole { accepted: true, ..hole }).collect();
        let cluster = &self.view.cluster;
        let jobless = cluster.allocs(..).filter(|alloc| alloc.is_live() && cluster.definition_of(alloc).is_none());
        // An alloc that was told to stop is still to stop.
        let dropped = jobless.filter(|alloc| alloc.stop.is_none() && self.is_tainted()).map(|it| it.id()).collect();
        Event::LogRecovered(Arc::new(Recovery { holes, dropped, ..recovery }))
    }
}

impl History {
    /// Folds to where the log ends now, past every hole.
    pub async fn salvage(&self) -> Result<Salvage, HistoryError> {
        let (mut damages, cut) = (self.damages().await?, self.archive_status().await?.catalog.cut().index);
        let mut view = View::from(self.fold_to::<View>(cut).await?);
        let mut entries = self.read(cut, self.last().await?);
        while let Some(delivery) = entries.next_across(&mut damages.holes).await? {
            let fold = move || {
                view.advance(&delivery);
                view
            };
            view = self.archive().work(fold).await;
        }
        Ok(Salvage { view, damages })
    }

    /// Fails with [`LogError::Diverged`] if the history has ended before `cursor`, or has another record there. It
    /// also fails while the archive is ahead of the log.
    pub async fn check_holds(&self, cursor: Cursor) -> Result<(), HistoryError> {
        if let Ok(Some(cut)) = self.ahead().await {
            return Err(LogError::from(Divergence::Archived { cut: cut.index }).into());
        }
        let reason = match self.look_at(cursor.index).await? {
            Found::Beyond(last) => Divergence::Rewound { cursor: cursor.index, last },
            Found::Entry(entry) if cursor.record.is_some() && entry.as_ref().map(Entry::cursor) != Some(cursor) => {
                Divergence::Record { index: cursor.index }
            }
            _ => return Ok(()),
        };
        Err(LogError::from(reason).into())
    }

    /// Whether the record at `index` told `node` of `alloc`. A log that has come a whole retention past it has not been
    /// rewound to before it.
    pub async fn has_ordered(&self, node: NodeId, alloc: AllocId, index: Index) -> Result<bool, HistoryError> {
        Ok(match self.look_at(index).await? {
            Found::Entry(entry) => entry.is_some_and(|entry| {
                entry.subject == Subject::Assign(node)
                    && entry.events().flat_map(mentions::allocs).any(|it| it == alloc)
            }),
            Found::Expired => true,
            Found::Beyond(_) | Found::Lost => false,
        })
    }

    async fn look_at(&self, index: Index) -> Result<Found, HistoryError> {
        let last = self.last().await?;
        if index > last {
            return Ok(Found::Beyond(last));
        }
        match self.read(index.previous(), index).next().await {
            Ok(delivery) => Ok(Found::Entry(delivery.and_then(|mut delivery| delivery.entries.pop()))),
            Err(HistoryError::Gap { .. }) => Ok(Found::Expired),
            Err(HistoryError::Hole(_)) => Ok(Found::Lost),
            Err(error) => Err(error),
        }
    }
}

/// What the history has at one index.
enum Found {
    /// `None` for a message that is no record.
    Entry(Option<Entry>),
    /// The log ends before it, at this index.
    Beyond(Index),
    Expired,
    Lost,
}
