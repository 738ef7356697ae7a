//! Converts nodes to Nomad's JSON, either whole or as stubs, which are the shorter form that lists show.

use std::borrow::Cow;
use std::collections::BTreeMap;

use orch_model::job::Labels;
use orch_model::record::Stamp;
use orch_model::{Index, Name, NodeId};
use orch_nomad::node::{
    self as api, DrainStrategy, DriverInfo, HostNetwork, HostVolume, LastDrain, NodeDetails, NodeEvent, WholeNode,
};
use orch_nomad::resources::ReservedResources;
use orch_nomad::wait::Wait;
use orch_state::cluster::{Eligibility, Node, NodeStatus, Registration};
use serde::{Serialize, Serializer};

use super::{drain, resources};
use crate::filter::{Filter, FilterError};

#[derive(Clone, Copy)]
pub enum NodeDetail {
    Stub(StubOptions),
    Whole,
}

/// Which of its optional parts a stub includes.
#[derive(Clone, Copy)]
pub struct StubOptions {
    pub resources: bool,
    pub attributes: bool,
}

/// A copy of a node's state, taken under the state's lock and converted to JSON when this is serialised.
pub struct NodeView {
    id: NodeId,
    registration: Registration,
    status: NodeStatus,
    eligibility: Option<Eligibility>,
    drain: Option<DrainStrategy>,
    /// The latest drain, with the index at which its status last changed.
    last_drain: Option<(LastDrain, Index)>,
    waiting: Vec<Wait>,
    modified: Stamp,
    detail: NodeDetail,
}

impl NodeView {
    pub fn new(node: Node<'_>, detail: NodeDetail) -> Self {
        Self {
            id: node.id,
            registration: node.registration.clone(),
            status: node.status(),
            eligibility: node.decisions.eligibility.clone(),
            drain: node.drain().map(|(drain, started)| drain::strategy(drain, started)),
            last_drain: drain::last_drain(node),
            waiting: Vec::new(),
            modified: node.modified(),
            detail,
        }
    }

    pub fn with_waits(self, waiting: Vec<Wait>) -> Self {
        Self { waiting, ..self }
    }

    /// A filter can test every field of the whole node, even in a list of stubs.
    pub fn matches(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(row, || row.to_whole())
    }

    fn to_stub(&self, options: StubOptions) -> api::Node<'_> {
        let Registration { info, at: registered, .. } = &self.registration;
        let (status, status_description) = match self.status {
            NodeStatus::Initializing => {
                (api::NodeStatus::Initializing, "It waits for a scheduler to send its first sync")
            }
            NodeStatus::Ready => (api::NodeStatus::Ready, ""),
            NodeStatus::Down { .. } => (api::NodeStatus::Down, "Its heartbeats stopped"),
        };
        // A node registers only the drivers that work.
        let driver_info = |name: &str| DriverInfo {
            detected: true,
            healthy: true,
            health_description: Name::new_static("Healthy"),
            update_time: registered.time,
            attributes: BTreeMap::from([(format!("driver.{name}"), Name::new_static("true"))]),
        };
        let host_volumes = attributes_under(&info.attributes, "host_volume.")
            .map(|(name, mode)| (name.clone(), HostVolume { id: "", name, path: "", read_only: mode == "ro" }));
        let is_eligible = self.eligibility.as_ref().is_none_or(|eligibility| eligibility.eligible);
        api::Node {
            id: self.id,
            name: info.name.clone(),
            address: info.address,
            datacenter: info.datacenter.clone(),
            node_class: info.class.clone(),
            node_pool: info.pool.clone(),
            version: info.version().into(),
            status,
            status_description: Name::new_static(status_description),
            scheduling_eligibility: api::Eligibility::from_flag(is_eligible),
            drain: self.drain.is_some(),
            last_drain: self.last_drain.as_ref().map(|(drain, _)| Cow::Borrowed(drain)),
            drivers: info.drivers.iter().map(|name| (name.clone(), driver_info(name))).collect(),
            attributes: options.attributes.then_some(Cow::Borrowed(&info.attributes)),
            node_resources: options.resources.then(|| resources::of_node(info)),
            reserved_resources: options.resources.then(ReservedResources::default),
            host_volumes: host_volumes.collect(),
            create_index: registered.index,
            modify_index: self.modified.index,
        }
    }

    fn to_whole(&self) -> WholeNode<'_> {
        let info = &self.registration.info;
        let host_networks = attributes_under(&info.attributes, "host_network.")
            .map(|(name, address)| (name.clone(), HostNetwork { cidr: address.into(), name }));
        let details = NodeDetails {
            http_addr: "",
            tls_enabled: false,
            meta: Cow::Borrowed(&info.meta),
            host_networks: host_networks.collect(),
            drain_strategy: self.drain,
            waiting: Cow::Borrowed(&self.waiting),
            status_updated_at: self.modified.time.to_utc().timestamp(),
            events: self.latest_events(),
            unused: Default::default(),
        };
        WholeNode { node: self.to_stub(StubOptions { resources: true, attributes: true }), details }
    }

    /// Builds Nomad's node events. There is at most one of each kind, because the state keeps only the latest change.
    fn latest_events(&self) -> Vec<NodeEvent> {
        let mut changes = vec![(self.registration.at, "Node registered".to_owned())];
        if let NodeStatus::Down { since } = self.status {
            changes.push((since, "Node fell silent, and was marked down".to_owned()));
        }
        if let Some(Eligibility { eligible, reason, at }) = &self.eligibility {
            changes.push((*at, format!("Node became {}: {reason}", api::Eligibility::from_flag(*eligible))));
        }
        if let Some((drain, index)) = &self.last_drain {
            changes.push((Stamp { index: *index, time: drain.updated_at }, format!("Node drain: {}", drain.status)));
        }
        changes.sort();
        let to_event = |(at, message): (Stamp, String)| NodeEvent {
            message,
            subsystem: Name::new_static("Cluster"),
            timestamp: at.time,
            details: (),
            create_index: at.index,
        };
        changes.into_iter().map(to_event).collect()
    }
}

impl Serialize for NodeView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.detail {
            NodeDetail::Stub(options) => self.to_stub(options).serialize(serializer),
            NodeDetail::Whole => self.to_whole().serialize(serializer),
        }
    }
}

/// The attributes whose key starts with `prefix`, with that prefix removed.
fn attributes_under<'a>(attributes: &'a Labels, prefix: &'a str) -> impl Iterator<Item = (Name, &'a str)> {
    attributes.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?.into(), value.as_str())))
}
