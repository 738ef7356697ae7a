//! What the current state adds to an explanation: the object's status, and what it is still waiting for.

use std::sync::Arc;

use orch_model::acl::TokenKind;
use orch_model::alloc::{Outcome, Phase};
use orch_model::deployment::DeploymentStatus;
use orch_model::{JobKey, Timestamp};
use orch_nomad::history::Launch;
use orch_nomad::wait::{GroupWait, Wait};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState, Eval, JobStatus, NodeStatus};

use super::WhySubject;
use crate::nomad::{deployment, drain, waiting};

const MAX_WAITS: usize = 50;

#[derive(Debug, PartialEq, Eq)]
pub struct Pending {
    /// What is waiting, such as an alloc or a part of a group.
    pub who: String,
    /// Completes the sentence "waiting for ...".
    pub what: String,
    pub until: Option<Timestamp>,
    pub is_of_deployment: bool,
}

pub struct Standing {
    /// The word that completes the sentence "it is ...".
    pub status: &'static str,
    /// A clause that says more.
    pub detail: Option<String>,
    pub waits: Vec<Pending>,
    /// The latest launches of a parent, newest first. The caller adds them, because they come from the history.
    pub launches: Vec<Launch>,
}

/// `may_see` says which jobs the reader may be told about.
pub fn standing(
    cluster: &Cluster,
    subject: &WhySubject,
    now: Timestamp,
    may_see: impl Fn(&JobKey) -> bool,
) -> Standing {
    Standing {
        status: status(cluster, subject, now),
        detail: detail(cluster, subject),
        launches: Vec::new(),
        waits: waits(cluster, subject, may_see),
    }
}

fn detail(cluster: &Cluster, subject: &WhySubject) -> Option<String> {
    match *subject {
        WhySubject::Job(ref key) => {
            let job = cluster.job(key).filter(|job| !job.is_stopped() && !job.spec().is_parent())?;
            let groups = cluster.summary(job);
            let running: u64 = groups.values().map(|group| group.counts.running).sum();
            let waiting: u64 =
                groups.values().map(|group| group.queued + group.counts.pending + group.counts.unreachable).sum();
            (running + waiting > 0).then(|| format!("{running} of {} allocs running", running + waiting))
        }
        WhySubject::Token(accessor) => Some(match &cluster.access().token(accessor)?.value.kind {
            TokenKind::Management => "it is a management token".to_owned(),
            TokenKind::Client { policies } => format!("it has the policies [{}]", policies.join(", ")),
        }),
        _ => None,
    }
}

fn status(cluster: &Cluster, subject: &WhySubject, now: Timestamp) -> &'static str {
    let status = match *subject {
        WhySubject::Job(ref key) => match cluster.job(key) {
            Some(job) if job.is_stopped() => Some("stopped"),
            Some(job) => Some(match cluster.job_status(job) {
                JobStatus::Pending => "pending",
                JobStatus::Running => "running",
                JobStatus::Dead => "dead",
            }),
            None => cluster.incarnations(key).next().map(|_| "purged"),
        },
        WhySubject::Alloc(id, ..) => cluster.alloc(id).map(|alloc| match alloc.state {
            AllocState::Live(_) if alloc.unreachable.is_some() => "unreachable",
            AllocState::Live(_) if alloc.stop.is_some() => "stopping",
            AllocState::Live(Phase::Pending) => "pending",
            AllocState::Live(Phase::Running) => "running",
            AllocState::Ended(Outcome::Complete) => "complete",
            AllocState::Ended(Outcome::Stopped) => "stopped",
            AllocState::Ended(Outcome::Failed) => "failed",
            AllocState::Ended(Outcome::Lost) | AllocState::Lost(_) => "lost",
        }),
        WhySubject::Eval(id, _) => cluster.eval(id).map(|eval| crate::nomad::eval::status(eval)),
        WhySubject::Node(id) => cluster.node(id).map(|node| match node.status() {
            NodeStatus::Initializing => "initializing",
            NodeStatus::Ready if node.drain().is_some() => "draining",
            NodeStatus::Ready if node.is_eligible() => "ready",
            NodeStatus::Ready => "ineligible",
            NodeStatus::Down { .. } => "down",
        }),
        WhySubject::Deployment(id, _) => cluster.deployment(id).map(|row| match row.state.status {
            DeploymentStatus::Running => "running",
            DeploymentStatus::Paused => "paused",
            DeploymentStatus::Successful => "successful",
            DeploymentStatus::Failed { .. } => "failed",
            DeploymentStatus::Superseded | DeploymentStatus::JobStopped => "cancelled",
        }),
        WhySubject::Variable(ref key) => Some(if cluster.variable(key).is_some() { "set" } else { "deleted" }),
        WhySubject::Token(accessor) => Some(match cluster.access().token(accessor) {
            Some(token) if token.value.has_expired(now) => "expired",
            Some(_) => "valid",
            None => "revoked",
        }),
    };
    status.unwrap_or("collected")
}

