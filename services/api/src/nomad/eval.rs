//! Converts evals, with what their plans could not place.
//!
//! An eval is open until a plan completes it, and that plan is its `answer`. If the plan leaves work waiting, it
//! creates a follow-up eval, whose backlog is that work.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use orch_model::eval::{Obstacle, Shortfall, Trigger, WaitReason, Waiting};
use orch_model::job::UnmetReason;
use orch_model::node::NodeInfo;
use orch_model::{EvalId, Name, Timestamp};
use orch_nomad::eval::{EvalStatus, Evaluation, PlacementMetrics};
use orch_nomad::{NullIfEmpty, OrEmpty};
use orch_state::Cluster;
use orch_state::cluster::{Eval, Job};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};

use super::waiting;
use crate::filter::{Filter, FilterError};

/// How many evals of a chain of follow-ups are listed, in each direction.
const MAX_RELATED: usize = 50;

/// An eval and the related rows, taken under the state's lock and converted to JSON when this is serialised.
pub struct EvalView {
    eval: Arc<Eval>,
    job: Option<Arc<Job>>,
    /// Whether the allocs that the eval's plan left waiting are still waiting.
    has_open_follow_up: bool,
    related: Vec<Self>,
}

impl EvalView {
    pub fn new(cluster: &Cluster, eval: &Arc<Eval>) -> Self {
        let follow_up = follow_up(eval).and_then(|id| cluster.eval(id));
        Self {
            eval: Arc::clone(eval),
            job: cluster.incarnation(eval.evaluation.incarnation).cloned(),
            has_open_follow_up: follow_up.is_some_and(|follow_up| follow_up.answer.is_none()),
            related: Vec::new(),
        }
    }

    pub fn with_related(self, cluster: &Cluster) -> Self {
        let walk = |next: fn(&Eval) -> Option<EvalId>| {
            successors(Some(&self.eval), move |eval| cluster.eval(next(eval)?)).skip(1).take(MAX_RELATED)
        };
        let related = walk(previous).chain(walk(follow_up)).map(|eval| Self::new(cluster, eval)).collect();
        Self { related, ..self }
    }

    /// A filter can also test the empty fields, which a reply leaves out.
    pub fn matches(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts(&row.to_api())
    }

    fn to_api(&self) -> Evaluation {
        let eval = &*self.eval;
        let spec = self.job.as_ref().map(|job| job.spec());
        let backlog = eval.backlog().unwrap_or_default();
        // A completed eval shows what its plan left waiting, and an open one what it was created to wait for.
        let unplaced = eval.answer.as_ref().map_or(backlog, |answer| &answer.plan.waiting);

        let groups = spec.map_or(&[][..], |spec| &spec.groups);
        let mut queued_allocations: BTreeMap<_, _> = groups.iter().map(|group| (group.name.clone(), 0)).collect();
        let mut failed_groups = NullIfEmpty(BTreeMap::new());
        for Waiting { group, count, reason } in unplaced.iter().filter(|waiting| waiting.count > 0) {
            *queued_allocations.entry(group.clone()).or_default() += u64::from(*count);
            if let WaitReason::NoRoom(shortfall) = reason {
                let pool = spec.map(|spec| spec.node_pool.clone()).unwrap_or_default();
                failed_groups.insert(group.clone(), failure_metrics(shortfall, *count, pool));
            }
        }
        let submit_indexes = self.job.iter().flat_map(|job| job.revisions()).map(|revision| revision.submitted.index);
        let is_follow_up_blocked = is_blocked(unplaced);
        Evaluation {
            id: eval.id(),
            namespace: eval.evaluation.job.namespace().into(),
            job_id: eval.evaluation.job.id().into(),
            job_modify_index: submit_indexes.filter(|&index| index <= eval.created.index).max().unwrap_or_default(),
            priority: spec.map_or(0, |spec| spec.priority),
            kind: OrEmpty(spec.map(|spec| spec.kind)),
            triggered_by: Name::new_static(triggered_by(&eval.evaluation.trigger)),
            status: api_status(eval),
            status_description: previous(eval).map(|_| eval.evaluation.trigger.to_string()).unwrap_or_default(),
            deployment_id: OrEmpty(eval.answer.as_ref().and_then(|answer| answer.plan.deployment)),
            node_id: "",
            previous_eval: OrEmpty(previous(eval)),
            next_eval: OrEmpty(if is_follow_up_blocked { None } else { follow_up(eval) }),
            blocked_eval: OrEmpty(if is_follow_up_blocked { follow_up(eval) } else { None }),
            wait_until: earliest_reschedule(backlog),
            failed_groups,
            queued_allocations,
            related_evals: self.related.iter().map(Self::to_api).collect(),
            create_index: eval.created.index,
            modify_index: eval.modified().index,
            create_time: eval.created.time.as_nanos(),
            modify_time: eval.modified().time.as_nanos(),
            waiting: match eval.answer {
                None => waiting::of_eval(eval),
                Some(_) if self.has_open_follow_up => waiting::of_backlog(unplaced),
                Some(_) => Vec::new(),
            },
        }
    }
}

impl Serialize for EvalView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let eval = serde_json::to_value(self.to_api()).map_err(S::Error::custom)?;
        orch_nomad::without_empty_fields(eval, &["Waiting"]).serialize(serializer)
    }
}

