//! Measures whether ten times the work costs about ten times as much. The cost is the CPU time of orchd and
//! nats-server.

use orch_tests::cluster::{FOREVER, Job};
use serde_json::json;

use crate::load::{
    BenchCluster, JOB_ALLOCS, NODE_ALLOCS, service, simulate_nodes, submit_and_wait, summary_count, wait_for_counts,
};
use crate::measure::{median, poll, seconds};
use crate::table::Figure;

/// The largest allowed ratio between the costs of the two runs. It is ten plus a margin, because a small run fits in
/// the CPU's caches and a large one does not.
const MAX_GROWTH: f64 = 15.0;

/// A description of the larger run, and a function that runs the scenario at a scale of 1 or 10.
type Scenario = (&'static str, fn(usize) -> Cost);

const SCENARIOS: &[Scenario] = &[
    ("200 jobs of 1,000 allocs", more_allocs),
    ("20 such jobs on 5,000 nodes", more_nodes),
    ("10,000 jobs of one alloc", small_jobs),
    ("100 jobs with spread and constraints", constrained_jobs),
    ("the last tenth of 1,000 nodes, and a job too many", nearly_full),
    ("a system job on 5,000 nodes", system_job),
    ("the loss of 1,000 of 5,000 nodes", node_loss),
];

struct Cost {
    cpu: f64,
    wall: f64,
}

impl Cost {
    fn of(bench: &mut BenchCluster, work: impl FnOnce(&mut BenchCluster)) -> Self {
        let before = bench.cpu_seconds();
        let wall = seconds(|| work(bench));
        Self { cpu: bench.cpu_seconds() - before, wall }
    }
}

pub fn run() -> Vec<Figure> {
    let compare = |(name, work): &Scenario| {
        // The smallest runs last only a few clock ticks, so the median of three is taken.
        let small = median((0..3).map(|_| work(1).cpu));
        let large = work(10);
        [
            Figure::new(*name, large.wall, "s"),
            Figure::new("  its cost", large.cpu, "s of CPU"),
            Figure::new("  against a tenth of it", large.cpu / small, "times").at_most(MAX_GROWTH),
        ]
    };
    SCENARIOS.iter().flat_map(compare).collect()
}

fn place(nodes: usize, jobs: usize, job: impl Fn(&str) -> Job + Sync) -> Cost {
    Cost::of(&mut BenchCluster::passive(nodes), |bench| submit_and_wait(&bench.api, 0..jobs, "Starting", job))
}

fn more_allocs(scale: usize) -> Cost {
    place(2_000, 20 * scale, |id| service(id, JOB_ALLOCS))
}

fn more_nodes(scale: usize) -> Cost {
    place(500 * scale, 20, |id| service(id, JOB_ALLOCS))
}

fn small_jobs(scale: usize) -> Cost {
    place(1_000, 1_000 * scale, |id| service(id, 1))
}

fn constrained_jobs(scale: usize) -> Cost {
    let constraints = json!([
        { "LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "linux" },
        { "LTarget": "${node.unique.name}", "Operand": "regexp", "RTarget": "[1-9]$" },
    ]);
    let spreads = json!([{ "Attribute": "${meta.rack}", "Weight": 100 }]);
    place(1_000, 10 * scale, |id| {
        service(id, JOB_ALLOCS).set("Constraints", constraints.clone()).set("Spreads", spreads.clone())
    })
}

fn nearly_full(scale: usize) -> Cost {
    let mut bench = BenchCluster::passive(100 * scale);
    let job = |id: &str| service(id, JOB_ALLOCS);
    let jobs = 100 * scale * NODE_ALLOCS / JOB_ALLOCS;
    submit_and_wait(&bench.api, 0..jobs * 9 / 10, "Starting", job);
    Cost::of(&mut bench, |BenchCluster { api, .. }| {
        submit_and_wait(api, jobs * 9 / 10..jobs, "Starting", job);
        api.run(&job("too-many"));
        poll("a job to be blocked", 5, || summary_count(api, "too-many", "Queued") == JOB_ALLOCS);
    })
}

fn system_job(scale: usize) -> Cost {
    let nodes = 500 * scale;
    Cost::of(&mut BenchCluster::start(&[], nodes, &[]), |BenchCluster { api, .. }| {
        api.run(&Job::system("everywhere", FOREVER));
        poll("the system job", 5, || summary_count(api, "everywhere", "Running") == nodes);
    })
}

/// The nodes that are lost are half full. The measurement starts when the first of them is marked down.
fn node_loss(scale: usize) -> Cost {
    let mut bench = BenchCluster::start(&[], 100 * scale, &[]);
    let jobs = 50 * scale * NODE_ALLOCS / JOB_ALLOCS;
    submit_and_wait(&bench.api, 0..jobs, "Running", |id| service(id, JOB_ALLOCS));
    let _survivors = simulate_nodes(&mut bench.cluster, 400 * scale, &[]);
    bench.nodes.kill();
    bench.api.get(&format!("nodes?index={}", bench.api.get("orch/head")["Index"]));
    Cost::of(&mut bench, |BenchCluster { api, .. }| {
        wait_for_counts(api, 0..jobs, "Lost", JOB_ALLOCS);
        wait_for_counts(api, 0..jobs, "Running", JOB_ALLOCS);
    })
}
