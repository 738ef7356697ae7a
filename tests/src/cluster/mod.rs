//! A cluster of real processes on loopback, for one test. Every error here panics, which fails the test.
//!
//! Every process of a cluster inherits the variable `MARKERS`, which names a directory that belongs to that cluster
//! alone. Tasks write marker files there for the test to read. The variable also identifies the cluster's processes in
//! the process table, so that they can be found and killed.

mod api;
mod job;
mod nomad;
mod ports;
mod processes;
mod program;
mod service;

use std::fs;
use std::path::{Path, PathBuf};

use orch_harness::{Nats, until};
use serde_json::Value;
use tempfile::TempDir;

pub use self::api::{Api, Reply, text};
pub use self::job::{FOREVER, Job, group, task};
pub use self::nomad::Nomad;
pub use self::processes::{HostProcess, Task};
pub use self::program::{Output, Release, example, orchctl, orchd};
pub use self::service::{Role, Service};
pub use rustix::process::Signal;

/// Dropping a cluster kills every process that it started, including keepers and tasks, and no other process.
pub struct Cluster {
    services: Vec<Service>,
    nats: Option<Nats>,
    dir: TempDir,
}

impl Cluster {
    /// Starts one NATS server, an `orchd server` named `server`, and nodes named `n1`, `n2` and so on. Returns once all
    /// are ready.
    pub fn with_nodes(count: usize) -> Self {
        let cluster = Self::on_nats(1).with(Role::Server, "server", &[]);
        (1..=count).fold(cluster, |cluster, n| cluster.with(Role::Node, &format!("n{n}"), &[])).ready()
    }

    /// Starts this many NATS servers, and no service.
    pub fn on_nats(servers: usize) -> Self {
        Self::on(Nats::cluster(servers))
    }

    /// Uses these NATS servers, and starts no service.
    pub fn on(nats: Nats) -> Self {
        Self::new(Some(nats))
    }

    /// Creates a cluster whose one NATS server is configured but not started.
    pub fn before_nats() -> Self {
        Self::on(Nats::stopped(1))
    }

    /// Creates a cluster for [`Role::Dev`], which has an embedded log.
    pub fn without_nats() -> Self {
        Self::new(None)
    }

    fn new(nats: Option<Nats>) -> Self {
        let dir = tempfile::Builder::new().prefix("orch-e2e-").rand_bytes(12).tempdir().expect("a temporary directory");
        let cluster = Self { services: Vec::new(), nats, dir };
        fs::create_dir(cluster.markers()).expect("the temporary directory is writable");
        cluster
    }

    /// Starts a service without waiting for it. `flags` are added to the default flags, and replace those of the same
    /// name.
    pub fn with(mut self, role: Role, name: &str, flags: &[&str]) -> Self {
        self.add(role, name, flags).start();
        self
    }

    /// Adds a service, but does not start it.
    pub fn add(&mut self, role: Role, name: &str, flags: &[&str]) -> &mut Service {
        assert!(self.services.iter().all(|service| service.name() != name), "two services are named {name}");
        let context = service::ClusterContext {
            dir: self.dir.path(),
            markers: self.markers(),
            nats: self.nats.as_ref().map(Nats::url),
        };
        self.services.push(Service::new(role, name, flags, context));
        self.service(name)
    }

    /// The chainable form of [`Self::wait_until_ready`].
    pub fn ready(mut self) -> Self {
        self.wait_until_ready();
        self
    }

    /// Waits until every running api service is healthy, and every running node is ready.
    pub fn wait_until_ready(&mut self) {
        let running = || self.services.iter().filter(|service| service.is_started());
        let apis: Vec<Api> = running().filter(|service| service.role().serves_http()).map(Service::api).collect();
        let nodes: Vec<String> =
            running().filter(|service| service.role().runs_tasks()).map(|service| service.name().into()).collect();
        until("the cluster to be ready", || {
            self.services.iter_mut().for_each(Service::assert_has_not_exited);
            apis.iter().try_for_each(|api| api.try_get("agent/health").map(drop))?;
            let listed = apis.first().expect("the cluster needs an api service").try_get("nodes")?;
            let listed = listed.as_array()?;
            nodes.iter().all(|name| listed.iter().any(|node| is_ready_node(node, name))).then_some(())
        });
    }

