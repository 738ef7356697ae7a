//! How each event changes the orphan projection.
//!
//! Folding a base must give the same rows as folding the whole log. So an event only sets fields of the one entity that
//! it is about. Anything that depends on several rows is computed when it is read, or is kept in `Orphans::suspects`,
//! the index of the allocs that may become orphans.

use orch_model::alloc::{Outcome, Placement};
use orch_model::job::JobVersion;
use orch_model::record::Stamp;
use orch_model::{AllocId, Entry, Event, Incarnation, Index, NodeId};

use super::rows::{AllocLiveness, AllocRow, Inventory, JobRow, LiveAlloc, NodeRow};
use super::{Orphans, UnwantedReason};
use crate::change_tracker::ChangeTracker;
use crate::table::AnyTable;
use crate::{Fold, Projection};

impl Orphans {
    pub const FOLD: Fold = Fold { name: "orphans", version: 2 };
}

impl Projection for Orphans {
    const FOLDS: &'static [Fold] = &[Self::FOLD];

    fn apply(&mut self, entry: &Entry) {
        for event in entry.events() {
            self.apply_event(event, entry);
        }
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
        vec![("orphans.jobs", &mut self.jobs), ("orphans.allocs", &mut self.allocs), ("orphans.nodes", &mut self.nodes)]
    }

    fn reindex(&mut self, cursor: Index) {
        let live = || self.allocs.unordered().filter_map(|(&id, row)| Some((id, row.node, row.live()?)));
        self.live = live().map(|(id, _, live)| (live.incarnation, id)).collect();
        self.suspects = live().filter(|(.., live)| self.is_suspect(live)).map(|(id, node, _)| (node, id)).collect();
        self.changes = ChangeTracker::starting_at(cursor);
        for node in self.nodes.iter().map(|(node, _)| node).chain(self.suspects.iter().map(|(node, _)| node)) {
            self.changes.touch(node, cursor);
        }
    }
}

impl Orphans {
    fn apply_event(&mut self, event: &Event, entry: &Entry) {
        let at = entry.stamp();
        match event {
            Event::JobRegistered { definition, .. } => self.add_version(definition, None, at),
            Event::JobDeregistered { definition, purge, .. } => {
                let reason = if *purge { UnwantedReason::Purged } else { UnwantedReason::Stopped };
                self.add_version(definition, Some(reason), at);
            }
            Event::JobVersionsCollected { incarnation, versions, .. } => {
                if let Some(JobRow { latest, allowances, .. }) = self.jobs.get_mut(incarnation) {
                    allowances.retain(|version, _| version == latest || !versions.contains(version));
                }
            }
            Event::JobCollected { incarnation, .. } => {
                self.jobs.remove(incarnation);
                self.update_suspects_of(*incarnation, at.index);
            }

            Event::AllocPlaced(placement) => self.place(placement, at),
            &Event::AllocUpdated { alloc, version, .. } => self.change(alloc, entry, |live| live.version = version),
            &Event::AllocStopOrdered { alloc, .. } => self.change(alloc, entry, |live| live.stop_ordered = Some(at)),
            &Event::AllocAcked { alloc, .. } => self.change(alloc, entry, |live| live.heard = true),
            &Event::AllocTransitioned { alloc, .. } => {
                self.change(alloc, entry, |live| {
                    live.heard = true;
                    live.reported = at.index;
                });
            }
            &Event::AllocEnded { alloc, outcome, .. } => self.end(alloc, outcome, entry),
            &Event::AllocLost { alloc, .. } => self.end(alloc, Outcome::Lost, entry),
            Event::AllocsCollected { allocs, .. } => {
                for &alloc in allocs {
                    self.collect(alloc, at.index);
                }
            }
            Event::LogRecovered(recovery) => {
                for &alloc in &recovery.dropped {
                    self.end(alloc, Outcome::Lost, entry);
                    self.collect(alloc, at.index);
                }
            }

            Event::NodeRegistered { node, inventory, .. } => {
                let row = self.node(*node, at);
                row.registered = true;
                if row.inventory.at <= at {
                    row.inventory = Inventory::new(inventory, &[], entry);
                }
            }
            Event::InventoryChanged { node, differences } => {
                let row = self.node(*node, at);
                if row.inventory.at <= at {
                    row.inventory = Inventory::new(&differences.unexplained, &differences.missing, entry);
                }
            }
            &Event::NodeSynced { node, .. } => self.node(node, at).synced = at.index,
            &Event::NodeMarkedDown { node } => self.node(node, at).down = at.index,
            &Event::NodeCollected { node } => {
                self.nodes.remove(&node);
                self.touch_or_forget_node(node, at.index);
            }
            _ => {}
        }
    }

