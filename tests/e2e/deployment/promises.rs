//! What the fault test checks, against the log and the nodes' process tables.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_tests::cluster::text;
use serde_json::Value;

use super::compose::{Client, Compose, NODES, Running};
use super::load::{COPIES, STARTS, Told, Write};

/// It is well above the nodes' grace.
const SETTLING: Duration = Duration::from_secs(180);

/// The job with one task on each node.
pub const BYSTANDER: &str = "bystander";

/// Waits for what can take longer than the harness's patience. An error says what is still amiss.
#[track_caller]
pub fn await_settled<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(found) => return found,
            Err(amiss) => assert!(start.elapsed() < SETTLING, "the cluster did not settle: {amiss}"),
        }
        sleep(Duration::from_millis(500));
    }
}

/// Waits until the nodes run exactly what the jobs ask for, and the API says just that.
pub fn settle(cluster: &Compose, client: &Client) -> Vec<Running> {
    // A write through each api service settles any of its earlier ones whose outcome was open.
    for api in [0, 1] {
        client.insist(api, "PUT", &format!("job/{BYSTANDER}/evaluate"), "{}");
    }
    await_settled(|| compare(cluster, client))
}

fn compare(cluster: &Compose, client: &Client) -> Result<Vec<Running>, String> {
    let mut wanted = Vec::new();
    for listed in client.get::<Vec<Value>>("jobs").iter().filter(|job| job["Stop"] != true) {
        let id = text(&listed["ID"]);
        let version = client.get::<Value>(&format!("job/{id}"))["Version"].take();
        let copies = if id == BYSTANDER { NODES.len() } else { COPIES };
        wanted.extend((0..copies).map(|index| format!("{id}.group[{index}] v{version} running")));
    }
    let mut live: Vec<Value> = client.get("allocations");
    live.retain(|alloc| !matches!(text(&alloc["ClientStatus"]), "complete" | "failed" | "lost"));
    let describe = |it: &Value| format!("{} v{} {}", text(&it["Name"]), it["JobVersion"], text(&it["ClientStatus"]));
    same("the jobs and the allocs", wanted, live.iter().map(describe).collect())?;

    let running = cluster.running();
    let placed = live.iter().map(|alloc| format!("{} on {}", text(&alloc["ID"]), text(&alloc["NodeName"]))).collect();
    same(
        "the allocs and the processes",
        placed,
        running.iter().map(|it| format!("{} on {}", it.alloc, it.node)).collect(),
    )?;
    let findings: Vec<Value> = client.get("orch/orphans?open=true");
    if findings.is_empty() { Ok(running) } else { Err(format!("there are orphans: {findings:?}")) }
}

fn same(what: &str, mut left: Vec<String>, mut right: Vec<String>) -> Result<(), String> {
    left.sort();
    right.sort();
    if left == right { Ok(()) } else { Err(format!("{what} differ:\n{left:#?}\n{right:#?}")) }
}

/// What was acknowledged is in the log once and in order, and what was refused or undone is not there.
pub fn check_writes(client: &Client, writes: &[Write]) {
    let read = |kind| client.events(kind).iter().map(|it| (it["index"].as_u64(), it["data"].to_string())).collect();
    let log: BTreeMap<_, Vec<_>> = ["JobRegistered", "JobDeregistered"].map(|kind| (kind, read(kind))).into();
    let mut last = None;
    for write in writes {
        let found: Vec<_> = log[write.event].iter().filter(|(_, data)| data.contains(&write.mark)).collect();
        match write.told {
            Told::Saved => {
                assert_eq!(found.len(), 1, "{write:?}");
                assert!(std::mem::replace(&mut last, found[0].0) < last, "{write:?} is out of order");
            }
            Told::NotSaved | Told::Undone => assert_eq!(found.len(), 0, "{write:?}"),
            Told::Unknown => assert!(found.len() <= 1, "{write:?}"),
        }
    }
}

/// Every alloc that the log has placed.
pub fn placed(client: &Client) -> BTreeSet<String> {
    client.events("AllocPlaced").iter().map(|event| text(&event["data"]["alloc"]).to_owned()).collect()
}

/// No alloc's task started twice unless it was `revived`, and none started that was not placed.
pub fn check_starts(cluster: &Compose, placed: &BTreeSet<String>, revived: &[String]) {
    let starts = NODES.map(|node| cluster.shell(node, &format!("cat {STARTS}"))).concat();
    for alloc in starts.lines().collect::<BTreeSet<_>>() {
        let times = starts.lines().filter(|it| *it == alloc).count();
        assert!(times <= 1 + revived.iter().filter(|it| *it == alloc).count(), "{alloc} started {times} times");
        assert!(placed.contains(alloc), "{alloc} was never placed");
    }
}

/// No alloc was lost or has failed, other than those that are `excused`.
pub fn check_losses(client: &Client, excused: &BTreeSet<String>) {
    for lost in client.events("AllocLost") {
        assert!(excused.contains(text(&lost["data"]["alloc"])), "{lost}");
    }
    for alloc in client.get::<Vec<Value>>("allocations") {
        assert!(alloc["ClientStatus"] != "failed" || excused.contains(text(&alloc["ID"])), "{alloc}");
    }
}
