//! Each kind of orphan is found and resolved, and nothing else is taken for one.

use super::*;
use crate::watch::MAX_NAMED;

fn with_service() -> (World, JobVersion) {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 1));
    (world, job)
}

impl World {
    /// Nothing is found for `grace`, and `orphan` is by the time that gc may take to look.
    fn finds(&mut self, orphan: (OrphanKind, AllocId), grace: Duration) {
        self.pass(grace - Duration::from_millis(1));
        assert_eq!(self.open(), []);
        self.pass(if grace > 10 * SECOND { 8 * SECOND } else { Duration::from_millis(1) });
        assert_eq!(self.open(), [orphan]);
        self.pass(HOUR);
        assert_eq!(self.open(), [orphan]);
    }

    /// The one finding that there ever was is resolved at once.
    fn resolves(&mut self, how: &str) {
        self.pass(Duration::ZERO);
        let resolutions = self.view.cluster.findings().map(|finding| finding.resolution.as_ref().map(|it| &*it.how));
        assert_eq!(resolutions.collect::<Vec<_>>(), [Some(how)]);
        self.check_rebuilds();
    }

    fn evidence(&self) -> &str {
        &self.view.cluster.open_findings().next().unwrap().orphans[0].evidence
    }
}

#[test]
fn an_unwanted_alloc_is_one_episode_until_it_ends() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    world.finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
    assert_eq!(world.evidence(), "its job was stopped, and after 65s it had neither ended nor been told to stop");
    world.order_stop(alloc);
    world.pass(HOUR);
    assert_eq!(world.open(), [(OrphanKind::Unwanted, alloc)]);
    world.end(alloc, Outcome::Stopped);
    world.resolves("the alloc ended");
}

#[test]
fn running_the_job_again_resolves_an_unwanted_alloc() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    world.finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
    world.rerun(&mut job);
    world.resolves("the job was started again");
}

#[test]
fn an_unstopped_alloc_gets_its_kill_timeout_first() {
    let (mut world, mut job) = with_service();
    job.spec.groups[0].tasks[0].kill_timeout = 600 * SECOND;
    world.rerun(&mut job);
    let alloc = world.start(&job, 0);
    world.order_stop(alloc);
    world.pass(300 * SECOND);
    world.order_stop(alloc);
    world.finds((OrphanKind::Unstopped, alloc), 360 * SECOND);
    world.lose(alloc);
    world.resolves("the alloc was given up as lost");
}

#[test]
fn an_unacked_alloc_is_found() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    world.ack(alloc);
    world.resolves("the node acknowledged the alloc");
}

#[test]
fn a_stray_is_found_within_seconds() {
    let (mut world, job) = with_service();
    let alloc = world.finish(&job, 0, Outcome::Failed);
    world.differ(NODE, vec![workload(alloc)], Vec::new());
    world.finds((OrphanKind::Stray, alloc), 2 * SECOND);
    assert_eq!(world.evidence(), "the node runs task \"main\" (pid 4711), but its alloc had ended");
    world.differ(NODE, Vec::new(), Vec::new());
    world.resolves("the workload is gone");
}

#[test]
fn a_returning_nodes_lost_workload_is_reported_at_once() {
    let (mut world, job) = with_service();
    let alloc = world.start(&job, 0);
    world.mark_down(NODE);
    world.lose(alloc);
    world.register(NODE, vec![workload(alloc)]);
    world.pass(Duration::ZERO);
    assert_eq!(world.open(), [(OrphanKind::Stray, alloc)]);
}

#[test]
fn a_zombie_is_found() {
    let (mut world, job) = with_service();
    let alloc = world.start(&job, 0);
    world.differ(NODE, Vec::new(), vec![alloc]);
    world.finds((OrphanKind::Zombie, alloc), 10 * SECOND);
    world.report_running(alloc);
    world.resolves("the node accounted for the alloc");
}

#[test]
fn a_workload_of_another_epoch_stays_open_and_holds_nothing_up() {
    let mut world = World::new();
    let [foreign, own] = [7, 8].map(AllocId::from_u128);
    let restored = Workload { epoch: Some(Epoch::from_u128(9)), ..workload(foreign) };
    world.register(NODE, vec![restored.clone(), workload(own)]);
    world.pass(SECOND);
    assert_eq!(world.open(), [(OrphanKind::Stray, own), (OrphanKind::Stray, foreign)]);
    world.differ(NODE, vec![restored], Vec::new());
    world.pass(HOUR);
    assert_eq!(world.open(), [(OrphanKind::Stray, foreign)]);
    assert!(world.evidence().contains("orch will never end it"));
    assert!(world.view.cluster.open_findings().all(|finding| finding.orphans[0].foreign));
}

