//! What changed between two moments, and `why` for variables and tokens.

use serde_json::{Value, json};

use crate::acl::{User, bootstrap, serve_with_acls};
use crate::audit::start_at_level_two;
use crate::fixture::*;

fn head(user: &User<'_>) -> u64 {
    user.get("/v1/orch/head").json()["Index"].as_u64().unwrap()
}

/// Each change as `TYPE KIND NAME by ACTORS`.
fn changes(diff: &Value) -> Vec<String> {
    let describe = |change: &Value| {
        let [kind, what, name] = ["Type", "Kind", "Name"].map(|field| change[field].as_str().unwrap());
        format!("{kind} {what} {name} by {}", change["By"])
    };
    diff["Changes"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn a_diff_has_the_fields_and_authors_of_what_the_caller_may_see_and_no_secret() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let rules = r#"namespace "default" {
        policy = "write"
        variables { path "db/*" { capabilities = ["write", "read", "list"] } }
    }"#;
    let deployer = root.issue_token("deployer", rules);
    let reader = root.issue_token("reader", r#"namespace "default" { capabilities = ["read-job"] }"#);
    for id in ["web", "old", "same"] {
        root.put("/v1/jobs", json!({"Job": job(id)})).json();
    }
    let from = head(&root);

    let mut web = job("web");
    web["Priority"] = json!(70);
    deployer.put("/v1/jobs", json!({"Job": web})).json();
    deployer.send("DELETE", "/v1/job/old?purge=true", "").json();
    deployer.put("/v1/var/db/login", json!({"Items": {"password": "sesame"}})).json();
    let middle = head(&root);
    root.set_policy("reader", r#"namespace "default" { policy = "read" }"#);
    fixture.add_node();

    let diff = root.get(&format!("/v1/orch/diff?from={from}"));
    let found = changes(&diff.json());
    let of_jobs = [r#"Deleted job old by ["user:deployer"]"#, r#"Edited job web by ["user:deployer"]"#];
    assert_eq!(found[..2], of_jobs);
    assert!(found[2].starts_with("Added node n1") && found[4].starts_with("Edited policy reader"), "{found:?}");
    assert_eq!((found[3].as_str(), found.len()), (r#"Added variable db/login by ["user:deployer"]"#, 5));
    let priority = &diff.json()["Changes"][1]["Job"]["Fields"][0];
    assert_eq!([&priority["Name"], &priority["Old"], &priority["New"]], ["Priority", "50", "70"]);
    assert!(!diff.text.contains("sesame") && !diff.text.contains("password"));

    root.set_policy("reader", r#"namespace "default" { capabilities = ["read-job"] }"#);
    assert_eq!(changes(&reader.get(&format!("/v1/orch/diff?from={from}")).json()), of_jobs);
    assert_eq!(changes(&root.get(&format!("/v1/orch/diff?from={from}&to={middle}")).json()).len(), 3);
    assert_eq!(changes(&root.get(&format!("/v1/orch/diff?from={middle}&to={middle}")).json()).len(), 0);
    root.get(&format!("/v1/orch/diff?from={middle}&to={from}")).assert_fails(400, "no earlier");
    root.get("/v1/orch/diff?from=9999").assert_fails(400, "future");
    root.get("/v1/orch/diff").assert_fails(400, "from");
}

#[test]
fn why_explains_a_variable_and_a_token_to_those_who_may_see_them() {
    let (_fixture, api) = start_at_level_two();
    let root = bootstrap(&api);
    let rules = r#"namespace "default" { variables { path "web" { capabilities = ["write", "read", "destroy"] } } }"#;
    let owner = root.issue_token("owner", rules);
    let reader = root.issue_token("reader", r#"namespace "default" { capabilities = ["read-job"] }"#);
    owner.put("/v1/var/web", json!({"Items": {"password": "sesame"}})).json();
    let summary = |user: &User<'_>, id: &str| user.get(&format!("/v1/orch/why/{id}")).json()["Summary"].to_string();
    assert!(summary(&owner, "web").contains("The variable web is set: user:owner last set it"));
    reader.get("/v1/orch/why/web").assert_fails(404, "matches");
    reader.get("/v1/orch/why/owner").assert_fails(404, "matches");

    owner.get("/v1/var/web").json();
    let kinds = |user: &User<'_>, id: &str| column(&user.get(&format!("/v1/orch/why/{id}")).json()["Lines"], "Type");
    assert_eq!(kinds(&owner, "web"), json!(["VariableSet"]));
    assert_eq!(kinds(&root, "web"), json!(["VariableSet", "Audited"]));
    assert_eq!(kinds(&root, "owner"), json!(["TokenSet", "VariableSet", "Audited"]));

    owner.send("DELETE", "/v1/var/web", "");
    root.put("/v1/jobs", json!({"Job": job("web")})).json();
    assert!(summary(&root, "web").contains("The job web"), "a job comes before a variable of its name");
    assert!(summary(&root, "web?kind=variable").contains("is deleted: user:owner deleted it"));

    let token = root.get("/v1/orch/why/owner").json();
    assert_eq!([&token["Kind"], &token["Status"]], ["token", "valid"]);
    let accessor = token["ID"].as_str().unwrap();
    root.send("DELETE", &format!("/v1/acl/token/{accessor}"), "");
    assert!(summary(&root, &accessor[..8]).contains("(owner) is revoked"));
}
