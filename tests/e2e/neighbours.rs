//! One job or client cannot hold up the others, or fill a service's memory. The benchmark has the timings.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Role};
use orch_tests::neighbours::{
    MANY_PATTERNS, ONE_PATTERN, fill_log, rendering, small_job, stalled_readers, stalled_uploads, tiny_objects,
};
use orch_tests::usage::{cpu_seconds, growth_mib};
use serde_json::{Value, json};

use crate::templates::wait_for_event;

/// A server with no node, and its pid.
fn server() -> (Cluster, Api, u32) {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let (api, pid) = (cluster.api(), cluster.service("server").process().id());
    (cluster, api, pid)
}

/// Each has a thread of its own, which is named after the one of the lane's two that waits for it.
fn costly_renderings(agent: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{agent}/task")).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() == "orch-render-big").count() - 2
}

#[test]
fn costly_templates_hold_up_no_other_and_end_with_their_allocs() {
    let mut cluster = Cluster::with_nodes(1);
    let (api, agent) = (cluster.api(), cluster.service("n1").process().id());
    // Together they would take 100 s of CPU time.
    for job in ["first", "second"] {
        api.run(&rendering(job, MANY_PATTERNS).count(10));
    }
    until("both jobs to render", || (costly_renderings(agent) == 2).then_some(()));
    api.run(&small_job("small"));
    api.wait_for_allocs("small", "running", 1);
    assert!(api.allocs("first").iter().any(|alloc| alloc["ClientStatus"] == "pending"));

    // A job whose template is costly too gets the next turn.
    api.stop("second");
    api.run(&rendering("repeating", ONE_PATTERN));
    api.wait_for_allocs("repeating", "running", 1);
    assert!(api.allocs("first").iter().any(|alloc| alloc["ClientStatus"] == "pending"));

    api.stop("first");
    api.wait_for_allocs("first", "pending", 0);
    until("the renderings to end", || (costly_renderings(agent) == 0).then_some(()));
    api.run(&rendering("stopped", MANY_PATTERNS));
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
    cluster.api().run(&rendering("costly", MANY_PATTERNS));
    wait_for_event(&cluster.api(), "costly", "more than 5s of CPU time");
}

/// Reads an event stream of either kind until it has told of each record, in order.
#[track_caller]
fn read_on(reader: &TcpStream, records: &[u64]) {
    let lines = BufReader::new(reader).lines().map(Result::unwrap).filter(|line| line.contains("\"JobRegistered\""));
    let index = |line: Value| line["index"].as_u64().or(line["Index"].as_u64()).unwrap();
    let told = lines.map(|line| index(line.parse().unwrap())).filter(|index| records.contains(index));
    assert_eq!(told.take(records.len()).collect::<Vec<_>>(), records);
}

#[test]
fn readers_that_stop_reading_hold_little_and_miss_nothing() {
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
    let expected: Vec<_> = api.events("type=JobRegistered").iter().map(|it| it["index"].as_u64().unwrap()).collect();
    assert_eq!(expected.len(), 5 * MIB);
    for reader in [&live[0], &live[READERS]] {
        read_on(reader, &expected);
    }
    drop(live);

    // First out of the log, and then out of the archive.
    for path in ["orch/events?follow=true", "event/stream?index=1", "orch/events"] {
        let grown = growth_mib(pid, || {
            let readers = stalled_readers(&api, path, READERS);
            // It takes turns with all the others.
            read_on(&readers[READERS - 1], &expected);
        });
        assert!(grown < 4.0 * READERS as f64, "{path} took {grown} MiB");
        println!("{path}: {grown} MiB");
        if path.starts_with("event/") {
            api.collect_garbage();
        }
    }
}

#[test]
fn uploads_that_send_one_byte_take_no_room_from_others() {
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
    for (path, body, status, words) in [
        ("jobs", tiny_objects(), 413, "too many objects"),
        ("validate/job", tiny_objects(), 413, "too many objects"),
        ("operator/scheduler/configuration", tiny_objects(), 413, "too many objects"),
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
                reply.status == status && reply.body.contains(words),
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
fn the_largest_job_is_taken_with_every_field_spelt_out() {
    let (_cluster, api, _) = server();
    let file = |groups: usize| {
        let group =
            |number| format!(r#"group "{number}" {{ task "t" {{ driver = "exec" config {{ command = "x" }} }} }}"#);
        json!({"JobHCL": format!(r#"job "large" {{ {} }}"#, String::from_iter((0..groups).map(group))), "Canonicalize": true})
    };
    let refused = api.call("PUT", "jobs/parse", &file(1_000).to_string());
    let bytes = refused.body.split("the job takes ").nth(1).and_then(|it| it.split(' ').next()?.parse::<usize>().ok());
    let fitting = 1_000 * (255 << 10) / bytes.unwrap_or_else(|| panic!("{}", refused.body));
    api.run(&api.put("jobs/parse", &file(fitting)));
}
