//! What an alloc holds and a node has. Nomad has an older and a newer shape for these, and its clients read both.

use std::collections::BTreeMap;
use std::net::IpAddr;

use orch_jobspec::json::write_lifecycle;
use orch_model::alloc::{Placement, PortGrant, Resources};
use orch_model::job::{Group, NetworkMode, Task};
use orch_model::node::NodeInfo;
use serde::Serialize;
use serde_json::{Value, json};

use super::OrEmpty;
use super::blanks::{Blanks, null_if_empty};

/// The older shape.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Flat<'a> {
    #[serde(rename = "CPU")]
    cpu: u64,
    cores: u64,
    #[serde(rename = "MemoryMB")]
    memory_mb: u64,
    #[serde(rename = "MemoryMaxMB")]
    memory_max_mb: u64,
    #[serde(rename = "DiskMB")]
    disk_mb: u64,
    networks: Option<[Network<'a>; 1]>,
    #[serde(flatten)]
    blanks: Blanks,
}

impl<'a> Flat<'a> {
    fn new(Resources { cpu_mhz, memory_mb, disk_mb }: Resources, network: Option<Network<'a>>) -> Self {
        let blanks = Blanks { null: &["Devices", "NUMA"], zero: &["IOPS", "SecretsMB"], ..Blanks::default() };
        Self { cpu: cpu_mhz, cores: 0, memory_mb, memory_max_mb: 0, disk_mb, networks: network.map(|it| [it]), blanks }
    }

    /// A task with no `memory_max` counts with its `memory`.
    pub fn of_alloc(placement: &Placement, group: Option<&Group>, network: Option<Network<'a>>) -> Self {
        let tasks = group.iter().flat_map(|group| &group.tasks);
        let memory_max_mb = tasks.map(|task| memory_max(task).max(task.resources().memory_mb)).sum();
        Self { cores: placement.cores.len() as u64, memory_max_mb, ..Self::new(placement.resources, network) }
    }

    /// What belongs to no one task.
    pub fn of_shared(placement: &Placement, network: Option<Network<'a>>) -> Self {
        Self::new(Resources { disk_mb: placement.resources.disk_mb, ..Resources::default() }, network)
    }

    pub fn of_task(task: &Task) -> Self {
        Self { cores: task.cores.into(), memory_max_mb: memory_max(task), ..Self::new(task.resources(), None) }
    }
}

fn memory_max(task: &Task) -> u64 {
    task.memory_max_mb.map_or(0, Into::into)
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Network<'a> {
    mode: &'static str,
    #[serde(rename = "IP")]
    ip: OrEmpty<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reserved_ports: Vec<Port<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dynamic_ports: Vec<Port<'a>>,
}

impl<'a> Network<'a> {
    /// `None` for an alloc with no ports on the host's network.
    pub fn of_alloc(placement: &'a Placement, group: Option<&'a Group>, ip: Option<IpAddr>) -> Option<Self> {
        let asked = |label: &str| group.iter().flat_map(|group| &group.ports).find(|it| it.label == label);
        let port = |grant: &'a PortGrant| {
            let host_network = asked(&grant.label).and_then(|it| it.host_network.as_deref()).unwrap_or("default");
            Port { host_network: Some(host_network), ..Port::new(grant, ip) }
        };
        let is_fixed = |port: &Port<'_>| asked(port.label).is_some_and(|it| it.fixed.is_some());
        let (reserved_ports, dynamic_ports) = placement.ports.iter().map(port).partition(is_fixed);
        let mode = group.map(|group| group.network.mode).unwrap_or_default();
        let network = Self { mode: mode.as_str(), ip: OrEmpty(ip), reserved_ports, dynamic_ports };
        (!placement.ports.is_empty() || mode != NetworkMode::Host).then_some(network)
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Port<'a> {
    label: &'a str,
    value: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<u16>,
    #[serde(rename = "HostIP")]
    host_ip: OrEmpty<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_network: Option<&'a str>,
}

impl<'a> Port<'a> {
    fn new(grant: &'a PortGrant, ip: Option<IpAddr>) -> Self {
        let host_ip = OrEmpty(grant.address.or(ip));
        Self { label: &grant.label, value: grant.port, to: grant.to, host_ip, host_network: None }
    }
}

/// The newer shape.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocated<'a> {
    tasks: BTreeMap<&'a str, Value>,
    task_lifecycles: BTreeMap<&'a str, Option<Value>>,
    shared: Shared<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Shared<'a> {
    #[serde(rename = "DiskMB")]
    disk_mb: u64,
    networks: Option<[Network<'a>; 1]>,
    #[serde(serialize_with = "null_if_empty")]
    ports: Vec<Port<'a>>,
}

impl<'a> Allocated<'a> {
    pub fn new(placement: &'a Placement, group: Option<&'a Group>, ip: Option<IpAddr>) -> Self {
        let tasks = || group.iter().flat_map(|group| &group.tasks);
        // The tasks take the alloc's cores in their order.
        let mut cores = placement.cores.iter();
        let mut of_task = |task: &Task| {
            let Resources { cpu_mhz, memory_mb, .. } = task.resources();
            let reserved: Vec<_> = cores.by_ref().take(task.cores as usize).collect();
            json!({
                "Cpu": {"CpuShares": cpu_mhz, "ReservedCores": (!reserved.is_empty()).then_some(reserved)},
                "Memory": {"MemoryMB": memory_mb, "MemoryMaxMB": memory_max(task)},
                "Devices": null, "Networks": null,
            })
        };
        Self {
            tasks: tasks().map(|task| (task.name.as_str(), of_task(task))).collect(),
            task_lifecycles: tasks().map(|task| (task.name.as_str(), write_lifecycle(task))).collect(),
            shared: Shared {
                disk_mb: placement.resources.disk_mb,
                networks: Network::of_alloc(placement, group, ip).map(|network| [network]),
                ports: placement.ports.iter().map(|grant| Port::new(grant, ip)).collect(),
            },
        }
    }
}

pub fn of_node(info: &NodeInfo) -> Value {
    let Resources { cpu_mhz, memory_mb, disk_mb } = info.capacity;
    json!({
        "Cpu": {"CpuShares": cpu_mhz, "TotalCpuCores": info.cores.len(), "ReservableCpuCores": info.cores},
        "Memory": {"MemoryMB": memory_mb},
        "Disk": {"DiskMB": disk_mb},
        "Networks": [{"Mode": "host", "IP": info.address}],
        "MinDynamicPort": info.dynamic_ports.start(),
        "MaxDynamicPort": info.dynamic_ports.end(),
        "Devices": null, "NodeNetworks": null, "Processors": {"Topology": null},
    })
}

/// A node offers only what it has not set aside.
pub fn none_reserved() -> Value {
    json!({
        "Cpu": {"CpuShares": 0, "ReservedCpuCores": null},
        "Memory": {"MemoryMB": 0},
        "Disk": {"DiskMB": 0},
        "Networks": {"ReservedHostPorts": ""},
    })
}
