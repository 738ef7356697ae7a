//! Tokens and policies.

use std::io::Read;
use std::sync::Arc;

use orch_api::access::{Need, Settings};
use orch_api::routes::table;
use orch_harness::until;
use orch_model::eval::{Evaluation, Trigger};
use orch_model::job::JobVersion;
use orch_model::{EvalId, Event, Incarnation, JobKey, Subject};
use serde_json::{Value, json};

use crate::fixture::*;

/// A client that sends a token. It also sends a false `X-Orch-User`, which the token's name must override.
pub struct User<'a> {
    api: &'a Server,
    token: Value,
}

impl<'a> User<'a> {
    pub fn secret(&self) -> &str {
        self.token["SecretID"].as_str().unwrap()
    }

    fn own_path(&self) -> String {
        format!("/v1/acl/token/{}", self.token["AccessorID"].as_str().unwrap())
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        self.api.send(method, path, &[("X-Nomad-Token", self.secret()), ("X-Orch-User", "liar")], body.as_bytes())
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, &body.to_string())
    }

    pub fn set_policy(&self, policy: &str, rules: &str) {
        self.put(&format!("/v1/acl/policy/{policy}"), json!({"Rules": rules})).json();
    }

    /// Creates a policy with these rules, and a token of the same name that has it.
    pub fn issue_token(&self, name: &str, rules: &str) -> User<'a> {
        self.set_policy(name, rules);
        let token = self.put("/v1/acl/token", json!({"Name": name, "Type": "client", "Policies": [name]})).json();
        User { api: self.api, token }
    }
}

pub fn serve_with_acls(fixture: &Fixture) -> Server {
    fixture.serve_with(fixture.log.clone(), Settings { acl: true, ..Settings::default() })
}

/// Bootstraps ACLs, and returns a client with the management token.
pub fn bootstrap(api: &Server) -> User<'_> {
    User { api, token: api.put("/v1/acl/bootstrap", json!({})).json() }
}

const READER: &str = r#"namespace "default" { policy = "read" }"#;

#[test]
fn every_route_is_closed_to_a_missing_and_to_a_weak_token() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let weak = root.issue_token("weak", r#"namespace "*" { capabilities = ["csi-read-volume"] }"#);
    let events = fixture.event_count();

    let mut public = Vec::new();
    for route in table() {
        if route.need == Need::Public {
            public.push(route.path);
            continue;
        }
        let path = route.path.replace("{id}", &NODE.to_string()).replace("{tag}", "t");
        for (method, query) in
            route.verb.methods().iter().flat_map(|method| [(method.as_str(), ""), (method.as_str(), "?namespace=*")])
        {
            let url = format!("{path}{query}");
            api.send(method, &url, &[], b"").assert_fails(403, "no token");
            api.send(method, &url, &[("X-Nomad-Token", "wrong")], b"").assert_fails(403, "not found");
            match route.path {
                "/v1/acl/token/self" => assert_eq!(weak.get(&url).json(), weak.token),
                "/v1/acl/policies" => assert_eq!(column(&weak.get(&url).json(), "Name"), json!(["weak"])),
                _ => weak.send(method, &url, "").assert_fails(403, "Permission denied"),
            }
        }
    }
    assert_eq!(
        public,
        ["/v1/acl/bootstrap", "/v1/status/leader", "/v1/regions", "/v1/agent/health", "/v1/metrics", "/metrics"]
    );
    assert_eq!(fixture.event_count(), events);
}

#[test]
fn namespaces_and_pools_show_only_to_those_with_a_rule_for_them() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    for path in ["namespace/web", "namespace/pay", "node/pool/gpu", "node/pool/vault"] {
        root.put(&format!("/v1/{path}"), json!({})).json();
    }
    let rules = r#"namespace "web" { policy = "write" }
        node_pool "gpu*" { capabilities = ["read", "write"] }"#;
    let user = root.issue_token("web", rules);
    assert_eq!(column(&user.get("/v1/namespaces").json(), "Name"), json!(["web"]));
    assert_eq!(column(&user.get("/v1/node/pools").json(), "Name"), json!(["gpu"]));
    for path in ["namespace/pay", "namespace/none", "node/pool/vault", "node/pool/vault/jobs?namespace=web"] {
        user.get(&format!("/v1/{path}")).assert_fails(403, "Permission denied");
    }
    let events = user.get("/v1/orch/events?namespace=*&type=NamespaceSet,NodePoolSet").text;
    assert!(events.contains("gpu") && !events.contains("vault") && !events.contains("pay"), "{events}");

    user.put("/v1/node/pools", json!({"Name": "gpu-2"})).json();
    user.put("/v1/node/pools", json!({"Name": "vault"})).assert_fails(403, "write on the node pool");
    user.send("DELETE", "/v1/node/pool/gpu", "").assert_fails(403, "delete on the node pool");
    user.send("DELETE", "/v1/namespace/web", "").assert_fails(403, "management");
    user.put("/v1/jobs?namespace=web", json!({"Job": job("a")})).json();
    user.put("/v1/jobs?namespace=pay", json!({"Job": job("a")})).assert_fails(403, "Permission denied");
}

