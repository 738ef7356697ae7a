//! What a hook can see and do: [`HookContext`] for its own alloc or task, and [`NodeResources`] for what allocs share.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use orch_model::job::{self, Group};
use orch_model::task::TaskEventKind;
use orch_model::{AllocId, Event, Now};
use orch_state::orders::AllocOrders;

use super::{CallTable, ChangeAction, HookAction, HookError, HookId, HookKind, PrepareArgs};
use crate::alloc::Alloc;
use crate::context::Context;
use crate::directory_gc::DirectoryGc;
use crate::environment::Variables;
use crate::ports::Ports;
use crate::provenance::UnlistedAlloc;
use crate::sticky_disks::StickyDisks;
use crate::task::{Task, Urgency};
use crate::untracked::Untracked;
use crate::{AttemptSpec, Effect, RestartCause, TrackedAlloc};

/// The alloc, or the task, that a hook belongs to.
pub(crate) struct HookContext<'a, 'b> {
    alloc: &'a mut Alloc,
    /// The task's index in its group. `None` for the hooks of the whole alloc.
    task: Option<usize>,
    shared: &'a mut Context<'b>,
}

/// The parts of the node that the hooks of several allocs compete for.
pub(crate) struct NodeResources<'a> {
    /// The core's allocs. The one that is being advanced is not among them.
    pub allocs: &'a BTreeMap<AllocId, Box<TrackedAlloc>>,
    pub untracked: &'a Untracked,
    pub unlisted: &'a BTreeMap<AllocId, UnlistedAlloc>,
    pub is_synced: bool,
    pub ports: &'a mut Ports,
    pub disks: &'a mut StickyDisks,
    pub directory_gc: &'a mut DirectoryGc,
}

impl NodeResources<'_> {
    /// Whether the alloc has no process on this node, and will never start one. For an alloc that the core does not
    /// know, only a sync can show that.
    pub fn is_gone(&self, id: AllocId) -> bool {
        let has_ended = self.allocs.get(&id).map_or(self.is_synced, |tracked| tracked.alloc.ended().is_some());
        has_ended && !self.untracked.has_live(id)
    }
}

/// The methods that hooks call.
impl<'a, 'b> HookContext<'a, 'b> {
    pub fn new(alloc: &'a mut Alloc, task: Option<usize>, shared: &'a mut Context<'b>) -> Self {
        Self { alloc, task, shared }
    }

    pub(super) fn now(&self) -> Now {
        self.shared.now
    }

    pub(super) fn order(&self) -> &AllocOrders {
        &self.alloc.order
    }

    /// `None` if the alloc's job is gone.
    pub(super) fn group(&self) -> Option<&Group> {
        self.alloc.group()
    }

    /// `None` for a hook of the whole alloc.
    pub(super) fn task_spec(&self) -> Option<&job::Task> {
        self.group()?.tasks.get(self.task?)
    }

    /// `None` for a hook of the whole alloc.
    pub(super) fn task(&self) -> Option<&Task> {
        self.alloc.tasks().get(self.task?)
    }

    /// Describes the current attempt of the hook's task, or of the alloc's first task.
    pub(super) fn describe_attempt(&self) -> Option<AttemptSpec> {
        self.alloc.describe_attempt(self.task.unwrap_or(0), self.shared.node)
    }

    /// Whether a task that depends on the hook has a process, or may have one at any moment.
    pub(super) fn is_active(&self) -> bool {
        self.task().map_or_else(|| self.alloc.is_active(), Task::is_active)
    }

    /// Whether any task of the alloc has been started, by this agent or an earlier one.
    pub(super) fn has_claims(&self) -> bool {
        self.alloc.has_claims()
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        self.alloc.is_shutting_down()
    }

    /// Whether the hook has a `Prepare` call in flight that is still wanted.
    pub(super) fn is_preparing(&self, kind: HookKind) -> bool {
        self.calls().is_preparing(&self.id(kind))
    }

    /// Adds an event to the hook's task, or to every live task of the alloc.
    pub(super) fn emit(&mut self, event: &TaskEventKind) {
        let now = self.now();
        match self.task {
            Some(index) => self.alloc.tasks_mut()[index].emit(now.wall, event.clone(), Urgency::Deferred),
            None => self.alloc.emit_to_live_tasks(event, now),
        }
    }

    /// Adds an event to the hook's task, and has it reported at once.
    pub(super) fn emit_urgent(&mut self, event: TaskEventKind) {
        if let Some(index) = self.task {
            self.alloc.tasks_mut()[index].emit(self.shared.now.wall, event, Urgency::Urgent);
        }
    }

