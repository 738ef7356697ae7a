//! Jobs, their versions and their summaries.

mod answers;

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_jobspec::json::from_model;
use orch_model::job::{JobKind, JobVersion, Labels, VersionTag};
use orch_model::{Index, JobKey, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{self, Desire, GroupSummary, Job, JobStatus, Revision};
use serde::{Serialize, Serializer};

pub use self::answers::{Dispatched, JobStopped, JobWritten, TagWritten, Validation};
use super::blanks::null_if_empty;
use super::diff::{Diff, Side};
use super::waiting::{self, GroupWait};
use super::{QueryMeta, deployment};
use crate::filter::{Filter, FilterError};

fn status_word(status: JobStatus) -> &'static str {
    match status {
        JobStatus::Pending => "pending",
        JobStatus::Running => "running",
        JobStatus::Dead => "dead",
    }
}

/// What the log knows about a version of a job, beside its definition.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Standing {
    status: &'static str,
    stop: bool,
    stable: bool,
    submit_time: i64,
    create_index: Index,
    modify_index: Index,
    job_modify_index: Index,
}

impl Standing {
    fn new(job: &Job, revision: &Revision, status: JobStatus) -> Self {
        let stop = revision.desire != Desire::Run;
        Self {
            status: status_word(if stop { JobStatus::Dead } else { status }),
            stop,
            stable: revision.stable,
            submit_time: revision.submitted.time.as_nanos(),
            create_index: job.created,
            modify_index: revision.submitted.index,
            job_modify_index: revision.submitted.index,
        }
    }
}

#[derive(Serialize)]
pub struct WholeJob {
    #[serde(flatten, serialize_with = "definition")]
    definition: Arc<JobVersion>,
    #[serde(flatten)]
    standing: Standing,
    #[serde(rename = "VersionTag")]
    tag: Option<TagView>,
}

fn definition<S: Serializer>(definition: &JobVersion, serializer: S) -> Result<S::Ok, S::Error> {
    from_model(definition).serialize(serializer)
}

impl WholeJob {
    pub fn new(job: &Job, revision: &Revision, status: JobStatus) -> Self {
        let tag = revision.tag.as_ref().map(|(tag, at)| TagView::new(tag, at.time));
        Self { definition: Arc::clone(&revision.definition), standing: Standing::new(job, revision, status), tag }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TagView {
    name: Name,
    description: String,
    tagged_time: i64,
}

impl TagView {
    pub fn new(tag: &VersionTag, time: Timestamp) -> Self {
        Self { name: tag.name.clone(), description: tag.description.clone(), tagged_time: time.as_nanos() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Versions {
    /// Newest first.
    versions: Vec<WholeJob>,
    /// Each version against the one before it, or against the one that was asked for.
    #[serde(serialize_with = "null_if_empty")]
    diffs: Vec<Diff>,
    #[serde(flatten)]
    meta: QueryMeta,
}

impl Versions {
    pub fn new(job: &Job, status: JobStatus) -> Self {
        let versions = job.revisions().rev().map(|revision| WholeJob::new(job, revision, status)).collect();
        Self { versions, diffs: Vec::new(), meta: QueryMeta::of_read(job.latest.submitted.index) }
    }

    pub fn with_diffs(self, job: &Job, base: Option<&Revision>) -> Self {
        fn side(revision: &Revision) -> Side<'_> {
            (&revision.definition, revision.desire != Desire::Run)
        }
        let earlier = job.revisions().rev().skip(1).map(Some).chain([None]);
        let pairs = job.revisions().rev().zip(earlier).filter_map(|(new, earlier)| Some((base.or(earlier)?, new)));
        let diffs = pairs.map(|(old, new)| Diff::of_jobs(Some(side(old)), side(new))).collect();
        Self { diffs, ..self }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobStub {
    #[serde(rename = "ID")]
    id: Name,
    #[serde(rename = "ParentID")]
    parent_id: Name,
    name: Name,
    namespace: Name,
    #[serde(rename = "Type")]
    kind: JobKind,
    priority: u8,
    datacenters: Vec<Name>,
    node_pool: Name,
    periodic: bool,
    parameterized_job: bool,
    multiregion: (),
    status_description: &'static str,
    #[serde(flatten)]
    standing: Standing,
    job_summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Labels>,
}

impl JobStub {
    pub fn new(cluster: &Cluster, job: &Job, with_meta: bool) -> Self {
        let spec = job.spec();
        Self {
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
            standing: Standing::new(job, &job.latest, cluster.job_status(job)),
            job_summary: Summary::new(cluster, job),
            meta: with_meta.then(|| spec.meta.clone()),
        }
    }
}

/// It is sent as its stub, and a filter sees the whole job.
#[derive(Serialize)]
pub struct ListedJob {
    #[serde(flatten)]
    stub: JobStub,
    #[serde(skip)]
    whole: WholeJob,
}

impl ListedJob {
    pub fn new(cluster: &Cluster, job: &Job, with_meta: bool) -> Self {
        let whole = WholeJob::new(job, &job.latest, cluster.job_status(job));
        Self { stub: JobStub::new(cluster, job, with_meta), whole }
    }

    pub fn passes(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(&row.stub, || &row.whole)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Summary {
    #[serde(rename = "JobID")]
    job_id: Name,
    namespace: Name,
    #[serde(rename = "Summary")]
    groups: BTreeMap<Name, GroupCounts>,
    children: Children,
    create_index: Index,
    modify_index: Index,
    waiting: Vec<GroupWait>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Children {
    pending: u64,
    running: u64,
    dead: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct GroupCounts {
    queued: u64,
    starting: u64,
    running: u64,
    complete: u64,
    failed: u64,
    lost: u64,
    unknown: u64,
}

impl From<GroupSummary> for GroupCounts {
    fn from(GroupSummary { queued, counts }: GroupSummary) -> Self {
        let (starting, running, ended) = (counts.pending, counts.running, counts.ended);
        Self {
            queued,
            starting,
            running,
            complete: ended.complete,
            failed: ended.failed,
            lost: ended.lost,
            unknown: counts.unreachable,
        }
    }
}

impl Summary {
    pub fn new(cluster: &Cluster, job: &Job) -> Self {
        let (key, incarnation): (&JobKey, _) = (job.key(), job.incarnation());
        // One plan answers all the evals that were asked for, so the oldest speaks for them.
        let asked = cluster.open_evals(incarnation).filter(|eval| eval.backlog().is_none());
        let mut waits = asked.min_by_key(|eval| eval.created).map(|eval| waiting::of_eval(eval)).unwrap_or_default();
        waits.extend(waiting::of_backlog(cluster.backlog(incarnation)));
        waits.extend(cluster.deployments_of(incarnation).flat_map(|rollout| deployment::waits(rollout)));
        waits.extend(waiting::of_parent(cluster, job));
        let children = job.spec().is_parent().then(|| cluster.count_children(job));
        let cluster::Children { pending, running, dead } = children.unwrap_or_default();
        Self {
            job_id: key.id().into(),
            namespace: key.namespace().into(),
            groups: cluster.summary(job).into_iter().map(|(group, summary)| (group, summary.into())).collect(),
            children: Children { pending, running, dead },
            create_index: job.created,
            modify_index: cluster.changes().jobs.of(key),
            waiting: waits,
        }
    }
}
