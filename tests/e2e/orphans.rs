//! No process keeps running once the log no longer wants it, and no alloc stays pending.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use orch_harness::{Process, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, Signal, group, task, text};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use crate::recovery::run_barrier_job;

fn with_node(flags: &[&str]) -> Cluster {
    Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", flags).ready()
}

fn wait_until_no_alloc_dir_is_left(cluster: &mut Cluster) {
    let allocs = cluster.service("n1").data_dir().join("allocs");
    until("the allocs' directories to go", || allocs.read_dir().unwrap().next().is_none().then_some(()));
}

/// When one task fails to start, its running sibling is stopped before the alloc is marked as failed.
#[test]
fn failed_sibling() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    // A prestart sidecar has started before its sibling fails. It is slow to exit, so the test would notice if the
    // alloc were marked as failed too early.
    let mut healthy = task("healthy", "trap '' INT TERM; exec sleep 600");
    healthy["Lifecycle"] = json!({ "Hook": "prestart", "Sidecar": true });
    let job = |sibling: Value| {
        let groups = json!([group("group", [healthy.clone(), sibling])]);
        Job::service("pair", FOREVER).set("TaskGroups", groups).kill_timeout_secs(1).quick_restarts().no_reschedules()
    };
    let mut mistyped = task("sibling", FOREVER);
    mistyped["Config"]["command"] = "/bin/hs".into();

    api.run(&job(mistyped));
    let states = &api.wait_for_allocs("pair", "failed", 1)[0]["TaskStates"];
    assert_eq!(cluster.tasks("pair"), []);
    assert!(states["healthy"]["StartedAt"].is_string() && states["sibling"].to_string().contains("/bin/hs"));

    api.run(&job(task("sibling", FOREVER)));
    let fixed = api.wait_for_allocs("pair", "running", 1).remove(0);
    assert!(cluster.wait_for_tasks("pair", 2).iter().all(|task| fixed["ID"] == task.alloc));

    api.orchctl(&["job", "stop", "--purge", "pair"]).ok();
    assert_eq!(cluster.tasks("pair"), []);
    run_barrier_job(&api, "probe");
    assert_eq!(cluster.tasks("pair"), []);
}

/// An agent that has run out of file descriptors can still stop hundreds of tasks.
#[test]
fn crowded_stop() {
    let mut cluster = with_node(&["--keep-alloc-dirs=0"]);
    let api = cluster.api();
    let job = Job::service("crowd", FOREVER).no_restarts().no_reschedules();
    let wait_for = |status: &str, count: usize| {
        api.wait_for("job/crowd/summary", |summary| summary["Summary"]["group"][status] == count);
    };
    api.run(&job.clone().count(280));
    wait_for("Running", 280);

    // The agent already has more descriptors open than this limit, so it can open no more.
    let agent = Pid::from_child(cluster.service("n1").process().child());
    let low_limit = Rlimit { current: Some(12), ..getrlimit(Resource::Nofile) };
    let original_limit = prlimit(Some(agent), Resource::Nofile, low_limit).unwrap();
    api.run(&job.count(300));
    wait_for("Failed", 20);
    for alloc in api.wait_for_allocs("crowd", "failed", 20) {
        assert!(alloc["TaskStates"].to_string().contains("limit on open files"), "{}", alloc["TaskStates"]);
    }
    assert_eq!(cluster.tasks("crowd").len(), 280);

    api.stop("crowd");
    wait_for("Complete", 280);
    assert_eq!(cluster.tasks("crowd"), []);

    prlimit(Some(agent), Resource::Nofile, original_limit).unwrap();
    wait_until_no_alloc_dir_is_left(&mut cluster);
    run_barrier_job(&api, "probe");
}

/// Runs `work` while another thread keeps forcing collections.
fn while_collecting(api: &Api, work: impl FnOnce()) {
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                api.collect_garbage();
            }
        });
        let _working = working;
        work();
    });
}

