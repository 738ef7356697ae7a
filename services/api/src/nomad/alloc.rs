//! Converts allocs to Nomad's JSON, either whole or as stubs, which are the shorter form that lists show.

use std::sync::Arc;

use orch_model::alloc::{Outcome, Phase, StopCause};
use orch_model::eval::{WaitReason, Waiting};
use orch_model::job::{Group, JobKind};
use orch_model::node::NodeInfo;
use orch_model::service::CheckStatus;
use orch_model::{AllocId, DeploymentId, EvalId, Name};
use orch_nomad::OrEmpty;
use orch_nomad::alloc::{
    AllocJob, Allocation, CheckResult, CheckResults, ClientStatus, CollectedGroup, CollectedJob, CollectedTask,
    DeploymentHealth, DesiredStatus, DesiredTransition, RescheduleEvent, RescheduleTracker, WholeAllocation,
};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState, DeploymentRow, Job, JobStatus, Revision};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::deployment::awaits_promotion;
use super::job::{WholeJob, whole_job};
use super::{eval, nanos, resources, task, waiting};
use crate::filter::{Filter, FilterError};

#[derive(Clone, Copy)]
pub enum AllocDetail {
    Stub(StubOptions),
    Whole,
}

/// Which of its optional parts a stub includes.
#[derive(Clone, Copy)]
pub struct StubOptions {
    pub resources: bool,
    pub task_states: bool,
}

/// An alloc and the related rows, taken under the state's lock and converted to JSON when this is serialised.
pub struct AllocView {
    alloc: Arc<Alloc>,
    /// `None` once the job has been collected.
    job: Option<(Arc<Job>, JobStatus)>,
    /// `None` once the node has been collected.
    node: Option<Arc<NodeInfo>>,
    deployment: Option<Arc<DeploymentRow>>,
    replacement: Option<AllocId>,
    follow_up_eval: Option<EvalId>,
    detail: AllocDetail,
}

impl AllocView {
    pub fn new(cluster: &Cluster, alloc: &Arc<Alloc>, detail: AllocDetail) -> Self {
        let replacement = cluster.successor(alloc.id());
        let awaits_replacement = alloc.outcome() == Some(Outcome::Failed) && replacement.is_none();
        let job = cluster.incarnation(alloc.placement.incarnation);
        let deployment = cluster.deployment_of(alloc);
        Self {
            alloc: Arc::clone(alloc),
            job: job.map(|job| (Arc::clone(job), cluster.job_status(job))),
            node: cluster.node(alloc.node()).map(|node| Arc::clone(node.info())),
            deployment: deployment
                .filter(|deployment| deployment.state.groups.contains_key(&alloc.placement.group))
                .cloned(),
            replacement,
            follow_up_eval: if awaits_replacement { delayed_reschedule_eval(cluster, alloc) } else { None },
            detail,
        }
    }

    /// A filter can test every field of the whole alloc, even in a list of stubs.
    pub fn matches(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(row, || row.to_whole())
    }

    pub fn deployment_id(&self) -> Option<DeploymentId> {
        self.deployment.as_ref().map(|deployment| deployment.id())
    }

    fn revision(&self) -> Option<&Revision> {
        let (job, _) = self.job.as_ref()?;
        job.revision(self.alloc.version())
    }

    fn group(&self) -> Option<&Group> {
        self.revision()?.definition.spec.group(&self.alloc.placement.group)
    }

    fn job_type(&self) -> OrEmpty<JobKind> {
        OrEmpty(self.job.as_ref().map(|(job, _)| job.spec().kind))
    }

