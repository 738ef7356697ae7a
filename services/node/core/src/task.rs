//! One task's state machine: from attempt to attempt, until the task is dead.

use std::time::Duration;

use orch_model::job::{self, JobKind};
use orch_model::task::{Exit, MAX_TASK_EVENTS, TaskEvent, TaskEventKind, TaskReport, TaskState, TaskWait};
use orch_model::{AllocId, Name, Now, Timestamp};

use crate::context::Context;
use crate::cores::CoreSet;
use crate::environment::Variables;
use crate::hooks::Runner;
use crate::restart::Failures;
use crate::time::later;
use crate::{
    AttemptEnd, AttemptId, AttemptStatus, Effect, Kill, RestartCause, RestartCheckpoint, StartFailure, coordinator,
};

/// The longest that a task waits for one of the [`MAX_STARTS`](crate::MAX_STARTS) start slots, before that counts as a
/// failed start.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The pause before a stop that failed is sent again.
const STOP_RETRY: Duration = Duration::from_millis(250);
/// If an attempt is still there this long after its kill timeout, the stop is sent again.
const STOP_OVERDUE: Duration = Duration::from_secs(2);
/// Every this many attempts, a [`RestartCheckpoint`] is written, so that the claims of the earlier attempts can be
/// removed.
const CHECKPOINT_INTERVAL: u32 = 16;

#[derive(Debug)]
pub(crate) struct Task {
    pub name: Name,
    state: State,
    /// The number of the attempt that is active, or that comes next.
    number: u32,
    /// When the last attempt started.
    started: Option<Timestamp>,
    /// Whether any attempt has left a claim.
    claimed: bool,
    failures: Failures,
    /// Set while the active attempt is being stopped for a [`RestartCause`], and not because the alloc is ending.
    restart: Option<Restart>,
    /// Set from a restart of all tasks until this task has started again, which it does in `lifecycle` order.
    restarts_in_order: bool,
    /// The CPU cores that the active attempt was last moved to, if the task reserves none of its own.
    pub cores: CoreSet,
    pub hooks: Runner,
    /// The variables that hooks add to the environment. `None` until a hook has reported them.
    pub hook_variables: Option<Variables>,
    events: Vec<TaskEvent>,
    urgency: Urgency,
}

#[derive(Debug, Clone, Copy)]
struct Restart {
    cause: RestartCause,
    /// Whether the *restart mark* is on disk: a file which says that the attempt is stopped for a restart. The stop
    /// waits for the mark, because a restarted agent takes a stop without one for the end of the alloc.
    is_marked: bool,
}

#[derive(Debug, Clone)]
enum State {
    /// `until` is shown to users. `due` is the end of a restart delay, or of the wait for a start slot.
    Pending {
        wait: TaskWait,
        until: Option<Timestamp>,
        due: Option<Duration>,
    },
    Starting {
        until: Timestamp,
    },
    Live {
        /// How an operator finds the process, such as its pid.
        handle: Name,
        stop: Stop,
        /// Whether the last inventory scan did not show the attempt.
        missed: bool,
        /// The driver's deadline, while it is still preparing the attempt. `handle` then holds the driver's last note.
        preparing: Option<Timestamp>,
    },
    Dead {
        at: Timestamp,
        end: End,
    },
}

/// How far the stop of a live attempt has come.
#[derive(Debug, Clone, Copy)]
enum Stop {
    NotRequested,
    Delayed { due: Duration, kill_at: Timestamp },
    Sent { resend_at: Duration, kill_at: Timestamp },
}

/// Why a task is dead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    /// It ran to completion.
    Done,
    Failed,
    /// Its exit record says that it was told to stop.
    Stopped,
    /// It will not run again because its alloc is ending, but no exit record shows a stop, for example because it was
    /// pending.
    Cancelled,
}

/// How soon the log should hear of a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    None,
    /// The change is reported after a short delay, because another one usually follows and can share the report.
    Deferred,
    Urgent,
}

/// Why a pending task cannot start yet, and until when at the latest, if that is known.
#[derive(Debug, Clone)]
pub(crate) struct Wait {
    pub reason: TaskWait,
    pub until: Option<Timestamp>,
}

/// What decides whether a task is restarted when an attempt ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RestartRules<'a> {
    pub spec: &'a job::Task,
    pub kind: JobKind,
    pub may_restart: bool,
}

impl RestartRules<'_> {
    fn runs_to_completion(self) -> bool {
        coordinator::runs_to_completion(self.spec, self.kind)
    }
}

