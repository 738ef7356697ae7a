//! The messages outside the log that cores read or answer. None is stored, and any can be lost.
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

/// A node's sign of life, which the active scheduler answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub epoch: Epoch,
    /// When the next heartbeat is due.
    pub interval: Duration,
    /// `None` when the log does not know the node.
    #[serde(rename = "standing")]
    pub known_as: Option<KnownNode>,
    /// What the scheduler's clock reads. The node dates its records by it.
    #[serde(default)]
    pub time: Option<Timestamp>,
}

/// A node's word that the log tells how its allocs stand right now.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmation {
    /// The node's last report, which a view must have reached.
    pub reported: Index,
    /// The allocs with news that the log has yet to hear.
    pub except: BTreeSet<AllocId>,
}

/// A node as the scheduler sees it. The scheduler's view can lag, and so can the node's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownNode {
    pub registration: RegistrationId,
    /// A node that is down has to register again.
    pub down: bool,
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
    /// The request does not fit the state that things are in.
    #[error("{0}")]
    Inapplicable(String),
    #[error("the node could not do that: {0}")]
    Failed(String),
}

/// Asks a scheduler what it would do if a job were registered. The reply is a [`Forecast`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DryRun {
    /// With the incarnation and the version that it would get.
    pub definition: Arc<JobVersion>,
    pub stop: bool,
    /// The scheduler's view must have reached this.
    pub as_of: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub groups: BTreeMap<Name, GroupChanges>,
    pub waiting: Vec<Waiting>,
}

/// How many of a group's allocs a plan does what to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupChanges {
    pub placed: u32,
    pub canaries: u32,
    /// In place.
    pub updated: u32,
    /// All that have to be replaced, in this plan or as the rollout goes on.
    pub outdated: u32,
    pub migrated: u32,
    pub stopped: u32,
    /// Allocs of other jobs.
    pub preempted: u32,
}
