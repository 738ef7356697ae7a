//! Tests of draining nodes.

use std::time::Duration;

use orch_model::eval::WaitReason;
use orch_model::job::{JobKind, MigrateStrategy};
use orch_model::node::Drain;
use orch_model::{Event, NodeId, Subject, Timestamp};

use super::fixtures::{HEALTH, job, node, service};
use super::world::World;

/// Starts a drain that may take `seconds`, and returns its deadline. The scheduler does not run yet.
fn drain(world: &mut World, node: NodeId, seconds: u64) -> Option<Timestamp> {
    let drain = Drain::new(world.now.wall, Some(Duration::from_secs(seconds)));
    let deadline = drain.deadline;
    let ineligible = Event::NodeEligibilitySet { node, eligible: false, reason: String::new() };
    world.append(Subject::Intent, vec![Event::NodeDrainSet { node, drain: Some(drain) }, ineligible]);
    deadline
}

fn is_draining(world: &World, node: NodeId) -> bool {
    world.cluster.node(node).unwrap().drain().is_some()
}

#[test]
fn one_alloc_always_serves_when_both_nodes_are_drained() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("web", service(2, |group| group.migrate = Some(MigrateStrategy { max_parallel: 1, health: HEALTH })));
    world.report_health("web", true);
    drain(&mut world, nodes[0], 600);
    let until = drain(&mut world, nodes[1], 600);
    world.settle();
    assert_eq!(world.end_stopping("web"), 1);
    world.run_for_seconds(10);
    assert_eq!(
        (world.active_allocs("web").len(), world.waiting("web").last()),
        (1, Some(&(1, WaitReason::Drain { until })))
    );

    let spare = world.add_node(node("spare"));
    assert_eq!(world.end_stopping("web"), 0, "the first replacement is not healthy yet");
    world.report_health("web", true);
    assert_eq!((world.end_stopping("web"), world.count_on("web", &[spare])), (1, vec![2]));
    assert!(nodes.iter().all(|&node| !is_draining(&world, node)));
}

#[test]
fn batch_work_has_until_the_deadline_and_system_jobs_go_last() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    world.run("agent", job(JobKind::System, 1));
    drain(&mut world, nodes[0], 30);
    world.settle();
    world.run_for_seconds(29);
    assert_eq!((world.stopping_allocs("report").len(), world.stopping_allocs("agent").len()), (0, 0));

    world.run_for_seconds(1);
    assert_eq!(world.end_stopping("report"), 1);
    assert!(is_draining(&world, nodes[0]), "a process has yet to exit");
    assert_eq!(world.end_stopping("agent"), 1);
    assert!(!is_draining(&world, nodes[0]));
}

#[test]
fn a_cancelled_drain_leaves_nothing_waiting() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    drain(&mut world, nodes[0], 30);
    world.run_for_seconds(1);
    world.append_and_settle(Subject::Intent, Event::NodeDrainSet { node: nodes[0], drain: None });
    world.run_for_seconds(60);
    assert_eq!((world.active_allocs("report").len(), world.waiting("report")), (1, vec![]));
}

#[test]
fn a_deadline_is_counted_on_the_schedulers_own_clock() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    let drain = Drain::new(world.now.wall - Duration::from_hours(2), Some(Duration::from_secs(30)));
    world.append_and_settle(Subject::Intent, Event::NodeDrainSet { node: nodes[0], drain: Some(drain) });
    world.run_for_seconds(29);
    assert!(world.stopping_allocs("report").is_empty());
    world.run_for_seconds(1);
    assert_eq!(world.stopping_allocs("report").len(), 1);
}

#[test]
fn an_alloc_is_not_migrated_until_the_other_allocs_node_confirms_that_it_runs() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("web", service(2, |group| group.migrate = Some(MigrateStrategy { max_parallel: 1, health: HEALTH })));
    world.report_health("web", true);
    world.silent_nodes.insert(nodes[1]);
    drain(&mut world, nodes[0], 600);
    world.run_for_seconds(5);
    assert!(world.stopping_allocs("web").is_empty());
    assert!(world.waiting("web").contains(&(1, WaitReason::Confirmation { node: "n1".into() })));
    world.silent_nodes.clear();
    world.run_for_seconds(1);
    assert_eq!(world.stopping_allocs("web").len(), 1);
}
