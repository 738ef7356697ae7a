//! Converts namespaces and node pools, which orch calls scopes. This includes the implicit ones, such as `default`,
//! which exist without having been created.

use std::collections::BTreeMap;

use orch_model::scope::{ALL_POOLS, DEFAULT_POOL, Scope};
use orch_model::{Index, JobKey, Name};
use orch_nomad::NullIfEmpty;
use orch_nomad::scope::{self as api, DEFAULT_IDENTITY_TTL};
use orch_state::Cluster;
use orch_state::cluster::StoredRow;

use super::content_hash;

pub fn namespaces(cluster: &Cluster) -> BTreeMap<Name, api::Scope> {
    let default = implicit_scope(JobKey::DEFAULT_NAMESPACE, "The default namespace");
    let mut namespaces = BTreeMap::new();
    for mut namespace in [default].into_iter().chain(cluster.scopes().namespaces().map(|row| stored_scope(row))) {
        namespace.unused_by_namespace = Some(Default::default());
        namespaces.insert(namespace.name.clone(), namespace);
    }
    namespaces
}

/// The built-in pools, those that were created, and those that only a node names.
pub fn pools(cluster: &Cluster) -> BTreeMap<Name, api::Scope> {
    let built_in = [implicit_scope(ALL_POOLS, "Every node"), implicit_scope(DEFAULT_POOL, "The default node pool")];
    let known = built_in.into_iter().chain(cluster.scopes().pools().map(|row| stored_scope(row)));
    let mut pools: BTreeMap<_, _> = known.map(|pool| (pool.name.clone(), pool)).collect();
    for name in cluster.nodes(..).map(|node| &node.registration.info.pool) {
        pools.entry(name.clone()).or_insert_with(|| implicit_scope(name, ""));
    }
    for pool in pools.values_mut() {
        pool.node_identity_ttl = Some(DEFAULT_IDENTITY_TTL);
        pool.unused_by_pool = Some(Default::default());
    }
    pools
}

fn stored_scope(row: &StoredRow<Scope>) -> api::Scope {
    scope(Scope::clone(&row.value), row.created, row.modified)
}

fn implicit_scope(name: &str, description: &str) -> api::Scope {
    scope(Scope { name: name.into(), description: description.to_owned(), ..Scope::default() }, Index(1), Index(1))
}

fn scope(Scope { name, description, meta, .. }: Scope, create_index: Index, modify_index: Index) -> api::Scope {
    api::Scope {
        hash: content_hash(&(&name, &description, &meta)),
        name,
        description,
        meta: NullIfEmpty(meta),
        node_identity_ttl: None,
        create_index,
        modify_index,
        unused_by_namespace: None,
        unused_by_pool: None,
    }
}
