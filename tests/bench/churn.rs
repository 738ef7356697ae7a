//! Measures whether memory, the hot log and start-up time grow with live state only, and not with history.
//!
//! Two clusters run batch allocs that finish immediately. One cluster runs ten times as many allocs as the other. gc
//! works in cycles, so both clusters are measured at the same point of a cycle: each runs the same number of final
//! jobs, which start while gc is idle. Each cluster is then measured when gc is idle again. No collection is forced.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use orch_tests::cluster::{Api, Job, Service};

use crate::load::{BenchCluster, JOB_ALLOCS, for_each_job, summary_count};
use crate::measure::{MIB, cpu_seconds, median, memory_mib, number, peak_memory_mib, poll, seconds};
use crate::table::Figure;

/// The only setting that differs from the default. Without it, gc would take ten minutes to become idle.
pub const FLAGS: &[&str] = &["--compact-after=5s"];

/// How long nats-server takes to release memory. An idle Go program collects garbage every two minutes, and pooled
/// buffers survive the first collection.
const NATS_SETTLING: Duration = Duration::from_mins(5);

const MAX_GROWTH: f64 = 1.5;
const START_UP_SAMPLES: usize = 5;

pub fn run(jobs: usize, nodes: usize) -> Vec<Figure> {
    let final_jobs = jobs.div_ceil(10);
    let few = final_jobs * JOB_ALLOCS;
    let many = jobs * JOB_ALLOCS;
    let mut small_bench = BenchCluster::start(FLAGS, nodes, &[]);
    let short = Sample::after_final_batch(&mut small_bench, 0..final_jobs);

    let mut bench = BenchCluster::start(FLAGS, nodes, &[]);
    let mut hot_peak = 0.0;
    let took = seconds(|| hot_peak = churn(&bench.api, 0..jobs - final_jobs));
    let early = ((jobs - final_jobs) * JOB_ALLOCS) as f64;
    let cpu = cpu_seconds(bench.server_pid());
    let mut figures = vec![
        Figure::new("allocs run to their end", early / took, "a second"),
        Figure::new("CPU time of orchd for one", 1e6 * cpu / early, "µs"),
        Figure::new("largest hot log meanwhile", hot_peak, "MiB"),
        Figure::new("largest memory of orchd meanwhile", peak_memory_mib(bench.server_pid()), "MiB"),
    ];
    wait_for_idle_gc(&bench.api);
    let long = Sample::after_final_batch(&mut bench, jobs - final_jobs..jobs);
    thread::sleep(NATS_SETTLING);
    let short = short.finish_measuring(&mut small_bench);
    let long = long.finish_measuring(&mut bench);
    drop(small_bench);

    let mut compare = |name: &str, unit, metric: fn(&Sample) -> f64| {
        figures.push(Figure::new(format!("{name}, after {few}"), metric(&short), unit));
        figures.push(Figure::new(format!("{name}, after {many}"), metric(&long), unit));
        figures
            .push(Figure::new(format!("{name}, growth"), metric(&long) / metric(&short), "times").at_most(MAX_GROWTH));
    };
    compare("allocs held", "allocs", |sample| sample.allocs_held);
    compare("memory of orchd", "MiB", |sample| sample.memory);
    compare("memory of nats-server, settled", "MiB", |sample| sample.nats_settled);
    compare("largest hot log in the last stretch", "MiB", |sample| sample.hot_peak);
    compare("start-up", "ms", |sample| 1e3 * sample.start);
    compare("start-up with no stored state", "ms", |sample| 1e3 * sample.cold_start);
    figures.push(Figure::new(format!("memory of nats-server at once, after {few}"), short.nats_memory, "MiB"));
    figures.push(Figure::new(format!("memory of nats-server at once, after {many}"), long.nats_memory, "MiB"));

    let archive = number(&bench.api.get("orch/log")["Archive"]["Bytes"]);
    figures.push(Figure::new("archive for an alloc's life", archive / many as f64, "bytes").at_most(500.0));
    figures.push(Figure::new("events folded in a rebuild", rebuild_rate(&mut bench), "a second").at_least(300_000.0));
    figures
}

