//! Derives the events of Nomad's stream from orch's records. Each event carries its object as it was just after the
//! record, so the events are made while folding.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use orch_model::{AllocId, DeploymentId, Entry, EvalId, Event, Index, JobKey, NodeId, Subject};
use orch_nomad::event::{StreamEvent, Topic};
use orch_state::cluster::{Job, JobStatus, Revision};
use orch_state::{Cluster, Projection, mentions};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, to_value};

use super::alloc::{AllocDetail, AllocView};
use super::deployment::DeploymentView;
use super::eval::EvalView;
use super::job::{WholeJob, whole_job};
use super::node::{NodeDetail, NodeView};
use super::service::{CatalogSnapshot, ServiceView};
use crate::catalog::ServiceInstance;

/// An event whose JSON is larger than this is encoded again for each subscriber, to bound the memory of the cache.
const MAX_CACHED_JSON_BYTES: usize = 8 * 1024;

/// The events of one record, which the stream sends as one line.
pub struct Frame {
    pub index: Index,
    pub events: Vec<SharedEvent>,
}

/// An event that all subscribers share.
pub struct SharedEvent {
    event: StreamEvent<Payload>,
    /// Filled in by the first subscriber that sends the event.
    cached_json: OnceLock<Box<[u8]>>,
}

impl SharedEvent {
    pub fn topic(&self) -> Topic {
        self.event.topic
    }

    /// Empty for an object that is in no namespace.
    pub fn namespace(&self) -> &str {
        &self.event.namespace
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.event.key == key || self.event.filter_keys.iter().flatten().any(|filter_key| filter_key == key)
    }

    pub fn write_json(&self, buffer: &mut Vec<u8>) -> serde_json::Result<()> {
        if let Some(json) = self.cached_json.get() {
            buffer.extend_from_slice(json);
            return Ok(());
        }
        let start = buffer.len();
        serde_json::to_writer(&mut *buffer, &self.event)?;
        if buffer.len() - start <= MAX_CACHED_JSON_BYTES {
            self.cached_json.get_or_init(|| buffer[start..].into());
        }
        Ok(())
    }
}

enum Payload {
    Job { job: WholeJob, is_deleted: bool },
    Evaluation(EvalView),
    Allocation(AllocView),
    Deployment(DeploymentView),
    Node(Box<NodeView>),
    Service(ServiceView),
}

impl Payload {
    fn of_job(cluster: &Cluster, job: &Job, revision: &Revision, is_deleted: bool) -> Self {
        Self::Job { job: whole_job(job, revision, cluster.job_status(job)), is_deleted }
    }

    fn topic(&self) -> Topic {
        match self {
            Self::Job { .. } => Topic::Job,
            Self::Evaluation(_) => Topic::Evaluation,
            Self::Allocation(_) => Topic::Allocation,
            Self::Deployment(_) => Topic::Deployment,
            Self::Node(_) => Topic::Node,
            Self::Service(_) => Topic::Service,
        }
    }

    fn to_json(&self) -> serde_json::Result<Value> {
        let (key, mut object) = match self {
            Self::Job { job, .. } => ("Job", to_value(job)?),
            Self::Evaluation(eval) => ("Evaluation", to_value(eval)?),
            Self::Allocation(alloc) => ("Allocation", to_value(alloc)?),
            Self::Deployment(deployment) => ("Deployment", to_value(deployment)?),
            Self::Node(node) => ("Node", to_value(node)?),
            Self::Service(service) => ("Service", to_value(service)?),
        };
        // Nomad's stream sends an alloc without its job.
        if let (Self::Allocation(_), Value::Object(alloc)) = (self, &mut object) {
            alloc.remove("Job");
        }
        let mut payload = Map::from_iter([(key.to_owned(), object)]);
        if let Self::Job { is_deleted: true, .. } = self {
            payload.insert("Deleted".to_owned(), true.into());
        }
        Ok(payload.into())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().map_err(S::Error::custom)?.serialize(serializer)
    }
}

