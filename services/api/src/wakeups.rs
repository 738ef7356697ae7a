//! What blocking queries wait for, and the one task that wakes them.
//!
//! A query sleeps under a key. After each advance of the view, only the keys that changed are looked up, so queries
//! about other things cost nothing however busy the log is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use orch_model::variable::VariableKey;
use orch_model::{AllocId, DeploymentId, EvalId, Index, JobKey, NodeId};
use orch_replica::Replica;
use orch_runtime::FairSemaphore;
use orch_state::Cluster;
use orch_state::cluster::{Changes, ServiceKey};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::limits;
use crate::peer::Client;

/// What a read is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// What never changes.
    Nothing,
    /// Any record.
    Log,
    Jobs,
    Allocs,
    Evals,
    Nodes,
    Findings,
    Deployments,
    Namespaces,
    Pools,
    /// The scheduler's.
    Settings,
    /// Tokens and policies.
    Access,
    Services,
    Service(ServiceKey),
    Variables,
    Variable(VariableKey),
    /// A job, with its evals and allocs.
    Job(JobKey),
    Alloc(AllocId),
    Eval(EvalId),
    /// The allocs that an eval led to.
    EvalAllocs(EvalId),
    Deployment(DeploymentId),
    DeploymentAllocs(DeploymentId),
    Node(NodeId),
    NodeAllocs(NodeId),
}

impl Watch {
    const LISTS: &[Self] = &[
        Self::Namespaces,
        Self::Pools,
        Self::Services,
        Self::Variables,
        Self::Log,
        Self::Deployments,
        Self::Settings,
        Self::Access,
        Self::Jobs,
        Self::Allocs,
        Self::Evals,
        Self::Nodes,
        Self::Findings,
    ];

    /// No earlier than its last change.
    pub fn index(&self, cluster: &Cluster) -> Index {
        let own = match *self {
            Self::Alloc(id) => cluster.alloc(id).map(|alloc| {
                let next = cluster.successor(id).and_then(|next| cluster.alloc(next));
                next.map_or(alloc.modified.index, |next| next.placed.index.max(alloc.modified.index))
            }),
            Self::Eval(id) => cluster.eval(id).map(|eval| eval.modified().index),
            Self::Deployment(id) => cluster.deployment(id).map(|rollout| rollout.modified.index),
            // What a drain waits for changes with the node's allocs.
            Self::Node(id) => cluster.node(id).filter(|node| node.drain().is_none()).map(|node| node.modified().index),
            _ => None,
        };
        // Clients take 0 for "do not block", and would spin. The log's first record holds no events.
        own.unwrap_or_else(|| self.key(cluster).changed(cluster.changes())).max(Index(1))
    }

    /// The job whose namespace a reader needs rights in. `None` for what is missing, or belongs to no one job.
    pub fn job<'a>(&'a self, cluster: &'a Cluster) -> Option<&'a JobKey> {
        match self {
            Self::Log | Self::Namespaces | Self::Pools => None,
            Self::Job(job) => Some(job),
            Self::Services | Self::Service(_) | Self::Variables | Self::Variable(_) => None,
            Self::Alloc(id) => cluster.alloc(*id).map(|alloc| &alloc.placement.job),
            Self::Eval(id) | Self::EvalAllocs(id) => cluster.eval(*id).map(|eval| &eval.evaluation.job),
            Self::Nothing | Self::Access | Self::Jobs | Self::Allocs | Self::Evals | Self::Findings => None,
            Self::Deployment(id) | Self::DeploymentAllocs(id) => cluster.deployment(*id).map(|it| &it.state.job),
            Self::Nodes | Self::Node(_) | Self::NodeAllocs(_) | Self::Deployments | Self::Settings => None,
        }
    }

    /// The nearest thing around it whose changes the cluster tracks.
    fn key(&self, cluster: &Cluster) -> Self {
        match *self {
            Self::Alloc(id) => cluster.alloc(id).map_or(Self::Allocs, |row| Self::Job(row.placement.job.clone())),
            Self::Eval(id) | Self::EvalAllocs(id) => {
                cluster.eval(id).map_or(Self::Evals, |row| Self::Job(row.evaluation.job.clone()))
            }
            Self::Deployment(id) | Self::DeploymentAllocs(id) => {
                cluster.deployment(id).map_or(Self::Deployments, |row| Self::Job(row.state.job.clone()))
            }
            Self::Node(id) => Self::NodeAllocs(id),
            _ => self.clone(),
        }
    }

