//! The node's verdict on an alloc's health, for deployments. Each job version that the alloc runs gets one verdict,
//! healthy or unhealthy, which is final.
//!
//! Verdicts are stored only in the log. So a restarted agent gives no verdict until a sync has told it which allocs
//! have one. For the other allocs, `healthy_deadline` then begins again.

use std::time::Duration;

use orch_model::job::HealthRule;
use orch_model::{Name, Now, Version};

use crate::time::later;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HealthVerdict {
    pub version: Version,
    pub healthy: bool,
    pub reason: Name,
}

/// How an alloc is doing at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Condition {
    Healthy,
    /// The alloc is not healthy, for this reason, but may still become so.
    Unhealthy(String),
    Failed(String),
    /// The alloc is ending for a reason that says nothing about its health.
    ShuttingDown,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct HealthTracker {
    observation: Option<Observation>,
    verdict: Option<HealthVerdict>,
}

/// The timers for the job version that awaits its verdict, on the monotonic clock.
#[derive(Debug, Clone, Copy)]
struct Observation {
    version: Version,
    deadline: Duration,
    /// When the alloc will have been healthy for its `min_healthy_time`. `None` while it is not healthy.
    healthy_at: Option<Duration>,
}

impl HealthTracker {
    pub fn verdict(&self) -> Option<&HealthVerdict> {
        self.verdict.as_ref()
    }

    pub fn has_verdict(&self, version: Version) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.version >= version)
    }

    pub fn stop(&mut self) {
        self.observation = None;
    }

    /// Call this whenever the alloc's condition may have changed. Returns whether that led to a verdict.
    pub fn observe(&mut self, version: Version, rule: HealthRule, condition: Condition, now: Now) -> bool {
        let fresh = Observation { version, deadline: later(now, rule.deadline), healthy_at: None };
        let mut observation =
            self.observation.take().filter(|observation| observation.version == version).unwrap_or(fresh);
        let healthy_at = observation.healthy_at.unwrap_or(later(now, rule.min_healthy_time));
        observation.healthy_at = (condition == Condition::Healthy).then_some(healthy_at);

        let (healthy, reason) = match condition {
            Condition::ShuttingDown => return false,
            Condition::Failed(reason) => (false, reason),
            Condition::Healthy if healthy_at <= now.steady => (true, String::new()),
            _ if now.steady < observation.deadline => {
                self.observation = Some(observation);
                return false;
            }
            Condition::Healthy => {
                let HealthRule { deadline, min_healthy_time, .. } = rule;
                (false, format!("by its deadline of {deadline:?}, it had not been well for {min_healthy_time:?}"))
            }
            Condition::Unhealthy(reason) => (false, format!("at its deadline of {:?}, {reason}", rule.deadline)),
        };
        self.verdict = Some(HealthVerdict { version, healthy, reason: reason.into() });
        true
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.observation.map(|observation| {
            observation.healthy_at.map_or(observation.deadline, |healthy_at| healthy_at.min(observation.deadline))
        })
    }
}
