//! Invalid input, and the protection against cross-site requests.

use orch_api::limits::BODY_BYTES;
use orch_api::routes::{Route, table};
use orch_model::Event;
use serde_json::json;
use strum::VariantNames;

use crate::fixture::{NODE, job, start};

/// Returns each method and path in the route table, with the placeholders filled in.
fn calls() -> Vec<(&'static str, String)> {
    let each = |Route { verb, path, .. }| {
        verb.methods()
            .iter()
            .map(move |method| (method.as_str(), path.replace("{id}", &NODE.to_string()).replace("{tag}", "t")))
    };
    table().into_iter().flat_map(each).collect()
}

#[test]
fn every_route_is_guarded() {
    let (fixture, api) = start();
    for (method, path) in calls() {
        for header in [("Origin", "http://page.test"), ("Origin", "null"), ("Sec-Fetch-Site", "same-site")] {
            api.send(method, &path, &[header], b"").assert_fails(403, "another site");
        }
        api.send(method, &path, &[("Host", "localhost.page.test")], b"").assert_fails(403, "host name");
        assert_eq!(api.send(method, &format!("{path}?filter=x"), &[], b"").status, 400, "{method} {path}");
        api.send(method, &format!("{path}?region=eu"), &[], b"").assert_fails(400, "region");
        api.send(method, &format!("{path}?at=never"), &[], b"").assert_fails(400, "at");
    }
    assert_eq!(fixture.event_count(), 0);

    for (method, path) in calls() {
        // Nomad's event stream never ends, so it is given a topic that is refused.
        let query = if path == "/v1/event/stream" { "?topic=None" } else { "" };
        let admitted = api.send(method, &format!("{path}{query}"), &[], b"");
        assert!(!matches!(admitted.status, 403 | 405 | 500) && !admitted.text.contains("no such route"), "{path}");
        assert_eq!(admitted.header("x-content-type-options"), Some("nosniff"));
    }
}

#[test]
fn every_route_and_every_type_of_event_is_in_the_manual() {
    let manual = include_str!("../../../../docs/reference/api.md");
    for route in table() {
        let path = route.path.trim_start_matches("/v1/").replace("{id}", "ID").replace("{tag}", "TAG");
        assert!(manual.contains(&format!("`{path}`")), "{path}");
    }
    let events = include_str!("../../../../docs/reference/events.md");
    for kind in Event::VARIANTS {
        assert!(events.contains(&format!("`{kind}`")), "{kind}");
    }
}

#[test]
fn known_hosts_and_their_own_pages_pass() {
    let (_fixture, api) = start();
    for host in ["localhost:1", "a.localhost", "[::1]:4646", "192.0.2.1", "ORCH.test.:4646"] {
        let headers = [("Host", host), ("Origin", &format!("http://{host}")), ("Sec-Fetch-Site", "same-origin")];
        assert_eq!(api.send("GET", "/v1/regions", &headers, b"").json(), json!(["global"]));
    }
}

