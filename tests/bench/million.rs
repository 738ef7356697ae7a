//! A cluster that fills up from empty: how soon all runs, how a small job fares meanwhile, and what it is like when full.

use std::thread::{self, sleep};
use std::time::Duration;

use orch_tests::cluster::{Api, Role};
use serde_json::json;

use crate::load::{JOB_ALLOCS, Site, counted, fill, job_id, service};
use crate::measure::{cpu_seconds, median, peak_memory_mib, poll, seconds};
use crate::table::Figure;

/// That of the one real node, which takes the small jobs. The simulated ones are in `dc1`.
const DATACENTER: &str = "real";
const BETWEEN_SMALL_JOBS: Duration = Duration::from_secs(2);
/// After the last verdict, for gc and the checkpoint to finish with it.
const SETTLING: Duration = Duration::from_secs(60);
const IDLING: Duration = Duration::from_secs(20);

pub fn run(jobs: usize, nodes: usize) -> Vec<Figure> {
    let mut site = Site::start(&[], nodes, &[]);
    site.cluster.add(Role::Node, "n1", &["--datacenter", DATACENTER]).start();
    site.cluster.wait_until_ready();
    let api = &site.cluster.api();
    let pids = [("orchd", site.server_pid()), ("nats-server", site.nats_pid()), ("the nodes", site.nodes.id())];
    let before = pids.map(|(_, pid)| cpu_seconds(pid));

    let large = |id: &str| service(id, JOB_ALLOCS).set("Datacenters", json!(["dc1"]));
    let (took, small) = thread::scope(|scope| {
        let filling = scope.spawn(|| seconds(|| fill(api, 0..jobs, "Running", large)));
        let small: Vec<f64> = (0..).take_while(|_| !filling.is_finished()).map(|it| small_job(api, it)).collect();
        (filling.join().expect("the cluster filled"), small)
    });
    let mut figures = vec![
        Figure::new(format!("{} allocs running on {nodes} nodes", jobs * JOB_ALLOCS), took, "s").at_most(60.0),
        Figure::new(format!("a small job meanwhile, worst of {}", small.len()), worst(&small), "s").at_most(1.0),
    ];
    let spent = |((name, pid), before)| Figure::new(format!("CPU time of {name}"), cpu_seconds(pid) - before, "s");
    figures.extend(pids.into_iter().zip(before).map(spent));

    let is_rolled_out = |id: &str| api.get(&format!("job/{id}/deployment"))["Status"] == "successful";
    let rest = seconds(|| (0..jobs).map(job_id).for_each(|id| poll("a deployment", 100, || is_rolled_out(&id))));
    figures.push(Figure::new("from then until every deployment has succeeded", rest, "s"));
    sleep(SETTLING);
    figures.extend(when_full(&mut site, jobs));
    figures
}

/// From its submit until its process is reported running.
fn small_job(api: &Api, number: usize) -> f64 {
    let id = format!("small-{number}");
    let took = seconds(|| {
        api.run(&service(&id, 1).set("Datacenters", json!([DATACENTER])));
        poll("a small job", 5, || counted(api, &id, "Running") == 1);
    });
    sleep(BETWEEN_SMALL_JOBS);
    took
}

fn worst(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(0.0, f64::max)
}

fn when_full(site: &mut Site, jobs: usize) -> Vec<Figure> {
    let before = site.cpu_seconds();
    sleep(IDLING);
    let idle = (site.cpu_seconds() - before) / IDLING.as_secs_f64();
    let memory = site.memory_mib();
    let read = |path: &str| {
        let once = |id| seconds(|| assert_eq!(site.api.call("GET", &format!("job/{id}/{path}"), "").status, 200));
        1e3 * median((0..jobs).step_by(jobs.div_ceil(20)).map(job_id).map(once))
    };
    vec![
        Figure::new("a job's summary", read("summary"), "ms").at_most(10.0),
        Figure::new(format!("the list of its {JOB_ALLOCS} allocs"), read("allocations"), "ms"),
        Figure::new("idle CPU of orchd and nats-server", 100.0 * idle, "% of a core"),
        Figure::new("their memory", memory, "MiB"),
        Figure::new("largest memory of orchd", peak_memory_mib(site.server_pid()), "MiB"),
    ]
}
