//! The example of a proxy, a web service and a store, on the compose cluster.

use orch_harness::until;
use orch_tests::cluster::example;
use serde_json::Value;

use super::compose::Compose;

#[test]
fn the_shop_example_discovers_its_services_and_follows_its_variable() {
    let Some(cluster) = Compose::up() else { return };
    let client = cluster.client(orch_harness::TIMEOUT);
    let greet = |greeting: &str| {
        client.call_until_ok(
            0,
            "PUT",
            "var/nomad/jobs/shop/web",
            &format!(r#"{{"Items": {{"greeting": "{greeting}"}}}}"#),
        );
        let page = format!("{greeting}, we have 3 apples\n");
        until(&page, || (cluster.shell("node2", "timeout 10 wget -qO- http://node1:8080/ || :") == page).then_some(()));
    };
    cluster.orchctl(&["job", "run", "--detach", &example("shop.nomad.hcl")]).ok();
    greet("Welcome");
    greet("Good day");

    let allocs: Vec<Value> = client.get("job/shop/allocations");
    let restarted = allocs.iter().filter(|alloc| alloc["TaskStates"].to_string().contains("a template has changed"));
    let groups: Vec<_> = restarted.map(|alloc| &alloc["TaskGroup"]).collect();
    assert!(!groups.is_empty() && groups.iter().all(|group| *group == "web"), "{groups:?}");
    assert_eq!(allocs.len(), 4, "no alloc was replaced");
}
