//! What a key rotation does to each kind of secret, and who may export the keys.

use orch_model::secret::{KeySet, Secret};
use orch_model::{Event, FormatLevel, Subject};
use orch_rpc::lookup::{Lookup, RegistryPassword};
use serde_json::{Value, json};

use crate::acl::{bootstrap, serve_with_acls};
use crate::fixture::*;
use crate::secrets::{PASSWORD, private_image_request};

const ROTATE: &str = "/v1/orch/keyring/rotate";

/// Starts a service on a log at format level 2.
pub fn start_at_format_level_two() -> (Fixture, Server) {
    let (fixture, api) = start();
    fixture.append(Subject::Intent, vec![Event::FormatRaised { level: FormatLevel::TWO }]);
    (fixture, api)
}

fn active_key(api: &Server) -> String {
    api.get("/v1/orch/keyring").json()[0]["KeyID"].as_str().unwrap().to_owned()
}

fn remove(api: &Server, key: &str) -> Reply {
    api.delete(&format!("/v1/orch/keyring/key/{key}"))
}

fn set(api: &Server, path: &str, value: &str) -> Value {
    api.put(&format!("/v1/var/{path}"), json!({"Items": {"value": value}})).json()
}

#[test]
fn every_live_secret_survives_the_removal_of_its_key_and_reads_the_same() {
    let (fixture, api) = start_at_format_level_two();
    fixture.add_node();
    let mut submission = private_image_request("web");
    submission["Submission"] = json!({"Source": "the source", "Format": "hcl2"});
    api.put("/v1/jobs", submission.clone()).json();
    fixture.place([api.placement("web", 1)]);
    let overwritten = set(&api, "a", "old")["ModifyIndex"].clone();
    set(&api, "a", "new");
    let shown = || ["/v1/job/web", "/v1/var/a", "/v1/job/web/submission?version=0"].map(|path| api.get(path).json());
    let before = shown();
    let watched = api.get("/v1/var/a").index();
    let past = || api.get(&format!("/v1/var/a?at={overwritten}"));

    // A rotation seals the password again, but the stored job keeps its first ciphertext. The second round checks a
    // rotation that starts from that state.
    for _ in 0..2 {
        let old = active_key(&api);
        remove(&api, &old).assert_fails(409, "is the active one");
        api.put(ROTATE, json!({})).json();
        assert_eq!(column(&api.get("/v1/orch/keyring").json(), "Secrets"), json!([3, 0]));
        remove(&api, &old).json();
        assert_eq!((shown(), api.get("/v1/var/a").index()), (before.clone(), watched));
        past().assert_fails(410, "was removed from the keyring");
    }
    let lookup = Lookup { alloc: alloc(1), question: RegistryPassword { task: "t".into() } };
    assert_eq!(fixture.runtime.block_on(lookup.send(&fixture.bus, NODE)), Ok(Secret::new(PASSWORD)));
    for again in [submission, json!({"Job": before[0]})] {
        assert_eq!(api.put("/v1/jobs", again).json()["JobModifyIndex"], before[0]["JobModifyIndex"]);
    }
    remove(&api, "0123456789abcdef").assert_fails(404, "has no key");
    remove(&api, "the-old-one").assert_fails(400, "16 hexadecimal digits");
}

#[test]
fn a_rotation_is_refused_by_name_until_the_log_is_raised() {
    let (_fixture, api) = start();
    set(&api, "a", "value");
    api.put(ROTATE, json!({})).assert_fails(409, "needs format level 2");
}

#[test]
fn a_key_that_another_service_has_is_not_given_up() {
    let (fixture, api) = start_at_format_level_two();
    set(&api, "a", "value");
    let keyless = fixture.serve(fixture.log.clone());
    keyless.get("/v1/var/a").assert_fails(503, "lacks the log's key");
    keyless.put(&format!("{ROTATE}?force=true"), json!({})).assert_fails(409, "is not lost");
}

#[test]
fn only_a_management_token_gets_the_keys() {
    let (fixture, _) = start_at_format_level_two();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let rules = r#"
        namespace "*" {
          policy = "write"
          variables {
            path "*" { capabilities = ["read", "write", "list", "destroy"] }
          }
        }
        operator { policy = "write" }
        agent { policy = "write" }
        node { policy = "write" }"#;
    let powerful = root.issue_token("mighty", rules);
    powerful.put("/v1/var/a", json!({"Items": {"a": "b"}})).json();
    for path in ["/v1/orch/keyring/export", "/v1/orch/keyring/export?stale"] {
        assert_eq!((api.get(path).status, powerful.get(path).status), (403, 403));
    }
    assert_eq!(powerful.put(ROTATE, json!({})).status, 403);
    let keys = KeySet::from_file(root.get("/v1/orch/keyring/export").json()["KeyFile"].as_str().unwrap()).unwrap();
    assert_eq!(json!(keys.ids()), column(&root.get("/v1/orch/keyring").json(), "KeyID"));
}
