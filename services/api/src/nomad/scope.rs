//! Namespaces and node pools, which have one shape.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_events::job::Labels;
use orch_events::scope::{ALL_POOLS, DEFAULT_POOL, Scope};
use orch_events::{Index, JobKey, Name};
use orch_projections::Cluster;
use orch_projections::cluster::Kept;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ScopeView {
    name: Name,
    description: String,
    meta: Option<Labels>,
    /// Only a namespace has the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<&'static str>,
    create_index: Index,
    modify_index: Index,
}

impl ScopeView {
    fn of(kept: &Arc<Kept<Scope>>) -> Self {
        let Scope { name, description, meta, .. } = Scope::clone(&kept.value);
        let meta = Some(meta).filter(|meta| !meta.is_empty());
        Self { name, description, meta, quota: None, create_index: kept.created, modify_index: kept.modified }
    }

    /// One that exists without having been set.
    fn implied(name: &str, description: &str) -> Self {
        let (name, description) = (name.into(), description.to_owned());
        Self { name, description, meta: None, quota: None, create_index: Index(1), modify_index: Index(1) }
    }

    pub fn namespaces(cluster: &Cluster) -> BTreeMap<Name, Self> {
        let default = Self::implied(JobKey::DEFAULT_NAMESPACE, "The default namespace");
        let all = [default].into_iter().chain(cluster.scopes().namespaces().map(Self::of));
        all.map(|view| (view.name.clone(), Self { quota: Some(""), ..view })).collect()
    }

    /// The built-in ones, those that were set, and those that a node is in.
    pub fn pools(cluster: &Cluster) -> BTreeMap<Name, Self> {
        let built_in = [Self::implied(ALL_POOLS, "Every node"), Self::implied(DEFAULT_POOL, "The default node pool")];
        let known = built_in.into_iter().chain(cluster.scopes().pools().map(Self::of));
        let mut pools: BTreeMap<_, _> = known.map(|view| (view.name.clone(), view)).collect();
        for pool in cluster.nodes(..).map(|node| &node.registration.info.pool) {
            pools.entry(pool.clone()).or_insert_with(|| Self::implied(pool, ""));
        }
        pools
    }
}
