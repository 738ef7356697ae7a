//! One health check: when it runs, how its results become a status, and when it calls for a restart.

use std::time::Duration;

use orch_model::job::{self, HttpProbe, OnUpdate, Tls};
use orch_model::service::{CheckReport, CheckStatus, MAX_CHECK_OUTPUT_BYTES};
use orch_model::{AllocId, Entropy, Name, Now};

use crate::time::{jittered, later};

/// The first run comes within this, so that a long interval does not hold a rollout up.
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
    run: Run,
    /// How many results in a row were critical, if `failing`, or else were not.
    streak: u32,
    failing: bool,
    /// When the grace period of `check_restart` ends. `None` while the check's tasks are not running.
    counts_from: Option<Duration>,
    /// How many results in a row have counted towards the `limit` of `check_restart`.
    unhealthy_runs: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Run {
    Off,
    Due(Duration),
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
            run: Run::Off,
            streak: 0,
            failing: false,
            counts_from: None,
            unhealthy_runs: 0,
        }
    }

    /// Takes over the state of the same check among `earlier`, which were resolved before a change to the services.
    pub fn carry_over(&mut self, earlier: &[Self], now: Now) {
        let is_same = |other: &&Self| {
            other.report.name == self.report.name && other.target == self.target && other.task == self.task
        };
        let Some(earlier) = earlier.iter().find(is_same) else { return };
        self.restore_status(&earlier.report);
        self.streak = earlier.streak;
        self.failing = earlier.failing;
        self.counts_from = earlier.counts_from;
        if earlier.run != Run::Off {
            self.run = Run::Due(now.steady);
        }
    }

    pub fn restore_status(&mut self, known: &CheckReport) {
        self.report = CheckReport { advisory: self.report.advisory, ..known.clone() };
    }

    pub fn enable(&mut self, now: Now, entropy: &mut Entropy) {
        if self.run == Run::Off {
            self.run = Run::Due(later(now, jittered(self.spec.interval.min(FIRST_RUN_WITHIN), entropy)));
            self.report.since = now.wall;
        }
    }

    /// Switches the check off, and forgets its results. The result of a run in flight will be ignored.
    pub fn reset(&mut self, now: Now) {
        *self = Self::new(&self.spec, self.report.name.clone(), self.target.clone(), self.task.clone(), now);
    }

    /// Says whether the tasks that the check would restart are running. The grace period begins when they are.
    pub fn set_tasks_running(&mut self, running: bool, now: Now) {
        match self.spec.restart.filter(|_| running) {
            Some(restart) => _ = self.counts_from.get_or_insert(later(now, restart.grace)),
            None => (self.counts_from, self.unhealthy_runs) = (None, 0),
        }
    }

    /// Begins a run with this number, if one is due.
    pub fn begin_if_due(&mut self, number: u64, now: Now) -> bool {
        let is_due = self.deadline().is_some_and(|due| due <= now.steady);
        if is_due {
            self.run = Run::InFlight(number);
        }
        is_due
    }

    pub fn is_running(&self, number: u64) -> bool {
        self.run == Run::InFlight(number)
    }

    /// Ends the run in flight. Returns whether the check's status has changed.
    pub fn finish(&mut self, result: Option<CheckResult>, now: Now) -> bool {
        self.run = Run::Due(later(now, self.spec.interval));
        let Some(CheckResult { status: found, output }) = result else { return false };
        let failing = found == CheckStatus::Critical;
        self.streak = if failing == self.failing { self.streak.saturating_add(1) } else { 1 };
        self.failing = failing;

        let job::Thresholds { passing, warning, critical } = self.spec.thresholds;
        let status = match failing {
            false if self.streak >= passing => found,
            true if self.streak >= critical => found,
            true if warning > 0 && self.streak >= warning => CheckStatus::Warning,
            _ => self.report.status,
        };
        let changed = status != self.report.status;
        if changed {
            (self.report.status, self.report.since, self.report.output) = (status, now.wall, output);
        }

        let minds_warnings = self.spec.restart.is_some_and(|restart| !restart.ignore_warnings);
        let is_unhealthy = status == CheckStatus::Critical || status == CheckStatus::Warning && minds_warnings;
        let counts =
            is_unhealthy && found != CheckStatus::Passing && self.counts_from.is_some_and(|from| from <= now.steady);
        self.unhealthy_runs = if counts { self.unhealthy_runs.saturating_add(1) } else { 0 };
        changed
    }

    pub fn calls_for_restart(&self) -> bool {
        self.spec.restart.is_some_and(|restart| self.unhealthy_runs >= restart.limit.max(1))
    }

    pub fn deadline(&self) -> Option<Duration> {
        if let Run::Due(due) = self.run { Some(due) } else { None }
    }
}
