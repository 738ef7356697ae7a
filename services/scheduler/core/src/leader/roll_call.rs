//! The pause after the log has gone back, in which nodes say what they run.
//!
//! After a restore, a recovery or a rewind the log may not know all that runs. A plan made before every node has spoken could
//! start a second copy beside one of those, or give up an alloc whose node is only a moment late.

use std::time::Duration;

use orch_model::Now;
use orch_state::Cluster;

/// A node that the log has never heard of gets this long. Nodes that are cut off call once a second.
const SHORTEST: Duration = Duration::from_secs(3);

/// Its times are on the steady clock.
pub(super) struct RollCall {
    earliest: Duration,
    latest: Duration,
}

impl RollCall {
    /// `None` when every node has spoken in this epoch, as at any ordinary election.
    pub fn begin(cluster: &Cluster, node_grace: Duration, now: Now) -> Option<Self> {
        let earliest = now.steady + SHORTEST;
        awaits_a_node(cluster).then(|| Self { earliest, latest: earliest.saturating_add(node_grace) })
    }

    /// For a rewind that a node has told of. Nothing shows which others have yet to notice, so it lasts the whole grace.
    pub fn after_a_rewind(node_grace: Duration, now: Now) -> Self {
        let end = now.steady.saturating_add(node_grace);
        Self { earliest: end, latest: end }
    }

    pub fn is_over(&self, cluster: &Cluster, now: Now) -> bool {
        now.steady >= self.latest || (now.steady >= self.earliest && !awaits_a_node(cluster))
    }
}

fn awaits_a_node(cluster: &Cluster) -> bool {
    cluster.election().is_some_and(|election| cluster.unheard_nodes(election.epoch).next().is_some())
}
