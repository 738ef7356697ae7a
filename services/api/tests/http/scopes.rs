//! Namespaces and node pools.

use serde_json::json;

use crate::fixture::*;

#[test]
fn a_namespace_is_set_listed_and_waited_for() {
    let (fixture, api) = start();
    let index = api.get("/v1/namespaces").index();
    let waiting = api.start_get(&format!("/v1/namespaces?index={index}"));
    api.put("/v1/namespace", json!({"Name": "team", "Meta": {"a": "b"}, "Quota": "", "Capabilities": null})).json();
    assert!(waiting().contains("team"));

    let first = api.get("/v1/namespace/team").json();
    let events = fixture.event_count();
    api.put("/v1/namespace/team", first.clone()).json();
    assert_eq!(fixture.event_count(), events);
    api.put("/v1/namespace/team", json!({"Description": "new"})).json();
    let second = api.get("/v1/namespace/team").json();
    assert_eq!((&second["CreateIndex"], &second["Meta"]), (&first["CreateIndex"], &json!(null)));
    assert_eq!(api.get(&format!("/v1/namespace/team?at={}", first["ModifyIndex"])).json(), first);

    let page = api.get("/v1/namespaces?per_page=1");
    assert_eq!((column(&page.json(), "Name"), page.header("x-nomad-nexttoken")), (json!(["default"]), Some("team")));
    api.delete("/v1/namespace/team").json();
    api.get("/v1/namespace/team").assert_fails(404, "Namespace not found");
}

#[test]
fn an_invalid_request_gets_a_reason_and_appends_nothing() {
    let (fixture, api) = start();
    fixture.add_node();
    let events = fixture.event_count();
    for (path, body, expected) in [
        ("namespace", json!({}), "Name must be"),
        ("namespace", json!({"Name": "a.b"}), "Name must be"),
        ("namespace", json!({"Name": "n".repeat(129)}), "Name must be"),
        ("namespace/a", json!({"Name": "b"}), "make them the same"),
        ("namespace/a", json!({"Description": "d".repeat(257)}), "256 bytes"),
        ("namespace/a", json!({"Meta": {"k": "v".repeat(5_000)}}), "4096 bytes"),
        ("namespace/a", json!({"Quota": "small"}), "Quota"),
        ("namespace/a", json!({"Capabilities": {"DisabledTaskDrivers": ["raw_exec"]}}), "Capabilities"),
        ("node/pools", json!({"Name": "*"}), "Name must be"),
        ("node/pool/all", json!({}), "built in"),
        ("node/pool/a", json!({"SchedulerConfiguration": {"SchedulerAlgorithm": "spread"}}), "SchedulerConfiguration"),
    ] {
        api.put(&format!("/v1/{path}"), body).assert_fails(400, expected);
    }
    api.delete("/v1/namespace/default").assert_fails(400, "cannot be deleted");
    api.delete("/v1/node/pool/default").assert_fails(400, "built in");
    api.delete("/v1/namespace/none").assert_fails(404, "not found");
    api.delete("/v1/node/pool/none").assert_fails(404, "not found");
    assert_eq!(fixture.event_count(), events);
}

#[test]
fn a_job_that_outlasts_its_namespace_can_only_be_purged() {
    let (_fixture, api) = start();
    api.put("/v1/namespace/team", json!({})).json();
    api.put("/v1/jobs?namespace=team", json!({"Job": job("web")})).json();
    api.delete("/v1/namespace/team").assert_fails(409, "stop its jobs first");
    api.delete("/v1/job/web?namespace=team").json();
    api.delete("/v1/namespace/team").json();

    api.put("/v1/job/web/revert?namespace=team", json!({"JobVersion": 0})).assert_fails(400, "does not exist");
    api.put("/v1/job/web/evaluate?namespace=team", json!({})).assert_fails(400, "does not exist");
    api.delete("/v1/job/web?namespace=team&purge=true").json();
    assert_eq!(api.get("/v1/jobs?namespace=*").json(), json!([]));
}
