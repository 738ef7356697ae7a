//! gc collects everything that has ended and nothing else, and a collection changes no scheduling decision.

use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role};
use serde_json::json;

/// Forces an evaluation of the job, and waits until the scheduler has processed it.
fn evaluate(api: &Api, job: &str) {
    let eval = api.put(&format!("job/{job}/evaluate"), &json!({}));
    api.wait_for(&format!("evaluation/{}", eval["EvalID"].as_str().unwrap()), |eval| eval["Status"] != "pending");
}

/// The finished allocs of a batch job that is still running are collected, and their work does not run again.
#[test]
fn uncollected_batch() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    // The alloc with index 0 finishes, and the one with index 1 keeps running.
    let script = "echo ran >> $MARKERS/$NOMAD_ALLOC_INDEX; [ $NOMAD_ALLOC_INDEX = 0 ] || exec sleep 600";
    for run in 1..=3 {
        if run > 1 {
            api.orchctl(&["job", "stop", "work"]).ok();
        }
        api.run(&Job::batch("work", script).count(2));
        api.wait_for_allocs("work", "complete", 2 * run - 1);
        cluster.wait_for_marker("1", run);
    }
    let live = api.wait_for_allocs("work", "running", 1);
    let tasks = cluster.tasks("work");

    api.orchctl(&["system", "gc"]).ok();
    assert_eq!(api.allocs("work"), live);
    assert_eq!(api.get("job/work/evaluations"), json!([]));

    evaluate(&api, "work");
    cluster.service("server").kill().delete_state().start();
    evaluate(&api, "work");
    assert_eq!(api.allocs("work").len(), 1);
    assert_eq!((cluster.marker("0").len(), cluster.tasks("work")), (3, tasks));
}

#[test]
fn a_sysbatch_job_runs_once_on_a_node_however_much_is_collected() {
    let mut cluster = Cluster::with_nodes(1).with(Role::Node, "small", &["--memory-mb=32"]).ready();
    let api = cluster.api();
    api.run(&Job::sysbatch("once", "echo ran >> $MARKERS/once"));
    api.wait_for_allocs("once", "complete", 1);

    api.collect_garbage();
    assert_eq!(api.allocs("once").len(), 0);
    evaluate(&api, "once");
    for service in cluster.services() {
        service.restart();
    }
    api.run(&Job::batch("probe", "true").only_on("n1"));
    api.wait_for_allocs("probe", "complete", 1);
    evaluate(&api, "once");
    assert_eq!((api.allocs("once").len(), cluster.marker("once").len()), (0, 1));
}

#[test]
fn a_stopped_job_stays_until_its_process_has_exited_and_then_goes() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let slow = "trap '' INT TERM; echo yes > $MARKERS/up; until [ -e $MARKERS/exit ]; do sleep 0.05; done";
    api.run(&Job::service("slow", slow).kill_timeout_secs(600));
    api.run(&Job::service("bystander", FOREVER));
    cluster.wait_for_marker("up", 1);
    api.wait_for_allocs("bystander", "running", 1);

    api.stop("slow");
    api.wait_for("job/slow/allocations", |allocs| allocs[0]["DesiredStatus"] == "stop");
    api.collect_garbage();
    api.wait_for_allocs("slow", "running", 1);
    assert_eq!(cluster.tasks("slow").len(), 1);

    cluster.set_marker("exit");
    api.wait_for_allocs("slow", "complete", 1);
    api.collect_garbage();
    assert_eq!(api.call("GET", "job/slow", "").status, 404);
    assert_eq!(api.list("allocations").len(), 1);

    let collected = api.events("actor=gc");
    api.collect_garbage();
    assert_eq!(api.events("actor=gc"), collected);
    assert_eq!(cluster.tasks("bystander").len(), 1);
}

#[test]
fn system_gc_says_so_when_no_gc_service_runs() {
    let mut cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).ready();
    let api = cluster.api();
    let refusal = api.orchctl(&["system", "gc"]);
    assert!(refusal.code == Some(1) && refusal.stderr.contains("gc service"), "{refusal:?}");
    assert_eq!(api.orchctl(&["orphans", "--json"]).json(), json!([]));

    cluster.add(Role::Gc, "gc", &[]).start();
    api.collect_garbage();
}
