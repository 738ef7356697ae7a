//! The orphan projection: where the log's picture and a node's process table may have parted ways.
//!
//! It is the net under the scheduler, so it shares no row and no logic with [`Cluster`](crate::Cluster). It knows no
//! clock either. It only names suspects, as every alloc is one for a moment, and gc tells which have lasted too long.

mod fold;
mod rows;

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::record::Stamp;
use orch_model::{AllocId, Incarnation, JobKey, NodeId};

pub use self::rows::Sighting;
use self::rows::{AllocRow, JobRow, Life, Live, NodeRow};
use crate::recency::Recency;
use crate::table::Table;

#[derive(Debug, Clone, Default)]
pub struct Orphans {
    jobs: Table<Incarnation, JobRow>,
    allocs: Table<AllocId, AllocRow>,
    nodes: Table<NodeId, NodeRow>,
    /// The allocs that have not ended, so that a job's stop finds them.
    live: BTreeSet<(Incarnation, AllocId)>,
    /// Those of them that are unacknowledged, told to stop, or unwanted.
    suspects: BTreeSet<(NodeId, AllocId)>,
    changes: Recency<NodeId>,
}

impl PartialEq for Orphans {
    fn eq(&self, other: &Self) -> bool {
        (&self.jobs, &self.allocs, &self.nodes) == (&other.jobs, &other.allocs, &other.nodes)
            && (&self.live, &self.suspects) == (&other.live, &other.suspects)
    }
}

/// Something that is an orphan if it lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Suspicion<'a> {
    pub alloc: AllocId,
    /// `None` for a stray of which neither the log nor its node knows the job.
    pub job: Option<&'a JobKey>,
    /// The record that gave rise to it.
    pub since: Stamp,
    /// How long the alloc's own version lets a stop take. Zero where no stop is awaited, or that version is gone.
    pub allowance: Duration,
    pub ground: Ground<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ground<'a> {
    /// Its job is not to run, and nobody has told it to stop.
    Unwanted(Incarnation, UnwantedReason),
    Unstopped,
    Unacked,
    Stray(&'a Sighting, StrayReason),
    Zombie,
}

/// Why a job is not to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum UnwantedReason {
    Stopped,
    Purged,
    /// The log no longer knows it.
    Gone,
}

/// Why a workload belongs to no live alloc of its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StrayReason {
    Unknown,
    PlacedOn(NodeId),
    Ended(Outcome),
}

impl Suspicion<'_> {
    pub fn kind(&self) -> OrphanKind {
        match self.ground {
            Ground::Unwanted(..) => OrphanKind::Unwanted,
            Ground::Unstopped => OrphanKind::Unstopped,
            Ground::Unacked => OrphanKind::Unacked,
            Ground::Stray(..) => OrphanKind::Stray,
            Ground::Zombie => OrphanKind::Zombie,
        }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.ground, Ground::Stray(sighting, _) if sighting.foreign)
    }
}

impl Orphans {
    /// The nodes whose suspicions may have changed. One that has been collected, and has no suspect, is left out.
    pub fn changes(&self) -> &Recency<NodeId> {
        &self.changes
    }

