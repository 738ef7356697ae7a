//! What an alloc holds and a node has. Nomad has an older and a newer shape for these, and its clients read both.

use std::collections::BTreeMap;
use std::net::IpAddr;

use orch_events::alloc::{Placement, PortGrant, Resources};
use orch_events::job::{Group, NetworkMode};
use serde::Serialize;

use super::OrEmpty;

/// The older shape.
#[derive(Serialize)]
pub struct Flat<'a> {
    #[serde(rename = "CPU")]
    cpu: u64,
    #[serde(rename = "MemoryMB")]
    memory_mb: u64,
    #[serde(rename = "DiskMB")]
    disk_mb: u64,
    #[serde(rename = "Networks")]
    networks: Option<[Network<'a>; 1]>,
}

impl<'a> Flat<'a> {
    pub fn new(Resources { cpu_mhz, memory_mb, disk_mb }: Resources, network: Option<Network<'a>>) -> Self {
        Self { cpu: cpu_mhz, memory_mb, disk_mb, networks: network.map(|network| [network]) }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Network<'a> {
    mode: &'static str,
    #[serde(rename = "IP")]
    ip: OrEmpty<IpAddr>,
    reserved_ports: Vec<Port<'a>>,
    dynamic_ports: Vec<Port<'a>>,
}

impl<'a> Network<'a> {
    /// `None` for an alloc with no ports on the host's network.
    pub fn of_alloc(placement: &'a Placement, group: Option<&Group>, ip: Option<IpAddr>) -> Option<Self> {
        let asked = || group.iter().flat_map(|group| &group.ports);
        let is_fixed = |port: &Port<'_>| asked().any(|it| it.label == port.label && it.fixed.is_some());
        let (reserved_ports, dynamic_ports) = placement.ports.iter().map(|it| Port::new(it, ip)).partition(is_fixed);
        let mode = group.map(|group| group.network.mode).unwrap_or_default();
        let network = Self { mode: mode.as_str(), ip: OrEmpty(ip), reserved_ports, dynamic_ports };
        (!placement.ports.is_empty() || mode != NetworkMode::Host).then_some(network)
    }

    pub fn of_host(ip: Option<IpAddr>) -> Self {
        Self { mode: "host", ip: OrEmpty(ip), reserved_ports: Vec::new(), dynamic_ports: Vec::new() }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Port<'a> {
    label: &'a str,
    value: u16,
    to: u16,
    #[serde(rename = "HostIP")]
    host_ip: OrEmpty<IpAddr>,
}

impl<'a> Port<'a> {
    fn new(grant: &'a PortGrant, ip: Option<IpAddr>) -> Self {
        Self {
            label: &grant.label,
            value: grant.port,
            to: grant.to.unwrap_or(0),
            host_ip: OrEmpty(grant.address.or(ip)),
        }
    }
}

/// The newer shape.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Nested {
    cpu: Cpu,
    memory: Memory,
    disk: Disk,
}

#[derive(Serialize)]
struct Cpu {
    #[serde(rename = "CpuShares")]
    mhz: u64,
}

#[derive(Serialize)]
struct Memory {
    #[serde(rename = "MemoryMB")]
    mb: u64,
}

#[derive(Serialize)]
struct Disk {
    #[serde(rename = "DiskMB")]
    mb: u64,
}

impl From<Resources> for Nested {
    fn from(Resources { cpu_mhz, memory_mb, disk_mb }: Resources) -> Self {
        Self { cpu: Cpu { mhz: cpu_mhz }, memory: Memory { mb: memory_mb }, disk: Disk { mb: disk_mb } }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocated<'a> {
    tasks: BTreeMap<&'a str, Nested>,
    shared: Shared<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Shared<'a> {
    #[serde(rename = "DiskMB")]
    disk_mb: u64,
    networks: Option<[Network<'a>; 1]>,
    ports: Vec<Port<'a>>,
}

impl<'a> Allocated<'a> {
    pub fn new(placement: &'a Placement, group: Option<&'a Group>, ip: Option<IpAddr>) -> Self {
        let tasks = group.iter().flat_map(|group| &group.tasks);
        Self {
            tasks: tasks.map(|task| (task.name.as_str(), task.resources().into())).collect(),
            shared: Shared {
                disk_mb: placement.resources.disk_mb,
                networks: Network::of_alloc(placement, group, ip).map(|network| [network]),
                ports: placement.ports.iter().map(|grant| Port::new(grant, ip)).collect(),
            },
        }
    }
}
