//! Tells which nodes have missed their heartbeats for too long.
//!
//! Missed heartbeats count only while the scheduler can show that it was able to receive them. It shows that with a
//! *self-probe*: a request that it sends to itself over NATS. When the scheduler's process is paused, loses its
//! connection or takes over, every node's grace period starts again, so healthy nodes are not marked down.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::{NodeId, Now};
use orch_state::Cluster;

use super::Scheduler;

/// If no self-probe has completed for this long, the scheduler has been paused or starved of CPU.
const MAX_SELF_PROBE_GAP: Duration =
    Scheduler::PROBE_INTERVAL.saturating_add(Scheduler::PROBE_TIMEOUT).saturating_mul(2);

/// How often all nodes are checked for an expired grace period.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The nodes' last heartbeats, and the scheduler's own record of listening. All times are on the steady clock.
pub(super) struct Liveness {
    grace: Duration,
    /// Since when the scheduler has been able to receive heartbeats without a break.
    listening_since: Duration,
    last_self_probe: Duration,
    last_sweep: Duration,
    last_heartbeats: BTreeMap<NodeId, Duration>,
}

impl Liveness {
    pub fn new(grace: Duration, now: Now) -> Self {
        let now = now.steady;
        Self { grace, listening_since: now, last_self_probe: now, last_sweep: now, last_heartbeats: BTreeMap::new() }
    }

    pub fn record_heartbeat(&mut self, node: NodeId, now: Now) {
        let last = self.last_heartbeats.entry(node).or_default();
        *last = now.steady.max(*last);
    }

    pub fn record_self_probe(&mut self, succeeded: bool, now: Now) {
        if !succeeded || self.was_paused(now) {
            self.restart_grace_periods(now);
        }
        self.last_self_probe = now.steady.max(self.last_self_probe);
    }

    pub fn restart_grace_periods(&mut self, now: Now) {
        self.listening_since = now.steady.max(self.listening_since);
    }

    /// Returns the nodes whose grace period has run out, and that are not marked down yet.
    pub fn expired_nodes(&mut self, cluster: &Cluster, now: Now) -> Vec<NodeId> {
        if self.was_paused(now) || now.steady.saturating_sub(self.last_sweep) < SWEEP_INTERVAL {
            return Vec::new();
        }
        self.last_sweep = now.steady;
        // This forgets the nodes that are down or collected, and starts the grace period of new ones.
        let last_heartbeat = |id| self.last_heartbeats.get(&id).copied().unwrap_or(now.steady);
        let up = cluster.nodes(..).filter(|node| !node.is_down());
        self.last_heartbeats = up.map(|node| (node.id, last_heartbeat(node.id))).collect();

        // Silence is measured up to the last self-probe, because every heartbeat sent before it has been received.
        let silence = |last: Duration| self.last_self_probe.saturating_sub(last.max(self.listening_since));
        self.last_heartbeats.iter().filter(|&(_, &last)| silence(last) > self.grace).map(|(&id, _)| id).collect()
    }

    fn was_paused(&self, now: Now) -> bool {
        now.steady.saturating_sub(self.last_self_probe) > MAX_SELF_PROBE_GAP
    }
}
