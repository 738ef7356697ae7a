//! A control plane with simulated nodes, and the clients that load it.

use std::ops::Range;
use std::thread;

use orch_harness::Process;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, orchd};
use serde_json::Value;

use crate::measure::{cpu_seconds, memory_mib, number, poll};

pub const JOB_ALLOCS: usize = 1_000;
const CLIENTS: usize = 4;

/// How many of the benchmark's tasks fit on one simulated node.
pub const NODE_ALLOCS: usize = 200;
pub const NODE_MEMORY_MB: usize = NODE_ALLOCS * 64;

/// One NATS server, one `orchd server`, and one process that simulates all the nodes.
pub struct BenchCluster {
    /// Declared first so that it is dropped before the NATS server.
    pub nodes: Process,
    pub cluster: Cluster,
    pub api: Api,
}

impl BenchCluster {
    pub fn start(server_flags: &[&str], nodes: usize, node_flags: &[&str]) -> Self {
        let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", server_flags).ready();
        Self { nodes: simulate_nodes(&mut cluster, nodes, node_flags), api: cluster.api(), cluster }
    }

    /// Starts a cluster whose nodes receive orders but never acknowledge them.
    pub fn passive(nodes: usize) -> Self {
        Self::start(&[], nodes, &["--passive"])
    }

    pub fn server_pid(&mut self) -> u32 {
        self.cluster.service("server").process().id()
    }

    pub fn nats_pid(&mut self) -> u32 {
        self.cluster.nats().pid(0)
    }

    /// Returns the CPU time of orchd and nats-server together. [`Self::memory_mib`] covers the same two processes.
    pub fn cpu_seconds(&mut self) -> f64 {
        cpu_seconds(self.server_pid()) + cpu_seconds(self.nats_pid())
    }

    pub fn memory_mib(&mut self) -> f64 {
        memory_mib(self.server_pid()) + memory_mib(self.nats_pid())
    }
}

/// Starts `count` simulated nodes, and returns once all of them are ready.
pub fn simulate_nodes(cluster: &mut Cluster, count: usize, flags: &[&str]) -> Process {
    let mut command = orchd();
    let api = cluster.api();
    let wanted = ready_nodes(&api) + count;
    command.args(["simulate-nodes", "--log-level=error", "--nats", &cluster.nats().url()]).args(flags);
    command.args([format!("--count={count}"), format!("--memory-mb={NODE_MEMORY_MB}")]);
    let mut process = Process::spawn(&mut command);
    poll("the simulated nodes", 250, || {
        assert_eq!(process.exit_status(), None, "the simulated nodes exited");
        ready_nodes(&api) == wanted
    });
    process
}

pub fn ready_nodes(api: &Api) -> usize {
    api.list("nodes").iter().filter(|node| node["Status"] == "ready").count()
}

/// Returns a service job with all the defaults, as a user would write it. It gets a deployment, and the health of each
/// alloc is checked.
pub fn service(id: &str, count: usize) -> Job {
    Job::service(id, FOREVER).set("Update", Value::Null).set("Migrate", Value::Null).count(count)
}

/// Submits the numbered jobs, and waits until each job's summary shows all its allocs in `column`, such as `Running`.
pub fn submit_and_wait(api: &Api, numbers: Range<usize>, column: &str, job: impl Fn(&str) -> Job + Sync) {
    for_each_job(numbers.clone(), |id| drop(api.run(&job(id))));
    wait_for_counts(api, numbers, column, number(&job("any")["TaskGroups"][0]["Count"]) as usize);
}

pub fn wait_for_counts(api: &Api, numbers: Range<usize>, column: &str, count: usize) {
    // The last job finishes last, so it is polled first. Each of the other jobs then needs only one request.
    for id in numbers.rev().map(job_id) {
        poll(&format!("the allocs of {id}"), 5, || summary_count(api, &id, column) == count);
    }
}

/// Divides the numbered jobs among a few client threads, each of which calls `work` with one job id at a time.
pub fn for_each_job(numbers: Range<usize>, work: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            let share = numbers.clone().skip(client).step_by(CLIENTS);
            scope.spawn(|| share.for_each(|number| work(&job_id(number))));
        }
    });
}

pub fn job_id(number: usize) -> String {
    format!("load-{number}")
}

/// Returns the number of allocs in one column of the job's summary, such as `Running`.
pub fn summary_count(api: &Api, job: &str, column: &str) -> usize {
    number(&api.get(&format!("job/{job}/summary"))["Summary"]["group"][column]) as usize
}
