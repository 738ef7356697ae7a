//! Sticky and migrated disks keep their data, and batch work that was interrupted runs again only as its reschedule
//! policy allows.

use std::fs;
use std::path::Path;

use orch_harness::{free_port, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, Signal, text};
use serde_json::{Value, json};

const SECOND: u64 = 1_000_000_000;

/// A script that appends its alloc id to a list on its ephemeral disk. It then writes the length of the list and the
/// size of the file `bulk` to the job's marker.
const RECORD_ALLOC: &str = r#"cd "$NOMAD_ALLOC_DIR/data"; echo "$NOMAD_ALLOC_ID" >> list; touch bulk
    echo "$(wc -l < list) $(wc -c < bulk)" >> "$MARKERS/$NOMAD_JOB_ID"; exec sleep 600"#;

/// Returns a job that runs [`RECORD_ALLOC`]. `policy` is the ephemeral disk's setting to enable: `Sticky` or `Migrate`.
fn stateful(id: &str, policy: &str) -> Job {
    Job::service(id, RECORD_ALLOC).set_in_groups("EphemeralDisk", json!({"SizeMB": 10, policy: true}))
}

/// Starts a cluster whose only node is `n1`, so that the first allocs are placed there.
fn one_node(server: &[&str], node: &[&str]) -> Cluster {
    Cluster::on_nats(1).with(Role::Server, "server", server).with(Role::Node, "n1", node).ready()
}

/// Starts a drain, and returns the node's API path. `deadline` is in nanoseconds, and 0 means no deadline.
fn drain(api: &Api, name: &str, deadline: u64) -> String {
    let route = format!("node/{}", text(&api.node(name)["ID"]));
    api.put(&format!("{route}/drain"), &json!({"DrainSpec": {"Deadline": deadline}}));
    route
}

fn undrain(api: &Api, route: &str) {
    api.put(&format!("{route}/drain"), &json!({"MarkEligible": true}));
}

fn is_waiting_for(object: &Value, expected: &str) -> bool {
    object["Waiting"].to_string().contains(expected)
}

/// Drains the job `db` from `n1`, and stalls the migration of its disk by freezing `n1` before `n2` gets the
/// replacement. Returns the cluster and the API path of `n1`.
fn start_stalled_migration(server: &[&str]) -> (Cluster, String) {
    let mut cluster = one_node(server, &[]);
    let api = cluster.api();
    api.run(&stateful("db", "Migrate"));
    cluster.wait_for_marker("db", 1);
    // The file is twice the `size` of the ephemeral disk.
    let first = api.allocs("db").remove(0);
    let data = cluster.service("n1").data_dir().join(format!("allocs/{}/alloc/data", text(&first["ID"])));
    fs::write(data.join("bulk"), vec![7; 20 << 20]).unwrap();

    let route = drain(&api, "n1", 0);
    api.wait_for(&route, |node| is_waiting_for(node, "once its replacement is placed"));
    cluster.service("n1").freeze();
    cluster.add(Role::Node, "n2", &[]).start();
    let copy = api.wait_for_allocs("db", "pending", 1).remove(0);
    api.wait_for(&format!("allocation/{}", text(&copy["ID"])), |alloc| {
        is_waiting_for(alloc, "the files of alloc") || alloc["ClientStatus"] == "running"
    });
    (cluster, route)
}

#[test]
fn a_drain_is_done_only_once_its_files_are_copied_however_large_and_across_an_update() {
    let (mut cluster, route) = start_stalled_migration(&["--node-grace=5m"]);
    let api = cluster.api();
    let node = api.get(&route);
    assert!(node["Drain"] == true && is_waiting_for(&node, "to be copied to alloc"), "{node}");

    api.run(&stateful("db", "Migrate").set_in_tasks("Env", json!({"RELEASE": "2"})));
    until("the new version's alloc", || (api.allocs("db").len() == 3).then_some(()));
    cluster.service("n1").thaw();
    api.wait_for(&route, |node| node["Drain"] == false);
    cluster.service("n1").kill();
    assert_eq!(cluster.wait_for_marker("db", 2), ["1 0".to_owned(), format!("2 {}", 20 << 20)]);
}