#[test]
fn a_new_orphan_beside_an_open_finding_gets_its_own() {
    let (mut world, job) = with_service();
    let first = world.place(&job, 0);
    world.pass(70 * SECOND);
    let second = world.place(&job, 1);
    world.pass(70 * SECOND);
    assert_eq!(world.open(), [(OrphanKind::Unacked, first), (OrphanKind::Unacked, second)]);
    assert_eq!(world.view.cluster.open_findings().count(), 2);
}

#[test]
fn a_crowd_of_orphans_is_named_a_bounded_number_at_a_time() {
    let (mut world, job) = with_service();
    (0..MAX_NAMED as u32 + 20).for_each(|ordinal| _ = world.place(&job, ordinal));
    world.pass(70 * SECOND);
    assert_eq!((world.open().len(), world.view.cluster.findings().count()), (MAX_NAMED, 1));
    world.open().into_iter().for_each(|(_, alloc)| world.lose(alloc));
    world.pass(70 * SECOND);
    assert_eq!(world.open().len(), 20);
}

#[test]
fn a_node_that_is_down_has_no_orphans() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    world.differ(NODE, vec![workload(AllocId::from_u128(7))], Vec::new());
    world.mark_down(NODE);
    world.pass(HOUR);
    world.resolves("the node went down");
}

#[test]
fn a_slow_scheduler_and_a_slow_node_are_not_accused() {
    let (mut world, mut job) = with_service();
    let allocs: Vec<AllocId> = (0..20).map(|ordinal| world.place(&job, ordinal)).collect();
    let one_by_one = |world: &mut World, step: &dyn Fn(&mut World, AllocId)| {
        for &alloc in &allocs {
            world.pass(40 * SECOND);
            step(world, alloc);
        }
    };
    one_by_one(&mut world, &World::ack);
    world.stop(&mut job, false);
    one_by_one(&mut world, &|world, alloc| {
        world.order_stop(alloc);
        world.end(alloc, Outcome::Stopped);
    });
    world.rerun(&mut job);
    let allocs: Vec<AllocId> = (0..20).map(|ordinal| world.start(&job, ordinal)).collect();
    allocs.iter().for_each(|&alloc| world.order_stop(alloc));
    for alloc in allocs {
        world.pass(40 * SECOND);
        world.end(alloc, Outcome::Stopped);
    }
    assert_eq!(world.view.cluster.findings().count(), 0);
}

#[test]
fn later_orders_that_are_obeyed_do_not_hide_one_that_is_not() {
    let (mut world, job) = with_service();
    let stuck = world.place(&job, 0);
    for ordinal in 1..5 {
        let alloc = world.place(&job, ordinal);
        world.pass(20 * SECOND);
        world.ack(alloc);
    }
    assert_eq!(world.open(), [(OrphanKind::Unacked, stuck)]);
}

#[test]
fn the_wall_clock_neither_hastens_nor_delays_a_finding() {
    for (written, then) in [(0, 100), (100, 0)] {
        let (mut world, job) = with_service();
        let start = world.now.wall;
        world.now.wall = start + written * HOUR;
        let alloc = world.place(&job, 0);
        world.now.wall = start + then * HOUR;
        world.finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    }
}

#[test]
fn time_spent_behind_the_log_or_without_it_accuses_nobody() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.pass(50 * SECOND);
    let caught_up = world.now.steady;
    world.now.steady += HOUR;
    assert_eq!(world.gc.decide(&world.view, caught_up, world.now, &mut world.entropy).draft, None);
    world.gc.interrupted();
    world.finds((OrphanKind::Unacked, alloc), 60 * SECOND);
}

#[test]
fn a_refused_finding_is_drafted_again_unless_another_gc_made_it() {
    let mut world = World::new();
    world.differ(NODE, vec![workload(AllocId::from_u128(7))], Vec::new());
    assert!(world.decide().draft.is_some());
    assert!(world.decide().draft.is_some());
    let rival = Gc::new(&Config::default()).decide(&world.view, world.now.steady, world.now, &mut world.entropy);
    world.land(rival.draft.unwrap());
    world.pass(HOUR);
    assert_eq!(world.view.cluster.findings().count(), 1);
}

#[test]
fn an_idle_cluster_lets_gc_sleep() {
    let (mut world, job) = with_service();
    world.start(&job, 0);
    world.pass(HOUR);
    assert_eq!(world.decide(), crate::Round { draft: None, next: None });
    assert_eq!(world.view.head(Subject::Gc), Index::ZERO);
}

#[test]
fn what_a_rebuild_brings_to_light_is_found_with_no_further_record() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    let mut sound = world.view.clone();
    world.view.orphans = Default::default();
    world.pass(100 * SECOND);
    assert_eq!((world.open(), world.view.index()), (Vec::new(), sound.index()));

    world.view.exchange(&mut sound, Some("orphans"));
    world.finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
}
