//! Estimates whether planning a job would hold the lock on the shared view for too long.
//!
//! The unit of cost is checking one constraint or affinity against one node. Writing orders is not counted for a real
//! plan, because a round holds only a limited number of orders.

use orch_model::job::{Constraint, JobSpec, Operator};
use orch_state::Cluster;

/// A plan up to this cost takes a few milliseconds.
const MAX_CHEAP_COST: usize = 100_000;
/// The cost of compiling one regular expression.
const COST_PER_PATTERN: usize = 5_000;
const COST_PER_ORDER: usize = 20;
/// The cost of copying one row of the view.
const COST_PER_ROW: usize = 4;

/// Whether the job is better planned on a copy of the view.
pub(super) fn is_costly(cluster: &Cluster, job: &JobSpec) -> bool {
    exceeds_copying_the_view(cluster, feasibility_cost(cluster, job))
}

/// Whether a dry run is better done on a copy of the view. A dry run has no limit on its orders, so those count too.
/// `allocs` is the number of allocs that the job has now.
pub fn is_costly_to_dry_run(cluster: &Cluster, job: &JobSpec, allocs: usize) -> bool {
    let wanted = |count: u32| if job.kind.runs_on_every_node() { cluster.node_count() } else { count as usize };
    let orders = allocs + job.groups.iter().map(|group| wanted(group.count)).sum::<usize>();
    exceeds_copying_the_view(cluster, feasibility_cost(cluster, job).saturating_add(orders * COST_PER_ORDER))
}

/// Whether work of this `cost` is not cheap, and also takes longer than making a copy of the view.
fn exceeds_copying_the_view(cluster: &Cluster, cost: usize) -> bool {
    cost > MAX_CHEAP_COST.max(cluster.size() * COST_PER_ROW)
}

/// The cost of checking every group's constraints and affinities against every node.
fn feasibility_cost(cluster: &Cluster, job: &JobSpec) -> usize {
    let count_patterns =
        |all: &[Constraint]| all.iter().filter(|constraint| constraint.operator == Operator::Regexp).count();
    let mut checks = 0;
    let mut patterns = count_patterns(&job.constraints);
    for group in &job.groups {
        checks += 1 + job.constraints.len() + job.affinities.len() + group.constraints.len() + group.affinities.len();
        patterns += count_patterns(&group.constraints);
        for task in &group.tasks {
            checks += task.constraints.len() + task.affinities.len();
            patterns += count_patterns(&task.constraints);
        }
    }
    checks.saturating_mul(cluster.node_count() + 1).saturating_add(patterns * COST_PER_PATTERN)
}