impl Task {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            state: State::Pending { wait: TaskWait::Start, until: None, due: None },
            number: 0,
            started: None,
            claimed: false,
            failures: Failures::default(),
            restart: None,
            restarts_in_order: false,
            cores: CoreSet::default(),
            hooks: Runner::default(),
            hook_variables: None,
            events: Vec::with_capacity(2),
            urgency: Urgency::Deferred,
        }
    }

    pub fn attempt(&self, alloc: AllocId) -> AttemptId {
        AttemptId { alloc, task: self.name.clone(), number: self.number }
    }

    /// The number of the attempt that is active, or that comes next.
    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn is_active_attempt(&self, number: u32) -> bool {
        self.number == number && self.is_active()
    }

    /// Whether the task has a process, or may have one at any moment.
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Starting { .. } | State::Live { .. })
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending { .. })
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting { .. })
    }

    /// Whether the task runs, and has not been told to stop.
    pub fn is_running(&self) -> bool {
        self.report_state() == TaskState::Running
    }

    /// Whether the task's process has been sent its stop signal.
    pub fn is_signalled(&self) -> bool {
        matches!(self.state, State::Live { stop: Stop::Sent { .. }, preparing: None, .. })
    }

    pub fn is_claimed(&self) -> bool {
        self.claimed
    }

    pub fn has_run(&self) -> bool {
        self.started.is_some() || self.handle().is_some()
    }

    pub fn has_run_since_full_restart(&self) -> bool {
        self.has_run() && !self.restarts_in_order
    }

    /// Whether the task can start without waiting for other tasks. The `lifecycle` order applies only to the first
    /// start, and after a restart of all tasks.
    pub fn is_exempt_from_order(&self) -> bool {
        self.claimed && !self.restarts_in_order
    }

    pub fn restarts_in_order(&self) -> bool {
        self.restarts_in_order
    }

    /// Whether a restart of all tasks is still waiting for this task's restart mark, or for its process to end.
    pub fn is_stopping_for_full_restart(&self) -> bool {
        self.restart
            .is_some_and(|restart| restart.cause == RestartCause::AllTasks && (self.is_active() || !restart.is_marked))
    }

    /// How an operator finds the task's process. `None` if it has no process.
    pub fn handle(&self) -> Option<&Name> {
        if let State::Live { handle, preparing: None, .. } = &self.state { Some(handle) } else { None }
    }

    pub fn end(&self) -> Option<End> {
        if let State::Dead { end, .. } = self.state { Some(end) } else { None }
    }

    /// Whether the task is pending, and has no restart delay left to wait out.
    pub fn wants_start(&self, now: Now) -> bool {
        match self.state {
            State::Pending { wait: TaskWait::RestartDelay, due, .. } => due <= Some(now.steady),
            State::Pending { .. } => true,
            _ => false,
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Pending { due, .. } => due,
            State::Live { stop: Stop::Delayed { due, .. } | Stop::Sent { resend_at: due, .. }, .. } => Some(due),
            _ => None,
        }
    }

    pub fn take_urgency(&mut self) -> Urgency {
        std::mem::take(&mut self.urgency)
    }

    /// Adds a task event, and drops the oldest if there are too many.
    pub fn emit(&mut self, at: Timestamp, event: TaskEventKind, urgency: Urgency) {
        if self.events.len() == MAX_TASK_EVENTS {
            self.events.remove(0);
        }
        self.events.push(TaskEvent { at, what: event });
        self.urgency = self.urgency.max(urgency);
    }

    fn enter(&mut self, state: State, urgency: Urgency) {
        self.state = state;
        self.urgency = self.urgency.max(urgency);
    }

    pub fn wait_for(&mut self, wait: Wait) {
        let is_unchanged = match &self.state {
            State::Pending { wait: reason, until, .. } => *reason == wait.reason && *until == wait.until,
            _ => false,
        };
        if !is_unchanged {
            self.enter(State::Pending { wait: wait.reason, until: wait.until, due: None }, Urgency::Deferred);
        }
    }

    pub fn wait_for_start_slot(&mut self, now: Now) {
        if !matches!(self.state, State::Pending { wait: TaskWait::Start, due: Some(_), .. }) {
            let (until, due) = (Some(now.wall + START_TIMEOUT), Some(later(now, START_TIMEOUT)));
            self.enter(State::Pending { wait: TaskWait::Start, until, due }, Urgency::Deferred);
        }
    }

    pub fn fail_if_start_overdue(&mut self, rules: RestartRules, cx: &mut Context) {
        if matches!(self.state, State::Pending { wait: TaskWait::Start, due: Some(due), .. } if due <= cx.now.steady) {
            let reason = format!("the node was busy with other starts for {START_TIMEOUT:?}");
            self.start_failed(StartFailure::transient(&reason), rules, cx);
        }
    }

    pub fn begin_start(&mut self, now: Now) {
        self.enter(State::Starting { until: now.wall + START_TIMEOUT }, Urgency::Deferred);
    }

    pub fn start_failed(&mut self, failure: StartFailure, rules: RestartRules, cx: &mut Context) {
        self.ended(&AttemptEnd { result: Err(failure), at: Some(cx.now.wall), ..AttemptEnd::UNKNOWN }, rules, cx);
    }

    /// The checkpoint to write as the next attempt starts, if one is due.
    pub fn due_checkpoint(&self) -> Option<RestartCheckpoint> {
        let Failures { opened, count: failures } = self.failures;
        let is_due = self.claimed && self.number > 0 && self.number.is_multiple_of(CHECKPOINT_INTERVAL);
        is_due.then_some(RestartCheckpoint { started: self.started, opened, failures })
    }

    /// Restores an earlier agent's summary of the attempts before `number`. Call this before [`Self::adopt`].
    pub fn restore_checkpoint(&mut self, number: u32, checkpoint: RestartCheckpoint) {
        self.number = number;
        self.started = checkpoint.started;
        self.failures = Failures { opened: checkpoint.opened, count: checkpoint.failures };
    }

    /// Replays a claim of an earlier agent. Call this in the order of the attempts' numbers.
    pub fn adopt(
        &mut self,
        number: u32,
        status: &AttemptStatus,
        cause: Option<RestartCause>,
        rules: RestartRules,
        cx: &mut Context,
    ) {
        // A checkpoint has counted this attempt already.
        if number < self.number {
            self.claimed = true;
            return;
        }
        // Each attempt number that was skipped is a start that failed before it could leave a claim.
        if number > self.number {
            let at = status.began();
            self.failures.add(number - self.number, at.unwrap_or(cx.now.wall), &rules.spec.restart);
        }
        self.number = number;
        self.restart = cause.map(|cause| Restart { cause, is_marked: true });
        self.begin_start(cx.now);
        self.observe(status, rules, cx);
    }

    /// Applies the state that the driver reports for the active attempt.
    pub fn observe(&mut self, status: &AttemptStatus, rules: RestartRules, cx: &mut Context) {
        self.claimed = true;
        match (status, &mut self.state) {
            (AttemptStatus::Preparing { note, .. }, State::Live { handle: known, missed, preparing, .. }) => {
                *missed = false;
                if preparing.is_some() && !note.is_empty() && std::mem::replace(known, note.clone()) != *note {
                    self.emit(cx.now.wall, TaskEventKind::Driver { message: note.clone() }, Urgency::Deferred);
                }
            }
            (&AttemptStatus::Preparing { until, .. }, _) => {
                let state = State::Live {
                    handle: Name::default(),
                    stop: Stop::NotRequested,
                    missed: false,
                    preparing: Some(until),
                };
                self.enter(state, Urgency::Deferred);
                self.observe(status, rules, cx);
            }
            (AttemptStatus::Live { since, handle }, State::Live { handle: known, missed, preparing, .. }) => {
                *known = handle.clone();
                *missed = false;
                *preparing = None;
                self.record_start(*since);
            }
            (AttemptStatus::Live { since, handle }, _) => {
                let state =
                    State::Live { handle: handle.clone(), stop: Stop::NotRequested, missed: false, preparing: None };
                self.enter(state, Urgency::Urgent);
                self.record_start(*since);
            }
            (AttemptStatus::Ended(ending), _) => self.ended(ending, rules, cx),
        }
    }

    fn record_start(&mut self, at: Option<Timestamp>) {
        self.restarts_in_order &= at.is_none();
        if let Some(at) = at
            && self.started.replace(at) != Some(at)
        {
            self.failures.started(at);
            self.emit(at, TaskEventKind::Started, Urgency::Urgent);
        }
    }

    /// Notes that an inventory scan did not show the attempt, and returns whether the scan before did not either. One
    /// scan alone proves nothing, because it may have begun before the attempt did.
    pub fn missed_by_scan(&mut self) -> bool {
        if let State::Live { missed, .. } = &mut self.state { std::mem::replace(missed, true) } else { false }
    }

    fn ended(&mut self, ending: &AttemptEnd, rules: RestartRules, cx: &mut Context) {
        self.record_start(ending.started);
        let at = ending.at.unwrap_or(cx.now.wall);
        let urgency = if rules.may_restart { Urgency::Urgent } else { Urgency::Deferred };
        let event = match &ending.result {
            Ok(exit) => TaskEventKind::Exited(*exit),
            Err(failure) => TaskEventKind::StartFailed { reason: failure.reason.clone() },
        };
        self.emit(at, event, urgency);
        let end = match &ending.result {
            _ if self.restart.is_some_and(|restart| restart.cause == RestartCause::Fatal) => {
                return self.fail(at, "its change_script failed, and has fail_on_error");
            }
            _ if rules.may_restart && self.is_asked_to_restart() => {
                return self.schedule_next_attempt(at, Duration::ZERO, cx.now);
            }
            _ if rules.may_restart && self.restart.is_some() => return self.restart(ending, rules, cx),
            _ if ending.stopped => {
                self.emit(at, TaskEventKind::Killed, urgency);
                End::Stopped
            }
            Ok(Exit::Code(0)) if rules.runs_to_completion() => End::Done,
            _ if !rules.may_restart => End::Cancelled,
            Err(StartFailure { permanent: true, .. }) => return self.fail(at, "another try would fail the same way"),
            Ok(Exit::Unknown) if rules.runs_to_completion() => return self.fail(at, "it may have done its work"),
            _ => return self.restart(ending, rules, cx),
        };
        self.state = State::Dead { at, end };
    }

    /// Counts a failure against the restart policy, and either schedules the next attempt or fails the task.
    fn restart(&mut self, ending: &AttemptEnd, rules: RestartRules, cx: &mut Context) {
        let now = cx.now;
        let policy = &rules.spec.restart;
        let at = ending.at.unwrap_or(now.wall);
        // If the time of the end is unknown, that of the last start is used and not the current time, so that every
        // agent that replays the claims counts the same failures.
        let counted_at = ending.at.or(self.started).unwrap_or(now.wall);
        self.failures.add(1, counted_at, policy);
        let Some(delay) = self.failures.delay(counted_at, policy, cx.entropy) else {
            let job::RetryLimit { attempts, interval } = policy.limit;
            return self.fail(at, &format!("its restart policy allows {attempts} restarts in {interval:?}"));
        };
        self.schedule_next_attempt(at, delay, now);
    }

    /// Schedules the next attempt for `delay` after `at`.
    fn schedule_next_attempt(&mut self, at: Timestamp, delay: Duration, now: Now) {
        self.emit(at, TaskEventKind::Restarting { delay }, Urgency::Urgent);
        self.restarts_in_order |= self.restart.is_some_and(|restart| restart.cause == RestartCause::AllTasks);
        self.number = self.number.saturating_add(1);
        self.restart = None;
        let left = delay.saturating_sub(now.wall.since(at));
        let (until, due) = (Some(now.wall + left), Some(later(now, left)));
        self.state = State::Pending { wait: TaskWait::RestartDelay, until, due };
    }

    /// Begins to restart the task. This does nothing unless the task is running, and not being restarted already.
    pub fn begin_restart(&mut self, alloc: AllocId, cause: RestartCause, reason: &str, cx: &mut Context) {
        if self.is_running() && self.restart.is_none() {
            self.mark_restart(alloc, cause, reason, cx);
        }
    }

    fn mark_restart(&mut self, alloc: AllocId, cause: RestartCause, reason: &str, cx: &mut Context) {
        self.restart = Some(Restart { cause, is_marked: false });
        self.emit(cx.now.wall, TaskEventKind::RestartSignalled { reason: reason.into() }, Urgency::Urgent);
        cx.effects.push(Effect::MarkRestart(self.attempt(alloc), cause));
    }

    /// Whether the task can take part in a restart of all tasks: it is neither starting nor stopping.
    pub fn is_steady(&self) -> bool {
        self.restart.is_none() && (self.is_running() || !self.is_active())
    }

    /// Begins this task's part in a restart of all tasks. A pending task has nothing to stop, and needs no mark.
    pub fn begin_full_restart(&mut self, alloc: AllocId, reason: &str, cx: &mut Context) {
        if self.is_pending() {
            self.restarts_in_order = self.claimed;
        } else {
            self.mark_restart(alloc, RestartCause::AllTasks, reason, cx);
        }
    }

    fn is_asked_to_restart(&self) -> bool {
        self.restart.is_some_and(|restart| matches!(restart.cause, RestartCause::Requested | RestartCause::AllTasks))
    }

    /// Stops a running task, which then fails for good.
    pub fn stop_and_fail(&mut self, alloc: AllocId, cx: &mut Context) {
        if self.is_running() && self.restart.is_none() {
            self.restart = Some(Restart { cause: RestartCause::Fatal, is_marked: false });
            cx.effects.push(Effect::MarkRestart(self.attempt(alloc), RestartCause::Fatal));
        }
    }

    /// Notes that the restart mark is on disk. A task that had completed has nothing to stop, and goes on to its next
    /// attempt.
    pub fn restart_marked(&mut self, number: u32, may_restart: bool, now: Now) {
        let Some(restart) = self.restart.as_mut().filter(|_| self.number == number) else { return };
        restart.is_marked = true;
        if may_restart && self.end() == Some(End::Done) {
            self.schedule_next_attempt(now.wall, Duration::ZERO, now);
        }
    }

    pub fn is_marked_for_restart(&self) -> bool {
        self.restart.is_some_and(|restart| restart.is_marked)
    }

    /// Whether a restart mark may be on disk, so that a restarted agent would take the task's stop for a restart.
    pub fn has_pending_restart(&self) -> bool {
        self.restart.is_some()
    }

    pub fn fail(&mut self, at: Timestamp, reason: &str) {
        self.emit(at, TaskEventKind::NotRestarting { reason: reason.into() }, Urgency::Urgent);
        self.state = State::Dead { at, end: End::Failed };
    }

    pub fn cancel_if_pending(&mut self, at: Timestamp) {
        if matches!(self.state, State::Pending { .. }) {
            self.enter(State::Dead { at, end: End::Cancelled }, Urgency::Deferred);
        }
    }

    /// Takes the next step in stopping a live task. `delay` counts from the first call, but a later call with no delay
    /// cuts it short.
    pub fn stop(&mut self, alloc: AllocId, spec: &job::Task, delay: Duration, cx: &mut Context) {
        let now = cx.now;
        let timeout = spec.kill_timeout;
        let attempt = self.attempt(alloc);
        let State::Live { stop, preparing, .. } = &mut self.state else { return };
        let delay = if preparing.is_some() { Duration::ZERO } else { delay };
        match *stop {
            Stop::NotRequested if !delay.is_zero() => {
                *stop = Stop::Delayed { due: later(now, delay), kill_at: now.wall + delay + timeout };
                self.urgency = self.urgency.max(Urgency::Deferred);
                return;
            }
            Stop::Delayed { due, .. } if now.steady < due && !delay.is_zero() => return,
            Stop::Sent { resend_at, .. } if now.steady < resend_at => return,
            Stop::Sent { kill_at, .. } => *stop = Stop::Sent { resend_at: later(now, STOP_OVERDUE), kill_at },
            Stop::NotRequested | Stop::Delayed { .. } => {
                let resend_at = later(now, timeout.saturating_add(STOP_OVERDUE));
                *stop = Stop::Sent { resend_at, kill_at: now.wall + timeout };
                self.emit(now.wall, TaskEventKind::Killing { timeout }, Urgency::Deferred);
            }
        }
        cx.effects.push(Effect::Stop { attempt, kill: Some(Kill::of(spec)) });
    }

    pub fn stop_failed(&mut self, now: Now) {
        if let State::Live { stop: Stop::Sent { resend_at, .. }, .. } = &mut self.state {
            *resend_at = later(now, STOP_RETRY);
        }
    }

    fn report_state(&self) -> TaskState {
        match self.state {
            State::Pending { ref wait, until, .. } => TaskState::Pending { waits_for: wait.clone(), until },
            State::Starting { until } => TaskState::Pending { waits_for: TaskWait::Start, until: Some(until) },
            State::Live { stop: Stop::NotRequested, preparing: until @ Some(_), .. } => {
                TaskState::Pending { waits_for: TaskWait::Driver, until }
            }
            State::Live { stop: Stop::NotRequested, .. } => TaskState::Running,
            State::Live { stop: Stop::Delayed { kill_at, .. } | Stop::Sent { kill_at, .. }, .. } => {
                TaskState::Stopping { kill_at }
            }
            State::Dead { at, end } => TaskState::Dead { at, failed: end == End::Failed },
        }
    }

    pub fn report(&self) -> TaskReport {
        let (name, state, events) = (self.name.clone(), self.report_state(), self.events.clone());
        TaskReport { name, state, started: self.started, restarts: self.number, events }
    }
}
