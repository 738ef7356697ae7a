//! Advances the allocs after each input. To *advance* an alloc is to let its state machine do all that is due. An alloc
//! is *dirty* when something has changed that may let it advance.
//!
//! This module also keeps each alloc's timer, and the queue for *start slots*: a task takes one of the
//! [`MAX_STARTS`](crate::MAX_STARTS) slots while its start is in flight.

use std::time::Duration;

use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{AllocId, Now};

use crate::alloc::Alloc;
use crate::context::Context;
use crate::hooks::NodeResources;
use crate::reports::Unreported;
use crate::task::{Urgency, Wait};
use crate::time::later;
use crate::{Core, Effect, TrackedAlloc};

/// How long the report of a short-lived state, such as "starting", is held back in case the next state replaces it.
const REPORT_DELAY: Duration = Duration::from_millis(500);

/// How long an alloc may take to end after its last task, before a task event says what it waits for.
const TEARDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// The time between the end of an alloc's last task and the end of the alloc.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Teardown {
    /// A task has yet to end, or the alloc has ended.
    NotUnderWay,
    /// The alloc is expected to end by this time, on the monotonic clock.
    DueBy(Duration),
    /// The alloc goes on waiting, because its resources are not free. Its tasks' events say why.
    Overdue,
}

impl Core {
    /// When the next [`Input::Timer`](crate::Input::Timer) is due, on the monotonic clock.
    pub fn next_deadline(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|&(due, _)| due);
        let directory_gc = self.directory_gc.deadline().filter(|_| self.session.is_synced());
        let first_sync_deadline = self.first_sync_deadline.map(|deadline| deadline.steady);
        [timer, directory_gc, self.pacer.paused_until(), first_sync_deadline].into_iter().flatten().min()
    }

    /// Does everything that the last input and the current time call for.
    pub(crate) fn advance_all(&mut self, now: Now) {
        self.pacer.tick(now.steady);
        if self.first_sync_deadline.take_if(|deadline| deadline.has_passed(now) || self.session.is_synced()).is_some() {
            self.dirty.extend(self.allocs.keys());
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now.steady) {
            self.timers.pop_first();
            self.dirty.push_back(id);
        }
        while let Some(id) = self.next_to_advance() {
            self.advance(id, now);
        }
        // Nothing is removed while a sync is awaited. That sync may still list the alloc as live. The node could then
        // not tell it from a new alloc, and would have to ask for another sync.
        if self.session.is_synced() {
            self.directory_gc.sweep(now, &mut self.shared.effects);
        }
    }

    /// A free start slot goes to the alloc that has waited longest, before any other dirty alloc can take it.
    fn next_to_advance(&mut self) -> Option<AllocId> {
        if self.shared.free_starts > 0
            && let Some(id) = self.start_queue.pop_front()
        {
            if let Some(tracked) = self.allocs.get_mut(&id) {
                tracked.in_start_queue = false;
            }
            return Some(id);
        }
        self.dirty.pop_front()
    }

    fn advance(&mut self, id: AllocId, now: Now) {
        // The alloc is taken out of the map while it advances, so that its hooks can look at the other allocs.
        let Some(mut tracked) = self.allocs.remove(&id) else { return };
        self.update_core_reservations(&tracked.alloc);
        let mut unreported = Unreported::default();
        if tracked.alloc.ended().is_none() {
            unreported = self.advance_live(&mut tracked, now);
            self.update_core_reservations(&tracked.alloc);
        }
        self.allocs.insert(id, tracked);
        self.mark_unreported(id, unreported);
    }

    /// Advances an alloc that has not ended, and returns what the log must be told as a result.
    fn advance_live(&mut self, tracked: &mut TrackedAlloc, now: Now) -> Unreported {
        let alloc = &mut tracked.alloc;
        let id = alloc.id();
        let sync_wait = self.sync_wait(alloc);
        let (mut node, mut cx) = self.split_borrow(now);
        let needs_start_slot = alloc.advance(sync_wait, &mut node, &mut cx);
        let services = alloc.advance_services(&mut cx);
        let verdict = alloc.advance_health(now);
        if needs_start_slot && !tracked.in_start_queue {
            tracked.in_start_queue = true;
            self.start_queue.push_back(id);
        }

        let mut urgency = alloc.take_urgency();
        if alloc.all_tasks_ended() {
            if self.try_end(alloc, now) {
                tracked.teardown = Teardown::NotUnderWay;
                urgency = Urgency::Urgent;
            } else {
                tracked.teardown = self.watch_teardown(tracked.teardown, alloc, now);
                urgency = urgency.max(alloc.take_urgency());
            }
        }
        if urgency == Urgency::Deferred {
            tracked.report_at.get_or_insert(later(now, REPORT_DELAY));
        }
        let state = urgency == Urgency::Urgent || tracked.report_at.is_some_and(|due| due <= now.steady);
        if state {
            tracked.report_at = None;
        }
        let hook_events = alloc.take_has_new_hook_events();
        self.reset_timer(tracked, now);
        Unreported { state, hook_events, verdict, services, ..Unreported::default() }
    }

    /// Ends an alloc whose tasks have all ended, once no process of it is left and its hooks are torn down. Returns
    /// whether the alloc has ended.
    fn try_end(&mut self, alloc: &mut Alloc, now: Now) -> bool {
        let id = alloc.id();
        if self.untracked.has_live(id) {
            self.untracked.end_if(|attempt| attempt.id.alloc == id, &mut self.shared.effects);
            return false;
        }
        if !alloc.try_end(&mut self.shared.context(now)) {
            return false;
        }
        self.dirty.extend(self.ports.release(&alloc.order.placement));
        self.dirty.extend(self.disks.take_waiters(id));
        self.shared.effects.push(Effect::WipeSecrets(id));
        true
    }

    /// Times the teardown of an alloc that cannot end yet. When that becomes overdue, each task gets an event that says why.
    fn watch_teardown(&self, teardown: Teardown, alloc: &mut Alloc, now: Now) -> Teardown {
        match teardown {
            Teardown::NotUnderWay => Teardown::DueBy(later(now, TEARDOWN_PATIENCE)),
            Teardown::DueBy(due) if due <= now.steady => {
                let reason = match self.shared.hook_calls.next_to_tear_down(alloc.id()) {
                    _ if self.untracked.has_live(alloc.id()) => "one of its processes is still being stopped".into(),
                    Some(hook) => format!("its {hook} hook is still being torn down"),
                    None => "its outcome is still being written to the node's disk".into(),
                };
                let event = TaskEventKind::Driver { message: format!("the alloc cannot end yet: {reason}").into() };
                for task in alloc.tasks_mut() {
                    task.emit(now.wall, event.clone(), Urgency::Urgent);
                }
                Teardown::Overdue
            }
            Teardown::DueBy(_) | Teardown::Overdue => teardown,
        }
    }

    fn reset_timer(&mut self, tracked: &mut TrackedAlloc, now: Now) {
        let id = tracked.alloc.id();
        let teardown_retry = self.shared.hook_calls.next_retry(id, now);
        let teardown_due = if let Teardown::DueBy(due) = tracked.teardown { Some(due) } else { None };
        let timers = [tracked.alloc.deadline(), teardown_retry, teardown_due, tracked.report_at];
        let timer = timers.into_iter().flatten().min();
        if let Some(due) = std::mem::replace(&mut tracked.timer, timer) {
            self.timers.remove(&(due, id));
        }
        if let Some(due) = timer {
            self.timers.insert((due, id));
        }
    }

    /// Reserves the CPU cores of a live alloc, or releases those of an ended one. Tasks that reserve no cores run on
    /// the unreserved ones, so a change makes every alloc dirty.
    fn update_core_reservations(&mut self, alloc: &Alloc) {
        let (id, all) = (alloc.id(), &self.settings.info.cores);
        let changed = match alloc.ended() {
            None => self.shared.cores.reserve(id, &alloc.order.placement.cores, all),
            Some(_) => self.shared.cores.release(id, all),
        };
        if changed {
            self.dirty.extend(self.allocs.keys());
        }
    }

    /// Keeps an alloc's tasks from starting while the node cannot tell whether the log still wants the alloc.
    fn sync_wait(&self, alloc: &Alloc) -> Option<Wait> {
        let wait = |until| Some(Wait { reason: TaskWait::Sync, until });
        if !self.session.is_synced() {
            if !alloc.may_start_unsynced() {
                return wait(None);
            }
            if let Some(deadline) = self.first_sync_deadline {
                return wait(Some(deadline.wall));
            }
        }
        if self.unlisted.contains_key(&alloc.id()) { wait(None) } else { None }
    }

    /// Borrows the parts of the core that an alloc and its hooks work with.
    pub(crate) fn split_borrow(&mut self, now: Now) -> (NodeResources<'_>, Context<'_>) {
        let node = NodeResources {
            allocs: &self.allocs,
            untracked: &self.untracked,
            unlisted: &self.unlisted,
            is_synced: self.session.is_synced(),
            ports: &mut self.ports,
            disks: &mut self.disks,
            directory_gc: &mut self.directory_gc,
        };
        (node, self.shared.context(now))
    }
}
