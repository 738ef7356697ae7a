//! Allocs, whole and as a list's stubs.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_api_core::Reply;
use orch_model::alloc::{Outcome, Phase, Reschedule, StopCause};
use orch_model::eval::{WaitReason, Waiting};
use orch_model::job::{Group, JobKind};
use orch_model::node::NodeInfo;
use orch_model::{AllocId, DeploymentId, EvalId, Index, NodeId, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState, Job, JobStatus, Revision, Rollout};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::blanks::{Blanks, without_empty};
use super::deployment::awaits_promotion;
use super::eval::Metrics;
use super::job::WholeJob;
use super::resources::{Allocated, Flat, Network};
use super::task::TaskState;
use super::waiting::{self, Wait};
use super::{OrEmpty, nanos};
use crate::filter::{Filter, FilterError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Stub { resources: bool, tasks: bool },
    Whole,
}

/// Its job and its node can both be gone.
#[derive(Clone)]
pub struct AllocView {
    alloc: Arc<Alloc>,
    job: Option<(Arc<Job>, JobStatus)>,
    node: Option<Arc<NodeInfo>>,
    rollout: Option<Arc<Rollout>>,
    next: Option<AllocId>,
    follow_up: Option<EvalId>,
    detail: Detail,
}

impl AllocView {
    pub fn new(cluster: &Cluster, alloc: &Arc<Alloc>, detail: Detail) -> Self {
        let next = cluster.successor(alloc.id());
        let awaits_replacement = alloc.outcome() == Some(Outcome::Failed) && next.is_none();
        let job = cluster.incarnation(alloc.placement.incarnation);
        Self {
            alloc: Arc::clone(alloc),
            job: job.map(|job| (Arc::clone(job), cluster.job_status(job))),
            node: cluster.node(alloc.node()).map(|node| Arc::clone(node.info())),
            rollout: cluster
                .deployment_of(alloc)
                .filter(|it| it.state.groups.contains_key(&alloc.placement.group))
                .cloned(),
            follow_up: awaits_replacement.then(|| delayed_replacement(cluster, alloc)).flatten(),
            next,
            detail,
        }
    }

    pub fn passes(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(row, || row.shape(Detail::Whole))
    }

    fn revision(&self) -> Option<&Revision> {
        self.job.as_ref()?.0.revision(self.alloc.version())
    }

    fn group(&self) -> Option<&Group> {
        self.revision()?.definition.spec.group(&self.alloc.placement.group)
    }

    fn kind(&self) -> OrEmpty<JobKind> {
        OrEmpty(self.job.as_ref().map(|(job, _)| job.spec().kind))
    }

    pub fn deployment(&self) -> Option<DeploymentId> {
        self.rollout.as_ref().map(|rollout| rollout.id())
    }

    fn deployment_status(&self) -> Option<DeploymentStatus> {
        let (alloc, placement) = (&self.alloc, &self.alloc.placement);
        let verdict = alloc.health.filter(|health| health.version == alloc.version());
        let canary =
            alloc.is_canary() && self.rollout.as_ref().is_some_and(|it| awaits_promotion(it, &placement.group));
        (canary || verdict.is_some()).then(|| DeploymentStatus {
            healthy: verdict.map(|verdict| verdict.healthy),
            canary,
            timestamp: verdict.map(|verdict| verdict.at.time),
            modify_index: verdict.map_or(alloc.placed, |verdict| verdict.at).index,
        })
    }

    fn whole(&self) -> Whole<'_> {
        let (alloc, placement, group) = (&self.alloc, &self.alloc.placement, self.group());
        let job = match self.job.as_ref().zip(self.revision()) {
            Some(((job, status), revision)) => JobOfAlloc::Kept(WholeJob::new(job, revision, *status)),
            None => JobOfAlloc::Gone(json!({
                "ID": placement.job.id(), "Name": placement.job.id(), "Namespace": placement.job.namespace(),
                "Type": self.kind(), "Version": alloc.version(),
                "TaskGroups": [{
                    "Name": placement.group,
                    "Tasks": alloc.tasks.iter().map(|task| json!({"Name": task.name})).collect::<Value>(),
                }],
            })),
        };
        let network = Network::of_alloc(placement, group, self.node.as_ref().map(|node| node.address));
        let tasks = group.iter().flat_map(|group| &group.tasks);
        let ordered = [alloc.update.as_ref().map(|update| update.at), alloc.stop.as_ref().map(|stop| stop.at)];
        Whole {
            job,
            resources: Flat::of_alloc(placement, group, network.clone()),
            shared_resources: Flat::of_shared(placement, network),
            task_resources: tasks.map(|task| (task.name.as_str(), Flat::of_task(task))).collect(),
            metrics: Metrics::of_placement(self.node.as_deref()),
            network_status: Blanks {
                text: &["Address", "AddressIPv6", "InterfaceName"],
                null: &["DNS"],
                ..Blanks::default()
            },
            previous_allocation: OrEmpty(placement.replaces.as_ref().map(|succession| succession.previous)),
            alloc_modify_index: ordered.into_iter().flatten().fold(alloc.placed, Ord::max).index,
        }
    }
}

