//! One alloc's state machine. An alloc runs, begins to shut down for the first reason that arises, and ends once all of
//! its processes are gone and its hooks are torn down.

mod cores;
mod health;
mod hooks;
mod limits;
mod requests;
mod shutdown;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job::{self, Group, JobVersion};
use orch_model::node::NodeInfo;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{AllocId, Event, Now};
use orch_state::orders::AllocOrders;

use self::limits::Age;
use self::shutdown::{EndMark, Shutdown, ShutdownCause};
use crate::attempt_spec::GroupSpec;
use crate::context::Context;
use crate::coordinator::TaskCoordinator;
use crate::health::HealthTracker;
use crate::hooks::{HookId, NodeResources, Runner};
use crate::services::Services;
use crate::task::{RestartRules, Task, Urgency, Wait};
use crate::{Attempt, AttemptId, AttemptSpec, Effect, RestartCause, RestartCheckpoint, StartFailure};

#[derive(Debug)]
pub(crate) struct Alloc {
    pub order: Arc<AllocOrders>,
    /// `None` when the job is gone. The alloc then has no tasks, and any processes that it has left are stopped by
    /// [`Untracked`](crate::untracked::Untracked).
    spec: Option<GroupSpec>,
    /// In the order of the group's tasks.
    tasks: Box<[Task]>,
    /// The hooks of the whole alloc. Each task has a runner of its own.
    hooks: Runner,
    /// The events that hooks want appended to the log and that are not there yet, oldest first.
    hook_events: Vec<(HookId, Event)>,
    has_new_hook_events: bool,
    shutdown: Option<Box<Shutdown>>,
    ended: Option<Outcome>,
    /// Whether a sync has listed the alloc since this agent started. Only then does `order` hold the health verdict and
    /// the services that earlier agents reported.
    is_confirmed: bool,
    health: HealthTracker,
    services: Services,
    /// `None` until a task has begun to start.
    age: Option<Age>,
    /// When `stop_on_client_after` stops the alloc, unless a scheduler replies to a heartbeat before then.
    cut_off_at: Option<Duration>,
}

/// What an alloc left on the node under earlier agents.
#[derive(Debug, Default)]
pub(crate) struct AllocHistory {
    /// In the order of their ids.
    pub attempts: Vec<Attempt>,
    /// The outcome in the alloc's end mark, a file which says that the alloc was shutting down.
    pub end_mark: Option<Outcome>,
    /// The restart marks, which say that an attempt was stopped to restart its task and not to end the alloc.
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    /// Each checkpoint is keyed by the first attempt that it does not cover.
    pub restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
    /// Whether the alloc is known to have run, whether or not it has left any claims.
    pub has_run: bool,
}

impl Alloc {
    /// Accepts an alloc, and replays its history. Follow this with [`Self::create_hooks`].
    pub fn new(
        order: Arc<AllocOrders>,
        job: Option<&Arc<JobVersion>>,
        history: &AllocHistory,
        cx: &mut Context,
    ) -> Self {
        let now = cx.now;
        let spec = job.and_then(|job| GroupSpec::find(job, &order.placement.group));
        let tasks = task_specs(spec.as_ref()).iter().map(|task| Task::new(task.name.clone())).collect();
        let began = history.attempts.iter().filter_map(|attempt| attempt.status.began()).min();
        let mut alloc = Self {
            order,
            spec,
            tasks,
            hooks: Runner::default(),
            hook_events: Vec::new(),
            has_new_hook_events: false,
            shutdown: None,
            ended: None,
            is_confirmed: false,
            health: HealthTracker::default(),
            services: Services::new(),
            age: began.map(|began| Age::new(began, now)),
            cut_off_at: None,
        };
        alloc.replay(history, cx);

        if let Some(outcome) = history.end_mark {
            alloc.begin_shutdown(ShutdownCause::FixedOutcome(outcome), now).end_mark = EndMark::Written;
        } else if alloc.spec.is_none() {
            let outcome = if alloc.order.stop.is_some() { Outcome::Stopped } else { Outcome::Failed };
            alloc.begin_shutdown(ShutdownCause::FixedOutcome(outcome), now);
        } else if history.has_run && !alloc.has_claims() {
            for task in &mut alloc.tasks {
                task.fail(now.wall, "it has run before, and its node has no record of how that ended");
            }
        }
        alloc.enforce_run_limit(now);
        alloc.shut_down_if_due(now);
        if let Some(shutdown) = &mut alloc.shutdown {
            shutdown.is_recovered = true;
        }
        alloc
    }

