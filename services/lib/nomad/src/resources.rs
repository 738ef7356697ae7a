//! The resources that an alloc holds and that a node has.
//!
//! Nomad has an older, flat form for an alloc's resources and a newer, nested one. Its clients read both.

use std::collections::BTreeMap;
use std::net::IpAddr;

use orch_model::Name;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::encoding::unused_fields;
use crate::{NullIfEmpty, OrEmpty};

/// Resources in Nomad's older form.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct FlatResources {
    /// MHz.
    #[serde(rename = "CPU")]
    pub cpu: u64,
    pub cores: u64,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: u64,
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
    pub networks: Option<[Network; 1]>,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten)]
    pub unused: UnusedFlatFields,
}

unused_fields! {
    UnusedFlatFields { Null: ["Devices", "NUMA"], Zero: ["IOPS", "SecretsMB"] }
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Network {
    pub mode: Name,
    #[serde(rename = "IP")]
    pub ip: OrEmpty<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved_ports: Vec<Port>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dynamic_ports: Vec<Port>,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Port {
    pub label: Name,
    /// The port on the host.
    pub value: u16,
    /// The port inside the alloc's network, if it is mapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<u16>,
    #[serde(rename = "HostIP")]
    pub host_ip: OrEmpty<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_network: Option<Name>,
}

/// An alloc's resources in Nomad's newer form.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AllocatedResources {
    pub tasks: BTreeMap<Name, TaskResources>,
    /// Each task's `Lifecycle` block, as in the job.
    #[serde(default)]
    pub task_lifecycles: BTreeMap<Name, Option<Value>>,
    pub shared: SharedResources,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskResources {
    pub cpu: TaskCpu,
    /// Always null.
    #[serde(skip_deserializing)]
    pub devices: (),
    pub memory: TaskMemory,
    /// Always null.
    #[serde(skip_deserializing)]
    pub networks: (),
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskCpu {
    /// MHz.
    pub cpu_shares: u64,
    pub reserved_cores: NullIfEmpty<Vec<u16>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskMemory {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    #[serde(rename = "MemoryMaxMB", default)]
    pub memory_max_mb: u64,
}

/// The resources that belong to an alloc as a whole.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SharedResources {
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
    pub networks: Option<[Network; 1]>,
    pub ports: NullIfEmpty<Vec<Port>>,
}

/// What a node offers to allocs.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeResources {
    pub cpu: NodeCpu,
    /// Always null.
    #[serde(skip_deserializing)]
    pub devices: (),
    pub disk: Disk,
    pub max_dynamic_port: u16,
    pub memory: Memory,
    pub min_dynamic_port: u16,
    pub networks: [NodeNetwork; 1],
    /// Always null.
    #[serde(skip_deserializing)]
    pub node_networks: (),
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(skip_deserializing)]
    pub processors: UnusedProcessors,
}

unused_fields! {
    UnusedProcessors { Null: ["Topology"] }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeCpu {
    /// MHz.
    pub cpu_shares: u64,
    #[serde(default)]
    pub reservable_cpu_cores: Vec<u16>,
    #[serde(default)]
    pub total_cpu_cores: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Memory {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Disk {
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodeNetwork {
    #[serde(rename = "IP")]
    pub ip: IpAddr,
    pub mode: Name,
}

/// Always zero: what a node reserves for itself is already subtracted from its `NodeResources`.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ReservedResources {
    #[serde(skip_deserializing)]
    pub cpu: UnusedReservedCpu,
    pub disk: Disk,
    pub memory: Memory,
    #[serde(skip_deserializing)]
    pub networks: UnusedReservedNetworks,
}

unused_fields! {
    UnusedReservedCpu { Zero: ["CpuShares"], Null: ["ReservedCpuCores"] }
}

unused_fields! {
    UnusedReservedNetworks { EmptyString: ["ReservedHostPorts"] }
}
