//! Whether ten times the work costs about ten times as much. Cost is the CPU time of orchd and nats-server.

use orch_tests::cluster::{FOREVER, Job};
use serde_json::json;

use crate::load::{JOB_ALLOCS, NODE_ALLOCS, Site, await_all, counted, fill, service, simulate_nodes};
use crate::measure::{median, poll, seconds};
use crate::table::Figure;

/// Ten, and room for caches that a small run fits in and a large one does not.
const MAX_GROWTH: f64 = 15.0;

/// What the larger run is, and the work at a scale of 1 or 10.
type Shape = (&'static str, fn(usize) -> Cost);

const SHAPES: &[Shape] = &[
    ("200 jobs of 1,000 allocs", more_allocs),
    ("20 such jobs on 5,000 nodes", more_nodes),
    ("10,000 jobs of one alloc", small_jobs),
    ("100 jobs with spread and constraints", choosy_jobs),
    ("the last tenth of 1,000 nodes, and a job too many", nearly_full),
    ("a system job on 5,000 nodes", system_job),
    ("the loss of 1,000 of 5,000 nodes", node_loss),
];

struct Cost {
    cpu: f64,
    wall: f64,
}

impl Cost {
    fn of(site: &mut Site, work: impl FnOnce(&mut Site)) -> Self {
        let before = site.cpu_seconds();
        let wall = seconds(|| work(site));
        Self { cpu: site.cpu_seconds() - before, wall }
    }
}

pub fn run() -> Vec<Figure> {
    let compare = |(name, work): &Shape| {
        // The smallest runs last a few ticks of the kernel's clock, so one alone says little.
        let (small, large) = (median((0..3).map(|_| work(1).cpu)), work(10));
        [
            Figure::new(*name, large.wall, "s"),
            Figure::new("  its cost", large.cpu, "s of CPU"),
            Figure::new("  against a tenth of it", large.cpu / small, "times").at_most(MAX_GROWTH),
        ]
    };
    SHAPES.iter().flat_map(compare).collect()
}

fn place(nodes: usize, jobs: usize, job: impl Fn(&str) -> Job + Sync) -> Cost {
    Cost::of(&mut Site::passive(nodes), |site| fill(&site.api, 0..jobs, "Starting", job))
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

fn choosy_jobs(scale: usize) -> Cost {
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
    let (mut site, job) = (Site::passive(100 * scale), |id: &str| service(id, JOB_ALLOCS));
    let jobs = 100 * scale * NODE_ALLOCS / JOB_ALLOCS;
    fill(&site.api, 0..jobs * 9 / 10, "Starting", job);
    Cost::of(&mut site, |Site { api, .. }| {
        fill(api, jobs * 9 / 10..jobs, "Starting", job);
        api.run(&job("too-many"));
        poll("a job to be blocked", 5, || counted(api, "too-many", "Queued") == JOB_ALLOCS);
    })
}

fn system_job(scale: usize) -> Cost {
    let nodes = 500 * scale;
    Cost::of(&mut Site::start(&[], nodes, &[]), |Site { api, .. }| {
        api.run(&Job::system("everywhere", FOREVER));
        poll("the system job", 5, || counted(api, "everywhere", "Running") == nodes);
    })
}

/// The nodes that are lost are half full, and the clock starts when the first is marked down.
fn node_loss(scale: usize) -> Cost {
    let (mut site, jobs) = (Site::start(&[], 100 * scale, &[]), 50 * scale * NODE_ALLOCS / JOB_ALLOCS);
    fill(&site.api, 0..jobs, "Running", |id| service(id, JOB_ALLOCS));
    let _survivors = simulate_nodes(&mut site.cluster, 400 * scale, &[]);
    site.nodes.kill();
    site.api.get(&format!("nodes?index={}", site.api.get("orch/head")["Index"]));
    Cost::of(&mut site, |Site { api, .. }| {
        await_all(api, 0..jobs, "Lost", JOB_ALLOCS);
        await_all(api, 0..jobs, "Running", JOB_ALLOCS);
    })
}
