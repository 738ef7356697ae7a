//! Consul's HTTP API.

use orch_api::Discovery;
use orch_api::access::Settings;
use orch_model::service::CheckStatus::*;
use serde_json::{Value, json};

use crate::acl::bootstrap;
use crate::fixture::*;
use crate::services::{populate, report, report_services};

/// Starts another api service. The returned client's address is that of its Consul listener.
fn consul(fixture: &Fixture) -> Server {
    let listener = fixture.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let discovery = Discovery { consul: Some(listener.into()), dns: None };
    let mut server = fixture.serve_discovery(fixture.log.clone(), fixture.shared_key(), discovery);
    server.address = address;
    server
}

fn addresses(entries: Value) -> Value {
    column(&column(&entries, "Service"), "Address")
}

#[test]
fn the_catalog_lists_every_instance_and_health_tells_them_apart() {
    let (fixture, api) = start();
    let consul = consul(&fixture);
    populate(&fixture, &api, &[Passing, Warning, Pending]);
    let get = |path: &str| consul.get(&format!("/v1/{path}")).json();
    assert_eq!(get("catalog/services"), json!({"web": ["copy-1", "copy-2", "copy-3", "http"]}));
    assert_eq!((get("catalog/datacenters"), column(&get("catalog/nodes"), "Node")), (json!(["dc1"]), json!(["n1"])));
    assert_eq!(get("agent/self")["Config"]["Datacenter"], "dc1");
    let entries = get("catalog/service/WEB?tag=http&tag=copy-2");
    let shown =
        ["Node", "Address", "ServiceName", "ServiceAddress", "ServicePort"].map(|field| column(&entries, field));
    assert_eq!(json!(shown), json!([["n1"], ["127.0.0.1"], ["web"], ["127.0.0.2"], [20_000]]));
    assert_eq!(get("catalog/service/web?dc=dc2"), json!([]));

    assert_eq!(addresses(get("health/service/web?passing")), json!(["127.0.0.1"]));
    assert_eq!(addresses(get("health/service/web?filter=%22copy-3%22%20in%20Service.Tags")), json!(["127.0.0.3"]));
    assert_eq!(column(&get("health/service/web")[1]["Checks"], "Status"), json!(["passing", "warning"]));
    assert_eq!(column(&get("health/checks/web"), "Status"), json!(["passing", "warning", "critical"]));
    assert_eq!(column(&get("health/state/critical"), "ServiceTags"), json!([["http", "copy-3"]]));
    assert_eq!(get("health/state/any").as_array().unwrap().len(), 4);

    let before = consul.get("/v1/health/service/web");
    let index = before.header("x-consul-index").unwrap();
    let changed = consul.start_get(&format!("/v1/health/service/web?passing=1&index={index}&wait=600000ms"));
    report_services(&fixture, 3, [report(3, Passing)]);
    assert!(changed().contains("127.0.0.3"));

    consul.get("/v1/jobs").assert_fails(404, "Consul's catalog");
    consul.get("/v1/catalog/service/web?node-meta=a:b").assert_fails(400, "node-meta");
    consul
        .send("GET", "/v1/catalog/services", &[("Origin", "http://other.test")], b"")
        .assert_fails(403, "another site");
}

#[test]
fn keys_are_read_from_variables() {
    let (fixture, _) = start();
    let api = fixture.serve_with(fixture.log.clone(), fixture.shared_key());
    let consul = consul(&fixture);
    let set =
        |key: &str, value| api.put(&format!("/v1/var/consul/kv/{key}"), json!({"Items": {"value": value}})).json();
    let missing = consul.get("/v1/kv/app/a.conf");
    assert_eq!(missing.status, 404);
    let appears =
        consul.start_get(&format!("/v1/kv/app/a.conf?raw&index={}", missing.header("x-consul-index").unwrap()));
    for (key, value) in [("app/a.conf", "one"), ("app/db/user", "two"), ("app/db/empty", ""), ("other", "three")] {
        set(key, value);
    }
    api.put("/v1/var/app/private", json!({"Items": {"value": "no key"}})).json();
    assert!(appears().ends_with("\r\n\r\none"));
    assert_eq!(column(&consul.get("/v1/kv/app/a.conf").json(), "Value"), json!(["b25l"]));
    assert_eq!(column(&consul.get("/v1/kv/app/db?recurse").json(), "Value"), json!([null, "dHdv"]));
    assert_eq!(consul.get("/v1/kv/app/?keys&separator=/").json(), json!(["app/a.conf", "app/db/"]));
    assert_eq!(consul.get("/v1/kv/?keys").json(), json!(["app/a.conf", "app/db/empty", "app/db/user", "other"]));
    consul.put("/v1/kv/other", json!("new")).assert_fails(405, "orchctl var put");
}

#[test]
fn the_same_tokens_and_rules_apply() {
    let (fixture, open) = start();
    populate(&fixture, &open, &[Passing]);
    let api = fixture.serve_with(fixture.log.clone(), Settings { acl: true, ..fixture.shared_key() });
    let root = bootstrap(&api);
    for key in ["open", "closed"] {
        root.put(&format!("/v1/var/consul/kv/{key}"), json!({"Items": {"value": key}})).json();
    }
    let rules = "namespace \"default\" {\npolicy = \"read\"\nvariables {\n\
        path \"consul/kv/open\" { capabilities = [\"read\"] }\n}\n}";
    let reader = root.issue_token("reader", rules);
    let outsider = root.issue_token("outsider", r#"namespace "other" { policy = "read" }"#);

    let consul = consul(&fixture);
    let get = |token: &str, path: &str| consul.send("GET", &format!("/v1/{path}"), &[("X-Consul-Token", token)], b"");
    let of_services =
        ["catalog/services", "catalog/service/web", "health/service/web", "health/checks/web", "health/state/any"];
    for path in
        of_services.into_iter().chain(["catalog/nodes", "catalog/datacenters", "agent/self", "kv/open", "kv/?keys"])
    {
        get("", path).assert_fails(403, "no token");
    }
    for path in of_services {
        assert!(get(reader.secret(), path).text.contains("web"), "{path}");
        assert!(matches!(get(outsider.secret(), path).text.as_str(), "[]" | "{}"), "{path}");
    }
    get(reader.secret(), "catalog/nodes").assert_fails(403, "node:read");
    get(reader.secret(), "kv/closed").assert_fails(403, "variable's path");
    assert_eq!(column(&get(reader.secret(), "kv/?recurse").json(), "Key"), json!(["open"]));
    assert_eq!(get(reader.secret(), "kv/?keys").json(), json!(["open"]));
}
