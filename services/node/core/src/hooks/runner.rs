//! Runs the hooks of one alloc or one task, in order, under each hook's [`Policy`](super::hook::Policy).
//!
//! | A hook is | Until | Then it is |
//! |---|---|---|
//! | `Waiting` | the hooks before it are done, and nothing blocks it | `Running` |
//! | `Running` | its call reports `Ready`, or succeeds | `Done` |
//! | `Running` or `Done` | its call fails, and the policy allows a retry | in `Backoff` |
//! | in `Backoff` | the retry pause is over | `Waiting` |
//! | in any state | the runner gives up on it, it is stale, or it has been torn down | `Waiting` |
//!
//! Recovery needs no state of its own. A restarted agent's hooks all begin as `Waiting`, and prepare again, which is
//! idempotent.

use std::time::Duration;

use orch_model::task::TaskWait;

use super::hook::{Definition, Failure, Hook, Prepare};
use super::{ALLOC_HOOKS, HookContext, HookError, HookEvent, HookKind, NodeResources, TASK_HOOKS};
use crate::task::Wait;
use crate::time::{Deadline, later};

#[derive(Debug, Default)]
pub(crate) struct Runner {
    /// The hooks that apply, in order.
    hooks: Vec<HookRun>,
    /// Set from the first step of a teardown until its end. No hook is prepared meanwhile.
    is_tearing_down: bool,
}

/// One hook, and where it is in its life cycle.
#[derive(Debug)]
struct HookRun {
    definition: &'static Definition,
    hook: Box<dyn Hook>,
    state: State,
    /// How many `Prepare` calls in a row have failed.
    failures: u32,
    /// When the runner gives up. It is set from the hook's first turn until the hook is done.
    deadline: Option<Deadline>,
}

#[derive(Debug, PartialEq, Eq)]
enum State {
    /// The hook waits for the hooks before it, for something that blocks it, or for an earlier call to end.
    Waiting,
    /// A `Prepare` call is in flight, and may have said what it is waiting for.
    Running(Option<TaskWait>),
    Backoff {
        until: Duration,
        /// Whether the call failed while the task was running. Such a pause is cut short if the task has to start
        /// again.
        began_while_task_ran: bool,
    },
    Done,
}

impl Runner {
    /// Creates the hooks that apply to the context's alloc or task, and gives them the outputs that were recovered from
    /// earlier agents.
    pub fn new(cx: &mut HookContext, node: &mut NodeResources) -> Self {
        let mut hooks = Vec::new();
        for definition in if cx.is_task() { TASK_HOOKS } else { ALLOC_HOOKS } {
            let Some(mut hook) = (definition.create)(cx, node) else { continue };
            if let Some(output) = cx.calls().output(&cx.id(definition.kind)).cloned() {
                hook.output(output, cx);
            }
            hooks.push(HookRun { definition, hook, state: State::Waiting, failures: 0, deadline: None });
        }
        Self { hooks, is_tearing_down: false }
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty()
    }

    /// Whether a hook has a `Prepare` call in flight that has not reported `Ready` yet.
    pub fn is_preparing(&self) -> bool {
        self.hooks.iter().any(|run| matches!(run.state, State::Running(_)))
    }

    /// When [`Self::enforce_deadlines`] next has something to do, on the monotonic clock.
    pub fn deadline(&self) -> Option<Duration> {
        self.hooks.iter().filter_map(HookRun::next_deadline).min()
    }

    /// Ends the pauses that are over, and gives up on the hooks that have taken too long.
    pub fn enforce_deadlines(&mut self, cx: &mut HookContext) {
        for run in &mut self.hooks {
            run.enforce_deadlines(cx);
        }
    }

    /// Clears the deadlines of the waiting hooks. Call this while the alloc waits for a sync, so that this time does
    /// not count against their timeouts.
    pub fn suspend(&mut self) {
        for run in self.hooks.iter_mut().filter(|run| run.state == State::Waiting) {
            run.deadline = None;
        }
    }

    /// Takes the next step in preparing the hooks. Returns what tasks have to wait for, or `None` if every hook is
    /// done.
    pub fn prepare(&mut self, cx: &mut HookContext, node: &mut NodeResources) -> Option<Wait> {
        if self.is_tearing_down {
            let first = self.hooks.first_mut()?;
            first.ensure_deadline(cx);
            return Some(first.wait());
        }
        self.hooks.iter_mut().find_map(|run| run.prepare(cx, node))
    }

    /// Lets each hook act on the present state of its alloc or task.
    pub fn update(&mut self, cx: &mut HookContext, node: &mut NodeResources) {
        // A restart of all tasks can revive a task in the middle of its teardown, which has to finish first.
        if self.is_tearing_down && !(cx.is_task() && self.tear_down(cx)) {
            return;
        }
        let runs_while_task_runs = self.hooks.iter().any(|run| run.definition.policy.runs_while_task_runs);
        if cx.is_task() && cx.is_active() && runs_while_task_runs {
            self.prepare(cx, node);
        }
        for run in &mut self.hooks {
            run.hook.update(cx, node);
        }
    }

    /// Takes the next step of the teardown. Returns whether nothing of the hooks is left.
    pub fn tear_down(&mut self, cx: &mut HookContext) -> bool {
        self.is_tearing_down = !cx.tear_down();
        if !self.is_tearing_down {
            self.hooks.iter_mut().for_each(HookRun::reset);
        }
        !self.is_tearing_down
    }

    pub fn handle(&mut self, kind: HookKind, event: HookEvent, cx: &mut HookContext) {
        if let Some(run) = self.find(kind) {
            run.handle(event, cx);
        }
    }

