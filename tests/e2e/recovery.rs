//! Control services and NATS are killed, frozen and have their data deleted. Nothing is lost, and no task is disturbed.

use std::fs;
use std::path::{Path, PathBuf};

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, Signal, text};
use serde_json::json;

/// Runs a trivial batch job to completion, as a barrier. The log is read in order, so the scheduler and the node have
/// by then acted on every earlier record.
pub fn run_barrier_job(api: &Api, id: &str) {
    api.run(&Job::batch(id, "true"));
    api.wait_for_allocs(id, "complete", 1);
}

#[test]
fn every_acknowledged_job_survives_the_death_of_everything() {
    let cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).with(Role::Scheduler, "scheduler", &[]);
    let mut cluster = cluster.with(Role::Gc, "gc", &[]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2));
    api.run(&Job::batch("done", "echo ran >> $MARKERS/done"));
    api.wait_for_allocs("web", "running", 2);
    api.wait_for_allocs("done", "complete", 1);
    let web = cluster.tasks("web");

    // The kill catches these jobs at various stages between their acknowledgement and their start.
    let burst: Vec<String> = (0..10).map(|n| format!("burst-{n}")).collect();
    for id in &burst {
        api.run(&Job::service(id, FOREVER).quick_restarts());
    }
    cluster.nats().kill(0);
    for service in cluster.services() {
        service.kill();
    }
    for name in ["api", "scheduler", "gc"] {
        cluster.service(name).delete_data();
    }
    for service in cluster.services() {
        service.start();
    }
    cluster.nats().start(0);

    assert_eq!(api.list("jobs").len(), burst.len() + 2);
    for id in &burst {
        api.wait_for_allocs(id, "running", 1);
        cluster.wait_for_tasks(id, 1);
    }
    assert_eq!(cluster.tasks("web"), web);
    assert_eq!(cluster.marker("done"), ["ran"]);
}

#[test]
fn a_frozen_scheduler_that_wakes_after_its_standby_took_over_commits_nothing() {
    let cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).with(Role::Scheduler, "first", &[]);
    let mut cluster = cluster.with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    cluster.add(Role::Scheduler, "second", &[]).start();
    cluster.service("first").freeze();
    api.run(&Job::service("web", FOREVER).count(3));
    api.wait_for_allocs("web", "running", 3);

    // When the old leader wakes, its state shows this job as not planned yet, so it may try to plan the job again.
    cluster.service("first").thaw();
    cluster.service("first").wait_for_log("stands by");
    run_barrier_job(&api, "probe");

    let mut elected = String::new();
    for event in api.events("actor=scheduler").into_iter().filter(|event| event["type"] != "FormatRaised") {
        if event["type"] == "SchedulerElected" {
            elected = text(&event["actor"]).into();
        }
        assert_eq!(event["actor"], elected, "{event}");
    }
    assert_eq!(api.events("job=web&actor=scheduler:first").len(), 0);
    assert_eq!((api.allocs("web").len(), cluster.tasks("web").len()), (3, 3));
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn rewrite_files(dir: &Path, change: fn(&mut Vec<u8>)) {
    for file in files_under(dir) {
        let mut bytes = fs::read(&file).unwrap();
        // The store's journal is a large preallocated file, so the zeros after its content are cut off.
        bytes.truncate(bytes.iter().take(1 << 20).rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        change(&mut bytes);
        fs::write(file, bytes).unwrap();
    }
}

/// The ways in which the tests damage a `state` directory.
pub const DAMAGE: [fn(&Path); 7] = [
    |state| fs::remove_dir_all(state).unwrap(),
    |state| rewrite_files(state, Vec::clear),
    |state| rewrite_files(state, |bytes| bytes.truncate(bytes.len() / 2)),
    |state| rewrite_files(state, |bytes| bytes.fill(0xa5)),
    |state| rewrite_files(state, |bytes| bytes.iter_mut().skip(600).step_by(600).for_each(|byte| *byte ^= 1)),
    |state| files_under(state).iter().step_by(2).for_each(|file| fs::remove_file(file).unwrap()),
    |state| fs::remove_dir_all(state).and_then(|()| fs::write(state, "no directory")).unwrap(),
];

#[test]
fn a_server_resumes_and_rebuilds_its_state_after_any_damage() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2));
    let allocs = api.wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");

    assert!(cluster.service("server").end_with(Signal::TERM).success());
    cluster.service("server").start();
    assert_eq!(api.allocs("web"), allocs);
    assert!(!cluster.service("server").log().contains("rebuilt"));

    for (kind, damage) in DAMAGE.iter().enumerate() {
        let server = cluster.service("server");
        assert!(server.end_with(Signal::TERM).success());
        damage(&server.data_dir().join("state"));
        server.start();
        assert_eq!(api.allocs("web"), allocs, "after damage {kind}");
    }
    run_barrier_job(&api, "probe");
    assert_eq!(cluster.tasks("web"), tasks);
    let state = cluster.service("server").data_dir().join("state");
    until("the state to be saved again", || state.is_dir().then_some(()));
}

