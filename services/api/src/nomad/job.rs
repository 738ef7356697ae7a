//! Converts jobs, their versions and their summaries.

use std::sync::Arc;

use orch_api_core::Reply;
use orch_jobspec::json::from_model;
use orch_model::job::{JobVersion, VersionTag};
use orch_model::{Index, Timestamp};
use orch_nomad::job::{self as api, JobState, JobStub, JobSummary, JobVersions, JobWriteReply};
use orch_nomad::{NullIfEmpty, OrEmpty, QueryMeta};
use orch_state::Cluster;
use orch_state::cluster::{Children, Desire, GroupSummary, Job, JobStatus, Revision};
use serde::{Serialize, Serializer};

use super::diff::{DiffSide, diff_jobs};
use super::{deployment, waiting};
use crate::filter::{Filter, FilterError};

pub type WholeJob = api::Job<JobDefinition>;

/// A job's definition, which is converted to Nomad's JSON only when it is serialised.
pub struct JobDefinition(Arc<JobVersion>);

impl Serialize for JobDefinition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        from_model(&self.0).serialize(serializer)
    }
}

pub fn whole_job(job: &Job, revision: &Revision, status: JobStatus) -> WholeJob {
    WholeJob {
        definition: JobDefinition(Arc::clone(&revision.definition)),
        state: job_state(job, revision, status),
        version_tag: revision.tag.as_ref().map(|(tag, tagged)| version_tag(tag, tagged.time)),
    }
}

fn job_state(job: &Job, revision: &Revision, status: JobStatus) -> JobState {
    let stop = revision.desire != Desire::Run;
    JobState {
        status: match status {
            _ if stop => api::JobStatus::Dead,
            JobStatus::Pending => api::JobStatus::Pending,
            JobStatus::Running => api::JobStatus::Running,
            JobStatus::Dead => api::JobStatus::Dead,
        },
        stop,
        stable: revision.stable,
        submit_time: revision.submitted.time.as_nanos(),
        create_index: job.created,
        modify_index: revision.submitted.index,
        job_modify_index: revision.submitted.index,
    }
}

pub fn version_tag(tag: &VersionTag, tagged_at: Timestamp) -> api::VersionTag {
    api::VersionTag { name: tag.name.clone(), description: tag.description.clone(), tagged_time: tagged_at.as_nanos() }
}

pub fn versions(job: &Job, status: JobStatus) -> JobVersions<WholeJob> {
    JobVersions {
        versions: job.revisions().rev().map(|revision| whole_job(job, revision, status)).collect(),
        diffs: NullIfEmpty::default(),
        authors: job.revisions().rev().map(|revision| revision.actor.to_string()).collect(),
        meta: QueryMeta::of_read(job.latest.submitted.index),
    }
}

/// Lists the versions, each with its diff against `base`. Without a `base`, each is compared with the version before
/// it.
pub fn versions_with_diffs(job: &Job, status: JobStatus, base: Option<&Revision>) -> JobVersions<WholeJob> {
    let mut reply = versions(job, status);
    let mut newest_first = job.revisions().rev().peekable();
    while let Some(revision) = newest_first.next() {
        if let Some(old) = base.or(newest_first.peek().copied()) {
            reply.diffs.push(diff_jobs(Some(diff_side(old)), diff_side(revision)));
        }
    }
    reply
}

pub fn diff_side(revision: &Revision) -> DiffSide<'_> {
    DiffSide { definition: &revision.definition, is_stopped: revision.desire != Desire::Run }
}

/// A row of the list of jobs. It is sent as its stub, but a filter can test every field of the whole job.
pub struct JobListRow {
    stub: JobStub,
    whole: WholeJob,
}

impl JobListRow {
    pub fn new(cluster: &Cluster, job: &Job, with_meta: bool) -> Self {
        let spec = job.spec();
        let status = cluster.job_status(job);
        let stub = JobStub {
            id: job.key().id().into(),
            parent_id: spec.parent().cloned().unwrap_or_default(),
            name: spec.name.clone(),
            namespace: job.key().namespace().into(),
            kind: spec.kind,
            priority: spec.priority,
            datacenters: spec.datacenters.clone(),
            node_pool: spec.node_pool.clone(),
            periodic: spec.periodic.is_some(),
            parameterized_job: spec.parameters().is_some(),
            multiregion: (),
            status_description: "",
            state: job_state(job, &job.latest, status),
            job_summary: summary(cluster, job),
            meta: with_meta.then(|| spec.meta.clone()),
        };
        Self { stub, whole: whole_job(job, &job.latest, status) }
    }

    pub fn matches(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(&row.stub, || &row.whole)
    }
}

impl Serialize for JobListRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.stub.serialize(serializer)
    }
}

pub fn summary(cluster: &Cluster, job: &Job) -> JobSummary {
    let incarnation = job.incarnation();
    // These are the open evals that are not follow-ups, and so wait only for the scheduler. Its next plan completes
    // them all, so only the oldest is listed.
    let unplanned_evals = cluster.open_evals(incarnation).filter(|eval| eval.backlog().is_none());
    let oldest_unplanned = unplanned_evals.min_by_key(|eval| eval.created);
    let mut waits = oldest_unplanned.map(|eval| waiting::of_eval(eval)).unwrap_or_default();
    waits.extend(waiting::of_backlog(cluster.backlog(incarnation)));
    waits.extend(cluster.deployments_of(incarnation).flat_map(|deployment| deployment::waits(deployment)));
    waits.extend(waiting::of_parent(cluster, job));

    let Children { pending, running, dead } =
        if job.spec().is_parent() { cluster.count_children(job) } else { Children::default() };
    JobSummary {
        job_id: job.key().id().into(),
        namespace: job.key().namespace().into(),
        groups: cluster.summary(job).into_iter().map(|(name, group)| (name, group_summary(group))).collect(),
        children: api::ChildrenSummary { pending, running, dead },
        create_index: job.created,
        modify_index: cluster.changes().jobs.of(job.key()),
        waiting: waits,
    }
}

fn group_summary(GroupSummary { queued, counts }: GroupSummary) -> api::GroupSummary {
    api::GroupSummary {
        queued,
        starting: counts.pending,
        running: counts.running,
        complete: counts.ended.complete,
        failed: counts.ended.failed,
        lost: counts.ended.lost,
        unknown: counts.unreachable,
    }
}

pub fn write_reply(Reply { index, eval, modified }: Reply) -> JobWriteReply {
    JobWriteReply {
        eval_id: OrEmpty(eval),
        eval_create_index: if eval.is_some() { index } else { Index::ZERO },
        job_modify_index: modified,
        warnings: String::new(),
        meta: QueryMeta::of_write(index),
    }
}