    /// Tells a hook that its event is in the log.
    pub fn logged(&mut self, kind: HookKind, cx: &mut HookContext, node: &mut NodeResources) {
        if let Some(run) = self.find(kind) {
            run.hook.logged(cx, node);
        }
    }

    fn find(&mut self, kind: HookKind) -> Option<&mut HookRun> {
        self.hooks.iter_mut().find(|run| run.definition.kind == kind)
    }
}

impl HookRun {
    /// Returns what tasks have to wait for, or `None` if the hook is done.
    fn prepare(&mut self, cx: &mut HookContext, node: &mut NodeResources) -> Option<Wait> {
        let kind = self.definition.kind;
        let is_starting = cx.is_task() && !cx.is_active();
        match self.state {
            State::Done if is_starting && self.hook.is_stale(cx) => self.reset(),
            State::Backoff { began_while_task_ran: true, .. } if is_starting => self.reset(),
            _ => {}
        }
        if self.state == State::Waiting && cx.may_start_tasks() {
            self.ensure_deadline(cx);
            if cx.calls().is_busy(&cx.id(kind)) {
                cx.cancel(kind);
            } else {
                match self.hook.prepare(cx, node) {
                    Prepare::Blocked(wait) => return Some(Wait { until: self.wait().until.or(wait.until), ..wait }),
                    Prepare::Call(args) => {
                        cx.call_prepare(kind, args);
                        self.state = State::Running(None);
                    }
                    Prepare::Done => self.become_done(cx),
                }
            }
        }
        if self.state == State::Done && !cx.has_unlogged_event(kind) { None } else { Some(self.wait()) }
    }

    fn wait(&self) -> Wait {
        let reason = match &self.state {
            State::Running(Some(reason)) => reason.clone(),
            _ => self.hook.wait_reason(),
        };
        Wait { reason, until: self.deadline.map(|deadline| deadline.wall) }
    }

    fn handle(&mut self, event: HookEvent, cx: &mut HookContext) {
        match event {
            HookEvent::Updated(result) => self.hook.updated(result, cx),
            HookEvent::TornDown(Ok(())) => {}
            HookEvent::TornDown(Err(error)) => {
                let count = cx.calls().teardown_failures(&cx.id(self.definition.kind));
                self.hook.teardown_failed(&Failure { error: &error, count, will_retry: true }, cx);
            }
            // The call is one that the runner has given up on, or that was made before the alloc was adopted.
            _ if matches!(self.state, State::Waiting | State::Backoff { .. }) => {}
            HookEvent::Waiting(reason) => {
                if let State::Running(current) = &mut self.state {
                    *current = Some(reason);
                }
            }
            HookEvent::TaskEvent(event) => cx.emit(&event),
            HookEvent::Output(output) => self.hook.output(output, cx),
            HookEvent::Ready => self.become_done(cx),
            HookEvent::Prepared(Ok(output)) => {
                if let Some(output) = output {
                    self.hook.output(output, cx);
                }
                self.become_done(cx);
            }
            HookEvent::Prepared(Err(error)) => self.failed(self.hook.explain(error), cx),
        }
    }

    fn become_done(&mut self, cx: &mut HookContext) {
        if self.state != State::Done {
            self.reset();
            self.state = State::Done;
            self.hook.prepared(cx);
        }
    }

    fn failed(&mut self, error: HookError, cx: &mut HookContext) {
        let policy = self.definition.policy;
        self.failures = self.failures.saturating_add(1);
        let is_exhausted = error.is_permanent() || policy.max_tries.is_some_and(|limit| self.failures >= limit);
        let will_retry = cx.is_active() || !is_exhausted;
        self.hook.prepare_failed(&Failure { error: &error, count: self.failures, will_retry }, cx);
        if will_retry {
            let until = later(cx.now(), policy.retry_pause);
            self.state = State::Backoff { until, began_while_task_ran: cx.is_active() };
        } else {
            self.give_up(error, cx);
        }
    }

    fn enforce_deadlines(&mut self, cx: &mut HookContext) {
        if let State::Backoff { until, began_while_task_ran } = self.state
            && until <= cx.now().steady
        {
            self.state = State::Waiting;
            // The task was running during the failed call, so it was not waiting for the hook. The timeout begins again
            // with the next call.
            self.deadline.take_if(|_| began_while_task_ran);
        }
        if !self.deadline.is_some_and(|deadline| deadline.has_passed(cx.now())) {
            return;
        }
        if cx.is_active() {
            self.deadline = None;
            self.ensure_deadline(cx);
        } else {
            let timeout = self.definition.policy.timeout.unwrap_or_default();
            self.give_up(HookError::transient(format!("it has waited {timeout:?} for {}", self.wait().reason)), cx);
        }
    }

    fn next_deadline(&self) -> Option<Duration> {
        let retry = if let State::Backoff { until, .. } = self.state { Some(until) } else { None };
        retry.into_iter().chain(self.deadline.map(|deadline| deadline.steady)).min()
    }

    fn ensure_deadline(&mut self, cx: &HookContext) {
        if self.deadline.is_none() {
            self.deadline = self.definition.policy.timeout.map(|timeout| Deadline::after(cx.now(), timeout));
        }
    }

    fn give_up(&mut self, error: HookError, cx: &mut HookContext) {
        cx.cancel(self.definition.kind);
        self.reset();
        cx.fail_waiting_tasks(error);
    }

    fn reset(&mut self) {
        self.state = State::Waiting;
        self.failures = 0;
        self.deadline = None;
    }
}
