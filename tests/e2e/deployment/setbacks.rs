//! The fault test's rounds in which something is gone for good: a replica's file, the whole log, or a node's allocs.

use std::collections::BTreeSet;

use orch_harness::{Harm as FileHarm, until};
use orch_tests::cluster::text;
use serde_json::Value;

use super::compose::{Client, Compose, NATS, NODES, docker};
use super::load::{COPIES, Dice, job};
use super::outages::Harm;
use super::promises::{self, await_settled};
use super::trial::{MOVABLE, Trial};
use crate::damage::judge;

/// Where a NATS server of the compose cluster keeps the log's records.
const BLOCKS: &str = "/data/jetstream/ORCH/streams/ORCH/msgs";

#[derive(Debug, Clone, Copy)]
pub enum Setback {
    DamagedReplica,
    Restore,
    LostNode,
}

impl Setback {
    pub const ALL: [Self; 3] = [Self::DamagedReplica, Self::Restore, Self::LostNode];

    pub fn play(self, trial: &mut Trial, dice: &mut Dice) {
        match self {
            Self::DamagedReplica => damage_a_replica(trial, dice),
            Self::Restore => restore_a_backup(trial),
            Self::LostNode => lose_a_node(trial, dice),
        }
    }
}

/// The promises hold while the copy is damaged, and the advice that `log verify` gives cures it.
fn damage_a_replica(trial: &mut Trial, dice: &mut Dice) {
    let (cluster, server) = (trial.cluster, NATS[dice.below(NATS.len())]);
    let (harm, percent) = (FileHarm::ALL[dice.below(FileHarm::ALL.len())], dice.below(100));
    eprintln!("{harm:?} the newest block of {server}, {percent}% into it");
    let verify = || cluster.orchctl(&["log", "verify"]).stdout;
    trial.load.during(|| {
        edit_store(cluster, server, &damage_script(harm, percent));
        eprintln!("  {}", judge(verify, server));
    });
    trial.check();

    trial.load.during(|| edit_store(cluster, server, "rm -r /data/jetstream"));
    await_settled(|| match verify() {
        said if said.contains("The log is sound") && !said.contains("NATS server") => Ok(()),
        said => Err(said),
    });
}

fn damage_script(harm: FileHarm, percent: usize) -> String {
    let act = match harm {
        FileHarm::Flip => {
            r#"byte=$(od -An -tu1 -j $at -N1 $file)
            printf "\\$(printf %o $((byte ^ 1)))" | dd of=$file bs=1 seek=$at conv=notrunc"#
        }
        FileHarm::Truncate => "truncate -s $at $file",
        FileHarm::Delete => "rm $file",
    };
    format!(
        "cd {BLOCKS}
        file=$(find . -name '*.blk' -size +0 | cut -c3- | sort -n | tail -1)
        at=$(($(stat -c %s $file) * {percent} / 100))
        {act}"
    )
}

/// The server is shut down meanwhile. One that was killed would repair its files from its Raft log.
fn edit_store(cluster: &Compose, server: &str, script: &str) {
    let container = cluster.container(server);
    docker(&["stop", "--time=60", &container]);
    cluster.run_on_volumes_of(server, script);
    docker(&["start", &container]);
}

/// Every NATS server loses its store. No service is restarted, and no task is touched until the operator ends it.
fn restore_a_backup(trial: &mut Trial) {
    eprintln!("back up, go on, lose every store, and restore");
    let cluster = trial.cluster;
    let (backup, overlapping) = trial.load.during_noting_writes(|| cluster.back_up());
    // What it places is certain not to be in the backup.
    trial.submit(&job("forgotten", "").count(COPIES));
    let before = trial.check();
    // The backup may have these as running, and their nodes will say that they have ended.
    let has_ended = |alloc: &&String| before.iter().all(|task| task.alloc != **alloc);
    trial.excused.extend(trial.placed.iter().filter(has_ended).cloned());

    let servers = NATS.map(|server| cluster.container(server));
    let on_all = |verb: &str| docker(&[&[verb][..], &servers.each_ref().map(String::as_str)].concat());
    on_all("kill");
    for server in NATS {
        cluster.run_on_volumes_of(server, "rm -r /data/jetstream");
    }
    on_all("start");
    await_settled(|| cluster.restore(&backup));
    trial.load.undo(overlapping);

    for api in [0, 1] {
        until("the api service to follow the restored log", || {
            trial.client.call(api, "GET", "job/forgotten", "").filter(|(status, _)| *status == 404)
        });
    }
    let known = promises::placed(&trial.client);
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
    trial.load.during(|| ());
}

/// A node stays away until the allocs that can move are replaced. When it is back, it ends those, and keeps the others.
fn lose_a_node(trial: &mut Trial, dice: &mut Dice) {
    let hosts: BTreeSet<String> = trial.running_allocs(MOVABLE).iter().map(|it| text(&it["NodeName"]).into()).collect();
    let first = dice.below(NODES.len());
    let node = NODES.into_iter().cycle().skip(first).take(NODES.len()).find(|&node| hosts.contains(node));
    let (node, harm) = (node.expect("the job runs"), Harm::ALL[dice.below(Harm::ALL.len())]);
    eprintln!("{harm:?} {node}, until it is lost");

    let Trial { cluster, client, load, revived, .. } = trial;
    let is_replaced = || {
        let allocs: Vec<Value> = client.get(&format!("job/{MOVABLE}/allocations"));
        let count = |status: &str, is_there: bool| {
            allocs.iter().filter(|it| it["ClientStatus"] == status && (it["NodeName"] == node) == is_there).count()
        };
        let has_moved = count("lost", true) > 0 && count("running", false) == COPIES;
        if has_moved { Ok(()) } else { Err(format!("{node} has not been replaced: {allocs:?}")) }
    };
    let mut given_up = Vec::new();
    load.during(|| {
        harm.inflict(cluster, node, || {
            await_settled(is_replaced);
            given_up = allocs_placed_on(client, node);
            let is_kept =
                |it: &Value| it["NodeName"] == node && it["DesiredStatus"] == "run" && it["ClientStatus"] != "lost";
            let kept = client.get::<Vec<Value>>("allocations").into_iter().filter(is_kept);
            revived.extend(kept.filter(|_| harm == Harm::Kill).map(|it| text(&it["ID"]).to_owned()));
        });
    });
    trial.excused.extend(given_up);
    trial.bystanders.retain(|task| task.node != node);
}

/// It reads the history, which also has those of jobs that were purged.
fn allocs_placed_on(client: &Client, node: &str) -> Vec<String> {
    let nodes: Vec<Value> = client.get("nodes");
    let id = &nodes.iter().find(|it| it["Name"] == node).expect("the node is registered")["ID"];
    let placements = client.events("AllocPlaced").into_iter().filter(|event| event["data"]["node"] == *id);
    placements.map(|event| text(&event["data"]["alloc"]).to_owned()).collect()
}
