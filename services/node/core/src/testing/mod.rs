//! Support for tests: a [`Bench`] that fakes the core's log, clock and process table, and jobs to run on it.

#![allow(clippy::unwrap_used, clippy::new_without_default, reason = "this is test code")]

mod bench;

use std::net::Ipv4Addr;
use std::time::Duration;

use orch_model::job::{
    Driver, Group, JobKind, JobSpec, JobVersion, Labels, Lifecycle, LifecycleHook, Logs, RawExec, RestartMode,
    RestartPolicy, RetryLimit, Task,
};
use orch_model::node::{DEFAULT_DYNAMIC_PORTS, NodeInfo};
use orch_model::{Event, Incarnation, JobKey, Version};

pub use self::bench::*;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const RESTART: RestartPolicy = RestartPolicy {
    limit: RetryLimit { attempts: 2, interval: secs(1800) },
    delay: secs(16),
    mode: RestartMode::Fail,
    render_templates: false,
};

pub fn task(name: &str) -> Task {
    Task {
        name: name.into(),
        driver: Driver::RawExec(RawExec::default()),
        user: None,
        env: Labels::new(),
        meta: Labels::new(),
        constraints: Vec::new(),
        cpu_mhz: 100,
        memory_mb: 300,
        restart: RESTART,
        kill_signal: None,
        kill_timeout: secs(5),
        shutdown_delay: Duration::ZERO,
        logs: Logs { max_files: 10, max_file_mb: 10, disabled: false },
        leader: false,
        lifecycle: None,
        ..Task::default()
    }
}

pub fn service(tasks: Vec<Task>) -> JobVersion {
    let group = Group {
        name: "group".into(),
        count: 1,
        constraints: Vec::new(),
        meta: Labels::new(),
        restart: RESTART,
        reschedule: None,
        disk_mb: 300,
        ports: Vec::new(),
        shutdown_delay: Duration::ZERO,
        tasks,
        ..Group::default()
    };
    let spec = JobSpec {
        name: "job".into(),
        kind: JobKind::Service,
        region: "global".into(),
        priority: 50,
        datacenters: vec!["*".into()],
        node_pool: "default".into(),
        constraints: Vec::new(),
        meta: Labels::new(),
        groups: vec![group],
        ..JobSpec::default()
    };
    let job = JobKey::in_default_namespace("job");
    JobVersion { job, incarnation: Incarnation::from_u128(1), version: Version::ZERO, spec }
}

pub fn info() -> NodeInfo {
    NodeInfo {
        name: "node".into(),
        datacenter: "dc1".into(),
        pool: "default".into(),
        class: "".into(),
        address: Ipv4Addr::LOCALHOST.into(),
        capacity: Default::default(),
        dynamic_ports: DEFAULT_DYNAMIC_PORTS,
        drivers: [RawExec::NAME.into()].into(),
        attributes: [("kernel.name".into(), "linux".into())].into(),
        meta: Labels::new(),
        cores: Vec::new(),
    }
}

/// A service job with one task, `web`.
pub fn web() -> JobVersion {
    service(vec![task("web")])
}

pub fn batch(tasks: Vec<Task>) -> JobVersion {
    let mut job = service(tasks);
    job.spec.kind = JobKind::Batch;
    job
}

pub fn with_lifecycle(name: &str, hook: LifecycleHook, sidecar: bool) -> Task {
    Task { lifecycle: Some(Lifecycle { hook, sidecar }), ..task(name) }
}

/// How many untracked processes each `InventoryChanged` event has listed.
pub fn unexplained_counts(bench: &Bench) -> Vec<usize> {
    let count = |event: &Event| match event {
        Event::InventoryChanged { differences, .. } => Some(differences.unexplained.len()),
        _ => None,
    };
    bench.events().filter_map(count).collect()
}
