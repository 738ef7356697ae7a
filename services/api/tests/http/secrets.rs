//! The log's key, and how a registry password gets from a job to a node. No image is pulled.

use std::path::Path;

use orch_api::access::Settings;
use orch_model::alloc::Outcome;
use orch_model::secret::Secret;
use orch_model::{Event, JobKey, NodeId, Subject};
use orch_rpc::lookup::{Lookup, LookupError, RegistryPassword};
use serde_json::{Value, json};

use crate::fixture::*;

pub const PASSWORD: &str = "correct horse";

/// Returns a request to register a job whose image needs a registry password.
pub fn private_image_request(id: &str) -> Value {
    let mut job = job(id);
    let config = json!({"image": "127.0.0.1:1/app", "auth": [{"username": "u", "password": PASSWORD}]});
    job["TaskGroups"][0]["Tasks"][0] = json!({"Name": "t", "Driver": "docker", "Config": config});
    json!({"Job": job})
}

fn with_key(fixture: &Fixture, file: &Path) -> Server {
    fixture.serve_with(fixture.log.clone(), Settings { key_file: Some(file.into()), ..Settings::default() })
}

#[test]
fn a_password_is_sealed_and_its_job_can_be_submitted_again() {
    let (fixture, api) = start();
    let first = api.put("/v1/jobs", private_image_request("web")).json();
    let mut read = api.get("/v1/job/web").json();
    let records: Vec<u8> = fixture.log.entries().unwrap().iter().flat_map(|entry| entry.record.encode()).collect();
    let everywhere = format!("{read}{}{}", api.get("/v1/orch/events").text, String::from_utf8_lossy(&records));
    assert!(everywhere.contains("sealed:1:") && !everywhere.contains(PASSWORD));

    for again in [private_image_request("web"), json!({"Job": read})] {
        assert_eq!(api.put("/v1/jobs", again).json()["JobModifyIndex"], first["JobModifyIndex"]);
    }
    read["TaskGroups"][0]["Tasks"][0]["Config"]["image"] = "127.0.0.1:2/app".into();
    api.put("/v1/jobs", json!({"Job": read})).assert_fails(400, "sealed for another use");
}

#[test]
fn of_two_racing_keys_one_is_the_logs_and_only_secrets_need_it() {
    let (fixture, _) = start();
    let dir = tempfile::tempdir().unwrap();
    let files = ["a", "b"].map(|name| dir.path().join(name));
    let apis = files.each_ref().map(|file| with_key(&fixture, file));
    apis[0].register("plain");
    assert!(!files[0].exists());

    let responses = std::thread::scope(|threads| {
        apis.each_ref()
            .map(|api| threads.spawn(|| api.put("/v1/jobs", private_image_request("web"))))
            .map(|thread| thread.join().unwrap())
    });
    let (winner, loser) = if responses[0].status == 200 { (0, 1) } else { (1, 0) };
    responses[winner].json();
    responses[loser].assert_fails(503, "lacks the log's key");
    apis[loser].register("other");
    apis[loser].get("/v1/job/web").json();

    std::fs::copy(&files[winner], &files[loser]).unwrap();
    apis[loser].put("/v1/jobs", private_image_request("db")).json();
    let entries = fixture.log.entries().unwrap();
    assert_eq!(entries.iter().flat_map(|entry| entry.events()).filter(|event| event.kind() == "KeyAdopted").count(), 1);
}

#[test]
fn a_node_gets_a_password_only_for_its_own_live_alloc() {
    let (fixture, api) = start();
    fixture.add_node();
    api.put("/v1/jobs", private_image_request("web")).json();
    api.register("plain");
    fixture.place([api.placement("web", 1), api.placement("plain", 2)]);
    let ask = |node, number| {
        let lookup = Lookup { alloc: alloc(number), question: RegistryPassword { task: "t".into() } };
        fixture.runtime.block_on(lookup.send(&fixture.bus, node))
    };
    assert_eq!(ask(NODE, 1), Ok(Secret::new(PASSWORD)));
    assert_eq!(ask(NODE, 2), Err(LookupError::NotEntitled));
    assert_eq!(ask(NodeId::from_u128(9), 1), Err(LookupError::NotLive));

    let job = JobKey::in_default_namespace("web");
    let tasks = [].into();
    fixture.append(
        Subject::Report(NODE),
        vec![Event::AllocEnded { alloc: alloc(1), job, outcome: Outcome::Failed, tasks }],
    );
    assert_eq!(ask(NODE, 1), Err(LookupError::NotLive));
}
