//! One health check: when it runs, how its results become a status, and when it calls for a restart.

use std::time::Duration;

use orch_model::job::{self, HttpProbe, OnUpdate, Tls};
use orch_model::service::{CheckReport, CheckStatus, MAX_CHECK_OUTPUT_BYTES};
use orch_model::{AllocId, Entropy, Name, Now};

use crate::time::{jittered, later};

/// A check first runs at most this long after it is enabled, so that a long `interval` does not delay a deployment.
const FIRST_RUN_WITHIN: Duration = Duration::from_secs(1);

/// Identifies one run of one check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CheckRun {
    pub alloc: AllocId,
    pub(crate) number: u64,
}

/// Where a TCP, HTTP or gRPC check connects, and what it sends there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkCheck {
    pub host: Name,
    pub port: u16,
    /// `None` for a TCP check, which only connects.
    pub request: Option<Box<CheckRequest>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CheckRequest {
    Http(HttpProbe),
    Grpc { service: String, tls: Option<Tls> },
}

/// What one run of a check found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckResult {
    status: CheckStatus,
    output: Name,
}

impl CheckResult {
    pub fn new(status: CheckStatus, output: &str) -> Self {
        let output = output.trim();
        Self { status, output: output[..output.floor_char_boundary(MAX_CHECK_OUTPUT_BYTES)].into() }
    }

    pub fn critical(output: &str) -> Self {
        Self::new(CheckStatus::Critical, output)
    }

    pub fn status(&self) -> CheckStatus {
        self.status
    }
}

/// What a check probes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Target {
    Network(NetworkCheck),
    /// The driver interpolates `${...}`, because only it knows the paths at which the task sees its directories.
    Script {
        command: String,
        args: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Check {
    pub spec: job::Check,
    pub target: Target,
    /// The task that the check runs in and restarts. With `None`, `check_restart` restarts every task.
    pub task: Option<Name>,
    pub report: CheckReport,
    run: Schedule,
    /// How many results in a row were critical (if `failing`) or not critical (otherwise).
    streak: u32,
    /// Whether the last result was critical.
    failing: bool,
    /// When the grace period of `check_restart` ends. `None` while the check's tasks are not running.
    grace_until: Option<Duration>,
    /// How many results in a row have counted towards the `limit` of `check_restart`.
    unhealthy_runs: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Schedule {
    Off,
    /// The next run begins at this time on the monotonic clock.
    Due(Duration),
    /// The run with this number has begun, and has no result yet.
    InFlight(u64),
}

impl Check {
    pub fn new(spec: &job::Check, name: Name, target: Target, task: Option<Name>, now: Now) -> Self {
        let advisory = spec.on_update == OnUpdate::Ignore;
        let report = CheckReport { name, status: spec.initial_status, since: now.wall, output: "".into(), advisory };
        let spec = spec.clone();
        Self {
            spec,
            target,
            task,
            report,
            run: Schedule::Off,
            streak: 0,
            failing: false,
            grace_until: None,
            unhealthy_runs: 0,
        }
    }

    /// Keeps a check's status when the alloc's services are rebuilt, as after an update in place. `earlier` holds the
    /// checks from before, and this check takes the state of the one with the same name, target and task.
    pub fn carry_over(&mut self, earlier: &[Self], now: Now) {
        let is_same = |other: &&Self| {
            other.report.name == self.report.name && other.target == self.target && other.task == self.task
        };
        let Some(earlier) = earlier.iter().find(is_same) else { return };
        self.restore_status(&earlier.report);
        self.streak = earlier.streak;
        self.failing = earlier.failing;
        self.grace_until = earlier.grace_until;
        if earlier.run != Schedule::Off {
            self.run = Schedule::Due(now.steady);
        }
    }

    pub fn restore_status(&mut self, logged: &CheckReport) {
        self.report = CheckReport { advisory: self.report.advisory, ..logged.clone() };
    }

    pub fn enable(&mut self, now: Now, entropy: &mut Entropy) {
        if self.run == Schedule::Off {
            self.run = Schedule::Due(later(now, jittered(self.spec.interval.min(FIRST_RUN_WITHIN), entropy)));
            self.report.since = now.wall;
        }
    }

    /// Switches the check off, and forgets its results. The result of a run in flight will be ignored.
    pub fn reset(&mut self, now: Now) {
        *self = Self::new(&self.spec, self.report.name.clone(), self.target.clone(), self.task.clone(), now);
    }

    /// Records whether the tasks that `check_restart` would restart are running. Its grace period begins when they are.
    pub fn set_tasks_running(&mut self, running: bool, now: Now) {
        match self.spec.restart.filter(|_| running) {
            Some(restart) => _ = self.grace_until.get_or_insert(later(now, restart.grace)),
            None => (self.grace_until, self.unhealthy_runs) = (None, 0),
        }
    }

    /// Begins a run with this number, if one is due.
    pub fn begin_if_due(&mut self, number: u64, now: Now) -> bool {
        let is_due = self.deadline().is_some_and(|due| due <= now.steady);
        if is_due {
            self.run = Schedule::InFlight(number);
        }
        is_due
    }

    pub fn is_running(&self, number: u64) -> bool {
        self.run == Schedule::InFlight(number)
    }

    /// Ends the run in flight. A `result` of `None` means that the node could not run the check, and leaves its status
    /// as it is. Returns whether the check's status has changed.
    pub fn finish(&mut self, result: Option<CheckResult>, now: Now) -> bool {
        self.run = Schedule::Due(later(now, self.spec.interval));
        let Some(CheckResult { status: latest, output }) = result else { return false };
        let failing = latest == CheckStatus::Critical;
        self.streak = if failing == self.failing { self.streak.saturating_add(1) } else { 1 };
        self.failing = failing;

        let job::Thresholds { passing, warning, critical } = self.spec.thresholds;
        let status = match failing {
            false if self.streak >= passing => latest,
            true if self.streak >= critical => latest,
            true if warning > 0 && self.streak >= warning => CheckStatus::Warning,
            _ => self.report.status,
        };
        let changed = status != self.report.status;
        if changed {
            (self.report.status, self.report.since, self.report.output) = (status, now.wall, output);
        }

        let warning_is_unhealthy = self.spec.restart.is_some_and(|restart| !restart.ignore_warnings);
        let is_unhealthy = status == CheckStatus::Critical || status == CheckStatus::Warning && warning_is_unhealthy;
        let counts =
            is_unhealthy && latest != CheckStatus::Passing && self.grace_until.is_some_and(|until| until <= now.steady);
        self.unhealthy_runs = if counts { self.unhealthy_runs.saturating_add(1) } else { 0 };
        changed
    }

    pub fn calls_for_restart(&self) -> bool {
        self.spec.restart.is_some_and(|restart| self.unhealthy_runs >= restart.limit.max(1))
    }

    pub fn deadline(&self) -> Option<Duration> {
        if let Schedule::Due(due) = self.run { Some(due) } else { None }
    }
}
