//! What an autoscaler reads: a job's counts with their history, and its policies.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use orch_jobspec::json::write_scaling;
use orch_model::id::ScalingId;
use orch_model::job::{Group, JobVersion, Scaling, ScalingNote};
use orch_model::record::Stamp;
use orch_model::{EvalId, Index, Name};
use orch_state::Cluster;
use orch_state::cluster::Job;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::blanks::null_if_empty;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ScaleStatus {
    #[serde(rename = "JobID")]
    job_id: Name,
    namespace: Name,
    job_create_index: Index,
    job_modify_index: Index,
    job_stopped: bool,
    task_groups: BTreeMap<Name, GroupScale>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct GroupScale {
    desired: u32,
    placed: u32,
    running: u64,
    healthy: u32,
    unhealthy: u32,
    /// Newest first.
    #[serde(serialize_with = "null_if_empty")]
    events: Vec<ScalingEvent>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ScalingEvent {
    time: i64,
    create_index: Index,
    count: Option<u32>,
    previous_count: u32,
    message: String,
    error: bool,
    meta: Option<Value>,
    #[serde(rename = "EvalID")]
    eval_id: Option<EvalId>,
}

impl ScalingEvent {
    fn new(note: &ScalingNote, at: Stamp) -> Self {
        let &ScalingNote { count, previous_count, ref message, error, ref meta, eval: eval_id, .. } = note;
        let (time, message, meta) = (at.time.as_nanos(), message.clone(), serde_json::from_str(meta).ok());
        Self { time, create_index: at.index, count, previous_count, message, error, meta, eval_id }
    }
}

impl ScaleStatus {
    pub fn new(cluster: &Cluster, job: &Job) -> Self {
        let summary = cluster.summary(job);
        let scale = |group: &Group| {
            let running = summary.get(&group.name).map_or(0, |it| it.counts.running);
            (group.name.clone(), GroupScale { desired: group.count, running, ..GroupScale::default() })
        };
        let mut groups: BTreeMap<_, _> = job.spec().groups.iter().map(scale).collect();
        for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| alloc.is_live()) {
            if let Some(group) = groups.get_mut(&alloc.placement.group) {
                group.placed += 1;
                group.healthy += u32::from(alloc.is_healthy() == Some(true));
                group.unhealthy += u32::from(alloc.is_healthy() == Some(false));
            }
        }
        let mut notes: Vec<_> = cluster.scaling_notes(job.incarnation()).collect();
        notes.sort_by_key(|&(_, _, at)| Reverse(at.index));
        for (_, note, at) in notes {
            groups.entry(note.group.clone()).and_modify(|group| group.events.push(ScalingEvent::new(note, at)));
        }
        Self {
            job_id: job.key().id().into(),
            namespace: job.key().namespace().into(),
            job_create_index: job.created,
            job_modify_index: job.latest.submitted.index,
            job_stopped: job.is_stopped(),
            task_groups: groups,
        }
    }
}

/// The `scaling` block of one group.
pub struct PolicyView {
    job: Arc<Job>,
    group: usize,
}

impl PolicyView {
    /// A job's policies, each with its id.
    pub fn of_job(job: &Arc<Job>) -> impl Iterator<Item = (ScalingId, Self)> {
        let groups = job.spec().groups.iter().enumerate().filter(|(_, group)| group.scaling.is_some());
        groups.map(|(group, it)| (Scaling::id(job.incarnation(), &it.name), Self { job: Arc::clone(job), group }))
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    fn block(&self, definition: &JobVersion) -> Option<Value> {
        let group = definition.spec.groups.get(self.group)?;
        let scaling = group.scaling.as_ref()?;
        let mut block = write_scaling(definition, &group.name, scaling);
        block["Namespace"] = definition.job.namespace().into();
        block["Enabled"] = (scaling.enabled && !self.job.is_stopped()).into();
        block["CreateIndex"] = self.job.created.0.into();
        block["ModifyIndex"] = self.job.latest.submitted.index.0.into();
        Some(block)
    }
}

impl Serialize for PolicyView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.block(&self.job.latest.definition).serialize(serializer)
    }
}
