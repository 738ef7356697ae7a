//! A copy of a cluster with a clock and a random source of its own. What is appended to it goes to no log.

use orch_model::id::RecordId;
use orch_model::record::{Role, Stamp};
use orch_model::{Actor, Entropy, Entry, Epoch, Event, Record, Subject, Timestamp};
use orch_state::{Cluster, Projection};

/// The simulator's seeds are small numbers, so the ids that this one gives are not those of a simulated cluster.
const SEED: u64 = 0x666f_7265_6361_7374;

pub(super) struct Sandbox {
    pub cluster: Cluster,
    pub entropy: Entropy,
    pub now: Timestamp,
    pub actor: Actor,
    epoch: Epoch,
}

impl Sandbox {
    pub fn new(mut cluster: Cluster) -> Self {
        // The scheduler queues jobs in the order in which they changed. A view that was loaded from disk has forgotten
        // that order, and must give the same answer as one that was folded.
        cluster.mark_all_changed(cluster.changes().index);
        Self {
            entropy: Entropy::from_seed(SEED),
            now: last_change(&cluster).time,
            actor: Role::Scheduler.named("forecast"),
            epoch: cluster.election().map_or(Epoch::from_u128(0), |election| election.epoch),
            cluster,
        }
    }

    pub fn append(&mut self, subject: Subject, events: Vec<Event>) {
        let (id, actor) = (RecordId::from_u128(0), self.actor.clone());
        let record = Record { id, epoch: self.epoch, time: self.now, actor, sender: None, cause: None, events };
        self.cluster.apply(&Entry::new(self.cluster.changes().index.next(), subject, record));
    }
}

/// The last change to anything that the scheduler reads. Other records, such as those of variables, must not change
/// the answer.
fn last_change(cluster: &Cluster) -> Stamp {
    let of_nodes = cluster.nodes(..).map(|node| node.modified());
    let of_jobs = cluster.families().flat_map(|(incarnation, _)| {
        let submitted = cluster.incarnation(incarnation).map(|job| job.latest.submitted);
        let evals = cluster.evals_of(incarnation).map(|eval| eval.modified());
        cluster.allocs_of(incarnation).map(|alloc| alloc.modified).chain(evals).chain(submitted)
    });
    of_nodes.chain(of_jobs).max().unwrap_or_default()
}