#[test]
fn a_log_is_bootstrapped_once_and_then_every_service_asks_for_tokens() {
    let (fixture, open) = start();
    open.put("/v1/acl/bootstrap", json!({})).assert_fails(400, "ACL support disabled");
    open.get("/v1/jobs").json();
    let api = serve_with_acls(&fixture);
    api.get("/v1/jobs").assert_fails(403, "no token");

    let root = bootstrap(&api);
    api.put("/v1/acl/bootstrap", json!({})).assert_fails(400, "already done");
    for without_acl_flag in [&open, &fixture.serve(fixture.log.clone())] {
        without_acl_flag.put("/v1/jobs", json!({"Job": job("web")})).assert_fails(403, "no token");
        without_acl_flag.get("/v1/jobs?stale").assert_fails(403, "no token");
        without_acl_flag
            .send("GET", "/v1/jobs", &[("Authorization", &format!("Bearer {}", root.secret()))], b"")
            .json();
    }

    let reset = serde_json::from_value(root.token["CreateIndex"].clone()).unwrap();
    let rescue = fixture.serve_with(fixture.log.clone(), Settings { reset, ..Settings::default() });
    until("the view", || rescue.replica.read().cluster.access().bootstrapped());
    bootstrap(&rescue).get("/v1/acl/tokens").json();
    rescue.put("/v1/acl/bootstrap", json!({})).assert_fails(400, "already done");
}

#[test]
fn events_name_the_token_as_their_actor_and_never_contain_its_secret() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let deployer = root.issue_token("deployer", r#"namespace "default" { policy = "write" }"#);
    deployer.put("/v1/jobs", json!({"Job": job("web")})).json();
    let entries = fixture.log.entries().unwrap();
    assert_eq!(entries.last().unwrap().record.actor.to_string(), "user:deployer");

    let shown = ["/v1/acl/tokens", &deployer.own_path(), "/v1/orch/events"].map(|path| root.get(path).text).concat();
    let everywhere = format!("{entries:?}{shown}");
    assert!(
        shown.contains("TokenSet") && !everywhere.contains(deployer.secret()) && !everywhere.contains(root.secret())
    );
    let seen = deployer.get("/v1/orch/events").text;
    assert!(seen.contains("JobRegistered") && !seen.contains("TokenSet") && !seen.contains("PolicySet"), "{seen}");

    let mounting = json!({"v": {"Name": "v", "Type": "host", "Source": "data"}});
    let mut with_volume = job("db");
    with_volume["TaskGroups"][0]["Volumes"] = mounting;
    deployer.put("/v1/jobs", json!({"Job": with_volume})).assert_fails(403, "host_volume");
}

#[test]
fn tokens_are_updated_expired_and_deleted_and_the_anonymous_policy_is_the_fallback() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let user = root.issue_token("reader", READER);
    user.get("/v1/jobs").json();
    root.put(&user.own_path(), json!({"Name": "nobody", "Type": "client", "Policies": ["none"]})).json();
    user.get("/v1/jobs").assert_fails(403, "list-jobs");
    assert_eq!(user.get(&user.own_path()).json()["CreateIndex"], user.token["CreateIndex"]);

    root.set_policy("anonymous", READER);
    api.get("/v1/jobs").json();
    api.get("/v1/nodes").assert_fails(403, "node:read");
    root.send("DELETE", &user.own_path(), "").json();
    user.get("/v1/jobs").assert_fails(403, "not found");

    let short_lived = User {
        api: &api,
        token: root.put("/v1/acl/token", json!({"Type": "management", "ExpirationTTL": "1ms"})).json(),
    };
    until("it to expire", || short_lived.get("/v1/jobs").text.contains("expired").then_some(()));
    root.put("/v1/acl/token", json!({"Type": "client"})).assert_fails(400, "Policies");
    root.put("/v1/acl/policy/bad", json!({"Rules": "nodes {}"})).assert_fails(400, "\"nodes\"");
}

