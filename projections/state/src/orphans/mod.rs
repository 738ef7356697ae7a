//! The orphan projection: where the log and a node's processes may disagree.
//!
//! It is a safety net for faults in the scheduler, so it shares no row and no logic with [`Cluster`](crate::Cluster).
//! It reads no clock either. So it cannot tell an orphan from a normal, brief disagreement, such as between a placement
//! and the node's acknowledgement of it. It lists every disagreement as a *suspicion*, and the alloc as a *suspect*. gc
//! reports the suspicions that last too long as orphans.

mod fold;
mod rows;

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::record::Stamp;
use orch_model::{AllocId, Incarnation, JobKey, NodeId};

pub use self::rows::Sighting;
use self::rows::{AllocLiveness, AllocRow, JobRow, LiveAlloc, NodeRow};
use crate::change_tracker::ChangeTracker;
use crate::table::Table;

#[derive(Debug, Clone, Default)]
pub struct Orphans {
    jobs: Table<Incarnation, JobRow>,
    allocs: Table<AllocId, AllocRow>,
    nodes: Table<NodeId, NodeRow>,
    /// The allocs that have not ended, indexed by job so that a job's stop can find them.
    live: BTreeSet<(Incarnation, AllocId)>,
    /// The live allocs that are unacknowledged, told to stop, or unwanted because their job is stopped, purged or
    /// collected.
    suspects: BTreeSet<(NodeId, AllocId)>,
    changes: ChangeTracker<NodeId>,
}

impl PartialEq for Orphans {
    fn eq(&self, other: &Self) -> bool {
        (&self.jobs, &self.allocs, &self.nodes) == (&other.jobs, &other.allocs, &other.nodes)
            && (&self.live, &self.suspects) == (&other.live, &other.suspects)
    }
}

/// A disagreement about one alloc, which makes that alloc an orphan if it lasts too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Suspicion<'a> {
    pub alloc: AllocId,
    /// `None` for a stray whose job is known neither to the log nor to the node.
    pub job: Option<&'a JobKey>,
    /// The record with which the disagreement began.
    pub since: Stamp,
    /// The extra time that the alloc gets before it counts as an orphan, which is how long a stop may take under the
    /// alloc's job version. It is zero if no stop is awaited, or if that version has been collected.
    pub allowance: Duration,
    /// Why the alloc is a suspect.
    pub reason: SuspicionReason<'a>,
}

/// Why an alloc is a suspect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SuspicionReason<'a> {
    /// The alloc's job is not to run, and the alloc has no order to stop.
    Unwanted(Incarnation, UnwantedReason),
    /// The alloc has an order to stop, and has not ended.
    Unstopped,
    /// The node has not acknowledged the alloc's placement.
    Unacked,
    /// The node runs something for an alloc that is not live on that node.
    Stray(&'a Sighting, StrayReason),
    /// The log has the alloc as live, and the node runs nothing for it.
    Zombie,
}

/// Why a job is not to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum UnwantedReason {
    Stopped,
    Purged,
    /// The job has been collected.
    Gone,
}

/// Why a workload belongs to no live alloc of its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StrayReason {
    /// The log has no such alloc.
    Unknown,
    /// The alloc was placed on this other node.
    PlacedOn(NodeId),
    /// The alloc had ended before the node took its inventory.
    Ended(Outcome),
}

impl Suspicion<'_> {
    pub fn kind(&self) -> OrphanKind {
        match self.reason {
            SuspicionReason::Unwanted(..) => OrphanKind::Unwanted,
            SuspicionReason::Unstopped => OrphanKind::Unstopped,
            SuspicionReason::Unacked => OrphanKind::Unacked,
            SuspicionReason::Stray(..) => OrphanKind::Stray,
            SuspicionReason::Zombie => OrphanKind::Zombie,
        }
    }

    /// Whether this is a stray that was placed by another log, or by a record that this log has lost.
    pub fn is_foreign(&self) -> bool {
        matches!(self.reason, SuspicionReason::Stray(sighting, _) if sighting.foreign)
    }
}

impl Orphans {
    /// Tracks the nodes whose suspicions may have changed. A node that has been collected and has no suspect is left
    /// out.
    pub fn changes(&self) -> &ChangeTracker<NodeId> {
        &self.changes
    }

