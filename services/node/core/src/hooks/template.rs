//! Renders a task's templates before it starts, and carries out their `change_mode` while it runs.
//!
//! The `Prepare` call reports that it is ready after the first rendering, and goes on for as long as a template can
//! change.

use std::time::Duration;

use orch_model::job;
use orch_model::task::{TaskEventKind, TaskWait};

use super::change_mode::{ChangeQueue, ChangeSource};
use super::hook::{Definition, Failure, Hook, Policy, Prepare};
use super::{ChangeResult, HookContext, HookKind, HookOutput, NodeResources, PrepareArgs};

pub(super) const HOOK: Definition = Definition { kind: HookKind::Template, policy: POLICY, create };

/// With one try, each failure before the task starts counts as a failed start, and the task's restart policy applies.
/// `retry_pause` matters only while the task is running, when the runner retries without limit.
pub(super) const POLICY: Policy = Policy {
    timeout: Some(Duration::from_secs(3600)),
    max_tries: Some(1),
    retry_pause: Duration::from_secs(60),
    is_cancellable: true,
    runs_while_task_runs: true,
    needs_teardown: false,
};

const CHANGE_SOURCE: ChangeSource = ChangeSource {
    kind: HookKind::Template,
    restart_reason: "a template has changed",
    signalled_by: "a changed template",
    event: |message| TaskEventKind::Template { message },
};

#[derive(Debug)]
struct TemplateHook {
    /// The number of the attempt for which the templates last became ready.
    rendered_for: Option<u32>,
    changes: ChangeQueue,
}

/// Whether the core must be told the variables of the task's templates. Only services use them, but the answer is the
/// same for a task with no service, because an update in place can add one.
pub fn needs_variables(task: &job::Task) -> bool {
    task.templates.iter().any(|template| template.env)
}

fn create(cx: &mut HookContext, _: &mut NodeResources) -> Option<Box<dyn Hook>> {
    if cx.task_spec()?.templates.is_empty() {
        return None;
    }
    Some(Box::new(TemplateHook { rendered_for: None, changes: ChangeQueue::new(&CHANGE_SOURCE) }))
}

impl Hook for TemplateHook {
    fn wait_reason(&self) -> TaskWait {
        TaskWait::Start
    }

    fn prepare(&mut self, cx: &mut HookContext, _: &mut NodeResources) -> Prepare {
        Prepare::Call(if !cx.is_active() && must_render_again(cx) { PrepareArgs::Refresh } else { PrepareArgs::None })
    }

    fn output(&mut self, output: HookOutput, cx: &mut HookContext) {
        match output {
            HookOutput::Variables(variables) => cx.set_variables(variables),
            HookOutput::Changed(actions) => self.changes.extend(actions),
            _ => {}
        }
    }

    fn prepared(&mut self, cx: &mut HookContext) {
        self.rendered_for = cx.task().map(|task| task.number());
    }

    fn prepare_failed(&mut self, failure: &Failure, cx: &mut HookContext) {
        report_unwatched(failure, cx);
    }

    fn is_stale(&self, cx: &HookContext) -> bool {
        self.rendered_for != cx.task().map(|task| task.number()) && must_render_again(cx)
    }

    fn update(&mut self, cx: &mut HookContext, _: &mut NodeResources) {
        self.changes.apply(cx);
    }

    fn updated(&mut self, result: ChangeResult, cx: &mut HookContext) {
        self.changes.finished(result, cx);
    }
}

/// Whether the templates must be rendered again for the attempt that is about to start. That is so if the task's
/// `restart` block has `render_templates`. It is also so after a restart of all tasks, if no call has kept the files up
/// to date, as for a task that had completed.
fn must_render_again(cx: &HookContext) -> bool {
    let is_unwatched = cx.task().is_some_and(|task| task.restarts_in_order()) && !cx.is_preparing(HookKind::Template);
    is_unwatched || cx.task_spec().is_some_and(|task| task.restart.render_templates)
}

/// Adds a task event which says that the running task's templates are not updated until the failed call is retried.
pub(super) fn report_unwatched(failure: &Failure, cx: &mut HookContext) {
    if failure.will_retry {
        let message = format!("Its templates are not watched for {:?}: {}", POLICY.retry_pause, failure.error);
        cx.emit_urgent(TaskEventKind::Template { message: message.into() });
    }
}
