//! One task's state machine: from attempt to attempt, until it is dead.

use std::time::Duration;

use orch_model::job::{self, JobKind};
use orch_model::task::{Exit, MAX_TASK_EVENTS, TaskEvent, TaskEventKind, TaskReport, TaskState, TaskWait};
use orch_model::{AllocId, Name, Now, Timestamp};

use super::cores::CoreSet;
use super::furnishing::Furnishing;
use super::io::{AttemptId, Effect, Ending, Kill, RestartCause, Standing, StartFailure, Tally};
use super::restart::Failures;
use super::{Turn, later, lineup};

/// The longest that a task waits for its turn to start, before that counts as a failure.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The pause before a stop that failed is sent again.
const STOP_RETRY: Duration = Duration::from_millis(250);
/// How long after its kill timeout a stop that has not worked is sent again.
const STOP_OVERDUE: Duration = Duration::from_secs(2);
/// After every so many attempts, a tally takes the place of their claims.
const TALLY_INTERVAL: u32 = 16;

#[derive(Debug, Clone)]
pub(super) struct Task {
    pub name: Name,
    state: State,
    /// The attempt that is under way, or comes next.
    number: u32,
    started: Option<Timestamp>,
    /// Whether any attempt has left a claim.
    claimed: bool,
    failures: Failures,
    /// Set while the attempt under way is stopped only to be followed by another.
    restart: Option<Restart>,
    /// Whether all tasks have been restarted, and it has not started since.
    awaits_its_round: bool,
    /// The shared cores, as the attempt under way was last given them.
    pub cores: CoreSet,
    /// `None` until its artifacts and templates are asked for.
    pub furnishing: Option<Box<Furnishing>>,
    events: Vec<TaskEvent>,
    news: News,
}

#[derive(Debug, Clone, Copy)]
struct Restart {
    cause: RestartCause,
    /// Its stop waits for this, or a new agent would take that stop for the alloc's end.
    is_marked: bool,
}

#[derive(Debug, Clone)]
enum State {
    /// `due` ends a restart delay, or the patience with a start.
    Pending {
        wait: TaskWait,
        until: Option<Timestamp>,
        due: Option<Duration>,
    },
    Starting {
        until: Timestamp,
    },
    /// `missed`: the last survey did not show it.
    Live {
        handle: Name,
        stop: Stop,
        missed: bool,
        /// Until when its driver may be preparing it, while it is. `handle` then holds the driver's last note.
        preparing: Option<Timestamp>,
    },
    Dead {
        at: Timestamp,
        end: End,
    },
}

#[derive(Debug, Clone, Copy)]
enum Stop {
    Unasked,
    Delayed { due: Duration, kill_at: Timestamp },
    Sent { again: Duration, kill_at: Timestamp },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// Its work ran to its end.
    Done,
    Failed,
    /// Its exit record says that it was told to stop.
    Stopped,
    /// It will not run again because its alloc is ending, and no record says so.
    Cancelled,
}

/// How soon the log should hear of a change. What usually passes in a moment is reported only if it does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    #[default]
    None,
    IfItLasts,
    Urgent,
}

/// What decides a task's fate when an attempt ends.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules<'a> {
    pub spec: &'a job::Task,
    pub kind: JobKind,
    pub may_restart: bool,
}