    /// Returns all suspicions on a node, in time proportional to their number and to the node's inventory.
    pub fn suspicions(&self, node: NodeId) -> impl Iterator<Item = Suspicion<'_>> {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        let strays = inventory
            .into_iter()
            .flat_map(|inventory| inventory.running.keys())
            .filter_map(move |&id| self.stray(node, id));
        let zombies =
            inventory.into_iter().flat_map(|inventory| &inventory.missing).filter_map(move |&id| self.zombie(node, id));
        let awaited =
            self.suspects_on(node).flat_map(move |id| [self.unacked(node, id), self.unwanted_or_unstopped(node, id)]);
        strays.chain(zombies).chain(awaited.flatten())
    }

    /// Whether an orphan that was found on `node` is still an orphan. An unwanted alloc stays an orphan when it is told
    /// to stop, until it has ended.
    pub fn persists(&self, node: NodeId, orphan: &Orphan) -> bool {
        let suspicion = match orphan.kind {
            OrphanKind::Unwanted | OrphanKind::Unstopped => self.unwanted_or_unstopped(node, orphan.alloc),
            OrphanKind::Unacked => self.unacked(node, orphan.alloc),
            OrphanKind::Stray => self.stray(node, orphan.alloc),
            OrphanKind::Zombie => self.zombie(node, orphan.alloc),
        };
        suspicion.is_some_and(|suspicion| suspicion.is_foreign() == orphan.foreign)
    }

    /// Whether the node's current inventory lists any running or missing alloc.
    pub fn has_inventory(&self, node: NodeId) -> bool {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        inventory.is_some_and(|inventory| !inventory.running.is_empty() || !inventory.missing.is_empty())
    }

    /// Whether the node's current inventory lists this alloc, as running or as missing.
    pub fn inventory_lists(&self, node: NodeId, alloc: AllocId) -> bool {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        inventory.is_some_and(|inventory| inventory.running.contains_key(&alloc) || inventory.missing.contains(&alloc))
    }

    pub fn live_allocs(&self) -> usize {
        self.live.len()
    }

    /// How many allocs have ended, and have not been collected.
    pub fn ended_allocs(&self) -> usize {
        self.allocs.len() - self.live.len()
    }

    /// Returns the nodes that have a row but no registration, because an event was appended just after the node's
    /// tombstone. gc collects these nodes again, to remove the leftover row.
    pub fn unregistered_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, row)| !row.registered).map(|(&node, _)| node)
    }

    fn suspects_on(&self, node: NodeId) -> impl Iterator<Item = AllocId> {
        let all = (node, AllocId::from_u128(0))..=(node, AllocId::from_u128(u128::MAX));
        self.suspects.range(all).map(|&(_, alloc)| alloc)
    }

    /// Returns the alloc if it is live on `node` and that node is up. The allocs of a node that is down are never
    /// suspects, because the scheduler marks them as lost.
    fn live_alloc_on(&self, node: NodeId, id: AllocId) -> Option<(&JobKey, &LiveAlloc)> {
        let row = self.allocs.get(&id).filter(|row| row.node == node)?;
        let down = self.nodes.get(&node).is_some_and(|row| row.is_down());
        Some((&row.job, row.live().filter(|_| !down)?))
    }

    /// Returns why the alloc's job is not to run and since when, or `None` if it is to run.
    fn unwanted_reason(&self, live: &LiveAlloc) -> Option<(UnwantedReason, Stamp)> {
        self.jobs.get(&live.incarnation).map_or(Some((UnwantedReason::Gone, live.placed)), |job| job.dismissed)
    }

    fn unacked(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let (job, live) = self.live_alloc_on(node, alloc).filter(|(_, live)| !live.heard)?;
        Some(Suspicion {
            alloc,
            job: Some(job),
            since: live.placed,
            allowance: Duration::ZERO,
            reason: SuspicionReason::Unacked,
        })
    }

    fn unwanted_or_unstopped(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let (job, live) = self.live_alloc_on(node, alloc)?;
        let (reason, since) = match live.stop_ordered {
            Some(ordered) => (SuspicionReason::Unstopped, ordered),
            None => {
                let (reason, at) = self.unwanted_reason(live)?;
                (SuspicionReason::Unwanted(live.incarnation, reason), at.max(live.placed))
            }
        };
        let allowance = self.jobs.get(&live.incarnation).and_then(|job| job.allowance(live.version, &live.group));
        Some(Suspicion { alloc, job: Some(job), since, allowance: allowance.unwrap_or_default(), reason })
    }

    fn stray(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let inventory = self.nodes.get(&node)?.current_inventory()?;
        let sighting = inventory.running.get(&alloc)?;
        let row = self.allocs.get(&alloc);
        let reason = match row.map(|row| (row.node, &row.life)) {
            None => StrayReason::Unknown,
            Some((placed_on, _)) if placed_on != node => StrayReason::PlacedOn(placed_on),
            Some((_, &AllocLiveness::Ended { at, outcome })) if at < inventory.at.index => StrayReason::Ended(outcome),
            Some(_) => return None,
        };
        let job = row.map(|row| &row.job).or(sighting.job.as_ref());
        let reason = SuspicionReason::Stray(sighting, reason);
        Some(Suspicion { alloc, job, since: inventory.at, allowance: Duration::ZERO, reason })
    }

    fn zombie(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let inventory =
            self.nodes.get(&node)?.current_inventory().filter(|inventory| inventory.missing.contains(&alloc))?;
        let (job, _) = self.live_alloc_on(node, alloc).filter(|(_, live)| live.reported <= inventory.at.index)?;
        Some(Suspicion {
            alloc,
            job: Some(job),
            since: inventory.at,
            allowance: Duration::ZERO,
            reason: SuspicionReason::Zombie,
        })
    }
}
