//! Fetches a task's artifacts before it first starts.

use orch_model::task::TaskWait;

use super::hook::{Definition, Failure, Hook, Policy};
use super::{HookContext, HookKind, NodeResources, template};

pub(super) const HOOK: Definition =
    Definition { kind: HookKind::Artifact, policy: Policy { runs_while_task_runs: false, ..template::POLICY }, create };

#[derive(Debug)]
struct ArtifactHook;

fn create(cx: &mut HookContext, _: &mut NodeResources) -> Option<Box<dyn Hook>> {
    if cx.task_spec()?.artifacts.is_empty() { None } else { Some(Box::new(ArtifactHook)) }
}

impl Hook for ArtifactHook {
    fn wait_reason(&self) -> TaskWait {
        TaskWait::Start
    }

    /// A restarted agent prepares this hook again for a running task, because it comes before the template hook, which
    /// has to be resumed. So a failure here keeps the task's templates from being watched.
    fn prepare_failed(&mut self, failure: &Failure, cx: &mut HookContext) {
        template::report_unwatched(failure, cx);
    }
}
