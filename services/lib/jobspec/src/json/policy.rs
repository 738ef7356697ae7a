//! Reads `restart` and `reschedule`. A block changes only the fields that it sets, and inherits the rest.

use std::time::Duration;

use humantime::format_duration;
use orch_model::job::{Backoff, JobKind, ReschedulePolicy, RestartMode, RestartPolicy, RetryLimit};

use super::object_reader::ObjectReader;
use super::{Level, limits};

pub const MODES: [(&str, RestartMode); 2] = [("fail", RestartMode::Fail), ("delay", RestartMode::Delay)];
pub const BACKOFFS: [(&str, Backoff); 3] =
    [("constant", Backoff::Constant), ("exponential", Backoff::Exponential), ("fibonacci", Backoff::Fibonacci)];

const DAY: Duration = Duration::from_hours(24);
const MIN_RESTART_INTERVAL: Duration = Duration::from_secs(5);
const MIN_RESCHEDULE_DELAY: Duration = Duration::from_secs(5);
const MIN_RESCHEDULE_INTERVAL: Duration = Duration::from_secs(15);

pub fn default_restart(kind: JobKind) -> RestartPolicy {
    let (attempts, interval) = if kind.runs_to_completion() { (3, DAY) } else { (2, Duration::from_mins(30)) };
    RestartPolicy {
        limit: RetryLimit { attempts, interval },
        delay: Duration::from_secs(15),
        mode: RestartMode::Fail,
        render_templates: false,
    }
}

fn limit(block: &mut ObjectReader, inherited: RetryLimit) -> RetryLimit {
    RetryLimit {
        attempts: block.number("Attempts", 0..=limits::ATTEMPTS).unwrap_or(inherited.attempts),
        interval: block.duration("Interval", limits::LONG_DURATION).unwrap_or(inherited.interval),
    }
}

/// The restart policy of a group or a task.
pub fn restart(owner: &mut ObjectReader, inherited: RestartPolicy, level: Level) -> RestartPolicy {
    owner.block("RestartPolicy", |block| {
        let policy = RestartPolicy {
            limit: limit(block, inherited.limit),
            delay: block.duration("Delay", limits::LONG_DURATION).unwrap_or(inherited.delay),
            mode: block.choice("Mode", &MODES).unwrap_or(inherited.mode),
            render_templates: block.flag("RenderTemplates").unwrap_or(inherited.render_templates),
        };
        // An error in the inherited policy has been reported for the group already.
        if policy != inherited {
            check_restart(block, policy, level);
        }
        policy
    })
}

fn check_restart(block: &ObjectReader, policy: RestartPolicy, level: Level) {
    // Nomad checks a group's restart policy, but not a task's. A job that runs on Nomad can therefore have these
    // problems in a task, so there they are only warnings.
    let report = |key: &str, message: &str, help: &str| match level {
        Level::JobOrGroup => block.error_with_help(key, message, help),
        Level::Task => block.warn(key, format!("{message}; {help}")),
    };
    let RetryLimit { attempts, interval } = policy.limit;
    if interval < MIN_RESTART_INTERVAL {
        block.error(
            "Interval",
            format!("restart's interval must be at least {}", format_duration(MIN_RESTART_INTERVAL)),
        );
    } else if policy.delay.saturating_mul(attempts) > interval {
        let delay = format_duration(policy.delay);
        let interval = format_duration(interval);
        let message = format!("{attempts} restarts with a delay of {delay} do not fit in an interval of {interval}");
        report("", &message, "lower attempts or delay, or raise interval");
    }
    if attempts == 0 && policy.mode == RestartMode::Delay {
        let help = "use mode \"fail\" for no restarts, or raise attempts";
        report("Mode", "restart's mode \"delay\" with 0 attempts is ambiguous", help);
    }
}

