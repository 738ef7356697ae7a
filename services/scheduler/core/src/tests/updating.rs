//! Tests of what follows a change to a job, the end of an alloc, or the loss of a node.

use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::eval::{Trigger, WaitReason};
use orch_model::job::{Backoff, Disconnect, DiskPolicy, JobKind, Reconcile, ReschedulePolicy, RetryLimit};

use super::fixtures::{job, service, with_new_env};
use super::world::World;

#[test]
fn a_change_of_count_leaves_the_other_processes_alone() {
    let (mut world, _) = World::with_nodes(2);
    world.run("web", job(JobKind::Service, 3));
    let before = world.active_allocs("web");
    world.run("web", job(JobKind::Service, 2));
    assert_eq!(world.stopping_allocs("web")[0].placement.ordinal, 2);
    assert_eq!(world.versions("web"), [1, 1]);
    assert!(world.active_allocs("web").iter().all(|alloc| before.iter().any(|old| old.id() == alloc.id())));
}

#[test]
fn a_replacement_starts_only_once_its_predecessor_has_exited() {
    let (mut world, _) = World::with_nodes(2);
    let spec = service(1, |group| group.disk_policy = DiskPolicy::Sticky);
    world.run("db", spec.clone());
    let old = world.active_allocs("db").remove(0);
    world.run("db", with_new_env(&spec, "b"));
    let by = world.now.wall + Duration::from_secs(5);
    assert_eq!((world.versions("db"), world.waiting("db")), (vec![], vec![(1, WaitReason::Exit { by })]));

    world.end_stopping("db");
    let new = world.active_allocs("db").remove(0);
    assert_eq!((new.placement.replaces.as_ref().unwrap().previous, new.node()), (old.id(), old.node()));
}

#[test]
fn an_update_that_cannot_be_placed_stops_nothing() {
    let (mut world, _) = World::with_nodes(1);
    world.run("web", job(JobKind::Service, 2));
    world.run("web", service(2, |group| group.tasks[0].memory_mb = 600));
    assert_eq!(
        (world.stopping_allocs("web").len(), world.versions("web")),
        (1, vec![0]),
        "only one of the two can grow"
    );
    world.end_stopping("web");
    assert_eq!(world.versions("web"), [0, 1]);
    assert!(matches!(world.waiting("web")[..], [(1, WaitReason::NoRoom(_))]));
}

#[test]
fn a_failed_alloc_goes_elsewhere_after_its_delay_until_its_attempts_are_used_up() {
    let (mut world, _) = World::with_nodes(2);
    let limit = Some(RetryLimit { attempts: 1, interval: Duration::from_secs(3_600) });
    let delay = Duration::from_secs(5);
    let policy = ReschedulePolicy { limit, delay, backoff: Backoff::Constant, max_delay: Duration::ZERO };
    world.run("web", service(1, |group| group.reschedule = Some(policy)));
    let first = world.active_allocs("web").remove(0);
    world.end(&first, Outcome::Failed);
    assert_eq!(world.waiting("web"), [(1, WaitReason::RescheduleDelay { until: world.now.wall + delay })]);

    world.run_for_seconds(4);
    world.fail_over();
    assert_eq!(world.active_allocs("web").len(), 0);
    world.run_for_seconds(1);
    let second = world.active_allocs("web").remove(0);
    assert_ne!(second.node(), first.node());

    world.end(&second, Outcome::Failed);
    world.run_for_seconds(10);
    assert_eq!((world.active_allocs("web").len(), world.waiting("web")), (0, vec![]));
    world.create_eval("web", Trigger::Requested { force_reschedule: true });
    world.settle();
    assert_eq!(world.active_allocs("web").len(), 1);
}

#[test]
fn finished_batch_work_runs_again_only_under_a_new_version() {
    let (mut world, _) = World::with_nodes(2);
    world.run("once", job(JobKind::Batch, 2));
    let [done, lost] = &world.active_allocs("once")[..] else { panic!("two were placed") };
    world.end(done, Outcome::Complete);
    world.disconnect(lost.node());
    world.fail_over();
    assert_eq!(world.active_allocs("once").iter().map(|alloc| alloc.placement.ordinal).collect::<Vec<_>>(), [1]);

    world.stop("once");
    world.run("once", job(JobKind::Batch, 2));
    assert_eq!(world.versions("once"), [2, 2]);
}

#[test]
fn an_alloc_that_reconnects_in_time_is_kept_or_stopped_by_its_disconnect_block() {
    for (reconcile, keeps_original) in [(Reconcile::BestScore, true), (Reconcile::KeepReplacement, false)] {
        let (mut world, _) = World::with_nodes(2);
        let disconnect = Disconnect { lost_after: Duration::from_secs(100), reconcile, ..Disconnect::default() };
        world.run("web", service(1, |group| group.disconnect = disconnect));
        world.report_health("web", true);
        let original = world.active_allocs("web").remove(0);
        world.disconnect(original.node());
        assert_eq!(
            world.active_allocs("web").iter().map(|alloc| alloc.unreachable.is_some()).collect::<Vec<_>>(),
            [true, false]
        );

        world.reconnect(original.node());
        assert_eq!(world.end_stopping("web"), 0, "the node still has time to report on the original");
        world.run_for_seconds(2);
        assert_eq!(world.end_stopping("web"), 1);
        let [kept] = &world.active_allocs("web")[..] else { panic!("one is left") };
        assert_eq!((kept.id() == original.id(), kept.unreachable), (keeps_original, None));
    }
}

#[test]
fn an_unreachable_alloc_is_lost_in_the_end_unless_it_is_irreplaceable() {
    let (mut world, nodes) = World::with_nodes(1);
    let disconnect = Disconnect { lost_after: Duration::from_secs(30), ..Disconnect::default() };
    world.run("web", service(1, |group| group.disconnect = disconnect));
    world.run("db", service(1, |group| group.disconnect = Disconnect { irreplaceable: true, ..disconnect }));
    world.add_node(super::fixtures::node("spare"));
    world.disconnect(nodes[0]);
    world.run_for_seconds(30);
    assert_eq!(world.allocs("web", |alloc| alloc.outcome() == Some(Outcome::Lost)).len(), 1);
    assert_eq!((world.count_on("db", &nodes), world.waiting("db")), (vec![1], vec![(1, WaitReason::Unreachable)]));
    assert_eq!(world.allocs("db", |_| true).len(), 1);
}
