//! Applies a group's reschedule policy: whether and when a failed alloc is replaced.

use std::time::Duration;

use orch_model::Timestamp;
use orch_model::alloc::Reschedule;
use orch_model::job::{Backoff, Group, JobKind, ReschedulePolicy};
use orch_model::ledger::Failure;

/// A system job cannot have a `reschedule` block, and is meant to run on every node for ever. So its failed allocs are
/// replaced without limit.
const SYSTEM_JOB_POLICY: ReschedulePolicy = ReschedulePolicy {
    limit: None,
    delay: Duration::from_secs(30),
    backoff: Backoff::Exponential,
    max_delay: Duration::from_secs(3_600),
};

/// A placement lists the slot's past reschedules. It keeps the latest this many, and more if they are still within the
/// interval of the policy's limit.
const MIN_HISTORY: usize = 5;

/// The most reschedules that a placement records, which bounds its size. A limit above this is never reached.
const MAX_HISTORY: usize = 1_000;

pub(super) fn policy(kind: JobKind, group: &Group) -> Option<ReschedulePolicy> {
    group.reschedule.or((kind == JobKind::System).then_some(SYSTEM_JOB_POLICY))
}

/// Returns how long after the failure the replacement is due, or `None` if the policy's attempts are used up.
pub(super) fn delay(policy: ReschedulePolicy, failure: &Failure) -> Option<Duration> {
    if failure.is_last_attempt(Some(policy)) {
        return None;
    }
    let Some((last, earlier)) = failure.reschedules.split_last() else { return Some(policy.delay) };
    let ceiling = if policy.max_delay.is_zero() { Duration::MAX } else { policy.max_delay.max(policy.delay) };
    // An alloc that lasted longer than the longest delay was healthy, so the backoff starts again.
    if failure.at.since(last.at) > ceiling {
        return Some(policy.delay);
    }
    let grown = match policy.backoff {
        Backoff::Constant => policy.delay,
        Backoff::Exponential => last.delay.saturating_mul(2),
        Backoff::Fibonacci => {
            let before = earlier.last().filter(|before| before.delay <= last.delay);
            last.delay.saturating_add(before.map_or(Duration::ZERO, |before| before.delay))
        }
    };
    Some(grown.clamp(policy.delay, ceiling))
}

/// Returns the reschedules to record in the replacement's placement, ending with this one.
pub(super) fn history(
    policy: Option<ReschedulePolicy>,
    failure: &Failure,
    delay: Duration,
    now: Timestamp,
) -> Vec<Reschedule> {
    let counted = policy.and_then(|policy| policy.limit).map_or(0, |limit| failure.attempts_within(limit.interval));
    let kept = counted.clamp(MIN_HISTORY - 1, MAX_HISTORY - 1);
    let earlier = &failure.reschedules[failure.reschedules.len().saturating_sub(kept)..];
    earlier.iter().copied().chain([Reschedule { at: now, failed: failure.alloc, node: failure.node, delay }]).collect()
}

#[cfg(test)]
mod tests {
    use orch_model::job::RetryLimit;
    use orch_model::{AllocId, NodeId};

    use super::*;

    /// Returns the delays for a slot whose allocs fail after each of `lifetimes` in turn. All are in seconds.
    fn delays(policy: ReschedulePolicy, lifetimes: &[u64]) -> Vec<u64> {
        let alloc = AllocId::from_u128(1);
        let node = NodeId::from_u128(1);
        let mut failure = Failure { alloc, node, at: Timestamp::default(), reschedules: Vec::new(), drained: false };
        let next = |&lifetime: &u64| {
            failure.at = failure.at + Duration::from_secs(lifetime);
            let delay = delay(policy, &failure)?;
            failure.reschedules = history(Some(policy), &failure, delay, failure.at + delay);
            failure.at = failure.at + delay;
            Some(delay.as_secs())
        };
        lifetimes.iter().map_while(next).collect()
    }

    fn unlimited(backoff: Backoff) -> ReschedulePolicy {
        ReschedulePolicy { limit: None, delay: Duration::from_secs(5), backoff, max_delay: Duration::from_secs(30) }
    }

    #[test]
    fn delays_grow_up_to_the_maximum() {
        assert_eq!(delays(unlimited(Backoff::Constant), &[1; 3]), [5, 5, 5]);
        assert_eq!(delays(unlimited(Backoff::Exponential), &[1; 5]), [5, 10, 20, 30, 30]);
        assert_eq!(delays(unlimited(Backoff::Fibonacci), &[1; 7]), [5, 5, 10, 15, 25, 30, 30]);
    }

    #[test]
    fn a_long_life_starts_the_backoff_again() {
        assert_eq!(delays(unlimited(Backoff::Exponential), &[1, 1, 1, 31, 1]), [5, 10, 20, 5, 10]);
    }

    #[test]
    fn a_limit_counts_only_its_interval() {
        let limit = Some(RetryLimit { attempts: 7, interval: Duration::from_secs(600) });
        let policy = ReschedulePolicy { limit, ..unlimited(Backoff::Constant) };
        assert_eq!(delays(policy, &[1; 20]).len(), 7);
        assert_eq!(delays(policy, &[100; 20]).len(), 20);
    }
}
