//! One check: when it runs, how its results become a status, and when it calls for a restart.

use std::time::Duration;

use orch_model::job::{self, OnUpdate};
use orch_model::service::{CheckReport, CheckStatus, MAX_CHECK_OUTPUT_BYTES};
use orch_model::{Entropy, Name, Now};

use super::io::Dial;
use super::{jittered, later};

/// The first run comes within this, so that a long interval does not hold a rollout up.
const FIRST_RUN: Duration = Duration::from_secs(1);

/// What one run of a check found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    status: CheckStatus,
    output: Name,
}

impl Finding {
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
pub(super) enum Target {
    Network(Dial),
    /// The driver fills in `${...}`, as only it knows how the task sees its directories.
    Script {
        command: String,
        args: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Check {
    pub spec: job::Check,
    pub target: Target,
    /// The task that it runs in and restarts. With none, it restarts all.
    pub task: Option<Name>,
    pub report: CheckReport,
    run: Run,
    /// Results in a row that were critical, or that were not.
    streak: u32,
    failing: bool,
    /// From when results count towards a restart. `None` while its tasks are not running.
    armed: Option<Duration>,
    strikes: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Run {
    Off,
    Due(Duration),
    UnderWay(u64),
}

impl Check {
    pub fn new(spec: &job::Check, name: Name, target: Target, task: Option<Name>, now: Now) -> Self {
        let advisory = spec.on_update == OnUpdate::Ignore;
        let report = CheckReport { name, status: spec.initial_status, since: now.wall, output: "".into(), advisory };
        let spec = spec.clone();
        Self { spec, target, task, report, run: Run::Off, streak: 0, failing: false, armed: None, strikes: 0 }
    }

    /// Goes on where the same check of the job's last version was.
    pub fn succeed(&mut self, earlier: &[Self], now: Now) {
        let same =
            |it: &&Self| (&it.report.name, &it.target, &it.task) == (&self.report.name, &self.target, &self.task);
        let Some(earlier) = earlier.iter().find(same) else { return };
        self.resume(&earlier.report);
        (self.streak, self.failing, self.armed) = (earlier.streak, earlier.failing, earlier.armed);
        if earlier.run != Run::Off {
            self.run = Run::Due(now.steady);
        }
    }

    pub fn resume(&mut self, known: &CheckReport) {
        self.report = CheckReport { advisory: self.report.advisory, ..known.clone() };
    }

    pub fn switch_on(&mut self, now: Now, entropy: &mut Entropy) {
        if self.run == Run::Off {
            self.run = Run::Due(later(now, jittered(self.spec.interval.min(FIRST_RUN), entropy)));
            self.report.since = now.wall;
        }
    }

    /// A run that is under way will count for nothing.
    pub fn switch_off(&mut self, now: Now) {
        *self = Self::new(&self.spec, self.report.name.clone(), self.target.clone(), self.task.clone(), now);
    }

    /// Says whether the tasks that it would restart are running.
    pub fn arm(&mut self, running: bool, now: Now) {
        match self.spec.restart.filter(|_| running) {
            Some(restart) => _ = self.armed.get_or_insert(later(now, restart.grace)),
            None => (self.armed, self.strikes) = (None, 0),
        }
    }

    /// Begins a run with this number, if one is due.
    pub fn begin(&mut self, number: u64, now: Now) -> bool {
        let is_due = self.deadline().is_some_and(|due| due <= now.steady);
        if is_due {
            self.run = Run::UnderWay(number);
        }
        is_due
    }

    pub fn awaits(&self, number: u64) -> bool {
        self.run == Run::UnderWay(number)
    }

    /// Ends the run. Returns whether its status has changed.
    pub fn take_in(&mut self, finding: Option<Finding>, now: Now) -> bool {
        self.run = Run::Due(later(now, self.spec.interval));
        let Some(Finding { status: found, output }) = finding else { return false };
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
        let is_unwell = status == CheckStatus::Critical || status == CheckStatus::Warning && minds_warnings;
        let counts = is_unwell && found != CheckStatus::Passing && self.armed.is_some_and(|from| from <= now.steady);
        self.strikes = if counts { self.strikes.saturating_add(1) } else { 0 };
        changed
    }

    pub fn calls_for_restart(&self) -> bool {
        self.spec.restart.is_some_and(|restart| self.strikes >= restart.limit.max(1))
    }

    pub fn deadline(&self) -> Option<Duration> {
        if let Run::Due(due) = self.run { Some(due) } else { None }
    }
}
