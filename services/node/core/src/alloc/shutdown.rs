//! How an alloc shuts down: why, in which order its tasks stop, and with what outcome it ends.

use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job;
use orch_model::task::TaskEventKind;
use orch_model::{Now, Timestamp};

use super::{Alloc, task_specs};
use crate::Effect;
use crate::context::Context;
use crate::coordinator::{Conclusion, TaskCoordinator, stop_rank};
use crate::task::{End, Urgency};
use crate::time::later;

#[derive(Debug, Clone)]
pub(super) struct Shutdown {
    pub cause: ShutdownCause,
    /// When the group's `shutdown_delay` ends. `None` if it has ended or does not apply.
    delay_until: Option<Duration>,
    /// When poststop tasks that still run are stopped too. It is set only after an order to stop, and cleared when it
    /// passes.
    poststop_deadline: Option<Duration>,
    /// Whether the shutdown skips every `shutdown_delay`, and runs no poststop task.
    pub is_immediate: bool,
    /// Whether the shutdown began under an earlier agent, which may have reported the alloc's end.
    pub is_recovered: bool,
    /// When all of the alloc's processes should be gone.
    gone_by: Timestamp,
    pub end_mark: EndMark,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ShutdownCause {
    /// The alloc's own tasks have failed or finished.
    Tasks(Conclusion),
    /// The scheduler has stopped the alloc or declared it lost, or the node ends it as if it had.
    Ordered,
    /// The outcome is fixed by an end mark, by `max_run_duration`, or because the alloc cannot be run.
    FixedOutcome(Outcome),
}

/// How far the alloc's *end mark* has been written. That is a file which tells a restarted agent that the alloc is not
/// to run again. See [`Effect::MarkEnd`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EndMark {
    None,
    Writing,
    Written,
}

