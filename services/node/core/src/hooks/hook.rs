//! The trait that each hook implements. It holds only what is particular to one hook, and the runner does the rest.

use std::fmt::Debug;
use std::time::Duration;

use orch_model::task::TaskWait;

use super::{ChangeResult, HookContext, HookError, HookKind, HookOutput, NodeResources, PrepareArgs};
use crate::task::Wait;

/// An entry in `ALLOC_HOOKS` or `TASK_HOOKS`.
#[derive(Debug)]
pub(super) struct Definition {
    pub kind: HookKind,
    pub policy: Policy,
    /// Returns the hook if it applies to the alloc or task, which the node has just accepted or recovered.
    pub create: fn(&mut HookContext, &mut NodeResources) -> Option<Box<dyn Hook>>,
}

/// How the runner treats a hook's *calls*, which are its `Prepare` and `TearDown` requests to the agent.
///
/// When the runner *gives up* on a hook of an alloc, the alloc fails. When it gives up on a hook of a task, that counts
/// as a failed start, so the task's restart policy applies. It never gives up while a task that depends on the hook is
/// running: it goes on retrying, whatever the limits here say.
#[derive(Debug, Clone, Copy)]
pub(super) struct Policy {
    /// How long tasks wait for the hook, over all its tries, before the runner gives up. `None` is no limit.
    pub timeout: Option<Duration>,
    /// After how many failures in a row the runner gives up. `None` is no limit. After a permanent error, the runner
    /// gives up at once.
    pub max_tries: Option<u32>,
    /// The pause before a failed call is repeated. Teardown is repeated until it works.
    pub retry_pause: Duration,
    /// Whether a `Prepare` call is cancelled once it is not wanted. Otherwise it runs on, and its result counts.
    pub is_cancellable: bool,
    /// Whether the hook has work to do while its task runs. A restarted agent resumes such a hook for the tasks it
    /// adopts.
    pub runs_while_task_runs: bool,
    /// Whether a `Prepare` call, even a failed one, can leave something that a `TearDown` call has to remove.
    pub needs_teardown: bool,
}

impl Policy {
    /// No limits, and none of the optional behaviours.
    pub const UNLIMITED: Self = Self {
        timeout: None,
        max_tries: None,
        retry_pause: Duration::from_secs(5),
        is_cancellable: false,
        runs_while_task_runs: false,
        needs_teardown: false,
    };
}

/// What a hook wants to happen when its turn comes.
pub(super) enum Prepare {
    /// Something else on the node has to happen first. The hook is asked again each time that its alloc is advanced.
    Blocked(Wait),
    /// Have the agent do the work.
    Call(PrepareArgs),
    /// The hook needs nothing from the agent.
    Done,
}

/// A failed call.
pub(super) struct Failure<'a> {
    pub error: &'a HookError,
    /// How many calls in a row have failed, this one included.
    pub count: u32,
    pub will_retry: bool,
}

pub(super) trait Hook: Debug + Send + Sync {
    /// The reason that pending tasks report while they wait for the hook, unless its call has sent a more exact one.
    fn wait_reason(&self) -> TaskWait;

    /// Called when the hooks before this one are done, and again for each retry.
    fn prepare(&mut self, _cx: &mut HookContext, _node: &mut NodeResources) -> Prepare {
        Prepare::Call(PrepareArgs::None)
    }

    /// Called with each output of a call. For a restarted agent, it is also called with the output that was recovered
    /// from the node, such as the address of an existing network.
    fn output(&mut self, _output: HookOutput, _cx: &mut HookContext) {}

    /// Called when the hook becomes done.
    fn prepared(&mut self, _cx: &mut HookContext) {}

    /// Adds context to the error of a `Prepare` call.
    fn explain(&self, error: HookError) -> HookError {
        error
    }

    /// Lets the hook tell users of a failed `Prepare` call. If the runner gives up, it reports the error itself.
    fn prepare_failed(&mut self, _failure: &Failure, _cx: &mut HookContext) {}

    /// Called once the event that the hook gave to [`HookContext::log`] is in the log.
    fn logged(&mut self, _cx: &mut HookContext, _node: &mut NodeResources) {}

    /// Whether a task's hook that is done has to be prepared again before the attempt that is about to start.
    fn is_stale(&self, _cx: &HookContext) -> bool {
        false
    }

    /// Called each time that the alloc is advanced, until teardown begins.
    fn update(&mut self, _cx: &mut HookContext, _node: &mut NodeResources) {}

    /// Called with the result of an action that the hook gave to [`HookContext::send_update`].
    fn updated(&mut self, _result: ChangeResult, _cx: &mut HookContext) {}

    /// Lets the hook tell users of a failed `TearDown` call.
    fn teardown_failed(&mut self, _failure: &Failure, _cx: &mut HookContext) {}
}
