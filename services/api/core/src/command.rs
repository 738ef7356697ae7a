//! The commands that change the cluster, and the replies and rejections that they get.

use std::sync::Arc;

use orch_model::job::JobSpec;
use orch_model::node::MetaChanges;
use orch_model::record::Sender;
use orch_model::secret::Sealed;
use orch_model::task::Action;
use orch_model::variable::VariableKey;
use orch_model::{Actor, AllocId, EvalId, FormatLevel, Index, JobKey, Name, NodeId};
use orch_state::admission::AdmissionRejection;
use orch_state::cluster::StoredVariable;

use crate::{
    AccessCommand, AccessRejection, KeyCommand, KeyRejection, Launch, LaunchRejection, Operation, OperationRejection,
    Preserve, ScopeCommand, ScopeRejection, VariableChange,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub actor: Actor,
    /// Where the request came from. It is `None` for a service's own command.
    pub sender: Option<Sender>,
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Acts on an existing job, deployment or node, or configures the scheduler.
    Operate(Operation),
    Access(AccessCommand),
    Keyring(KeyCommand),
    /// Sets or deletes a namespace or a node pool.
    Scope(ScopeCommand),
    Variable(VariableChange),
    Register {
        job: JobKey,
        spec: Box<JobSpec>,
        /// Whether the job is registered as stopped.
        stop: bool,
        /// If set, the job's latest version must be at this index. Zero means that the job must not exist.
        check_index: Option<Index>,
        /// The text of the job file that the spec was read from.
        source: Option<Sealed>,
        /// Which counts and resources to copy from the job's current version.
        preserve: Preserve,
    },
    /// Stops a job. A purge also frees its name.
    Deregister {
        job: JobKey,
        purge: bool,
        skip_shutdown_delay: bool,
    },
    Evaluate {
        job: JobKey,
        force_reschedule: bool,
    },
    /// Dispatches the parameterized job `job`, or forces a launch of the periodic job `job`.
    Launch {
        job: JobKey,
        launch: Launch,
    },
    StopAlloc {
        alloc: AllocId,
        skip_shutdown_delay: bool,
    },
    /// Records a restart, a signal or a command for an alloc's tasks. The route then sends the request to the node.
    Act {
        alloc: AllocId,
        task: Option<Name>,
        action: Action,
        /// The sealed arguments of a command.
        arguments: Option<Sealed>,
    },
    /// Records a change to a node's metadata. The route then sends the request to the node.
    ChangeNodeMeta {
        node: NodeId,
        changes: MetaChanges,
    },
    /// Records that a stray is to be ended. The route then sends the request to the node.
    EndStray {
        node: NodeId,
        alloc: AllocId,
    },
    SetEligibility {
        node: NodeId,
        eligible: bool,
    },
}

/// The part of a [`Reply`] that is known before the command's events have an index in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Receipt {
    pub eval: Option<EvalId>,
    /// If the command leaves its job or node unchanged, the index of the last change.
    pub unchanged_since: Option<Index>,
}

impl Receipt {
    pub fn into_reply(self, index: Index) -> Reply {
        Reply { index, eval: self.eval, modified: self.unchanged_since.unwrap_or(index) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reply {
    /// The index of the record that holds the command's events. If the command had no events, it is the index of the
    /// state that the command was decided against.
    pub index: Index,
    pub eval: Option<EvalId>,
    /// The index at which the job got its latest version, or the node last changed.
    pub modified: Index,
}

/// Why a command was rejected. Nomad's clients match the first words of some of these messages, so keep those.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Admission(#[from] AdmissionRejection),
    #[error(transparent)]
    Operation(#[from] OperationRejection),
    #[error(transparent)]
    Access(#[from] AccessRejection),
    #[error(transparent)]
    Keyring(#[from] KeyRejection),
    #[error(transparent)]
    Launch(#[from] LaunchRejection),
    #[error(transparent)]
    Scope(#[from] ScopeRejection),
    #[error("variable {key} is not at the index that was checked; read it, and try again")]
    VariableChanged { key: VariableKey, current: Option<Arc<StoredVariable>> },
    #[error("job not found: there is no job {0}; check its ID and namespace")]
    UnknownJob(JobKey),
    #[error("alloc not found: there is no alloc {0}; it may have been collected")]
    UnknownAlloc(AllocId),
    #[error("alloc {0} has ended, and has no task to restart, signal or run a command in")]
    AllocEnded(AllocId),
    #[error("the alloc has no task of that name; `orchctl alloc status` lists its tasks")]
    UnknownTask,
    #[error("node not found: there is no node {0}; it may have been collected")]
    UnknownNode(NodeId),
    #[error("the agent of node {} is too old to end a stray; upgrade it, or end the process by hand", .0.short())]
    NodeTooOld(NodeId),
    #[error("Enforcing job modify index {expected}: job {job} is at index {found}; review it, and submit again")]
    StaleIndex { job: JobKey, expected: Index, found: Index },
    #[error("Enforcing job modify index {expected}: job {job} does not exist; use index 0 to create it")]
    NoJobToCheck { job: JobKey, expected: Index },
    #[error(
        "this needs format level {needs} for its {event} event, and the log is at level {level}; the level rises once \
         every control service is upgraded, and `orchctl status` shows which are not"
    )]
    LevelTooLow { event: &'static str, needs: FormatLevel, level: FormatLevel },
}