/// The measurements of one cluster. Sizes are in MiB, and times are in seconds.
#[derive(Default)]
struct Sample {
    allocs_held: f64,
    memory: f64,
    /// The memory of nats-server as soon as gc is idle.
    nats_memory: f64,
    /// The memory of nats-server after [`NATS_SETTLING`].
    nats_settled: f64,
    /// The largest size of the hot log.
    hot_peak: f64,
    start: f64,
    /// The start-up time without a `state` directory.
    cold_start: f64,
}

impl Sample {
    fn after_final_batch(bench: &mut BenchCluster, jobs: Range<usize>) -> Self {
        let hot_peak = churn(&bench.api, jobs).max(wait_for_idle_gc(&bench.api));
        let memory = memory_mib(bench.server_pid());
        let nats_memory = memory_mib(bench.nats_pid());
        Self { memory, nats_memory, hot_peak, ..Self::default() }
    }

    fn finish_measuring(self, bench: &mut BenchCluster) -> Self {
        // Memory is measured first, because the other measurements change it.
        let nats_settled = memory_mib(bench.nats_pid());
        let allocs_held = bench.api.list("allocations?task_states=false").len() as f64;
        let server = bench.cluster.service("server");
        let start = median((0..START_UP_SAMPLES).map(|_| start_up(server.kill())));
        let cold_start = median((0..START_UP_SAMPLES).map(|_| start_up(server.kill().delete_state())));
        Self { allocs_held, nats_settled, start, cold_start, ..self }
    }
}

/// Runs the jobs to completion, and returns the largest size of the hot log that was seen, in MiB.
pub fn churn(api: &Api, jobs: Range<usize>) -> f64 {
    let finish = |id: &str| {
        api.run(&Job::batch(id, "true").count(JOB_ALLOCS));
        poll(&format!("{id} to finish"), 20, || summary_count(api, id, "Complete") == JOB_ALLOCS);
    };
    thread::scope(|scope| {
        let clients = scope.spawn(|| for_each_job(jobs, finish));
        watch_hot_log(api, |_| clients.is_finished())
    })
}

/// Waits until gc is idle, and returns the peak size of the hot log in MiB. gc is idle once it has compacted its own
/// tombstones, which leaves little in the log but the record of that compaction.
pub fn wait_for_idle_gc(api: &Api) -> f64 {
    watch_hot_log(api, |records| records <= 2.0)
}

fn watch_hot_log(api: &Api, is_done: impl Fn(f64) -> bool) -> f64 {
    let mut peak: f64 = 0.0;
    poll("the end of a batch of jobs", 250, || {
        let hot = &api.get("orch/log")["Hot"];
        peak = peak.max(number(&hot["Bytes"]) / MIB);
        is_done(number(&hot["Records"]))
    });
    peak
}

/// Returns the seconds from the server's start until it answers a consistent read.
fn start_up(server: &mut Service) -> f64 {
    let api = server.api();
    seconds(|| {
        server.start();
        poll("the server to start", 1, || api.try_get("agent/health").is_some());
    })
}

/// Returns how many events a rebuild folds per second. The API takes a second to report a rebuild's status, so the end
/// of the rebuild is read from the server's output instead.
fn rebuild_rate(bench: &mut BenchCluster) -> f64 {
    let api = &bench.api;
    let server = bench.cluster.service("server");
    let took = thread::scope(|scope| {
        scope.spawn(|| api.put("orch/projections/rebuild", &serde_json::json!({})));
        seconds(|| poll("the rebuild", 20, || server.log().contains("with the projections")))
    });
    let operation = |reply: &serde_json::Value| reply["Processes"][0]["Chore"].clone();
    let ended = operation(&api.wait_for("orch/projections", |reply| operation(reply)["State"] != "running"));
    assert_eq!(ended["State"], "done", "{ended}");
    number(&ended["Events"]) / took
}
