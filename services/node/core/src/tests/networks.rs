//! An alloc's network: set up before its tasks start, removed before it ends, and never removed under a running
//! process.

use std::sync::Arc;

use orch_model::job::{AddressMode, NetworkMode, Service};
use orch_model::task::TaskWait;
use orch_state::orders::Orders;

use super::*;
use crate::testing::ALLOC_ADDRESS;

fn bridged() -> JobVersion {
    let mut job = service(vec![task("web")]);
    let group = &mut job.spec.groups[0];
    group.network.mode = NetworkMode::Bridge;
    group.services = vec![Service { port: Some("80".into()), address_mode: AddressMode::Alloc, ..Service::default() }];
    job
}

#[test]
fn an_alloc_ends_and_frees_its_ports_only_once_its_network_is_gone() {
    let mut bench = Bench::new();
    let alloc = bench.place_on(&bridged(), &[8080]);
    assert_eq!(bench.starts[0].alloc_address(), Some(ALLOC_ADDRESS));
    bench.networks_fail = true;
    bench.stop(alloc, STOP);
    bench.exit("web", 0);
    bench.place_on(&JobVersion { version: Version(1), ..service(vec![task("next")]) }, &[8080]);
    bench.pass(secs(60));
    assert_eq!((bench.outcome(alloc), bench.started()), (None, vec!["web"]));

    bench.networks_fail = false;
    bench.pass(secs(2));
    assert_eq!((bench.outcome(alloc), bench.started()), (Some(Outcome::Stopped), vec!["web", "next"]));
    assert!(bench.networks.is_empty());
}

#[test]
fn a_network_that_cannot_be_made_fails_its_alloc_and_leaves_nothing() {
    let mut bench = Bench::new();
    bench.networks_fail = true;
    let alloc = bench.place(&bridged());
    bench.pass(secs(1));
    let state = &bench.task(alloc, "web").state;
    assert!(matches!(state, TaskState::Pending { waits_for: TaskWait::Network, until: Some(_) }), "{state:?}");
    bench.pass(secs(20));
    bench.networks_fail = false;
    bench.pass(secs(2));
    assert_eq!((bench.outcome(alloc), bench.starts.len(), bench.networks.len()), (Some(Outcome::Failed), 0, 0));
}

#[test]
fn a_new_agent_keeps_the_tasks_and_the_address_even_if_it_cannot_check_the_network() {
    let mut bench = Bench::new();
    let alloc = bench.place(&bridged());
    let registered = Arc::clone(&bench.live[&alloc].0.services);
    assert_eq!((registered[0].address.as_str(), registered[0].port), ("172.26.64.2", Some(80)));
    bench.networks_fail = true;
    bench.restart(Orders::default());
    bench.reconnect();
    bench.pass(secs(60));
    assert_eq!((bench.outcome(alloc), bench.stops.len(), &bench.live[&alloc].0.services), (None, 0, &registered));
}

#[test]
fn a_stray_network_is_swept_only_after_a_sync_and_after_its_processes() {
    let mut bench = Bench::new();
    let alloc = bench.place(&bridged());
    bench.live.remove(&alloc);
    bench.restart(Orders::default());
    bench.scan();
    bench.reconnect();
    bench.scan();
    assert_eq!(bench.networks.len(), 1);
    bench.exit("web", 0);
    bench.scan();
    assert!(bench.networks.is_empty());
}
