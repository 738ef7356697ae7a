//! Emptying nodes.

use std::time::Duration;

use orch_model::eval::WaitReason;
use orch_model::job::{JobKind, MigrateStrategy};
use orch_model::node::Drain;
use orch_model::{Event, NodeId, Subject, Timestamp};

use super::fixtures::{HEALTH, job, node, service};
use super::world::World;

fn drain(world: &mut World, node: NodeId, seconds: u64) -> Option<Timestamp> {
    let drain = Drain::new(world.now.wall, Some(Duration::from_secs(seconds)));
    let (deadline, drain) = (drain.deadline, Some(drain));
    let ineligible = Event::NodeEligibilitySet { node, eligible: false, reason: String::new() };
    world.append(Subject::Intent, vec![Event::NodeDrainSet { node, drain }, ineligible]);
    deadline
}

fn is_draining(world: &World, node: NodeId) -> bool {
    world.cluster.node(node).unwrap().drain().is_some()
}

#[test]
fn one_copy_always_serves_when_both_hosts_are_drained() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("web", service(2, |group| group.migrate = Some(MigrateStrategy { max_parallel: 1, health: HEALTH })));
    world.judge("web", true);
    let until = nodes.iter().map(|&node| drain(&mut world, node, 600)).last().unwrap();
    world.settle();
    assert_eq!(world.obey("web"), 1);
    world.pass(10);
    assert_eq!((world.staying("web").len(), world.waits("web").last()), (1, Some(&(1, WaitReason::Drain { until }))));

    let spare = world.add_node(node("spare"));
    assert_eq!(world.obey("web"), 0, "the first replacement is not healthy yet");
    world.judge("web", true);
    assert_eq!((world.obey("web"), world.copies_on("web", &[spare])), (1, vec![2]));
    assert!(nodes.iter().all(|&node| !is_draining(&world, node)));
}

#[test]
fn batch_work_has_until_the_deadline_and_system_jobs_go_last() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    world.run("agent", job(JobKind::System, 1));
    drain(&mut world, nodes[0], 30);
    world.settle();
    world.pass(29);
    assert_eq!((world.stopping("report").len(), world.stopping("agent").len()), (0, 0));

    world.pass(1);
    assert_eq!(world.obey("report"), 1);
    assert!(is_draining(&world, nodes[0]), "a process has yet to exit");
    assert_eq!(world.obey("agent"), 1);
    assert!(!is_draining(&world, nodes[0]));
}

#[test]
fn a_cancelled_drain_leaves_nothing_waiting() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    drain(&mut world, nodes[0], 30);
    world.pass(1);
    world.tell(Subject::Intent, Event::NodeDrainSet { node: nodes[0], drain: None });
    world.pass(60);
    assert_eq!((world.staying("report").len(), world.waits("report")), (1, vec![]));
}

#[test]
fn a_deadline_is_counted_on_the_schedulers_own_clock() {
    let (mut world, nodes) = World::with_nodes(1);
    world.run("report", job(JobKind::Batch, 1));
    let drain = Drain::new(world.now.wall - Duration::from_hours(2), Some(Duration::from_secs(30)));
    world.tell(Subject::Intent, Event::NodeDrainSet { node: nodes[0], drain: Some(drain) });
    world.pass(29);
    assert!(world.stopping("report").is_empty());
    world.pass(1);
    assert_eq!(world.stopping("report").len(), 1);
}

#[test]
fn a_copy_does_not_leave_on_the_strength_of_one_whose_node_is_silent() {
    let (mut world, nodes) = World::with_nodes(2);
    world.run("web", service(2, |group| group.migrate = Some(MigrateStrategy { max_parallel: 1, health: HEALTH })));
    world.judge("web", true);
    world.silent.insert(nodes[1]);
    drain(&mut world, nodes[0], 600);
    world.pass(5);
    assert!(world.stopping("web").is_empty());
    assert!(world.waits("web").contains(&(1, WaitReason::Confirmation { node: "n1".into() })));
    world.silent.clear();
    world.pass(1);
    assert_eq!(world.stopping("web").len(), 1);
}
