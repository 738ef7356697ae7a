//! Measures how much a noisy neighbour, a job or client that asks for too much, delays the start of a small job.

use std::thread::{self, sleep};
use std::time::Duration;

use clap::ValueEnum;
use orch_tests::cluster::{Api, Cluster, Job, text};
use orch_tests::neighbours::{
    MANY_PATTERNS, ONE_PATTERN, body_of_tiny_objects, constrained_job, fill_log, small_job, stalled_readers,
    stalled_uploads, template_job, unplaceable_job,
};

use crate::load::summary_count;
use crate::measure::{median, poll, seconds};
use crate::table::Figure;

/// The pause between two timings, so that background work from one does not slow the next.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a neighbour holds its connections or allocs before it starts again.
const HOLD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Neighbour {
    /// 300 groups of count 1,000,000 that fit nowhere.
    Groups,
    /// 64 regexp constraints.
    Constraints,
    /// Four allocs that render costly templates.
    Templates,
    /// 50 readers of the event stream that stop reading.
    Readers,
    /// 32 chunked uploads that send one byte each.
    Uploads,
    /// Bodies of 4 MiB that are all tiny objects.
    Bodies,
}

impl Neighbour {
    /// Runs one round of this neighbour's load.
    fn disturb(self, api: &Api) {
        match self {
            Self::Groups => submit_and_await_plan(api, &unplaceable_job("large")),
            Self::Constraints => submit_and_await_plan(api, &constrained_job("large")),
            Self::Templates => {
                let jobs = [template_job("one", ONE_PATTERN), template_job("many", MANY_PATTERNS)];
                for job in &jobs {
                    api.run(&job.clone().count(2));
                }
                sleep(HOLD);
                for job in &jobs {
                    api.purge(text(&job["ID"]));
                }
            }
            Self::Readers => hold(stalled_readers(api, "orch/events?follow=true", 50)),
            Self::Uploads => hold(stalled_uploads(api, 32)),
            Self::Bodies => assert_eq!(api.call("PUT", "jobs", &body_of_tiny_objects()).status, 413),
        }
    }
}

fn hold<T>(_connections: T) {
    sleep(HOLD);
}

fn submit_and_await_plan(api: &Api, job: &Job) {
    let path = format!("evaluation/{}", text(&api.run(job)["EvalID"]));
    poll("the large job's plan", 20, || api.get(&path)["Status"] != "pending");
    api.purge(text(&job["ID"]));
}

/// Measures each of the chosen neighbours, or all of them if none is chosen.
pub fn run(chosen: &[Neighbour], samples: usize) -> Vec<Figure> {
    let chosen = if chosen.is_empty() { Neighbour::value_variants() } else { chosen };
    chosen.iter().flat_map(|&neighbour| measure_beside(neighbour, samples)).collect()
}

fn measure_beside(neighbour: Neighbour, samples: usize) -> [Figure; 4] {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    if neighbour == Neighbour::Readers {
        fill_log(&api, 16);
    }
    let time = |phase| Vec::from_iter((0..samples).map(|number| start_ms(&api, &format!("{phase}-{number}"))));
    let alone = median(time("alone"));
    let disturbed = thread::scope(|threads| {
        let timing = threads.spawn(|| time("beside"));
        while !timing.is_finished() {
            neighbour.disturb(&api);
        }
        timing.join().expect("the small jobs run")
    });
    let name = format!("{neighbour:?}").to_lowercase();
    let slowest = disturbed.iter().copied().fold(0.0, f64::max);
    let typical = median(disturbed);
    [
        Figure::new(format!("{name}: submit to running, alone"), alone, "ms"),
        Figure::new(format!("{name}: the same beside them"), typical, "ms"),
        Figure::new(format!("{name}: the slowest beside them"), slowest, "ms"),
        Figure::new(format!("{name}: beside them, against alone"), typical / alone, "times").at_most(3.0),
    ]
}

fn start_ms(api: &Api, id: &str) -> f64 {
    sleep(PAUSE);
    let taken = seconds(|| {
        api.run(&small_job(id));
        poll("a running alloc", 1, || summary_count(api, id, "Running") == 1);
    });
    1e3 * taken
}
