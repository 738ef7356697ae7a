//! `job plan` gives a complete result for a job of any size, and delays no other request meanwhile.

use orch_harness::Process;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, orchd};
use serde_json::{Value, json};

fn plan(api: &Api, id: &str, count: usize) -> Value {
    api.put(&format!("job/{id}/plan"), &json!({"Job": *Job::service(id, FOREVER).count(count)}))
}

#[test]
fn a_large_plan_is_complete_and_delays_neither_a_small_plan_nor_a_submit() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    // The node has capacity for 600,000 of the fixture's tasks.
    let node = ["simulate-nodes", "--count=1", "--cpu-mhz=6000000", "--memory-mb=100000000", "--nats"];
    let _node = Process::spawn(orchd().args(node).arg(cluster.nats().url()));
    let api = cluster.api();
    api.wait_for("nodes", |nodes| nodes[0]["Status"] == "ready");

    std::thread::scope(|scope| {
        let large = scope.spawn(|| plan(&api, "large", 1_000_000));
        // Each of these takes a thousandth of the large plan's time, so all of them finish first.
        for _ in 0..5 {
            assert_eq!(plan(&api, "small", 1)["Annotations"]["DesiredTGUpdates"]["group"]["Place"], 1);
            api.run(&Job::service("idle", FOREVER).count(0));
        }
        assert!(!large.is_finished());
        let large = large.join().unwrap();
        assert_eq!(large["Annotations"]["DesiredTGUpdates"]["group"]["Place"], 1_000_000);
        assert_eq!(large["FailedTGAllocs"]["group"]["CoalescedFailures"], 400_000 - 1);
    });
}
