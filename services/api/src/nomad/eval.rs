//! Evals, with what their plans could not place.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use orch_model::eval::{Obstacle, Shortfall, Trigger, WaitReason, Waiting};
use orch_model::job::{JobKind, UnmetReason};
use orch_model::node::NodeInfo;
use orch_model::{DeploymentId, EvalId, Index, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Eval, Job};
use serde::{Serialize, Serializer};

use super::OrEmpty;
use super::blanks::{Blanks, null_if_empty, without_empty};
use super::waiting::{self, GroupWait};
use crate::filter::{Filter, FilterError};

/// How far a chain of follow-ups is walked, each way.
const RELATED: usize = 50;

pub struct EvalView {
    eval: Arc<Eval>,
    job: Option<Arc<Job>>,
    /// Whether what its plan left waiting is waiting still.
    follow_up_open: bool,
    related: Vec<Self>,
}

impl EvalView {
    pub fn new(cluster: &Cluster, eval: &Arc<Eval>) -> Self {
        Self {
            eval: Arc::clone(eval),
            job: cluster.incarnation(eval.evaluation.incarnation).cloned(),
            follow_up_open: follow_up(eval).and_then(|id| cluster.eval(id)).is_some_and(|next| next.answer.is_none()),
            related: Vec::new(),
        }
    }

    pub fn with_related(self, cluster: &Cluster) -> Self {
        let chain = |link: fn(&Eval) -> Option<EvalId>| {
            successors(Some(&self.eval), move |eval| cluster.eval(link(eval)?)).skip(1).take(RELATED)
        };
        let related = chain(previous).chain(chain(follow_up)).map(|eval| Self::new(cluster, eval)).collect();
        Self { related, ..self }
    }
}

fn previous(eval: &Eval) -> Option<EvalId> {
    if let Trigger::FollowUp { previous, .. } = eval.evaluation.trigger { Some(previous) } else { None }
}

fn follow_up(eval: &Eval) -> Option<EvalId> {
    eval.answer.as_ref()?.plan.follow_up
}

fn lacks_room(waiting: &[Waiting]) -> bool {
    waiting.iter().any(|it| matches!(it.reason, WaitReason::NoRoom(_)))
}

fn hindrances(waiting: &[Waiting]) -> impl Iterator<Item = UnmetReason> {
    waiting
        .iter()
        .filter_map(|it| if let WaitReason::Dependency(_, hindrance) = it.reason { Some(hindrance) } else { None })
}

/// Whether it takes more than time.
fn is_blocked(waiting: &[Waiting]) -> bool {
    lacks_room(waiting) || hindrances(waiting).any(|hindrance| hindrance != UnmetReason::Pending)
}

fn delayed_until(waiting: &[Waiting]) -> Option<Timestamp> {
    let until = |it: &Waiting| if let WaitReason::RescheduleDelay { until } = it.reason { Some(until) } else { None };
    waiting.iter().filter_map(until).min()
}

pub fn status(eval: &Eval) -> &'static str {
    match eval.answer {
        Some(_) => "complete",
        None if eval.backlog().is_some_and(is_blocked) => "blocked",
        None => "pending",
    }
}

fn triggered_by(trigger: &Trigger) -> &'static str {
    match trigger {
        Trigger::JobRegistered | Trigger::Requested { .. } => "job-register",
        Trigger::JobDeregistered => "job-deregister",
        Trigger::AllocStopRequested => "alloc-stop",
        Trigger::AllocEnded => "alloc-failure",
        Trigger::NodeChanged => "node-update",
        Trigger::NodeDrain => "node-drain",
        Trigger::Deployment => "deployment-watcher",
        Trigger::Preemption => "preemption",
        Trigger::Launched => "periodic-job",
        Trigger::DependencyChanged => "dependency",
        Trigger::OrphanDetected => "orphan-detected",
        Trigger::FollowUp { waiting, .. } if hindrances(waiting).next().is_some() => "dependency",
        Trigger::FollowUp { waiting, .. } if !lacks_room(waiting) && delayed_until(waiting).is_some() => {
            "alloc-failure"
        }
        Trigger::FollowUp { .. } => "queued-allocs",
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Evaluation<'a> {
    #[serde(rename = "ID")]
    id: EvalId,
    namespace: &'a str,
    #[serde(rename = "JobID")]
    job_id: &'a str,
    job_modify_index: Index,
    priority: u8,
    #[serde(rename = "Type")]
    kind: OrEmpty<JobKind>,
    triggered_by: &'static str,
    status: &'static str,
    status_description: String,
    #[serde(rename = "DeploymentID")]
    deployment_id: OrEmpty<DeploymentId>,
    #[serde(rename = "NodeID")]
    node_id: &'static str,
    previous_eval: OrEmpty<EvalId>,
    next_eval: OrEmpty<EvalId>,
    blocked_eval: OrEmpty<EvalId>,
    wait_until: Option<Timestamp>,
    #[serde(rename = "FailedTGAllocs")]
    failed: Option<BTreeMap<&'a str, Metrics>>,
    queued_allocations: BTreeMap<&'a str, u64>,
    /// These keep their empty fields, as Nomad's stubs do.
    related_evals: Vec<Self>,
    create_index: Index,
    modify_index: Index,
    create_time: i64,
    modify_time: i64,
    waiting: Vec<GroupWait>,
}

impl Serialize for EvalView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        without_empty(&self.shape(), &["Waiting"], serializer)
    }
}

impl EvalView {
    pub fn passes(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts(&row.shape())
    }

