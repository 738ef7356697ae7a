//! Measures what a forecast costs against placing the same allocs, and how much it delays other requests.

use std::thread::{self, sleep};
use std::time::Duration;

use orch_tests::cluster::{Api, text};
use serde_json::{Value, json};

use crate::load::{BenchCluster, JOB_ALLOCS, for_each_job, job_id, service, wait_for_counts};
use crate::measure::{median, number, poll, seconds};
use crate::table::Figure;

/// The pause between two timings, so that background work from one does not slow the next.
const PAUSE: Duration = Duration::from_millis(50);

/// The times of some reads and of some small jobs, in milliseconds.
struct Latencies {
    reads: Vec<f64>,
    placements: Vec<f64>,
}

pub fn run(jobs: usize, nodes: usize, samples: usize) -> Vec<Figure> {
    let bench = BenchCluster::start(&[], nodes, &[]);
    let api = &bench.api;
    let placing = seconds(|| {
        for_each_job(0..jobs, |id| drop(api.run(&service(id, JOB_ALLOCS))));
        for id in (0..jobs).rev().map(job_id) {
            poll("the placements", 5, || placed_count(api, &id) == JOB_ALLOCS);
        }
    });
    wait_for_counts(api, 0..jobs, "Running", JOB_ALLOCS);
    for id in (0..jobs).map(job_id) {
        poll("a deployment", 100, || api.get(&format!("job/{id}/deployment"))["Status"] == "successful");
    }
    let mut figures = vec![Figure::new(format!("place {} allocs on {nodes} nodes", jobs * JOB_ALLOCS), placing, "s")];

    let chosen = fullest_nodes(api, nodes.div_ceil(10));
    for (verb, field) in [("lose", "LoseNodes"), ("drain", "DrainNodes")] {
        let mut moved = 0.0;
        let took = median((0..3).map(|_| seconds(|| moved = forecast(api, &json!({field: chosen})))));
        figures.push(Figure::new(format!("{verb} {} nodes, which moves {moved} allocs", chosen.len()), took, "s"));
        figures.push(Figure::new(format!("{verb}: against placing"), took / placing, "times").at_most(2.0));
    }

    let alone = Latencies::measure(api, "alone", samples);
    let beside = thread::scope(|threads| {
        let timing = threads.spawn(|| Latencies::measure(api, "beside", samples));
        while !timing.is_finished() {
            forecast(api, &json!({"DrainNodes": chosen}));
        }
        timing.join().expect("the small jobs are placed")
    });
    figures.extend(compare("a read", alone.reads, beside.reads));
    figures.extend(compare("placing a small job", alone.placements, beside.placements));
    figures
}

fn placed_count(api: &Api, job: &str) -> usize {
    let counts = &api.get(&format!("job/{job}/summary"))["Summary"]["group"];
    (number(&counts["Starting"]) + number(&counts["Running"])) as usize
}

/// Returns the IDs of the nodes that have the most allocs.
fn fullest_nodes(api: &Api, count: usize) -> Vec<String> {
    let mut nodes = api.list("orch/packing");
    nodes.sort_by(|one, other| number(&other["Allocs"]).total_cmp(&number(&one["Allocs"])));
    nodes.iter().take(count).map(|node| text(&node["ID"]).to_owned()).collect()
}

/// Returns how many allocs would move.
fn forecast(api: &Api, scenario: &Value) -> f64 {
    let total = &api.put("orch/whatif", scenario)["Total"];
    assert_eq!(total["Unplaced"], 0, "the other nodes have no room; give more --nodes");
    number(&total["Moved"])
}

impl Latencies {
    fn measure(api: &Api, phase: &str, samples: usize) -> Self {
        let milliseconds = |work: &dyn Fn()| {
            sleep(PAUSE);
            1e3 * seconds(work)
        };
        let mut latencies = Self { reads: Vec::new(), placements: Vec::new() };
        for number in 0..samples {
            let id = format!("{phase}-{number}");
            latencies.reads.push(milliseconds(&|| drop(api.get(&format!("job/{}", job_id(0))))));
            latencies.placements.push(milliseconds(&|| {
                api.run(&service(&id, 1));
                poll("a small job", 1, || placed_count(api, &id) == 1);
            }));
        }
        latencies
    }
}

fn compare(what: &str, alone: Vec<f64>, beside: Vec<f64>) -> [Figure; 4] {
    let slowest = beside.iter().copied().fold(0.0, f64::max);
    let (alone, typical) = (median(alone), median(beside));
    [
        Figure::new(format!("{what}, alone"), alone, "ms"),
        Figure::new(format!("{what}, during forecasts"), typical, "ms"),
        Figure::new(format!("{what}, the slowest during forecasts"), slowest, "ms"),
        Figure::new(format!("{what}, during forecasts against alone"), typical / alone, "times").at_most(3.0),
    ]
}
