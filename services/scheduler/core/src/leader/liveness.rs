//! Tells which nodes have been silent for too long.
//!
//! A silence counts only for as long as the scheduler can show that it was listening. So a pause, a lost connection or
//! a takeover starts every node's grace again, and never marks a healthy cluster down.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::{NodeId, Now};
use orch_state::Cluster;

use super::Scheduler;

/// Without word from itself for this long, the scheduler has been paused or starved.
const DEAF_AFTER: Duration = Scheduler::PROBE_INTERVAL.saturating_add(Scheduler::PROBE_TIMEOUT).saturating_mul(2);

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// All of its times are on the steady clock.
pub(super) struct Liveness {
    grace: Duration,
    listening_since: Duration,
    heard_itself: Duration,
    swept: Duration,
    heard: BTreeMap<NodeId, Duration>,
}

impl Liveness {
    pub fn new(grace: Duration, now: Now) -> Self {
        let now = now.steady;
        Self { grace, listening_since: now, heard_itself: now, swept: now, heard: BTreeMap::new() }
    }

    pub fn heard(&mut self, node: NodeId, now: Now) {
        let heard = self.heard.entry(node).or_default();
        *heard = now.steady.max(*heard);
    }

    pub fn own_hearing(&mut self, works: bool, now: Now) {
        if !works || self.is_deaf(now) {
            self.interrupt(now);
        }
        self.heard_itself = now.steady.max(self.heard_itself);
    }

    pub fn interrupt(&mut self, now: Now) {
        self.listening_since = now.steady.max(self.listening_since);
    }

    /// The nodes that are not down, and should be.
    pub fn overdue(&mut self, cluster: &Cluster, now: Now) -> Vec<NodeId> {
        if self.is_deaf(now) || now.steady.saturating_sub(self.swept) < SWEEP_INTERVAL {
            return Vec::new();
        }
        self.swept = now.steady;
        let last_heard = |id| self.heard.get(&id).copied().unwrap_or(now.steady);
        self.heard = cluster.nodes(..).filter(|node| !node.is_down()).map(|it| (it.id, last_heard(it.id))).collect();

        // Heartbeats that were sent up to the scheduler's last word from itself have surely been taken in.
        let silence = |heard: Duration| self.heard_itself.saturating_sub(heard.max(self.listening_since));
        self.heard.iter().filter(|&(_, &heard)| silence(heard) > self.grace).map(|(&id, _)| id).collect()
    }

    fn is_deaf(&self, now: Now) -> bool {
        now.steady.saturating_sub(self.heard_itself) > DEAF_AFTER
    }
}
