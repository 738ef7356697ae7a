//! Fills an empty cluster, and measures how soon every alloc runs, how long a small job takes to start meanwhile, and
//! how the full cluster performs.

use std::thread::{self, sleep};
use std::time::Duration;

use orch_tests::cluster::{Api, Role};
use serde_json::json;

use crate::load::{BenchCluster, JOB_ALLOCS, job_id, service, submit_and_wait, summary_count};
use crate::measure::{cpu_seconds, median, peak_memory_mib, poll, seconds};
use crate::table::Figure;

/// The datacenter of the one real node, which runs the small jobs. The simulated nodes are in `dc1`.
const DATACENTER: &str = "real";
const BETWEEN_SMALL_JOBS: Duration = Duration::from_secs(2);
/// How long gc and the checkpoint get to catch up after the last deployment has succeeded.
const SETTLING: Duration = Duration::from_secs(60);
const IDLING: Duration = Duration::from_secs(20);

pub fn run(jobs: usize, nodes: usize) -> Vec<Figure> {
    let mut bench = BenchCluster::start(&[], nodes, &[]);
    bench.cluster.add(Role::Node, "n1", &["--datacenter", DATACENTER]).start();
    bench.cluster.wait_until_ready();
    let api = &bench.cluster.api();
    let pids = [("orchd", bench.server_pid()), ("nats-server", bench.nats_pid()), ("the nodes", bench.nodes.id())];
    let before = pids.map(|(_, pid)| cpu_seconds(pid));

    let large = |id: &str| service(id, JOB_ALLOCS).set("Datacenters", json!(["dc1"]));
    let (took, small) = thread::scope(|scope| {
        let filling = scope.spawn(|| seconds(|| submit_and_wait(api, 0..jobs, "Running", large)));
        let small: Vec<f64> =
            (0..).take_while(|_| !filling.is_finished()).map(|number| small_job(api, number)).collect();
        (filling.join().expect("the cluster filled"), small)
    });
    let mut figures = vec![
        Figure::new(format!("{} allocs running on {nodes} nodes", jobs * JOB_ALLOCS), took, "s").at_most(60.0),
        Figure::new(format!("a small job meanwhile, worst of {}", small.len()), worst(&small), "s").at_most(1.0),
    ];
    let spent = |((name, pid), before)| Figure::new(format!("CPU time of {name}"), cpu_seconds(pid) - before, "s");
    figures.extend(pids.into_iter().zip(before).map(spent));

    let is_rolled_out = |id: &str| api.get(&format!("job/{id}/deployment"))["Status"] == "successful";
    let rest = seconds(|| {
        for id in (0..jobs).map(job_id) {
            poll("a deployment", 100, || is_rolled_out(&id));
        }
    });
    figures.push(Figure::new("from then until every deployment has succeeded", rest, "s"));
    sleep(SETTLING);
    figures.extend(when_full(&mut bench, jobs));
    figures
}

/// Returns the seconds from a small job's submission until its process is reported running.
fn small_job(api: &Api, number: usize) -> f64 {
    let id = format!("small-{number}");
    let took = seconds(|| {
        api.run(&service(&id, 1).set("Datacenters", json!([DATACENTER])));
        poll("a small job", 5, || summary_count(api, &id, "Running") == 1);
    });
    sleep(BETWEEN_SMALL_JOBS);
    took
}

fn worst(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(0.0, f64::max)
}

fn when_full(bench: &mut BenchCluster, jobs: usize) -> Vec<Figure> {
    let before = bench.cpu_seconds();
    sleep(IDLING);
    let idle = (bench.cpu_seconds() - before) / IDLING.as_secs_f64();
    let memory = bench.memory_mib();
    let read = |path: &str| {
        let once = |id| seconds(|| assert_eq!(bench.api.call("GET", &format!("job/{id}/{path}"), "").status, 200));
        1e3 * median((0..jobs).step_by(jobs.div_ceil(20)).map(job_id).map(once))
    };
    vec![
        Figure::new("a job's summary", read("summary"), "ms").at_most(10.0),
        Figure::new(format!("the list of its {JOB_ALLOCS} allocs"), read("allocations"), "ms"),
        Figure::new("idle CPU of orchd and nats-server", 100.0 * idle, "% of a core"),
        Figure::new("their memory", memory, "MiB"),
        Figure::new("largest memory of orchd", peak_memory_mib(bench.server_pid()), "MiB"),
    ]
}
