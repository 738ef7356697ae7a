//! One job or client cannot delay the others, or exhaust a service's memory. The benchmark measures the timings.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Role};
use orch_tests::neighbours::{
    MANY_PATTERNS, ONE_PATTERN, body_of_tiny_objects, fill_log, small_job, stalled_readers, stalled_uploads,
    template_job,
};
use orch_tests::usage::{cpu_seconds, growth_mib};
use serde_json::{Value, json};

use crate::templates::wait_for_event;

/// Starts a server with no node. Returns the cluster, a client and the server's pid.
fn server() -> (Cluster, Api, u32) {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let pid = cluster.service("server").process().id();
    (cluster, api, pid)
}

/// Counts the costly templates that the agent is rendering. The agent has two pool threads named `orch-render-big`.
/// Each starts a thread for a costly rendering, which inherits that name. So the count is the number of threads with
/// the name, less two.
fn costly_renderings(agent: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{agent}/task")).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() == "orch-render-big").count() - 2
}

#[test]
fn costly_templates_delay_no_other_job_and_are_cancelled_with_their_allocs() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let agent = cluster.service("n1").process().id();
    // Rendering all of these would take 100 s of CPU time.
    for job in ["first", "second"] {
        api.run(&template_job(job, MANY_PATTERNS).count(10));
    }
    until("both jobs to render", || (costly_renderings(agent) == 2).then_some(()));
    api.run(&small_job("small"));
    api.wait_for_allocs("small", "running", 1);
    assert!(api.allocs("first").iter().any(|alloc| alloc["ClientStatus"] == "pending"));

    // Another job with a costly template gets the next free slot.
    api.stop("second");
    api.run(&template_job("repeating", ONE_PATTERN));
    api.wait_for_allocs("repeating", "running", 1);
    assert!(api.allocs("first").iter().any(|alloc| alloc["ClientStatus"] == "pending"));

    api.stop("first");
    api.wait_for_allocs("first", "pending", 0);
    until("the renderings to end", || (costly_renderings(agent) == 0).then_some(()));
    api.run(&template_job("stopped", MANY_PATTERNS));
    until("a new rendering", || (costly_renderings(agent) == 1).then_some(()));
    let before = cpu_seconds(agent);
    api.stop("stopped");
    api.wait_for_allocs("stopped", "complete", 1);
    until("the rendering to end", || (costly_renderings(agent) == 0).then_some(()));
    assert!(cpu_seconds(agent) - before < 4.0, "it used up its 5 s");
}

#[test]
fn a_template_that_takes_too_long_fails_its_task() {
    let cluster = Cluster::with_nodes(1);
    cluster.api().run(&template_job("costly", MANY_PATTERNS));
    wait_for_event(&cluster.api(), "costly", "more than 5s of CPU time");
}

/// Reads orch's or Nomad's event stream, and asserts that it delivers the records with these indexes, in order.
#[track_caller]
fn assert_delivers(reader: &TcpStream, records: &[u64]) {
    let lines = BufReader::new(reader).lines().map(Result::unwrap).filter(|line| line.contains("\"JobRegistered\""));
    let index = |line: Value| line["index"].as_u64().or(line["Index"].as_u64()).unwrap();
    let delivered = lines.map(|line| index(line.parse().unwrap())).filter(|index| records.contains(index));
    assert_eq!(delivered.take(records.len()).collect::<Vec<_>>(), records);
}

