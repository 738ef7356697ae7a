//! Converts deployments. An operator's pause, promotion or failure shows at once, before the scheduler has acted on it.

use std::sync::Arc;

use orch_model::deployment::{DeploymentStatus, FailureCause, GroupProgress};
use orch_model::{AllocId, Name};
use orch_nomad::deployment::{self as api, Deployment, DeploymentGroup};
use orch_nomad::wait::{GroupWait, Wait};
use orch_state::Cluster;
use orch_state::cluster::{DeploymentRow, Job};
use serde::{Serialize, Serializer};

use super::{nanos, waiting};

/// A deployment and the related rows, taken under the state's lock and converted to JSON when this is serialised.
pub struct DeploymentView {
    deployment: Arc<DeploymentRow>,
    job: Option<Arc<Job>>,
    /// Each canary, with the name of its group.
    canaries: Vec<(Name, AllocId)>,
}

impl DeploymentView {
    pub fn new(cluster: &Cluster, deployment: &Arc<DeploymentRow>) -> Self {
        let state = &deployment.state;
        let mut canaries = Vec::new();
        if state.groups.values().any(|group| group.canaries > 0) {
            for placement in cluster.allocs_of(state.incarnation).map(|alloc| &alloc.placement) {
                if placement.canary && placement.version == state.version {
                    canaries.push((placement.group.clone(), placement.alloc));
                }
            }
        }
        Self { deployment: Arc::clone(deployment), job: cluster.incarnation(state.incarnation).cloned(), canaries }
    }

    fn to_api(&self) -> Deployment {
        let deployment = &*self.deployment;
        let state = &*deployment.state;
        let status = effective_status(deployment);
        let revision = self.job.as_ref().and_then(|job| job.revision(state.version));
        let submit_index = revision.map(|revision| revision.submitted.index).unwrap_or_default();
        Deployment {
            id: deployment.id(),
            namespace: state.job.namespace().into(),
            job_id: state.job.id().into(),
            job_version: state.version,
            job_create_index: self.job.as_ref().map(|job| job.created).unwrap_or_default(),
            job_modify_index: submit_index,
            job_spec_modify_index: submit_index,
            is_multiregion: false,
            eval_priority: revision.map_or(0, |revision| revision.definition.spec.priority),
            task_groups: state.groups.iter().map(|(name, group)| (name.clone(), self.group(name, group))).collect(),
            status: match status {
                DeploymentStatus::Running => api::DeploymentStatus::Running,
                DeploymentStatus::Paused => api::DeploymentStatus::Paused,
                DeploymentStatus::Successful => api::DeploymentStatus::Successful,
                DeploymentStatus::Failed { .. } => api::DeploymentStatus::Failed,
                DeploymentStatus::Superseded | DeploymentStatus::JobStopped => api::DeploymentStatus::Cancelled,
            },
            status_description: match status {
                // Scripts look for these words in the output of Nomad's command line.
                DeploymentStatus::Successful => "Deployment completed successfully".to_owned(),
                DeploymentStatus::Running
                    if state.groups.keys().any(|name| awaits_manual_promotion(deployment, name)) =>
                {
                    format!("Deployment {status}, and requires manual promotion")
                }
                _ => format!("Deployment {status}"),
            },
            create_index: deployment.started.index,
            modify_index: deployment.modified.index,
            create_time: deployment.started.time.as_nanos(),
            modify_time: deployment.modified.time.as_nanos(),
            reverts_to: if let DeploymentStatus::Failed { revert_to, .. } = status { revert_to } else { None },
            waiting: waits(deployment),
        }
    }

    fn group(&self, name: &str, progress: &GroupProgress) -> DeploymentGroup {
        DeploymentGroup {
            auto_promote: progress.auto_promote,
            auto_revert: progress.auto_revert,
            promoted: progress.canaries > 0 && !awaits_promotion(&self.deployment, name),
            desired_canaries: progress.canaries,
            desired_total: progress.total,
            placed_canaries: self.canaries.iter().filter(|(group, _)| group == name).map(|&(_, id)| id).collect(),
            placed_allocs: progress.placed,
            healthy_allocs: progress.healthy,
            unhealthy_allocs: progress.unhealthy,
            progress_deadline: nanos(progress.progress_deadline),
            require_progress_by: progress.due,
        }
    }
}

impl Serialize for DeploymentView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_api().serialize(serializer)
    }
}

/// The status, including the operator's requests that the scheduler has not acted on yet.
fn effective_status(deployment: &DeploymentRow) -> DeploymentStatus {
    match deployment.state.status {
        status if !status.is_active() => status,
        _ if deployment.steering.fail => DeploymentStatus::Failed { cause: FailureCause::Requested, revert_to: None },
        _ if deployment.steering.paused => DeploymentStatus::Paused,
        _ => DeploymentStatus::Running,
    }
}

/// Whether the group has canaries that neither the scheduler nor an operator has promoted.
pub fn awaits_promotion(deployment: &DeploymentRow, group: &str) -> bool {
    deployment.state.groups.get(group).is_some_and(GroupProgress::awaits_promotion)
        && !deployment.steering.promoted.contains(group)
}

fn awaits_manual_promotion(deployment: &DeploymentRow, group: &str) -> bool {
    awaits_promotion(deployment, group) && deployment.state.groups.get(group).is_some_and(|group| !group.auto_promote)
}

/// Explains what the deployment is waiting for.
pub fn waits(deployment: &DeploymentRow) -> Vec<GroupWait> {
    match effective_status(deployment) {
        DeploymentStatus::Running => deployment
            .state
            .groups
            .iter()
            .filter_map(|(name, progress)| group_wait(deployment, name, progress))
            .collect(),
        DeploymentStatus::Paused => {
            let what = format!("an operator to resume deployment {}", deployment.id().short());
            vec![waiting::of_whole_job(Wait { what, until: None })]
        }
        _ => Vec::new(),
    }
}

fn group_wait(deployment: &DeploymentRow, name: &Name, progress: &GroupProgress) -> Option<GroupWait> {
    let id = deployment.id().short();
    let (count, wait) = if !progress.is_satisfied() {
        let desired = if progress.awaits_promotion() { progress.canaries } else { progress.total };
        let what = format!("a verdict of healthy, or else deployment {id} fails");
        (desired - progress.healthy, Wait { what, until: progress.due })
    } else if awaits_manual_promotion(deployment, name) {
        let what = format!("an operator to promote deployment {id}, or to fail it");
        (progress.canaries, Wait { what, until: None })
    } else {
        return None;
    };
    Some(GroupWait { task_group: name.clone(), count, wait })
}
