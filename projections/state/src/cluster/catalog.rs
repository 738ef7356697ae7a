//! The service catalog: which allocs offer which service. It is derived from their rows, and stores nothing itself.
//!
//! An alloc leaves it with the order to stop, which its node can only learn from the log. So an instance is gone from
//! here before its task is signalled, without the node having to wait for anybody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::deployment::Deployment;
use orch_model::service::ServiceReport;
use orch_model::{AllocId, Index, Name, NodeId};

use super::{Alloc, Cluster};

/// A service's name in lower case, since DNS and Consul's API find it in any.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceKey(Name);

impl ServiceKey {
    pub fn new(name: &str) -> Self {
        Self(name.to_ascii_lowercase().into())
    }
}

pub(super) type Catalog = BTreeMap<ServiceKey, BTreeSet<AllocId>>;

/// What an alloc has in the catalog, whatever the standing of its node.
pub(super) fn entries(alloc: &Alloc) -> Option<&Arc<[ServiceReport]>> {
    alloc.offers.as_ref().filter(|_| alloc.is_live() && alloc.stop.is_none() && alloc.unreachable.is_none())
}

pub(super) fn keys(entries: Option<&Arc<[ServiceReport]>>) -> impl Iterator<Item = ServiceKey> {
    entries.into_iter().flat_map(|entries| entries.iter()).map(|service| ServiceKey::new(&service.name))
}

impl Cluster {
    /// What the catalog shows of an alloc. That is nothing while its node is down.
    pub fn listed<'a>(&self, alloc: &'a Alloc) -> &'a [ServiceReport] {
        let reachable = || self.node(alloc.node()).is_some_and(|node| !node.is_down());
        entries(alloc).filter(|_| reachable()).map_or(&[], AsRef::as_ref)
    }

    /// Every service that may have an instance, in order.
    pub fn service_keys(&self) -> impl Iterator<Item = &ServiceKey> {
        self.indexes.catalog.keys()
    }

    /// The allocs that may have an instance of a service, in the order of their ids. [`Self::listed`] says which do.
    pub fn offering(&self, service: &ServiceKey) -> impl Iterator<Item = &Arc<Alloc>> + use<'_> {
        self.indexes.catalog.get(service).into_iter().flatten().filter_map(|&id| self.alloc(id))
    }

    /// Whether it is a canary that has not been promoted.
    pub fn is_unpromoted_canary(&self, alloc: &Alloc) -> bool {
        let progress = || self.deployment_of(alloc)?.state.groups.get(&alloc.placement.group);
        alloc.is_canary() && progress().is_some_and(|group| group.awaits_promotion())
    }

    /// Follows an alloc whose entries were `before`.
    pub(super) fn relist(&mut self, id: AllocId, before: Option<&Arc<[ServiceReport]>>, at: Index) {
        let after = self.rows.allocs.get(&id).and_then(|alloc| entries(alloc));
        if before == after {
            return;
        }
        let catalog = &mut self.indexes.catalog;
        let kept: BTreeSet<_> = keys(after).collect();
        for key in keys(before).filter(|key| !kept.contains(key)) {
            if catalog.get_mut(&key).is_some_and(|allocs| allocs.remove(&id) && allocs.is_empty()) {
                catalog.remove(&key);
                self.changes.services.forget(&key, at);
            } else if catalog.contains_key(&key) {
                self.changes.services.touch(&key, at);
            }
        }
        for key in kept {
            self.changes.services.touch(&key, at);
            catalog.entry(key).or_default().insert(id);
        }
    }

    /// Instances show their node's name and address, and only while it is up.
    pub(super) fn relist_node(&mut self, node: NodeId, at: Index) {
        let keys: Vec<_> = self.live_allocs_on(node).flat_map(|alloc| keys(entries(alloc))).collect();
        keys.iter().for_each(|key| self.changes.services.touch(key, at));
    }

    /// A canary has tags of its own until it is promoted.
    pub(super) fn relist_canaries(&mut self, deployment: &Deployment, at: Index) {
        let canaries = self.allocs_of(deployment.incarnation).filter(|alloc| alloc.placement.canary);
        let keys: Vec<_> = canaries.flat_map(|alloc| keys(entries(alloc))).collect();
        keys.iter().for_each(|key| self.changes.services.touch(key, at));
    }

    /// Whether `next` changes which groups have canaries on trial.
    pub(super) fn changes_trials(&self, next: &Deployment) -> bool {
        let trials = |it: &Deployment| it.groups.values().filter(|group| group.awaits_promotion()).count();
        self.deployment(next.deployment).is_some_and(|rollout| trials(&rollout.state) != trials(next))
    }
}
