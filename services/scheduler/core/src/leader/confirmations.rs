//! Asks nodes to confirm that their allocs still run, before a plan stops one alloc because others are up.
//!
//! The log says that an alloc runs until its node reports otherwise or is marked down. So the view can show the allocs
//! of a dead node as running for a whole heartbeat grace period. A plan that relies on other allocs being up therefore
//! postpones its stop, and their nodes are sent a request. The job's next plan counts only on the allocs that their
//! nodes have confirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::live::Confirmation;
use orch_model::{Incarnation, Index, NodeId, Now};
use orch_state::cluster::Alloc;

/// After this long, the job is reconciled with the replies that have arrived, and the other nodes are asked again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Tracks which jobs wait for confirmations, and the nodes' replies. All times are on the steady (monotonic) clock.
pub(super) struct Confirmations {
    /// How long after its request a reply is still trusted.
    max_age: Duration,
    waits: BTreeMap<Incarnation, Wait>,
    replies: BTreeMap<NodeId, Reply>,
    /// The nodes that the shell has yet to send a request to.
    unsent_requests: BTreeSet<NodeId>,
}

/// One job's wait for confirmations.
struct Wait {
    /// When the job began to wait. A reply to an earlier request does not count.
    started: Duration,
    last_requested: Duration,
    nodes: BTreeSet<NodeId>,
    /// Whether the job has already been queued because all replies to its last requests had arrived.
    was_woken: bool,
}

/// A node's latest reply.
struct Reply {
    /// When the request was sent.
    requested: Duration,
    confirmation: Confirmation,
}

impl Confirmations {
    pub fn new(heartbeat_interval: Duration) -> Self {
        Self {
            max_age: heartbeat_interval + REPLY_TIMEOUT,
            waits: BTreeMap::new(),
            replies: BTreeMap::new(),
            unsent_requests: BTreeSet::new(),
        }
    }

    /// Whether the alloc's node has replied recently, and its reply shows that the view, which is at `index`, already
    /// holds everything that the node has to report about the alloc.
    pub fn is_confirmed(&self, alloc: &Alloc, index: Index, now: Now) -> bool {
        let Some(wait) = self.waits.get(&alloc.placement.incarnation) else { return false };
        let Some(Reply { requested, confirmation }) = self.replies.get(&alloc.node()) else { return false };
        let is_fresh = *requested >= wait.started && now.steady <= *requested + self.max_age;
        is_fresh && confirmation.reported <= index && !confirmation.except.contains(&alloc.id())
    }

    /// Whether the job has waited for two reply timeouts. Its plan then records which nodes it waits for.
    pub fn is_overdue(&self, job: Incarnation, now: Now) -> bool {
        self.waits.get(&job).is_some_and(|wait| wait.started + 2 * REPLY_TIMEOUT <= now.steady)
    }

    /// Sets the nodes whose confirmation the job's latest plan lacked. An empty set ends the job's wait.
    pub fn wait_for(&mut self, job: Incarnation, nodes: BTreeSet<NodeId>, now: Now) {
        let earlier = self.waits.remove(&job);
        if nodes.is_empty() {
            if self.waits.is_empty() {
                self.replies.clear();
            }
            return;
        }
        let wait = match earlier {
            // Requests to all of these nodes are still in flight.
            Some(earlier) if now.steady < earlier.last_requested + REPLY_TIMEOUT && nodes.is_subset(&earlier.nodes) => {
                Wait { nodes, ..earlier }
            }
            _ => {
                self.unsent_requests.extend(&nodes);
                let started = earlier.map_or(now.steady, |earlier| earlier.started);
                Wait { started, last_requested: now.steady, nodes, was_woken: false }
            }
        };
        self.waits.insert(job, wait);
    }

    pub fn take_requests(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.unsent_requests).into_iter().collect()
    }

    pub fn record_reply(&mut self, node: NodeId, confirmation: Confirmation, requested: Now) {
        let requested = requested.steady;
        if !self.waits.is_empty() && self.replies.get(&node).is_none_or(|known| known.requested <= requested) {
            self.replies.insert(node, Reply { requested, confirmation });
        }
    }

    /// Returns the jobs to reconcile again: those whose requests have timed out, and those that have all their replies.
    /// A reply counts only once the view, which is at `index`, has reached the node's last report.
    pub fn jobs_to_wake(&mut self, index: Index, now: Now) -> Vec<Incarnation> {
        let mut jobs = Vec::new();
        for (&job, wait) in &mut self.waits {
            let is_usable =
                |reply: &Reply| reply.requested >= wait.last_requested && reply.confirmation.reported <= index;
            let is_complete =
                !wait.was_woken && wait.nodes.iter().all(|node| self.replies.get(node).is_some_and(is_usable));
            wait.was_woken |= is_complete;
            if is_complete || wait.last_requested + REPLY_TIMEOUT <= now.steady {
                jobs.push(job);
            }
        }
        jobs
    }
}
