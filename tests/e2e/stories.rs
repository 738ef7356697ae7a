//! What `why` says of crashes, launches and drains, and the logs of collected allocs.

use std::collections::BTreeSet;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, text};
use serde_json::{Value, json};

fn why(api: &Api, id: &str) -> Value {
    api.orchctl(&["why", id, "--json"]).json()
}

fn texts(explanation: &Value) -> Vec<&str> {
    explanation["Lines"].as_array().unwrap().iter().map(|line| text(&line["Text"])).collect()
}

fn wait_for_summary(api: &Api, id: &str, expected: &str) -> Value {
    api.wait_for(&format!("orch/why/{id}"), |explanation| text(&explanation["Summary"]).contains(expected))
}

#[test]
fn a_crash_loop_is_one_line_with_its_count_and_its_cause() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let policy = json!({"Attempts": 6, "Delay": 10_000_000, "Mode": "fail"});
    let script = "echo >> $MARKERS/runs; [ $(wc -l < $MARKERS/runs) -gt 2 ] && kill -SEGV $$; exit 3";
    api.run(&Job::service("web", script).set_in_groups("RestartPolicy", policy).no_reschedules());
    let alloc = api.wait_for_allocs("web", "failed", 1).remove(0);

    for id in ["web", text(&alloc["ID"])] {
        let explanation = why(&api, id);
        let summary = text(&explanation["Summary"]);
        assert!(summary.contains("was ended by signal 11 (SIGSEGV)") && summary.contains("6 restarts"), "{summary}");
        let restarts: Vec<_> = texts(&explanation).into_iter().filter(|line| line.contains("restart")).collect();
        assert!(matches!(restarts[..], [only] if only.contains("restarted 6 times")), "{explanation:#}");
    }

    // The answer is the same after gc, and while the index is built again.
    api.collect_garbage();
    let told = api.orchctl(&["why", "web"]).ok();
    assert!(told.lines().next().unwrap().contains("SIGSEGV"), "{told}");
    cluster.service("server").kill().delete_state().start();
    cluster.wait_until_ready();
    assert_eq!(api.orchctl(&["why", "web"]).ok(), told);
}

#[test]
fn allocs_that_fail_in_a_row_are_counted_and_only_the_last_is_shown() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let policy = json!({"Attempts": 2, "Interval": 3_600_000_000_000_u64, "Delay": 5_000_000_000_u64, "DelayFunction": "constant", "Unlimited": false});
    api.run(&Job::batch("report", "exit 7").no_restarts().set_in_groups("ReschedulePolicy", policy));
    let explanation = wait_for_summary(&api, "report", "3 failed allocs in a row");
    let failures: Vec<_> = texts(&explanation).into_iter().filter(|line| line.contains("exited with code 7")).collect();
    assert!(matches!(failures[..], [only] if only.contains("3 allocs in a row")), "{explanation:#}");
    assert!(texts(&explanation).len() < 10, "{explanation:#}");
}

#[test]
fn the_check_that_caused_a_restart_is_named_with_its_output() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let second = 1_000_000_000;
    let check = json!({
        "Name": "alive", "Type": "script", "Command": "/bin/sh", "Args": ["-c", "echo no database; exit 2"],
        "Interval": second, "Timeout": second, "CheckRestart": {"Limit": 1, "Grace": second},
    });
    let services = json!([{"Name": "web", "Checks": [check]}]);
    api.run(&Job::service("web", FOREVER).quick_restarts().set_in_tasks("Services", services.clone()));
    let explanation = wait_for_summary(&api, "web", "(no database)");
    let summary = text(&explanation["Summary"]);
    assert!(summary.contains("for a restart") && summary.contains("alive"), "{summary}");

    // A check that restarts nothing is named for as long as it fails.
    let mut services = services;
    services[0]["Checks"][0]["CheckRestart"] = Value::Null;
    api.run(&Job::service("sick", FOREVER).set_in_tasks("Services", services));
    wait_for_summary(&api, "sick", r#"is critical: "no database""#);
}

