//! Salvages the state from a log that has lost records, and checks whether the history still holds a given record.

use std::sync::Arc;

use orch_log::{Divergence, LogError};
use orch_model::recovery::{Hole, Recovery};
use orch_model::{AllocId, Cursor, Entry, Event, Index, NodeId, Subject};
use orch_state::{View, mentions};

use super::{At, Damages, History, HistoryError};

/// The state that the remaining records fold to.
#[derive(Debug)]
pub struct Salvage {
    pub view: View,
    /// What is lost, including the holes in the log itself.
    pub damages: Damages,
}

impl Salvage {
    /// Whether an unaccepted hole has cost the state something. Running services, which read the lost records, may then
    /// hold a different state from the one that a new service would fold.
    pub fn is_tainted(&self) -> bool {
        self.damages.holes.iter().any(Hole::taints_state)
    }

    /// The event that accepts every loss. Its other fields come from `recovery`.
    pub fn accept(&self, recovery: Recovery) -> Event {
        let open = self.damages.holes.iter().filter(|hole| !hole.accepted);
        let holes = open.map(|&hole| Hole { accepted: true, ..hole }).collect();
        let cluster = &self.view.cluster;
        let jobless = cluster.allocs(..).filter(|alloc| alloc.is_live() && cluster.definition_of(alloc).is_none());
        // A live alloc whose job was lost is dropped from the state, so that it runs on as a stray. An alloc that was
        // told to stop is kept, so that it still stops.
        let dropped =
            jobless.filter(|alloc| alloc.stop.is_none() && self.is_tainted()).map(|alloc| alloc.id()).collect();
        Event::LogRecovered(Arc::new(Recovery { holes, dropped, ..recovery }))
    }
}

impl History {
    /// Folds up to the log's current end, and skips every hole.
    pub async fn salvage(&self) -> Result<Salvage, HistoryError> {
        let mut damages = self.damages().await?;
        let cut = self.archive_status().await?.catalog.cut().index;
        let mut view = self.view_at(At::Index(cut)).await?;
        let mut entries = self.read(cut, self.last().await?);
        while let Some(delivery) = entries.next_skipping_holes(&mut damages.holes).await? {
            let fold = move || {
                view.advance(&delivery);
                view
            };
            view = self.archive().work(fold).await;
        }
        Ok(Salvage { view, damages })
    }

    /// Fails with [`LogError::Diverged`] if the history has ended before `cursor`, or has another record there. It also
    /// fails while the archive holds a compaction that the log was rewound to before.
    pub async fn check_contains(&self, cursor: Cursor) -> Result<(), HistoryError> {
        if let Ok(Some(cut)) = self.ahead().await {
            return Err(LogError::from(Divergence::Archived { cut: cut.index }).into());
        }
        let reason = match self.look_up(cursor.index).await? {
            RecordLookup::Beyond(last) => Divergence::Rewound { cursor: cursor.index, last },
            RecordLookup::Entry(entry)
                if cursor.record.is_some() && entry.as_deref().map(Entry::cursor) != Some(cursor) =>
            {
                Divergence::Record { index: cursor.index }
            }
            _ => return Ok(()),
        };
        Err(LogError::from(reason).into())
    }

    /// Whether the record at `index` told `node` about `alloc`. A node asks this to find out whether the log was
    /// rewound. If the record is past the archive's retention, the result is true, because the log has long moved
    /// beyond that index.
    pub async fn has_ordered(&self, node: NodeId, alloc: AllocId, index: Index) -> Result<bool, HistoryError> {
        Ok(match self.look_up(index).await? {
            RecordLookup::Entry(entry) => entry.is_some_and(|entry| {
                entry.subject == Subject::Assign(node)
                    && entry.events().flat_map(mentions::allocs).any(|mentioned| mentioned == alloc)
            }),
            RecordLookup::Expired => true,
            RecordLookup::Beyond(_) | RecordLookup::Lost => false,
        })
    }

    async fn look_up(&self, index: Index) -> Result<RecordLookup, HistoryError> {
        let last = self.last().await?;
        if index > last {
            return Ok(RecordLookup::Beyond(last));
        }
        match self.read(index.previous(), index).next().await {
            Ok(delivery) => {
                Ok(RecordLookup::Entry(delivery.and_then(|mut delivery| delivery.entries.pop()).map(Box::new)))
            }
            Err(HistoryError::Gap { .. }) => Ok(RecordLookup::Expired),
            Err(HistoryError::Hole(_)) => Ok(RecordLookup::Lost),
            Err(error) => Err(error),
        }
    }
}

/// What the history has at one index.
enum RecordLookup {
    /// This is `None` for a message that is not a record.
    Entry(Option<Box<Entry>>),
    /// The log ends before the index. This holds its last index.
    Beyond(Index),
    Expired,
    Lost,
}
