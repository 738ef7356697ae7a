//! The rules for steering a deployment. They record the wish, and the scheduler carries it out.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::eval::Trigger;
use orch_model::{AllocId, DeploymentId, Entropy, Event, Name};
use orch_state::Cluster;
use orch_state::cluster::Rollout;

use super::rules::{Decision, open_eval};
use super::{Receipt, Refusal, Rejection};

#[derive(Debug, Clone, PartialEq)]
pub enum Steer {
    /// `None` is every group that has canaries.
    Promote(Option<BTreeSet<Name>>),
    Pause(bool),
    Fail,
    /// Whether each of these is healthy. One that is not fails the deployment.
    Judge(BTreeMap<AllocId, bool>),
}

pub(super) fn decide(cluster: &Cluster, deployment: DeploymentId, steer: &Steer, entropy: &mut Entropy) -> Decision {
    let rollout = cluster.deployment(deployment).ok_or(Refusal::UnknownDeployment(deployment))?;
    let state = &rollout.state;
    // A newer version ends it too, though the scheduler may not have said so yet. One that waits for other jobs does not.
    let is_current = cluster.incarnation(state.incarnation).is_some_and(|job| job.planned_version() == state.version);
    if !rollout.is_active() || rollout.steering.fail || !is_current {
        return Err(Refusal::DeploymentOver(deployment).into());
    }
    let job = state.job.clone();
    let mut events = match steer {
        Steer::Promote(named) => {
            vec![Event::DeploymentPromoted { deployment, job, groups: promoted(rollout, named.as_ref())? }]
        }
        &Steer::Pause(paused) => vec![Event::DeploymentPauseSet { deployment, job, paused }],
        Steer::Fail => vec![Event::DeploymentFailRequested { deployment, job }],
        Steer::Judge(verdicts) => judge(cluster, rollout, verdicts)?,
    };
    let (eval, opened) = open_eval(&state.job, state.incarnation, Trigger::Deployment, entropy);
    events.push(opened);
    Ok((events, Receipt { eval: Some(eval), kept: None }))
}

/// All the groups that are promoted after this. Naming one again does no harm, so that a retry succeeds.
fn promoted(rollout: &Rollout, named: Option<&BTreeSet<Name>>) -> Result<BTreeSet<Name>, Refusal> {
    let groups = &rollout.state.groups;
    let with_canaries = || groups.iter().filter(|(_, it)| it.canaries > 0).map(|(name, _)| name.clone()).collect();
    let named = named.cloned().unwrap_or_else(with_canaries);
    if named.is_empty() {
        return Err(Refusal::NoCanaries(None));
    }
    for name in &named {
        let group =
            groups.get(name).filter(|it| it.canaries > 0).ok_or_else(|| Refusal::NoCanaries(Some(name.clone())))?;
        if group.awaits_promotion() && !group.is_satisfied() {
            return Err(Refusal::CanariesUnhealthy { group: name.clone(), healthy: group.healthy, of: group.canaries });
        }
    }
    Ok(&named | &rollout.steering.promoted)
}

fn judge(cluster: &Cluster, rollout: &Rollout, verdicts: &BTreeMap<AllocId, bool>) -> Result<Vec<Event>, Rejection> {
    let (deployment, job, version) = (rollout.id(), &rollout.state.job, rollout.state.version);
    let mut events = Vec::new();
    for (&alloc, &healthy) in verdicts {
        let row = cluster.alloc(alloc).filter(|row| row.is_live());
        if row.and_then(|row| cluster.deployment_of(row)).is_none_or(|its| its.id() != deployment) {
            return Err(Refusal::NotInDeployment(alloc).into());
        }
        let reason = "an operator said so".into();
        events.push(Event::AllocHealthJudged { alloc, job: job.clone(), version, healthy, reason });
    }
    let fails = verdicts.values().any(|healthy| !healthy);
    events.extend(fails.then(|| Event::DeploymentFailRequested { deployment, job: job.clone() }));
    Ok(events)
}
