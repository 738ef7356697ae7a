//! A control plane with simulated nodes, and the clients that load it.

use std::ops::Range;
use std::thread;

use orch_harness::Process;
use orch_tests::cluster::{Api, Cluster, Role, orchd};

use crate::measure::{number, poll};

pub const JOB_ALLOCS: usize = 1_000;
const CLIENTS: usize = 4;

/// Room for 200 of the fixture's tasks.
const NODE_MEMORY_MB: usize = 200 * 64;

/// One NATS server, one `orchd server`, and one process that plays all the nodes.
pub struct Site {
    /// First, so that it ends before the NATS server does.
    pub nodes: Process,
    pub cluster: Cluster,
    pub api: Api,
}

impl Site {
    pub fn start(server_flags: &[&str], nodes: usize, node_flags: &[&str]) -> Self {
        let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", server_flags).ready();
        Self { nodes: simulate_nodes(&mut cluster, nodes, node_flags), api: cluster.api(), cluster }
    }

    pub fn server_pid(&mut self) -> u32 {
        self.cluster.service("server").process().id()
    }

    pub fn nats_pid(&mut self) -> u32 {
        self.cluster.nats().pid(0)
    }
}

/// Returns once all of them are ready.
pub fn simulate_nodes(cluster: &mut Cluster, count: usize, flags: &[&str]) -> Process {
    let mut command = orchd();
    command.args(["simulate-nodes", "--log-level=error", "--nats", &cluster.nats().url()]).args(flags);
    command.args([format!("--count={count}"), format!("--memory-mb={NODE_MEMORY_MB}")]);
    let (mut process, api) = (Process::spawn(&mut command), cluster.api());
    poll("the simulated nodes", 250, || {
        assert_eq!(process.exit_status(), None, "the simulated nodes exited");
        api.list("nodes").iter().filter(|node| node["Status"] == "ready").count() == count
    });
    process
}

/// Shares the numbered jobs out among a few clients, each of which takes one at a time. `work` is given a job's id.
pub fn each_job(numbers: Range<usize>, work: impl Fn(&str) + Sync) {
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

/// How many allocs a column of the job's summary counts, such as `Running`.
pub fn counted(api: &Api, job: &str, column: &str) -> usize {
    number(&api.get(&format!("job/{job}/summary"))["Summary"]["group"][column]) as usize
}
