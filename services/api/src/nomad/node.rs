//! Nodes, whole and as a list's stubs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use orch_api_core::Reply;
use orch_model::job::Labels;
use orch_model::record::Stamp;
use orch_model::{Index, NodeId, Timestamp};
use orch_state::cluster::{Eligibility, Node, NodeStatus, Registration};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::blanks::Blanks;
use super::drain::{LastDrain, Strategy};
use super::resources;
use super::waiting::Wait;
use crate::filter::{Filter, FilterError};

const UNUSED: Blanks = Blanks {
    null: &[],
    text: &["CgroupParent", "ComputedClass", "IdentitySigningKeyID", "SecretID"],
    zero: &["LastAllocUpdateIndex", "LastMissedHeartbeatIndex", "NodeMaxAllocs"],
    off: &["GCVolumesOnNodeGC"],
    map: &["CSIControllerPlugins", "CSINodePlugins", "Links"],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Stub { resources: bool, attributes: bool },
    Whole,
}

#[derive(Clone)]
pub struct NodeView {
    id: NodeId,
    registration: Registration,
    status: NodeStatus,
    eligibility: Option<Eligibility>,
    drain: Option<Strategy>,
    last_drain: Option<LastDrain>,
    waiting: Vec<Wait>,
    modified: Stamp,
    detail: Detail,
}

impl NodeView {
    pub fn new(node: Node<'_>, detail: Detail) -> Self {
        let (registration, eligibility) = (node.registration.clone(), node.decisions.eligibility.clone());
        let (drain, last_drain, waiting) = (node.drain().map(Strategy::new), LastDrain::new(node), Vec::new());
        let (id, status, modified) = (node.id, node.status(), node.modified());
        Self { id, registration, status, eligibility, drain, last_drain, waiting, modified, detail }
    }

    pub fn passes(filter: &Filter, row: &Self) -> Result<bool, FilterError> {
        filter.accepts_stub(row, || Self { detail: Detail::Whole, ..row.clone() })
    }

    pub fn with_waits(self, waiting: Vec<Wait>) -> Self {
        Self { waiting, ..self }
    }

    /// The latest change of each kind, oldest first. The event stream has the earlier ones.
    fn events(&self) -> Vec<NodeEvent> {
        let mut events = vec![(self.registration.at, "Node registered".to_owned())];
        if let NodeStatus::Down { since } = self.status {
            events.push((since, "Node fell silent, and was marked down".to_owned()));
        }
        if let Some(Eligibility { eligible, reason, at }) = &self.eligibility {
            events.push((*at, format!("Node became {}: {reason}", eligibility_word(*eligible))));
        }
        events.extend(self.last_drain.as_ref().map(|it| (it.updated, format!("Node drain: {}", it.status))));
        events.sort();
        let event = |(at, message): (Stamp, _)| NodeEvent {
            message,
            subsystem: "Cluster",
            timestamp: at.time,
            details: (),
            create_index: at.index,
        };
        events.into_iter().map(event).collect()
    }
}

/// What a node's attributes under `prefix` say that it has, by name.
fn offered(attributes: &Labels, prefix: &str, shape: fn(&str, &str) -> Value) -> Value {
    let named = attributes.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
    named.map(|(name, value)| (name, shape(name, value))).collect()
}

fn eligibility_word(eligible: bool) -> &'static str {
    if eligible { "eligible" } else { "ineligible" }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Shape<'a> {
    #[serde(rename = "ID")]
    id: NodeId,
    name: &'a str,
    address: IpAddr,
    datacenter: &'a str,
    node_class: &'a str,
    node_pool: &'a str,
    version: &'a str,
    status: &'static str,
    status_description: &'static str,
    scheduling_eligibility: &'static str,
    drain: bool,
    last_drain: Option<&'a LastDrain>,
    drivers: BTreeMap<&'a str, Driver>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attributes: Option<&'a Labels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_resources: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reserved_resources: Option<Value>,
    host_volumes: Value,
    create_index: Index,
    modify_index: Index,
    #[serde(flatten)]
    whole: Option<Whole<'a>>,
}

/// What a stub leaves out.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Whole<'a> {
    /// Nodes open no port. Given none, Nomad's clients go through the api service.
    #[serde(rename = "HTTPAddr")]
    http_addr: &'static str,
    #[serde(rename = "TLSEnabled")]
    tls_enabled: bool,
    meta: &'a Labels,
    host_networks: Option<Value>,
    drain_strategy: Option<&'a Strategy>,
    waiting: &'a [Wait],
    status_updated_at: i64,
    events: Vec<NodeEvent>,
    #[serde(flatten)]
    blanks: Blanks,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Driver {
    detected: bool,
    healthy: bool,
    health_description: &'static str,
    update_time: Timestamp,
    attributes: BTreeMap<String, &'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct NodeEvent {
    message: String,
    subsystem: &'static str,
    timestamp: Timestamp,
    details: (),
    create_index: Index,
}

impl Serialize for NodeView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Registration { info, at: registered, .. } = &self.registration;
        let (resources, attributes) = match self.detail {
            Detail::Stub { resources, attributes } => (resources, attributes),
            Detail::Whole => (true, true),
        };
        let (status, status_description) = match self.status {
            NodeStatus::Initializing => ("initializing", "It waits for a scheduler to send its first sync"),
            NodeStatus::Ready => ("ready", ""),
            NodeStatus::Down { .. } => ("down", "Its heartbeats stopped"),
        };
        let driver = |name: &str| Driver {
            detected: true,
            healthy: true,
            health_description: "Healthy",
            update_time: registered.time,
            attributes: BTreeMap::from([(format!("driver.{name}"), "true")]),
        };
        let networks = offered(&info.attributes, "host_network.", |name, ip| json!({"Name": name, "CIDR": ip}));
        Shape {
            id: self.id,
            name: &info.name,
            address: info.address,
            datacenter: &info.datacenter,
            node_class: &info.class,
            node_pool: &info.pool,
            version: info.version(),
            status,
            status_description,
            scheduling_eligibility: eligibility_word(self.eligibility.as_ref().is_none_or(|it| it.eligible)),
            drain: self.drain.is_some(),
            last_drain: self.last_drain.as_ref(),
            drivers: info.drivers.iter().map(|name| (name.as_str(), driver(name))).collect(),
            attributes: attributes.then_some(&info.attributes),
            node_resources: resources.then(|| resources::of_node(info)),
            reserved_resources: resources.then(resources::none_reserved),
            host_volumes: offered(
                &info.attributes,
                "host_volume.",
                |name, mode| json!({"Name": name, "ReadOnly": mode == "ro", "Path": "", "ID": ""}),
            ),
            create_index: registered.index,
            modify_index: self.modified.index,
            whole: (self.detail == Detail::Whole).then(|| Whole {
                http_addr: "",
                tls_enabled: false,
                meta: &info.meta,
                host_networks: (networks != json!({})).then_some(networks),
                drain_strategy: self.drain.as_ref(),
                waiting: &self.waiting,
                status_updated_at: self.modified.time.to_utc().timestamp(),
                events: self.events(),
                blanks: UNUSED,
            }),
        }
        .serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeWritten {
    #[serde(rename = "EvalIDs")]
    eval_ids: (),
    eval_create_index: Index,
    node_modify_index: Index,
    index: Index,
}

impl From<Reply> for NodeWritten {
    fn from(reply: Reply) -> Self {
        Self { eval_ids: (), eval_create_index: Index::ZERO, node_modify_index: reply.modified, index: reply.index }
    }
}
