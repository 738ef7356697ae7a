//! What is particular to the `raw_exec` driver.

use orch_tests::cluster::{Cluster, Job, Role};

use super::wait_until_blocked;

#[test]
fn a_node_does_not_offer_it_by_default() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let node = cluster.add(Role::Node, "n1", &[]);
    node.flags.retain(|flag| flag != "--enable-raw-exec");
    node.start();
    let cluster = cluster.ready();
    let api = cluster.api();
    assert!(api.node("n1")["Drivers"].get("raw_exec").is_none());
    api.run(&Job::batch("unisolated", "true"));
    wait_until_blocked(&api, "unisolated", "missing the raw_exec driver");
}