/// Stopping and resubmitting jobs in quick succession, while gc runs, leaves no alloc pending.
#[test]
fn stuck_pending() {
    let cluster = with_node(&["--keep-alloc-dirs=1"]);
    let api = cluster.api();
    let groups: Vec<Value> = (0..20).map(|n| group(&format!("g{n}"), [task("task", FOREVER)])).collect();
    let jobs = [(Job::system("agent", FOREVER), 1), (Job::service("wide", FOREVER).set("TaskGroups", groups), 20)];
    let settle = |id: &str, count: usize| {
        until(&format!("{id} to settle"), || {
            let live = |alloc: &&Value| alloc["ClientStatus"] != "complete";
            let runs = |alloc: &Value| alloc["ClientStatus"] == "running" && alloc["DesiredStatus"] == "run";
            let allocs = api.allocs(id);
            let is_settled = allocs.iter().filter(live).all(runs) && allocs.iter().filter(live).count() == count;
            (is_settled && cluster.tasks(id).len() == count).then_some(())
        });
    };
    while_collecting(&api, || {
        for round in 0..9 {
            for (job, count) in &jobs {
                let id = text(&job["ID"]);
                if round % 2 == 0 {
                    api.stop(id)
                } else {
                    api.purge(id)
                }
                api.run(job);
                // Only every third round waits for the allocs to run. After the others, the next stop hits allocs that
                // are still starting.
                if round % 3 == 2 {
                    settle(id, *count);
                }
            }
        }
        for (job, _) in &jobs {
            api.stop(text(&job["ID"]));
            settle(text(&job["ID"]), 0);
        }
    });

    let allocs_in = |kind: &str, pointer: &str| -> BTreeSet<String> {
        let events = api.events(&format!("type={kind}"));
        events.iter().map(|event| text(event.pointer(pointer).unwrap_or(event)).into()).collect()
    };
    let ended = allocs_in("AllocEnded", "/data/alloc");
    assert!(ended.len() >= 63 && ended.len() == api.events("type=AllocPlaced").len());
    assert_eq!(allocs_in("AllocAcked", "/data/alloc"), ended);
    assert!(!api.events("type=LogCompacted").is_empty());
    assert_eq!(api.events("type=OrphanDetected,AllocLost"), [] as [Value; 0]);
}

#[test]
fn a_stray_is_found_reported_and_ended_and_another_nodes_process_is_not() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER));
    let web = cluster.wait_for_tasks("web", 1);
    let unknown = "11111111-1111-4111-8111-111111111111";
    let node = cluster.service("n1").node_id().unwrap();
    let attempt = web[0].variable("ORCH_ATTEMPT").unwrap().replace(&web[0].alloc, unknown);
    let spawn_marked = |attempt: &str| Process::spawn(Command::new("sleep").arg("600").env("ORCH_ATTEMPT", attempt));
    let mut decoy = spawn_marked(&attempt.replace(&node, unknown));
    let mut stray = spawn_marked(&attempt);

    assert!(!stray.wait().success());
    api.wait_for("orch/orphans", |findings| findings[0]["Status"] == "resolved");
    let orphans = &api.orchctl(&["orphans", "--json"]).json()[0]["Orphans"];
    assert_eq!((text(&orphans[0]["Kind"]), text(&orphans[0]["AllocID"])), ("stray", unknown));
    assert!(text(&orphans[0]["Evidence"]).contains(&stray.id().to_string()), "{orphans}");
    assert!(api.orchctl(&["orphans"]).ok().contains("stray"));
    assert!(!api.orchctl(&["orphans", "--open"]).ok().contains("stray"));
    assert_eq!((decoy.exit_status(), cluster.tasks("web")), (None, web));
}

