//! `orchctl whatif` and `orchctl rebalance`, on real nodes.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, orchctl, text};
use serde_json::{Value, json};

/// A service whose allocs want a node each, and move one at a time.
fn spread_job(id: &str, count: usize) -> Job {
    let spread = json!([{"Attribute": "${node.unique.name}"}]);
    Job::service(id, FOREVER).count(count).set("Spreads", spread).set("Migrate", json!({"MinHealthyTime": 200_000_000}))
}

fn write_job_file(cluster: &Cluster, job: &Job) -> String {
    let path = cluster.dir().join(format!("{}.json", text(&job["ID"])));
    fs::write(&path, json!({"Job": **job}).to_string()).unwrap();
    path.display().to_string()
}

/// The forecast without the index that it starts from, which any record moves.
fn whatif(api: &Api, flags: &[&str]) -> Value {
    let mut answer = api.orchctl(&[&["whatif", "--json"], flags].concat()).json();
    answer["Index"].take();
    answer
}

fn nodes_of(api: &Api, job: &str, count: usize) -> Vec<String> {
    let allocs = api.wait_for_allocs(job, "running", count);
    let mut nodes: Vec<_> = allocs.iter().map(|alloc| text(&alloc["NodeName"]).to_owned()).collect();
    nodes.sort();
    nodes
}

fn wait_until_healthy(api: &Api, count: usize) {
    until("the allocs' health", || (api.events("type=AllocHealthJudged").len() == count).then_some(()));
}

