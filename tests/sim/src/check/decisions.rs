//! The invariants of each draft (round of plans) that a scheduler decides. They are checked against the view that the
//! scheduler had, whether or not the draft reaches the log. A *copy* is one alloc of a group.

use anyhow::{Result, bail, ensure};
use orch_model::alloc::{Placement, StopCause};
use orch_model::deployment::{Deployment, DeploymentStatus};
use orch_model::job::{Group, JobKind, JobSpec, JobVersion, Operator};
use orch_model::node::Drain;
use orch_model::{AllocId, Event, Incarnation};
use orch_state::cluster::{Alloc, Node};

use super::{launches, max_parallel, rebalances, reruns};
use crate::world::Decision;

pub const ON_DECISION: &[fn(&Decision) -> Result<()>] = &[
    a_placement_suits_its_node,
    a_scheduler_stop_has_its_cause,
    a_halted_rollout_replaces_nothing,
    promotion_and_success_need_health,
    max_parallel::enough_copies_stay_up,
    rebalances::a_move_was_asked_for_and_fits,
    reruns::a_loss_has_its_cause,
    launches::launches_do_not_overlap,
];

/// The causes for which a scheduler stops an alloc without a change to its job, or a request about the alloc.
pub const SCHEDULER_STOPS: &[StopCause] =
    &[StopCause::Drained, StopCause::Preempted, StopCause::Reconciled, StopCause::Rebalanced];

impl Decision {
    /// The version of an alloc's job that the scheduler plans for. That is not the latest version while the latest
    /// waits for its dependencies.
    pub fn job_of(&self, alloc: &Alloc) -> Option<&JobVersion> {
        let job = self.cluster.incarnation(alloc.placement.incarnation)?;
        let meets_dependencies = |event: &Event| match event {
            Event::DependenciesMet { incarnation, .. } => *incarnation == job.incarnation(),
            _ => false,
        };
        Some(&job.in_force().filter(|_| !self.events.iter().any(meets_dependencies)).unwrap_or(&job.latest).definition)
    }

    /// Whether the scheduler may have taken the drain's deadline to be over. A scheduler whose clock has been skewed
    /// may think so at any time.
    pub fn may_be_due(&self, drain: &Drain) -> bool {
        drain.deadline.is_some_and(|deadline| deadline <= self.now || !self.clock_is_right)
    }

    pub fn stops(&self) -> impl Iterator<Item = (&Alloc, StopCause)> + Clone {
        self.events.iter().filter_map(|event| match event {
            Event::AllocStopOrdered { alloc, order, .. } => Some((self.cluster.alloc(*alloc)?.as_ref(), order.cause)),
            _ => None,
        })
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.events
            .iter()
            .filter_map(|event| if let Event::AllocPlaced(placement) = event { Some(placement) } else { None })
    }

    /// The deployments that this round starts, updates or ends.
    pub fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        self.events.iter().filter_map(|event| match event {
            Event::DeploymentStarted(state) | Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                Some(&**state)
            }
            _ => None,
        })
    }

    /// A group's live allocs that had not been told to stop before this round.
    pub fn copies(&self, job: Incarnation, group: &str) -> impl Iterator<Item = &Alloc> {
        let allocs = self.cluster.allocs_of(job).map(AsRef::as_ref);
        allocs.filter(move |alloc| alloc.placement.group == group && alloc.is_live() && alloc.stop.is_none())
    }

    fn stops_or_loses(&self, id: AllocId) -> bool {
        let mut own = self.events.iter().filter(|event| event.alloc() == Some(id));
        own.any(|event| matches!(event, Event::AllocStopOrdered { .. } | Event::AllocLost { .. }))
    }
}

/// Whether `node` meets the job's constraints. Scripts constrain nothing but a node's name.
pub fn meets_constraints(job: &JobSpec, node: Node) -> bool {
    job.constraints
        .iter()
        .all(|constraint| (constraint.right == node.info().name) == (constraint.operator == Operator::Equal))
}

pub fn wants_distinct_hosts(group: &Group) -> bool {
    group.constraints.iter().any(|constraint| constraint.operator == Operator::DistinctHosts)
}

fn a_placement_suits_its_node(decision: &Decision) -> Result<()> {
    for placement in decision.placements() {
        let name = placement.name();
        let job = decision.cluster.incarnation(placement.incarnation);
        let Some(job) = job.and_then(|job| job.revision(placement.version)).map(|revision| &revision.definition.spec)
        else {
            bail!("P1: {name} is placed with a version that is not there");
        };
        let node = decision.cluster.node(placement.node);
        ensure!(node.is_some_and(Node::takes_allocs), "{name} is placed on a node that takes no allocs");
        ensure!(node.is_some_and(|node| meets_constraints(job, node)), "{name} is placed against its constraints");

        let old = decision
            .copies(placement.incarnation, &placement.group)
            .filter(|alloc| !decision.stops_or_loses(alloc.id()));
        let new = decision
            .placements()
            .filter(|other| (other.incarnation, &other.group) == (placement.incarnation, &placement.group));
        let beside = old.map(|alloc| &alloc.placement).chain(new).filter(|other| other.version <= placement.version);
        let is_alone = beside.filter(|other| other.node == placement.node).count() == 1;
        let must_be_alone = job.group(&placement.group).is_some_and(wants_distinct_hosts);
        ensure!(is_alone || !must_be_alone, "{name} is placed beside another copy, against distinct_hosts");
    }
    Ok(())
}