    #[track_caller]
    pub fn service(&mut self, name: &str) -> &mut Service {
        self.services.iter_mut().find(|service| service.name() == name).expect("no service has that name")
    }

    pub fn services(&mut self) -> impl Iterator<Item = &mut Service> {
        self.services.iter_mut()
    }

    pub fn nats(&mut self) -> &mut Nats {
        self.nats.as_mut().expect("this cluster has no NATS")
    }

    /// Returns a client for the first service that serves HTTP. The client stays valid across restarts.
    pub fn api(&self) -> Api {
        self.services.iter().find(|service| service.role().serves_http()).expect("no service serves HTTP").api()
    }

    /// A directory for the test's own files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The directory that tasks know as `$MARKERS`.
    pub fn markers(&self) -> PathBuf {
        self.dir.path().join("markers")
    }

    /// Returns the lines of a marker file, or none if the file does not exist.
    pub fn marker(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.markers().join(name)).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Waits until the marker file has at least this many lines, and returns all its lines.
    #[track_caller]
    pub fn wait_for_marker(&self, name: &str, lines: usize) -> Vec<String> {
        until(&format!("{lines} lines in the marker {name}"), || {
            Some(self.marker(name)).filter(|lines_so_far| lines_so_far.len() >= lines)
        })
    }

    /// Creates an empty marker file, for a task that waits for it.
    pub fn set_marker(&self, name: &str) {
        fs::write(self.markers().join(name), "").expect("the temporary directory is writable");
    }

    /// Returns every live process of the cluster except NATS: services, keepers, tasks and their children.
    pub fn processes(&self) -> Vec<HostProcess> {
        processes::marked(&self.markers())
    }

    /// Returns the job's `raw_exec` tasks that still have a process, sorted by alloc name.
    pub fn tasks(&self, job: &str) -> Vec<Task> {
        processes::tasks(self.processes()).into_iter().filter(|task| task.job == job).collect()
    }

    /// Waits until the process table holds exactly `count` tasks of the job.
    #[track_caller]
    pub fn wait_for_tasks(&self, job: &str, count: usize) -> Vec<Task> {
        until(&format!("{count} tasks of {job}"), || Some(self.tasks(job)).filter(|tasks| tasks.len() == count))
    }

    fn print_diagnostics(&self) {
        for service in &self.services {
            eprintln!("---- {}\n{}", service.name(), tail(&service.log(), 25));
        }
        let mut apis = self.services.iter().filter(|service| service.role().serves_http() && service.is_started());
        if let Some(events) = apis.find_map(|service| service.api().try_events("namespace=*")) {
            let line = |event: &Value| {
                format!("{} {} {}: {}\n", event["index"], event["time"], event["type"], event["summary"])
            };
            eprintln!("---- events\n{}", tail(&events.iter().map(line).collect::<String>(), 50));
        }
        let tasks: String = processes::tasks(self.processes()).iter().map(|task| format!("{task:?}\n")).collect();
        eprintln!("---- tasks\n{}", tail(&tasks, 20));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_diagnostics();
        }
        // The agents are killed first, or they would restart the tasks that are killed next.
        let nodes: Vec<String> = self.services.drain(..).flat_map(Service::into_node_ids).collect();
        processes::kill_all(&self.markers(), &nodes);
        unmount_below(self.dir.path());
    }
}

/// Unmounts the network namespaces and `secrets/` directories of allocs that have not ended.
fn unmount_below(dir: &Path) {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    for target in mounts.lines().filter_map(|line| line.split(' ').nth(1)).rev() {
        if Path::new(target).starts_with(dir) {
            let _ = rustix::mount::unmount(target, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

fn is_ready_node(node: &Value, name: &str) -> bool {
    node["Name"] == name && node["Status"] == "ready"
}

fn tail(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
