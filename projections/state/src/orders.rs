//! A node's own projection: the orders for each of its allocs, folded from its assign subject, `orch.assign.NODE`.
//!
//! An alloc's end is reported by the node, on another subject, so this fold never sees it. The row of an ended alloc is
//! removed by the next full sync, or earlier when the node [releases](Orders::release) it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::alloc::{Assignment, Placement, StopOrder};
use orch_model::id::{OrderCount, RegistrationId};
use orch_model::job::JobVersion;
use orch_model::service::ServiceReport;
use orch_model::{AllocId, Entry, Epoch, Event, Incarnation, Index, Version};
use serde::{Deserialize, Serialize};

use crate::table::{AnyTable, Table};
use crate::{Fold, Projection};

/// Everything that the scheduler has ordered for one alloc.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AllocOrders {
    pub placement: Placement,
    /// The epoch of the log in which the alloc was placed, or was last listed in a sync.
    pub epoch: Epoch,
    /// The job version that the alloc is to run.
    pub version: Version,
    pub stop: Option<StopOrder>,
    /// Whether the scheduler has declared the alloc lost.
    pub lost: bool,
    /// Whether, according to a sync, any of the alloc's tasks has started before.
    pub started: bool,
    /// Whether, according to a sync, the log has the node's report on taking over the slot's sticky disk.
    #[serde(default)]
    pub disk_settled: bool,
    /// The latest version for which, according to a sync, the log has a health verdict on the alloc.
    #[serde(default)]
    pub judged: Option<Version>,
    /// The alloc's services as the log has them, according to the last sync.
    #[serde(default)]
    pub services: Arc<[ServiceReport]>,
    /// The index of the record that placed the alloc. It is zero if the alloc is known only from a sync.
    pub placed: Index,
    /// The index of the last record about the alloc.
    pub modified: Index,
}

impl AllocOrders {
    fn version_key(&self) -> VersionKey {
        (self.placement.incarnation, self.version)
    }
}

/// What a record has changed, for the node's core to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The scheduler numbers the records that it sends to a node. This record's number does not follow the last one, so
    /// the node has missed a record.
    Skipped,
    /// The orders for this alloc have changed.
    Alloc(AllocId),
    /// A full sync is complete, so the rows are now exactly the node's live allocs.
    Synced { registration: RegistrationId, as_of: Index },
    /// A full sync ended without some of its pages, and so changed nothing.
    SyncIncomplete { registration: RegistrationId },
}

type VersionKey = (Incarnation, Version);
/// One alloc from a page of a sync, with its job version if the record carried that.
type ListedAlloc = (Assignment, Option<Arc<JobVersion>>);

#[derive(Debug, Clone, Default)]
pub struct Orders {
    allocs: Table<AllocId, AllocOrders>,
    jobs: Table<VersionKey, Arc<JobVersion>>,
    /// How many rows refer to each job version. A version is dropped when its count reaches zero.
    ref_counts: BTreeMap<VersionKey, usize>,
    /// The number of the last record of orders. This and `pages` are not stored, because an agent asks for a new sync
    /// whenever it starts.
    count: Option<OrderCount>,
    /// The pages of the sync that is under way.
    pages: Vec<Vec<ListedAlloc>>,
}

impl Orders {
    pub const FOLD: Fold = Fold { name: "orders", version: 1 };

    pub fn get(&self, alloc: AllocId) -> Option<&Arc<AllocOrders>> {
        self.allocs.get(&alloc)
    }

    pub fn allocs(&self) -> impl Iterator<Item = AllocId> {
        self.allocs.iter().map(|(&alloc, _)| alloc)
    }

    /// The job version that the alloc is to run. `None` if that version was collected before it was sent to the node.
    pub fn job(&self, alloc: &AllocOrders) -> Option<&Arc<JobVersion>> {
        self.jobs.get(&alloc.version_key()).map(Arc::as_ref)
    }

    /// The number of the last record of orders, or `None` if none has been folded since the rows were loaded.
    pub fn count(&self) -> Option<OrderCount> {
        self.count
    }

    /// Drops an alloc whose end is in the log.
    pub fn release(&mut self, alloc: AllocId) {
        if let Some(row) = self.allocs.remove(&alloc) {
            self.unref_job(row.version_key());
        }
    }

    /// Resets each row's `placed` index. Call this after the log was rewound, because those indexes then refer to other
    /// records.
    pub fn forget_indexes(&mut self) {
        for alloc in self.allocs().collect::<Vec<_>>() {
            if let Some(row) = self.allocs.get_mut(&alloc) {
                row.placed = Index::ZERO;
            }
        }
    }

    /// Folds an entry like [`Projection::apply`], and returns what it changed.
    pub fn follow(&mut self, entry: &Entry) -> Vec<Change> {
        // The job versions that this record carries in its first event.
        let mut carried = BTreeMap::new();
        let mut changes = Vec::new();
        for event in entry.events() {
            let change = match event {
                Event::OrdersSent { count, jobs, .. } => {
                    carried.extend(jobs.iter().map(|job| ((job.incarnation, job.version), job)));
                    self.check_count(*count)
                }
                Event::AllocPlaced(placement) => {
                    let job = carried.get(&(placement.incarnation, placement.version)).copied();
                    self.place(placement, job, entry)
                }
                &Event::AllocUpdated { alloc, version, .. } => {
                    let job = self.get(alloc).and_then(|row| carried.get(&(row.placement.incarnation, version)));
                    self.update_row(alloc, job.copied(), entry, |row| row.version = row.version.max(version))
                }
                &Event::AllocStopOrdered { alloc, order, .. } => {
                    self.update_row(alloc, None, entry, |row| row.stop = Some(order))
                }
                &Event::AllocLost { alloc, .. } => self.update_row(alloc, None, entry, |row| row.lost = true),
                Event::AllocsListed { page, allocs, .. } => {
                    let listed = allocs.iter().map(|assignment| {
                        let job = carried.get(&(assignment.placement.incarnation, assignment.version));
                        (assignment.clone(), job.copied().cloned())
                    });
                    self.add_page(*page, listed.collect());
                    None
                }
                &Event::NodeSynced { registration, pages, as_of, .. } => {
                    Some(self.sync(registration, pages, as_of, entry))
                }
                _ => None,
            };
            changes.extend(change);
        }
        changes
    }