#[test]
fn with_no_scheduler_to_stop_it_an_unwanted_alloc_is_still_found() {
    let cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).with(Role::Scheduler, "scheduler", &[]);
    let mut cluster = cluster.with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).kill_timeout_secs(1));
    let alloc = api.wait_for_allocs("web", "running", 1).remove(0);
    cluster.service("scheduler").kill();
    cluster.add(Role::Gc, "gc", &["--orphan-grace=1s"]).start();

    api.purge("web");
    let findings = api.wait_for("orch/orphans?open=true", |findings| findings[0].is_object());
    let orphan = &findings[0]["Orphans"][0];
    assert_eq!((text(&orphan["Kind"]), &orphan["AllocID"]), ("unwanted", &alloc["ID"]));

    cluster.service("scheduler").start();
    api.wait_for("orch/orphans", |findings| findings[0]["Status"] == "resolved");
    cluster.wait_for_tasks("web", 0);
}

#[test]
fn a_busy_cluster_raises_no_finding() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let tight = ["--keep-alloc-dirs=2"];
    let cluster = cluster.with(Role::Node, "n1", &tight).with(Role::Node, "n2", &tight).ready();
    let api = cluster.api();
    api.run(&Job::service("crashing", "sleep 0.5; exit 1").count(3).quick_restarts());
    api.run(&Job::batch("short", "echo $NOMAD_ALLOC_INDEX >> $MARKERS/short").count(200));
    // A stray is reported only after two process scans and a grace period. Twelve rounds of restarts take longer than
    // that, so a false finding would have time to appear.
    for round in 1..=12 {
        api.run(&Job::service("changing", &format!("sleep 60{round} & wait")).count(4));
        let restarts = |alloc: &Value| alloc["TaskStates"]["task"]["Restarts"].as_u64();
        api.wait_for("job/crashing/allocations", |allocs| restarts(&allocs[0]) >= Some(round));
    }
    api.wait_for("job/short/summary", |summary| summary["Summary"]["group"]["Complete"] == 200);
    let ran = cluster.marker("short");
    assert_eq!((ran.len(), BTreeSet::from_iter(&ran).len()), (200, 200));
    for job in ["crashing", "changing"] {
        api.orchctl(&["job", "stop", job]).ok();
        assert_eq!(cluster.tasks(job), []);
    }
    assert_eq!(api.get("orch/orphans"), json!([]));
}

#[test]
fn each_of_a_thousand_short_tasks_runs_once_on_a_node_that_keeps_one_old_directory() {
    let cluster = with_node(&["--keep-alloc-dirs=1"]);
    let api = cluster.api();
    api.run(&Job::batch("short", "echo $NOMAD_ALLOC_INDEX >> $MARKERS/short").count(1_000));
    // Each step has its own timeout, so a slow machine passes but a stall fails.
    for step in (100..=1_000).step_by(100) {
        api.wait_for("job/short/summary", |summary| summary["Summary"]["group"]["Complete"].as_u64() >= Some(step));
    }
    let ran = cluster.marker("short");
    assert_eq!((ran.len(), BTreeSet::from_iter(&ran).len()), (1_000, 1_000));
    assert_eq!((cluster.tasks("short"), api.events("type=AllocLost")), (vec![], vec![]));
}

#[test]
fn a_killed_keepers_whole_tree_ends_before_any_restart() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    // The child inherits the lock, so a later attempt can take it only after that child has exited.
    let script = "exec 9> $MARKERS/lock; flock -n 9 || echo overlap >> $MARKERS/starts; \
                  (setsid sh -c 'echo start >> $MARKERS/starts; exec sleep 600' &); exec sleep 600";
    api.run(&Job::service("web", script).quick_restarts());
    cluster.wait_for_marker("starts", 1);
    let alloc = cluster.wait_for_tasks("web", 1).remove(0).alloc;

    cluster.processes().iter().find(|process| process.is_keeper_of(&alloc)).unwrap().signal(Signal::KILL);
    assert_eq!(cluster.wait_for_marker("starts", 2), ["start", "start"]);
    api.orchctl(&["job", "stop", "web"]).ok();
    assert_eq!(cluster.tasks("web"), []);
}
