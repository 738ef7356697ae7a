//! The RPC messages that cores read or reply to. They travel outside the log, so none is stored, and any can be lost.
//!
//! `orch-rpc` carries them, and pairs each request with its reply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::eval::Waiting;
use crate::id::{OrderCount, RegistrationId};
use crate::job::JobVersion;
use crate::{AllocId, Epoch, Index, Name, NodeId, Timestamp};

/// Tells the active scheduler that a node is alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub epoch: Epoch,
    /// How long the node is to wait before its next heartbeat.
    pub interval: Duration,
    /// What the scheduler knows about the node, or `None` if the node is not registered.
    #[serde(rename = "standing")]
    pub known_as: Option<KnownNode>,
    /// The scheduler's clock. The node uses it to timestamp its records.
    #[serde(default)]
    pub time: Option<Timestamp>,
}

/// A node's confirmation that the log shows the current state of its allocs. The scheduler asks for one before it stops
/// an alloc on the assumption that another alloc, on this node, still runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmation {
    /// The index of the node's last report. The confirmation applies only to a view that has reached it.
    pub reported: Index,
    /// The allocs that the confirmation does not cover, because the node has unreported changes to them.
    pub except: BTreeSet<AllocId>,
}

/// A node as the scheduler's view has it. That view can be behind the node's, or ahead of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownNode {
    /// The node's latest registration in that view.
    pub registration: RegistrationId,
    /// Whether the node is marked down. If so, it has to register again.
    pub down: bool,
    /// How many records of orders the node has been sent. The node compares this with the number that it has read.
    pub orders: OrderCount,
}

/// Why a node did not do what a control service asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum NodeError {
    #[error("the node has no files of this alloc; it has not received the alloc yet, or has removed them since")]
    UnknownAlloc,
    #[error("the alloc has no task of that name")]
    UnknownTask,
    #[error("the task's logs are disabled in its job")]
    LogsDisabled,
    #[error("the alloc has no such file or directory")]
    NoSuchFile,
    #[error("that path may not be read: {0}")]
    Forbidden(String),
    #[error("the node is answering too many requests; try again")]
    Busy,
    /// The request does not apply in the current state, such as a signal to a task that is not running.
    #[error("{0}")]
    Inapplicable(String),
    #[error("the node could not do that: {0}")]
    Failed(String),
}

/// Asks a scheduler what it would do if a job were registered. The reply is a [`DryRunResult`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DryRun {
    /// The job, with the incarnation and the version that it would get.
    pub definition: Arc<JobVersion>,
    /// Whether the job would be stopped.
    pub stop: bool,
    /// The index that the scheduler's view must reach before it replies.
    pub as_of: Index,
}

/// The result of a [`DryRun`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DryRunResult {
    pub groups: BTreeMap<Name, GroupChanges>,
    pub waiting: Vec<Waiting>,
}

/// How many of a group's allocs a plan affects, by the kind of change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupChanges {
    pub placed: u32,
    pub canaries: u32,
    /// Allocs that are updated in place.
    pub updated: u32,
    /// Allocs that have to be replaced, either in this plan or later in the rollout.
    pub outdated: u32,
    pub migrated: u32,
    pub stopped: u32,
    /// Allocs of other jobs that are preempted for this group.
    pub preempted: u32,
}
