//! What a task leaves in its node's data directory.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Signal};
use serde_json::json;

#[test]
fn claims_do_not_pile_up_and_a_new_agent_counts_on() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = format!("echo >> $MARKERS/runs; [ $(wc -l < $MARKERS/runs) = 35 ] && {FOREVER}; exit 1");
    let policy = json!({"Attempts": 40, "Delay": 1_000_000, "Mode": "fail"});
    api.run(&Job::service("web", &script).no_reschedules().set_in_groups("RestartPolicy", policy));
    cluster.wait_for_marker("runs", 35);
    let claims = cluster.dir().join("n1/attempts");
    until("the first claim and the last three", || (fs::read_dir(&claims).ok()?.count() == 4).then_some(()));

    cluster.service("n1").kill().delete_state().start();
    cluster.wait_for_tasks("web", 1)[0].signal(Signal::KILL);
    let alloc = api.wait_for_allocs("web", "failed", 1).remove(0);
    assert_eq!((cluster.marker("runs").len(), &alloc["TaskStates"]["task"]["Restarts"]), (41, &json!(40)));
}
