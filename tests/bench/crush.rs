//! The API under a crush of clients: many that wait, and more writers than it can serve.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use orch_harness::TIMEOUT;
use orch_tests::cluster::Api;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::load::{JOB_ALLOCS, Site, fill, job_id, service};
use crate::measure::{median, peak_memory_mib, seconds};
use crate::table::Figure;

const WATCHERS: usize = 1_000;
/// Their bodies come to twice what the API holds at once. Many more would fill the kernel's own socket buffers.
const WRITERS: usize = 2_500;
const PADDING_BYTES: usize = 100_000;

pub fn run() -> Vec<Figure> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("the soft limit can be the hard one");
    let placing = |watchers| median((0..3).map(|_| place_beside(watchers)));
    let slowdown = placing(WATCHERS) / placing(0);
    let name = format!("placing beside {WATCHERS} blocking queries, against none");
    [Figure::new(name, slowdown, "times").at_most(1.2)].into_iter().chain(overload()).collect()
}

/// Each watcher waits for a job of its own.
fn place_beside(watchers: usize) -> f64 {
    let site = Site::passive(1_000);
    fill(&site.api, 0..WATCHERS, "Starting", |id| service(id, 1));
    let index = &site.api.get("orch/head")["Index"];
    let watch = |number| send(&site.api, "GET", &format!("job/{}/allocations?index={index}", job_id(number)), "");
    let _waiting: Vec<_> = (0..watchers).map(watch).collect();
    seconds(|| fill(&site.api, WATCHERS..WATCHERS + 100, "Starting", |id| service(id, JOB_ALLOCS)))
}

/// All at once, each with another version of one job, which can take only one at a time.
fn overload() -> [Figure; 3] {
    let mut site = Site::passive(1);
    let padding = "x".repeat(PADDING_BYTES);
    let submit = |number: usize| {
        let job = service("contested", 0).set("Meta", json!({ "writer": number.to_string(), "padding": padding }));
        send(&site.api, "PUT", "jobs", &json!({ "Job": *job }).to_string())
    };
    let heads: Vec<_> = Vec::from_iter((0..WRITERS).map(submit)).into_iter().map(head_of_answer).collect();
    let refused = heads.iter().filter(|head| head.contains(" 429 ") && head.contains("retry-after")).count();
    let taken = heads.iter().filter(|head| head.contains(" 200 ")).count();
    [
        Figure::new(format!("of {WRITERS} submits of 100 kB at once, refused with 429"), refused as f64, "submits"),
        Figure::new("neither taken nor refused so", (WRITERS - refused - taken) as f64, "submits").at_most(0.0),
        Figure::new("largest memory of orchd", peak_memory_mib(site.server_pid()), "MiB"),
    ]
}

/// Does not wait for the answer. That can come before the body has been taken, so a failed write is no failure.
fn send(api: &Api, method: &str, path: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(api.url().trim_start_matches("http://")).expect("the API takes connections");
    let request = format!("{method} /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
    drop(stream.write_all((request + body).as_bytes()));
    stream
}

fn head_of_answer(stream: TcpStream) -> String {
    stream.set_read_timeout(Some(TIMEOUT)).expect("a minute is a valid timeout");
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}
