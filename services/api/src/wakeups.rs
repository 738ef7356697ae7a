//! What blocking queries wait for, and the task that wakes them.
//!
//! A query registers under a key, which is the [`Watch`] of a list or of an object whose changes the state tracks. Each
//! time the view has folded new records, only the keys that changed are looked up. So queries about other objects cost
//! nothing, however busy the log is.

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

/// The object or list that a read is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// Something that never changes.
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
    /// The scheduler's configuration.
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
    /// The keys that stand for a whole kind of object, and not for a single one.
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

    /// Returns an index that is no earlier than the last change to the watched object.
    pub fn index(&self, cluster: &Cluster) -> Index {
        let object_index = match *self {
            Self::Alloc(id) => cluster.alloc(id).map(|alloc| {
                // An alloc's JSON names its replacement, so placing that counts as a change too.
                let next = cluster.successor(id).and_then(|next| cluster.alloc(next));
                next.map_or(alloc.modified.index, |next| next.placed.index.max(alloc.modified.index))
            }),
            Self::Eval(id) => cluster.eval(id).map(|eval| eval.modified().index),
            Self::Deployment(id) => cluster.deployment(id).map(|deployment| deployment.modified.index),
            // A draining node's JSON lists the allocs that the drain waits for. So such a node uses the index of its
            // key, below, which covers its allocs too.
            Self::Node(id) => cluster.node(id).filter(|node| node.drain().is_none()).map(|node| node.modified().index),
            _ => None,
        };
        // Clients treat 0 as "do not block", and would spin. Index 1 is safe, because the log's first record holds no
        // events.
        object_index.unwrap_or_else(|| self.wakeup_key(cluster).last_change(cluster.changes())).max(Index(1))
    }

    /// Returns the job in whose namespace the reader needs rights. It is `None` if the object is missing, or belongs to
    /// no single job.
    pub fn job<'a>(&'a self, cluster: &'a Cluster) -> Option<&'a JobKey> {
        match self {
            Self::Log | Self::Namespaces | Self::Pools => None,
            Self::Job(job) => Some(job),
            Self::Services | Self::Service(_) | Self::Variables | Self::Variable(_) => None,
            Self::Alloc(id) => cluster.alloc(*id).map(|alloc| &alloc.placement.job),
            Self::Eval(id) | Self::EvalAllocs(id) => cluster.eval(*id).map(|eval| &eval.evaluation.job),
            Self::Nothing | Self::Access | Self::Jobs | Self::Allocs | Self::Evals | Self::Findings => None,
            Self::Deployment(id) | Self::DeploymentAllocs(id) => {
                cluster.deployment(*id).map(|deployment| &deployment.state.job)
            }
            Self::Nodes | Self::Node(_) | Self::NodeAllocs(_) | Self::Deployments | Self::Settings => None,
        }
    }

    /// Returns the key under which a query for this waits. The state tracks changes by job and by node, so the key of
    /// an alloc, an eval or a deployment is its job. If the object does not exist, the key is the list of its kind.
    fn wakeup_key(&self, cluster: &Cluster) -> Self {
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

    /// Returns the index of the last change that `changes` records for this key.
    fn last_change(&self, changes: &Changes) -> Index {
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

/// The waiting queries, by key and a unique number. Dropping a sender wakes its query.
type Waiters = BTreeMap<(Watch, u64), oneshot::Sender<()>>;

pub struct Wakeups {
    waiters: Mutex<Waiters>,
    next_number: AtomicU64,
    permits: FairSemaphore<Client>,
}

impl Default for Wakeups {
    fn default() -> Self {
        Self { waiters: Mutex::default(), next_number: AtomicU64::new(0), permits: limits::BLOCKED_QUERIES.semaphore() }
    }
}

/// Removes a waiter when dropped, which also covers a client that leaves.
struct Registration<'a> {
    wakeups: &'a Wakeups,
    entry_key: (Watch, u64),
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.wakeups.waiters.lock().remove(&self.entry_key);
    }
}

impl Wakeups {
    /// Waits until the index of `watch` is greater than `after`.
    pub async fn wait(&self, client: Client, replica: &Replica, watch: &Watch, after: Index) -> Result<()> {
        self.wait_with_permit(|| self.permits.try_acquire(client), replica, watch, after).await
    }

    /// Like [`Self::wait`], for callers that have their own limit on waiting queries.
    pub async fn wait_with_permit<P>(
        &self,
        take_permit: impl Fn() -> Option<P>,
        replica: &Replica,
        watch: &Watch,
        after: Index,
    ) -> Result<()> {
        let mut permit = None;
        loop {
            let (sender, woken) = oneshot::channel();
            // The waiter is registered under the view's lock, so no change can be missed between the check and the
            // wait.
            let _registration = {
                let view = replica.read();
                if watch.index(&view.cluster) > after {
                    return Ok(());
                }
                if permit.is_none() {
                    permit = Some(take_permit().ok_or(Error::Overloaded("blocking queries"))?);
                }
                let entry_key = (watch.wakeup_key(&view.cluster), self.next_number.fetch_add(1, Ordering::Relaxed));
                self.waiters.lock().insert(entry_key.clone(), sender);
                Registration { wakeups: self, entry_key }
            };
            drop(woken.await);
        }
    }

    /// Wakes the affected queries each time the view changes. It runs for the life of the service.
    pub async fn dispatch(&self, replica: &Replica) {
        let mut applied_index = replica.watch();
        let mut seen = Index::ZERO;
        let mut rebuilds = 0;
        loop {
            {
                let view = replica.read();
                // A rebuild of the view can change rows at indexes that were already seen.
                if rebuilds != view.cluster.changes().rebuilds {
                    seen = Index::ZERO;
                    rebuilds = view.cluster.changes().rebuilds;
                }
                wake(&mut self.waiters.lock(), view.cluster.changes(), seen);
                seen = view.index();
            }
            if applied_index.changed().await.is_err() {
                return;
            }
        }
    }
}

/// Wakes the queries whose key has changed after the index `seen`.
fn wake(waiters: &mut Waiters, changes: &Changes, seen: Index) {
    if waiters.is_empty() {
        return;
    }
    // Removed objects are not listed as changed, so after a removal every waiter's key is checked.
    let Changes { jobs, nodes, services, variables, .. } = changes;
    let removals = [jobs.last_removal(), nodes.last_removal(), services.last_removal(), variables.last_removal()];
    if removals.into_iter().any(|removal| removal > seen) {
        return waiters.retain(|(key, _), _| key.last_change(changes) <= seen);
    }
    let lists = Watch::LISTS.iter().filter(|list| list.last_change(changes) > seen).cloned();
    let jobs = jobs.since(seen).cloned().map(Watch::Job);
    let nodes = nodes.since(seen).copied().map(Watch::NodeAllocs);
    let services = services.since(seen).cloned().map(Watch::Service);
    let variables = variables.since(seen).cloned().map(Watch::Variable);
    for key in lists.chain(jobs).chain(nodes).chain(services).chain(variables) {
        waiters.extract_if((key.clone(), 0)..=(key, u64::MAX), |_, _| true).for_each(drop);
    }
}