    /// Adds an event to every task of the alloc, including those that have ended.
    pub(super) fn emit_to_all_tasks(&mut self, event: &TaskEventKind) {
        for task in self.alloc.tasks_mut() {
            task.emit(self.shared.now.wall, event.clone(), Urgency::Deferred);
        }
    }

    /// Queues an event to be appended to the log. The hook does not count as done until the event is there.
    pub(super) fn log(&mut self, kind: HookKind, event: Event) {
        let id = self.id(kind);
        self.alloc.queue_hook_event(id, event);
    }

    pub(super) fn set_address(&mut self, address: Ipv4Addr) {
        self.alloc.set_address(address);
    }

    /// Makes variables available to the task's services and checks.
    pub(super) fn set_variables(&mut self, variables: Variables) {
        if let Some(index) = self.task {
            self.alloc.set_hook_variables(index, variables);
        }
    }

    /// Asks the agent to act on the hook's running task.
    pub(super) fn send_update(&mut self, kind: HookKind, action: ChangeAction) {
        let id = self.id(kind);
        self.shared.effects.push(Effect::Hook(id, HookAction::Update(action)));
    }

    /// Restarts the hook's task if it is running. This does not count against the restart policy.
    pub(super) fn restart_task(&mut self, reason: &str) {
        let id = self.alloc.id();
        if let Some(index) = self.task {
            self.alloc.tasks_mut()[index].begin_restart(id, RestartCause::Requested, reason, self.shared);
        }
    }

    /// Stops the hook's task and fails it for good, unless the task is on its way out anyway.
    pub(super) fn stop_and_fail_task(&mut self) {
        let id = self.alloc.id();
        if let Some((task, rules)) = self.task.and_then(|index| self.alloc.task_at(index))
            && rules.may_restart
        {
            task.stop_and_fail(id, self.shared);
        }
    }
}

/// The methods that only the hook runner calls.
impl HookContext<'_, '_> {
    pub(super) fn is_task(&self) -> bool {
        self.task.is_some()
    }

    pub(super) fn id(&self, kind: HookKind) -> HookId {
        HookId { alloc: self.alloc.id(), task: self.task().map(|task| task.name.clone()), kind }
    }

    pub(super) fn calls(&self) -> &CallTable {
        self.shared.hook_calls
    }

    /// Whether a task may still start, so that the hook is worth preparing. An alloc that is shutting down may still
    /// have poststop tasks to start.
    pub(super) fn may_start_tasks(&self) -> bool {
        self.is_task() || !self.is_shutting_down() || (self.has_claims() && !self.alloc.all_tasks_ended())
    }

    pub(super) fn has_unlogged_event(&self, kind: HookKind) -> bool {
        self.alloc.hook_events().iter().any(|(id, _)| *id == self.id(kind))
    }

    pub(super) fn call_prepare(&mut self, kind: HookKind, args: PrepareArgs) {
        let id = self.id(kind);
        if let Some(task) = self.describe_attempt() {
            self.shared.hook_calls.prepare(id, task, args, self.shared.effects);
        }
    }

    pub(super) fn cancel(&mut self, kind: HookKind) {
        let id = self.id(kind);
        self.shared.hook_calls.cancel(&id, self.shared.effects);
    }

    /// Takes the next step in the teardown of the task's hooks, or of all the alloc's hooks and its tasks' too. Returns
    /// whether nothing of them is left.
    pub(super) fn tear_down(&mut self) -> bool {
        let task = self.task.map(|index| &self.alloc.tasks()[index].name);
        let is_selected = |id: &HookId| task.is_none() || id.task.as_ref() == task;
        self.shared.hook_calls.tear_down(self.alloc.id(), is_selected, self.shared.now, self.shared.effects)
    }

    /// Called when the runner gives up on a hook. For a task's hook, that counts as a failed start of the task. For an
    /// alloc's hook, every pending task fails for good.
    pub(super) fn fail_waiting_tasks(&mut self, error: HookError) {
        let Some(index) = self.task else {
            for task in self.alloc.tasks_mut().iter_mut().filter(|task| task.is_pending()) {
                task.fail(self.shared.now.wall, &error.to_string());
            }
            return;
        };
        if let Some((task, rules)) = self.alloc.task_at(index).filter(|(task, _)| task.is_pending()) {
            task.start_failed(error.into(), rules, self.shared);
        }
    }
}
