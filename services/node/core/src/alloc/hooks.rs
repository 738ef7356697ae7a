//! Connects an alloc and its tasks to their hook runners. Nothing here knows of any particular hook.

use std::net::Ipv4Addr;

use orch_model::Event;

use super::Alloc;
use crate::context::Context;
use crate::environment::Variables;
use crate::hooks::{HookContext, HookEvent, HookId, NodeResources, Runner};
use crate::task::Wait;

/// Selects a runner: that of the task at an index, or with `None` that of the whole alloc.
type Scope = Option<usize>;

impl Alloc {
    pub fn create_hooks(&mut self, node: &mut NodeResources, cx: &mut Context) {
        for scope in self.scopes() {
            *self.runner(scope) = Runner::new(&mut HookContext::new(self, scope, cx), node);
        }
    }

    pub fn hook_event(&mut self, id: &HookId, event: HookEvent, cx: &mut Context) {
        if let Some(scope) = self.scope_of(id) {
            self.with_runner(scope, cx, |runner, cx| runner.handle(id.kind, event, cx));
        }
    }

    pub(super) fn enforce_hook_deadlines(&mut self, cx: &mut Context) {
        for scope in self.scopes() {
            self.with_runner(scope, cx, Runner::enforce_deadlines);
        }
    }

    /// Returns what tasks have to wait for, or `None` if all hooks of the scope are done.
    pub(super) fn prepare_hooks(&mut self, scope: Scope, node: &mut NodeResources, cx: &mut Context) -> Option<Wait> {
        self.with_runner(scope, cx, |runner, cx| runner.prepare(cx, node)).flatten()
    }

    /// Tears down the hooks of the tasks that have ended, and updates all others.
    pub(super) fn update_hooks(&mut self, node: &mut NodeResources, cx: &mut Context) {
        for scope in self.scopes() {
            if scope.is_some_and(|index| self.tasks[index].end().is_some()) {
                self.with_runner(scope, cx, Runner::tear_down);
            } else {
                self.with_runner(scope, cx, |runner, cx| runner.update(cx, node));
            }
        }
    }

    /// Takes the next step in the teardown of the whole alloc. Returns whether nothing of any hook is left.
    pub(super) fn tear_down_hooks(&mut self, cx: &mut Context) -> bool {
        // This bypasses `with_runner`, which skips a runner with no hooks. An alloc whose job is gone has no hooks, but
        // what they once made, such as its network, may still have to be removed.
        let mut runner = std::mem::take(&mut self.hooks);
        let is_done = runner.tear_down(&mut HookContext::new(self, None, cx));
        self.hooks = runner;
        is_done
    }

    /// The events that hooks want appended to the log and that are not there yet, oldest first.
    pub fn hook_events(&self) -> &[(HookId, Event)] {
        &self.hook_events
    }

    pub fn queue_hook_event(&mut self, id: HookId, event: Event) {
        self.hook_events.push((id, event));
        self.has_new_hook_events = true;
    }

    pub fn take_has_new_hook_events(&mut self) -> bool {
        std::mem::take(&mut self.has_new_hook_events)
    }

    /// Notes that the first `count` of the [hook events](Self::hook_events) are in the log, and tells their hooks.
    pub fn hook_events_logged(&mut self, count: usize, node: &mut NodeResources, cx: &mut Context) {
        let logged: Vec<_> = self.hook_events.drain(..count.min(self.hook_events.len())).collect();
        for (id, _) in logged {
            if let Some(scope) = self.scope_of(&id) {
                self.with_runner(scope, cx, |runner, cx| runner.logged(id.kind, cx, node));
            }
        }
    }

    pub fn set_address(&mut self, address: Ipv4Addr) {
        if let Some(spec) = self.spec.as_mut().filter(|spec| spec.address != Some(address)) {
            spec.address = Some(address);
            // This makes the services resolve their addresses again.
            self.services.version = None;
        }
    }

    pub fn set_hook_variables(&mut self, index: usize, variables: Variables) {
        let known = &mut self.tasks[index].hook_variables;
        if known.as_ref() != Some(&variables) {
            *known = Some(variables);
            self.services.is_stale = true;
        }
    }

    fn scopes(&self) -> impl Iterator<Item = Scope> + use<> {
        [None].into_iter().chain((0..self.tasks.len()).map(Some))
    }

    fn scope_of(&self, id: &HookId) -> Option<Scope> {
        match &id.task {
            Some(name) => self.task_index(name).map(Some),
            None => Some(None),
        }
    }

    fn runner(&mut self, scope: Scope) -> &mut Runner {
        match scope {
            Some(index) => &mut self.tasks[index].hooks,
            None => &mut self.hooks,
        }
    }

    /// Calls `run`, unless the scope has no hooks. The runner is moved out of the alloc during the call, so that both
    /// can be borrowed mutably.
    fn with_runner<T>(
        &mut self,
        scope: Scope,
        cx: &mut Context,
        run: impl FnOnce(&mut Runner, &mut HookContext) -> T,
    ) -> Option<T> {
        if self.runner(scope).is_empty() {
            return None;
        }
        let mut runner = std::mem::take(self.runner(scope));
        let result = run(&mut runner, &mut HookContext::new(self, scope, cx));
        *self.runner(scope) = runner;
        Some(result)
    }
}
