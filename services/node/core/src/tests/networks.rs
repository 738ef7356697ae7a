//! An alloc's network: set up before its tasks start, removed before it ends, and never removed under a running
//! process.

use std::sync::Arc;

use orch_model::job::{AddressMode, NetworkMode, Service};
use orch_model::task::TaskWait;
use orch_state::orders::Orders;

use super::*;
use crate::testing::ALLOC_ADDRESS;

fn bridged_job() -> JobVersion {
    let mut job = service(vec![task("web")]);
    let group = &mut job.spec.groups[0];
    group.network.mode = NetworkMode::Bridge;
    group.services = vec![Service { port: Some("80".into()), address_mode: AddressMode::Alloc, ..Service::default() }];
    job
}

#[test]
fn an_alloc_ends_and_frees_its_ports_only_once_its_network_is_gone() {
    let mut bench = Bench::new();
    let alloc = bench.place_with_ports(&bridged_job(), &[8080]);
    assert_eq!(bench.starts[0].alloc_address(), Some(ALLOC_ADDRESS));
    bench.networks_fail = true;
    bench.stop(alloc, STOP);
    bench.exit("web", 0);
    bench.place_with_ports(&JobVersion { version: Version(1), ..service(vec![task("next")]) }, &[8080]);
    bench.advance_time(secs(60));
    assert_eq!((bench.outcome(alloc), bench.started_tasks()), (None, vec!["web"]));

    bench.networks_fail = false;
    bench.advance_time(secs(2));
    assert_eq!((bench.outcome(alloc), bench.started_tasks()), (Some(Outcome::Stopped), vec!["web", "next"]));
    assert!(bench.networks.is_empty());
}

#[test]
fn a_network_that_cannot_be_made_fails_its_alloc_and_leaves_nothing() {
    let mut bench = Bench::new();
    bench.networks_fail = true;
    let alloc = bench.place(&bridged_job());
    bench.advance_time(secs(1));
    let state = &bench.task_report(alloc, "web").state;
    assert!(matches!(state, TaskState::Pending { waits_for: TaskWait::Network, until: Some(_) }), "{state:?}");
    bench.advance_time(secs(20));
    bench.networks_fail = false;
    bench.advance_time(secs(2));
    assert_eq!((bench.outcome(alloc), bench.starts.len(), bench.networks.len()), (Some(Outcome::Failed), 0, 0));
}

#[test]
fn a_restarted_agent_keeps_the_tasks_and_the_address_even_if_the_network_hook_fails() {
    let mut bench = Bench::new();
    let alloc = bench.place(&bridged_job());
    let registered = Arc::clone(&bench.listed_allocs[&alloc].assignment.services);
    assert_eq!((registered[0].address.as_str(), registered[0].port), ("172.26.64.2", Some(80)));
    bench.networks_fail = true;
    bench.restart_agent(Orders::default());
    bench.connect_and_sync();
    bench.advance_time(secs(60));
    assert_eq!(
        (bench.outcome(alloc), bench.stops.len(), &bench.listed_allocs[&alloc].assignment.services),
        (None, 0, &registered)
    );
}

#[test]
fn the_network_of_an_alloc_that_no_sync_lists_is_removed_only_once_its_processes_are_gone() {
    let mut bench = Bench::new();
    let alloc = bench.place(&bridged_job());
    // The scheduler no longer counts the alloc as live, and the agent restarts without its stored orders.
    bench.listed_allocs.remove(&alloc);
    bench.restart_agent(Orders::default());
    bench.scan();
    bench.connect_and_sync();
    bench.scan();
    assert_eq!(bench.networks.len(), 1);
    bench.exit("web", 0);
    bench.scan();
    assert!(bench.networks.is_empty());
}
