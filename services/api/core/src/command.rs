//! What a user can ask for, and the answers.

use std::sync::Arc;

use orch_model::job::{JobKind, JobSpec, MAX_JOB_BYTES};
use orch_model::node::MetaChanges;
use orch_model::secret::Sealed;
use orch_model::task::Action;
use orch_model::variable::VariableKey;
use orch_model::{Actor, AllocId, EvalId, FormatLevel, Index, JobKey, Name, NodeId};
use orch_state::cluster::StoredVariable;

use super::{
    AccessCommand, AccessRejection, KeyCommand, KeyRejection, Launch, LaunchRefusal, Operation, Preserve, Refusal,
    ScopeCommand, ScopeRejection, VariableChange,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub actor: Actor,
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Operate(Operation),
    Access(AccessCommand),
    Keyring(KeyCommand),
    Scope(ScopeCommand),
    Variable(VariableChange),
    Register {
        job: JobKey,
        spec: Box<JobSpec>,
        /// Whether it is registered as stopped.
        stop: bool,
        /// Only if the job's latest version is at this index. Zero means only if there is no such job.
        check_index: Option<Index>,
        /// The file that it was read from.
        source: Option<Sealed>,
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
    /// Registers a child of `job`.
    Launch {
        job: JobKey,
        launch: Launch,
    },
    StopAlloc {
        alloc: AllocId,
        skip_shutdown_delay: bool,
    },
    /// Puts on record what is then asked of the alloc's node.
    Act {
        alloc: AllocId,
        task: Option<Name>,
        action: Action,
    },
    /// Likewise.
    ChangeNodeMeta {
        node: NodeId,
        changes: MetaChanges,
    },
    /// Likewise.
    EndStray {
        node: NodeId,
        alloc: AllocId,
    },
    SetEligibility {
        node: NodeId,
        eligible: bool,
    },
}

impl Command {
    /// Whether it can wait while the scheduler is behind. What stops or mends something cannot.
    pub fn adds_work(&self) -> bool {
        matches!(self, Self::Register { stop: false, .. } | Self::Launch { .. } | Self::Evaluate { .. })
    }
}

/// A [`Reply`] that does not know its place in the log yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Receipt {
    pub eval: Option<EvalId>,
    /// Where the job or node last changed, when this command leaves it as it is.
    pub kept: Option<Index>,
}

impl Receipt {
    pub fn at(self, index: Index) -> Reply {
        Reply { index, eval: self.eval, modified: self.kept.unwrap_or(index) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reply {
    /// The record that holds the command's events. With none, how far the log had come.
    pub index: Index,
    pub eval: Option<EvalId>,
    /// Where the job got its latest version, or the node last changed.
    pub modified: Index,
}

/// Why a command appended nothing. Nomad's clients look for the words that open some of these.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Operation(#[from] Refusal),
    #[error(transparent)]
    Access(#[from] AccessRejection),
    #[error(transparent)]
    Keyring(#[from] KeyRejection),
    #[error(transparent)]
    Launch(#[from] LaunchRefusal),
    #[error(transparent)]
    Scope(#[from] ScopeRejection),
    #[error("namespace {0:?} does not exist; check its name, or create it with `orchctl namespace apply {0}`")]
    UnknownNamespace(Name),
    #[error("region {asked:?} is not served here; this cluster is region {served:?}")]
    UnknownRegion { asked: Name, served: Name },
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
    #[error("the job takes {bytes} bytes in the log, and the limit is {MAX_JOB_BYTES}; split it, or shorten its text")]
    JobTooLarge { bytes: usize },
    #[error(
        "job {job} is a {} job, and cannot become a {} job; purge it first, or use another ID",
        .from.as_str(), .to.as_str()
    )]
    KindChanged { job: JobKey, from: JobKind, to: JobKind },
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