#[test]
fn access_to_an_object_depends_on_its_own_namespace_now_and_in_the_past() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    fixture.add_node();
    root.put("/v1/jobs", json!({"Job": job("web")})).json();
    let placement = api.placement("web", 1);
    let web = Arc::clone(&api.replica.read().cluster.job(&placement.job).unwrap().latest.definition);
    let job = JobKey::new("other", "hidden").unwrap();
    let incarnation = Incarnation::from_u128(2);
    let eval = EvalId::from_u128(2);
    let definition = Arc::new(JobVersion { job: job.clone(), incarnation, ..JobVersion::clone(&web) });
    let opened =
        Event::EvalCreated(Evaluation { eval, job: job.clone(), incarnation, trigger: Trigger::JobRegistered });
    fixture.append(Subject::Intent, vec![Event::JobRegistered { definition, created: None }, opened]);
    fixture.place([orch_model::alloc::Placement { job, incarnation, eval, ..api.placement("web", 2) }, placement]);

    let user = root.issue_token("user", "namespace \"default\" { policy = \"write\" }\nnode { policy = \"read\" }");
    let then = user.token["CreateIndex"].clone();
    let own = alloc(1);
    let foreign = alloc(2);
    for at in [String::new(), format!("&at={then}")] {
        user.get(&format!("/v1/allocation/{own}?{at}")).json();
        for path in
            [format!("allocation/{foreign}?"), format!("evaluation/{eval}?"), "job/hidden?namespace=other".into()]
        {
            root.get(&format!("/v1/{path}{at}")).json();
            user.get(&format!("/v1/{path}{at}")).assert_fails(403, "read-job");
        }
        for list in
            ["jobs", "allocations", "evaluations", &format!("node/{NODE}/allocations"), &format!("orch/why/{NODE}")]
        {
            let path = format!("/v1/{list}?namespace=*{at}");
            let all = root.get(&path).text;
            let some = user.get(&path).text;
            assert!(all.contains("hidden") && some.contains("web") && !some.contains("hidden"), "{path}: {some}");
        }
    }
    user.put(&format!("/v1/allocation/{foreign}/stop"), json!({})).assert_fails(403, "alloc-lifecycle");
    user.get(&format!("/v1/client/fs/logs/{foreign}?task=t&type=stdout")).assert_fails(403, "read-logs");
    for namespace in ["*", "other"] {
        user.get(&format!("/v1/orch/why/{foreign}?namespace={namespace}")).assert_fails(404, "matches");
        assert!(!user.get(&format!("/v1/orch/events?namespace={namespace}")).text.contains("hidden"));
    }

    root.set_policy("user", r#"namespace "other" { policy = "read" }"#);
    user.get(&format!("/v1/allocation/{own}?at={then}")).assert_fails(403, "read-job");
    user.get(&format!("/v1/allocation/{foreign}?at={then}")).json();
}

#[test]
fn streams_and_blocked_queries_end_with_their_token() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let user = root.issue_token("reader", READER);
    let streams = ["/v1/orch/events?follow", "/v1/event/stream"];
    let streams = streams.map(|path| api.open("GET", path, &[("X-Nomad-Token", user.secret())], b""));
    let blocked = format!("/v1/jobs?index={}", user.token["CreateIndex"]);
    std::thread::scope(|threads| {
        let blocked = threads.spawn(|| user.get(&blocked));
        root.send("DELETE", &user.own_path(), "").json();
        root.put("/v1/jobs", json!({"Job": job("later")})).json();
        blocked.join().unwrap().assert_fails(403, "not found");
    });
    for stream in streams {
        assert_eq!(stream.status(), 200);
        let mut seen = Vec::new();
        let error = stream.into_body().into_reader().read_to_end(&mut seen).unwrap_err();
        assert!(!String::from_utf8_lossy(&seen).contains("later") && !error.to_string().contains("timeout"), "{error}");
    }
}

#[test]
fn a_search_finds_only_what_its_token_may_see() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    fixture.add_node();
    for number in 0..21 {
        root.put("/v1/jobs", json!({"Job": job(&format!("n1-{number:02}"))})).json();
    }
    fixture.place([api.placement("n1-07", 0xabcd_0000)]);
    let reader = root.issue_token("reader", READER);
    let watcher = root.issue_token("watcher", r#"node { policy = "read" }"#);
    let counts = |user: &User<'_>, route: &str, text: &str| {
        let found = user.put(route, json!({"Text": text, "Context": "all"})).json();
        ["jobs", "allocs", "nodes"].map(|kind| found["Matches"][kind].as_array().map_or(0, Vec::len))
    };
    for (user, by_id, by_name) in
        [(&root, [0, 1, 1], [21, 1, 1]), (&reader, [0, 1, 0], [21, 1, 0]), (&watcher, [0, 0, 1], [0, 0, 1])]
    {
        assert_eq!((counts(user, "/v1/search", "abc"), counts(user, "/v1/search/fuzzy", "N1")), (by_id, by_name));
    }
    let found = reader.put("/v1/search", json!({"Prefix": "n1", "Context": "jobs"})).json();
    assert_eq!(json!([found["Matches"]["jobs"][19], found["Truncations"]]), json!(["n1-19", {"jobs": true}]));
    reader.put("/v1/search", json!({"Context": "cats"})).assert_fails(400, "Context");
    reader.put("/v1/search/fuzzy", json!({"Text": "n", "Context": "all"})).assert_fails(400, "2 characters");
}

#[test]
fn a_namespace_in_the_body_needs_its_own_rights() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    root.put("/v1/namespace/pay", json!({})).json();
    root.put("/v1/jobs?namespace=pay", json!({"Job": job("web")})).json();
    let user = root.issue_token("user", r#"namespace "default" { policy = "write" }"#);
    let body = json!({"Namespace": "pay", "JobVersion": 7, "Stable": true, "Target": {"Group": "g"}});
    for job in ["web", "none"] {
        for route in ["evaluate", "revert", "stable", "scale", "dispatch", "versions/golden/tag"] {
            user.put(&format!("/v1/job/{job}/{route}"), body.clone()).assert_fails(403, "Permission denied");
        }
    }
}
