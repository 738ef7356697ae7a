//! Measures whether questions about one job or alloc take longer as the history of others grows.
//!
//! One cluster runs batch jobs until it has a tenth of the history, and later all of it. At each size it is asked about
//! its first job, which gc has long collected.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use orch_tests::cluster::Api;

use crate::churn::{FLAGS, churn, wait_for_idle_gc};
use crate::load::{BenchCluster, JOB_ALLOCS};
use crate::measure::{median, memory_mib, number, poll, seconds};
use crate::table::Figure;

/// How long an idle orchd takes to return freed memory to the kernel.
const HEAP_TRIM_TIME: Duration = Duration::from_secs(6);

const SAMPLES: usize = 9;
const MAX_GROWTH: f64 = 2.0;
const MIN_GAIN: f64 = 50.0;

pub fn run(jobs: usize, nodes: usize) -> Vec<Figure> {
    let few_jobs = jobs.div_ceil(10);
    let (few, many) = (few_jobs * JOB_ALLOCS, jobs * JOB_ALLOCS);
    let mut bench = BenchCluster::start(FLAGS, nodes, &[]);
    churn(&bench.api, 0..1);
    let first_alloc = &bench.api.list("allocations?task_states=false")[0];
    let [job, alloc] = ["JobID", "ID"].map(|field| first_alloc[field].as_str().expect("an alloc has IDs").to_owned());
    let questions = [
        ("why JOB", format!("orch/why/{job}")),
        ("why ALLOC", format!("orch/why/{alloc}")),
        ("one job's events", format!("orch/events?job={job}")),
    ];
    let measure = |bench: &mut BenchCluster, jobs| {
        churn(&bench.api, jobs);
        bench.api.put("system/gc", &serde_json::json!({}));
        wait_for_idle_gc(&bench.api);
        let times = questions.each_ref().map(|(_, route)| median((0..SAMPLES).map(|_| time(&bench.api, route))));
        thread::sleep(HEAP_TRIM_TIME);
        (times, memory_mib(bench.server_pid()))
    };
    let (short, short_memory) = measure(&mut bench, 1..few_jobs);
    let (long, long_memory) = measure(&mut bench, few_jobs..jobs);
    // The index has no key for a type of event, so this reads every record, and it sends none.
    let full_scan = median((0..3).map(|_| time(&bench.api, "orch/events?type=KeyRemoved")));

    let mut figures = vec![Figure::new(format!("a full scan, after {many}"), 1e3 * full_scan, "ms")];
    for (((name, _), short), long) in questions.iter().zip(short).zip(long) {
        figures.extend([
            Figure::new(format!("{name}, after {few}"), 1e3 * short, "ms"),
            Figure::new(format!("{name}, after {many}"), 1e3 * long, "ms"),
            Figure::new(format!("{name}, growth"), long / short, "times").at_most(MAX_GROWTH),
            Figure::new(format!("{name}, faster than a full scan"), full_scan / long, "times").at_least(MIN_GAIN),
        ]);
    }
    let archive = number(&bench.api.get("orch/log")["Archive"]["Bytes"]);
    let index = bytes_in(&bench.cluster.service("server").data_dir().join("state/search")).expect("the index is saved");
    figures.extend([
        Figure::new("size of the index, relative to the archive", index as f64 / archive, "times").at_most(0.5),
        Figure::new(format!("memory of orchd, after {few}"), short_memory, "MiB"),
        Figure::new(format!("memory of orchd, after {many}"), long_memory, "MiB"),
        Figure::new("building the index again", rebuild(&mut bench, &questions[0].1, long[0]), "s"),
    ]);
    figures
}

fn time(api: &Api, route: &str) -> f64 {
    seconds(|| assert_eq!(api.call("GET", route, "").status, 200))
}

/// Returns the seconds from a start with no `state` until `route` is about as fast again as it `usually` is.
fn rebuild(bench: &mut BenchCluster, route: &str, usually: f64) -> f64 {
    let server = bench.cluster.service("server").kill().delete_state();
    seconds(|| {
        server.start();
        poll("the server to start", 1, || bench.api.try_get("agent/health").is_some());
        poll("the index", 1, || time(&bench.api, route) < 3.0 * usually);
    })
}

fn bytes_in(path: &Path) -> io::Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum()
}
