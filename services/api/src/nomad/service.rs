//! A service's registration, and how records change those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::{AllocId, Entry, Event, Index, Name, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Alloc;
use serde::{Serialize, Serializer};

use crate::catalog::{self, Listed};

pub struct ServiceView(pub Listed);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Registration<'a> {
    #[serde(rename = "ID")]
    id: String,
    service_name: &'a Name,
    namespace: &'a str,
    #[serde(rename = "NodeID")]
    node: NodeId,
    datacenter: &'a Name,
    #[serde(rename = "JobID")]
    job: &'a str,
    #[serde(rename = "AllocID")]
    alloc: AllocId,
    tags: &'a [String],
    address: &'a Name,
    port: u16,
    create_index: Index,
    modify_index: Index,
}

impl Serialize for ServiceView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(listed) = self;
        let registration = Registration {
            id: listed.id(),
            service_name: listed.name(),
            namespace: listed.job().namespace(),
            node: listed.alloc.node(),
            datacenter: &listed.node.datacenter,
            job: listed.job().id(),
            alloc: listed.alloc.id(),
            tags: listed.tags(),
            address: &listed.report().address,
            port: listed.report().port.unwrap_or(0),
            create_index: listed.alloc.placed.index,
            modify_index: listed.alloc.modified.index,
        };
        registration.serialize(serializer)
    }
}

/// The instances of the allocs that a record can bear on, before it is folded.
pub struct Listings {
    allocs: BTreeSet<AllocId>,
    before: BTreeMap<String, Listed>,
}

impl Listings {
    pub fn before(cluster: &Cluster, entry: &Entry) -> Self {
        let id = |alloc: &Arc<Alloc>| alloc.id();
        let mut allocs = BTreeSet::new();
        for event in entry.events() {
            match event {
                Event::NodeRegistered { node, .. }
                | Event::NodeSynced { node, .. }
                | Event::NodeMarkedDown { node }
                | Event::NodeCollected { node } => allocs.extend(cluster.live_allocs_on(*node).map(id)),
                Event::DeploymentProgressed(it) | Event::DeploymentEnded(it) => {
                    allocs.extend(cluster.allocs_of(it.incarnation).filter(|it| it.placement.canary).map(id));
                }
                _ => allocs.extend(event.alloc()),
            }
        }
        Self { before: instances(cluster, &allocs), allocs }
    }

    /// What has come, changed or gone, each with Nomad's type for that. A registration does not show its checks.
    pub fn changes(mut self, cluster: &Cluster) -> Vec<(&'static str, Listed)> {
        let is_same = |old: Listed, new: &Listed| {
            (old.tags(), &old.report().address, old.report().port, &old.node.datacenter)
                == (new.tags(), &new.report().address, new.report().port, &new.node.datacenter)
        };
        let mut changes = Vec::new();
        for (id, new) in instances(cluster, &self.allocs) {
            if !self.before.remove(&id).is_some_and(|old| is_same(old, &new)) {
                changes.push(("ServiceRegistration", new));
            }
        }
        changes.extend(self.before.into_values().map(|gone| ("ServiceDeregistration", gone)));
        changes
    }
}

fn instances(cluster: &Cluster, allocs: &BTreeSet<AllocId>) -> BTreeMap<String, Listed> {
    let rows = allocs.iter().filter_map(|&id| cluster.alloc(id));
    rows.flat_map(|alloc| catalog::of_alloc(cluster, alloc)).map(|listed| (listed.id(), listed)).collect()
}