    fn check_count(&mut self, count: OrderCount) -> Option<Change> {
        let last = self.count.replace(count)?;
        if last.next() == count {
            return None;
        }
        // The pages that follow may be those of another sync.
        self.pages.clear();
        Some(Change::Skipped)
    }

    fn place(&mut self, placement: &Placement, job: Option<&Arc<JobVersion>>, entry: &Entry) -> Option<Change> {
        if self.get(placement.alloc).is_some() {
            return None;
        }
        let row = AllocOrders { placed: entry.index, ..Self::new_row(placement.clone(), entry) };
        self.store_row(row, job);
        Some(Change::Alloc(placement.alloc))
    }

    fn new_row(placement: Placement, entry: &Entry) -> AllocOrders {
        AllocOrders {
            version: placement.version,
            placement,
            epoch: entry.record.epoch,
            stop: None,
            lost: false,
            started: false,
            disk_settled: false,
            judged: None,
            services: Arc::default(),
            placed: Index::ZERO,
            modified: entry.index,
        }
    }

    fn update_row(
        &mut self,
        alloc: AllocId,
        job: Option<&Arc<JobVersion>>,
        entry: &Entry,
        change: impl FnOnce(&mut AllocOrders),
    ) -> Option<Change> {
        let mut row = AllocOrders { modified: entry.index, ..AllocOrders::clone(self.get(alloc)?) };
        change(&mut row);
        self.store_row(row, job);
        Some(Change::Alloc(alloc))
    }

    /// A page that is out of sequence discards the pages so far. If it is page zero, it begins a new sync.
    fn add_page(&mut self, page: u32, listed: Vec<ListedAlloc>) {
        if page as usize != self.pages.len() {
            self.pages.clear();
        }
        if page as usize == self.pages.len() {
            self.pages.push(listed);
        }
    }

    /// Replaces the rows with the pages that have arrived. The pages show the allocs as they were at `as_of`, so orders
    /// that came after that index override them.
    fn sync(&mut self, registration: RegistrationId, pages: u32, as_of: Index, entry: &Entry) -> Change {
        let mut received = std::mem::take(&mut self.pages);
        if pages == 0 {
            received.clear();
        }
        if received.len() != pages as usize {
            return Change::SyncIncomplete { registration };
        }
        let superseded = |row: &&Arc<AllocOrders>| row.placed <= as_of || row.epoch != entry.record.epoch;
        let mut unlisted: BTreeSet<_> =
            self.allocs.values().filter(superseded).map(|row| row.placement.alloc).collect();
        for (assignment, job) in received.into_iter().flatten() {
            let Assignment { placement, version, stop, started, disk_settled, judged, services } = assignment;
            unlisted.remove(&placement.alloc);
            let mut row = AllocOrders {
                version,
                stop,
                started,
                disk_settled,
                judged,
                services,
                ..Self::new_row(placement, entry)
            };
            if let Some(known) = self.get(row.placement.alloc).filter(|known| known.epoch == row.epoch) {
                row.version = version.max(known.version);
                row.stop = known.stop.or(stop);
                row.lost = known.lost;
            }
            self.store_row(row, job.as_ref());
        }
        for alloc in unlisted {
            self.release(alloc);
        }
        Change::Synced { registration, as_of }
    }

    /// Stores a row, with the job version that it needs. If that version is neither stored nor given as `job`, the row
    /// keeps its old version. The node then still has the settings that it needs to stop the alloc.
    fn store_row(&mut self, mut row: AllocOrders, job: Option<&Arc<JobVersion>>) {
        let before = self.get(row.placement.alloc).map(|known| known.version_key());
        if self.job(&row).is_none() {
            match (job.filter(|job| job.version == row.version), before) {
                (Some(job), _) => self.jobs.insert(row.version_key(), Arc::clone(job)),
                (None, Some((_, version))) => row.version = version,
                (None, None) => {}
            }
        }
        *self.ref_counts.entry(row.version_key()).or_default() += 1;
        self.allocs.insert(row.placement.alloc, row);
        if let Some(key) = before {
            self.unref_job(key);
        }
    }

    fn unref_job(&mut self, key: VersionKey) {
        match self.ref_counts.get_mut(&key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.ref_counts.remove(&key);
                self.jobs.remove(&key);
            }
        }
    }
}

impl Projection for Orders {
    const FOLDS: &'static [Fold] = &[Self::FOLD];

    fn apply(&mut self, entry: &Entry) {
        self.follow(entry);
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
        vec![("orders.allocs", &mut self.allocs), ("orders.jobs", &mut self.jobs)]
    }

    fn reindex(&mut self, _cursor: Index) {
        self.count = None;
        self.pages.clear();
        self.ref_counts.clear();
        for row in self.allocs.values() {
            *self.ref_counts.entry(row.version_key()).or_default() += 1;
        }
    }
}
