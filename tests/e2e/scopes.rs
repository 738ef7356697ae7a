//! Namespaces and node pools, with real nodes.

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, example, text};
use serde_json::{Value, json};

fn names(list: &Value, field: &str) -> Vec<String> {
    let mut names: Vec<_> = list.as_array().unwrap().iter().map(|row| text(&row[field]).to_owned()).collect();
    names.sort();
    names
}

#[test]
fn the_example_runs_in_its_namespace_and_pool_which_survive_a_state_rebuild() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", &[]);
    let mut cluster = cluster.with(Role::Node, "n2", &["--node-pool=indexers"]).ready();
    let api = cluster.api();
    let file = example("team.nomad.hcl");
    api.orchctl(&["job", "validate", &file]).ok();
    assert!(api.orchctl(&["job", "run", &file]).stderr.contains("orchctl namespace apply search"));

    api.orchctl(&["namespace", "apply", "--description", "The search team", "search"]).ok();
    api.orchctl(&["namespace", "apply", "--meta", "floor=3", "search"]).ok();
    api.orchctl(&["job", "run", &file]).ok();
    let alloc = api.list("job/team/allocations?namespace=search").remove(0);
    assert_eq!(alloc["NodeName"], "n2");
    let logs = || api.orchctl(&["alloc", "logs", text(&alloc["ID"])]).ok();
    until("its output", || (logs() == "search on indexers\n").then_some(()));

    // A job with the same id in another namespace is a different job.
    api.run(&Job::service("team", FOREVER));
    assert_eq!(api.wait_for_allocs("team", "running", 1)[0]["NodeName"], "n1");
    api.orchctl(&["job", "stop", "--purge", "team"]).ok();
    api.collect_garbage();
    cluster.service("server").kill().delete_state().start();
    cluster.wait_until_ready();
    let status = api.orchctl(&["namespace", "status", "search"]).ok();
    assert!(status.contains("The search team") && status.contains("floor"), "{status}");
    assert_eq!(cluster.tasks("team")[0].alloc, alloc["ID"]);
    assert!(api.orchctl(&["why", "--namespace", "search", "team"]).ok().contains("search/team"));

    assert!(api.orchctl(&["namespace", "delete", "search"]).stderr.contains("stop its jobs first"));
    api.orchctl(&["job", "stop", "--namespace", "search", "team"]).ok();
    api.orchctl(&["namespace", "delete", "search"]).ok();
    assert_eq!(names(&api.orchctl(&["namespace", "list", "--json"]).json(), "Name"), ["default"]);
}

#[test]
fn a_job_waits_for_its_pool_and_all_holds_every_node() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let pool = |args: &[&str]| api.orchctl(&[&["node", "pool"], args].concat());
    pool(&["apply", "--description", "Large machines", "gpu"]).ok();
    api.run(&Job::service("train", FOREVER).set("NodePool", "gpu"));
    api.run(&Job::system("agent", FOREVER).set("NodePool", "all"));
    api.wait_for("job/train/summary", |summary| summary["Waiting"].to_string().contains("another node pool"));
    assert!(pool(&["delete", "gpu"]).stderr.contains("stop its jobs first"));

    cluster.add(Role::Node, "n2", &["--node-pool=gpu"]).start();
    cluster.add(Role::Node, "n3", &["--node-pool=spare"]).start();
    assert_eq!(api.wait_for_allocs("train", "running", 1)[0]["NodeName"], "n2");
    api.wait_for_allocs("agent", "running", 3);
    assert_eq!(names(&pool(&["list", "--json"]).json(), "Name"), ["all", "default", "gpu", "spare"]);
    assert_eq!(names(&pool(&["nodes", "--json", "all"]).json(), "Name"), ["n1", "n2", "n3"]);
    assert_eq!(names(&pool(&["nodes", "--json", "gpu"]).json(), "Name"), ["n2"]);
    assert_eq!(names(&pool(&["jobs", "--json", "gpu"]).json(), "ID"), ["train"]);
    assert!(pool(&["delete", "gpu"]).stderr.contains("it has a node"));

    pool(&["apply", "empty"]).ok();
    assert_eq!(pool(&["info", "--json", "empty"]).json()["Meta"], json!(null));
    pool(&["delete", "empty"]).ok();
    assert_eq!(api.call("GET", "node/pool/empty", "").status, 404);
}
