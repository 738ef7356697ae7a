//! A node's own projection: what its assign subject has told it about each alloc.
//!
//! The subject never says that an alloc ended on the node's own word. Such a row goes with the next sync, or earlier
//! when the node [releases](Orders::release) it.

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

/// All that has been ordered for one alloc.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ordered {
    pub placement: Placement,
    /// The epoch of the log that last placed or listed it.
    pub epoch: Epoch,
    pub version: Version,
    pub stop: Option<StopOrder>,
    pub lost: bool,
    /// Whether a sync has said that a task of it has started before.
    pub started: bool,
    /// Whether a sync has said that the log knows what became of its slot's files.
    #[serde(default)]
    pub disk_settled: bool,
    /// The last version that a sync has said to be judged.
    #[serde(default)]
    pub judged: Option<Version>,
    /// What the last sync said the log holds of its services.
    #[serde(default)]
    pub services: Arc<[ServiceReport]>,
    /// The record that placed it. Zero when it is known from a sync alone.
    pub placed: Index,
    /// The last record that said something of it.
    pub modified: Index,
}

impl Ordered {
    fn job_key(&self) -> VersionKey {
        (self.placement.incarnation, self.version)
    }
}

/// What an entry meant for the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The count of assign records did not go up by one.
    Skipped,
    Alloc(AllocId),
    /// The rows are now every live alloc of the node.
    Synced {
        registration: RegistrationId,
        as_of: Index,
    },
    /// A sync ended, and some of its pages never came. It changed nothing.
    SyncIncomplete {
        registration: RegistrationId,
    },
}

type VersionKey = (Incarnation, Version);
type Listed = (Assignment, Option<Arc<JobVersion>>);

#[derive(Debug, Clone, Default)]
pub struct Orders {
    allocs: Table<AllocId, Ordered>,
    jobs: Table<VersionKey, Arc<JobVersion>>,
    /// How many rows run each job version.
    users: BTreeMap<VersionKey, usize>,
    /// Neither this nor `pages` is stored, since a node that starts asks for a new sync.
    count: Option<OrderCount>,
    pages: Vec<Vec<Listed>>,
}

impl Orders {
    pub const FOLD: Fold = Fold { name: "orders", version: 1 };

    pub fn get(&self, alloc: AllocId) -> Option<&Arc<Ordered>> {
        self.allocs.get(&alloc)
    }

    pub fn allocs(&self) -> impl Iterator<Item = AllocId> {
        self.allocs.iter().map(|(&alloc, _)| alloc)
    }

    /// The job version that the alloc is to run. `None` when its job was collected before the node heard of it.
    pub fn job(&self, alloc: &Ordered) -> Option<&Arc<JobVersion>> {
        self.jobs.get(&alloc.job_key()).map(Arc::as_ref)
    }

    /// The count in the last assign record that was folded since the rows were loaded.
    pub fn count(&self) -> Option<OrderCount> {
        self.count
    }

    /// Drops an alloc whose end is in the log.
    pub fn release(&mut self, alloc: AllocId) {
        if let Some(row) = self.allocs.remove(&alloc) {
            self.leave(row.job_key());
        }
    }

    /// For a log that was rewound, in which the indexes of these orders mean something else.
    pub fn forget_indexes(&mut self) {
        for alloc in self.allocs().collect::<Vec<_>>() {
            self.allocs.get_mut(&alloc).into_iter().for_each(|row| row.placed = Index::ZERO);
        }
    }