#[test]
fn each_launch_is_shown_with_its_end_and_its_logs_can_be_read_after_gc() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let job = Job::batch(
        "render",
        "echo result $NOMAD_META_code; [ $NOMAD_META_code = 9 ] && sleep 600; exit $NOMAD_META_code",
    );
    api.run(&job.no_restarts().no_reschedules().set("ParameterizedJob", json!({"MetaRequired": ["code"]})));
    let dispatch = |code: &str, status| {
        let reply = api.put("job/render/dispatch", &json!({"Meta": {"code": code}}));
        let child = text(&reply["DispatchedJobID"]).to_owned();
        let alloc = api.wait_for_allocs(&child, status, 1).remove(0);
        (child, text(&alloc["ID"]).to_owned())
    };
    let (complete, _) = dispatch("0", "complete");
    let (failed, failed_alloc) = dispatch("4", "failed");
    wait_for_summary(&api, "render", &format!("its launch {failed} failed"));
    let (stopped, _) = dispatch("9", "running");
    api.stop(&stopped);
    api.wait_for_allocs(&stopped, "complete", 1);
    let (running, _) = dispatch("9", "running");
    api.collect_garbage();
    assert_eq!(api.list("jobs").len(), 2);

    for command in [&["job", "status", "render"][..], &["why", "render"]] {
        let shown = api.orchctl(command).ok();
        let row = |child: &str| shown.lines().find(|line| line.starts_with(child)).unwrap_or_else(|| panic!("{shown}"));
        assert!(row(&complete).contains("complete") && row(&running).contains("running"), "{shown}");
        assert!(row(&failed).contains("failed") && row(&failed).contains("exited with code 4"), "{shown}");
        assert!(row(&stopped).contains("stopped by user:"), "{shown}");
    }
    let ends = api.events("job=render&type=AllocEnded");
    let outcomes: BTreeSet<_> = ends.iter().map(|event| text(&event["data"]["outcome"])).collect();
    assert_eq!(outcomes, BTreeSet::from(["complete", "failed", "stopped"]));

    assert_eq!(api.orchctl(&["alloc", "logs", &failed_alloc[..8]]).ok(), "result 4\n");
    assert!(api.orchctl(&["alloc", "fs", &failed_alloc, "alloc/logs"]).ok().contains("task.stdout.0"));
    assert_eq!(api.call("GET", &format!("client/fs/ls/{failed_alloc}?path=task/secrets"), "").status, 403);
    let trail = api.orchctl(&["audit", "--kind", "FileRead"]).ok();
    assert!(trail.contains("alloc/logs") && !trail.contains("secrets"), "{trail}");
    until("the newest launch's output", || api.orchctl(&["alloc", "logs", "--job", "render"]).ok().find("result 9"));
    assert_eq!(api.orchctl(&["alloc", "logs", "--job", &complete]).ok(), "result 0\n");
}

#[test]
fn a_node_keeps_a_failed_alloc_s_logs_longest_also_across_its_restart() {
    let mut cluster = Cluster::with_nodes(0).with(Role::Node, "n1", &["--keep-alloc-dirs", "2"]).ready();
    let api = cluster.api();
    let run = |id: &str, script, status| {
        api.run(&Job::batch(id, script).no_restarts().no_reschedules());
        text(&api.wait_for_allocs(id, status, 1)[0]["ID"]).to_owned()
    };
    let failed = run("broken", "echo the cause; exit 1", "failed");
    let first = run("fine-0", "true", "complete");
    cluster.service("n1").restart();
    cluster.wait_until_ready();
    for id in ["fine-1", "fine-2", "fine-3"] {
        run(id, "true", "complete");
    }
    api.collect_garbage();
    until("the oldest logs of a success to go", || api.orchctl(&["alloc", "logs", &first]).stderr.find("has no files"));
    assert_eq!(api.orchctl(&["alloc", "logs", &failed]).ok(), "the cause\n");
}

#[test]
fn deployments_versions_and_drains_name_who_asked_for_them() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api().with_header("X-Orch-User", "ops");
    api.run(&Job::service("web", FOREVER).rolling(1));
    let deployment = api.wait_for("job/web/deployment", |deployment| deployment["Status"] == "successful");
    let explanation = why(&api, &text(&deployment["ID"])[..8]);
    assert_eq!((text(&explanation["Kind"]), text(&explanation["Status"])), ("deployment", "successful"));
    assert_eq!(explanation["Lines"][0]["Actor"], "user:ops");
    assert!(texts(&explanation).iter().any(|line| line.contains("is healthy")), "{explanation:#}");
    assert!(api.orchctl(&["job", "history", "web"]).ok().contains("user:ops"));

    let drain = json!({"DrainSpec": {"Deadline": -1}, "Meta": {"message": "kernel upgrade"}});
    api.put(&format!("node/{}/drain", text(&api.node("n1")["ID"])), &drain);
    let alloc = api.wait_for_allocs("web", "complete", 1).remove(0);
    let summary = text(&why(&api, "n1")["Summary"]).to_owned();
    assert!(summary.contains("user:ops") && summary.contains("kernel upgrade"), "{summary}");
    assert!(api.orchctl(&["why", text(&alloc["ID"])]).ok().contains("kernel upgrade"));
}
