//! Whether memory, the hot log and start-up time follow live state and not history.
//!
//! Two clusters run batch allocs that finish at once, one ten times as many as the other. gc works in cycles, so both
//! are measured at the same point: each runs a last stretch of the same length that starts with gc at rest, and is left
//! until gc has come to rest again. Nothing is forced.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use orch_tests::cluster::{Api, Job, Service};

use crate::load::{JOB_ALLOCS, Site, counted, each_job};
use crate::measure::{MIB, cpu_seconds, median, memory_mib, number, peak_memory_mib, poll, seconds};
use crate::table::Figure;

/// The one setting that is not the default. Without it, gc would take ten minutes to come to rest.
const FLAGS: &[&str] = &["--compact-after=5s"];

/// An idle Go program collects its garbage every two minutes, and pooled buffers outlive the first collection.
const NATS_SETTLING: Duration = Duration::from_mins(5);

const MAX_GROWTH: f64 = 1.5;
const STARTS: usize = 5;

pub fn run(jobs: usize, nodes: usize) -> Vec<Figure> {
    let stretch = jobs.div_ceil(10);
    let (few, many) = (stretch * JOB_ALLOCS, jobs * JOB_ALLOCS);
    let mut small_site = Site::start(FLAGS, nodes, &[]);
    let short = Sample::after_last_stretch(&mut small_site, 0..stretch);

    let mut site = Site::start(FLAGS, nodes, &[]);
    let mut hot_peak = 0.0;
    let took = seconds(|| hot_peak = churn(&site.api, 0..jobs - stretch));
    let early = ((jobs - stretch) * JOB_ALLOCS) as f64;
    let cpu = cpu_seconds(site.server_pid());
    let mut figures = vec![
        Figure::new("allocs run to their end", early / took, "a second"),
        Figure::new("CPU time of orchd for one", 1e6 * cpu / early, "µs"),
        Figure::new("largest hot log meanwhile", hot_peak, "MiB"),
        Figure::new("largest memory of orchd meanwhile", peak_memory_mib(site.server_pid()), "MiB"),
    ];
    await_rest(&site.api);
    let long = Sample::after_last_stretch(&mut site, jobs - stretch..jobs);
    thread::sleep(NATS_SETTLING);
    let (short, long) = (short.settled(&mut small_site), long.settled(&mut site));
    drop(small_site);

    let mut compare = |name: &str, unit, of: fn(&Sample) -> f64| {
        figures.push(Figure::new(format!("{name}, after {few}"), of(&short), unit));
        figures.push(Figure::new(format!("{name}, after {many}"), of(&long), unit));
        figures.push(Figure::new(format!("{name}, growth"), of(&long) / of(&short), "times").at_most(MAX_GROWTH));
    };
    compare("allocs held", "allocs", |it| it.held);
    compare("memory of orchd", "MiB", |it| it.memory);
    compare("memory of nats-server, settled", "MiB", |it| it.nats_settled);
    compare("largest hot log in the last stretch", "MiB", |it| it.hot_peak);
    compare("start-up", "ms", |it| 1e3 * it.start);
    compare("start-up with no stored state", "ms", |it| 1e3 * it.cold_start);
    figures.push(Figure::new(format!("memory of nats-server at once, after {few}"), short.nats_memory, "MiB"));
    figures.push(Figure::new(format!("memory of nats-server at once, after {many}"), long.nats_memory, "MiB"));

    let archive = number(&site.api.get("orch/log")["Archive"]["Bytes"]);
    figures.push(Figure::new("archive for an alloc's life", archive / many as f64, "bytes").at_most(500.0));
    figures.push(Figure::new("events folded in a rebuild", rebuild_rate(&mut site), "a second").at_least(300_000.0));
    figures
}

#[derive(Default)]
struct Sample {
    held: f64,
    memory: f64,
    nats_memory: f64,
    nats_settled: f64,
    hot_peak: f64,
    start: f64,
    cold_start: f64,
}

impl Sample {
    fn after_last_stretch(site: &mut Site, jobs: Range<usize>) -> Self {
        let hot_peak = churn(&site.api, jobs).max(await_rest(&site.api));
        let (memory, nats_memory) = (memory_mib(site.server_pid()), memory_mib(site.nats_pid()));
        Self { memory, nats_memory, hot_peak, ..Self::default() }
    }

    fn settled(self, site: &mut Site) -> Self {
        // Memory comes first, since the rest disturbs it.
        let nats_settled = memory_mib(site.nats_pid());
        let held = site.api.list("allocations?task_states=false").len() as f64;
        let server = site.cluster.service("server");
        let start = median((0..STARTS).map(|_| start_up(server.kill())));
        let cold_start = median((0..STARTS).map(|_| start_up(server.kill().delete_state())));
        Self { held, nats_settled, start, cold_start, ..self }
    }
}

/// Runs the jobs to their end, and gives the largest that the hot log was seen to be, in MiB.
fn churn(api: &Api, jobs: Range<usize>) -> f64 {
    let finish = |id: &str| {
        api.run(&Job::batch(id, "true").count(JOB_ALLOCS));
        poll(&format!("{id} to finish"), 20, || counted(api, id, "Complete") == JOB_ALLOCS);
    };
    thread::scope(|scope| {
        let clients = scope.spawn(|| each_job(jobs, finish));
        watch_hot_log(api, |_| clients.is_finished())
    })
}

/// gc is at rest once it has compacted its own tombstones, and the log holds little but the record that says so.
fn await_rest(api: &Api) -> f64 {
    watch_hot_log(api, |records| records <= 2.0)
}

fn watch_hot_log(api: &Api, is_over: impl Fn(f64) -> bool) -> f64 {
    let mut peak: f64 = 0.0;
    poll("the end of a stretch", 250, || {
        let hot = &api.get("orch/log")["Hot"];
        peak = peak.max(number(&hot["Bytes"]) / MIB);
        is_over(number(&hot["Records"]))
    });
    peak
}

/// Until it answers a read that is not stale.
fn start_up(server: &mut Service) -> f64 {
    let api = server.api();
    seconds(|| {
        server.start();
        poll("the server to start", 1, || api.try_get("agent/health").is_some());
    })
}

/// The API takes a second to tell how a rebuild stands, so the end is read from the service's own log.
fn rebuild_rate(site: &mut Site) -> f64 {
    let (api, server) = (&site.api, site.cluster.service("server"));
    let took = thread::scope(|scope| {
        scope.spawn(|| api.put("orch/projections/rebuild", &serde_json::json!({})));
        seconds(|| poll("the rebuild", 20, || server.log().contains("with the projections")))
    });
    let chore = |answer: &serde_json::Value| answer["Processes"][0]["Chore"].clone();
    let ended = chore(&api.wait_for("orch/projections", |answer| chore(answer)["State"] != "running"));
    assert_eq!(ended["State"], "done", "{ended}");
    number(&ended["Events"]) / took
}
