//! Nomad's events, made by folding orch's: each carries its object as that stood just after the record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use orch_model::{AllocId, DeploymentId, Entry, EvalId, Event, Index, JobKey, Name, NodeId, Subject};
use orch_state::cluster::JobStatus;
use orch_state::{Cluster, Projection, mentions};
use serde::Serialize;
use serde_json::{Value, json};

use super::alloc::{self, AllocView};
use super::deployment::DeploymentView;
use super::eval::EvalView;
use super::job::WholeJob;
use super::node::{self, NodeView};
use super::service::{Listings, ServiceView};
use crate::catalog::Listed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Topic {
    Job,
    Evaluation,
    Allocation,
    Node,
    Deployment,
    Service,
}

/// The events of one record.
pub struct Frame {
    pub index: Index,
    pub events: Vec<NomadEvent>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NomadEvent {
    pub topic: Topic,
    #[serde(rename = "Type")]
    kind: &'static str,
    key: String,
    /// Empty for what is in none.
    pub namespace: Name,
    /// What else it can be asked for by.
    filter_keys: Option<[String; 2]>,
    index: Index,
    #[serde(serialize_with = "Payload::serialize")]
    payload: Payload,
    /// Its JSON, made once for all subscribers, and only if one wants it. A long one is made for each.
    #[serde(skip)]
    text: OnceLock<Box<[u8]>>,
}

enum Payload {
    Job { job: WholeJob, deleted: bool },
    Evaluation(EvalView),
    Allocation(AllocView),
    Deployment(DeploymentView),
    Node(Box<NodeView>),
    Service(ServiceView),
}

impl Payload {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, object) = match self {
            Self::Job { job, .. } => ("Job", serde_json::to_value(job)),
            Self::Evaluation(eval) => ("Evaluation", serde_json::to_value(eval)),
            Self::Allocation(alloc) => ("Allocation", serde_json::to_value(alloc)),
            Self::Deployment(deployment) => ("Deployment", serde_json::to_value(deployment)),
            Self::Node(node) => ("Node", serde_json::to_value(node)),
            Self::Service(service) => ("Service", serde_json::to_value(service)),
        };
        let mut payload = json!({});
        payload[name] = object.map_err(serde::ser::Error::custom)?;
        match (self, &mut payload[name]) {
            (Self::Job { deleted: true, .. }, _) => payload["Deleted"] = true.into(),
            (Self::Allocation(_), Value::Object(alloc)) => drop(alloc.remove("Job")),
            _ => {}
        }
        payload.serialize(serializer)
    }
}

impl NomadEvent {
    pub fn has_key(&self, wanted: &str) -> bool {
        self.key == wanted || self.filter_keys.iter().flatten().any(|key| key == wanted)
    }

    pub fn write(&self, into: &mut Vec<u8>) -> serde_json::Result<()> {
        const KEPT_BYTES: usize = 8 * 1024;
        if let Some(text) = self.text.get() {
            into.extend_from_slice(text);
            return Ok(());
        }
        let start = into.len();
        serde_json::to_writer(&mut *into, self)?;
        if into.len() - start <= KEPT_BYTES {
            self.text.get_or_init(|| into[start..].into());
        }
        Ok(())
    }
}

/// Folds `entry` into `cluster`, and says what that did.
pub fn fold(cluster: &mut Cluster, entry: &Entry) -> Frame {
    let mut frame = Framer { index: entry.index, events: Vec::new(), told: BTreeSet::new() };
    let status = |cluster: &Cluster, key| cluster.job(key).map(|job| cluster.job_status(job));
    let mut statuses: BTreeMap<&JobKey, Option<JobStatus>> =
        entry.events().filter_map(Event::job).map(|key| (key, status(cluster, key))).collect();
    // Between a plan and its placements a job would read as dead, so its status is told with those.
    for event in entry.events() {
        if let Event::PlanCommitted(plan) = event
            && plan.placed > 0
        {
            statuses.remove(&plan.job);
        }
    }
    entry.events().for_each(|event| frame.before(cluster, event));
    let listings = Listings::before(cluster, entry);
    cluster.apply(entry);
    entry.events().for_each(|event| frame.after(cluster, entry, event));
    listings.changes(cluster).into_iter().for_each(|(kind, instance)| frame.service(kind, instance));

    // A job's status follows from its allocs and evals.
    let kind = if matches!(entry.subject, Subject::Report(_)) { "AllocationUpdated" } else { "PlanResult" };
    for (key, before) in statuses {
        if let Some(job) = cluster.job(key).filter(|job| job.latest.submitted.index != entry.index)
            && before != status(cluster, key)
        {
            frame.job(kind, key, WholeJob::new(job, &job.latest, cluster.job_status(job)), false);
        }
    }
    Frame { index: entry.index, events: frame.events }
}

struct Framer {
    index: Index,
    events: Vec<NomadEvent>,
    /// An object has one state at an index, so saying the same of it twice adds nothing.
    told: BTreeSet<(Topic, u128, &'static str)>,
}

impl Framer {
    /// What is about to be removed is shown as it last stood.
    fn before(&mut self, cluster: &Cluster, event: &Event) {
        match event {
            Event::JobCollected { job: key, incarnation } => {
                if let Some(job) = cluster.incarnation(*incarnation).filter(|job| !job.is_purged()) {
                    self.job("JobDeregistered", key, WholeJob::new(job, &job.latest, cluster.job_status(job)), true);
                }
            }
            Event::NodeCollected { node } => self.node(cluster, "NodeDeregistration", *node),
            _ => {}
        }
    }