impl Alloc {
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_some()
    }

    /// Whether the alloc is shutting down, and none of its tasks will ever run again.
    pub fn all_tasks_ended(&self) -> bool {
        self.is_shutting_down() && self.tasks.iter().all(|task| task.end().is_some())
    }

    /// When all of the alloc's processes should be gone, if it is shutting down.
    pub fn gone_by(&self) -> Option<Timestamp> {
        self.shutdown.as_ref().map(|shutdown| shutdown.gone_by)
    }

    /// Shuts the alloc down with no delays and no poststop tasks, for example because the log already counts it as
    /// ended.
    pub fn shut_down_immediately(&mut self, now: Now) {
        self.shut_down_if_due(now);
        self.begin_shutdown(ShutdownCause::Ordered, now).is_immediate = true;
    }

    pub fn end_marked(&mut self) {
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.end_mark = EndMark::Written;
        }
    }

    /// Takes the next step in ending an alloc that has no process left. The alloc ends once its hooks are torn down and
    /// its end mark, if it needs one, is written. Returns whether it has ended.
    pub fn try_end(&mut self, cx: &mut Context) -> bool {
        if self.tear_down_hooks(cx)
            && let Some(shutdown) = self.shutdown.as_deref().filter(|shutdown| shutdown.end_mark != EndMark::Writing)
        {
            self.ended = Some(self.outcome(shutdown));
        }
        self.ended.is_some()
    }

    pub(super) fn shutdown_deadline(&self) -> Option<Duration> {
        self.shutdown.as_ref().filter(|shutdown| !shutdown.is_immediate)?.poststop_deadline
    }

    /// Begins the shutdown if there is a reason to. A reason that comes from the tasks wins over an order, because it
    /// would have ended the alloc without the order.
    pub(super) fn shut_down_if_due(&mut self, now: Now) {
        if self.shutdown.is_none() {
            match self.coordinator().conclusion() {
                Some(conclusion) => self.begin_shutdown(ShutdownCause::Tasks(conclusion), now),
                None if self.order.stop.is_some() || self.order.lost => {
                    self.begin_shutdown(ShutdownCause::Ordered, now)
                }
                None => return,
            };
        }
        let group_with_poststop = self.group().filter(|group| group.tasks.iter().any(job::Task::is_poststop));
        let poststop_timeout = group_with_poststop.map(job::Group::poststop_deadline);
        let Some(shutdown) = &mut self.shutdown else { return };
        shutdown.is_immediate |= self.order.lost;
        if self.order.stop.is_some() && shutdown.poststop_deadline.is_none() && !shutdown.is_immediate {
            shutdown.poststop_deadline = poststop_timeout.map(|timeout| later(now, timeout));
        }
    }

    /// Returns the shutdown. If one has begun already, it keeps its cause.
    pub(super) fn begin_shutdown(&mut self, cause: ShutdownCause, now: Now) -> &mut Shutdown {
        self.shutdown.get_or_insert_with(|| {
            let event = match &cause {
                ShutdownCause::Tasks(Conclusion::Failed(task)) => {
                    Some(TaskEventKind::SiblingFailed { task: task.clone() })
                }
                ShutdownCause::Tasks(Conclusion::LeaderDone) => Some(TaskEventKind::LeaderEnded),
                ShutdownCause::Tasks(Conclusion::WorkDone) => Some(TaskEventKind::MainTasksEnded),
                _ => None,
            };
            if let Some(event) = event {
                for (spec, task) in task_specs(self.spec.as_ref()).iter().zip(&mut self.tasks) {
                    if task.end().is_none() && !spec.is_poststop() {
                        task.emit(now.wall, event.clone(), Urgency::Deferred);
                    }
                }
            }
            let group = self.spec.as_ref().map(|spec| spec.group());
            let delay = group.filter(|_| cause == ShutdownCause::Ordered).map(|group| group.shutdown_delay);
            Box::new(Shutdown {
                cause,
                delay_until: delay.map(|delay| later(now, delay)),
                poststop_deadline: None,
                is_immediate: false,
                is_recovered: false,
                gone_by: now.wall + group.map_or(Duration::ZERO, job::Group::max_stop_duration),
                end_mark: EndMark::None,
            })
        })
    }

    /// Cancels the pending tasks, and stops the running ones whose turn it is.
    pub(super) fn stop_for_shutdown(&mut self, cx: &mut Context) {
        let (id, now) = (self.id(), cx.now);
        let never_ran = !self.has_claims() && !self.is_active();
        let Some(shutdown) = &mut self.shutdown else { return };
        shutdown.is_immediate |= never_ran || shutdown.poststop_deadline.take_if(|due| *due <= now.steady).is_some();
        let skips_delays = shutdown.is_immediate || self.order.stop.is_some_and(|order| order.skip_shutdown_delay);
        shutdown.delay_until.take_if(|due| skips_delays || *due <= now.steady);

        let specs = task_specs(self.spec.as_ref());
        let must_stop = |spec: &job::Task| shutdown.is_immediate || !spec.is_poststop();
        let rank = TaskCoordinator { specs, tasks: &self.tasks }.rank_to_stop(must_stop);
        let group_delay = shutdown.delay_until.map_or(Duration::ZERO, |due| due - now.steady);
        for (spec, task) in specs.iter().zip(&mut self.tasks).filter(|(spec, _)| must_stop(spec)) {
            task.cancel_if_pending(now.wall);
            // A live task has a deadline only once its stop has begun. That stop goes on out of turn, because an update
            // in place may have changed the task's rank since.
            if Some(stop_rank(spec)) == rank || task.deadline().is_some() {
                let delay = if skips_delays { Duration::ZERO } else { group_delay.saturating_add(spec.shutdown_delay) };
                task.stop(id, spec, delay, cx);
            }
        }
    }

    /// Writes an end mark, unless the attempts' exit records already show that the alloc is not to run again. A
    /// restarted agent has to see that even if its stored orders are lost. The exit records show it if the main tasks
    /// have completed, or if the alloc's only task was told to stop.
    pub(super) fn mark_end_if_needed(&mut self, cx: &mut Context) {
        let Some(shutdown) = self.shutdown.as_deref().filter(|shutdown| shutdown.end_mark == EndMark::None) else {
            return;
        };
        let outcome = self.outcome(shutdown);
        let exit_records_suffice = match (outcome, &*self.tasks) {
            (Outcome::Failed, _) => false,
            _ if shutdown.cause == ShutdownCause::Tasks(Conclusion::WorkDone) => true,
            (_, [only]) if !only.has_pending_restart() => only.is_signalled() || only.end() == Some(End::Stopped),
            _ => false,
        };
        if self.has_claims() && !exit_records_suffice {
            cx.effects.push(Effect::MarkEnd { alloc: self.id(), outcome });
            if let Some(shutdown) = &mut self.shutdown {
                shutdown.end_mark = EndMark::Writing;
            }
        }
    }

    fn outcome(&self, shutdown: &Shutdown) -> Outcome {
        match shutdown.cause {
            ShutdownCause::Tasks(Conclusion::Failed(_)) => Outcome::Failed,
            ShutdownCause::FixedOutcome(outcome @ (Outcome::Failed | Outcome::Complete)) => outcome,
            _ if !self.coordinator().work_is_done() => Outcome::Stopped,
            _ if self.tasks.iter().any(|task| task.end() == Some(End::Failed)) => Outcome::Failed,
            _ => Outcome::Complete,
        }
    }
}