    fn changed(&self, changes: &Changes) -> Index {
        match self {
            Self::Nothing => Index::ZERO,
            Self::Log => changes.index,
            Self::Jobs => changes.jobs.latest(),
            Self::Allocs | Self::Alloc(_) | Self::EvalAllocs(_) => changes.any_alloc,
            Self::Evals | Self::Eval(_) => changes.any_eval,
            Self::Deployments | Self::Deployment(_) | Self::DeploymentAllocs(_) => changes.any_deployment,
            Self::Settings => changes.settings,
            Self::Namespaces => changes.scopes,
            Self::Pools => changes.scopes.max(changes.any_node),
            Self::Nodes => changes.any_node,
            Self::Findings => changes.any_finding,
            Self::Access => changes.access,
            Self::Services => changes.services.latest(),
            Self::Service(key) => changes.services.of(key),
            Self::Variables => changes.variables.latest(),
            Self::Variable(key) => changes.variables.of(key),
            Self::Job(job) => changes.jobs.of(job),
            Self::Node(node) | Self::NodeAllocs(node) => changes.nodes.of(node),
        }
    }
}

/// Each sleeper has a number of its own. Dropping its sender wakes it.
type Sleepers = BTreeMap<(Watch, u64), oneshot::Sender<()>>;

pub struct Wakeups {
    sleepers: Mutex<Sleepers>,
    numbers: AtomicU64,
    room: FairSemaphore<Client>,
}

impl Default for Wakeups {
    fn default() -> Self {
        Self { sleepers: Mutex::default(), numbers: AtomicU64::new(0), room: limits::BLOCKED_QUERIES.turns() }
    }
}

/// Takes a sleeper off the list, also when its client leaves.
struct Listed<'a> {
    wakeups: &'a Wakeups,
    place: (Watch, u64),
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.wakeups.sleepers.lock().remove(&self.place);
    }
}

impl Wakeups {
    /// Waits until the index of `watch` is past `after`.
    pub async fn wait(&self, client: Client, replica: &Replica, watch: &Watch, after: Index) -> Result<()> {
        self.wait_in(|| self.room.try_take(client), replica, watch, after).await
    }

    /// As [`Self::wait`], for those who are counted apart.
    pub async fn wait_in<P>(
        &self,
        take_room: impl Fn() -> Option<P>,
        replica: &Replica,
        watch: &Watch,
        after: Index,
    ) -> Result<()> {
        let mut permit = None;
        loop {
            let (sender, woken) = oneshot::channel();
            // Listing under the view's lock leaves no gap between the look and the sleep.
            let _listed = {
                let view = replica.read();
                if watch.index(&view.cluster) > after {
                    return Ok(());
                }
                if permit.is_none() {
                    permit = Some(take_room().ok_or(Error::Overloaded("blocking queries"))?);
                }
                let place = (watch.key(&view.cluster), self.numbers.fetch_add(1, Ordering::Relaxed));
                self.sleepers.lock().insert(place.clone(), sender);
                Listed { wakeups: self, place }
            };
            drop(woken.await);
        }
    }

    pub async fn dispatch(&self, replica: &Replica) {
        let mut folded = replica.watch();
        let (mut seen, mut rebuilds) = (Index::ZERO, 0);
        loop {
            {
                let view = replica.read();
                if rebuilds != view.cluster.changes().rebuilds {
                    (seen, rebuilds) = (Index::ZERO, view.cluster.changes().rebuilds);
                }
                wake(&mut self.sleepers.lock(), view.cluster.changes(), seen);
                seen = view.index();
            }
            if folded.changed().await.is_err() {
                return;
            }
        }
    }
}

fn wake(sleepers: &mut Sleepers, changes: &Changes, seen: Index) {
    if sleepers.is_empty() {
        return;
    }
    // What was removed is not listed as changed, so each sleeper's key has to be asked.
    let Changes { jobs, nodes, services, variables, .. } = changes;
    let removals = [jobs.last_removal(), nodes.last_removal(), services.last_removal(), variables.last_removal()];
    if removals.into_iter().any(|removal| removal > seen) {
        return sleepers.retain(|(key, _), _| key.changed(changes) <= seen);
    }
    let lists = Watch::LISTS.iter().filter(|list| list.changed(changes) > seen).cloned();
    let jobs = jobs.since(seen).cloned().map(Watch::Job);
    let nodes = nodes.since(seen).copied().map(Watch::NodeAllocs);
    let services = services.since(seen).cloned().map(Watch::Service);
    let variables = variables.since(seen).cloned().map(Watch::Variable);
    for key in lists.chain(jobs).chain(nodes).chain(services).chain(variables) {
        sleepers.extract_if((key.clone(), 0)..=(key, u64::MAX), |_, _| true).for_each(drop);
    }
}
