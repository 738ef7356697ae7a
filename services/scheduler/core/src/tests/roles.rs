//! Elections, silences, lost drafts and gc's findings.

use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job::JobKind;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{Event, FindingId, Subject};

use super::fixtures::{job, service};
use super::world::World;
use crate::{Config, Probe, Scheduler};

#[test]
fn a_standby_takes_over_after_two_silences_and_the_old_one_stands_down() {
    let (mut world, _) = World::with_nodes(1);
    let (active, mut standby) = (world.scheduler.id(), Scheduler::new(Config::named("b"), world.entropy.fork()));
    for probe in [Probe::Silent, Probe::Answered, Probe::Silent, Probe::CutOff, Probe::Silent] {
        standby.probed(active, probe, world.now);
        assert_eq!(standby.decide(&world.cluster, world.now), None);
    }
    standby.probed(active, Probe::Silent, world.now);
    let election = standby.decide(&world.cluster, world.now).unwrap();
    world.commit(election);

    world.run("web", job(JobKind::Service, 1));
    assert_eq!((world.scheduler.is_active(), world.staying("web").len()), (false, 0));
}

#[test]
fn a_draft_that_is_lost_is_decided_again_and_claims_nothing() {
    let (mut world, _) = World::with_nodes(1);
    world.submit("web", job(JobKind::Service, 10));
    assert!(world.scheduler.decide(&world.cluster, world.now).is_some());
    world.scheduler.abandon(world.now);
    world.settle();
    assert_eq!(world.staying("web").len(), 10);
}

#[test]
fn the_scheduler_s_own_pause_marks_no_node_down() {
    let (mut world, nodes) = World::with_nodes(1);
    world.pass(5);
    world.silent.insert(nodes[0]);
    world.tick(Duration::from_secs(600));
    world.settle();
    world.pass(Config::NODE_GRACE.as_secs());
    assert!(!world.cluster.node(nodes[0]).unwrap().is_down());
    world.pass(3);
    assert!(world.cluster.node(nodes[0]).unwrap().is_down());
}

#[test]
fn a_flapping_node_writes_nothing_for_the_jobs_that_it_leaves_unchanged() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("blocked", service(1, |group| group.tasks[0].memory_mb = 5_000));
    let evals = world.cluster.evals(..).count();
    for _ in 0..3 {
        world.cut_off(nodes[0]);
        world.bring_back(nodes[0]);
    }
    assert_eq!(world.cluster.evals(..).count(), evals);

    let length = world.log.len();
    world.pass(100);
    world.fail_over();
    assert_eq!(world.log.len(), length + 1, "an idle cluster appends nothing but the election");
}

#[test]
fn a_finding_gets_a_sync_and_in_the_end_the_node_is_given_up_on() {
    let (mut world, _) = World::with_nodes(2);
    world.run("web", job(JobKind::Service, 1));
    let alloc = world.staying("web").remove(0);
    let (kind, since, deadline, node) = (OrphanKind::Unacked, alloc.placed, world.now.wall, alloc.node());
    let orphan =
        Orphan { kind, alloc: alloc.id(), job: None, since, deadline, evidence: String::new(), foreign: false };
    world.tell(Subject::Gc, Event::OrphanDetected { finding: FindingId::from_u128(1), node, orphans: vec![orphan] });
    assert!(world.log.last().unwrap().events().any(|event| matches!(event, Event::NodeSynced { .. })));

    world.pass(Config::ORPHAN_TIMEOUT.as_secs());
    assert!(!world.cluster.node(node).unwrap().is_eligible());
    assert_eq!(world.cluster.alloc(alloc.id()).unwrap().outcome(), Some(Outcome::Lost));
    assert_ne!(world.staying("web")[0].node(), node);
}