impl Rules<'_> {
    fn runs_to_completion(self) -> bool {
        lineup::runs_to_completion(self.spec, self.kind)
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
            awaits_its_round: false,
            cores: CoreSet::default(),
            furnishing: None,
            events: Vec::with_capacity(2),
            news: News::IfItLasts,
        }
    }

    pub fn attempt(&self, alloc: AllocId) -> AttemptId {
        AttemptId { alloc, task: self.name.clone(), number: self.number }
    }

    /// Whether that attempt is the one under way.
    pub fn is_at(&self, number: u32) -> bool {
        self.number == number && self.is_active()
    }

    /// Whether it has a process, or may have one at any moment.
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Starting { .. } | State::Live { .. })
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending { .. })
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting { .. })
    }

    /// Whether it runs, and has not been told to stop.
    pub fn is_running(&self) -> bool {
        self.report_state() == TaskState::Running
    }

    pub fn is_signalled(&self) -> bool {
        matches!(self.state, State::Live { stop: Stop::Sent { .. }, preparing: None, .. })
    }

    pub fn is_claimed(&self) -> bool {
        self.claimed
    }

    pub fn has_run(&self) -> bool {
        self.started.is_some() || self.handle().is_some()
    }

    pub fn has_run_in_this_round(&self) -> bool {
        self.has_run() && !self.awaits_its_round
    }

    /// Whether it can start without a look at the other tasks.
    pub fn is_past_its_wait(&self) -> bool {
        self.claimed && !self.awaits_its_round
    }

    pub fn awaits_its_round(&self) -> bool {
        self.awaits_its_round
    }

    /// Whether a restart of all tasks still waits for its mark, or for its end.
    pub fn is_leaving_its_round(&self) -> bool {
        self.restart.is_some_and(|it| it.cause == RestartCause::AllTasks && (self.is_active() || !it.is_marked))
    }

    pub fn handle(&self) -> Option<&Name> {
        if let State::Live { handle, preparing: None, .. } = &self.state { Some(handle) } else { None }
    }

    pub fn end(&self) -> Option<End> {
        if let State::Dead { end, .. } = self.state { Some(end) } else { None }
    }

    /// Whether it is pending, and not for its restart delay.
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
            State::Live { stop: Stop::Delayed { due, .. } | Stop::Sent { again: due, .. }, .. } => Some(due),
            _ => None,
        }
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub fn note(&mut self, at: Timestamp, what: TaskEventKind, news: News) {
        if self.events.len() == MAX_TASK_EVENTS {
            self.events.remove(0);
        }
        self.events.push(TaskEvent { at, what });
        self.news = self.news.max(news);
    }

    fn enter(&mut self, state: State, news: News) {
        self.state = state;
        self.news = self.news.max(news);
    }

    pub fn wait_for(&mut self, wait: TaskWait, until: Option<Timestamp>) {
        if !matches!(&self.state, State::Pending { wait: was, until: then, .. } if (was, *then) == (&wait, until)) {
            self.enter(State::Pending { wait, until, due: None }, News::IfItLasts);
        }
    }

    pub fn wait_for_turn(&mut self, now: Now) {
        if !matches!(self.state, State::Pending { wait: TaskWait::Start, due: Some(_), .. }) {
            let (until, due) = (Some(now.wall + START_TIMEOUT), Some(later(now, START_TIMEOUT)));
            self.enter(State::Pending { wait: TaskWait::Start, until, due }, News::IfItLasts);
        }
    }

    pub fn give_up_turn_if_overdue(&mut self, rules: Rules, turn: &mut Turn) {
        if matches!(self.state, State::Pending { wait: TaskWait::Start, due: Some(due), .. } if due <= turn.now.steady)
        {
            let reason = format!("the node was busy with other starts for {START_TIMEOUT:?}");
            self.start_failed(StartFailure::passing(&reason), rules, turn);
        }
    }

    pub fn begin_start(&mut self, now: Now) {
        self.enter(State::Starting { until: now.wall + START_TIMEOUT }, News::IfItLasts);
    }

    pub fn start_failed(&mut self, failure: StartFailure, rules: Rules, turn: &mut Turn) {
        self.ended(&Ending { result: Err(failure), at: Some(turn.now.wall), ..Ending::UNKNOWN }, rules, turn);
    }

    /// For the start of the attempt that comes next, if one is due then.
    pub fn tally(&self) -> Option<Tally> {
        let Failures { opened, count: failures } = self.failures;
        let is_due = self.claimed && self.number > 0 && self.number.is_multiple_of(TALLY_INTERVAL);
        is_due.then_some(Tally { started: self.started, opened, failures })
    }

    /// Goes on from an earlier agent's tally of the attempts before `number`. Call it before [`Self::adopt`].
    pub fn resume(&mut self, number: u32, Tally { started, opened, failures: count }: Tally) {
        (self.number, self.started, self.failures) = (number, started, Failures { opened, count });
    }

    /// Replays a claim of an earlier agent. Call it in the order of their numbers.
    pub fn adopt(
        &mut self,
        number: u32,
        standing: &Standing,
        cause: Option<RestartCause>,
        rules: Rules,
        turn: &mut Turn,
    ) {
        // A tally has counted it.
        if number < self.number {
            self.claimed = true;
            return;
        }
        // A number without a claim is a start that failed before it could leave one.
        if number > self.number {
            let at = match standing {
                Standing::Preparing { .. } => None,
                Standing::Live { since, .. } => *since,
                Standing::Ended(ending) => ending.started.or(ending.at),
            };
            self.failures.add(number - self.number, at.unwrap_or(turn.now.wall), &rules.spec.restart);
        }
        self.number = number;
        self.restart = cause.map(|cause| Restart { cause, is_marked: true });
        self.begin_start(turn.now);
        self.observe(standing, rules, turn);
    }

    /// Takes in how the attempt under way stands.
    pub fn observe(&mut self, standing: &Standing, rules: Rules, turn: &mut Turn) {
        self.claimed = true;
        match (standing, &mut self.state) {
            (Standing::Preparing { note, .. }, State::Live { handle: known, missed, preparing, .. }) => {
                *missed = false;
                if preparing.is_some() && !note.is_empty() && std::mem::replace(known, note.clone()) != *note {
                    self.note(turn.now.wall, TaskEventKind::Driver { message: note.clone() }, News::IfItLasts);
                }
            }
            (&Standing::Preparing { until, .. }, _) => {
                let state =
                    State::Live { handle: Name::default(), stop: Stop::Unasked, missed: false, preparing: Some(until) };
                self.enter(state, News::IfItLasts);
                self.observe(standing, rules, turn);
            }
            (Standing::Live { since, handle }, State::Live { handle: known, missed, preparing, .. }) => {
                (*known, *missed, *preparing) = (handle.clone(), false, None);
                self.began(*since);
            }
            (Standing::Live { since, handle }, _) => {
                let state = State::Live { handle: handle.clone(), stop: Stop::Unasked, missed: false, preparing: None };
                self.enter(state, News::Urgent);
                self.began(*since);
            }
            (Standing::Ended(ending), _) => self.ended(ending, rules, turn),
        }
    }

    fn began(&mut self, at: Option<Timestamp>) {
        self.awaits_its_round &= at.is_none();
        if let Some(at) = at
            && self.started.replace(at) != Some(at)
        {
            self.failures.started(at);
            self.note(at, TaskEventKind::Started, News::Urgent);
        }
    }

    /// Notes that a survey did not show it, and tells whether the one before did not either. One alone proves
    /// nothing, as it may have begun before the task did.
    pub fn miss(&mut self) -> bool {
        if let State::Live { missed, .. } = &mut self.state { std::mem::replace(missed, true) } else { false }
    }

    fn ended(&mut self, ending: &Ending, rules: Rules, turn: &mut Turn) {
        self.began(ending.started);
        let at = ending.at.unwrap_or(turn.now.wall);
        let news = if rules.may_restart { News::Urgent } else { News::IfItLasts };
        let what = match &ending.result {
            Ok(exit) => TaskEventKind::Exited(*exit),
            Err(failure) => TaskEventKind::StartFailed { reason: failure.reason.clone() },
        };
        self.note(at, what, news);
        let end = match &ending.result {
            _ if self.restart.is_some_and(|it| it.cause == RestartCause::Fatal) => {
                return self.fail(at, "its change_script failed, and has fail_on_error");
            }
            _ if rules.may_restart && self.is_asked_to_restart() => {
                return self.follow(at, Duration::ZERO, turn.now);
            }
            _ if rules.may_restart && self.restart.is_some() => return self.restart(ending, rules, turn),
            _ if ending.stopped => {
                self.note(at, TaskEventKind::Killed, news);
                End::Stopped
            }
            Ok(Exit::Code(0)) if rules.runs_to_completion() => End::Done,
            _ if !rules.may_restart => End::Cancelled,
            Err(StartFailure { permanent: true, .. }) => return self.fail(at, "another try would fail the same way"),
            Ok(Exit::Unknown) if rules.runs_to_completion() => return self.fail(at, "it may have done its work"),
            _ => return self.restart(ending, rules, turn),
        };
        self.state = State::Dead { at, end };
    }

    fn restart(&mut self, ending: &Ending, rules: Rules, turn: &mut Turn) {
        let (now, policy) = (turn.now, &rules.spec.restart);
        let at = ending.at.unwrap_or(now.wall);
        // An end with no time counts from the last start, so that every replay counts it alike.
        let counted_at = ending.at.or(self.started).unwrap_or(now.wall);
        self.failures.add(1, counted_at, policy);
        let Some(delay) = self.failures.delay(counted_at, policy, turn.entropy) else {
            let job::RetryLimit { attempts, interval } = policy.limit;
            return self.fail(at, &format!("its restart policy allows {attempts} restarts in {interval:?}"));
        };
        self.follow(at, delay, now);
    }

    /// Has the next attempt start `delay` after `at`.
    fn follow(&mut self, at: Timestamp, delay: Duration, now: Now) {
        self.note(at, TaskEventKind::Restarting { delay }, News::Urgent);
        self.awaits_its_round |= self.restart.is_some_and(|it| it.cause == RestartCause::AllTasks);
        (self.number, self.restart) = (self.number.saturating_add(1), None);
        let left = delay.saturating_sub(now.wall.since(at));
        let (until, due) = (Some(now.wall + left), Some(later(now, left)));
        self.state = State::Pending { wait: TaskWait::RestartDelay, until, due };
    }

    /// It does nothing unless the task is running, and not being restarted already.
    pub fn begin_restart(&mut self, alloc: AllocId, cause: RestartCause, reason: &str, turn: &mut Turn) {
        if self.is_running() && self.restart.is_none() {
            self.mark_restart(alloc, cause, reason, turn);
        }
    }

    fn mark_restart(&mut self, alloc: AllocId, cause: RestartCause, reason: &str, turn: &mut Turn) {
        self.restart = Some(Restart { cause, is_marked: false });
        self.note(turn.now.wall, TaskEventKind::RestartSignalled { reason: reason.into() }, News::Urgent);
        turn.effects.push(Effect::MarkRestart(self.attempt(alloc), cause));
    }

    /// Whether it can take part in a restart of all tasks: it is neither starting nor stopping.
    pub fn is_steady(&self) -> bool {
        self.restart.is_none() && (self.is_running() || !self.is_active())
    }

    /// Its part in a restart of all tasks. One that waits for a restart already needs no mark.
    pub fn begin_round(&mut self, alloc: AllocId, reason: &str, turn: &mut Turn) {
        if self.is_pending() {
            self.awaits_its_round = self.claimed;
        } else {
            self.mark_restart(alloc, RestartCause::AllTasks, reason, turn);
        }
    }

    fn is_asked_to_restart(&self) -> bool {
        self.restart.is_some_and(|it| matches!(it.cause, RestartCause::Requested | RestartCause::AllTasks))
    }

    /// Has a running task stopped, to fail for good.
    pub fn condemn(&mut self, alloc: AllocId, turn: &mut Turn) {
        if self.is_running() && self.restart.is_none() {
            self.restart = Some(Restart { cause: RestartCause::Fatal, is_marked: false });
            turn.effects.push(Effect::MarkRestart(self.attempt(alloc), RestartCause::Fatal));
        }
    }

    /// A task that was done has nothing to stop, and goes on to its next attempt.
    pub fn restart_marked(&mut self, number: u32, may_restart: bool, now: Now) {
        let Some(restart) = self.restart.as_mut().filter(|_| self.number == number) else { return };
        restart.is_marked = true;
        if may_restart && self.end() == Some(End::Done) {
            self.follow(now.wall, Duration::ZERO, now);
        }
    }

    pub fn is_to_restart(&self) -> bool {
        self.restart.is_some_and(|restart| restart.is_marked)
    }

    /// Whether a new agent would take its stop for a restart.
    pub fn may_be_marked(&self) -> bool {
        self.restart.is_some()
    }

    pub fn fail(&mut self, at: Timestamp, reason: &str) {
        self.note(at, TaskEventKind::NotRestarting { reason: reason.into() }, News::Urgent);
        self.state = State::Dead { at, end: End::Failed };
    }

    pub fn cancel_if_pending(&mut self, at: Timestamp) {
        if matches!(self.state, State::Pending { .. }) {
            self.enter(State::Dead { at, end: End::Cancelled }, News::IfItLasts);
        }
    }

    /// Moves a live task's stop on. `delay` counts from the first call, unless a later call gives none.
    pub fn stop(&mut self, alloc: AllocId, spec: &job::Task, delay: Duration, turn: &mut Turn) {
        let (now, timeout, attempt) = (turn.now, spec.kill_timeout, self.attempt(alloc));
        let State::Live { stop, preparing, .. } = &mut self.state else { return };
        let delay = if preparing.is_some() { Duration::ZERO } else { delay };
        match *stop {
            Stop::Unasked if !delay.is_zero() => {
                *stop = Stop::Delayed { due: later(now, delay), kill_at: now.wall + delay + timeout };
                self.news = self.news.max(News::IfItLasts);
                return;
            }
            Stop::Delayed { due, .. } if now.steady < due && !delay.is_zero() => return,
            Stop::Sent { again, .. } if now.steady < again => return,
            Stop::Sent { kill_at, .. } => *stop = Stop::Sent { again: later(now, STOP_OVERDUE), kill_at },
            Stop::Unasked | Stop::Delayed { .. } => {
                let again = later(now, timeout.saturating_add(STOP_OVERDUE));
                *stop = Stop::Sent { again, kill_at: now.wall + timeout };
                self.note(now.wall, TaskEventKind::Killing { timeout }, News::IfItLasts);
            }
        }
        turn.effects.push(Effect::Stop { attempt, kill: Some(Kill::of(spec)) });
    }

    pub fn stop_failed(&mut self, now: Now) {
        if let State::Live { stop: Stop::Sent { again, .. }, .. } = &mut self.state {
            *again = later(now, STOP_RETRY);
        }
    }

    fn report_state(&self) -> TaskState {
        match self.state {
            State::Pending { ref wait, until, .. } => TaskState::Pending { waits_for: wait.clone(), until },
            State::Starting { until } => TaskState::Pending { waits_for: TaskWait::Start, until: Some(until) },
            State::Live { stop: Stop::Unasked, preparing: until @ Some(_), .. } => {
                TaskState::Pending { waits_for: TaskWait::Driver, until }
            }
            State::Live { stop: Stop::Unasked, .. } => TaskState::Running,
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