fn previous(eval: &Eval) -> Option<EvalId> {
    if let Trigger::FollowUp { previous, .. } = eval.evaluation.trigger { Some(previous) } else { None }
}

fn follow_up(eval: &Eval) -> Option<EvalId> {
    eval.answer.as_ref()?.plan.follow_up
}

fn lacks_capacity(backlog: &[Waiting]) -> bool {
    backlog.iter().any(|waiting| matches!(waiting.reason, WaitReason::NoRoom(_)))
}

fn unmet_dependencies(backlog: &[Waiting]) -> impl Iterator<Item = UnmetReason> {
    backlog.iter().filter_map(|waiting| match waiting.reason {
        WaitReason::Dependency(_, reason) => Some(reason),
        _ => None,
    })
}

/// Whether the backlog needs more capacity or an operator's action. A dependency that is `Pending` needs only time.
fn is_blocked(backlog: &[Waiting]) -> bool {
    lacks_capacity(backlog) || unmet_dependencies(backlog).any(|reason| reason != UnmetReason::Pending)
}

fn earliest_reschedule(backlog: &[Waiting]) -> Option<Timestamp> {
    let delay_end = |waiting: &Waiting| match waiting.reason {
        WaitReason::RescheduleDelay { until } => Some(until),
        _ => None,
    };
    backlog.iter().filter_map(delay_end).min()
}

fn api_status(eval: &Eval) -> EvalStatus {
    match eval.answer {
        Some(_) => EvalStatus::Complete,
        None if eval.backlog().is_some_and(is_blocked) => EvalStatus::Blocked,
        None => EvalStatus::Pending,
    }
}

/// The eval's status, as the API spells it.
pub fn status(eval: &Eval) -> &'static str {
    api_status(eval).into()
}

/// Nomad's name for the cause of an eval.
fn triggered_by(trigger: &Trigger) -> &'static str {
    match trigger {
        Trigger::JobRegistered | Trigger::Requested { .. } => "job-register",
        Trigger::JobDeregistered => "job-deregister",
        Trigger::AllocStopRequested => "alloc-stop",
        Trigger::AllocEnded => "alloc-failure",
        Trigger::NodeChanged => "node-update",
        Trigger::NodeDrain => "node-drain",
        Trigger::Rebalance => "rebalance",
        Trigger::Deployment => "deployment-watcher",
        Trigger::Preemption => "preemption",
        Trigger::Launched => "periodic-job",
        Trigger::DependencyChanged => "dependency",
        Trigger::OrphanDetected => "orphan-detected",
        Trigger::FollowUp { waiting, .. } if unmet_dependencies(waiting).next().is_some() => "dependency",
        Trigger::FollowUp { waiting, .. } if !lacks_capacity(waiting) && earliest_reschedule(waiting).is_some() => {
            "alloc-failure"
        }
        Trigger::FollowUp { .. } => "queued-allocs",
    }
}

/// The log records only the node that was chosen, so a successful placement shows as one node evaluated.
pub(super) fn placement_metrics(node: Option<&NodeInfo>) -> PlacementMetrics {
    let node_pool = node.map(|node| node.pool.clone()).unwrap_or_default();
    PlacementMetrics { nodes_evaluated: 1, nodes_in_pool: 1, node_pool, ..PlacementMetrics::default() }
}

/// Explains why `count` allocs found no node.
pub(super) fn failure_metrics(shortfall: &Shortfall, count: u32, node_pool: Name) -> PlacementMetrics {
    let mut metrics = PlacementMetrics {
        nodes_evaluated: shortfall.nodes,
        nodes_in_pool: shortfall.nodes,
        coalesced_failures: count.saturating_sub(1),
        node_pool,
        ..PlacementMetrics::default()
    };
    for &(ref obstacle, nodes_ruled_out) in &shortfall.obstacles {
        let (total, by_label) = match obstacle.is_exhaustion() {
            true => (&mut metrics.nodes_exhausted, &mut metrics.dimension_exhausted),
            false => (&mut metrics.nodes_filtered, &mut metrics.constraint_filtered),
        };
        *total += nodes_ruled_out;
        *by_label.entry(obstacle_label(obstacle)).or_default() += nodes_ruled_out;
        if *obstacle == Obstacle::Pool {
            metrics.nodes_in_pool = shortfall.nodes.saturating_sub(nodes_ruled_out);
        }
    }
    metrics
}

/// Nomad's words for an obstacle, where Nomad has any.
fn obstacle_label(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Datacenter => "datacenter".to_owned(),
        Obstacle::Ineligible => "eligibility".to_owned(),
        Obstacle::Pool => "node pool".to_owned(),
        Obstacle::Driver(_) => "missing drivers".to_owned(),
        Obstacle::Constraint(constraint) => constraint.clone(),
        Obstacle::Cpu => "cpu".to_owned(),
        Obstacle::Cores => "cores".to_owned(),
        Obstacle::Memory => "memory".to_owned(),
        Obstacle::Disk => "disk".to_owned(),
        Obstacle::PortTaken(port) => format!("network: reserved port collision {port}"),
        Obstacle::DynamicPorts => "network: dynamic port selection failed".to_owned(),
        Obstacle::Volume(_)
        | Obstacle::Privilege(_)
        | Obstacle::Network(_)
        | Obstacle::HostNetwork(_)
        | Obstacle::Outdated(_) => obstacle.to_string(),
    }
}
