//! Tests of which allocs the orphan projection lists as possible orphans. No grace periods are involved.

use super::*;

fn suspected(world: &World, node: NodeId) -> Vec<(OrphanKind, AllocId)> {
    world.check_rebuilds();
    world.view.orphans.suspicions(node).map(|suspicion| (suspicion.kind(), suspicion.alloc)).collect()
}

#[test]
fn a_purged_jobs_alloc_is_unwanted_even_if_a_new_job_has_its_id() {
    let mut world = World::new();
    let mut old = world.submit("web", spec(JobKind::Service, 1));
    let left_behind = world.start(&old, 0);
    world.stop(&mut old, true);
    let new = world.submit("web", spec(JobKind::Service, 1));
    world.start(&new, 0);
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Unwanted, left_behind)]);
}

#[test]
fn an_alloc_placed_after_its_jobs_stop_or_collection_is_unwanted() {
    let mut world = World::new();
    let mut job = world.submit("web", spec(JobKind::Service, 1));
    let planned_for = job.clone();
    world.stop(&mut job, false);
    let late = world.start(&planned_for, 0);
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Unwanted, late)]);
    world.end(late, Outcome::Stopped);
    world.force();
    assert!(!world.has_job(&job));
    let later = world.start(&planned_for, 0);
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Unwanted, later)]);
}

#[test]
fn events_after_an_allocs_end_or_from_another_node_are_ignored() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 1));
    let alloc = world.place(&job, 0);
    let end = Event::AllocEnded { alloc, job: job.job.clone(), outcome: Outcome::Failed, tasks: Arc::default() };
    world.append(Subject::Report(OTHER_NODE), vec![end]);
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Unacked, alloc)]);
    world.lose(alloc);
    world.report_running(alloc);
    world.order_stop(alloc);
    assert_eq!(suspected(&world, NODE), []);
}

#[test]
fn a_stray_is_an_alloc_that_ended_before_the_latest_inventory_listed_it() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 2));
    let ends_before = world.start(&job, 0);
    let ends_after = world.start(&job, 1);
    world.end(ends_before, Outcome::Failed);
    world.register(NODE, vec![workload(ends_before), workload(ends_after)]);
    world.end(ends_after, Outcome::Complete);
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Stray, ends_before)]);
    world.report_inventory(NODE, vec![workload(ends_after)], Vec::new());
    assert_eq!(suspected(&world, NODE), [(OrphanKind::Stray, ends_after)]);
    world.register(NODE, Vec::new());
    assert_eq!(suspected(&world, NODE), []);
}

#[test]
fn a_live_alloc_is_a_stray_only_on_another_node() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 1));
    let alloc = world.start(&job, 0);
    let from_before_a_restore = Workload { epoch: Some(Epoch::from_u128(9)), ..workload(alloc) };
    world.register(NODE, vec![from_before_a_restore]);
    world.register(OTHER_NODE, vec![workload(alloc)]);
    assert_eq!(suspected(&world, NODE), []);
    assert_eq!(suspected(&world, OTHER_NODE), [(OrphanKind::Stray, alloc)]);
}

#[test]
fn the_time_allowed_for_a_stop_comes_from_the_version_that_the_alloc_runs() {
    let mut world = World::new();
    let mut job = world.submit("web", spec(JobKind::Service, 1));
    let alloc = world.start(&job, 0);
    for seconds in [100, 200] {
        job.spec.groups[0].shutdown_delay = seconds * SECOND;
        world.rerun(&mut job);
    }
    world.update(alloc, Version(1));
    world.order_stop(alloc);
    assert_eq!(
        world.view.orphans.suspicions(NODE).map(|suspicion| suspicion.allowance).collect::<Vec<_>>(),
        [105 * SECOND]
    );
}
