//! Nodes, their drains and their metadata.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use orch_model::job::Labels;
use orch_model::node::MetaChanges;
use orch_model::{Index, Name, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::NullIfEmpty;
use crate::encoding::unused_fields;
use crate::resources::{NodeResources, ReservedResources};
use crate::wait::Wait;

/// A node, as a list shows it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Node<'a> {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: Name,
    pub address: IpAddr,
    pub datacenter: Name,
    pub node_class: Name,
    pub node_pool: Name,
    pub version: Name,
    pub status: NodeStatus,
    pub status_description: Name,
    pub scheduling_eligibility: Eligibility,
    /// Whether a drain is under way.
    pub drain: bool,
    pub last_drain: Option<Cow<'a, LastDrain>>,
    pub drivers: BTreeMap<Name, DriverInfo>,
    /// In a list, only with `os=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Cow<'a, Labels>>,
    /// In a list, only with `resources=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_resources: Option<NodeResources>,
    /// In a list, only with `resources=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_resources: Option<ReservedResources>,
    #[serde(default)]
    pub host_volumes: BTreeMap<Name, HostVolume>,
    pub create_index: Index,
    pub modify_index: Index,
}

/// A node with all of its fields.
// This has no `Deserialize`. `orchctl` parses the same reply once as each of the two parts, which compiles to less code
// than deserialising through `flatten`.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WholeNode<'a> {
    #[serde(flatten)]
    pub node: Node<'a>,
    #[serde(flatten)]
    pub details: NodeDetails<'a>,
}

/// The fields of a node that a list leaves out.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeDetails<'a> {
    /// Always empty, because nodes open no port. Nomad's clients then go through the api service.
    #[serde(rename = "HTTPAddr", skip_deserializing)]
    pub http_addr: &'static str,
    /// Always false.
    #[serde(rename = "TLSEnabled", skip_deserializing)]
    pub tls_enabled: bool,
    pub meta: Cow<'a, Labels>,
    pub host_networks: NullIfEmpty<BTreeMap<Name, HostNetwork>>,
    pub drain_strategy: Option<DrainStrategy>,
    /// What the node's drain is waiting for. Nomad has no such field.
    pub waiting: Cow<'a, [Wait]>,
    /// Seconds since 1970.
    pub status_updated_at: i64,
    /// The latest change of each kind, oldest first.
    pub events: Vec<NodeEvent>,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedNodeFields,
}

unused_fields! {
    UnusedNodeFields {
        EmptyString: ["CgroupParent", "ComputedClass", "IdentitySigningKeyID", "SecretID"],
        Zero: ["LastAllocUpdateIndex", "LastMissedHeartbeatIndex", "NodeMaxAllocs"],
        False: ["GCVolumesOnNodeGC"],
        EmptyObject: ["CSIControllerPlugins", "CSINodePlugins", "Links"],
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NodeStatus {
    Initializing,
    Ready,
    Down,
}

/// Whether new allocs may be placed on a node.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Eligibility {
    Eligible,
    Ineligible,
}

impl Eligibility {
    pub fn from_flag(is_eligible: bool) -> Self {
        if is_eligible { Self::Eligible } else { Self::Ineligible }
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DriverInfo {
    pub detected: bool,
    pub healthy: bool,
    pub health_description: Name,
    pub update_time: Timestamp,
    #[serde(default)]
    pub attributes: BTreeMap<String, Name>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HostVolume {
    /// Always empty.
    #[serde(rename = "ID", skip_deserializing)]
    pub id: &'static str,
    pub name: Name,
    /// Always empty, because a node does not publish its paths.
    #[serde(skip_deserializing)]
    pub path: &'static str,
    pub read_only: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HostNetwork {
    #[serde(rename = "CIDR")]
    pub cidr: Name,
    pub name: Name,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeEvent {
    pub message: String,
    pub subsystem: Name,
    pub timestamp: Timestamp,
    /// Always null.
    #[serde(skip_deserializing)]
    pub details: (),
    pub create_index: Index,
}

/// The drain that is under way.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DrainStrategy {
    /// Nanoseconds. Zero means no deadline, and a negative value means at once.
    pub deadline: i64,
    pub ignore_system_jobs: bool,
    pub force_deadline: Option<Timestamp>,
    pub started_at: Timestamp,
}

/// A node's latest drain. If it was cancelled, both times are those of the cancellation.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct LastDrain {
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    pub status: DrainStatus,
    pub meta: NullIfEmpty<Labels>,
    /// Always empty, because the log records the user's name and not the token.
    #[serde(rename = "AccessorID", skip_deserializing)]
    pub accessor: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DrainStatus {
    Draining,
    Complete,
    Canceled,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct EligibilityRequest {
    #[serde(rename = "NodeID")]
    pub node_id: Option<String>,
    /// `eligible` or `ineligible`.
    pub eligibility: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DrainRequest {
    #[serde(rename = "NodeID")]
    pub node_id: Option<String>,
    /// Without it, the request cancels the drain.
    pub drain_spec: Option<DrainSpec>,
    /// Whether a cancellation also makes the node eligible. It is ignored if `DrainSpec` is set.
    pub mark_eligible: Option<bool>,
    pub meta: Option<Labels>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DrainSpec {
    /// Nanoseconds. Zero means no deadline, and a negative value means at once.
    pub deadline: Option<i64>,
    pub ignore_system_jobs: Option<bool>,
}

impl DrainSpec {
    /// The deadline that orch's own tools give a drain.
    pub const DEFAULT_TIME: Duration = Duration::from_hours(1);

    /// The time until the deadline, or `None` if there is no deadline.
    pub fn time_allowed(&self) -> Option<Duration> {
        match self.deadline.unwrap_or(0) {
            0 => None,
            ..0 => Some(Duration::ZERO),
            nanos => Some(Duration::from_nanos(nanos.unsigned_abs())),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeUpdateReply {
    /// Always null.
    #[serde(rename = "EvalIDs")]
    pub eval_ids: (),
    /// Always 0.
    pub eval_create_index: Index,
    pub node_modify_index: Index,
    pub index: Index,
}

/// A node's metadata, and where each key comes from.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeMeta {
    /// The keys that were set through the API. Null marks a key that was removed.
    pub dynamic: MetaChanges,
    /// The result of applying `Dynamic` to `Static`.
    pub meta: Labels,
    /// The keys that the node's agent was started with.
    #[serde(rename = "Static")]
    pub configured: Labels,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeMetaRequest {
    #[serde(rename = "NodeID")]
    pub node_id: Option<String>,
    /// The keys to set. Null removes a key.
    #[serde(default)]
    pub meta: MetaChanges,
}