    fn to_stub(&self, options: StubOptions) -> Allocation {
        let alloc = &*self.alloc;
        let placement = &alloc.placement;
        let group = self.group();
        let (client_status, client_description) = client_status(alloc);
        let (desired_status, desired_description) = desired_status(alloc);
        let task_reports = if options.task_states { &alloc.tasks[..] } else { &[] };
        let node_address = self.node.as_ref().map(|node| node.address);
        Allocation {
            id: alloc.id(),
            name: placement.name(),
            namespace: placement.job.namespace().into(),
            eval_id: alloc.update.as_ref().map_or(placement.eval, |update| update.eval),
            node_id: alloc.node(),
            node_name: self.node.as_ref().map(|node| node.name.clone()).unwrap_or_default(),
            job_id: placement.job.id().into(),
            job_type: self.job_type(),
            job_version: alloc.version(),
            task_group: placement.group.clone(),
            desired_status,
            desired_description,
            desired_transition: desired_transition(alloc),
            client_status,
            client_description: Name::new_static(client_description),
            task_states: task_reports.iter().map(|report| (report.name.clone(), task::state(report))).collect(),
            deployment_id: OrEmpty(self.deployment_id()),
            deployment_status: self.deployment_health(),
            next_allocation: OrEmpty(self.replacement),
            followup_eval_id: OrEmpty(self.follow_up_eval),
            reschedule_tracker: reschedule_tracker(alloc),
            allocated_resources: options.resources.then(|| resources::allocated(placement, group, node_address)),
            create_index: alloc.placed.index,
            modify_index: alloc.modified.index,
            create_time: alloc.placed.time.as_nanos(),
            modify_time: alloc.modified.time.as_nanos(),
            waiting: waiting::of_alloc(alloc, group),
            unused: Default::default(),
            previous_allocation: None,
        }
    }

    fn to_whole(&self) -> WholeAllocation<WholeJob> {
        let alloc = &*self.alloc;
        let placement = &alloc.placement;
        let group = self.group();
        let network = resources::network(placement, group, self.node.as_ref().map(|node| node.address));
        let tasks = group.map_or(&[][..], |group| &group.tasks);
        let later_orders = [alloc.update.as_ref().map(|update| update.at), alloc.stop.as_ref().map(|stop| stop.at)];
        WholeAllocation {
            allocation: Allocation {
                previous_allocation: Some(OrEmpty(placement.replaces.as_ref().map(|replaced| replaced.previous))),
                ..self.to_stub(StubOptions { resources: true, task_states: true })
            },
            job: match (&self.job, self.revision()) {
                (Some((job, status)), Some(revision)) => AllocJob::Stored(whole_job(job, revision, *status)),
                _ => AllocJob::Collected(self.collected_job()),
            },
            resources: resources::flat_total(placement, tasks, network.clone()),
            shared_resources: resources::flat_shared(placement, network),
            task_resources: tasks.iter().map(|task| (task.name.clone(), resources::flat_task(task))).collect(),
            metrics: eval::placement_metrics(self.node.as_deref()),
            alloc_modify_index: later_orders.into_iter().flatten().fold(alloc.placed, Ord::max).index,
            network_status: Default::default(),
        }
    }

    fn collected_job(&self) -> CollectedJob {
        let placement = &self.alloc.placement;
        let tasks = self.alloc.tasks.iter().map(|task| CollectedTask { name: task.name.clone() }).collect();
        CollectedJob {
            id: placement.job.id().into(),
            name: placement.job.id().into(),
            namespace: placement.job.namespace().into(),
            kind: self.job_type(),
            version: self.alloc.version(),
            task_groups: [CollectedGroup { name: placement.group.clone(), tasks }],
        }
    }

    fn deployment_health(&self) -> Option<DeploymentHealth> {
        let alloc = &self.alloc;
        let health = alloc.health.filter(|health| health.version == alloc.version());
        let canary = alloc.is_canary()
            && self.deployment.as_ref().is_some_and(|deployment| awaits_promotion(deployment, &alloc.placement.group));
        (canary || health.is_some()).then(|| DeploymentHealth {
            healthy: health.map(|health| health.healthy),
            canary,
            timestamp: health.map(|health| health.at.time),
            modify_index: health.map_or(alloc.placed, |health| health.at).index,
        })
    }
}

impl Serialize for AllocView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.detail {
            AllocDetail::Stub(options) => self.to_stub(options).serialize(serializer),
            AllocDetail::Whole => {
                let whole = serde_json::to_value(self.to_whole()).map_err(S::Error::custom)?;
                orch_nomad::without_empty_fields(whole, &["JobVersion", "Waiting"]).serialize(serializer)
            }
        }
    }
}