    fn replay(&mut self, history: &AllocHistory, cx: &mut Context) {
        for (next, &checkpoint) in &history.restart_checkpoints {
            if let Some((task, _)) = self.task_named(&next.task) {
                task.restore_checkpoint(next.number, checkpoint);
            }
        }
        for attempt in &history.attempts {
            if let Some((task, rules)) = self.task_named(&attempt.id.task) {
                task.adopt(attempt.id.number, &attempt.status, history.restarts.get(&attempt.id).copied(), rules, cx);
            }
        }
        for task in self.tasks.iter_mut().filter(|task| !task.is_claimed()) {
            task.emit(cx.now.wall, TaskEventKind::Received, Urgency::Deferred);
        }
    }

    pub fn id(&self) -> AllocId {
        self.order.placement.alloc
    }

    pub fn ended(&self) -> Option<Outcome> {
        self.ended
    }

    pub fn group(&self) -> Option<&Group> {
        self.spec.as_ref().map(GroupSpec::group)
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub fn tasks_mut(&mut self) -> &mut [Task] {
        &mut self.tasks
    }

    /// Whether any task has been started, by this agent or an earlier one.
    pub fn has_claims(&self) -> bool {
        self.tasks.iter().any(Task::is_claimed)
    }

    /// Whether any task has a process, or may have one at any moment.
    pub fn is_active(&self) -> bool {
        self.tasks.iter().any(Task::is_active)
    }

    /// Whether tasks may start before the node has had a sync. That is safe only for an alloc that has started before,
    /// and was not shutting down under an earlier agent. The end of any other alloc may have been in the log for a long
    /// time, and only a sync can tell.
    pub fn may_start_unsynced(&self) -> bool {
        self.has_claims() && self.shutdown.as_ref().is_none_or(|shutdown| !shutdown.is_recovered)
    }

    /// Whether `attempt` is the active attempt of one of the tasks.
    pub fn accounts_for(&self, attempt: &AttemptId) -> bool {
        self.tasks.iter().any(|task| task.name == attempt.task && task.is_active_attempt(attempt.number))
    }

    /// Describes the current attempt of the task at this index.
    pub fn describe_attempt(&self, index: usize, node: &Arc<NodeInfo>) -> Option<AttemptSpec> {
        Some(AttemptSpec::new(self.tasks.get(index)?.attempt(self.id()), &self.order, self.spec.as_ref()?, index, node))
    }

    pub fn task_at(&mut self, index: usize) -> Option<(&mut Task, RestartRules<'_>)> {
        let spec = self.spec.as_ref()?;
        let task = spec.group().tasks.get(index)?;
        let may_restart = self.shutdown.as_ref().is_none_or(|shutdown| task.is_poststop() && !shutdown.is_immediate);
        Some((&mut self.tasks[index], RestartRules { spec: task, kind: spec.job.spec.kind, may_restart }))
    }

    fn task_index(&self, name: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.name == name)
    }

    fn task_named(&mut self, name: &str) -> Option<(&mut Task, RestartRules<'_>)> {
        self.task_at(self.task_index(name)?)
    }

    /// The task whose active attempt is `attempt`.
    fn task_of_attempt(&mut self, attempt: &AttemptId) -> Option<(&mut Task, RestartRules<'_>)> {
        self.task_named(&attempt.task).filter(|(task, _)| task.is_active_attempt(attempt.number))
    }

