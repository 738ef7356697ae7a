//! The rules for namespaces and node pools.

use std::sync::Arc;

use orch_model::job::JobKind;
use orch_model::scope::{ALL_POOLS, DEFAULT_POOL, Scope};
use orch_model::{Event, JobKey, Name};
use orch_state::Cluster;
use orch_state::cluster::{Job, JobStatus, Kept};

/// How many namespaces, and how many pools, can be set.
const MOST: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub enum ScopeCommand {
    SetNamespace(Scope),
    DeleteNamespace(Name),
    SetPool(Scope),
    DeletePool(Name),
}

/// Nomad's clients look for the words that open some of these.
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
    InUse { name: Name, by: Use },
    #[error("there are {MOST} of these already; delete one first")]
    TooMany,
}

/// The first thing that was found to stand in the way. It names no job, as the caller may not be one who can read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Use {
    #[error("it has a job that may still run; stop its jobs first")]
    Job,
    #[error("it has an alloc that has not ended; wait for that, and try again")]
    Alloc,
    #[error("it has a variable; purge its variables first")]
    Variable,
    #[error("it has a node; move or purge its nodes first")]
    Node,
}

pub(super) fn decide(cluster: &Cluster, command: &ScopeCommand) -> Result<Option<Event>, ScopeRejection> {
    let scopes = cluster.scopes();
    let unused =
        |name: &Name, by: Option<Use>| by.map_or(Ok(()), |by| Err(ScopeRejection::InUse { name: name.clone(), by }));
    match command {
        ScopeCommand::SetNamespace(new) => {
            Ok(revise(new, scopes.namespace(&new.name), scopes.namespaces())?.map(Event::NamespaceSet))
        }
        ScopeCommand::DeleteNamespace(name) if name == JobKey::DEFAULT_NAMESPACE => {
            Err(ScopeRejection::DefaultNamespace)
        }
        ScopeCommand::DeleteNamespace(name) => {
            scopes.namespace(name).ok_or_else(|| ScopeRejection::UnknownNamespace(name.clone()))?;
            unused(name, use_of_namespace(cluster, name))?;
            Ok(Some(Event::NamespaceDeleted { name: name.clone() }))
        }
        ScopeCommand::SetPool(Scope { name, .. }) | ScopeCommand::DeletePool(name) if is_built_in(name) => {
            Err(ScopeRejection::BuiltInPool(name.clone()))
        }
        ScopeCommand::SetPool(new) => Ok(revise(new, scopes.pool(&new.name), scopes.pools())?.map(Event::NodePoolSet)),
        ScopeCommand::DeletePool(name) => {
            let has_node = cluster.nodes(..).any(|node| node.registration.info.pool == *name);
            unused(name, has_node.then_some(Use::Node))?;
            scopes.pool(name).ok_or_else(|| ScopeRejection::UnknownPool(name.clone()))?;
            let has_job = cluster.jobs(..).any(|job| job.spec().node_pool == *name && may_run(cluster, job));
            unused(name, has_job.then_some(Use::Job))?;
            Ok(Some(Event::NodePoolDeleted { name: name.clone() }))
        }
    }
}

fn is_built_in(pool: &str) -> bool {
    [ALL_POOLS, DEFAULT_POOL].contains(&pool)
}

/// `None` when it says the same as the current one.
fn revise<T>(
    new: &Scope,
    current: Option<&Arc<Kept<Scope>>>,
    all: impl Iterator<Item = T>,
) -> Result<Option<Arc<Scope>>, ScopeRejection> {
    match current {
        None if all.count() >= MOST => Err(ScopeRejection::TooMany),
        Some(kept) if (&kept.value.description, &kept.value.meta) == (&new.description, &new.meta) => Ok(None),
        _ => Ok(Some(Arc::new(Scope { created: current.map(|kept| kept.created), ..new.clone() }))),
    }
}

fn use_of_namespace(cluster: &Cluster, name: &str) -> Option<Use> {
    // Purged jobs count too, for as long as they have a process.
    let mut families = cluster.families().filter(|(_, family)| family.job.namespace() == name);
    if cluster.jobs(..).any(|job| job.key().namespace() == name && may_run(cluster, job)) {
        Some(Use::Job)
    } else if cluster.variables(Some(name), "").next().is_some() {
        Some(Use::Variable)
    } else {
        families.any(|(_, family)| family.live_allocs() > 0).then_some(Use::Alloc)
    }
}

/// With no request from a user. A sysbatch job that has finished still runs on a node that joins.
fn may_run(cluster: &Cluster, job: &Job) -> bool {
    !job.is_stopped() && (job.spec().kind == JobKind::Sysbatch || cluster.job_status(job) != JobStatus::Dead)
}
