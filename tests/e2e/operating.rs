//! The commands that plan, show and change a job that is already running, on the example jobs.

use orch_tests::cluster::{Cluster, Role, example, text};
use serde_json::json;

#[test]
fn a_job_is_planned_updated_reverted_scaled_and_started() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let file = example("rolling.nomad.hcl");
    let plan = |release: &str| api.orchctl(&["job", "plan", "--var", release, &file]);
    let new = plan("release=1");
    assert!(new.code == Some(1) && new.stdout.contains(r#"+ Group "worker" (2 create)"#), "{}", new.stdout);
    assert_eq!(api.events("job=rolling").len(), 0);
    api.orchctl(&["job", "run", "--check-index", "0", &file]).ok();
    assert!(plan("release=1").ok().contains("(2 ignore)"));

    let changed = plan("release=2").stdout;
    for expected in ["1 canary", "(forces create/destroy update)", r#"~ Env[RELEASE]: "1" => "2""#] {
        assert!(changed.contains(expected), "{changed}");
    }
    let index = api.get("job/rolling")["JobModifyIndex"].to_string();
    let update = || api.orchctl(&["job", "run", "--check-index", &index, "--var", "release=2", &file]);
    update().ok();
    assert!(update().stderr.contains("review it"));
    assert!(api.orchctl(&["job", "history", "-p", "rolling"]).ok().contains(r#""1" => "2""#));
    assert_eq!(api.orchctl(&["job", "inspect", "--version", "0", "rolling"]).json()["Job"]["Stable"], true);

    api.orchctl(&["job", "revert", "rolling", "0"]).ok();
    assert!(api.orchctl(&["job", "scale", "rolling", "5"]).stderr.contains("from 1 to 4"));
    api.orchctl(&["job", "scale", "rolling", "worker", "1"]).ok();
    api.orchctl(&["job", "stop", "rolling"]).ok();
    api.orchctl(&["job", "start", "rolling"]).ok();
    assert_eq!(cluster.tasks("rolling").len(), 1);
    assert_eq!(api.get("job/rolling")["TaskGroups"][0]["Tasks"][0]["Env"]["RELEASE"], "1");

    api.collect_garbage();
    let scaled = &api.get("job/rolling/scale")["TaskGroups"]["worker"];
    assert_eq!((&scaled["Running"], &scaled["Events"][0]["PreviousCount"]), (&json!(1), &json!(2)));
    let policy = format!("scaling/policy/{}", text(&api.list("scaling/policies?job=rolling")[0]["ID"]));
    assert_eq!(api.get(&policy)["Policy"]["cooldown"], "1m");
}

#[test]
fn a_job_follows_its_spread_and_affinity_and_is_restarted() {
    let cluster = (Cluster::on_nats(1).with(Role::Server, "server", &[]))
        .with(Role::Node, "east-fast", &["--datacenter=east", "--node-class=fast"])
        .with(Role::Node, "east-slow", &["--datacenter=east"])
        .with(Role::Node, "west", &["--datacenter=west"])
        .ready();
    let api = cluster.api();
    let nodes = || {
        let allocs = api.wait_for_allocs("placement", "running", 4);
        let mut nodes: Vec<_> = allocs.iter().map(|alloc| text(&alloc["NodeName"]).to_owned()).collect();
        nodes.sort();
        nodes
    };
    api.orchctl(&["job", "run", &example("placement.nomad.hcl")]).ok();
    assert_eq!(nodes(), ["east-fast", "east-fast", "west", "west"]);

    let before = cluster.tasks("placement");
    api.orchctl(&["job", "restart", "--reschedule", "--batch-size", "2", "placement"]).ok();
    assert!(cluster.wait_for_tasks("placement", 4).iter().all(|new| before.iter().all(|old| old.alloc != new.alloc)));
    assert_eq!(nodes(), ["east-fast", "east-fast", "west", "west"]);
}

#[test]
fn preemption_is_set_and_a_node_that_is_down_is_purged() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &["--node-grace=5s"]);
    let mut cluster = cluster.with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    let settings = "operator/scheduler/configuration";
    let mut config = api.get(settings)["SchedulerConfig"].take();
    config["PreemptionConfig"]["BatchSchedulerEnabled"] = true.into();
    api.put(&format!("{settings}?cas=0"), &config);
    assert_eq!(api.call("PUT", &format!("{settings}?cas=0"), &config.to_string()).status, 409);
    assert_eq!(api.get(settings)["SchedulerConfig"]["PreemptionConfig"], config["PreemptionConfig"]);
    config["SchedulerAlgorithm"] = "spread".into();
    api.put(settings, &config);
    assert_eq!(api.orchctl(&["operator", "algorithm"]).ok(), "spread\n");
    assert_eq!(api.orchctl(&["operator", "algorithm", "binpack"]).ok(), "binpack\n");
    api.nomad(&["operator", "scheduler", "set-config", "-scheduler-algorithm=spread"]).ok();
    assert_eq!(api.get(settings)["SchedulerConfig"]["SchedulerAlgorithm"], "spread");
    assert_eq!(api.get(settings)["SchedulerConfig"]["PreemptionConfig"], config["PreemptionConfig"]);
    config["SchedulerAlgorithm"] = "random".into();
    assert!(api.call("PUT", settings, &config.to_string()).body.contains("binpack or spread"));

    let node = format!("node/{}", text(&api.node("n1")["ID"]));
    cluster.service("n1").kill();
    api.wait_for(&node, |node| node["Status"] == "down");
    api.orchctl(&["node", "purge", "n1"]).ok();
    assert_eq!(api.get("nodes"), json!([]));
    cluster.service("n1").start();
    api.wait_for(&node, |node| node["Status"] == "ready");
}
