//! Tests of elections, missed heartbeats, lost drafts and the repair of orphans.

use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job::JobKind;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{Event, FindingId, Subject};

use super::fixtures::{job, service};
use super::world::World;
use crate::{Config, Probe, Scheduler};

#[test]
fn a_standby_takes_over_after_two_timed_out_probes_and_the_old_one_stands_down() {
    let (mut world, _) = World::with_nodes(1);
    let active = world.scheduler.id();
    let mut standby = Scheduler::new(Config::named("b"), world.entropy.fork());
    for probe in [Probe::Silent, Probe::Answered, Probe::Silent, Probe::SenderDisconnected, Probe::Silent] {
        standby.record_probe(active, probe, world.now);
        assert_eq!(standby.decide(&world.cluster, world.now), None);
    }
    standby.record_probe(active, Probe::Silent, world.now);
    let election = standby.decide(&world.cluster, world.now).unwrap();
    world.commit(election);

    world.run("web", job(JobKind::Service, 1));
    assert_eq!((world.scheduler.is_active(), world.active_allocs("web").len()), (false, 0));
}

#[test]
fn a_draft_that_is_lost_is_decided_again_and_keeps_no_reservation() {
    let (mut world, _) = World::with_nodes(1);
    world.submit("web", job(JobKind::Service, 10));
    assert!(world.scheduler.decide(&world.cluster, world.now).is_some());
    world.scheduler.abandon(world.now);
    world.settle();
    assert_eq!(world.active_allocs("web").len(), 10);
}

#[test]
fn the_schedulers_own_pause_marks_no_node_down() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run_for_seconds(5);
    world.silent_nodes.insert(nodes[0]);
    world.advance_clock(Duration::from_secs(600));
    world.settle();
    world.run_for_seconds(Config::NODE_GRACE.as_secs());
    assert!(!world.cluster.node(nodes[0]).unwrap().is_down());
    world.run_for_seconds(3);
    assert!(world.cluster.node(nodes[0]).unwrap().is_down());
}

#[test]
fn a_flapping_node_writes_nothing_for_the_jobs_that_it_leaves_unchanged() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("blocked", service(1, |group| group.tasks[0].memory_mb = 5_000));
    let evals = world.cluster.evals(..).count();
    for _ in 0..3 {
        world.disconnect(nodes[0]);
        world.reconnect(nodes[0]);
    }
    assert_eq!(world.cluster.evals(..).count(), evals);

    let length = world.log.len();
    world.run_for_seconds(100);
    world.fail_over();
    assert_eq!(world.log.len(), length + 1, "an idle cluster appends nothing but the election");
}

#[test]
fn a_finding_gets_a_sync_and_after_the_timeout_its_node_is_ineligible() {
    let (mut world, _) = World::with_nodes(2);
    world.run("web", job(JobKind::Service, 1));
    let alloc = world.active_allocs("web").remove(0);
    let node = alloc.node();
    let orphan = Orphan {
        kind: OrphanKind::Unacked,
        alloc: alloc.id(),
        job: None,
        since: alloc.placed,
        deadline: world.now.wall,
        evidence: String::new(),
        foreign: false,
    };
    world.append_and_settle(
        Subject::Gc,
        Event::OrphanDetected { finding: FindingId::from_u128(1), node, orphans: vec![orphan] },
    );
    assert!(world.log.last().unwrap().events().any(|event| matches!(event, Event::NodeSynced { .. })));

    world.run_for_seconds(Config::ORPHAN_TIMEOUT.as_secs());
    assert!(!world.cluster.node(node).unwrap().is_eligible());
    assert_eq!(world.cluster.alloc(alloc.id()).unwrap().outcome(), Some(Outcome::Lost));
    assert_ne!(world.active_allocs("web")[0].node(), node);
}
