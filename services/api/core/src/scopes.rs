//! The rules for namespaces and node pools, which together are called scopes.

use std::sync::Arc;

use orch_model::job::JobKind;
use orch_model::scope::{ALL_POOLS, DEFAULT_POOL, Scope};
use orch_model::{Event, JobKey, Name};
use orch_state::Cluster;
use orch_state::cluster::{Job, JobStatus, StoredRow};

/// The most namespaces that a cluster can have, and also the most node pools.
const MAX_SCOPES: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub enum ScopeCommand {
    SetNamespace(Scope),
    DeleteNamespace(Name),
    SetPool(Scope),
    DeletePool(Name),
}

/// Why a [`ScopeCommand`] was rejected. Nomad's clients match the first words of some of these messages, so keep those.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ScopeRejection {
    #[error("Namespace not found: there is no namespace {0:?}")]
    UnknownNamespace(Name),
    #[error("node pool not found: there is no node pool {0:?}")]
    UnknownPool(Name),
    #[error("the namespace \"default\" cannot be deleted")]
    DefaultNamespace,
    #[error("the node pool {0:?} is built in, and can be neither changed nor deleted")]
    BuiltInPool(Name),
    #[error("{name:?} is in use, and was not deleted: {by}")]
    InUse { name: Name, by: ScopeUse },
    #[error("there are {MAX_SCOPES} of these already; delete one first")]
    TooMany,
}

/// The first use that was found to prevent a deletion. It names no job, because the caller may lack the right to read
/// that job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ScopeUse {
    #[error("it has a job that may still run; stop its jobs first")]
    Job,
    #[error("it has an alloc that has not ended; wait for that, and try again")]
    Alloc,
    #[error("it has a variable; purge its variables first")]
    Variable,
    #[error("it has a node; move or purge its nodes first")]
    Node,
}

pub(crate) fn decide(cluster: &Cluster, command: &ScopeCommand) -> Result<Option<Event>, ScopeRejection> {
    let scopes = cluster.scopes();
    let in_use = |name: &Name, by| Err(ScopeRejection::InUse { name: name.clone(), by });
    match command {
        ScopeCommand::SetNamespace(new) => {
            Ok(scope_to_store(new, scopes.namespace(&new.name), scopes.namespaces())?.map(Event::NamespaceSet))
        }
        ScopeCommand::DeleteNamespace(name) if name == JobKey::DEFAULT_NAMESPACE => {
            Err(ScopeRejection::DefaultNamespace)
        }
        ScopeCommand::DeleteNamespace(name) => {
            scopes.namespace(name).ok_or_else(|| ScopeRejection::UnknownNamespace(name.clone()))?;
            if let Some(scope_use) = use_of_namespace(cluster, name) {
                return in_use(name, scope_use);
            }
            Ok(Some(Event::NamespaceDeleted { name: name.clone() }))
        }
        ScopeCommand::SetPool(Scope { name, .. }) | ScopeCommand::DeletePool(name) if is_built_in(name) => {
            Err(ScopeRejection::BuiltInPool(name.clone()))
        }
        ScopeCommand::SetPool(new) => {
            Ok(scope_to_store(new, scopes.pool(&new.name), scopes.pools())?.map(Event::NodePoolSet))
        }
        ScopeCommand::DeletePool(name) => {
            if cluster.nodes(..).any(|node| node.registration.info.pool == *name) {
                return in_use(name, ScopeUse::Node);
            }
            scopes.pool(name).ok_or_else(|| ScopeRejection::UnknownPool(name.clone()))?;
            if cluster.jobs(..).any(|job| job.spec().node_pool == *name && may_run(cluster, job)) {
                return in_use(name, ScopeUse::Job);
            }
            Ok(Some(Event::NodePoolDeleted { name: name.clone() }))
        }
    }
}

fn is_built_in(pool: &str) -> bool {
    [ALL_POOLS, DEFAULT_POOL].contains(&pool)
}

/// Returns the scope to store, or `None` if it equals the current one.
fn scope_to_store<T>(
    new: &Scope,
    current: Option<&Arc<StoredRow<Scope>>>,
    all: impl Iterator<Item = T>,
) -> Result<Option<Arc<Scope>>, ScopeRejection> {
    match current {
        None if all.count() >= MAX_SCOPES => Err(ScopeRejection::TooMany),
        Some(row) if row.value.description == new.description && row.value.meta == new.meta => Ok(None),
        _ => Ok(Some(Arc::new(Scope { created: current.map(|row| row.created), ..new.clone() }))),
    }
}

fn use_of_namespace(cluster: &Cluster, name: &str) -> Option<ScopeUse> {
    // `families` covers every incarnation of a job, even a purged one, whose live allocs still use the namespace.
    let mut families = cluster.families().filter(|(_, family)| family.job.namespace() == name);
    if cluster.jobs(..).any(|job| job.key().namespace() == name && may_run(cluster, job)) {
        Some(ScopeUse::Job)
    } else if cluster.variables(Some(name), "").next().is_some() {
        Some(ScopeUse::Variable)
    } else {
        families.any(|(_, family)| family.live_allocs() > 0).then_some(ScopeUse::Alloc)
    }
}

/// Whether the job can get a new alloc without any request from a user. A sysbatch job that has finished still runs on
/// each node that joins, and a job whose allocs have all failed in a deployment may yet be reverted.
fn may_run(cluster: &Cluster, job: &Job) -> bool {
    let last_deployment = cluster.deployments_of(job.incarnation()).next_back();
    let may_be_reverted =
        last_deployment.is_some_and(|row| row.state.status.is_active()) || cluster.due_revert(job).is_some();
    let is_dead = cluster.job_status(job) == JobStatus::Dead;
    !job.is_stopped() && (!is_dead || job.spec().kind == JobKind::Sysbatch || may_be_reverted)
}
