//! A pause in planning after the log has lost records, during which nodes report what they run.
//!
//! After a restore, a recovery or a rewind, the log may not know of everything that runs. A plan that is made before
//! every node has reported could start a duplicate of such an alloc, or give up on an alloc whose node is only late.

use std::time::Duration;

use orch_model::Now;
use orch_state::Cluster;

/// The shortest pause, in which nodes that the log does not know can register. A disconnected node tries that once a
/// second.
const MIN_PAUSE: Duration = Duration::from_secs(3);

/// The pause ends between these two times, as soon as every known node has registered. Both are on the steady clock.
pub(super) struct RecoveryPause {
    earliest_end: Duration,
    latest_end: Duration,
}

impl RecoveryPause {
    /// Returns `None` if every node has registered in the log's current epoch, as at any ordinary election.
    pub fn at_election(cluster: &Cluster, node_grace: Duration, now: Now) -> Option<Self> {
        let earliest_end = now.steady + MIN_PAUSE;
        awaits_a_node(cluster).then(|| Self { earliest_end, latest_end: earliest_end.saturating_add(node_grace) })
    }

    /// The pause after a node has reported that the log was rewound. Nothing shows which other nodes have yet to notice
    /// the rewind, so this pause lasts a whole heartbeat grace period.
    pub fn after_rewind(node_grace: Duration, now: Now) -> Self {
        let end = now.steady.saturating_add(node_grace);
        Self { earliest_end: end, latest_end: end }
    }

    pub fn is_over(&self, cluster: &Cluster, now: Now) -> bool {
        now.steady >= self.latest_end || (now.steady >= self.earliest_end && !awaits_a_node(cluster))
    }
}

fn awaits_a_node(cluster: &Cluster) -> bool {
    cluster.election().is_some_and(|election| cluster.nodes_yet_to_register(election.epoch).next().is_some())
}