/// The open eval that waits out the reschedule delay of this alloc's group.
fn delayed_replacement(cluster: &Cluster, alloc: &Alloc) -> Option<EvalId> {
    let delays =
        |it: &Waiting| it.group == alloc.placement.group && matches!(it.reason, WaitReason::RescheduleDelay { .. });
    let mut open = cluster.open_evals(alloc.placement.incarnation);
    open.find(|eval| eval.backlog().is_some_and(|backlog| backlog.iter().any(delays))).map(|eval| eval.id())
}

fn client_status(alloc: &Alloc) -> (&'static str, &'static str) {
    match alloc.state {
        AllocState::Live(_) if alloc.unreachable.is_some() => ("unknown", "Its node is down, and may come back"),
        AllocState::Live(Phase::Pending) => ("pending", "No task is running yet"),
        AllocState::Live(Phase::Running) => ("running", "Tasks are running"),
        AllocState::Ended(Outcome::Complete) => ("complete", "Its tasks ran to their end"),
        AllocState::Ended(Outcome::Stopped) => ("complete", "Its tasks were stopped"),
        AllocState::Ended(Outcome::Failed) => ("failed", "A task failed"),
        AllocState::Ended(Outcome::Lost) | AllocState::Lost(_) => ("lost", "Given up without its node's word"),
    }
}

fn desired_status(alloc: &Alloc) -> (&'static str, String) {
    match (alloc.state, &alloc.stop) {
        (AllocState::Lost(cause), _) => ("stop", cause.to_string()),
        (_, Some(stop)) if stop.order.cause == StopCause::Preempted => ("evict", stop.order.cause.to_string()),
        (_, Some(stop)) => ("stop", stop.order.cause.to_string()),
        (_, None) => ("run", String::new()),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Allocation<'a> {
    #[serde(rename = "ID")]
    id: AllocId,
    name: String,
    namespace: &'a str,
    #[serde(rename = "EvalID")]
    eval_id: EvalId,
    #[serde(rename = "NodeID")]
    node_id: NodeId,
    node_name: &'a str,
    #[serde(rename = "JobID")]
    job_id: &'a str,
    job_type: OrEmpty<JobKind>,
    job_version: Version,
    task_group: &'a str,
    desired_status: &'static str,
    desired_description: String,
    desired_transition: DesiredTransition,
    client_status: &'static str,
    client_description: &'static str,
    task_states: Option<BTreeMap<&'a str, TaskState<'a>>>,
    #[serde(rename = "DeploymentID")]
    deployment_id: OrEmpty<DeploymentId>,
    deployment_status: Option<DeploymentStatus>,
    next_allocation: OrEmpty<AllocId>,
    #[serde(rename = "FollowupEvalID")]
    followup_eval_id: OrEmpty<EvalId>,
    reschedule_tracker: Option<RescheduleTracker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocated_resources: Option<Allocated<'a>>,
    create_index: Index,
    modify_index: Index,
    create_time: i64,
    modify_time: i64,
    waiting: Vec<Wait>,
    #[serde(flatten)]
    blanks: Blanks,
    #[serde(flatten)]
    whole: Option<Whole<'a>>,
}

/// What a stub leaves out.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Whole<'a> {
    job: JobOfAlloc,
    resources: Flat<'a>,
    shared_resources: Flat<'a>,
    task_resources: BTreeMap<&'a str, Flat<'a>>,
    metrics: Metrics,
    previous_allocation: OrEmpty<AllocId>,
    alloc_modify_index: Index,
    network_status: Blanks,
}

