//! What must hold of each round that a scheduler decides, by the view that it had. It is judged whether or not it lands.

use anyhow::{Result, bail, ensure};
use orch_model::alloc::{Placement, StopCause};
use orch_model::deployment::{Deployment, DeploymentStatus};
use orch_model::job::{Group, JobKind, JobSpec, JobVersion, Operator};
use orch_model::node::Drain;
use orch_model::{AllocId, Event, Incarnation};
use orch_state::cluster::{Alloc, Node};

use super::{launches, pace, reruns};
use crate::world::Decision;

pub const ON_DECISION: &[fn(&Decision) -> Result<()>] = &[
    a_placement_suits_its_node,
    a_move_has_its_cause,
    a_held_rollout_replaces_nothing,
    a_deployment_earns_each_step,
    pace::enough_copies_stay_up,
    reruns::a_loss_has_its_cause,
    launches::launches_do_not_overlap,
];

/// The stops that need no change to the job, and no request about the alloc.
pub const MOVES: &[StopCause] = &[StopCause::Drained, StopCause::Preempted, StopCause::Reconciled];

impl Decision {
    /// The version of an alloc's job that it goes by, which is not the latest while that waits for other jobs.
    pub fn job_of(&self, alloc: &Alloc) -> Option<&JobVersion> {
        let job = self.cluster.incarnation(alloc.placement.incarnation)?;
        let releases =
            |it: &Event| matches!(it, Event::DependenciesMet { incarnation, .. } if *incarnation == job.incarnation());
        Some(&job.in_force().filter(|_| !self.events.iter().any(releases)).unwrap_or(&job.latest).definition)
    }

    /// A scheduler counts a deadline on its own clock, which may have jumped meanwhile.
    pub fn may_be_due(&self, drain: &Drain) -> bool {
        drain.deadline.is_some_and(|deadline| deadline <= self.now || !self.keeps_time)
    }

    pub fn stops(&self) -> impl Iterator<Item = (&Alloc, StopCause)> + Clone {
        self.events.iter().filter_map(|event| match event {
            Event::AllocStopOrdered { alloc, order, .. } => Some((self.cluster.alloc(*alloc)?.as_ref(), order.cause)),
            _ => None,
        })
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.events.iter().filter_map(|event| if let Event::AllocPlaced(it) = event { Some(it) } else { None })
    }

    /// The deployments that it starts, moves on or ends.
    pub fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        self.events.iter().filter_map(|event| match event {
            Event::DeploymentStarted(it) | Event::DeploymentProgressed(it) | Event::DeploymentEnded(it) => Some(&**it),
            _ => None,
        })
    }

    /// A group's live allocs that had not been told to stop.
    pub fn copies(&self, job: Incarnation, group: &str) -> impl Iterator<Item = &Alloc> {
        let allocs = self.cluster.allocs_of(job).map(AsRef::as_ref);
        allocs.filter(move |alloc| alloc.placement.group == group && alloc.is_live() && alloc.stop.is_none())
    }

    fn dismisses(&self, id: AllocId) -> bool {
        let mut own = self.events.iter().filter(|event| event.alloc() == Some(id));
        own.any(|event| matches!(event, Event::AllocStopOrdered { .. } | Event::AllocLost { .. }))
    }
}

/// Scripts constrain nothing but a node's name.
pub fn suits(job: &JobSpec, node: Node) -> bool {
    job.constraints.iter().all(|it| (it.right == node.info().name) == (it.operator == Operator::Equal))
}

pub fn wants_distinct_hosts(group: &Group) -> bool {
    group.constraints.iter().any(|constraint| constraint.operator == Operator::DistinctHosts)
}

fn a_placement_suits_its_node(decision: &Decision) -> Result<()> {
    for placement in decision.placements() {
        let (name, job) = (placement.name(), decision.cluster.incarnation(placement.incarnation));
        let Some(job) = job.and_then(|job| job.revision(placement.version)).map(|it| &it.definition.spec) else {
            bail!("P1: {name} is placed with a version that is not there");
        };
        let node = decision.cluster.node(placement.node);
        ensure!(node.is_some_and(Node::takes_allocs), "{name} is placed on a node that takes no allocs");
        ensure!(node.is_some_and(|node| suits(job, node)), "{name} is placed against its constraints");

        let old = decision.copies(placement.incarnation, &placement.group).filter(|it| !decision.dismisses(it.id()));
        let new =
            decision.placements().filter(|it| (it.incarnation, &it.group) == (placement.incarnation, &placement.group));
        let beside = old.map(|alloc| &alloc.placement).chain(new).filter(|it| it.version <= placement.version);
        let is_alone = beside.filter(|it| it.node == placement.node).count() == 1;
        let must_be_alone = job.group(&placement.group).is_some_and(wants_distinct_hosts);
        ensure!(is_alone || !must_be_alone, "{name} is placed beside another copy, against distinct_hosts");
    }
    Ok(())
}

fn a_move_has_its_cause(decision: &Decision) -> Result<()> {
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
                let taker = cluster.incarnation(plan.incarnation).filter(|_| plan.preempted > 0);
                let preempting = &cluster.scheduler_settings().preempting;
                taker
                    .map(|it| it.spec())
                    .is_some_and(|it| it.priority >= job.priority + 10 && preempting.contains(&it.kind))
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

fn a_held_rollout_replaces_nothing(decision: &Decision) -> Result<()> {
    for (alloc, _) in decision.stops().filter(|&(_, cause)| cause == StopCause::Superseded) {
        let Some(job) = decision.job_of(alloc) else { continue };
        let rollout = decision.cluster.deployments_of(job.incarnation).find(|it| it.state.version == job.version);
        let state = rollout.map(|it| &*it.state).or_else(|| {
            decision.deployments().find(|it| (it.incarnation, it.version) == (job.incarnation, job.version))
        });
        let Some((state, group)) = state.and_then(|it| Some((it, it.groups.get(&alloc.placement.group)?))) else {
            continue;
        };
        let is_steered = rollout.is_some_and(|it| it.is_active() && (it.steering.paused || it.steering.fail));
        let has_failed = rollout.is_some() && matches!(state.status, DeploymentStatus::Failed { .. });
        let is_unpromoted_canary = group.awaits_promotion() && !job.spec.kind.runs_on_every_node();
        let is_held = is_steered || has_failed || is_unpromoted_canary;
        ensure!(!is_held, "alloc {} is replaced by a rollout that is paused, failed or unpromoted", alloc.id().short());
    }
    Ok(())
}

/// It is promoted only with healthy canaries and leave to do so, and succeeds only with every copy healthy.
fn a_deployment_earns_each_step(decision: &Decision) -> Result<()> {
    for state in decision.deployments() {
        let before = decision.cluster.deployment(state.deployment);
        for (name, group) in &state.groups {
            let copies = decision.copies(state.incarnation, name);
            let healthy = copies.filter(|it| it.version() == state.version && it.is_healthy() == Some(true)).count();
            let what = || format!("{}.{name} has {healthy} healthy copies of version {}", state.job, state.version);
            if group.promoted && before.is_none_or(|it| !it.state.groups[name].promoted) {
                ensure!(healthy >= group.canaries as usize, "{}, and is promoted", what());
                let was_asked = before.is_some_and(|it| it.steering.promoted.contains(name));
                ensure!(was_asked || group.auto_promote, "{}, and is promoted unasked", what());
            }
            if state.status == DeploymentStatus::Successful {
                ensure!(healthy >= group.total as usize && !group.awaits_promotion(), "{}, and succeeds", what());
            }
        }
    }
    Ok(())
}