    /// Folds an entry, and tells what it changed.
    pub fn follow(&mut self, entry: &Entry) -> Vec<Change> {
        let mut carried = BTreeMap::new();
        let mut changes = Vec::new();
        for event in entry.events() {
            let change = match event {
                Event::OrdersSent { count, jobs, .. } => {
                    carried.extend(jobs.iter().map(|job| ((job.incarnation, job.version), job)));
                    self.count_record(*count)
                }
                Event::AllocPlaced(placement) => {
                    let job = carried.get(&(placement.incarnation, placement.version)).copied();
                    self.place(placement, job, entry)
                }
                &Event::AllocUpdated { alloc, version, .. } => {
                    let job = self.get(alloc).and_then(|row| carried.get(&(row.placement.incarnation, version)));
                    self.amend(alloc, job.copied(), entry, |row| row.version = row.version.max(version))
                }
                &Event::AllocStopOrdered { alloc, order, .. } => {
                    self.amend(alloc, None, entry, |row| row.stop = Some(order))
                }
                &Event::AllocLost { alloc, .. } => self.amend(alloc, None, entry, |row| row.lost = true),
                Event::AllocsListed { page, allocs, .. } => {
                    let job = |it: &Assignment| carried.get(&(it.placement.incarnation, it.version)).copied().cloned();
                    self.add_page(*page, allocs.iter().map(|it| (it.clone(), job(it))).collect());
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

    fn count_record(&mut self, count: OrderCount) -> Option<Change> {
        self.count.replace(count).filter(|last| last.next() != count)?;
        // The pages that follow may be those of another sync.
        self.pages.clear();
        Some(Change::Skipped)
    }

    fn place(&mut self, placement: &Placement, job: Option<&Arc<JobVersion>>, entry: &Entry) -> Option<Change> {
        if self.get(placement.alloc).is_some() {
            return None;
        }
        let row = Ordered { placed: entry.index, ..Self::new_row(placement.clone(), entry) };
        self.put(row, job);
        Some(Change::Alloc(placement.alloc))
    }

    fn new_row(placement: Placement, entry: &Entry) -> Ordered {
        Ordered {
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

    fn amend(
        &mut self,
        alloc: AllocId,
        job: Option<&Arc<JobVersion>>,
        entry: &Entry,
        change: impl FnOnce(&mut Ordered),
    ) -> Option<Change> {
        let mut row = Ordered { modified: entry.index, ..Ordered::clone(self.get(alloc)?) };
        change(&mut row);
        self.put(row, job);
        Some(Change::Alloc(alloc))
    }

    fn add_page(&mut self, page: u32, listed: Vec<Listed>) {
        if page as usize != self.pages.len() {
            self.pages.clear();
        }
        if page as usize == self.pages.len() {
            self.pages.push(listed);
        }
    }

    /// Orders that are later than `as_of` stand, whatever the pages say.
    fn sync(&mut self, registration: RegistrationId, pages: u32, as_of: Index, entry: &Entry) -> Change {
        let mut received = std::mem::take(&mut self.pages);
        if pages == 0 {
            received.clear();
        }
        if received.len() != pages as usize {
            return Change::SyncIncomplete { registration };
        }
        let superseded = |row: &&Arc<Ordered>| row.placed <= as_of || row.epoch != entry.record.epoch;
        let mut unlisted: BTreeSet<_> =
            self.allocs.values().filter(superseded).map(|row| row.placement.alloc).collect();
        for (assignment, job) in received.into_iter().flatten() {
            let Assignment { placement, version, stop, started, disk_settled, judged, services } = assignment;
            unlisted.remove(&placement.alloc);
            let mut row =
                Ordered { version, stop, started, disk_settled, judged, services, ..Self::new_row(placement, entry) };
            if let Some(known) = self.get(row.placement.alloc).filter(|known| known.epoch == row.epoch) {
                row.version = version.max(known.version);
                (row.stop, row.lost) = (known.stop.or(stop), known.lost);
            }
            self.put(row, job.as_ref());
        }
        unlisted.into_iter().for_each(|alloc| self.release(alloc));
        Change::Synced { registration, as_of }
    }

    /// A row stays at its version when the new one is not to be had, so that it can still be stopped by its own rules.
    fn put(&mut self, mut row: Ordered, job: Option<&Arc<JobVersion>>) {
        let before = self.get(row.placement.alloc).map(|known| known.job_key());
        if self.job(&row).is_none() {
            match (job.filter(|job| job.version == row.version), before) {
                (Some(job), _) => self.jobs.insert(row.job_key(), Arc::clone(job)),
                (None, Some((_, version))) => row.version = version,
                (None, None) => {}
            }
        }
        *self.users.entry(row.job_key()).or_default() += 1;
        self.allocs.insert(row.placement.alloc, row);
        if let Some(key) = before {
            self.leave(key);
        }
    }

    fn leave(&mut self, key: VersionKey) {
        match self.users.get_mut(&key) {
            Some(users) if *users > 1 => *users -= 1,
            _ => {
                self.users.remove(&key);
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
        (self.count, self.pages, self.users) = Default::default();
        self.allocs.values().for_each(|row| *self.users.entry(row.job_key()).or_default() += 1);
    }
}