#[test]
fn stalled_readers_use_little_memory_and_miss_no_event() {
    const READERS: usize = 50;
    const MIB: usize = 12;
    let (_cluster, api, pid) = server();
    let mut live = Vec::new();
    let grown = growth_mib(pid, || {
        live = stalled_readers(&api, "orch/events?follow=true", READERS);
        live.extend(stalled_readers(&api, "event/stream", READERS));
        fill_log(&api, MIB);
    });
    assert!(grown < 4.0 * live.len() as f64, "the live ones took {grown} MiB");
    let expected: Vec<_> =
        api.events("type=JobRegistered").iter().map(|event| event["index"].as_u64().unwrap()).collect();
    assert_eq!(expected.len(), 5 * MIB);
    for reader in [&live[0], &live[READERS]] {
        assert_delivers(reader, &expected);
    }
    drop(live);

    // The first two streams read from the hot log, and the third from the archive.
    for path in ["orch/events?follow=true", "event/stream?index=1", "orch/events"] {
        let grown = growth_mib(pid, || {
            let readers = stalled_readers(&api, path, READERS);
            // The last reader must make progress although all the others are stalled.
            assert_delivers(&readers[READERS - 1], &expected);
        });
        assert!(grown < 4.0 * READERS as f64, "{path} took {grown} MiB");
        println!("{path}: {grown} MiB");
        if path.starts_with("event/") {
            api.collect_garbage();
        }
    }
}

#[test]
fn stalled_uploads_do_not_block_other_requests() {
    let (_cluster, api, _) = server();
    let _stalled = stalled_uploads(&api, 200);
    let large = json!({"Job": *small_job("large"), "Unknown": " ".repeat(4_000_000)});
    for body in [json!({"Job": *small_job("small")}), large] {
        assert_eq!(api.call("PUT", "jobs", &body.to_string()).status, 200);
    }
}

#[test]
fn a_body_takes_a_small_multiple_of_its_size() {
    let (_cluster, api, pid) = server();
    let file = |text: String| json!({"JobHCL": text}).to_string();
    let items: String = (0..340_000).map(|number| format!(r#""{number}":"","#)).collect();
    let mut template = small_job("large");
    template["TaskGroups"][0]["Tasks"][0]["Templates"][0]["EmbeddedTmpl"] = "{{.}}".repeat(200_000).into();
    for (path, body, status, expected) in [
        ("jobs", body_of_tiny_objects(), 413, "too many objects"),
        ("validate/job", body_of_tiny_objects(), 413, "too many objects"),
        ("operator/scheduler/configuration", body_of_tiny_objects(), 413, "too many objects"),
        ("jobs", format!(r#"{{"Job": {{"Meta": [{}0]}}}}"#, "0,".repeat(2_000_000)), 413, "too many objects"),
        ("var/large", format!(r#"{{"Items": {{{items}"a": ""}}}}"#), 413, "too many objects"),
        ("jobs", json!({"Job": *template}).to_string(), 400, "when stored"),
        ("jobs/parse", file(format!(r#"{{"ID": [{}{{}}]}}"#, r#"{"a":1},"#.repeat(80_000))), 400, "too many objects"),
        ("jobs/parse", file(format!("a = [{}]", "{a=1},".repeat(650_000))), 400, "split the job"),
        ("jobs/parse", file("a{b=1}".repeat(650_000)), 400, "split the job"),
    ] {
        let grown = growth_mib(pid, || {
            let reply = api.call("PUT", path, &body);
            assert!(
                reply.status == status && reply.body.contains(expected),
                "{path}: {} {:.300}",
                reply.status,
                reply.body
            );
        });
        println!("{path}: {grown} MiB");
        assert!(grown < 32.0, "{path} took {grown} MiB for {body:.50}");
    }
}

#[test]
fn the_largest_job_is_accepted_with_every_default_filled_in() {
    let (_cluster, api, _) = server();
    let file = |groups: usize| {
        let group =
            |number| format!(r#"group "{number}" {{ task "t" {{ driver = "exec" config {{ command = "x" }} }} }}"#);
        let groups: String = (0..groups).map(group).collect();
        json!({"JobHCL": format!(r#"job "large" {{ {groups} }}"#), "Canonicalize": true})
    };
    let refused = api.call("PUT", "jobs/parse", &file(1_000).to_string());
    let bytes =
        refused.body.split("the job takes ").nth(1).and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok());
    let fitting = 1_000 * (255 << 10) / bytes.unwrap_or_else(|| panic!("{}", refused.body));
    api.run(&api.put("jobs/parse", &file(fitting)));
}