    fn after(&mut self, cluster: &Cluster, entry: &Entry, event: &Event) {
        match event {
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                if let Some(job) = cluster.incarnation(definition.incarnation)
                    && let Some(revision) = job.revision(definition.version)
                {
                    let purged = matches!(event, Event::JobDeregistered { purge: true, .. });
                    self.job(event.kind(), job.key(), WholeJob::new(job, revision, cluster.job_status(job)), purged);
                }
            }
            Event::NodeRegistered { node, .. } | Event::NodeSynced { node, .. } | Event::NodeMarkedDown { node } => {
                self.node(cluster, "NodeRegistration", *node);
            }
            Event::NodeEligibilitySet { node, .. } => self.node(cluster, "NodeEligibility", *node),
            Event::NodeDrainSet { node, .. } | Event::NodeDrained { node, .. } => {
                self.node(cluster, "NodeDrain", *node)
            }
            Event::DeploymentStarted(it) | Event::DeploymentProgressed(it) | Event::DeploymentEnded(it) => {
                self.deployment(cluster, "DeploymentStatusUpdate", it.deployment);
            }
            Event::DeploymentPauseSet { deployment, .. } | Event::DeploymentFailRequested { deployment, .. } => {
                self.deployment(cluster, "DeploymentStatusUpdate", *deployment);
            }
            Event::DeploymentPromoted { deployment, .. } => {
                self.deployment(cluster, "DeploymentPromotion", *deployment)
            }
            // An acknowledgement changes nothing that Nomad has a field for.
            Event::AllocAcked { .. } => {}
            _ => {
                let kind = match entry.subject {
                    Subject::Intent => "AllocationUpdateDesiredStatus",
                    Subject::Plan | Subject::Assign(_) => "PlanResult",
                    _ => "AllocationUpdated",
                };
                event.alloc().into_iter().for_each(|alloc| self.alloc(cluster, kind, alloc));
                mentions::evals(event).iter().for_each(|&eval| self.eval(cluster, eval));
            }
        }
    }

    fn job(&mut self, kind: &'static str, key: &JobKey, job: WholeJob, deleted: bool) {
        self.add(Topic::Job, kind, key.id().to_owned(), Some(key), Payload::Job { job, deleted });
    }

    fn eval(&mut self, cluster: &Cluster, id: EvalId) {
        let kind = "EvaluationUpdated";
        if let Some(eval) = cluster.eval(id).filter(|_| self.told.insert((Topic::Evaluation, id.as_u128(), kind))) {
            let payload = Payload::Evaluation(EvalView::new(cluster, eval));
            self.add(Topic::Evaluation, kind, id.to_string(), Some(&eval.evaluation.job), payload);
        }
    }

    /// The fold ignores what is said of an alloc after its end, and so does this.
    fn alloc(&mut self, cluster: &Cluster, kind: &'static str, id: AllocId) {
        if let Some(alloc) = cluster.alloc(id).filter(|alloc| alloc.modified.index == self.index)
            && self.told.insert((Topic::Allocation, id.as_u128(), kind))
        {
            let payload = Payload::Allocation(AllocView::new(cluster, alloc, alloc::Detail::Whole));
            self.add(Topic::Allocation, kind, id.to_string(), Some(&alloc.placement.job), payload);
        }
    }

    fn deployment(&mut self, cluster: &Cluster, kind: &'static str, id: DeploymentId) {
        if let Some(it) = cluster.deployment(id).filter(|_| self.told.insert((Topic::Deployment, id.as_u128(), kind))) {
            let payload = Payload::Deployment(DeploymentView::new(cluster, it));
            self.add(Topic::Deployment, kind, id.to_string(), Some(&it.state.job), payload);
        }
    }

    fn node(&mut self, cluster: &Cluster, kind: &'static str, id: NodeId) {
        if let Some(node) = cluster.node(id).filter(|_| self.told.insert((Topic::Node, id.as_u128(), kind))) {
            self.add(
                Topic::Node,
                kind,
                id.to_string(),
                None,
                Payload::Node(Box::new(NodeView::new(node, node::Detail::Whole))),
            );
        }
    }

    fn service(&mut self, kind: &'static str, instance: Listed) {
        let job = instance.job().clone();
        self.add(Topic::Service, kind, instance.id(), Some(&job), Payload::Service(ServiceView(instance)));
    }

    fn add(&mut self, topic: Topic, kind: &'static str, key: String, job: Option<&JobKey>, payload: Payload) {
        let namespace = job.map(JobKey::namespace).unwrap_or_default().into();
        let second = match &payload {
            Payload::Allocation(alloc) => alloc.deployment().map(|id| id.to_string()).unwrap_or_default(),
            Payload::Service(ServiceView(instance)) => instance.name().to_string(),
            _ => String::new(),
        };
        let filter_keys = job.filter(|_| topic != Topic::Job).map(|job| [job.id().to_owned(), second]);
        let (index, text) = (self.index, OnceLock::new());
        self.events.push(NomadEvent { topic, kind, key, namespace, filter_keys, index, payload, text });
    }
}
