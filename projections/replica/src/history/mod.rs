//! The log and its archive, read as one history.
//!
//! No reader delays a compaction. A reader that finds a blob gone looks up the current catalog, and continues with
//! that. Nothing here sleeps or spawns either, so an outage is returned as an error for which
//! [`HistoryError::is_transient`] holds, and the caller retries.

mod backup;
mod checkpoint;
mod damage;
mod entries;
mod error;
mod fold;
mod moment;
mod recovery;
mod selected;
mod unnamed;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use orch_log::archive::{Archive, ArchiveError, Damage};
use orch_log::{Log, LogError, Scope, fault};
use orch_model::archive::{Catalog, Compacted, CompactionAttempt};
use orch_model::recovery::Hole;
use orch_model::{Cursor, Entry, Event, Index, Subject};
use parking_lot::Mutex;

pub use self::backup::{Restorable, TransferError};
pub use self::checkpoint::{CheckpointError, Hashed};
pub use self::damage::Damages;
pub use self::entries::Entries;
pub use self::error::HistoryError;
pub use self::fold::{At, Folded, Progress};
pub use self::moment::Moment;
pub use self::recovery::Salvage;
pub use self::verify::{BlobFault, Verification};
use crate::search::SearchIndex;

/// How many times a read starts again because a compaction has finished meanwhile.
const MAX_ATTEMPTS: usize = 16;

/// A handle for reading the log and its archive. Cloning it is cheap.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    /// This is `None` for a backup, whose history ends with its catalog.
    log: Option<Arc<dyn Log>>,
    archive: Archive,
    /// The cached result of the last [`History::archive_status`].
    known: Mutex<ArchiveStatus>,
    search: SearchIndex,
}

/// What the log said about its archive when it was last asked.
#[derive(Debug, Clone, Default)]
pub struct ArchiveStatus {
    /// The index up to which gc's subject, `orch.gc`, has been read.
    pub head: Index,
    /// The last `LogCompacted` up to `head`.
    pub commit: Option<CompactionCommit>,
    pub catalog: Arc<Catalog>,
    /// Each `LogRecovered` that is not archived yet, with the holes that it accepted.
    pub recoveries: BTreeMap<Index, Vec<Hole>>,
}

/// A `LogCompacted` event, which commits a compaction by naming its catalog, and the event's index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompactionCommit {
    pub index: Index,
    pub compacted: Arc<Compacted>,
}

impl ArchiveStatus {
    /// The index of the last `LogCompacted`, or zero.
    pub fn committed_at(&self) -> Index {
        self.commit.as_ref().map_or(Index::ZERO, |commit| commit.index)
    }

    /// The holes that the catalog lists, and those that were accepted since.
    pub fn holes(&self) -> Vec<Hole> {
        let mut holes = self.catalog.holes.clone();
        for hole in self.recoveries.values().flatten() {
            hole.add_to(&mut holes);
        }
        holes
    }

    /// Removes from the log's `faults` the holes that a recovery has accepted, and that compaction is about to purge.
    pub fn without_accepted_holes(&self, mut faults: Vec<fault::Fault>) -> Vec<fault::Fault> {
        let accepted = self.holes().into_iter().filter(|hole| hole.accepted);
        let messages: Vec<_> =
            accepted.map(|Hole { first, last, .. }| LogError::Hole { first, last }.to_string()).collect();
        faults.retain(|fault| !messages.contains(&fault.message));
        faults
    }

    /// Returns the recorded hole that covers `hole`, or else `hole` itself.
    fn recorded_hole(&self, hole: Hole) -> Hole {
        self.holes().into_iter().find(|known| known.covers(&hole)).unwrap_or(hole)
    }
}

impl History {
    pub fn new(log: Arc<dyn Log>, archive: Archive) -> Self {
        Self(Arc::new(Shared { log: Some(log), archive, known: Mutex::default(), search: SearchIndex::default() }))
    }

    pub fn archive(&self) -> &Archive {
        &self.0.archive
    }

    pub fn search(&self) -> &SearchIndex {
        &self.0.search
    }

    /// The first index that is retained.
    pub async fn first(&self) -> Result<Index, HistoryError> {
        Ok(self.archive_status().await?.catalog.first())
    }

    /// The last index, as of some moment after the call began.
    pub async fn last(&self) -> Result<Index, HistoryError> {
        match &self.0.log {
            Some(log) => Ok(log
                .extent()
                .await?
                .last
                .max(self.unnamed_catalog().map_or(Index::ZERO, |catalog| catalog.cut().index))),
            None => Ok(self.0.known.lock().catalog.cut().index),
        }
    }

    /// The current catalog, if it was found by listing the archive because the log has lost the `LogCompacted` event
    /// that named it. Readers try such a catalog before the log, because a rewound log may have other records at its
    /// indexes.
    fn unnamed_catalog(&self) -> Option<Arc<Catalog>> {
        let known = self.0.known.lock();
        known.is_unnamed().then(|| Arc::clone(&known.catalog))
    }

    /// Clears the cached status. Call it after a rewind, because the log may have lost the records that the status came
    /// from.
    pub fn forget_archive_status(&self) {
        *self.0.known.lock() = ArchiveStatus::default();
    }

    /// The cached result of the last [`archive_status`](Self::archive_status).
    pub fn last_archive_status(&self) -> ArchiveStatus {
        self.0.known.lock().clone()
    }

