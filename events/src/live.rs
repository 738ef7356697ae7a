//! What services say to each other outside the log. None of it is stored, and any of it can be lost.
//!
//! These messages only ever choose when something happens. Nothing is safe or unsafe because of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::disk::ReadDisk;
use crate::eval::Waiting;
use crate::exec::ExecRequest;
use crate::files::AllocPath;
use crate::id::{OrderCount, RegistrationId};
use crate::job::{JobVersion, Labels};
use crate::task::Action;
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
    pub standing: Option<Standing>,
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
pub struct Standing {
    pub registration: RegistrationId,
    /// A node that is down has to register again.
    pub down: bool,
    pub orders: OrderCount,
}

/// The most bytes in one [`LogChunk`].
pub const MAX_LOG_CHUNK_BYTES: u32 = 256 * 1024;

/// The longest that a node waits for more output before it answers.
pub const MAX_LOG_WAIT: Duration = Duration::from_secs(5);

/// What a control service asks a node. The reply is a `Result<T, NodeRefusal>`, and each variant names its `T`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeRequest {
    /// Gives a [`LogChunk`].
    ReadLog(ReadLog),
    /// Gives `()` once a restart has begun, or a signal is sent.
    Act {
        alloc: AllocId,
        task: Option<Name>,
        action: Action,
        by: Name,
    },
    /// Gives `()` once the processes of this alloc, which the log does not have on the node, have been told to end.
    EndStray(AllocId),
    /// Makes these changes, which may be none, and gives a [`NodeMeta`].
    Meta(MetaChanges),
    /// Gives a [`DiskChunk`](crate::disk::DiskChunk), or `None` while the alloc has not ended.
    ReadDisk(ReadDisk),
    /// Gives a [`FileInfo`](crate::files::FileInfo).
    StatFile(AllocPath),
    /// Gives a [`FolderPage`](crate::files::FolderPage).
    ListFolder {
        folder: AllocPath,
        after: Option<Bytes>,
    },
    /// Gives a [`FileChunk`](crate::files::FileChunk).
    ReadFile {
        file: AllocPath,
        offset: u64,
        max_bytes: u32,
    },
    /// Gives an [`AllocUsage`](crate::usage::AllocUsage).
    MeasureAlloc(AllocId),
    /// Gives a [`HostUsage`](crate::usage::HostUsage).
    MeasureHost,
    Exec(ExecRequest),
    /// Gives a [`Confirmation`].
    Confirm,
}

/// `None` removes a key.
pub type MetaChanges = BTreeMap<Name, Option<String>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeMeta {
    /// What the agent was started with.
    pub configured: Labels,
    pub dynamic: MetaChanges,
}

impl NodeMeta {
    pub fn merged(&self) -> Labels {
        let kept = self.configured.iter().filter(|(key, _)| !self.dynamic.contains_key(*key));
        let set = self.dynamic.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        kept.chain(set).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// One bounded read of a task's output, whose rotated files count as one sequence of bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadLog {
    pub alloc: AllocId,
    pub task: Name,
    pub stream: LogStream,
    pub from: LogOrigin,
    /// More than [`MAX_LOG_CHUNK_BYTES`] counts as that.
    pub max_bytes: u32,
    /// How long to wait when there is nothing to read yet. More than [`MAX_LOG_WAIT`] counts as that.
    pub wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogOrigin {
    /// This many bytes after the oldest that is kept.
    Start(u64),
    /// This many bytes before the end.
    End(u64),
    /// Where an earlier chunk ended. If rotation has removed that file, the oldest byte that is kept.
    At(LogPosition),
}

/// A place in the file `alloc/logs/TASK.STREAM.FILE`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    /// All from the file that `next` names. It is empty only when there is nothing more to read for now.
    pub data: Bytes,
    /// Just past `data`.
    pub next: LogPosition,
    /// The task will not run again, and this is the last of its output.
    pub ended: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum NodeRefusal {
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

/// What an api service asks gc. The reply is a `Result<Index, GcFailure>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GcRequest {
    /// Collect all that had ended by this index, whatever its age, and compact the log. The reply is an index by which
    /// every tombstone is in the log.
    Collect { through: Index },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum GcFailure {
    #[error("too many collections are waiting; try again")]
    Busy,
    #[error("what had ended was collected, but the log could not be compacted: {0}")]
    Compaction(String),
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
