//! Small jobs and nodes for tests to build on.

use std::time::Duration;

use orch_model::alloc::Resources;
use orch_model::job::*;
use orch_model::node::{DEFAULT_DYNAMIC_PORTS, NodeInfo};

/// A node with the capacity for ten allocs of [`job`].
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

/// A job with one group "g", which has one task "t".
pub fn job(kind: JobKind, count: u32) -> JobSpec {
    let task = Task {
        name: "t".into(),
        cpu_mhz: 100,
        memory_mb: 100,
        kill_timeout: Duration::from_secs(5),
        ..Task::default()
    };
    let group = Group { name: "g".into(), count, disk_mb: 10, tasks: vec![task], ..Group::default() };
    let datacenters = vec!["*".into()];
    let node_pool = "default".into();
    JobSpec { kind, priority: 50, datacenters, node_pool, groups: vec![group], ..JobSpec::default() }
}

/// A service like [`job`], with `change` applied to its group.
pub fn service(count: u32, change: impl FnOnce(&mut Group)) -> JobSpec {
    with_group(job(JobKind::Service, count), change)
}

pub fn with_group(mut job: JobSpec, change: impl FnOnce(&mut Group)) -> JobSpec {
    change(&mut job.groups[0]);
    job
}

/// The same job with another environment, which cannot be updated in place.
pub fn with_new_env(job: &JobSpec, value: &str) -> JobSpec {
    with_group(job.clone(), |group| drop(group.tasks[0].env.insert("RELEASE".into(), value.into())))
}

pub fn port(fixed: Option<u16>) -> Port {
    Port { label: "http".into(), fixed, ..Port::default() }
}

pub fn condition(left: &str, operator: Operator, right: &str) -> Constraint {
    Constraint { left: left.into(), operator, right: right.into() }
}

pub const HEALTH: HealthRule =
    HealthRule { check: HealthCheck::Checks, min_healthy_time: Duration::ZERO, deadline: Duration::from_secs(30) };

/// An `update` block that replaces one alloc at a time, with no canaries.
pub const ONE_BY_ONE: UpdateStrategy = UpdateStrategy {
    max_parallel: 1,
    health: HEALTH,
    progress_deadline: Duration::from_secs(60),
    canary: 0,
    auto_promote: false,
    auto_revert: false,
    stagger: Duration::ZERO,
};
