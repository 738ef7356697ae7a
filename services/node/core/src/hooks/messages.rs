//! The payloads of [`Effect::Hook`](crate::Effect::Hook) and [`Input::Hook`](crate::Input::Hook).

use std::net::Ipv4Addr;

use orch_model::job::OnChange;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{AllocId, Name};

use super::{ChangeAction, ChangeResult, DiskOutcome, HookKind};
use crate::environment::Variables;
use crate::{AttemptSpec, StartFailure, truncate_reason};

/// One hook of one alloc or task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookId {
    pub alloc: AllocId,
    /// `None` for a hook of the whole alloc.
    pub task: Option<Name>,
    pub kind: HookKind,
}

impl HookId {
    pub fn of_alloc(alloc: AllocId, kind: HookKind) -> Self {
        Self { alloc, task: None, kind }
    }
}

/// What the core asks of a hook. `Prepare` and `TearDown` are *calls*: a hook has at most one in flight, and each must
/// be idempotent, because it is repeated after a failure and by a restarted agent.
#[derive(Debug, Clone)]
pub enum HookAction {
    /// Make whatever is missing. The call's last event is [`HookEvent::Prepared`].
    Prepare {
        /// The hook's task, or the alloc's first task for a hook of the whole alloc.
        task: Box<AttemptSpec>,
        args: PrepareArgs,
    },
    /// End the `Prepare` call in flight as soon as possible. It still has to send its last event.
    Cancel,
    /// Carry out a `change_mode` on the running task. Reply with [`HookEvent::Updated`].
    Update(ChangeAction),
    /// Remove all that the hook has made. Reply with [`HookEvent::TornDown`].
    TearDown,
}

/// What a hook needs to know to prepare, beyond its task.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum PrepareArgs {
    #[default]
    None,
    /// The files of the previous alloc are on this node, in the directory of one of these allocs, which have all ended.
    /// A disk hook without this argument copies the files from another node.
    LocalDisk(Vec<AllocId>),
    /// Do the work again, even if an earlier call has completed it.
    Refresh,
}

#[derive(Debug, Clone, PartialEq)]
pub enum HookEvent {
    /// What the call is waiting for at present. The pending tasks show it.
    Waiting(TaskWait),
    /// An event for the hook's task, or for every live task if the hook belongs to the whole alloc.
    TaskEvent(TaskEventKind),
    Output(HookOutput),
    /// Tasks may start, but the call is not over: it keeps its result up to date, as by rendering templates again.
    Ready,
    /// The `Prepare` call is over: it touches no file any more, and has no process left.
    Prepared(Result<Option<HookOutput>, HookError>),
    Updated(ChangeResult),
    /// The `TearDown` call is over. Success means that nothing of the hook is left.
    TornDown(Result<(), HookError>),
}

/// What a hook's work has produced.
#[derive(Debug, Clone, PartialEq)]
pub enum HookOutput {
    /// The alloc's address on a network of its own.
    Address(Ipv4Addr),
    Disk(DiskOutcome),
    /// The variables that the hook adds to the task's environment, as they are now.
    Variables(Variables),
    /// Files have been rewritten, and their `change_mode`s ask for these actions.
    Changed(Vec<OnChange>),
}

/// Why a call failed, and whether a retry can help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct HookError {
    reason: Name,
    is_permanent: bool,
}

impl HookError {
    /// A failure that may go away, such as a server that is down. The hook's retry policy applies.
    pub fn transient(reason: impl ToString) -> Self {
        Self { reason: truncate_reason(&reason.to_string()), is_permanent: false }
    }

    /// A failure that would only repeat, such as a template with a syntax error. The tasks that wait for the hook fail.
    pub fn permanent(reason: impl ToString) -> Self {
        Self { is_permanent: true, ..Self::transient(reason) }
    }

    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// Replaces the reason with what `rewrite` makes of it, for example to keep secrets out of the log.
    pub fn map_reason(self, rewrite: impl FnOnce(&str) -> String) -> Self {
        Self { reason: truncate_reason(&rewrite(&self.reason)), ..self }
    }
}

impl From<StartFailure> for HookError {
    fn from(failure: StartFailure) -> Self {
        Self { reason: failure.reason, is_permanent: failure.permanent }
    }
}

impl From<HookError> for StartFailure {
    fn from(error: HookError) -> Self {
        Self { reason: error.reason, permanent: error.is_permanent }
    }
}
