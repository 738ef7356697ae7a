//! Converts the instances of services, and finds which of them a record changes.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::{AllocId, Entry, Event};
use orch_nomad::service::ServiceRegistration;
use orch_state::Cluster;
use serde::{Serialize, Serializer};

use crate::catalog::{self, ServiceInstance};

pub struct ServiceView(pub ServiceInstance);

impl ServiceView {
    fn to_api(&self) -> ServiceRegistration<'_> {
        let Self(instance) = self;
        ServiceRegistration {
            id: instance.id(),
            service_name: instance.name().clone(),
            namespace: instance.job().namespace().into(),
            node_id: instance.alloc.node(),
            datacenter: instance.node.datacenter.clone(),
            job_id: instance.job().id().into(),
            alloc_id: instance.alloc.id(),
            tags: instance.tags().into(),
            address: instance.report().address.clone(),
            port: instance.report().port.unwrap_or(0),
            create_index: instance.alloc.placed.index,
            modify_index: instance.alloc.modified.index,
        }
    }
}

impl Serialize for ServiceView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_api().serialize(serializer)
    }
}

/// The part of the catalog that a record can affect, as it is before the record is folded.
pub struct CatalogSnapshot {
    allocs: BTreeSet<AllocId>,
    instances: BTreeMap<String, ServiceInstance>,
}

impl CatalogSnapshot {
    pub fn before(cluster: &Cluster, entry: &Entry) -> Self {
        let mut allocs = BTreeSet::new();
        for event in entry.events() {
            match event {
                Event::NodeRegistered { node, .. }
                | Event::NodeSynced { node, .. }
                | Event::NodeMarkedDown { node }
                | Event::NodeCollected { node } => allocs.extend(cluster.live_allocs_on(*node).map(|alloc| alloc.id())),
                // A promotion replaces a canary's `canary_tags` with its `tags`.
                Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                    let canaries = cluster.allocs_of(state.incarnation).filter(|alloc| alloc.placement.canary);
                    allocs.extend(canaries.map(|alloc| alloc.id()));
                }
                _ => allocs.extend(event.alloc()),
            }
        }
        Self { instances: instances_by_id(cluster, &allocs), allocs }
    }

    /// The instances that were added, changed or removed since the snapshot, each with Nomad's event type.
    pub fn changes(mut self, cluster: &Cluster) -> Vec<(&'static str, ServiceInstance)> {
        let mut changes = Vec::new();
        for (id, new) in instances_by_id(cluster, &self.allocs) {
            if !self.instances.remove(&id).is_some_and(|old| is_same_registration(&old, &new)) {
                changes.push(("ServiceRegistration", new));
            }
        }
        changes.extend(self.instances.into_values().map(|removed| ("ServiceDeregistration", removed)));
        changes
    }
}

/// A registration does not include the results of its checks, so those are not compared.
fn is_same_registration(old: &ServiceInstance, new: &ServiceInstance) -> bool {
    old.tags() == new.tags()
        && old.report().address == new.report().address
        && old.report().port == new.report().port
        && old.node.datacenter == new.node.datacenter
}

fn instances_by_id(cluster: &Cluster, allocs: &BTreeSet<AllocId>) -> BTreeMap<String, ServiceInstance> {
    let allocs = allocs.iter().filter_map(|&id| cluster.alloc(id));
    allocs.flat_map(|alloc| catalog::of_alloc(cluster, alloc)).map(|instance| (instance.id(), instance)).collect()
}
