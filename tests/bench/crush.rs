//! Measures the API under overload: many blocking queries, and more writers than it can serve.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use orch_harness::TIMEOUT;
use orch_tests::cluster::Api;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::load::{BenchCluster, JOB_ALLOCS, job_id, service, submit_and_wait};
use crate::measure::{median, peak_memory_mib, seconds};
use crate::table::Figure;

const WATCHERS: usize = 1_000;
/// The writers' bodies add up to twice what the API buffers at once. Many more writers would fill the kernel's socket
/// buffers.
const WRITERS: usize = 2_500;
const PADDING_BYTES: usize = 100_000;

pub fn run() -> Vec<Figure> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("the soft limit can be the hard one");
    let placing = |watchers| median((0..3).map(|_| place_with_watchers(watchers)));
    let slowdown = placing(WATCHERS) / placing(0);
    let name = format!("placing beside {WATCHERS} blocking queries, against none");
    [Figure::new(name, slowdown, "times").at_most(1.2)].into_iter().chain(overload()).collect()
}

/// Returns the seconds that placing takes while `watchers` blocking queries are open, each on a different job.
fn place_with_watchers(watchers: usize) -> f64 {
    let bench = BenchCluster::passive(1_000);
    submit_and_wait(&bench.api, 0..WATCHERS, "Starting", |id| service(id, 1));
    let index = &bench.api.get("orch/head")["Index"];
    let watch = |number| send(&bench.api, "GET", &format!("job/{}/allocations?index={index}", job_id(number)), "");
    let _waiting: Vec<_> = (0..watchers).map(watch).collect();
    seconds(|| submit_and_wait(&bench.api, WATCHERS..WATCHERS + 100, "Starting", |id| service(id, JOB_ALLOCS)))
}

/// Submits many versions of one job at once. A job accepts only one version at a time, so the requests queue up.
fn overload() -> [Figure; 3] {
    let mut bench = BenchCluster::passive(1);
    let padding = "x".repeat(PADDING_BYTES);
    let submit = |number: usize| {
        let job = service("contested", 0).set("Meta", json!({ "writer": number.to_string(), "padding": padding }));
        send(&bench.api, "PUT", "jobs", &json!({ "Job": *job }).to_string())
    };
    let heads: Vec<_> = Vec::from_iter((0..WRITERS).map(submit)).into_iter().map(read_response_head).collect();
    let refused = heads.iter().filter(|head| head.contains(" 429 ") && head.contains("retry-after")).count();
    let accepted = heads.iter().filter(|head| head.contains(" 200 ")).count();
    [
        Figure::new(format!("of {WRITERS} submits of 100 kB at once, refused with 429"), refused as f64, "submits"),
        Figure::new("neither taken nor refused so", (WRITERS - refused - accepted) as f64, "submits").at_most(0.0),
        Figure::new("largest memory of orchd", peak_memory_mib(bench.server_pid()), "MiB"),
    ]
}

/// Sends a request without waiting for the response. The server may respond before it has read the body, so a failed
/// write is ignored.
fn send(api: &Api, method: &str, path: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(api.url().trim_start_matches("http://")).expect("the API takes connections");
    let request = format!("{method} /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
    drop(stream.write_all((request + body).as_bytes()));
    stream
}

fn read_response_head(stream: TcpStream) -> String {
    stream.set_read_timeout(Some(TIMEOUT)).expect("a minute is a valid timeout");
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}