    /// It has every field, also those that are empty.
    fn shape(&self) -> Evaluation<'_> {
        let (eval, spec) = (&*self.eval, self.job.as_ref().map(|job| job.spec()));
        let backlog = eval.backlog().unwrap_or_default();
        let left = eval.answer.as_ref().map_or(backlog, |answer| &answer.plan.waiting);
        let mut queued: BTreeMap<_, _> = spec.iter().flat_map(|it| &it.groups).map(|it| (&*it.name, 0)).collect();
        let mut failed = BTreeMap::new();
        for Waiting { group, count, reason } in left.iter().filter(|it| it.count > 0) {
            *queued.entry(group.as_str()).or_default() += u64::from(*count);
            if let WaitReason::NoRoom(shortfall) = reason {
                let pool = spec.map(|spec| spec.node_pool.clone()).unwrap_or_default();
                failed.insert(group.as_str(), Metrics::of_failure(shortfall, *count, pool));
            }
        }
        let revisions = self.job.iter().flat_map(|job| job.revisions()).map(|revision| revision.submitted.index);
        Evaluation {
            id: eval.id(),
            namespace: eval.evaluation.job.namespace(),
            job_id: eval.evaluation.job.id(),
            job_modify_index: revisions.filter(|&index| index <= eval.created.index).max().unwrap_or_default(),
            priority: spec.map_or(0, |spec| spec.priority),
            kind: OrEmpty(spec.map(|spec| spec.kind)),
            triggered_by: triggered_by(&eval.evaluation.trigger),
            status: status(eval),
            status_description: previous(eval).map(|_| eval.evaluation.trigger.to_string()).unwrap_or_default(),
            deployment_id: OrEmpty(eval.answer.as_ref().and_then(|answer| answer.plan.deployment)),
            node_id: "",
            previous_eval: OrEmpty(previous(eval)),
            next_eval: OrEmpty(follow_up(eval).filter(|_| !is_blocked(left))),
            blocked_eval: OrEmpty(follow_up(eval).filter(|_| is_blocked(left))),
            wait_until: delayed_until(backlog),
            failed: (!failed.is_empty()).then_some(failed),
            queued_allocations: queued,
            related_evals: self.related.iter().map(Self::shape).collect(),
            create_index: eval.created.index,
            modify_index: eval.modified().index,
            create_time: eval.created.time.as_nanos(),
            modify_time: eval.modified().time.as_nanos(),
            waiting: match eval.answer {
                None => waiting::of_eval(eval),
                Some(_) if self.follow_up_open => waiting::of_backlog(left),
                Some(_) => Vec::new(),
            },
        }
    }
}

/// What the scheduler found when it looked for a node.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Metrics {
    nodes_evaluated: u32,
    nodes_in_pool: u32,
    nodes_filtered: u32,
    nodes_exhausted: u32,
    #[serde(serialize_with = "null_if_empty")]
    constraint_filtered: BTreeMap<String, u32>,
    #[serde(serialize_with = "null_if_empty")]
    dimension_exhausted: BTreeMap<String, u32>,
    /// How many more copies failed in the same way.
    coalesced_failures: u32,
    node_pool: Name,
    #[serde(flatten)]
    blanks: Blanks,
}

impl Metrics {
    /// The log names only the node that was chosen.
    pub fn of_placement(node: Option<&NodeInfo>) -> Self {
        Self::among(1, node.map(|node| node.pool.clone()).unwrap_or_default())
    }

    fn among(nodes: u32, node_pool: Name) -> Self {
        let null = &[
            "ClassExhausted",
            "ClassFiltered",
            "NodesAvailable",
            "QuotaExhausted",
            "ResourcesExhausted",
            "ScoreMetaData",
            "Scores",
        ];
        let blanks = Blanks { null, zero: &["AllocationTime"], ..Blanks::default() };
        Self { nodes_evaluated: nodes, nodes_in_pool: nodes, node_pool, blanks, ..Self::default() }
    }

    pub fn of_failure(shortfall: &Shortfall, count: u32, pool: Name) -> Self {
        let (nodes, coalesced_failures) = (shortfall.nodes, count.saturating_sub(1));
        let mut it = Self { coalesced_failures, ..Self::among(nodes, pool) };
        for &(ref obstacle, ruled_out) in &shortfall.obstacles {
            let name = match obstacle {
                Obstacle::Datacenter => "datacenter".to_owned(),
                Obstacle::Ineligible => "eligibility".to_owned(),
                Obstacle::Pool => "node pool".to_owned(),
                Obstacle::Driver(_) => "missing drivers".to_owned(),
                Obstacle::Volume(_) | Obstacle::Privilege(_) | Obstacle::Network(_) | Obstacle::HostNetwork(_) => {
                    obstacle.to_string()
                }
                Obstacle::Outdated(_) => obstacle.to_string(),
                Obstacle::Constraint(constraint) => constraint.clone(),
                Obstacle::Cpu => "cpu".to_owned(),
                Obstacle::Cores => "cores".to_owned(),
                Obstacle::Memory => "memory".to_owned(),
                Obstacle::Disk => "disk".to_owned(),
                Obstacle::PortTaken(port) => format!("network: reserved port collision {port}"),
                Obstacle::DynamicPorts => "network: dynamic port selection failed".to_owned(),
            };
            let (total, by_name) = match obstacle.is_exhaustion() {
                true => (&mut it.nodes_exhausted, &mut it.dimension_exhausted),
                false => (&mut it.nodes_filtered, &mut it.constraint_filtered),
            };
            *total += ruled_out;
            *by_name.entry(name).or_default() += ruled_out;
        }
        if let Some((_, elsewhere)) = shortfall.obstacles.iter().find(|(obstacle, _)| *obstacle == Obstacle::Pool) {
            it.nodes_in_pool = nodes.saturating_sub(*elsewhere);
        }
        it
    }
}
