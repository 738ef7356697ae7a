//! How fast the control plane places service jobs, and what holding their allocs takes.

use orch_tests::cluster::{FOREVER, Job};

use crate::load::{JOB_ALLOCS, Site, counted, each_job, job_id};
use crate::measure::{cpu_seconds, memory_mib, poll, seconds};
use crate::table::Figure;

pub fn passive(jobs: usize, nodes: usize) -> Vec<Figure> {
    let mut site = Site::start(&[], nodes, &["--passive"]);
    let (took, allocs) = (fill(&site, jobs, "Starting", 5), jobs * JOB_ALLOCS);
    vec![Figure::new(format!("place {allocs} allocs on {nodes} nodes"), took, "s"), memory(&mut site)]
}

pub fn running(jobs: usize, nodes: usize) -> Vec<Figure> {
    let mut site = Site::start(&[], nodes, &[]);
    let pids = [("orchd", site.server_pid()), ("nats-server", site.nats_pid()), ("the nodes", site.nodes.id())];
    let before = pids.map(|(_, pid)| cpu_seconds(pid));
    let (took, allocs) = (fill(&site, jobs, "Running", 50), jobs * JOB_ALLOCS);

    let mut figures = vec![Figure::new(format!("{allocs} allocs running on {nodes} nodes"), took, "s").at_most(60.0)];
    let spent = |((name, pid), before)| Figure::new(format!("CPU time of {name}"), cpu_seconds(pid) - before, "s");
    figures.extend(pids.into_iter().zip(before).map(spent));
    figures.push(memory(&mut site));
    figures
}

/// The time from the first submit until that column of every job's summary counts all its allocs.
fn fill(site: &Site, jobs: usize, column: &str, poll_ms: u64) -> f64 {
    let api = &site.api;
    seconds(|| {
        each_job(0..jobs, |id| drop(api.run(&Job::service(id, FOREVER).count(JOB_ALLOCS))));
        for id in (0..jobs).map(job_id) {
            poll(&format!("the allocs of {id}"), poll_ms, || counted(api, &id, column) == JOB_ALLOCS);
        }
    })
}

fn memory(site: &mut Site) -> Figure {
    let total = memory_mib(site.server_pid()) + memory_mib(site.nats_pid());
    Figure::new("memory holding them, orchd and nats-server", total, "MiB")
}