    fn add_version(&mut self, definition: &JobVersion, unwanted_reason: Option<UnwantedReason>, at: Stamp) {
        let &JobVersion { incarnation, version, ref spec, .. } = definition;
        let was_wanted = self.jobs.get(&incarnation).is_some_and(|job| job.dismissed.is_none());
        let job = self.jobs.get_or_insert_with(incarnation, JobRow::default);
        if job.allowances.is_empty() || version > job.latest {
            job.latest = version;
            job.dismissed = unwanted_reason.map(|reason| (reason, at));
            let allowances = spec.groups.iter().map(|group| (group.name.clone(), group.max_stop_duration()));
            job.allowances.insert(version, allowances.collect());
        }
        if !was_wanted || unwanted_reason.is_some() {
            self.update_suspects_of(incarnation, at.index);
        }
    }

    fn place(&mut self, placement: &Placement, at: Stamp) {
        let &Placement { alloc, ref job, incarnation, version, ref group, node, .. } = placement;
        if self.allocs.get(&alloc).is_some() {
            return;
        }
        let group = group.clone();
        let reported = Index::ZERO;
        let live = LiveAlloc { incarnation, group, version, placed: at, heard: false, reported, stop_ordered: None };
        self.allocs.insert(alloc, AllocRow { node, job: job.clone(), life: AllocLiveness::Live(Box::new(live)) });
        self.live.insert((incarnation, alloc));
        self.update_suspect(alloc, at.index);
    }

    /// Returns an alloc's row, unless the alloc has ended or the record is on the subject of a node other than the
    /// alloc's own.
    fn live_row_mut(&mut self, id: AllocId, entry: &Entry) -> Option<&mut AllocRow> {
        self.allocs
            .get_mut_if(&id, |row| row.live().is_some() && entry.subject.node().is_none_or(|node| node == row.node))
    }

    fn change(&mut self, id: AllocId, entry: &Entry, change: impl FnOnce(&mut LiveAlloc)) {
        if let Some(AllocRow { life: AllocLiveness::Live(live), .. }) = self.live_row_mut(id, entry) {
            change(live);
            self.update_suspect(id, entry.index);
        }
    }

    fn end(&mut self, id: AllocId, outcome: Outcome, entry: &Entry) {
        if let Some(row) = self.live_row_mut(id, entry)
            && let AllocLiveness::Live(live) =
                std::mem::replace(&mut row.life, AllocLiveness::Ended { at: entry.index, outcome })
        {
            self.live.remove(&(live.incarnation, id));
            self.update_suspect(id, entry.index);
        }
    }

    fn collect(&mut self, id: AllocId, index: Index) {
        if let Some(node) = self.allocs.get(&id).filter(|row| row.live().is_none()).map(|row| row.node) {
            self.allocs.remove(&id);
            if self.inventory_lists(node, id) {
                self.touch_or_forget_node(node, index);
            }
        }
    }

    fn node(&mut self, node: NodeId, at: Stamp) -> &mut NodeRow {
        self.changes.touch(&node, at.index);
        self.nodes.get_or_insert_with(node, NodeRow::default)
    }

    fn is_suspect(&self, live: &LiveAlloc) -> bool {
        !live.heard || live.stop_ordered.is_some() || self.unwanted_reason(live).is_some()
    }

    /// Adds an alloc to the suspects or removes it, as its row requires.
    fn update_suspect(&mut self, id: AllocId, index: Index) {
        let Some(row) = self.allocs.get(&id) else { return };
        let node = row.node;
        if row.live().is_some_and(|live| self.is_suspect(live)) {
            self.suspects.insert((node, id));
            self.changes.touch(&node, index);
        } else if self.suspects.remove(&(node, id)) || self.inventory_lists(node, id) {
            self.touch_or_forget_node(node, index);
        }
    }

    fn update_suspects_of(&mut self, incarnation: Incarnation, index: Index) {
        let all = (incarnation, AllocId::from_u128(0))..=(incarnation, AllocId::from_u128(u128::MAX));
        let allocs: Vec<AllocId> = self.live.range(all).map(|&(_, alloc)| alloc).collect();
        for alloc in allocs {
            self.update_suspect(alloc, index);
        }
    }

    /// Records a change on a node. If the node has no row and no suspect, it is dropped from the tracker instead.
    fn touch_or_forget_node(&mut self, node: NodeId, index: Index) {
        if self.nodes.get(&node).is_some() || self.suspects_on(node).next().is_some() {
            self.changes.touch(&node, index);
        } else {
            self.changes.forget(&node, index);
        }
    }
}
