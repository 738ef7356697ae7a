//! Pulls from the test's own registry.

use orch_harness::until;
use serde_json::json;

use super::engine::Engine;
use super::proxy::Proxy;
use super::{cluster, output, wait_for_event};

#[test]
fn a_pull_needs_the_right_password() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    engine.registry.require_password();
    let job = |id, password| {
        let auth = json!([{"username": "reader", "password": password}]);
        engine.batch(id, "echo pulled", json!({"image": engine.registry.image("served"), "auth": auth}))
    };
    api.run(&job("wrong", "guess"));
    api.wait_for_allocs("wrong", "failed", 1);
    wait_for_event(&api, "wrong", "who are you");

    api.run(&job("right", "sesame"));
    let alloc = api.wait_for_allocs("right", "complete", 1).remove(0);
    assert_eq!(output(&cluster, &alloc), "pulled\n");
    wait_for_event(&api, "right", "Downloading image");
    assert!(!json!([api.get("job/right"), api.events("job=right")]).to_string().contains("sesame"));
}

#[test]
fn a_pull_that_is_denied_or_finds_no_image_follows_the_restart_policy() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    for (id, image) in [("missing", "none"), ("denied", "served")] {
        if id == "denied" {
            engine.registry.require_password();
        }
        api.run(&engine.batch(id, "true", json!({"image": engine.registry.image(image)})).quick_restarts());
        api.wait_for(&format!("job/{id}/allocations"), |allocs| {
            allocs[0]["TaskStates"]["task"]["Restarts"].as_u64() > Some(1)
        });
    }
}

#[test]
fn hanging_pulls_block_nothing_and_end_with_their_timeout_or_their_job() {
    // More pulls than the node has threads for starting containers.
    const PULLS: usize = 10;
    let Some(engine) = Engine::new() else { return };
    let proxy = Proxy::start();
    let cluster = cluster(&[&proxy.flag()]);
    let api = cluster.api();
    let image = engine.registry.image("hanging");
    api.run(&engine.service("stuck", "true", json!({"image": image, "image_pull_timeout": "1h"})).count(PULLS));
    until("every pull to hang", || (engine.registry.hanging() == PULLS).then_some(()));
    wait_for_event(&api, "stuck", "Downloading image");

    api.run(&engine.batch("quick", "true", json!({})));
    api.run(&engine.batch("impatient", "true", json!({"image": image, "image_pull_timeout": "1s"})));
    api.wait_for_allocs("quick", "complete", 1);
    wait_for_event(&api, "impatient", "image_pull_timeout");
    api.wait_for_allocs("stuck", "pending", PULLS);
    assert!(proxy.open_connections() >= PULLS);

    api.purge("stuck");
    api.wait_for_allocs("stuck", "complete", PULLS);
    // The node cancels a pull by closing its connection. The engine may stay connected to the registry for a while, so
    // only the node's connections are checked.
    until("the node to hang up", || (proxy.open_connections() == 0).then_some(()));
}
