//! Small jobs and nodes for tests to build on.

use std::time::Duration;

use orch_events::alloc::Resources;
use orch_events::job::{Group, JobKind, JobSpec, RawExec, Task};
use orch_events::node::{DEFAULT_DYNAMIC_PORTS, NodeInfo};

/// It has room for ten of [`job`]'s allocs.
pub fn node(name: &str) -> NodeInfo {
    NodeInfo {
        name: name.into(),
        datacenter: "dc1".into(),
        pool: "default".into(),
        class: "".into(),
        address: [127, 0, 0, 1].into(),
        capacity: Resources { cpu_mhz: 4_000, memory_mb: 1_000, disk_mb: 10_000 },
        cores: vec![0, 1, 2, 3],
        dynamic_ports: DEFAULT_DYNAMIC_PORTS,
        drivers: [RawExec::NAME.into()].into(),
        attributes: Default::default(),
        meta: Default::default(),
    }
}

pub fn job(kind: JobKind, count: u32) -> JobSpec {
    let task = Task {
        name: "t".into(),
        cpu_mhz: 100,
        memory_mb: 100,
        kill_timeout: Duration::from_secs(5),
        ..Task::default()
    };
    let group = Group { name: "g".into(), count, disk_mb: 10, tasks: vec![task], ..Group::default() };
    let (datacenters, node_pool) = (vec!["*".into()], "default".into());
    JobSpec { kind, priority: 50, datacenters, node_pool, groups: vec![group], ..JobSpec::default() }
}
