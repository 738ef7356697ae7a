//! The fault test's rounds in which something is lost for good: a replica's file, the whole log, or a node's allocs.

use std::collections::BTreeSet;

use orch_harness::{FileFault, until};
use orch_tests::cluster::text;
use serde_json::Value;

use super::compose::{Client, Compose, NATS, NODES, docker};
use super::guarantees::{self, await_settled};
use super::load::{COPIES, Rng, job};
use super::outages::ContainerFault;
use super::state::{FaultTest, MOVABLE};
use crate::damage::wait_for_heal_or_report;

/// Where a NATS server of the compose cluster keeps the log's records.
const BLOCKS: &str = "/data/jetstream/ORCH/streams/ORCH/msgs";

#[derive(Debug, Clone, Copy)]
pub enum Loss {
    DamagedReplica,
    Restore,
    LostNode,
}

impl Loss {
    pub const ALL: [Self; 3] = [Self::DamagedReplica, Self::Restore, Self::LostNode];

    pub fn run(self, test: &mut FaultTest, rng: &mut Rng) {
        match self {
            Self::DamagedReplica => damage_a_replica(test, rng),
            Self::Restore => restore_a_backup(test),
            Self::LostNode => lose_a_node(test, rng),
        }
    }
}

/// Damages one replica. The guarantees must hold meanwhile, and the advice from `log verify` must repair it.
fn damage_a_replica(test: &mut FaultTest, rng: &mut Rng) {
    let cluster = test.cluster;
    let server = NATS[rng.below(NATS.len())];
    let fault = FileFault::ALL[rng.below(FileFault::ALL.len())];
    let percent = rng.below(100);
    eprintln!("{fault:?} the newest block of {server}, {percent}% into it");
    let verify = || cluster.orchctl(&["log", "verify"]).stdout;
    test.load.during(|| {
        edit_store(cluster, server, &damage_script(fault, percent));
        eprintln!("  {}", wait_for_heal_or_report(verify, server));
    });
    test.check();

    test.load.during(|| edit_store(cluster, server, "rm -r /data/jetstream"));
    await_settled(|| match verify() {
        printed if printed.contains("The log is sound") && !printed.contains("NATS server") => Ok(()),
        printed => Err(printed),
    });
}

fn damage_script(fault: FileFault, percent: usize) -> String {
    let act = match fault {
        FileFault::Flip => {
            r#"byte=$(od -An -tu1 -j $at -N1 $file)
            printf "\\$(printf %o $((byte ^ 1)))" | dd of=$file bs=1 seek=$at conv=notrunc"#
        }
        FileFault::Truncate => "truncate -s $at $file",
        FileFault::Delete => "rm $file",
    };
    format!(
        "cd {BLOCKS}
        file=$(find . -name '*.blk' -size +0 | cut -c3- | sort -n | tail -1)
        at=$(($(stat -c %s $file) * {percent} / 100))
        {act}"
    )
}

/// Runs a script on a server's store after a clean shutdown. A killed server would repair its files from its Raft log.
fn edit_store(cluster: &Compose, server: &str, script: &str) {
    let container = cluster.container(server);
    docker(&["stop", "--time=60", &container]);
    cluster.run_on_volumes_of(server, script);
    docker(&["start", &container]);
}