#[test]
fn a_drain_is_foretold_from_the_present_the_past_and_a_backup_and_comes_true() {
    let cluster = Cluster::with_nodes(2);
    let api = cluster.api();
    api.run(&spread_job("web", 2));
    api.run(&spread_job("pinned", 1).only_on("n1"));
    wait_until_healthy(&api, 3);
    let then = api.get("orch/head")["Index"].to_string();
    let events = api.events("").len();

    let foretold = whatif(&api, &["--drain", "n1"]);
    let counts = |group: &Value| ["JobID", "Moved", "Stopped", "Unplaced"].map(|field| group[field].clone());
    let groups: Vec<_> = foretold["Groups"].as_array().unwrap().iter().map(counts).collect();
    assert_eq!(json!(groups), json!([["pinned", 0, 1, 1], ["web", 1, 0, 0]]));
    assert_eq!(whatif(&api, &["--drain", "n1"]), foretold);
    let printed = api.orchctl(&["whatif", "--drain", "n1"]).ok();
    for expected in
        ["1 alloc would move.", "pinned.group: 1 alloc would not fit", r#"node "n1" would fit, but is drained"#]
    {
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(api.events("").len(), events);

    api.orchctl(&["node", "drain", "--enable", "n1"]).ok();
    assert_eq!(nodes_of(&api, "web", 2), ["n2", "n2"]);
    let hint = r#"node "n1" would fit, but is drained"#;
    let plan = write_job_file(&cluster, &spread_job("other", 1).only_on("n1"));
    for command in [&["job", "status", "pinned"][..], &["why", "pinned"], &["job", "plan", &plan]] {
        until("the drained node to be named", || api.orchctl(command).stdout.contains(hint).then_some(()));
    }
    assert_eq!(whatif(&api, &["--drain", "n1", "--at", &then]), foretold);

    let backup = cluster.dir().join("backup").display().to_string();
    api.orchctl(&["log", "backup", &backup]).ok();
    let offline = |flags: &[&str]| {
        Output::of(orchctl().args(["whatif", "--json", "--address", "127.0.0.1:1", "--backup", &backup]).args(flags))
    };
    let mut from_backup = offline(&["--drain", "n1", "--at", &then]).json();
    assert_eq!(from_backup["Index"].take().to_string(), then);
    assert_eq!(from_backup, foretold);
    assert_eq!(offline(&["--run", &plan]).json()["Total"]["Unplaced"], 2);
    assert!(offline(&["--drain", "n1", "--at", "999999"]).stderr.contains("in the future"));
}

#[test]
fn jobs_and_nodes_are_added_together_and_bad_questions_are_refused() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let distinct = json!([{"Operand": "distinct_hosts", "RTarget": "true"}]);
    let file = write_job_file(&cluster, &spread_job("web", 3).set("Constraints", distinct));
    assert_eq!(whatif(&api, &["--run", &file])["Total"]["Unplaced"], 2);
    let grown = whatif(&api, &["--run", &file, "--add-nodes", "3", "--lose-node", "n1"]);
    assert_eq!(
        [&grown["Total"]["Placed"], &grown["Total"]["Unplaced"], &grown["AddedLike"]],
        [&json!(3), &json!(0), &json!("n1")]
    );
    assert_eq!(api.get("jobs"), json!([]));

    for (flags, expected) in [
        (&["--lose-node", "nowhere"][..], "node not found"),
        (&["--drain", "n1", "--at", "999999"], "in the future"),
        (&["--drain", "n1", "--at", "2000-01-01"], "did not exist yet"),
        (&["--add-nodes", "10001"], "at most 10000 nodes"),
        (&["--add-nodes", "0"], "nothing to suppose"),
        (&["--lose-node", "n1", "--force"], "--drain"),
        (&[], "--lose-node"),
    ] {
        let refused = api.orchctl(&[&["whatif"], flags].concat());
        assert!(refused.code == Some(1) && refused.stderr.contains(expected), "{flags:?}: {refused:?}");
    }
}

#[test]
fn forecasts_and_rebalances_obey_the_callers_current_policies() {
    let mut cluster = Cluster::without_nats();
    cluster.add(Role::Dev, "dev", &["--acl"]).start().wait_for_log("the node is ready");
    let anonymous = cluster.api();
    let as_token = |token: &Value| anonymous.with_header("X-Nomad-Token", text(&token["SecretID"]));
    let root = as_token(&anonymous.put("acl/bootstrap", &json!({})));
    let with_rules = |name: &str, rules: &str| {
        root.put(&format!("acl/policy/{name}"), &json!({"Name": name, "Rules": rules}));
        as_token(&root.put("acl/token", &json!({"Type": "client", "Policies": [name]})))
    };
    root.put("namespace/hidden", &json!({}));
    root.run(&spread_job("web", 1));
    root.run(&spread_job("payroll", 1).set("Namespace", "hidden"));
    root.wait_for("allocations?namespace=*", |allocs| allocs.as_array().unwrap().len() == 2);
    let then = root.get("orch/head")["Index"].to_string();
    let lose = json!({"LoseNodes": [root.list("nodes")[0]["ID"]]});
    let run = |job: Job| json!({"Jobs": [*job]}).to_string();

    let reader = with_rules("reader", "node { policy = \"read\" }\nnamespace \"default\" { policy = \"read\" }");
    let answer = reader.put("orch/whatif", &lose);
    assert_eq!((&answer["Total"]["Lost"], &answer["Groups"][0]["JobID"]), (&json!(2), &json!("web")));
    assert!(!answer.to_string().contains("payroll") && !answer.to_string().contains("hidden"), "{answer}");
    assert_eq!(reader.call("PUT", "orch/whatif", &run(spread_job("new", 1))).status, 403);
    assert_eq!(reader.call("PUT", "orch/rebalance/plan", "{}").status, 403);

    let planner = with_rules("planner", r#"namespace "default" { capabilities = ["plan-job"] }"#);
    assert_eq!(planner.call("PUT", "orch/whatif", &run(spread_job("new", 1))).json()["Groups"][0]["Placed"], 1);
    assert_eq!(planner.call("PUT", "orch/whatif", &run(spread_job("new", 1).set("Namespace", "hidden"))).status, 403);
    assert_eq!(planner.call("PUT", "orch/whatif", &lose.to_string()).status, 403);
    assert_eq!(planner.call("PUT", "orch/rebalance/plan", "{}").status, 200);
    assert_eq!(planner.call("PUT", "orch/rebalance/plan", r#"{"Jobs": ["hidden/payroll"]}"#).status, 403);
    assert_eq!(planner.call("PUT", "job/web/rebalance", r#"{"JobVersion": 0, "Moves": []}"#).status, 403);
    assert_eq!(anonymous.call("PUT", "orch/whatif", &lose.to_string()).status, 403);

    let past = format!("orch/whatif?at={then}");
    assert_eq!(reader.put(&past, &lose)["Groups"][0]["JobID"], "web");
    root.put("acl/policy/reader", &json!({"Name": "reader", "Rules": r#"node { policy = "read" }"#}));
    assert_eq!(reader.put(&past, &lose)["Groups"], json!([]));
}

#[test]
fn a_rebalance_fills_new_nodes_one_alloc_at_a_time_and_then_has_nothing_to_do() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&spread_job("web", 3));
    api.run(&spread_job("db", 2).set_in_groups("EphemeralDisk", json!({"Sticky": true, "SizeMB": 10})));
    wait_until_healthy(&api, 5);
    for name in ["n2", "n3"] {
        cluster.add(Role::Node, name, &[]).start();
    }
    cluster.wait_until_ready();

    let shown = api.orchctl(&["rebalance", "--dry-run"]).ok();
    assert!(shown.contains("2 allocs would move") && shown.contains("db.group stays as it is"), "{shown}");
    assert_eq!(api.events("type=RebalanceRequested").len(), 0);
    let planned = api.orchctl(&["rebalance", "--dry-run", "--json", "--leave-data", "db"]).json();
    let unasked = json!({"JobVersion": 0, "Moves": planned["Jobs"][0]["Moves"]});
    assert!(api.call("PUT", "job/db/rebalance", &unasked.to_string()).body.contains("--leave-data"));

    let done = api.orchctl(&["rebalance"]).ok();
    assert!(done.contains("The rebalance of job web is complete."), "{done}");
    assert_eq!(nodes_of(&api, "web", 3), ["n1", "n2", "n3"]);
    assert_eq!(nodes_of(&api, "db", 2), ["n1", "n1"]);
    let events = api.events("job=web");
    let kinds = events.iter().map(|event| text(&event["type"])).skip_while(|&kind| kind != "RebalanceRequested");
    let steps: Vec<_> = kinds.filter(|kind| ["AllocStopOrdered", "AllocHealthJudged"].contains(kind)).collect();
    assert_eq!(steps, ["AllocStopOrdered", "AllocHealthJudged"].repeat(2));
    let story = api.orchctl(&["why", "web"]).ok();
    assert!(story.lines().any(|line| line.contains("user:") && line.contains("rebalance")), "{story}");

    assert!(api.orchctl(&["rebalance"]).ok().contains("Nothing to do"));
    assert_eq!(api.events("type=RebalanceRequested").len(), 1);
}

#[test]
fn a_rebalance_that_waits_for_health_says_so_and_can_be_cancelled() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    // The fixture's allocs are not judged for an hour.
    api.run(&Job::service("web", FOREVER).count(2).set("Spreads", spread_job("web", 2)["Spreads"].clone()));
    let tasks = cluster.wait_for_tasks("web", 2);
    cluster.add(Role::Node, "n2", &[]).start();
    cluster.wait_until_ready();

    api.orchctl(&["rebalance", "--detach"]).ok();
    let is_waiting = || api.orchctl(&["job", "status", "web"]).ok().contains("their turn to move in a rebalance");
    until("the wait to show", || is_waiting().then_some(()));
    assert!(api.orchctl(&["rebalance"]).ok().contains("being rebalanced already"));
    api.orchctl(&["rebalance", "--cancel", "web"]).ok();
    api.wait_for("job/web/rebalance", |status| status["Outcome"] == "cancelled");
    assert!(!is_waiting());

    let late = api.orchctl(&["rebalance", "--deadline", "1s"]);
    assert!(late.code == Some(1) && late.stdout.contains("given up at its deadline"), "{late:?}");
    assert_eq!(cluster.tasks("web"), tasks);
}
