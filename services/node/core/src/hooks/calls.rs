//! Which hooks have a call in flight or resources on the node, and how those are torn down. A *call* is a `Prepare` or
//! `TearDown` request to the agent. *Resources* are what a `Prepare` call leaves to be torn down, such as a network
//! namespace.
//!
//! The table belongs to the node and not to an alloc, because calls and resources can exist for an alloc that the core
//! does not run: an earlier agent may have left them, or the alloc may have become a stray. So one routine tears down
//! the hooks of a task, of an alloc, and of an alloc that is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::{AllocId, Now};

use super::{HookAction, HookEvent, HookId, HookKind, HookOutput, PrepareArgs};
use crate::time::later;
use crate::{AttemptSpec, Effect};

/// A hook is in the table only while it has a call in flight or resources.
#[derive(Debug)]
pub(crate) struct CallTable(BTreeMap<AllocId, BTreeMap<HookId, Entry>>);

#[derive(Debug, Default)]
struct Entry {
    call: Option<Call>,
    has_resources: bool,
    /// What the hook produced, such as the alloc's address. It is handed to the hook when the alloc is recovered.
    output: Option<HookOutput>,
    teardown_failures: u32,
    /// When a failed teardown may be tried again, on the monotonic clock.
    retry_at: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Call {
    Preparing,
    /// A `Prepare` call that has been cancelled, and has yet to end. Its events are dropped.
    Cancelled,
    TearingDown,
}

impl CallTable {
    pub fn new(resources: BTreeMap<HookId, Option<HookOutput>>) -> Self {
        let mut table = Self(BTreeMap::new());
        for (id, output) in resources {
            *table.entry(&id) = Entry { has_resources: true, output, ..Entry::default() };
        }
        table
    }

    fn get(&self, id: &HookId) -> Option<&Entry> {
        self.0.get(&id.alloc)?.get(id)
    }

    fn entry(&mut self, id: &HookId) -> &mut Entry {
        self.0.entry(id.alloc).or_default().entry(id.clone()).or_default()
    }

    fn of_alloc(&self, alloc: AllocId) -> impl Iterator<Item = (&HookId, &Entry)> {
        self.0.get(&alloc).into_iter().flatten()
    }

    /// The allocs with a call in flight or resources.
    pub fn allocs(&self) -> BTreeSet<AllocId> {
        self.0.keys().copied().collect()
    }

    pub fn has_resources(&self, alloc: AllocId) -> bool {
        self.of_alloc(alloc).any(|(_, entry)| entry.has_resources)
    }

    /// Whether the alloc's teardown is held up, by a failure or by a `Prepare` call that cannot be cancelled.
    pub fn is_teardown_stalled(&self, alloc: AllocId) -> bool {
        self.of_alloc(alloc).any(|(_, entry)| entry.teardown_failures > 0 || entry.call == Some(Call::Preparing))
    }

    /// The hook that the teardown of the alloc has reached, if any is left.
    pub fn next_to_tear_down(&self, alloc: AllocId) -> Option<HookKind> {
        self.of_alloc(alloc).map(|(id, _)| id.kind).max_by_key(|kind| kind.lookup().0)
    }

    /// When the next of the alloc's failed teardowns may be tried again, if that time is still to come.
    pub fn next_retry(&self, alloc: AllocId, now: Now) -> Option<Duration> {
        self.of_alloc(alloc).map(|(_, entry)| entry.retry_at).filter(|&due| due > now.steady).min()
    }

    pub(super) fn is_busy(&self, id: &HookId) -> bool {
        self.get(id).is_some_and(|entry| entry.call.is_some())
    }

    pub(super) fn is_preparing(&self, id: &HookId) -> bool {
        self.get(id).is_some_and(|entry| entry.call == Some(Call::Preparing))
    }

    pub(super) fn output(&self, id: &HookId) -> Option<&HookOutput> {
        self.get(id)?.output.as_ref()
    }

    pub(super) fn teardown_failures(&self, id: &HookId) -> u32 {
        self.get(id).map_or(0, |entry| entry.teardown_failures)
    }

    /// Begins a `Prepare` call. The hook must not be [busy](Self::is_busy).
    pub(super) fn prepare(&mut self, id: HookId, task: AttemptSpec, args: PrepareArgs, effects: &mut Vec<Effect>) {
        let entry = self.entry(&id);
        entry.call = Some(Call::Preparing);
        entry.has_resources |= id.kind.lookup().1.policy.needs_teardown;
        entry.teardown_failures = 0;
        effects.push(Effect::Hook(id, HookAction::Prepare { task: Box::new(task), args }));
    }

    /// Cancels the hook's `Prepare` call, if it has one and its policy allows that.
    pub(super) fn cancel(&mut self, id: &HookId, effects: &mut Vec<Effect>) {
        if self.is_preparing(id) && id.kind.lookup().1.policy.is_cancellable {
            self.entry(id).call = Some(Call::Cancelled);
            effects.push(Effect::Hook(id.clone(), HookAction::Cancel));
        }
    }

    /// Takes the next step in the teardown of all of an alloc's hooks. Returns whether nothing of them is left.
    pub fn tear_down_alloc(&mut self, alloc: AllocId, now: Now, effects: &mut Vec<Effect>) -> bool {
        self.tear_down(alloc, |_| true, now, effects)
    }

    /// Takes the next step in the teardown of the selected hooks, in the reverse of their order of preparation. Returns
    /// whether nothing of them is left.
    pub(super) fn tear_down(
        &mut self,
        alloc: AllocId,
        is_selected: impl Fn(&HookId) -> bool,
        now: Now,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let selected = self.of_alloc(alloc).map(|(id, _)| id).filter(|id| is_selected(id));
        let Some(id) = selected.max_by_key(|id| id.kind.lookup().0).cloned() else { return true };
        self.cancel(&id, effects);
        let entry = self.entry(&id);
        if entry.call.is_none() && entry.retry_at <= now.steady {
            entry.call = Some(Call::TearingDown);
            effects.push(Effect::Hook(id, HookAction::TearDown));
        }
        false
    }

    /// Takes note of an event. Returns it for the hook's runner, unless it comes from a call that is no longer wanted.
    pub fn record(&mut self, id: &HookId, event: HookEvent, now: Now) -> Option<HookEvent> {
        if matches!(event, HookEvent::Updated(_)) {
            return Some(event);
        }
        let hooks = self.0.get_mut(&id.alloc)?;
        let entry = hooks.get_mut(id)?;
        let call = entry.call?;
        match &event {
            HookEvent::Prepared(result) => {
                entry.call = None;
                if let Ok(output) = result {
                    entry.output.clone_from(output);
                }
            }
            HookEvent::TornDown(Ok(())) => *entry = Entry::default(),
            HookEvent::TornDown(Err(_)) => {
                entry.call = None;
                entry.teardown_failures = entry.teardown_failures.saturating_add(1);
                entry.retry_at = later(now, id.kind.lookup().1.policy.retry_pause);
            }
            _ => {}
        }
        if entry.call.is_none() && !entry.has_resources {
            hooks.remove(id);
            if hooks.is_empty() {
                self.0.remove(&id.alloc);
            }
        }
        (call != Call::Cancelled).then_some(event)
    }
}