    fn coordinator(&self) -> TaskCoordinator<'_> {
        TaskCoordinator { specs: task_specs(self.spec.as_ref()), tasks: &self.tasks }
    }

    pub fn emit_to_live_tasks(&mut self, event: &TaskEventKind, now: Now) {
        for task in self.tasks.iter_mut().filter(|task| task.end().is_none()) {
            task.emit(now.wall, event.clone(), Urgency::Deferred);
        }
    }

    /// Applies a later order. If its job version has other task names, it cannot be applied in place, and the alloc
    /// keeps the version that it runs.
    pub fn update(&mut self, order: Arc<AllocOrders>, job: Option<&Arc<JobVersion>>, now: Now) {
        if let Some(mut spec) = job.and_then(|job| GroupSpec::find(job, &order.placement.group)) {
            let specs = &spec.group().tasks;
            let new_index = |task: &Task| specs.iter().position(|spec| spec.name == task.name);
            if specs.len() == self.tasks.len() && self.tasks.iter().all(|task| new_index(task).is_some()) {
                self.tasks.sort_by_key(new_index);
                if let Some(old) = self.spec.take() {
                    spec.address = old.address;
                    spec.shared_cores = old.shared_cores;
                }
                self.spec = Some(spec);
            }
        }
        self.order = order;
        self.shut_down_if_due(now);
    }

    pub fn started(&mut self, attempt: &Attempt, cx: &mut Context) {
        if let Some((task, rules)) = self.task_of_attempt(&attempt.id) {
            task.observe(&attempt.status, rules, cx);
        }
    }

    pub fn start_failed(&mut self, attempt: &AttemptId, failure: StartFailure, cx: &mut Context) {
        if let Some((task, rules)) = self.task_of_attempt(attempt).filter(|(task, _)| task.is_starting()) {
            task.start_failed(failure, rules, cx);
        }
    }

    /// Applies a state that a driver has reported. A report that a starting task is live is ignored: the task counts as
    /// live only with the reply to its start, so that a stop is never sent while the start is in flight.
    pub fn attempt_changed(&mut self, attempt: &Attempt, cx: &mut Context) {
        if let Some((task, rules)) = self.task_of_attempt(&attempt.id)
            && !(task.is_starting() && attempt.is_live())
        {
            task.observe(&attempt.status, rules, cx);
        }
    }

    pub fn stop_failed(&mut self, attempt: &AttemptId, now: Now) {
        if let Some((task, _)) = self.task_of_attempt(attempt) {
            task.stop_failed(now);
        }
    }

    /// Applies an inventory scan, and returns the active attempts that were missing from both this scan and the last.
    pub fn find_vanished(&mut self, is_shown: impl Fn(&AttemptId) -> bool) -> Vec<AttemptId> {
        let id = self.id();
        let unseen = self.tasks.iter_mut().filter(|task| task.is_active() && !is_shown(&task.attempt(id)));
        unseen.filter_map(|task| task.missed_by_scan().then(|| task.attempt(id))).collect()
    }

    /// Does everything that is due. `sync_wait` is set while the alloc has to wait for a sync. No task starts then, and
    /// the alloc's hooks are not prepared. Returns whether a task is left waiting for a start slot.
    pub fn advance(&mut self, sync_wait: Option<Wait>, node: &mut NodeResources, cx: &mut Context) -> bool {
        for index in 0..self.tasks.len() {
            if let Some((task, rules)) = self.task_at(index) {
                task.fail_if_start_overdue(rules, cx);
            }
        }
        self.move_to_shared_cores(cx);
        if sync_wait.is_some() {
            self.hooks.suspend();
        }
        self.enforce_hook_deadlines(cx);
        self.enforce_run_limit(cx.now);
        self.shut_down_if_due(cx.now);
        self.enforce_cut_off(cx);
        self.stop_for_restarts(cx);
        self.stop_for_shutdown(cx);
        self.update_hooks(node, cx);
        self.mark_end_if_needed(cx);
        let alloc_wait = sync_wait.or_else(|| self.prepare_hooks(None, node, cx));
        self.start_tasks(alloc_wait.as_ref(), node, cx)
    }

    /// This is the only place where a task is started.
    fn start_tasks(&mut self, alloc_wait: Option<&Wait>, node: &mut NodeResources, cx: &mut Context) -> bool {
        let mut needs_start_slot = false;
        for index in 0..self.tasks.len() {
            if !self.tasks[index].wants_start(cx.now) {
                continue;
            }
            let wait = self.task_order_wait(index).or_else(|| alloc_wait.cloned());
            if let Some(wait) = wait.or_else(|| self.prepare_hooks(Some(index), node, cx)) {
                self.tasks[index].wait_for(wait);
            } else if *cx.free_starts == 0 {
                self.tasks[index].wait_for_start_slot(cx.now);
                needs_start_slot = true;
            } else if let Some(attempt_spec) = self.describe_attempt(index, cx.node) {
                *cx.free_starts -= 1;
                let task = &mut self.tasks[index];
                task.begin_start(cx.now);
                task.cores.clone_from(&cx.cores.shared);
                let checkpoint =
                    task.due_checkpoint().map(|due| Effect::CheckpointRestarts(attempt_spec.attempt.clone(), due));
                cx.effects.push(Effect::Start(attempt_spec));
                cx.effects.extend(checkpoint);
            }
        }
        needs_start_slot
    }

    /// What the task has to wait for, if its `lifecycle` puts it after a task that has not started or finished yet.
    fn task_order_wait(&self, index: usize) -> Option<Wait> {
        if self.tasks[index].is_exempt_from_order() {
            return None;
        }
        let coordinator = self.coordinator();
        let blocker = coordinator.blocker(&coordinator.specs[index])?;
        Some(Wait { reason: TaskWait::Task(blocker.clone()), until: None })
    }

    /// When the alloc next has to be advanced, on the monotonic clock.
    pub fn deadline(&self) -> Option<Duration> {
        if self.ended.is_some() {
            return None;
        }
        let own = [self.shutdown_deadline(), self.health.deadline(), self.limit_deadline(), self.hooks.deadline()];
        let of_tasks = self.tasks.iter().flat_map(|task| [task.deadline(), task.hooks.deadline()]);
        let of_checks = self.services.active_checks().map(|check| check.deadline());
        own.into_iter().chain(of_tasks).chain(of_checks).flatten().min()
    }
}

fn task_specs(spec: Option<&GroupSpec>) -> &[job::Task] {
    spec.map_or(&[], |spec| &spec.group().tasks)
}
