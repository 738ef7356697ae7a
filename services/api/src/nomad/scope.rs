//! Namespaces and node pools, which have one shape.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::job::Labels;
use orch_model::scope::{ALL_POOLS, DEFAULT_POOL, Scope};
use orch_model::{Index, JobKey, Name};
use orch_state::Cluster;
use orch_state::cluster::Kept;
use serde::Serialize;

use super::blanks::Blanks;
use super::content_hash;

/// What Nomad shows for a node pool that sets no lifetime for its nodes' identities: a day, in nanoseconds.
pub const DEFAULT_IDENTITY_TTL: u64 = 86_400_000_000_000;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ScopeView {
    name: Name,
    description: String,
    meta: Option<Labels>,
    hash: String,
    /// Only a node pool has the field.
    #[serde(rename = "NodeIdentityTTL", skip_serializing_if = "Option::is_none")]
    identity_ttl: Option<u64>,
    create_index: Index,
    modify_index: Index,
    #[serde(flatten)]
    blanks: Blanks,
}

impl ScopeView {
    fn of(kept: &Arc<Kept<Scope>>) -> Self {
        Self { create_index: kept.created, modify_index: kept.modified, ..Self::new(Scope::clone(&kept.value)) }
    }

    /// One that exists without having been set.
    fn implied(name: &str, description: &str) -> Self {
        Self::new(Scope { name: name.into(), description: description.to_owned(), ..Scope::default() })
    }

    fn new(Scope { name, description, meta, .. }: Scope) -> Self {
        Self {
            hash: content_hash(&(&name, &description, &meta)),
            name,
            description,
            meta: Some(meta).filter(|meta| !meta.is_empty()),
            identity_ttl: None,
            create_index: Index(1),
            modify_index: Index(1),
            blanks: Blanks::default(),
        }
    }

    pub fn namespaces(cluster: &Cluster) -> BTreeMap<Name, Self> {
        let default = Self::implied(JobKey::DEFAULT_NAMESPACE, "The default namespace");
        let all = [default].into_iter().chain(cluster.scopes().namespaces().map(Self::of));
        let null = &["Capabilities", "ConsulConfiguration", "NodePoolConfiguration", "VaultConfiguration"];
        let blanks = Blanks { null, text: &["Quota"], ..Blanks::default() };
        all.map(|view| (view.name.clone(), Self { blanks, ..view })).collect()
    }

    /// The built-in ones, those that were set, and those that a node is in.
    pub fn pools(cluster: &Cluster) -> BTreeMap<Name, Self> {
        let built_in = [Self::implied(ALL_POOLS, "Every node"), Self::implied(DEFAULT_POOL, "The default node pool")];
        let known = built_in.into_iter().chain(cluster.scopes().pools().map(Self::of));
        let mut pools: BTreeMap<_, _> = known.map(|view| (view.name.clone(), view)).collect();
        for pool in cluster.nodes(..).map(|node| &node.registration.info.pool) {
            pools.entry(pool.clone()).or_insert_with(|| Self::implied(pool, ""));
        }
        for pool in pools.values_mut() {
            pool.identity_ttl = Some(DEFAULT_IDENTITY_TTL);
            pool.blanks.null = &["SchedulerConfiguration"];
        }
        pools
    }
}
