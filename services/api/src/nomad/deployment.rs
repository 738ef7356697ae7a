//! Deployments. What an operator has asked of one shows at once, before the scheduler has acted on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_api_core::Reply;
use orch_model::deployment::{DeploymentStatus, FailureCause, GroupProgress};
use orch_model::{AllocId, DeploymentId, EvalId, Index, Name, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::{Job, Rollout};
use serde::{Serialize, Serializer};

use super::blanks::null_if_empty;
use super::waiting::{GroupWait, Wait};
use super::{OrEmpty, nanos};

pub struct DeploymentView {
    rollout: Arc<Rollout>,
    job: Option<Arc<Job>>,
    canaries: Vec<(Name, AllocId)>,
}

impl DeploymentView {
    pub fn new(cluster: &Cluster, rollout: &Arc<Rollout>) -> Self {
        let state = &rollout.state;
        let mut canaries = Vec::new();
        if state.groups.values().any(|group| group.canaries > 0) {
            let placements = cluster.allocs_of(state.incarnation).map(|alloc| &alloc.placement);
            let own = placements.filter(|placement| placement.canary && placement.version == state.version);
            canaries.extend(own.map(|placement| (placement.group.clone(), placement.alloc)));
        }
        Self { rollout: Arc::clone(rollout), job: cluster.incarnation(state.incarnation).cloned(), canaries }
    }
}

fn status(rollout: &Rollout) -> DeploymentStatus {
    match rollout.state.status {
        status if !status.is_active() => status,
        _ if rollout.steering.fail => DeploymentStatus::Failed { cause: FailureCause::Requested, revert_to: None },
        _ if rollout.steering.paused => DeploymentStatus::Paused,
        _ => DeploymentStatus::Running,
    }
}

/// Whether the group's canaries are still on trial.
pub fn awaits_promotion(rollout: &Rollout, group: &str) -> bool {
    rollout.state.groups.get(group).is_some_and(GroupProgress::awaits_promotion)
        && !rollout.steering.promoted.contains(group)
}

fn needs_an_operator(rollout: &Rollout) -> bool {
    rollout.state.groups.iter().any(|(name, group)| awaits_promotion(rollout, name) && !group.auto_promote)
}

pub fn waits(rollout: &Rollout) -> Vec<GroupWait> {
    let id = rollout.id().short();
    let wait = |task_group, count, what, until| GroupWait { task_group, count, wait: Wait { what, until } };
    let of_group = |(name, group): (&Name, &GroupProgress)| {
        if !group.is_satisfied() {
            let wanted = if group.awaits_promotion() { group.canaries } else { group.total };
            let what = format!("a verdict of healthy, or else deployment {id} fails");
            return Some(wait(name.clone(), wanted - group.healthy, what, group.due));
        }
        let what = format!("an operator to promote deployment {id}, or to fail it");
        (awaits_promotion(rollout, name) && !group.auto_promote).then(|| wait(name.clone(), group.canaries, what, None))
    };
    match status(rollout) {
        DeploymentStatus::Running => rollout.state.groups.iter().filter_map(of_group).collect(),
        DeploymentStatus::Paused => {
            vec![wait(Name::default(), 0, format!("an operator to resume deployment {id}"), None)]
        }
        _ => Vec::new(),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Shape<'a> {
    #[serde(rename = "ID")]
    id: DeploymentId,
    namespace: &'a str,
    #[serde(rename = "JobID")]
    job_id: &'a str,
    job_version: Version,
    job_create_index: Index,
    job_modify_index: Index,
    job_spec_modify_index: Index,
    is_multiregion: bool,
    eval_priority: u8,
    task_groups: BTreeMap<&'a str, Group>,
    status: &'static str,
    status_description: String,
    create_index: Index,
    modify_index: Index,
    create_time: i64,
    modify_time: i64,
    reverts_to: Option<Version>,
    waiting: Vec<GroupWait>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    auto_promote: bool,
    auto_revert: bool,
    promoted: bool,
    desired_canaries: u32,
    desired_total: u32,
    #[serde(serialize_with = "null_if_empty")]
    placed_canaries: Vec<AllocId>,
    placed_allocs: u32,
    healthy_allocs: u32,
    unhealthy_allocs: u32,
    progress_deadline: i64,
    require_progress_by: Option<Timestamp>,
}

impl DeploymentView {
    fn group(&self, name: &str, it: &GroupProgress) -> Group {
        Group {
            auto_promote: it.auto_promote,
            auto_revert: it.auto_revert,
            promoted: it.canaries > 0 && !awaits_promotion(&self.rollout, name),
            desired_canaries: it.canaries,
            desired_total: it.total,
            placed_canaries: self.canaries.iter().filter(|(group, _)| group == name).map(|&(_, id)| id).collect(),
            placed_allocs: it.placed,
            healthy_allocs: it.healthy,
            unhealthy_allocs: it.unhealthy,
            progress_deadline: nanos(it.progress_deadline),
            require_progress_by: it.due,
        }
    }
}

impl Serialize for DeploymentView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (rollout, state, status) = (&*self.rollout, &*self.rollout.state, status(&self.rollout));
        let revision = self.job.as_ref().and_then(|job| job.revision(state.version));
        let submitted = revision.map(|revision| revision.submitted.index).unwrap_or_default();
        let is_manual = status == DeploymentStatus::Running && needs_an_operator(rollout);
        Shape {
            id: rollout.id(),
            namespace: state.job.namespace(),
            job_id: state.job.id(),
            job_version: state.version,
            job_create_index: self.job.as_ref().map(|job| job.created).unwrap_or_default(),
            job_modify_index: submitted,
            job_spec_modify_index: submitted,
            is_multiregion: false,
            eval_priority: revision.map_or(0, |revision| revision.definition.spec.priority),
            task_groups: state.groups.iter().map(|(name, it)| (name.as_str(), self.group(name, it))).collect(),
            status: match status {
                DeploymentStatus::Running => "running",
                DeploymentStatus::Paused => "paused",
                DeploymentStatus::Successful => "successful",
                DeploymentStatus::Failed { .. } => "failed",
                DeploymentStatus::Superseded | DeploymentStatus::JobStopped => "cancelled",
            },
            status_description: match status {
                // Scripts look for these words in what Nomad's command prints.
                DeploymentStatus::Successful => "Deployment completed successfully".to_owned(),
                _ if is_manual => format!("Deployment {status}, and requires manual promotion"),
                _ => format!("Deployment {status}"),
            },
            create_index: rollout.started.index,
            modify_index: rollout.modified.index,
            create_time: rollout.started.time.as_nanos(),
            modify_time: rollout.modified.time.as_nanos(),
            reverts_to: if let DeploymentStatus::Failed { revert_to, .. } = status { revert_to } else { None },
            waiting: waits(rollout),
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Steered {
    #[serde(rename = "EvalID")]
    eval_id: OrEmpty<EvalId>,
    eval_create_index: Index,
    deployment_modify_index: Index,
    /// The scheduler decides on a revert, after this answer.
    reverted_job_version: (),
    index: Index,
}

impl From<Reply> for Steered {
    fn from(Reply { index, eval, .. }: Reply) -> Self {
        let eval_id = OrEmpty(eval);
        Self { eval_id, eval_create_index: index, deployment_modify_index: index, reverted_job_version: (), index }
    }
}