/// Folds `entry` into `cluster`, and returns the events that describe the change.
pub fn fold(cluster: &mut Cluster, entry: &Entry) -> Frame {
    let mut builder = FrameBuilder { index: entry.index, events: Vec::new(), added: BTreeSet::new() };
    let statuses_before = job_statuses(cluster, entry);
    let catalog_before = CatalogSnapshot::before(cluster, entry);
    for event in entry.events() {
        builder.add_removed_objects(cluster, event);
    }

    cluster.apply(entry);

    for event in entry.events() {
        builder.add_changed_objects(cluster, entry, event);
    }
    for (kind, instance) in catalog_before.changes(cluster) {
        builder.add_service(kind, instance);
    }
    // A job's status follows from its allocs and evals, so it can change without an event about the job itself.
    let kind = if matches!(entry.subject, Subject::Report(_)) { "AllocationUpdated" } else { "PlanResult" };
    for (key, status_before) in statuses_before {
        if let Some(job) = cluster.job(key)
            && job.latest.submitted.index != entry.index
            && status_before != Some(cluster.job_status(job))
        {
            builder.add_job(kind, key, Payload::of_job(cluster, job, &job.latest, false));
        }
    }
    Frame { index: entry.index, events: builder.events }
}

/// The current status of each job whose status is to be compared after `entry` is folded.
fn job_statuses<'a>(cluster: &Cluster, entry: &'a Entry) -> BTreeMap<&'a JobKey, Option<JobStatus>> {
    let jobs = entry.events().filter_map(Event::job);
    let mut statuses: BTreeMap<_, _> =
        jobs.map(|key| (key, cluster.job(key).map(|job| cluster.job_status(job)))).collect();
    // The allocs that a plan places are in later records. Until those are folded, the job has neither an open eval nor
    // an alloc, and would show as dead. So its status is not compared after such a plan.
    for event in entry.events() {
        if let Event::PlanCommitted(plan) = event
            && plan.placed > 0
        {
            statuses.remove(&plan.job);
        }
    }
    statuses
}

struct FrameBuilder {
    index: Index,
    events: Vec<SharedEvent>,
    /// The topic, object ID and type of the events so far. An object has one state per record, so repeats are dropped.
    added: BTreeSet<(Topic, u128, &'static str)>,
}

impl FrameBuilder {
    /// Runs before the fold, so that an object that `event` removes is shown in its last state.
    fn add_removed_objects(&mut self, cluster: &Cluster, event: &Event) {
        match event {
            Event::JobCollected { job: key, incarnation } => {
                if let Some(job) = cluster.incarnation(*incarnation).filter(|job| !job.is_purged()) {
                    self.add_job("JobDeregistered", key, Payload::of_job(cluster, job, &job.latest, true));
                }
            }
            Event::NodeCollected { node } => self.add_node(cluster, "NodeDeregistration", *node),
            _ => {}
        }
    }

