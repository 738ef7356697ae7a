//! The rules for promoting, pausing and failing a deployment. They only record the request, which the scheduler then
//! carries out.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::eval::Trigger;
use orch_model::{AllocId, DeploymentId, Entropy, Event, Name};
use orch_state::Cluster;
use orch_state::cluster::DeploymentRow;

use crate::rules::{Decision, new_eval};
use crate::{OperationRejection, Rejection};

/// What an operator asks of an active deployment.
#[derive(Debug, Clone, PartialEq)]
pub enum DeploymentAction {
    /// Promotes the canaries of these groups. `None` stands for every group that has canaries.
    Promote(Option<BTreeSet<Name>>),
    /// Pauses the deployment if true, and resumes it if false.
    Pause(bool),
    Fail,
    /// Marks each of these allocs as healthy (`true`) or unhealthy (`false`). An unhealthy one fails the deployment.
    SetHealth(BTreeMap<AllocId, bool>),
}

pub(crate) fn decide(
    cluster: &Cluster,
    deployment: DeploymentId,
    action: &DeploymentAction,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let row = cluster.deployment(deployment).ok_or(OperationRejection::UnknownDeployment(deployment))?;
    let state = &row.state;
    // A newer version of the job ends the deployment, even before the scheduler has recorded that. The exception is a
    // version that still waits for its dependencies.
    let is_current = cluster.incarnation(state.incarnation).is_some_and(|job| job.planned_version() == state.version);
    if !row.is_active() || row.steering.fail || !is_current {
        return Err(OperationRejection::DeploymentOver(deployment).into());
    }
    let job = state.job.clone();
    let events = match action {
        DeploymentAction::Promote(requested) => {
            vec![Event::DeploymentPromoted { deployment, job, groups: promoted_groups(row, requested.as_ref())? }]
        }
        &DeploymentAction::Pause(paused) => vec![Event::DeploymentPauseSet { deployment, job, paused }],
        DeploymentAction::Fail => vec![Event::DeploymentFailRequested { deployment, job }],
        DeploymentAction::SetHealth(health) => set_health(cluster, row, health)?,
    };
    Ok(Decision::append(events).with_eval(new_eval(&state.job, state.incarnation, Trigger::Deployment, entropy)))
}

/// Returns the requested groups together with those that were promoted before. A group may be named again, so that a
/// retry succeeds.
fn promoted_groups(
    row: &DeploymentRow,
    requested: Option<&BTreeSet<Name>>,
) -> Result<BTreeSet<Name>, OperationRejection> {
    let groups = &row.state.groups;
    let requested = match requested {
        Some(requested) => requested.clone(),
        None => groups.iter().filter(|(_, group)| group.canaries > 0).map(|(name, _)| name.clone()).collect(),
    };
    if requested.is_empty() {
        return Err(OperationRejection::NoCanaries(None));
    }
    for name in &requested {
        let Some(group) = groups.get(name).filter(|group| group.canaries > 0) else {
            return Err(OperationRejection::NoCanaries(Some(name.clone())));
        };
        if group.awaits_promotion() && !group.is_satisfied() {
            return Err(OperationRejection::CanariesUnhealthy {
                group: name.clone(),
                healthy: group.healthy,
                of: group.canaries,
            });
        }
    }
    Ok(&requested | &row.steering.promoted)
}

fn set_health(
    cluster: &Cluster,
    row: &DeploymentRow,
    health: &BTreeMap<AllocId, bool>,
) -> Result<Vec<Event>, OperationRejection> {
    let job = &row.state.job;
    let mut events = Vec::new();
    for (&alloc, &healthy) in health {
        let live_alloc = cluster.alloc(alloc).filter(|alloc| alloc.is_live());
        let deployment = live_alloc.and_then(|alloc| cluster.deployment_of(alloc));
        if deployment.is_none_or(|deployment| deployment.id() != row.id()) {
            return Err(OperationRejection::NotInDeployment(alloc));
        }
        let reason = "an operator said so".into();
        events.push(Event::AllocHealthJudged { alloc, job: job.clone(), version: row.state.version, healthy, reason });
    }
    if health.values().any(|healthy| !healthy) {
        events.push(Event::DeploymentFailRequested { deployment: row.id(), job: job.clone() });
    }
    Ok(events)
}
