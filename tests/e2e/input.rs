//! Unusual and invalid input, from the command line down to the task's process.

use orch_tests::cluster::{Api, Cluster, FOREVER, Job};
use serde_json::json;

#[test]
fn special_characters_in_a_job_id_have_no_meaning() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let ids =
        ["a.*", "a.>", "*", "a/b", "a/summary", "../../escaped", "größe-日本", "a%2Fb", "a?b#c", "$(id);'", "a.b"];
    for id in ids {
        api.run(&Job::service(id, FOREVER));
    }
    for id in ids {
        api.wait_for_allocs(id, "running", 1);
    }
    let tasks = ids.map(|id| cluster.wait_for_tasks(id, 1).remove(0));

    for (stopped, id) in ids.iter().enumerate() {
        assert!(tasks[stopped..].iter().all(|task| task.is_alive()), "before the stop of {id}");
        assert_eq!(api.orchctl(&["job", "status", "--json", id]).json()["Job"]["ID"], *id);
        assert_eq!(api.events(&format!("job={}&type=AllocPlaced", Api::escape(id))).len(), 1, "{id}");
        api.orchctl(&["job", "stop", id]).ok();
        assert_eq!(cluster.tasks(id), []);
    }
}

#[test]
fn a_bad_request_gets_a_reason_and_changes_nothing() {
    let cluster = Cluster::with_nodes(0);
    let api = cluster.api();
    let body = |job: Job| json!({ "Job": *job }).to_string();
    let good = || Job::service("web", FOREVER);
    let cases = [
        (api.clone(), "{\"Job\": ".into(), 400, "JSON"),
        (api.clone(), body(good().set_in_tasks("Config", json!({ "comand": "true" }))), 400, "comand"),
        (api.clone(), body(good().set_in_groups("Count", -1)), 400, "Count"),
        (api.clone(), body(good().set("Meta", json!({ "large": "x".repeat(300 << 10) }))), 400, "limit"),
        (api.with_header("Origin", "http://other.example"), body(good()), 403, "site"),
        (api.with_header("Host", "other.example"), body(good()), 403, "other.example"),
    ];
    for (client, body, status, cause) in cases {
        let reply = client.call("PUT", "jobs", &body);
        assert!(reply.status == status && reply.body.to_lowercase().contains(&cause.to_lowercase()), "{reply:?}");
    }
    let kinds: Vec<_> = api.events("actor=user").iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, ["Audited", "Audited"], "only the two denials are recorded");
}