    fn add_changed_objects(&mut self, cluster: &Cluster, entry: &Entry, event: &Event) {
        match event {
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                if let Some(job) = cluster.incarnation(definition.incarnation)
                    && let Some(revision) = job.revision(definition.version)
                {
                    let is_purged = matches!(event, Event::JobDeregistered { purge: true, .. });
                    self.add_job(event.kind(), job.key(), Payload::of_job(cluster, job, revision, is_purged));
                }
            }
            Event::NodeRegistered { node, .. } | Event::NodeSynced { node, .. } | Event::NodeMarkedDown { node } => {
                self.add_node(cluster, "NodeRegistration", *node);
            }
            Event::NodeEligibilitySet { node, .. } => self.add_node(cluster, "NodeEligibility", *node),
            Event::NodeDrainSet { node, .. } | Event::NodeDrained { node, .. } => {
                self.add_node(cluster, "NodeDrain", *node);
            }
            Event::DeploymentStarted(state) | Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                self.add_deployment(cluster, "DeploymentStatusUpdate", state.deployment);
            }
            Event::DeploymentPauseSet { deployment, .. } | Event::DeploymentFailRequested { deployment, .. } => {
                self.add_deployment(cluster, "DeploymentStatusUpdate", *deployment);
            }
            Event::DeploymentPromoted { deployment, .. } => {
                self.add_deployment(cluster, "DeploymentPromotion", *deployment);
            }
            // An acknowledgement changes nothing that Nomad has a field for.
            Event::AllocAcked { .. } => {}
            _ => {
                let kind = match entry.subject {
                    Subject::Intent => "AllocationUpdateDesiredStatus",
                    Subject::Plan | Subject::Assign(_) => "PlanResult",
                    _ => "AllocationUpdated",
                };
                if let Some(alloc) = event.alloc() {
                    self.add_alloc(cluster, kind, alloc);
                }
                for &eval in mentions::evals(event) {
                    self.add_eval(cluster, eval);
                }
            }
        }
    }

    fn add_job(&mut self, kind: &'static str, key: &JobKey, payload: Payload) {
        self.push(kind, key.id().to_owned(), Some(key), payload);
    }

    fn add_eval(&mut self, cluster: &Cluster, id: EvalId) {
        let kind = "EvaluationUpdated";
        if let Some(eval) = cluster.eval(id)
            && self.added.insert((Topic::Evaluation, id.as_u128(), kind))
        {
            let payload = Payload::Evaluation(EvalView::new(cluster, eval));
            self.push(kind, id.to_string(), Some(&eval.evaluation.job), payload);
        }
    }

    /// Adds an event only if this record modified the alloc. A late report about an alloc that has ended does not.
    fn add_alloc(&mut self, cluster: &Cluster, kind: &'static str, id: AllocId) {
        if let Some(alloc) = cluster.alloc(id)
            && alloc.modified.index == self.index
            && self.added.insert((Topic::Allocation, id.as_u128(), kind))
        {
            let payload = Payload::Allocation(AllocView::new(cluster, alloc, AllocDetail::Whole));
            self.push(kind, id.to_string(), Some(&alloc.placement.job), payload);
        }
    }

    fn add_deployment(&mut self, cluster: &Cluster, kind: &'static str, id: DeploymentId) {
        if let Some(deployment) = cluster.deployment(id)
            && self.added.insert((Topic::Deployment, id.as_u128(), kind))
        {
            let payload = Payload::Deployment(DeploymentView::new(cluster, deployment));
            self.push(kind, id.to_string(), Some(&deployment.state.job), payload);
        }
    }

    fn add_node(&mut self, cluster: &Cluster, kind: &'static str, id: NodeId) {
        if let Some(node) = cluster.node(id)
            && self.added.insert((Topic::Node, id.as_u128(), kind))
        {
            self.push(kind, id.to_string(), None, Payload::Node(Box::new(NodeView::new(node, NodeDetail::Whole))));
        }
    }

    fn add_service(&mut self, kind: &'static str, instance: ServiceInstance) {
        let job = instance.job().clone();
        self.push(kind, instance.id(), Some(&job), Payload::Service(ServiceView(instance)));
    }

    /// `job` is the job that the object belongs to, if any.
    fn push(&mut self, kind: &'static str, key: String, job: Option<&JobKey>, payload: Payload) {
        let topic = payload.topic();
        let second_filter_key = match &payload {
            Payload::Allocation(alloc) => alloc.deployment_id().map(|id| id.to_string()).unwrap_or_default(),
            Payload::Service(ServiceView(instance)) => instance.name().to_string(),
            _ => String::new(),
        };
        let filter_keys = match job {
            Some(job) if topic != Topic::Job => Some([job.id().to_owned(), second_filter_key]),
            _ => None,
        };
        let namespace = job.map(JobKey::namespace).unwrap_or_default().into();
        let event = StreamEvent { topic, kind, key, namespace, filter_keys, index: self.index, payload };
        self.events.push(SharedEvent { event, cached_json: OnceLock::new() });
    }
}