/// Deletes every NATS server's store, and restores a backup. No service is restarted, and a task that the backup does
/// not know keeps running until the operator ends it.
fn restore_a_backup(test: &mut FaultTest) {
    eprintln!("take a backup, write more, delete every NATS store, and restore");
    let cluster = test.cluster;
    let (backup, during_backup) = test.load.during_noting_writes(|| cluster.back_up());
    // This job's allocs are certain not to be in the backup.
    test.submit(&job("forgotten", "").count(COPIES));
    let before = test.check();
    // These allocs have ended by now, but the backup may show them as running. They may therefore count as lost or
    // failed after the restore.
    let has_ended = |alloc: &&String| before.iter().all(|task| task.alloc != **alloc);
    test.excused.extend(test.placed.iter().filter(has_ended).cloned());

    let servers = NATS.map(|server| cluster.container(server));
    let on_all = |verb: &str| docker(&[&[verb][..], &servers.each_ref().map(String::as_str)].concat());
    on_all("kill");
    for server in NATS {
        cluster.run_on_volumes_of(server, "rm -r /data/jetstream");
    }
    on_all("start");
    await_settled(|| cluster.restore(&backup));
    test.load.note_restore(during_backup);

    for api in [0, 1] {
        until("the api service to follow the restored log", || {
            test.client.call(api, "GET", "job/forgotten", "").filter(|(status, _)| *status == 404)
        });
    }
    let known = guarantees::placed(&test.client);
    let strays: Vec<_> = before.iter().filter(|task| !known.contains(&task.alloc)).collect();
    assert!(strays.len() >= COPIES, "{strays:?}");
    await_settled(|| {
        let open = cluster.orchctl(&["orphans", "--open"]).stdout;
        if strays.iter().all(|stray| open.contains(&stray.alloc[..8])) {
            Ok(())
        } else {
            Err(format!("{strays:?} are not all in {open}"))
        }
    });
    let after = cluster.running();
    assert!(before.iter().all(|task| after.contains(task)), "{before:?} became {after:?}");

    eprintln!("  {} of {} tasks are strays", strays.len(), before.len());
    for stray in strays {
        cluster.orchctl(&["orphans", "end", &stray.alloc]).ok();
    }
    // The load writes for a short while, with nothing else going on.
    test.load.during(|| ());
}

/// Keeps a node unreachable until its allocs of the job [`MOVABLE`] are replaced on other nodes. When the node returns,
/// it must end those allocs and keep the others.
fn lose_a_node(test: &mut FaultTest, rng: &mut Rng) {
    let hosts: BTreeSet<String> =
        test.running_allocs(MOVABLE).iter().map(|alloc| text(&alloc["NodeName"]).into()).collect();
    let first = rng.below(NODES.len());
    let node = NODES.into_iter().cycle().skip(first).take(NODES.len()).find(|&node| hosts.contains(node));
    let node = node.expect("the job runs");
    let fault = ContainerFault::ALL[rng.below(ContainerFault::ALL.len())];
    eprintln!("{fault:?} {node}, until it is lost");

    let FaultTest { cluster, client, load, restarted_with_node, .. } = test;
    let is_replaced = || {
        let allocs: Vec<Value> = client.get(&format!("job/{MOVABLE}/allocations"));
        let count = |status: &str, is_there: bool| {
            allocs
                .iter()
                .filter(|alloc| alloc["ClientStatus"] == status && (alloc["NodeName"] == node) == is_there)
                .count()
        };
        let has_moved = count("lost", true) > 0 && count("running", false) == COPIES;
        if has_moved { Ok(()) } else { Err(format!("{node} has not been replaced: {allocs:?}")) }
    };
    let mut ever_placed_on_node = Vec::new();
    load.during(|| {
        fault.inject(cluster, node, || {
            await_settled(is_replaced);
            ever_placed_on_node = allocs_placed_on(client, node);
            let is_kept = |alloc: &Value| {
                alloc["NodeName"] == node && alloc["DesiredStatus"] == "run" && alloc["ClientStatus"] != "lost"
            };
            let kept = client.get::<Vec<Value>>("allocations").into_iter().filter(is_kept);
            restarted_with_node
                .extend(kept.filter(|_| fault == ContainerFault::Kill).map(|alloc| text(&alloc["ID"]).to_owned()));
        });
    });
    test.excused.extend(ever_placed_on_node);
    test.bystanders.retain(|task| task.node != node);
}

/// Returns the allocs that were ever placed on the node. It reads the history, which includes purged jobs.
fn allocs_placed_on(client: &Client, node: &str) -> Vec<String> {
    let nodes: Vec<Value> = client.get("nodes");
    let id = &nodes.iter().find(|listed| listed["Name"] == node).expect("the node is registered")["ID"];
    let placements = client.events("AllocPlaced").into_iter().filter(|event| event["data"]["node"] == *id);
    placements.map(|event| text(&event["data"]["alloc"]).to_owned()).collect()
}