/// A reschedule policy while it is merged from the defaults, the job and the group. Its fields may contradict each
/// other until it is [checked](Self::checked).
#[derive(Clone, Copy)]
pub struct Reschedule {
    unlimited: bool,
    limit: RetryLimit,
    delay: Duration,
    backoff: Backoff,
    max_delay: Duration,
}

impl Reschedule {
    pub fn default_for(kind: JobKind) -> Self {
        if kind.runs_to_completion() {
            Self {
                unlimited: false,
                limit: RetryLimit { attempts: 1, interval: DAY },
                delay: Duration::from_secs(5),
                backoff: Backoff::Constant,
                max_delay: Duration::ZERO,
            }
        } else {
            Self {
                unlimited: true,
                limit: RetryLimit { attempts: 0, interval: Duration::ZERO },
                delay: Duration::from_secs(30),
                backoff: Backoff::Exponential,
                max_delay: Duration::from_hours(1),
            }
        }
    }

    /// This policy, overridden by the fields that the block at `key` sets.
    pub fn overridden(self, owner: &mut ObjectReader, key: &'static str, kind: JobKind) -> Self {
        if kind.runs_on_every_node() {
            if owner.take_is_set(key) {
                let message = format!("a {} job cannot be rescheduled, since it runs on every node", kind.as_str());
                owner.error_with_help(key, message, "remove the reschedule block");
            }
            return self;
        }
        owner.block(key, |block| Self {
            unlimited: block.flag("Unlimited").unwrap_or(self.unlimited),
            limit: limit(block, self.limit),
            delay: block.duration("Delay", limits::LONG_DURATION).unwrap_or(self.delay),
            backoff: block.choice("DelayFunction", &BACKOFFS).unwrap_or(self.backoff),
            max_delay: block.duration("MaxDelay", limits::LONG_DURATION).unwrap_or(self.max_delay),
        })
    }

    /// Checks the merged policy, and returns the one that is in force for `group`.
    pub fn checked(self, group: &ObjectReader, kind: JobKind) -> Option<ReschedulePolicy> {
        if kind.runs_on_every_node() {
            return None;
        }
        for problem in self.problems() {
            group.error("ReschedulePolicy", format!("reschedule's {problem}"));
        }
        let Self { unlimited, limit, delay, backoff, max_delay } = self;
        Some(ReschedulePolicy { limit: (!unlimited).then_some(limit), delay, backoff, max_delay })
    }

    fn problems(self) -> Vec<String> {
        let RetryLimit { attempts, interval } = self.limit;
        let mut problems = Vec::new();
        if attempts == 0 && !self.unlimited {
            return problems;
        }
        if self.delay < MIN_RESCHEDULE_DELAY {
            problems.push(format!("delay must be at least {}", format_duration(MIN_RESCHEDULE_DELAY)));
        }
        if self.backoff != Backoff::Constant && self.max_delay < self.delay {
            problems.push(format!("max_delay must be at least its delay, {}", format_duration(self.delay)));
        }
        if self.unlimited && attempts > 0 {
            problems.push(format!("attempts is {attempts} while unlimited is true; set one of them to 0 or false"));
        } else if !self.unlimited {
            let needed = self.interval_needed().max(MIN_RESCHEDULE_INTERVAL);
            if interval < needed {
                problems.push(format!("interval must be at least {} for {attempts} attempts", format_duration(needed)));
            }
        }
        problems
    }

    /// The shortest valid interval. As in Nomad, with a constant delay it is the sum of all delays, and with a growing
    /// delay it is only the last delay.
    fn interval_needed(self) -> Duration {
        if self.backoff == Backoff::Constant {
            return self.delay.saturating_mul(self.limit.attempts);
        }
        let mut before = Duration::ZERO;
        let mut last = self.delay;
        // After a hundred steps, any delay has reached `max_delay`.
        for _ in 1..self.limit.attempts.min(100) {
            let step = if self.backoff == Backoff::Exponential { last } else { before };
            before = last;
            last = last.saturating_add(step).min(self.max_delay);
        }
        last
    }
}
