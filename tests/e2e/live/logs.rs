//! No byte of a task's output is lost, duplicated or changed on its way to a reader.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, text};
use serde_json::json;

use super::{Client, noise, run};

#[test]
fn logs_read_back_byte_for_byte_across_rotation() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let bytes = noise(2_600_000);
    fs::write(cluster.markers().join("noise"), &bytes).unwrap();
    let script = "until [ -e $MARKERS/go ]; do sleep 0.05; done; cat $MARKERS/noise; printf 'no newline' >&2";
    let alloc =
        run(&api, &Job::batch("loud", script).set_in_tasks("LogConfig", json!({"MaxFiles": 4, "MaxFileSizeMB": 1})));
    let orchctl =
        |args: &[&str]| Client::start(&cluster, api.orchctl_command().args(["alloc", "logs", &alloc]).args(args));
    let follower = orchctl(&["-f"]);
    cluster.set_marker("go");

    assert!(follower.finish() == bytes);
    assert_eq!(api.list(&format!("client/fs/ls/{alloc}?path=alloc/logs")).len(), 4);
    assert!(orchctl(&[]).finish() == bytes);
    assert!(orchctl(&["-c", "1500000"]).finish() == bytes[1_100_000..]);
    assert_eq!(orchctl(&["--stderr"]).finish(), b"no newline");
    assert!(Client::start(&cluster, api.nomad_command().args(["alloc", "logs", &alloc])).finish() == bytes);
}

#[test]
fn a_chatty_tasks_output_goes_on_through_quick_restarts_of_it_and_of_its_agent() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = "echo >> $MARKERS/runs; run=$(wc -l < $MARKERS/runs); n=0; \
                  while :; do echo run $run line $n; n=$((n + 1)); sleep 0.02; done";
    let alloc = run(&api, &Job::service("chatty", script));
    let follower = Client::start(&cluster, api.orchctl_command().args(["alloc", "logs", "-f", &alloc]));
    for run in 1..=2 {
        follower.wait_for(&format!("run {run} line 0\n"));
        let restart = || api.call("PUT", &format!("client/allocation/{alloc}/restart"), "").status == 200;
        until("the restart to be taken", || restart().then_some(()));
    }
    follower.wait_for("run 3 line 0\n");
    cluster.service("n1").restart().restart();
    let lines = String::from_utf8(follower.printed()).unwrap().matches("run 3").count();
    follower.wait_for(&format!("run 3 line {}\n", lines + 10));
    api.stop("chatty");

    let followed = String::from_utf8(follower.finish()).unwrap();
    let count = |run| followed.matches(&format!("run {run} ")).count();
    let unbroken: String =
        (1..=3).flat_map(|run| (0..count(run)).map(move |n| format!("run {run} line {n}\n"))).collect();
    assert_eq!(followed, unbroken);
    assert_eq!(api.orchctl(&["alloc", "logs", &alloc]).ok(), followed);
}

#[test]
fn a_failed_alloc_keeps_its_logs_after_its_sticky_disk_moves_to_the_replacement() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let mark = "$NOMAD_ALLOC_DIR/data/failed";
    let script = format!("[ -e {mark} ] || {{ touch {mark}; echo last words; exit 1; }}; echo mended; {FOREVER}");
    let job = Job::service("sticky", &script).no_restarts().no_reschedules();
    api.run(&job.set_in_groups("EphemeralDisk", json!({"SizeMB": 10, "Sticky": true})));
    let failed = api.wait_for_allocs("sticky", "failed", 1).remove(0);
    api.put("job/sticky/evaluate", &json!({"EvalOptions": {"ForceReschedule": true}}));
    let replacement = api.wait_for_allocs("sticky", "running", 1).remove(0);

    let logs = |alloc| api.orchctl(&["alloc", "logs", text(alloc)]).ok();
    until("the replacement's output", || (logs(&replacement["ID"]) == "last words\nmended\n").then_some(()));
    assert_eq!(logs(&failed["ID"]), "last words\n");
}