/// The open eval that is waiting out the reschedule delay of this alloc's group.
fn delayed_reschedule_eval(cluster: &Cluster, alloc: &Alloc) -> Option<EvalId> {
    let is_delay = |waiting: &Waiting| {
        waiting.group == alloc.placement.group && matches!(waiting.reason, WaitReason::RescheduleDelay { .. })
    };
    let mut open_evals = cluster.open_evals(alloc.placement.incarnation);
    open_evals.find(|eval| eval.backlog().is_some_and(|backlog| backlog.iter().any(is_delay))).map(|eval| eval.id())
}

fn client_status(alloc: &Alloc) -> (ClientStatus, &'static str) {
    use ClientStatus::*;
    match alloc.state {
        AllocState::Live(_) if alloc.unreachable.is_some() => (Unknown, "Its node is down, and may come back"),
        AllocState::Live(Phase::Pending) => (Pending, "No task is running yet"),
        AllocState::Live(Phase::Running) => (Running, "Tasks are running"),
        AllocState::Ended(Outcome::Complete) => (Complete, "Its tasks ran to their end"),
        AllocState::Ended(Outcome::Stopped) => (Complete, "Its tasks were stopped"),
        AllocState::Ended(Outcome::Failed) => (Failed, "A task failed"),
        AllocState::Ended(Outcome::Lost) | AllocState::Lost(_) => (Lost, "Given up without its node's word"),
    }
}

fn desired_status(alloc: &Alloc) -> (DesiredStatus, String) {
    match (alloc.state, alloc.stop.as_ref().map(|stop| &stop.order.cause)) {
        (AllocState::Lost(cause), _) => (DesiredStatus::Stop, cause.to_string()),
        (_, Some(cause @ StopCause::Preempted)) => (DesiredStatus::Evict, cause.to_string()),
        (_, Some(cause)) => (DesiredStatus::Stop, cause.to_string()),
        (_, None) => (DesiredStatus::Run, String::new()),
    }
}

fn desired_transition(alloc: &Alloc) -> DesiredTransition {
    let cause = alloc.stop.as_ref().map(|stop| stop.order.cause);
    let is_moved = matches!(cause, Some(StopCause::Drained | StopCause::Rebalanced));
    DesiredTransition {
        migrate: (is_moved || alloc.stop_request.is_some()).then_some(true),
        no_shutdown_delay: alloc.stop_request.map(|request| request.skip_shutdown_delay),
        unused: Default::default(),
    }
}

fn reschedule_tracker(alloc: &Alloc) -> Option<RescheduleTracker> {
    let reschedules = alloc.placement.reschedules();
    let events = reschedules.iter().map(|reschedule| RescheduleEvent {
        reschedule_time: reschedule.at.as_nanos(),
        previous_alloc: reschedule.failed,
        previous_node: reschedule.node,
        delay: nanos(reschedule.delay),
    });
    (!reschedules.is_empty()).then(|| RescheduleTracker { events: events.collect(), last_reschedule: "ok" })
}

pub fn check_results(alloc: &Alloc) -> CheckResults {
    let mut results = CheckResults::default();
    for service in alloc.services() {
        for (position, check) in service.checks.iter().enumerate() {
            // The log gives a check no ID, so a stable one is derived from its alloc, its service and its position.
            let identity = serde_json::json!([alloc.id(), service.name, service.task, service.port, position]);
            let digest = Sha256::digest(identity.to_string());
            let result = CheckResult {
                id: digest[..16].iter().map(|byte| format!("{byte:02x}")).collect(),
                check: check.name.clone(),
                service: service.name.clone(),
                group: alloc.placement.name(),
                task: service.task.clone().unwrap_or_default(),
                mode: Name::new_static(if check.advisory { "readiness" } else { "healthiness" }),
                status: Name::new_static(match check.status {
                    CheckStatus::Pending => "pending",
                    CheckStatus::Passing => "success",
                    CheckStatus::Warning => "warning",
                    CheckStatus::Critical => "failure",
                }),
                output: check.output.clone(),
                timestamp: check.since.to_utc().timestamp(),
            };
            results.insert(result.id.clone(), result);
        }
    }
    results
}