#[test]
fn a_wiped_stream_never_reads_as_an_order_to_run_nothing() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2));
    api.wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");

    cluster.nats().wipe(0);
    cluster.nats().start(0);
    for service in cluster.services() {
        service.wait_for_log("NATS does not have it");
    }
    assert_eq!(cluster.tasks("web"), tasks);

    // The operator starts again with an empty log, which has no record of these tasks.
    cluster.service("n1").kill().delete_state().start();
    cluster.service("server").kill().delete_data().start();
    let findings = api.wait_for("orch/orphans?open=true", |findings| findings[0].is_object());
    assert_eq!(findings[0]["Orphans"][0]["Foreign"], true);
    run_barrier_job(&api, "probe");
    assert_eq!(cluster.tasks("web"), tasks);
}

#[test]
fn while_nats_is_down_writes_fail_clearly_and_tasks_are_still_restarted() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2).quick_restarts());
    api.wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");

    cluster.nats().kill(0);
    let refusal = api.call("PUT", "jobs", &json!({ "Job": *Job::service("late", FOREVER) }).to_string());
    let says_whether_saved =
        ["was not saved", "may not have been saved"].iter().any(|phrase| refusal.body.contains(phrase));
    assert!(refusal.status == 503 && says_whether_saved, "{refusal:?}");
    assert_eq!(api.list("jobs?stale").len(), 1);
    tasks[0].signal(Signal::KILL);
    let restarted = until("a restart", || Some(cluster.tasks("web")).filter(|now| now.len() == 2 && *now != tasks));

    cluster.nats().start(0);
    run_barrier_job(&api, "probe");
    api.wait_for(&format!("allocation/{}", tasks[0].alloc), |alloc| alloc["TaskStates"]["task"]["Restarts"] == 1);
    assert_eq!((cluster.tasks("web"), &restarted[1]), (restarted.clone(), &tasks[1]));
    if refusal.body.contains("was not saved") {
        assert_eq!(api.call("GET", "job/late", "").status, 404);
    }
}

#[test]
fn a_frozen_follower_of_three_nats_servers_disturbs_no_task() {
    let mut cluster = Cluster::on_nats(3).with(Role::Server, "server", &[]);
    cluster.wait_until_ready();
    // The node is given only the follower's address, so it connects there and learns of the other servers from it.
    let follower = (cluster.nats().stream_leader("ORCH") + 1) % 3;
    let flag = format!("--nats={}", cluster.nats().url_of(follower));
    let mut cluster = cluster.with(Role::Node, "n1", &[&flag]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2));
    api.wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");

    cluster.nats().freeze(follower);
    run_barrier_job(&api, "frozen");
    assert_eq!(cluster.tasks("web"), tasks);
    cluster.nats().thaw(follower);
    run_barrier_job(&api, "thawed");
    assert_eq!((cluster.tasks("web"), api.events("type=NodeMarkedDown,AllocLost")), (tasks, vec![]));
}

#[test]
fn losing_the_leader_of_three_nats_servers_disturbs_no_task() {
    let mut cluster = Cluster::on_nats(3).with(Role::Server, "server", &[]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(2));
    api.wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");

    let leader = cluster.nats().stream_leader("ORCH");
    cluster.nats().kill(leader);
    run_barrier_job(&api, "probe");
    assert_eq!(cluster.tasks("web"), tasks);
}
