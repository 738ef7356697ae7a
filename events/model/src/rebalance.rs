//! Rebalancing: moving running allocs so that their spreads and affinities hold again.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{DiskPolicy, Group, JobKind};
use crate::{AllocId, Incarnation, JobKey, Name, NodeId, Timestamp, Version};

/// A request to move some of a job's allocs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Rebalance {
    pub job: JobKey,
    pub incarnation: Incarnation,
    /// The version that the moves were planned for. The rebalance ends if the job gets another.
    pub version: Version,
    /// The moves, in the order in which they are made. An empty list cancels the rebalance that is under way.
    pub moves: Vec<Move>,
    /// When the moves that have not begun are given up.
    pub deadline: Timestamp,
}

impl Rebalance {
    /// The most moves of one job. They have to fit in one record.
    pub const MAX_MOVES: usize = 2_000;
    pub const DEFAULT_TIME: Duration = Duration::from_hours(1);
}

/// One alloc that is to be stopped, and replaced on another node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Move {
    pub alloc: AllocId,
    /// The name of the task group.
    pub group: Name,
    /// The alloc's index within its group.
    pub ordinal: u32,
    /// The node that the replacement goes to.
    pub to: NodeId,
}

/// How a rebalance ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RebalanceOutcome {
    /// No move is left, and the allocs that were moved are up.
    Complete,
    /// A user cancelled it.
    Cancelled,
    /// The job got another version, or was stopped.
    JobChanged,
    /// An alloc that was moved has failed, or is unhealthy.
    Unhealthy,
    /// The nodes that the remaining allocs were to move to cannot take them.
    NoRoom,
    /// Its deadline passed.
    OutOfTime,
}

impl fmt::Display for RebalanceOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Complete => "is complete",
            Self::Cancelled => "was cancelled",
            Self::JobChanged => "was given up, as the job changed",
            Self::Unhealthy => "was given up, as an alloc that it moved has failed or is unhealthy",
            Self::NoRoom => "was given up, as the nodes that it chose cannot take the remaining allocs",
            Self::OutOfTime => "was given up at its deadline",
        })
    }
}

/// The kinds of alloc that a rebalance moves only if the user says so.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Consent {
    /// Batch work may be interrupted, and run again.
    pub batch: bool,
    /// An alloc whose disk has `migrate` may move, and take a copy of its files along.
    pub move_disks: bool,
    /// An alloc may move away from its sticky disk or its writable host volume.
    pub leave_data: bool,
}

impl Consent {
    /// Returns why the group's allocs have to stay where they are, if they have to.
    pub fn refusal(self, kind: JobKind, group: &Group) -> Option<Hindrance> {
        let has_local_data =
            group.disk_policy == DiskPolicy::Sticky || group.volumes.iter().any(|volume| !volume.read_only);
        if kind.runs_on_every_node() {
            Some(Hindrance::OnEveryNode)
        } else if kind.runs_to_completion() && !self.batch {
            Some(Hindrance::Batch)
        } else if has_local_data && !self.leave_data {
            Some(Hindrance::LocalData)
        } else if group.disk_policy == DiskPolicy::Migrate && !self.move_disks {
            Some(Hindrance::MigratingDisk)
        } else {
            None
        }
    }
}

/// Why a group is not rebalanced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Hindrance {
    #[error("it runs on every node")]
    OnEveryNode,
    #[error("it is batch work, which would start again; --batch allows that")]
    Batch,
    #[error("its sticky disk or host volume would stay behind; --leave-data allows that")]
    LocalData,
    #[error("its disk would have to be copied; --move-disks allows that")]
    MigratingDisk,
    #[error("its job has a deployment that has not succeeded; try again once it has")]
    Deployment,
    #[error("its job is being rebalanced already")]
    Rebalancing,
    #[error("some of its allocs are missing, unhealthy or on a node that is down or draining; try again later")]
    Unsettled,
    #[error("its reschedule policy would not run the interrupted work again")]
    NoAttemptLeft,
    #[error("the agents of its nodes are too old; upgrade them")]
    OldAgent,
    #[error("one rebalance moves at most {} allocs of a job; run it again for the rest", Rebalance::MAX_MOVES)]
    TooManyMoves,
}

/// The moves that would improve the spreads and affinities of some jobs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RebalancePlan {
    pub jobs: Vec<JobMoves>,
    /// The groups that could be placed better, and are left as they are.
    pub skipped: Vec<SkippedGroup>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct JobMoves {
    pub job: JobKey,
    pub version: Version,
    pub moves: Vec<PlannedMove>,
}

/// A move, with the names of the two nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct PlannedMove {
    pub step: Move,
    pub from: Name,
    pub to: Name,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SkippedGroup {
    pub job: JobKey,
    pub group: Name,
    pub hindrance: Hindrance,
}
