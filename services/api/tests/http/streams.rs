//! The event stream, task logs, and how they end.

use std::io::{BufRead, BufReader, Read};

use futures_util::StreamExt;
use orch_api::limits::STREAMS;
use orch_harness::until;
use orch_model::live::NodeError;
use orch_rpc::Topic;
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, ReadLog};
use orch_rpc::node::NodeMessage;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NODE, Server, alloc, column, job, start};

fn events(api: &Server, query: &str) -> Value {
    let reply = api.get(&format!("/v1/orch/events?{query}"));
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.text.lines().filter(|&line| line != "{}").map(|line| line.parse::<Value>().unwrap()).collect()
}

#[test]
fn events_are_listed_and_filtered() {
    let (fixture, api) = start();
    assert_eq!(events(&api, ""), json!([]));
    fixture.add_node();
    api.send("PUT", "/v1/jobs", &[("X-Orch-User", "j%C3%BC")], json!({"Job": job("web")}).to_string().as_bytes());
    api.register("db");
    let placed = fixture.place([api.placement("web", 0xa1)]);

    let kinds = |query: &str| column(&events(&api, query), "type");
    assert_eq!(kinds("job=web"), json!(["JobRegistered", "EvalCreated", "AllocPlaced"]));
    assert_eq!(kinds("job=web&namespace=other"), json!([]));
    assert_eq!(kinds("node=ab"), json!(["NodeRegistered", "NodeSynced", "AllocPlaced"]));
    assert_eq!(kinds("alloc=000000a"), json!(["AllocPlaced"]));
    assert_eq!(kinds(&format!("from={placed}")), json!(["AllocPlaced"]));
    assert_eq!(kinds("from=999"), json!([]));
    assert_eq!(kinds("until=2000-01-01T00:00:00Z"), json!([]));
    assert_eq!(kinds("since=2000-01-01T00:00:00Z&actor=user:anonymous"), json!(["JobRegistered", "EvalCreated"]));

    let registered = events(&api, "type=JobRegistered,NodeMarkedDown&actor=user");
    assert_eq!(column(&registered, "actor"), json!(["user:jü", "user:anonymous"]));
    assert_eq!(registered[0]["summary"], "job web was registered as version 0");
    assert_eq!(registered[0]["subject"], "orch.intent");
    assert_eq!(registered[0]["data"]["definition"]["job"], "default/web");
}

#[test]
fn a_record_that_is_longer_than_a_chunk_arrives_whole() {
    let (fixture, api) = start();
    fixture.add_node();
    api.register("web");
    let placed = fixture.place((0..1_500).map(|number| api.placement("web", number)));
    api.register("next");
    let sent = events(&api, &format!("from={placed}&limit=1"));
    let expected: Value = (0..1_500).map(|number| alloc(number).to_string()).collect();
    assert_eq!(column(&column(&sent, "data"), "alloc"), expected);

    let stream = api.open("GET", "/v1/event/stream?index=1&topic=Allocation", &[], b"").into_body().into_reader();
    let line = BufReader::new(stream).lines().map(Result::unwrap).find(|line| line != "{}").unwrap();
    assert!(line.len() > 2 * orch_api::limits::CHUNK_BYTES);
    assert_eq!(column(&line.parse::<Value>().unwrap()["Events"], "Key"), expected);
}

#[test]
fn streams_and_blocking_queries_last_until_the_shutdown() {
    let (fixture, api) = start();
    let blocked = api.start_get("/v1/nodes?index=999");
    let body = api.open("GET", "/v1/orch/events?follow=true&type=JobRegistered", &[], b"").into_body();
    let mut lines = BufReader::new(body.into_reader()).lines().map(Result::unwrap).filter(|line| line != "{}");
    api.register("web");
    assert!(lines.next().unwrap().contains("job web was registered"));

    api.shutdown.cancel();
    assert!(lines.next().unwrap().starts_with(r#"{"error":"#));
    assert_eq!(lines.next(), None);
    assert!(blocked().ends_with("[]"));
    fixture.runtime.block_on(api.task).unwrap();
}

#[test]
fn streams_are_bounded_and_release_their_slots() {
    // Both ends of each connection are in this process, so it needs a higher limit on open files.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (_fixture, api) = start();
    let mut open: Vec<_> =
        (0..STREAMS.each).map(|_| api.open("GET", "/v1/orch/events?follow=true", &[], b"")).collect();
    let refused = api.get("/v1/orch/events");
    refused.assert_fails(429, "streams");
    assert_eq!(refused.header("retry-after"), Some("1"));
    open.pop();
    until("a free place", || (api.get("/v1/orch/events").status == 200).then_some(()));
}

/// Acts as a node that serves logs two bytes at a time. Its task `t` has written `hello`, and writes `!` and exits if
/// the reader waits. Its task `endless` writes the same, but keeps running.
fn serve_logs(fixture: &Fixture) {
    let mut requests = fixture.runtime.block_on(fixture.bus.serve(Topic::Node(NODE))).unwrap();
    let read = |ReadLog { task, from, wait, .. }| {
        let output: &[u8] = if wait.is_zero() { b"hello" } else { b"hello!" };
        let start = match from {
            _ if task != "t" && task != "endless" => return Err(NodeError::UnknownTask),
            LogOrigin::Start(offset) | LogOrigin::At(LogPosition { offset, .. }) => offset as usize,
            LogOrigin::End(offset) => output.len() - offset as usize,
        };
        let end = output.len().min(start + 2);
        Ok(LogChunk {
            data: output[start..end].to_vec().into(),
            next: LogPosition { file: 0, offset: end as u64 },
            ended: end == 6 && task == "t",
        })
    };
    fixture.runtime.spawn(async move {
        while let Some((NodeMessage::ReadLog(request), caller)) = requests.next().await {
            caller.responder(&request).reply(&read(request)).await.unwrap();
        }
    });
}

#[test]
fn logs_come_from_the_allocs_node() {
    let (fixture, api) = start();
    api.register("web");
    let path = |query: &str| format!("/v1/client/fs/logs/{}?type=stdout&{query}", alloc(1));
    api.get(&path("task=t")).assert_fails(404, "alloc not found");
    fixture.place([api.placement("web", 1)]);
    api.get(&path("task=t")).assert_fails(502, "agent");

    let events = fixture.event_count();
    api.put(&format!("/v1/client/allocation/{}/restart", alloc(1)), json!({"TaskName": "other"}))
        .assert_fails(400, "no task");
    assert_eq!(fixture.event_count(), events);

    serve_logs(&fixture);
    api.get(&path("task=other")).assert_fails(400, "no task");
    assert_eq!(api.get(&path("task=t&plain=True")).text, "hello");
    assert_eq!(api.get(&path("task=t&plain=true&offset=1")).text, "ello");
    let frame = json!({"Data": "bG8=", "File": "alloc/logs/t.stdout.0", "Offset": 5});
    assert_eq!(api.get(&path("task=t&origin=end&offset=2")).json(), frame);

    let mut followed = String::new();
    let body = api.open("GET", &path("task=t&plain=true&follow=true"), &[], b"").into_body();
    body.into_reader().read_to_string(&mut followed).unwrap();
    assert_eq!(followed, "hello!");

    let mut cut_short = api.open("GET", &path("task=endless&plain=true&follow=true"), &[], b"").into_body();
    api.shutdown.cancel();
    assert!(cut_short.read_to_vec().is_err_and(|error| !error.to_string().contains("timeout")));
}
