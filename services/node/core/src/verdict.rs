//! The node's verdict on an alloc: one for each version that it runs, and never taken back.
//!
//! The log is the memory. An agent that has just started judges nothing until a sync has told it which verdicts were
//! given before, and then gives the rest their whole time again.

use std::time::Duration;

use orch_model::job::HealthRule;
use orch_model::{Name, Now, Version};

use super::later;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Verdict {
    pub version: Version,
    pub healthy: bool,
    pub reason: Name,
}

/// How an alloc is doing at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Condition {
    Well,
    /// With what is amiss.
    Unwell(String),
    Failed(String),
    /// It is ending for a reason that says nothing about its health.
    Leaving,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Judge {
    trial: Option<Trial>,
    verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    version: Version,
    deadline: Duration,
    /// When it will have been well for long enough.
    proven: Option<Duration>,
}

impl Judge {
    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn has_judged(&self, version: Version) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.version >= version)
    }

    pub fn adjourn(&mut self) {
        self.trial = None;
    }

    /// Takes in the alloc's condition, which must be done at each change of it. Returns whether that led to a verdict.
    pub fn hear(&mut self, version: Version, rule: HealthRule, condition: Condition, now: Now) -> bool {
        let fresh = Trial { version, deadline: later(now, rule.deadline), proven: None };
        let mut trial = self.trial.take().filter(|trial| trial.version == version).unwrap_or(fresh);
        let proven = trial.proven.unwrap_or(later(now, rule.min_healthy_time));
        trial.proven = (condition == Condition::Well).then_some(proven);

        let (healthy, reason) = match condition {
            Condition::Leaving => return false,
            Condition::Failed(reason) => (false, reason),
            Condition::Well if proven <= now.steady => (true, String::new()),
            _ if now.steady < trial.deadline => {
                self.trial = Some(trial);
                return false;
            }
            Condition::Well => {
                let HealthRule { deadline, min_healthy_time, .. } = rule;
                (false, format!("by its deadline of {deadline:?}, it had not been well for {min_healthy_time:?}"))
            }
            Condition::Unwell(reason) => (false, format!("at its deadline of {:?}, {reason}", rule.deadline)),
        };
        self.verdict = Some(Verdict { version, healthy, reason: reason.into() });
        true
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.trial.map(|trial| trial.proven.map_or(trial.deadline, |proven| proven.min(trial.deadline)))
    }
}