#[derive(Serialize)]
#[serde(untagged)]
enum JobOfAlloc {
    Kept(WholeJob),
    /// As much as the alloc itself knows. Nomad's command line cannot do without it.
    Gone(Value),
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeploymentStatus {
    healthy: Option<bool>,
    canary: bool,
    timestamp: Option<Timestamp>,
    modify_index: Index,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DesiredTransition {
    migrate: Option<bool>,
    no_shutdown_delay: Option<bool>,
    #[serde(flatten)]
    blanks: Blanks,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct RescheduleTracker {
    events: Vec<RescheduleEvent>,
    /// A tracker is only on an alloc that a reschedule has placed.
    last_reschedule: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct RescheduleEvent {
    reschedule_time: i64,
    #[serde(rename = "PrevAllocID")]
    alloc: AllocId,
    #[serde(rename = "PrevNodeID")]
    node: NodeId,
    delay: i64,
}

impl From<&Reschedule> for RescheduleEvent {
    fn from(&Reschedule { at, failed, node, delay }: &Reschedule) -> Self {
        Self { reschedule_time: at.as_nanos(), alloc: failed, node, delay: nanos(delay) }
    }
}

impl Serialize for AllocView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.detail {
            Detail::Stub { .. } => self.shape(self.detail).serialize(serializer),
            Detail::Whole => without_empty(&self.shape(self.detail), &["JobVersion", "Waiting"], serializer),
        }
    }
}

impl AllocView {
    /// It has every field, also those that are empty.
    fn shape(&self, detail: Detail) -> Allocation<'_> {
        let (alloc, placement, group) = (&*self.alloc, &self.alloc.placement, self.group());
        let (resources, tasks) = match detail {
            Detail::Stub { resources, tasks } => (resources, tasks),
            Detail::Whole => (true, true),
        };
        let (client_status, client_description) = client_status(alloc);
        let (desired_status, desired_description) = desired_status(alloc);
        let is_drained = alloc.stop.as_ref().is_some_and(|stop| stop.order.cause == StopCause::Drained);
        let events: Vec<_> = placement.reschedules().iter().map(RescheduleEvent::from).collect();
        let address = self.node.as_ref().map(|node| node.address);
        Allocation {
            id: alloc.id(),
            name: placement.name(),
            namespace: placement.job.namespace(),
            eval_id: alloc.update.as_ref().map_or(placement.eval, |update| update.eval),
            node_id: alloc.node(),
            node_name: self.node.as_ref().map_or("", |node| &node.name),
            job_id: placement.job.id(),
            job_type: self.kind(),
            job_version: alloc.version(),
            task_group: &placement.group,
            desired_status,
            desired_description,
            desired_transition: DesiredTransition {
                migrate: (is_drained || alloc.stop_request.is_some()).then_some(true),
                no_shutdown_delay: alloc.stop_request.map(|request| request.skip_shutdown_delay),
                blanks: Blanks {
                    null: &["Reschedule", "ForceReschedule", "MigrateDisablePlacement"],
                    ..Blanks::default()
                },
            },
            client_status,
            client_description,
            task_states: (tasks && !alloc.tasks.is_empty())
                .then(|| alloc.tasks.iter().map(|task| (task.name.as_str(), task.into())).collect()),
            deployment_id: OrEmpty(self.deployment()),
            deployment_status: self.deployment_status(),
            next_allocation: OrEmpty(self.next),
            followup_eval_id: OrEmpty(self.follow_up),
            reschedule_tracker: (!events.is_empty()).then_some(RescheduleTracker { events, last_reschedule: "ok" }),
            allocated_resources: resources.then(|| Allocated::new(placement, group, address)),
            create_index: alloc.placed.index,
            modify_index: alloc.modified.index,
            create_time: alloc.placed.time.as_nanos(),
            modify_time: alloc.modified.time.as_nanos(),
            waiting: waiting::of_alloc(alloc, group),
            blanks: Blanks { null: &["PreemptedAllocations"], text: &["PreemptedByAllocation"], ..Blanks::default() },
            whole: (detail == Detail::Whole).then(|| self.whole()),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocStopped {
    #[serde(rename = "EvalID")]
    eval_id: OrEmpty<EvalId>,
    index: Index,
}

impl From<Reply> for AllocStopped {
    fn from(reply: Reply) -> Self {
        Self { eval_id: OrEmpty(reply.eval), index: reply.index }
    }
}
