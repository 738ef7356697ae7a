//! Converts what an autoscaler reads: the counts of a job's groups with their history, and the scaling policies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use orch_jobspec::json::write_scaling;
use orch_model::id::ScalingId;
use orch_model::job::{Scaling, ScalingNote};
use orch_model::record::Stamp;
use orch_nomad::scaling::{GroupScaleStatus, ScaleStatus, ScalingEvent};
use orch_state::Cluster;
use orch_state::cluster::Job;
use serde::{Serialize, Serializer};
use serde_json::Value;

pub fn scale_status(cluster: &Cluster, job: &Job) -> ScaleStatus {
    let summary = cluster.summary(job);
    let mut task_groups = BTreeMap::new();
    for group in &job.spec().groups {
        let running = summary.get(&group.name).map_or(0, |summary| summary.counts.running);
        let status = GroupScaleStatus { desired: group.count, running, ..GroupScaleStatus::default() };
        task_groups.insert(group.name.clone(), status);
    }
    for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| alloc.is_live()) {
        if let Some(group) = task_groups.get_mut(&alloc.placement.group) {
            group.placed += 1;
            group.healthy += u32::from(alloc.is_healthy() == Some(true));
            group.unhealthy += u32::from(alloc.is_healthy() == Some(false));
        }
    }
    let mut notes: Vec<_> = cluster.scaling_notes(job.incarnation()).collect();
    notes.sort_by_key(|&(_, _, at)| Reverse(at.index));
    for (_, note, at) in notes {
        if let Some(group) = task_groups.get_mut(&note.group) {
            group.events.push(scaling_event(note, at));
        }
    }
    ScaleStatus {
        job_id: job.key().id().into(),
        namespace: job.key().namespace().into(),
        job_create_index: job.created,
        job_modify_index: job.latest.submitted.index,
        job_stopped: job.is_stopped(),
        task_groups,
    }
}

fn scaling_event(note: &ScalingNote, at: Stamp) -> ScalingEvent {
    ScalingEvent {
        time: at.time.as_nanos(),
        create_index: at.index,
        count: note.count,
        previous_count: note.previous_count,
        message: note.message.clone(),
        error: note.error,
        meta: serde_json::from_str(&note.meta).ok(),
        eval_id: note.eval,
    }
}

/// The `scaling` block of one group. It is serialised as it is inside a job, with a few more fields.
pub struct ScalingPolicyView {
    pub id: ScalingId,
    pub job: Arc<Job>,
    /// The group's position in the job.
    group: usize,
}

impl ScalingPolicyView {
    pub fn all_of_job(job: &Arc<Job>) -> impl Iterator<Item = Self> {
        let groups = job.spec().groups.iter().enumerate().filter(|(_, group)| group.scaling.is_some());
        groups.map(|(position, group)| Self {
            id: Scaling::id(job.incarnation(), &group.name),
            job: Arc::clone(job),
            group: position,
        })
    }

    fn to_json(&self) -> Option<Value> {
        let definition = &self.job.latest.definition;
        let group = definition.spec.groups.get(self.group)?;
        let scaling = group.scaling.as_ref()?;
        let mut policy = write_scaling(definition, &group.name, scaling);
        policy["Namespace"] = definition.job.namespace().into();
        policy["Enabled"] = (scaling.enabled && !self.job.is_stopped()).into();
        policy["CreateIndex"] = self.job.created.0.into();
        policy["ModifyIndex"] = self.job.latest.submitted.index.0.into();
        Some(policy)
    }
}

impl Serialize for ScalingPolicyView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}
