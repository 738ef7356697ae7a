//! Compares tokens and policies with those of a Nomad that has ACLs enabled.

use orch_tests::cluster::{Cluster, Job, Nomad, Role, text};
use serde_json::{Value, json};

use super::both::Both;

const ROOT: &str = "11111111-1111-4111-8111-111111111111";

#[test]
fn orch_answers_about_tokens_as_nomad_does_but_for_what_the_manual_lists() {
    let cluster = Cluster::without_nats().with(Role::Dev, "n1", &["--acl"]);
    let nomad = Nomad::with_acls_beside(&cluster);
    cluster.api().wait_for("status/leader", |leader| leader != "");
    let mut both = Both::new(nomad.api(), cluster.api());

    both.assert_refused("No token", "GET", "jobs", Value::Null);
    both.put("acl/bootstrap", json!({"BootstrapSecret": ROOT}));
    both.assert_refused("A second bootstrap", "PUT", "acl/bootstrap", json!({}));
    both.act_as([ROOT, ROOT]);
    for scenario in [policies, tokens, narrow_capabilities] {
        scenario(&mut both);
    }
    both.assert_no_unlisted_differences();
}

fn policies(both: &mut Both) {
    let rules = "namespace \"default\" {\n  policy = \"read\"\n}\n";
    for name in ["read", "spare"] {
        both.put(&format!("acl/policy/{name}"), json!({"name": name, "description": "Readers", "rules": rules}));
    }
    both.get(&["acl/policies", "acl/policies?prefix=r", "acl/policy/read", "acl/policy/self"]);
    both.request("DELETE", "acl/policy/spare", Value::Null);
    both.assert_refused("A missing policy", "GET", "acl/policy/spare", Value::Null);
    both.assert_refused("An invalid policy", "PUT", "acl/policy/bad", json!({"Name": "bad", "Rules": "node {"}));
}

fn tokens(both: &mut Both) {
    let token = json!({"Name": "reader", "Type": "client", "Policies": ["read"], "ExpirationTTL": "90m"});
    both.put("acl/token", token);
    both.put("acl/token", json!({"name": "admin", "type": "management", "global": true}));
    both.bind_id("$token", "acl/tokens", "Name", "admin");
    both.get(&["acl/token/self", "acl/token/$token", "acl/tokens?prefix=$token"]);
    both.put("acl/token/$token", json!({"AccessorID": "$token", "Name": "boss", "Type": "management", "Global": true}));
    let local = json!({"AccessorID": "$token", "Type": "management", "Global": false});
    both.assert_refused("Making a global token local", "PUT", "acl/token/$token", local);
    both.assert_refused("A token of no type", "PUT", "acl/token", json!({"Name": "odd"}));
    both.request("DELETE", "acl/token/$token", Value::Null);
    both.assert_refused("A deleted token", "GET", "acl/token/$token", Value::Null);
}

/// Each capability allows its own request, and none of the requests after it in the list.
fn narrow_capabilities(both: &mut Both) {
    let job = |count| json!({"Job": *Job::batch("web", "true").count(count)});
    let requests = [
        ("register-job", "PUT", "jobs", job(2)),
        ("plan-job", "PUT", "job/web/plan", job(0)),
        ("evaluate-job", "PUT", "job/web/evaluate", json!({"JobID": "web"})),
        ("revert-job", "PUT", "job/web/revert", json!({"JobID": "web", "JobVersion": 0})),
        ("stable-job", "PUT", "job/web/stable", json!({"JobID": "web", "JobVersion": 0, "Stable": true})),
        ("tag-job-version", "PUT", "job/web/versions/first/tag", json!({"Version": 0})),
        ("deregister-job", "DELETE", "job/web", Value::Null),
        ("purge-job", "DELETE", "job/web?purge=true", Value::Null),
    ];
    both.put("jobs", job(0));
    let token = json!({"Type": "client", "Policies": ["read"]}).to_string();
    let tokens = both.apis().map(|api| api.call("PUT", "acl/token", &token).json());
    for (at, (capability, method, path, body)) in requests.iter().enumerate() {
        let rules = format!("namespace \"default\" {{\n  capabilities = [{capability:?}]\n}}\n");
        both.act_as([ROOT, ROOT]);
        both.put("acl/policy/read", json!({"Name": "read", "Rules": rules}));
        both.act_as(tokens.each_ref().map(|token| text(&token["SecretID"])));
        for (_, method, path, body) in &requests[at + 1..] {
            assert_eq!(both.statuses(method, path, body), [403, 403], "{method} {path} with {capability}");
        }
        assert_eq!(both.statuses(method, path, body), [200, 200], "{capability}");
    }
}
