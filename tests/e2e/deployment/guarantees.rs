//! The guarantees that the fault test checks, against the log and the nodes' process tables.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_tests::cluster::text;
use serde_json::Value;

use super::compose::{Client, Compose, NODES, TaskProcess};
use super::load::{COPIES, STARTS, Write, WriteOutcome};

/// How long the cluster may take to settle. This is well above the nodes' grace period.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(180);

/// The id of a job that has one task on each node, and that the load never changes.
pub const BYSTANDER: &str = "bystander";

/// Polls until `probe` succeeds, with a longer timeout than the harness's. The probe's error says what is still wrong.
#[track_caller]
pub fn await_settled<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(found) => return found,
            Err(problem) => assert!(start.elapsed() < SETTLE_TIMEOUT, "the cluster did not settle: {problem}"),
        }
        sleep(Duration::from_millis(500));
    }
}

/// Waits until the nodes run exactly what the jobs ask for, and the API agrees.
pub fn settle(cluster: &Compose, client: &Client) -> Vec<TaskProcess> {
    // After one more write through each api service, none of its earlier writes can still be in flight.
    for api in [0, 1] {
        client.call_until_ok(api, "PUT", &format!("job/{BYSTANDER}/evaluate"), "{}");
    }
    await_settled(|| compare(cluster, client))
}

fn compare(cluster: &Compose, client: &Client) -> Result<Vec<TaskProcess>, String> {
    let mut wanted = Vec::new();
    for listed in client.get::<Vec<Value>>("jobs").iter().filter(|job| job["Stop"] != true) {
        let id = text(&listed["ID"]);
        let version = client.get::<Value>(&format!("job/{id}"))["Version"].take();
        let copies = if id == BYSTANDER { NODES.len() } else { COPIES };
        wanted.extend((0..copies).map(|index| format!("{id}.group[{index}] v{version} running")));
    }
    let mut live: Vec<Value> = client.get("allocations");
    live.retain(|alloc| !matches!(text(&alloc["ClientStatus"]), "complete" | "failed" | "lost"));
    let describe =
        |alloc: &Value| format!("{} v{} {}", text(&alloc["Name"]), alloc["JobVersion"], text(&alloc["ClientStatus"]));
    expect_same("the jobs and the allocs", wanted, live.iter().map(describe).collect())?;

    let running = cluster.running();
    let placed = live.iter().map(|alloc| format!("{} on {}", text(&alloc["ID"]), text(&alloc["NodeName"]))).collect();
    expect_same(
        "the allocs and the processes",
        placed,
        running.iter().map(|task| format!("{} on {}", task.alloc, task.node)).collect(),
    )?;
    let findings: Vec<Value> = client.get("orch/orphans?open=true");
    if findings.is_empty() { Ok(running) } else { Err(format!("there are orphans: {findings:?}")) }
}

fn expect_same(what: &str, mut left: Vec<String>, mut right: Vec<String>) -> Result<(), String> {
    left.sort();
    right.sort();
    if left == right { Ok(()) } else { Err(format!("{what} differ:\n{left:#?}\n{right:#?}")) }
}

/// Asserts that acknowledged writes are in the log once and in order, and that refused or undone writes are not in it.
pub fn check_writes(client: &Client, writes: &[Write]) {
    let read =
        |kind| client.events(kind).iter().map(|event| (event["index"].as_u64(), event["data"].to_string())).collect();
    let log: BTreeMap<_, Vec<_>> = ["JobRegistered", "JobDeregistered"].map(|kind| (kind, read(kind))).into();
    let mut last = None;
    for write in writes {
        let found: Vec<_> = log[write.event].iter().filter(|(_, data)| data.contains(&write.tag)).collect();
        match write.outcome {
            WriteOutcome::Saved => {
                assert_eq!(found.len(), 1, "{write:?}");
                assert!(std::mem::replace(&mut last, found[0].0) < last, "{write:?} is out of order");
            }
            WriteOutcome::NotSaved | WriteOutcome::Undone => assert_eq!(found.len(), 0, "{write:?}"),
            WriteOutcome::Unknown => assert!(found.len() <= 1, "{write:?}"),
        }
    }
}

/// Returns the id of every alloc that the log has placed.
pub fn placed(client: &Client) -> BTreeSet<String> {
    client.events("AllocPlaced").iter().map(|event| text(&event["data"]["alloc"]).to_owned()).collect()
}

/// Asserts that every task that started belongs to a placed alloc, and started only once. An alloc may start once more
/// for each time that it is in `restarted_with_node`, which lists the allocs whose machine was killed and came back.
pub fn check_starts(cluster: &Compose, placed: &BTreeSet<String>, restarted_with_node: &[String]) {
    let starts = NODES.map(|node| cluster.shell(node, &format!("cat {STARTS}"))).concat();
    for alloc in starts.lines().collect::<BTreeSet<_>>() {
        let times = starts.lines().filter(|line| *line == alloc).count();
        assert!(
            times <= 1 + restarted_with_node.iter().filter(|id| *id == alloc).count(),
            "{alloc} started {times} times"
        );
        assert!(placed.contains(alloc), "{alloc} was never placed");
    }
}

/// Asserts that no alloc was lost or has failed, except those in `excused`.
pub fn check_losses(client: &Client, excused: &BTreeSet<String>) {
    for lost in client.events("AllocLost") {
        assert!(excused.contains(text(&lost["data"]["alloc"])), "{lost}");
    }
    for alloc in client.get::<Vec<Value>>("allocations") {
        assert!(alloc["ClientStatus"] != "failed" || excused.contains(text(&alloc["ID"])), "{alloc}");
    }
}
