//! Tags on a job's versions, and diffs against a chosen version.

use serde_json::{Value, json};

use crate::fixture::{Server, column, job};
use crate::keyring::start_at_format_level_two;

fn register(api: &Server, id: &str, priority: u8) {
    let mut job = job(id);
    job["Priority"] = priority.into();
    api.put("/v1/jobs", json!({"Job": job})).json();
}

/// Returns the tag of each of the job's versions, newest first.
fn tags(api: &Server, id: &str) -> Value {
    column(&column(&api.get(&format!("/v1/job/{id}/versions")).json()["Versions"], "VersionTag"), "Name")
}

#[test]
fn a_tag_names_one_version_until_it_is_unset() {
    let (fixture, api) = start_at_format_level_two();
    let path = "/v1/job/web/versions/golden/tag";
    api.put(path, json!({})).assert_fails(404, "job not found");
    register(&api, "web", 1);
    register(&api, "web", 2);
    api.delete(path).assert_fails(404, "tag \"golden\" not found");
    api.put(path, json!({"Version": 9})).assert_fails(404, "no version 9");

    let set = api.put(path, json!({"Version": 0, "Description": "It works"})).json();
    let events = fixture.event_count();
    assert_eq!(api.put(path, json!({"Version": 0, "Description": "It works"})).json(), set);
    assert_eq!(fixture.event_count(), events);
    api.put(path, json!({})).assert_fails(409, "already exists on version 0");
    api.put("/v1/job/web/versions/new/tag", json!({})).json();
    assert_eq!(tags(&api, "web"), json!(["new", "golden"]));
    assert!(api.get("/v1/orch/why/web").text.contains("was tagged"));

    api.put("/v1/job/web/versions/newer/tag", json!({})).json();
    api.put("/v1/job/web/revert", json!({"JobVersion": 0})).json();
    api.delete(path).json();
    assert_eq!(tags(&api, "web"), json!([null, "newer", null]));
    assert_eq!(api.get("/v1/job/web").json()["Stop"], false);
}

#[test]
fn a_tag_and_its_jobs_id_are_only_text() {
    let (_fixture, api) = start_at_format_level_two();
    register(&api, "a/versions/b", 1);
    api.put("/v1/job/a/versions/b/versions/v1%2F2%20%3C*%3E/tag", json!({})).json();
    assert_eq!(tags(&api, "a%2Fversions%2Fb"), json!(["v1/2 <*>"]));
    api.put("/v1/job/a/versions/b/versions/a%0Ab/tag", json!({})).assert_fails(400, "printable");
    api.delete("/v1/job/a/versions/b/versions/v1/2/tag").assert_fails(404, "no such route");
}

#[test]
fn every_version_is_compared_with_the_chosen_one() {
    let (_fixture, api) = start_at_format_level_two();
    for priority in [1, 2, 3] {
        register(&api, "web", priority);
    }
    api.put("/v1/job/web/versions/mid/tag", json!({"Version": 1})).json();
    let diffs = |query: &str| api.get(&format!("/v1/job/web/versions?diffs=true&{query}"));
    for query in ["diff_version=1", "diff_tag=mid"] {
        let diffs = diffs(query).json()["Diffs"].take();
        let change = |at: usize| json!([diffs[at]["Fields"][0]["Old"], diffs[at]["Fields"][0]["New"]]);
        assert_eq!([change(0), change(2)], [json!(["2", "3"]), json!(["2", "1"])]);
        assert_eq!(diffs[1]["Type"], "None");
    }
    diffs("diff_version=9").assert_fails(404, "no version 9");
    diffs("diff_tag=none").assert_fails(404, "not found");
    diffs("diff_version=1&diff_tag=mid").assert_fails(400, "diff_tag");
}