#[test]
fn a_replacement_starts_empty_once_the_previous_node_is_down_and_says_where_the_files_are() {
    let (cluster, _) = start_stalled_migration(&["--node-grace=8s"]);
    let api = cluster.api();
    assert_eq!(cluster.wait_for_marker("db", 2), ["1 0", "1 0"]);
    let first = api.allocs("db").remove(0);
    let event = api.events("job=db&type=AllocDiskSettled").remove(0);
    let expected = ["their node is down", text(&first["ID"]), "(n1)"];
    assert!(expected.iter().all(|word| text(&event["summary"]).contains(word)), "{event}");
}

#[test]
fn files_survive_a_drain_a_collection_an_agent_restart_and_directory_gc() {
    let mut cluster = one_node(&[], &["--keep-alloc-dirs=1"]);
    let api = cluster.api();
    for (id, policy) in [("cache", "Sticky"), ("db", "Migrate")] {
        api.run(&stateful(id, policy));
        cluster.wait_for_marker(id, 1);
    }
    let route = drain(&api, "n1", 0);
    for id in ["cache", "db"] {
        api.wait_for_allocs(id, "complete", 1);
    }
    api.collect_garbage();
    assert!(api.allocs("db").is_empty());
    cluster.service("server").kill().delete_state().start();
    cluster.service("n1").kill().delete_state().start();
    undrain(&api, &route);
    for id in ["cache", "db"] {
        assert_eq!(cluster.wait_for_marker(id, 2), ["1 0", "2 0"], "{id}");
    }

    // This job's alloc fails, and its replacement is delayed by an hour.
    let later = json!({"Delay": 3_600 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    api.run(&stateful("late", "Sticky").no_restarts().set_in_groups("ReschedulePolicy", later));
    cluster.wait_for_marker("late", 1);
    let failed = api.wait_for_allocs("late", "running", 1).remove(0);
    api.put(&format!("client/allocation/{}/signal", text(&failed["ID"])), &json!({"Signal": "SIGKILL"}));
    api.wait_for_allocs("late", "failed", 1);
    cluster.service("n1").restart();
    api.run(&Job::batch("churn", "true").count(5));
    let ended = api.wait_for_allocs("churn", "complete", 5);
    let allocs = cluster.service("n1").data_dir().join("allocs");
    until("the others' directories to go", || {
        (ended.iter().filter(|alloc| allocs.join(text(&alloc["ID"])).exists()).count() <= 1).then_some(())
    });
    api.put("job/late/evaluate", &json!({"EvalOptions": {"ForceReschedule": true}}));
    assert_eq!(cluster.wait_for_marker("late", 2), ["1 0", "2 0"]);
}

#[test]
fn files_outlast_a_stop_and_a_collection_until_their_job_is_purged() {
    let cluster = one_node(&[], &[]);
    let api = cluster.api();
    for (runs, end) in [(1, Api::stop as fn(&Api, &str)), (2, Api::purge), (3, Api::stop)] {
        api.run(&stateful("db", "Sticky"));
        cluster.wait_for_marker("db", runs);
        let alloc = api.wait_for_allocs("db", "running", 1).remove(0);
        end(&api, "db");
        api.wait_for(&format!("allocation/{}", text(&alloc["ID"])), |alloc| alloc["ClientStatus"] == "complete");
        api.collect_garbage();
    }
    assert_eq!(cluster.marker("db"), ["1 0", "2 0", "1 0"]);
}

#[test]
fn a_node_that_is_back_before_its_allocs_are_replaced_keeps_them_and_their_exits_count() {
    let mut cluster = one_node(&["--node-grace=2s"], &[]);
    let api = cluster.api();
    let work = r#"echo ran >> "$MARKERS/pay"; until [ -e "$MARKERS/finish" ]; do sleep 0.05; done"#;
    api.run(&Job::batch("pay", work).no_restarts().no_reschedules());
    api.run(&Job::service("web", FOREVER));
    api.wait_for_allocs("pay", "running", 1);
    api.wait_for_allocs("web", "running", 1);
    let before = cluster.wait_for_tasks("web", 1).remove(0);

    cluster.service("n1").end_with(Signal::TERM);
    cluster.set_marker("finish");
    api.wait_for_allocs("pay", "unknown", 1);
    api.wait_for_allocs("web", "unknown", 1);
    cluster.service("n1").start();
    api.wait_for_allocs("pay", "complete", 1);
    api.wait_for_allocs("web", "running", 1);
    assert_eq!((api.allocs("pay").len(), api.allocs("web").len(), cluster.marker("pay").len()), (1, 1, 1));
    assert_eq!(cluster.tasks("web"), [before]);
}

#[test]
fn rerunning_work_from_a_lost_node_uses_a_reschedule_attempt() {
    let mut cluster = one_node(&["--node-grace=2s", "--lost-after=10s"], &[]);
    let api = cluster.api();
    let one_more = json!({"Attempts": 1, "Interval": 3_600 * SECOND, "Delay": 5 * SECOND, "Unlimited": false});
    api.run(&Job::batch("once", FOREVER).no_reschedules());
    api.run(&Job::batch("twice", FOREVER).set_in_groups("ReschedulePolicy", one_more));
    api.wait_for_allocs("once", "running", 1);
    api.wait_for_allocs("twice", "running", 1);
    cluster.service("n1").kill();
    cluster.add(Role::Node, "n2", &[]).start();

    api.wait_for_allocs("twice", "lost", 1);
    let again = api.wait_for_allocs("twice", "running", 1).remove(0);
    assert_eq!(again["RescheduleTracker"]["Events"].as_array().map(Vec::len), Some(1), "{again}");
    api.wait_for_allocs("once", "lost", 1);
    api.wait_for("job/once", |job| job["Status"] == "dead");
    assert_eq!(api.allocs("once").len(), 1);
}

#[test]
fn work_that_a_drain_cut_short_does_not_run_again() {
    let cluster = one_node(&[], &[]);
    let api = cluster.api();
    let jobs =
        [Job::batch("none", FOREVER).no_reschedules(), Job::batch("some", FOREVER), Job::sysbatch("each", FOREVER)];
    for job in &jobs {
        api.run(job);
        api.wait_for_allocs(text(&job["ID"]), "running", 1);
    }
    let route = drain(&api, "n1", SECOND);
    api.wait_for(&route, |node| node["Drain"] == false);
    undrain(&api, &route);
    for id in jobs.iter().map(|job| text(&job["ID"])) {
        evaluate(&api, id);
        assert_eq!(api.allocs(id).len(), 1, "{id}");
    }
}

#[test]
fn work_with_no_attempt_left_does_not_run_again_after_a_preemption_or_a_stop() {
    let cluster = one_node(&[], &[]);
    let api = cluster.api();
    let port = free_port();
    api.run(&Job::batch("evicted", FOREVER).no_reschedules().static_port(port).set("Priority", 10));
    api.run(&Job::batch("stopped", FOREVER).no_reschedules());
    api.wait_for_allocs("evicted", "running", 1);
    let stopped = api.wait_for_allocs("stopped", "running", 1).remove(0);
    let printed = api.orchctl(&["alloc", "stop", text(&stopped["ID"])]).ok();
    assert!(printed.contains("with 1 alloc lost or stopped and not replaced"), "{printed}");
    api.run(&Job::system("urgent", FOREVER).static_port(port));
    api.wait_for_allocs("urgent", "running", 1);
    api.stop("urgent");
    api.wait_for_allocs("urgent", "complete", 1);
    for id in ["evicted", "stopped"] {
        api.wait_for(&format!("job/{id}"), |job| job["Status"] == "dead");
        assert_eq!(api.allocs(id).len(), 1, "{id}");
    }
}

/// Forces an evaluation of the job, and waits until the scheduler has processed it.
fn evaluate(api: &Api, job: &str) {
    let eval = api.put(&format!("job/{job}/evaluate"), &json!({}))["EvalID"].take();
    api.wait_for(&format!("evaluation/{}", text(&eval)), |eval| eval["Status"] == "complete");
}

/// Starts a cluster in which the job `web` runs on `n1` and has a healthy canary on `n2`. Also returns the deployment's
/// id.
fn with_a_canary() -> (Cluster, String) {
    let mut cluster = one_node(&["--node-grace=5m"], &[]);
    let api = cluster.api();
    let update = json!({"Canary": 1, "MinHealthyTime": SECOND / 5});
    let job = Job::service("web", FOREVER).no_restarts().no_reschedules().set("Update", update);
    let job = job.set_in_groups("Constraints", json!([{"Operand": "distinct_hosts"}]));
    api.run(&job);
    api.wait_for("job/web/deployment", |deployment| deployment["Status"] == "successful");
    cluster.add(Role::Node, "n2", &[]).start();
    api.run(&job.set_in_tasks("Env", json!({"RELEASE": "2"})));
    let has_canary =
        |deployment: &Value| deployment["JobVersion"] == 1 && deployment["TaskGroups"]["group"]["HealthyAllocs"] == 1;
    let deployment = api.wait_for("job/web/deployment", has_canary);
    (cluster, text(&deployment["ID"]).to_owned())
}

#[test]
fn the_old_alloc_stops_only_after_the_canarys_node_confirms_that_it_runs() {
    let (mut cluster, deployment) = with_a_canary();
    let api = cluster.api();
    let [old, canary] = <[Value; 2]>::try_from(api.allocs("web")).unwrap();
    cluster.service("n2").kill();
    cluster.tasks("web").into_iter().find(|task| canary["ID"] == task.alloc).unwrap().signal(Signal::KILL);
    api.put(&format!("deployment/promote/{deployment}"), &json!({"All": true}));
    api.wait_for("job/web/summary", |job| is_waiting_for(job, "to confirm that the copy on it still runs"));

    cluster.service("n2").start();
    api.wait_for_allocs("web", "failed", 1);
    evaluate(&api, "web");
    assert_eq!(api.get(&format!("allocation/{}", text(&old["ID"])))["DesiredStatus"], "run");
    assert_eq!(api.get(&format!("deployment/{deployment}"))["Status"], "running");
}

#[test]
fn a_collection_during_a_canary_does_not_replace_an_old_alloc_with_no_attempts_left() {
    let (cluster, _) = with_a_canary();
    let api = cluster.api();
    let old = api.allocs("web").remove(0);
    api.put(&format!("client/allocation/{}/signal", text(&old["ID"])), &json!({"Signal": "SIGKILL"}));
    api.wait_for_allocs("web", "failed", 1);
    api.collect_garbage();
    evaluate(&api, "web");
    assert_eq!(api.events("job=web&type=AllocPlaced").len(), 2);
}

#[test]
fn a_node_whose_clock_is_behind_shortens_no_delay_and_is_named() {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(Path::new(&library).exists(), "this test needs {library}, from Debian's package libfaketime");
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let env = [("LD_PRELOAD", library.as_str()), ("FAKETIME", "-2h"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    let node = cluster.add(Role::Node, "n1", &[]);
    node.env.extend(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
    node.start();
    let api = cluster.api();
    api.wait_for("orch/status", |status| {
        status["ClockSkews"]["n1"].as_i64().is_some_and(|skew| (skew + 7_200).abs() <= 2)
    });
    assert!(api.orchctl(&["status"]).stdout.contains("behind the scheduler's"));

    // By the node's clock, which is two hours behind, this delay would already be over.
    let policy = json!({"Delay": 3_600 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    api.run(&Job::service("web", "exit 1").no_restarts().set_in_groups("ReschedulePolicy", policy));
    api.wait_for("job/web/summary", |job| is_waiting_for(job, "the reschedule delay"));
    let time = |kind: &str| {
        let event = api.events(&format!("job=web&type={kind}")).remove(0);
        chrono::DateTime::parse_from_rfc3339(text(&event["time"])).unwrap()
    };
    assert!((time("AllocEnded") - time("AllocPlaced")).num_minutes().abs() < 10);
    assert_eq!(api.allocs("web").len(), 1);
}