#[test]
fn bad_input_names_its_cause_and_appends_nothing() {
    let (fixture, api) = start();
    let put = |body: &[u8]| api.send("PUT", "/v1/jobs", &[], body);
    put(b"{\"Job\": ").assert_fails(400, "line 1");
    put(b"\xff\xfe").assert_fails(400, "JSON");
    put(b"{}").assert_fails(400, "\"Job\"");
    put(format!("{{\"Job\": {{\"Meta\": {}", "[".repeat(100_000)).as_bytes()).assert_fails(400, "recursion limit");
    put(&vec![b' '; BODY_BYTES + 1]).assert_fails(413, "limit");

    let mut typo = job("web");
    typo["TaskGroups"][0]["Tasks"][0]["Config"]["comand"] = "x".into();
    api.put("/v1/jobs", json!({"Job": typo})).assert_fails(400, "comand");
    api.put("/v1/jobs", json!({"Job": job("web"), "EvalPriority": 70})).assert_fails(400, "EvalPriority");
    api.put("/v1/jobs?namespace=team", json!({"Job": job("web")})).assert_fails(400, "\"team\" does not exist");
    api.send("DELETE", "/v1/job/web", &[("X-Orch-User", "a%0Ab")], b"").assert_fails(400, "X-Orch-User");
    api.delete("/v1/job/web?purge=yes").assert_fails(400, "purge");

    for (path, expected) in [
        ("/v1/jobs?index=-1", "index"),
        ("/v1/jobs?index=1&wait=soon", "wait"),
        ("/v1/allocations?prefix=xyz", "prefix"),
        ("/v1/allocations?next_token=x", "next_token"),
        ("/v1/allocation/abc", "UUID"),
        ("/v1/job/%ff", "UTF-8"),
        ("/v1/job/web?namespace=a/b", "namespace"),
        ("/v1/orch/events?type=JobEaten", "JobEaten"),
        ("/v1/orch/events?since=noon", "since"),
    ] {
        api.get(path).assert_fails(400, expected);
    }
    assert_eq!(fixture.event_count(), 0);
}

#[test]
fn a_route_of_nomads_that_orch_lacks_is_refused_by_name() {
    let (fixture, api) = start();
    api.register("web");
    let events = fixture.event_count();
    for (method, path, expected) in [
        ("DELETE", "job/web/tag", "no such route"),
        ("DELETE", "job/a/b/dispatch/payload", "job/ID/dispatch/payload"),
        ("DELETE", "evaluations", "DELETE evaluations"),
        ("DELETE", "service/web/_nomad-task-1", "DELETE service/ID/ID"),
        ("PUT", "acl/token/onetime", "one-time tokens"),
        ("PUT", "acl/role", "ACL roles"),
        ("GET", "volume/csi/data", "CSI"),
        ("GET", "operator/raft/configuration", "Raft"),
    ] {
        api.send(method, &format!("/v1/{path}"), &[], b"").assert_fails(404, expected);
    }
    assert_eq!(fixture.event_count(), events);
}

#[test]
fn keys_are_read_in_any_case_and_what_a_body_repeats_must_agree() {
    let (_fixture, api) = start();
    api.put("/v1/namespace", json!({"name": "team", "META": {"a": "1", "A": "2"}})).json();
    assert_eq!(api.get("/v1/namespace/team").json()["Meta"], json!({"a": "1", "A": "2"}));
    api.put("/v1/namespace", json!({"name": "team", "quota": "q"})).assert_fails(400, "Quota");
    api.register("web");
    let mut other = job("web");
    other["namespace"] = "team".into();
    api.put("/v1/jobs?namespace=team", json!({"job": other, "enforceindex": null})).json();

    let scale = json!({"namespace": "team", "count": 2, "target": {"group": "g"}});
    api.put("/v1/job/web/scale?namespace=default", scale.clone()).assert_fails(400, "make them the same");
    api.put("/v1/job/web/scale", scale).json();
    let count =
        |namespace| api.get(&format!("/v1/job/web?namespace={namespace}")).json()["TaskGroups"][0]["Count"].take();
    assert_eq!([count("default"), count("team")], [1, 2]);
    let found = api.put("/v1/search/fuzzy", json!({"text": "we", "context": "jobs", "namespace": "team"})).json();
    assert_eq!(found["Matches"]["jobs"], json!([{"ID": "web", "Scope": ["team", "web"]}]));
    let settings = "/v1/operator/scheduler/configuration";
    api.put(settings, json!({"preemptionconfig": {"batchschedulerenabled": true}})).json();
    assert_eq!(api.get(settings).json()["SchedulerConfig"]["PreemptionConfig"]["BatchSchedulerEnabled"], true);
    api.put("/v1/job/web/scale", json!({"target": {"group": 7}})).assert_fails(400, "Target.Group: invalid type");
    api.put(&format!("/v1/node/{NODE}/drain"), json!({"nodeid": "another"})).assert_fails(400, "node's ID");
}
