//! Reads the service catalog, for Nomad's routes, Consul's routes, DNS and the nodes' template queries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::job::{Labels, Provider, Weights};
use orch_model::node::NodeInfo;
use orch_model::query::{Check, Host, Instance};
use orch_model::service::{CheckReport, CheckStatus, ServiceReport};
use orch_model::{JobKey, Name, NodeId};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node, NodeStatus, ServiceKey};

/// One instance of a service. It holds only `Arc`s to the state's rows, so it is cheap to create under the view's lock.
#[derive(Clone)]
pub struct ServiceInstance {
    pub alloc: Arc<Alloc>,
    pub node: Arc<NodeInfo>,
    /// The instance's position among its alloc's services.
    position: usize,
    /// Whether the alloc is a canary that has not been promoted.
    is_canary: bool,
}

/// Returns the instances that one alloc has in the catalog.
pub fn of_alloc(cluster: &Cluster, alloc: &Arc<Alloc>) -> impl Iterator<Item = ServiceInstance> {
    let is_canary = cluster.is_unpromoted_canary(alloc);
    (0..cluster.listed(alloc).len()).filter_map(move |position| {
        let node = Arc::clone(cluster.node(alloc.node())?.info());
        Some(ServiceInstance { alloc: Arc::clone(alloc), node, position, is_canary })
    })
}

/// Returns the instances of a service, in every namespace.
pub fn of_service(cluster: &Cluster, key: &ServiceKey) -> impl Iterator<Item = ServiceInstance> {
    let listed = cluster.offering(key).flat_map(move |alloc| of_alloc(cluster, alloc));
    listed.filter(move |instance| ServiceKey::new(instance.name()) == *key)
}

pub fn all(cluster: &Cluster) -> impl Iterator<Item = ServiceInstance> {
    cluster.service_keys().flat_map(|key| of_service(cluster, key))
}

/// Returns each service name, with the tags of all its instances.
pub fn tags_by_name<'a>(instances: impl IntoIterator<Item = &'a ServiceInstance>) -> BTreeMap<Name, BTreeSet<String>> {
    let mut names: BTreeMap<Name, BTreeSet<String>> = BTreeMap::new();
    for instance in instances {
        names.entry(instance.name().clone()).or_default().extend(instance.tags().iter().cloned());
    }
    names
}

/// Returns the ready nodes, which are the ones that the catalog shows, in the order of their ids.
pub fn nodes(cluster: &Cluster) -> impl Iterator<Item = Node<'_>> {
    cluster.nodes(..).filter(|node| node.status() == NodeStatus::Ready)
}

pub fn datacenters(cluster: &Cluster) -> BTreeSet<Name> {
    nodes(cluster).map(|node| node.info().datacenter.clone()).collect()
}

/// Describes a node as templates and Consul's routes show it, without its meta.
pub fn host(id: NodeId, info: &NodeInfo) -> Host {
    Host {
        id,
        name: info.name.clone(),
        datacenter: info.datacenter.clone(),
        address: info.address,
        meta: Labels::new(),
    }
}

/// Counts a pending check as critical, so that clients that route by health avoid an instance until its check has
/// passed.
pub fn effective_status(status: CheckStatus) -> CheckStatus {
    if status == CheckStatus::Pending { CheckStatus::Critical } else { status }
}

impl ServiceInstance {
    /// Returns what the node last reported about this service.
    pub fn report(&self) -> &ServiceReport {
        &self.alloc.services()[self.position]
    }

    pub fn name(&self) -> &Name {
        &self.report().name
    }

    pub fn job(&self) -> &JobKey {
        &self.alloc.placement.job
    }

    /// Whether a Consul client in `namespace` sees this instance by default. Services with the `consul` provider are
    /// visible from every namespace.
    pub fn is_seen_from(&self, namespace: &str) -> bool {
        self.report().provider == Provider::Consul || self.job().namespace() == namespace
    }

    pub fn host(&self) -> Host {
        host(self.alloc.node(), &self.node)
    }

    /// Returns the instance's id in Nomad's format. Services that differ only in provider or address get a number as a
    /// suffix.
    pub fn id(&self) -> String {
        let report = self.report();
        let placement = &self.alloc.placement;
        let owner = report.task.as_ref().map_or_else(|| format!("group-{}", placement.group), Name::to_string);
        let label = report.port.map(|port| {
            let grant = placement.ports.iter().find(|grant| grant.port == port);
            grant.map_or_else(|| port.to_string(), |grant| grant.label.to_string())
        });
        let id = format!("_nomad-task-{}-{owner}-{}-{}", placement.alloc, report.name, label.unwrap_or_default());
        let has_same_id = |other: &&ServiceReport| {
            (&other.name, &other.task, other.port) == (&report.name, &report.task, report.port)
        };
        match self.alloc.services()[..self.position].iter().filter(has_same_id).count() {
            0 => id,
            earlier => format!("{id}-{}", earlier + 1),
        }
    }

    pub fn tags(&self) -> &[String] {
        let listing = &self.report().listing;
        if self.is_canary && !listing.canary_tags.is_empty() { &listing.canary_tags } else { &listing.tags }
    }

    pub fn has_tag(&self, wanted: &str) -> bool {
        self.tags().iter().any(|tag| tag.eq_ignore_ascii_case(wanted))
    }

    pub fn meta(&self) -> &Labels {
        let listing = &self.report().listing;
        if self.is_canary && !listing.canary_meta.is_empty() { &listing.canary_meta } else { &listing.meta }
    }

    pub fn weights(&self) -> Weights {
        self.report().listing.weights.unwrap_or(Weights { passing: 1, warning: 1 })
    }

    /// Returns the worst status among the instance's checks.
    pub fn status(&self) -> CheckStatus {
        let has =
            |status: &CheckStatus| self.report().checks.iter().any(|check| effective_status(check.status) == *status);
        [CheckStatus::Critical, CheckStatus::Warning].into_iter().find(has).unwrap_or(CheckStatus::Passing)
    }

    /// Converts the instance to the form that a template gets.
    pub fn instance(&self) -> Instance {
        let report = self.report();
        Instance {
            id: self.id(),
            name: report.name.clone(),
            job: self.job().clone(),
            alloc: self.alloc.id(),
            node: self.host(),
            address: report.address.clone(),
            port: report.port,
            tags: self.tags().to_vec(),
            meta: self.meta().clone(),
            tagged_addresses: report.listing.tagged_addresses.clone(),
            weights: report.listing.weights,
            status: self.status(),
            checks: Vec::new(),
        }
    }

    /// Like [`Self::instance`], with the checks and the node's meta, which only Consul's view of an instance includes.
    pub fn detailed_instance(&self) -> Instance {
        let check = |check: &CheckReport| Check {
            name: check.name.clone(),
            status: effective_status(check.status),
            output: check.output.clone(),
        };
        let node = Host { meta: self.node.meta.clone(), ..self.host() };
        Instance { node, checks: self.report().checks.iter().map(check).collect(), ..self.instance() }
    }
}
