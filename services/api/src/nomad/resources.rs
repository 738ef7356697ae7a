//! Converts the resources that an alloc holds and that a node has.
//!
//! In these functions, `group` is `None` once the alloc's version of its job has been collected, and `node_address` is
//! `None` once its node has been collected.

use std::collections::BTreeMap;
use std::net::IpAddr;

use orch_jobspec::json::write_lifecycle;
use orch_model::Name;
use orch_model::alloc::{AllocatedPort, Placement, Resources};
use orch_model::job::{Group, NetworkMode, Task};
use orch_model::node::NodeInfo;
use orch_nomad::OrEmpty;
use orch_nomad::resources::{
    AllocatedResources, Disk, FlatResources, Memory, Network, NodeCpu, NodeNetwork, NodeResources, Port,
    SharedResources, TaskCpu, TaskMemory, TaskResources,
};

/// Converts to Nomad's older, flat form of resources.
fn flat(Resources { cpu_mhz, memory_mb, disk_mb }: Resources, network: Option<Network>) -> FlatResources {
    FlatResources {
        cpu: cpu_mhz,
        cores: 0,
        memory_mb,
        memory_max_mb: 0,
        disk_mb,
        networks: network.map(|network| [network]),
        unused: Default::default(),
    }
}

/// The resources of the whole alloc. A task with no `memory_max` counts with its `memory` towards `MemoryMaxMB`.
pub fn flat_total(placement: &Placement, tasks: &[Task], network: Option<Network>) -> FlatResources {
    let memory_max_mb = tasks.iter().map(|task| memory_max_mb(task).max(task.resources().memory_mb)).sum();
    FlatResources { cores: placement.cores.len() as u64, memory_max_mb, ..flat(placement.resources, network) }
}

/// The disk and the network, which belong to no single task.
pub fn flat_shared(placement: &Placement, network: Option<Network>) -> FlatResources {
    flat(Resources { disk_mb: placement.resources.disk_mb, ..Resources::default() }, network)
}

pub fn flat_task(task: &Task) -> FlatResources {
    FlatResources { cores: task.cores.into(), memory_max_mb: memory_max_mb(task), ..flat(task.resources(), None) }
}

fn memory_max_mb(task: &Task) -> u64 {
    task.memory_max_mb.map_or(0, Into::into)
}

/// Returns `None` for an alloc that uses the host's network and has no ports.
pub fn network(placement: &Placement, group: Option<&Group>, node_address: Option<IpAddr>) -> Option<Network> {
    let mode = group.map(|group| group.network.mode).unwrap_or_default();
    if placement.ports.is_empty() && mode == NetworkMode::Host {
        return None;
    }
    let mut network = Network {
        mode: mode.as_str().into(),
        ip: OrEmpty(node_address),
        reserved_ports: Vec::new(),
        dynamic_ports: Vec::new(),
    };
    for grant in placement.ports.iter() {
        let requested = group.and_then(|group| group.ports.iter().find(|port| port.label == grant.label));
        let host_network = requested.and_then(|port| port.host_network.clone()).unwrap_or(Name::new_static("default"));
        let is_static = requested.is_some_and(|port| port.fixed.is_some());
        let ports = if is_static { &mut network.reserved_ports } else { &mut network.dynamic_ports };
        ports.push(Port { host_network: Some(host_network), ..port(grant, node_address) });
    }
    Some(network)
}

fn port(grant: &AllocatedPort, node_address: Option<IpAddr>) -> Port {
    let host_ip = OrEmpty(grant.address.or(node_address));
    Port { label: grant.label.clone(), value: grant.port, to: grant.to, host_ip, host_network: None }
}

pub fn allocated(placement: &Placement, group: Option<&Group>, node_address: Option<IpAddr>) -> AllocatedResources {
    let mut tasks = BTreeMap::new();
    let mut task_lifecycles = BTreeMap::new();
    // The alloc's reserved cores are divided among its tasks, in the order in which the job lists them.
    let mut cores = placement.cores.iter().copied();
    for task in group.map_or(&[][..], |group| &group.tasks) {
        let Resources { cpu_mhz, memory_mb, .. } = task.resources();
        let cpu = TaskCpu { cpu_shares: cpu_mhz, reserved_cores: cores.by_ref().take(task.cores as usize).collect() };
        let memory = TaskMemory { memory_mb, memory_max_mb: memory_max_mb(task) };
        tasks.insert(task.name.clone(), TaskResources { cpu, devices: (), memory, networks: () });
        task_lifecycles.insert(task.name.clone(), write_lifecycle(task));
    }
    let shared = SharedResources {
        disk_mb: placement.resources.disk_mb,
        networks: network(placement, group, node_address).map(|network| [network]),
        ports: placement.ports.iter().map(|grant| port(grant, node_address)).collect(),
    };
    AllocatedResources { tasks, task_lifecycles, shared }
}

pub fn of_node(info: &NodeInfo) -> NodeResources {
    let Resources { cpu_mhz, memory_mb, disk_mb } = info.capacity;
    NodeResources {
        cpu: NodeCpu {
            cpu_shares: cpu_mhz,
            reservable_cpu_cores: info.cores.clone(),
            total_cpu_cores: info.cores.len(),
        },
        devices: (),
        disk: Disk { disk_mb },
        max_dynamic_port: *info.dynamic_ports.end(),
        memory: Memory { memory_mb },
        min_dynamic_port: *info.dynamic_ports.start(),
        networks: [NodeNetwork { ip: info.address, mode: Name::new_static("host") }],
        node_networks: (),
        processors: Default::default(),
    }
}