fn a_scheduler_stop_has_its_cause(decision: &Decision) -> Result<()> {
    let cluster = &decision.cluster;
    for (alloc, cause) in decision.stops() {
        let Some(job) = cluster.incarnation(alloc.placement.incarnation).map(|job| job.spec()) else { continue };
        let has_cause = match cause {
            StopCause::Drained => cluster.node(alloc.node()).and_then(Node::drain).is_some_and(|(drain, _)| {
                let is_due = decision.may_be_due(drain);
                let is_spared = drain.ignore_system_jobs && job.kind.runs_on_every_node();
                !is_spared && (is_due || job.kind != JobKind::Batch)
            }),
            StopCause::Preempted => decision.events.iter().any(|event| {
                let Event::PlanCommitted(plan) = event else { return false };
                let preemptor = cluster.incarnation(plan.incarnation).filter(|_| plan.preempted > 0);
                let preempting = &cluster.scheduler_settings().preempting;
                preemptor
                    .map(|job| job.spec())
                    .is_some_and(|spec| spec.priority >= job.priority + 10 && preempting.contains(&spec.kind))
            }),
            StopCause::Reconciled | StopCause::CanaryPromoted => {
                let mut copies = decision.copies(alloc.placement.incarnation, &alloc.placement.group);
                copies.any(|other| other.id() != alloc.id() && other.slot(job.kind) == alloc.slot(job.kind))
            }
            StopCause::CanaryAbandoned => alloc.placement.canary,
            _ => true,
        };
        ensure!(has_cause, "P7: alloc {} is told to stop, and it is not so that {cause}", alloc.id().short());
    }
    Ok(())
}

/// No alloc is stopped for an update while its deployment is paused, has failed, or awaits a promotion.
fn a_halted_rollout_replaces_nothing(decision: &Decision) -> Result<()> {
    for (alloc, _) in decision.stops().filter(|&(_, cause)| cause == StopCause::Superseded) {
        let Some(job) = decision.job_of(alloc) else { continue };
        let rollout =
            decision.cluster.deployments_of(job.incarnation).find(|rollout| rollout.state.version == job.version);
        let state = rollout.map(|rollout| &*rollout.state).or_else(|| {
            decision
                .deployments()
                .find(|deployment| (deployment.incarnation, deployment.version) == (job.incarnation, job.version))
        });
        let Some((state, group)) =
            state.and_then(|deployment| Some((deployment, deployment.groups.get(&alloc.placement.group)?)))
        else {
            continue;
        };
        let is_halted_by_operator =
            rollout.is_some_and(|rollout| rollout.is_active() && (rollout.steering.paused || rollout.steering.fail));
        let has_failed = rollout.is_some() && matches!(state.status, DeploymentStatus::Failed { .. });
        let awaits_promotion = group.awaits_promotion() && !job.spec.kind.runs_on_every_node();
        let is_halted = is_halted_by_operator || has_failed || awaits_promotion;
        ensure!(
            !is_halted,
            "alloc {} is replaced by a rollout that is paused, failed or unpromoted",
            alloc.id().short()
        );
    }
    Ok(())
}

/// A deployment is promoted only with healthy canaries, and only if a user or `auto_promote` allows it. It succeeds
/// only with every copy healthy.
fn promotion_and_success_need_health(decision: &Decision) -> Result<()> {
    for state in decision.deployments() {
        let before = decision.cluster.deployment(state.deployment);
        for (name, group) in &state.groups {
            let copies = decision.copies(state.incarnation, name);
            let healthy =
                copies.filter(|alloc| alloc.version() == state.version && alloc.is_healthy() == Some(true)).count();
            let what = || format!("{}.{name} has {healthy} healthy copies of version {}", state.job, state.version);
            if group.promoted && before.is_none_or(|rollout| !rollout.state.groups[name].promoted) {
                ensure!(healthy >= group.canaries as usize, "{}, and is promoted", what());
                let was_asked = before.is_some_and(|rollout| rollout.steering.promoted.contains(name));
                ensure!(was_asked || group.auto_promote, "{}, and is promoted unasked", what());
            }
            if state.status == DeploymentStatus::Successful {
                ensure!(healthy >= group.total as usize && !group.awaits_promotion(), "{}, and succeeds", what());
            }
        }
    }
    Ok(())
}
