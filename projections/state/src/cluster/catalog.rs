//! The service catalog: which allocs offer which service. It is derived from the allocs' rows, and stores nothing.
//!
//! An alloc leaves the catalog as soon as the order to stop it is in the log, and its node reads that order from the
//! same log. So a service instance is always deregistered before its task is signalled, with no separate step that the
//! node must wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::deployment::Deployment;
use orch_model::service::ServiceReport;
use orch_model::{AllocId, Index, Name, NodeId};

use super::{Alloc, Cluster};

/// A service's name in lower case, because look-ups through DNS and Consul's API ignore case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceKey(Name);

impl ServiceKey {
    pub fn new(name: &str) -> Self {
        Self(name.to_ascii_lowercase().into())
    }
}

/// The index from a service to the allocs that offer it.
pub(super) type Catalog = BTreeMap<ServiceKey, BTreeSet<AllocId>>;

/// Returns the services under which the [`Catalog`] lists an alloc. An alloc that has ended, is told to stop or is
/// unreachable has none. This does not check whether the alloc's node is down, as [`Cluster::listed`] does.
pub(super) fn entries(alloc: &Alloc) -> Option<&Arc<[ServiceReport]>> {
    alloc.offers.as_ref().filter(|_| alloc.is_live() && alloc.stop.is_none() && alloc.unreachable.is_none())
}

pub(super) fn keys(entries: Option<&Arc<[ServiceReport]>>) -> impl Iterator<Item = ServiceKey> {
    entries.into_iter().flat_map(|entries| entries.iter()).map(|service| ServiceKey::new(&service.name))
}

impl Cluster {
    /// Returns the services that the catalog shows for an alloc. It shows none while the alloc's node is down.
    pub fn listed<'a>(&self, alloc: &'a Alloc) -> &'a [ServiceReport] {
        let reachable = || self.node(alloc.node()).is_some_and(|node| !node.is_down());
        entries(alloc).filter(|_| reachable()).map_or(&[], AsRef::as_ref)
    }

    /// Every service in the index, by name. This includes a service whose instances are all on nodes that are down.
    pub fn service_keys(&self) -> impl Iterator<Item = &ServiceKey> {
        self.indexes.catalog.keys()
    }

    /// The allocs that offer a service, in the order of their ids. This includes allocs on nodes that are down, which
    /// [`Self::listed`] filters out.
    pub fn offering(&self, service: &ServiceKey) -> impl Iterator<Item = &Arc<Alloc>> + use<'_> {
        self.indexes.catalog.get(service).into_iter().flatten().filter_map(|&id| self.alloc(id))
    }

    /// Whether the alloc is a canary whose group has not been promoted.
    pub fn is_unpromoted_canary(&self, alloc: &Alloc) -> bool {
        let progress = || self.deployment_of(alloc)?.state.groups.get(&alloc.placement.group);
        alloc.is_canary() && progress().is_some_and(|group| group.awaits_promotion())
    }

    /// Updates the index for an alloc that has changed. `before` is what [`entries`] returned before the change.
    pub(super) fn update_catalog(&mut self, id: AllocId, before: Option<&Arc<[ServiceReport]>>, at: Index) {
        let after = self.rows.allocs.get(&id).and_then(|alloc| entries(alloc));
        if before == after {
            return;
        }
        let catalog = &mut self.indexes.catalog;
        let keys_after: BTreeSet<_> = keys(after).collect();
        for key in keys(before).filter(|key| !keys_after.contains(key)) {
            let Some(allocs) = catalog.get_mut(&key) else { continue };
            allocs.remove(&id);
            if allocs.is_empty() {
                catalog.remove(&key);
                self.changes.services.forget(&key, at);
            } else {
                self.changes.services.touch(&key, at);
            }
        }
        for key in keys_after {
            self.changes.services.touch(&key, at);
            catalog.entry(key).or_default().insert(id);
        }
    }

    /// Marks the services on a node as changed. An instance shows its node's name and address, and is listed only while
    /// that node is up.
    pub(super) fn touch_services_on(&mut self, node: NodeId, at: Index) {
        let keys: Vec<_> = self.live_allocs_on(node).flat_map(|alloc| keys(entries(alloc))).collect();
        for key in &keys {
            self.changes.services.touch(key, at);
        }
    }

    /// Marks the services of a job's canaries as changed. A canary shows its `canary_tags` until it is promoted.
    pub(super) fn touch_canary_services(&mut self, deployment: &Deployment, at: Index) {
        let canaries = self.allocs_of(deployment.incarnation).filter(|alloc| alloc.placement.canary);
        let keys: Vec<_> = canaries.flat_map(|alloc| keys(entries(alloc))).collect();
        for key in &keys {
            self.changes.services.touch(key, at);
        }
    }

    /// Whether `next`, the new state of a deployment, has a different number of groups that await promotion than the
    /// stored state.
    pub(super) fn changes_unpromoted_groups(&self, next: &Deployment) -> bool {
        let count_unpromoted =
            |state: &Deployment| state.groups.values().filter(|group| group.awaits_promotion()).count();
        self.deployment(next.deployment).is_some_and(|row| count_unpromoted(&row.state) != count_unpromoted(next))
    }
}
