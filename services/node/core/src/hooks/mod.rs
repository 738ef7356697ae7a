//! Hooks: the steps that prepare an alloc or a task before it starts, and that are torn down after it ends.
//!
//! An alloc runs [`ALLOC_HOOKS`] in order, and then each of its tasks runs [`TASK_HOOKS`] in order. A task starts only
//! when all of those are done. Teardown goes in reverse order, and an alloc ends only when the teardown is complete.
//!
//! | Module | Job |
//! |---|---|
//! | [`hook`] | The trait that each hook implements, and its retry policy |
//! | [`runner`] | Preparation: order, waits, deadlines and retries |
//! | [`calls`] | The calls in flight, the resources on the node, and teardown |
//! | [`messages`] | What the core and the agent say to each other about hooks |
//! | [`context`] | What a hook can see and do |
//!
//! The other modules are the hooks themselves, and [`change_mode`], for hooks that act on a running task. The work of
//! each hook is done by the module of the same name in the agent.

mod artifact;
mod calls;
mod change_mode;
mod context;
mod disk;
mod hook;
mod messages;
mod network;
mod ports;
mod runner;
mod template;

pub(crate) use self::calls::CallTable;
pub use self::change_mode::{ChangeAction, ChangeResult};
pub(crate) use self::context::{HookContext, NodeResources};
pub use self::disk::DiskOutcome;
use self::hook::Definition;
pub use self::messages::{HookAction, HookError, HookEvent, HookId, HookOutput, PrepareArgs};
pub(crate) use self::runner::Runner;
pub use self::template::needs_variables;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum HookKind {
    Disk,
    Ports,
    Network,
    Artifact,
    Template,
}

/// The hooks of an alloc, in order. The network forwards the alloc's ports to it, so it comes after the ports.
const ALLOC_HOOKS: &[Definition] = &[disk::HOOK, ports::HOOK, network::HOOK];

/// The hooks of a task, in order. A template's source can be an artifact, so templates come after artifacts.
const TASK_HOOKS: &[Definition] = &[artifact::HOOK, template::HOOK];

impl HookKind {
    /// The hook's position in the order of preparation, and its definition.
    fn lookup(self) -> (usize, &'static Definition) {
        let mut all = ALLOC_HOOKS.iter().chain(TASK_HOOKS).enumerate();
        all.find(|(_, definition)| definition.kind == self).expect("every kind of hook is in one of the two lists")
    }
}