fn waits(cluster: &Cluster, subject: &WhySubject, may_see: impl Fn(&JobKey) -> bool) -> Vec<Pending> {
    let of_alloc = |alloc: &Arc<Alloc>| {
        let who = format!("alloc {}", alloc.id().short());
        let waits = waiting::of_alloc(alloc, cluster.group_of(alloc)).into_iter();
        waits.map(move |Wait { what, until }| Pending { who: who.clone(), what, until, is_of_deployment: false })
    };
    match *subject {
        WhySubject::Job(ref key) => {
            let evals = cluster
                .incarnations(key)
                .flat_map(|incarnation| cluster.open_evals(incarnation))
                .flat_map(|eval| of_eval(eval));
            let allocs = cluster
                .incarnations(key)
                .flat_map(|incarnation| cluster.allocs_of(incarnation))
                .filter(|alloc| alloc.is_live());
            let deployments = cluster.incarnations(key).flat_map(|incarnation| cluster.deployments_of(incarnation));
            let deployments = deployments.flat_map(|deployment| deployment::waits(deployment)).map(of_deployment);
            let launch = cluster.job(key).and_then(|job| waiting::of_parent(cluster, job)).map(of_group);
            evals.chain(launch).chain(deployments).chain(allocs.flat_map(of_alloc)).take(MAX_WAITS).collect()
        }
        WhySubject::Alloc(id, ..) => cluster.alloc(id).into_iter().flat_map(of_alloc).take(MAX_WAITS).collect(),
        WhySubject::Eval(id, _) => {
            let follow_up = cluster.eval(id).and_then(|eval| eval.answer.as_ref()?.plan.follow_up);
            let open = cluster.eval(follow_up.unwrap_or(id)).filter(|eval| eval.answer.is_none());
            open.into_iter().flat_map(|eval| of_eval(eval)).take(MAX_WAITS).collect()
        }
        WhySubject::Deployment(id, _) => {
            cluster.deployment(id).into_iter().flat_map(|row| deployment::waits(row)).map(of_deployment).collect()
        }
        WhySubject::Variable(_) | WhySubject::Token(_) => Vec::new(),
        WhySubject::Node(id) => {
            let what = "a scheduler to answer its registration".to_owned();
            let unsynced = cluster.node(id).filter(|node| node.awaits_sync());
            let sync =
                unsynced.map(|_| Pending { who: "the node".to_owned(), what, until: None, is_of_deployment: false });
            let drain = cluster.node(id).into_iter().flat_map(|node| drain::waits(cluster, node, &may_see));
            sync.into_iter()
                .chain(drain.map(|Wait { what, until }| Pending {
                    who: "its drain".into(),
                    what,
                    until,
                    is_of_deployment: false,
                }))
                .collect()
        }
    }
}

fn of_eval(eval: &Eval) -> impl Iterator<Item = Pending> + use<> {
    waiting::of_eval(eval).into_iter().map(of_group)
}

fn of_deployment(wait: GroupWait) -> Pending {
    Pending { is_of_deployment: true, ..of_group(wait) }
}

fn of_group(GroupWait { task_group, count, wait: Wait { what, until } }: GroupWait) -> Pending {
    let who = if count == 0 { "the job".to_owned() } else { format!("{count} of group {task_group}") };
    Pending { who, what, until, is_of_deployment: false }
}