    /// Finds the current catalog, which covers everything that had been purged when the call began.
    ///
    /// A `LogCompacted` lies after its own cut, so the last one is always still in the log.
    pub fn archive_status(&self) -> BoxFuture<'_, Result<ArchiveStatus, HistoryError>> {
        // The future is boxed so that it is compiled once, here, and not again in each crate that reads history.
        Box::pin(self.refresh_archive_status())
    }

    async fn refresh_archive_status(&self) -> Result<ArchiveStatus, HistoryError> {
        let mut known = self.0.known.lock().clone();
        let Some(log) = &self.0.log else { return Ok(known) };
        let mut last_failure_at = None;
        for _ in 0..MAX_ATTEMPTS {
            // A purge comes after its `LogCompacted`. The extent is read first, so the read of `orch.gc` that follows
            // includes the event for any purge up to `first`.
            let first = log.extent().await?.first;
            let ArchiveStatus { head, commit, mut recoveries, .. } = read_gc_subject(&**log, known.clone()).await?;
            let cut = commit.as_ref().map_or(Index::ZERO, |commit| commit.compacted.cut);
            let catalog = match &commit {
                _ if cut.next() < first => Err(HistoryError::Unrecorded { first }),
                Some(new) if commit != known.commit => self.read_catalog(&new.compacted).await,
                _ => Ok(Arc::clone(&known.catalog)),
            };
            match catalog {
                Ok(catalog) => {
                    recoveries.retain(|&index, _| index > cut);
                    known = ArchiveStatus { head, commit, catalog, recoveries };
                    *self.0.known.lock() = known.clone();
                    return Ok(known);
                }
                // A compaction that finishes meanwhile causes the same errors, but leaves a later record. So an error
                // counts only if it repeats with the same `first` and `commit`.
                Err(error) if error.is_transient() => return Err(error),
                Err(_) if last_failure_at != Some((first, commit.clone())) => last_failure_at = Some((first, commit)),
                Err(error) => {
                    let found = match (&error, commit) {
                        // A log is purged only through a cut that was committed, so the archive should hold a catalog
                        // that ends there.
                        (HistoryError::Unrecorded { .. }, _) => {
                            let is_ours = |attempt: CompactionAttempt| {
                                attempt.epoch.is_related(log.epoch()) && attempt.parent < first
                            };
                            self.find_catalog(is_ours, |catalog_cut| catalog_cut.next() == first).await?
                        }
                        // Only a later compaction removes a catalog, so the archive should hold a later one.
                        (HistoryError::WrongArchive { .. }, Some(CompactionCommit { index, compacted })) => {
                            let owner = compacted.catalog.name.attempt().map(|attempt| attempt.epoch);
                            self.find_catalog(
                                |attempt| Some(attempt.epoch) == owner && attempt.parent >= index,
                                |catalog_cut| catalog_cut > cut,
                            )
                            .await?
                        }
                        _ => None,
                    };
                    let (commit, catalog) = found.ok_or(error)?;
                    known = ArchiveStatus { head, commit: Some(commit), catalog, recoveries };
                }
            }
        }
        Err(HistoryError::CatalogKeptChanging)
    }

    async fn read_catalog(&self, compacted: &Compacted) -> Result<Arc<Catalog>, HistoryError> {
        match self.archive().read_catalog(&compacted.catalog).await {
            Err(ArchiveError::Damaged { damage: Damage::Missing, .. }) => Err(HistoryError::WrongArchive {
                looked_in: self.archive().store().location(),
                written_to: compacted.location.clone(),
            }),
            result => Ok(Arc::new(result?)),
        }
    }

    /// Runs `read` on the current catalog. If it fails because a compaction has replaced that catalog, it runs again on
    /// the new one.
    async fn with_catalog<T, F>(&self, mut read: impl FnMut(Arc<Catalog>) -> F) -> Result<T, HistoryError>
    where
        F: Future<Output = Result<T, HistoryError>>,
    {
        let mut status = self.archive_status().await?;
        for _ in 0..MAX_ATTEMPTS {
            match read(status.catalog).await {
                Err(error) if error.may_come_from_stale_catalog() => {
                    let current = self.archive_status().await?;
                    if current.commit == status.commit {
                        return Err(error);
                    }
                    status = current;
                }
                result => return result,
            }
        }
        Err(HistoryError::CatalogKeptChanging)
    }
}

/// Reads the new records on `orch.gc` into `known`, but does not load a new catalog.
async fn read_gc_subject(log: &dyn Log, mut known: ArchiveStatus) -> Result<ArchiveStatus, HistoryError> {
    let last = log.last_on(Subject::Gc).await?;
    if known.head >= last {
        return Ok(known);
    }
    let mut reader = log.read(Cursor { index: known.head, record: None }, Scope::Only(Subject::Gc)).await?;
    while known.head < last {
        let delivery = reader.next().await?;
        for entry @ &Entry { index, .. } in &delivery.entries {
            for event in entry.events() {
                match event {
                    Event::LogCompacted(compacted) => {
                        known.commit = Some(CompactionCommit { index, compacted: Arc::clone(compacted) })
                    }
                    Event::LogRecovered(recovery) => drop(known.recoveries.insert(index, recovery.holes.clone())),
                    _ => {}
                }
            }
        }
        known.head = delivery.cursor.index;
    }
    Ok(known)
}