    /// Everything that is suspected on a node, in time proportional to that and to its inventory.
    pub fn suspicions(&self, node: NodeId) -> impl Iterator<Item = Suspicion<'_>> {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        let strays = inventory.into_iter().flat_map(|it| it.running.keys()).filter_map(move |&id| self.stray(node, id));
        let zombies = inventory.into_iter().flat_map(|it| &it.missing).filter_map(move |&id| self.zombie(node, id));
        let waits = self.suspects_on(node).flat_map(move |id| [self.unacked(node, id), self.unended(node, id)]);
        strays.chain(zombies).chain(waits.flatten())
    }

    /// Whether an orphan that was found on `node` still is one. An unwanted alloc stays one when it is told to stop.
    pub fn persists(&self, node: NodeId, orphan: &Orphan) -> bool {
        let suspicion = match orphan.kind {
            OrphanKind::Unwanted | OrphanKind::Unstopped => self.unended(node, orphan.alloc),
            OrphanKind::Unacked => self.unacked(node, orphan.alloc),
            OrphanKind::Stray => self.stray(node, orphan.alloc),
            OrphanKind::Zombie => self.zombie(node, orphan.alloc),
        };
        suspicion.is_some_and(|suspicion| suspicion.is_foreign() == orphan.foreign)
    }

    /// Whether the node's current inventory names anything at all.
    pub fn has_inventory(&self, node: NodeId) -> bool {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        inventory.is_some_and(|it| !it.running.is_empty() || !it.missing.is_empty())
    }

    pub fn inventory_names(&self, node: NodeId, alloc: AllocId) -> bool {
        let inventory = self.nodes.get(&node).and_then(|row| row.current_inventory());
        inventory.is_some_and(|it| it.running.contains_key(&alloc) || it.missing.contains(&alloc))
    }

    pub fn live_allocs(&self) -> usize {
        self.live.len()
    }

    /// How many allocs have ended, and have not been collected.
    pub fn ended_allocs(&self) -> usize {
        self.allocs.len() - self.live.len()
    }

    /// The nodes of which something was said after they had been collected. gc collects them again.
    pub fn unregistered_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, row)| !row.registered).map(|(&node, _)| node)
    }

    fn suspects_on(&self, node: NodeId) -> impl Iterator<Item = AllocId> {
        let all = (node, AllocId::from_u128(0))..=(node, AllocId::from_u128(u128::MAX));
        self.suspects.range(all).map(|&(_, alloc)| alloc)
    }

    /// A live alloc of `node`. A node that is down has none: its allocs are the scheduler's to give up.
    fn answerable(&self, node: NodeId, id: AllocId) -> Option<(&JobKey, &Live)> {
        let row = self.allocs.get(&id).filter(|row| row.node == node)?;
        let down = self.nodes.get(&node).is_some_and(|row| row.is_down());
        Some((&row.job, row.live().filter(|_| !down)?))
    }

    fn dismissal(&self, live: &Live) -> Option<(UnwantedReason, Stamp)> {
        self.jobs.get(&live.incarnation).map_or(Some((UnwantedReason::Gone, live.placed)), |job| job.dismissed)
    }

    fn unacked(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let (job, live) = self.answerable(node, alloc).filter(|(_, live)| !live.heard)?;
        Some(Suspicion {
            alloc,
            job: Some(job),
            since: live.placed,
            allowance: Duration::ZERO,
            ground: Ground::Unacked,
        })
    }

    fn unended(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let (job, live) = self.answerable(node, alloc)?;
        let (ground, since) = match live.stop_ordered {
            Some(ordered) => (Ground::Unstopped, ordered),
            None => {
                let (dismissal, at) = self.dismissal(live)?;
                (Ground::Unwanted(live.incarnation, dismissal), at.max(live.placed))
            }
        };
        let allowance = self.jobs.get(&live.incarnation).and_then(|job| job.allowance(live.version, &live.group));
        Some(Suspicion { alloc, job: Some(job), since, allowance: allowance.unwrap_or_default(), ground })
    }

    fn stray(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let inventory = self.nodes.get(&node)?.current_inventory()?;
        let sighting = inventory.running.get(&alloc)?;
        let row = self.allocs.get(&alloc);
        let why = match row.map(|row| (row.node, &row.life)) {
            None => StrayReason::Unknown,
            Some((home, _)) if home != node => StrayReason::PlacedOn(home),
            Some((_, &Life::Ended { at, outcome })) if at < inventory.at.index => StrayReason::Ended(outcome),
            Some(_) => return None,
        };
        let (job, ground) = (row.map(|row| &row.job).or(sighting.job.as_ref()), Ground::Stray(sighting, why));
        Some(Suspicion { alloc, job, since: inventory.at, allowance: Duration::ZERO, ground })
    }

    fn zombie(&self, node: NodeId, alloc: AllocId) -> Option<Suspicion<'_>> {
        let inventory = self.nodes.get(&node)?.current_inventory().filter(|it| it.missing.contains(&alloc))?;
        let (job, _) = self.answerable(node, alloc).filter(|(_, live)| live.reported <= inventory.at.index)?;
        Some(Suspicion {
            alloc,
            job: Some(job),
            since: inventory.at,
            allowance: Duration::ZERO,
            ground: Ground::Zombie,
        })
    }
}
