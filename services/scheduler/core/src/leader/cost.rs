//! Tells, before it is made, whether a plan would keep the view from others for long.
//!
//! The unit is one look at one node. Placements and stops do not count, since a round has room for only so many.

use orch_model::job::{Constraint, JobSpec, Operator};
use orch_state::Cluster;

/// Up to this, a plan takes a few milliseconds.
const CHEAP: usize = 100_000;
const PER_PATTERN: usize = 5_000;
const PER_ORDER: usize = 20;
/// What it costs to copy one row of the view.
const PER_ROW: usize = 4;

/// Whether the job is better planned on a copy of the view.
pub(crate) fn is_costly(cluster: &Cluster, job: &JobSpec) -> bool {
    outweighs_a_copy(cluster, of_finding_nodes(cluster, job))
}

/// The same for a dry run, which has no limit to its orders. The job has `allocs` now.
pub fn is_costly_to_forecast(cluster: &Cluster, job: &JobSpec, allocs: usize) -> bool {
    let copies = |count: u32| if job.kind.runs_on_every_node() { cluster.node_count() } else { count as usize };
    let orders = allocs + job.groups.iter().map(|group| copies(group.count)).sum::<usize>();
    outweighs_a_copy(cluster, of_finding_nodes(cluster, job).saturating_add(orders * PER_ORDER))
}

fn outweighs_a_copy(cluster: &Cluster, cost: usize) -> bool {
    cost > CHEAP.max(cluster.size() * PER_ROW)
}

fn of_finding_nodes(cluster: &Cluster, job: &JobSpec) -> usize {
    let patterns = |all: &[Constraint]| all.iter().filter(|it| it.operator == Operator::Regexp).count();
    let (mut checks, mut compiled) = (0, patterns(&job.constraints));
    for group in &job.groups {
        checks += 1 + job.constraints.len() + job.affinities.len() + group.constraints.len() + group.affinities.len();
        compiled += patterns(&group.constraints);
        for task in &group.tasks {
            checks += task.constraints.len() + task.affinities.len();
            compiled += patterns(&task.constraints);
        }
    }
    checks.saturating_mul(cluster.node_count() + 1).saturating_add(compiled * PER_PATTERN)
}
