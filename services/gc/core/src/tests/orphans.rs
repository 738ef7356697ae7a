//! Tests that each kind of orphan is found and resolved, and that nothing else is taken for one.

use super::*;
use crate::watch::MAX_NAMED;

fn with_service() -> (World, JobVersion) {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 1));
    (world, job)
}

impl World {
    /// Asserts that nothing is found during `grace`, and that `orphan` is found once gc has had time to check.
    fn assert_finds(&mut self, orphan: (OrphanKind, AllocId), grace: Duration) {
        self.run_for(grace - Duration::from_millis(1));
        assert_eq!(self.open_orphans(), []);
        self.run_for(if grace > 10 * SECOND { 8 * SECOND } else { Duration::from_millis(1) });
        assert_eq!(self.open_orphans(), [orphan]);
        self.run_for(HOUR);
        assert_eq!(self.open_orphans(), [orphan]);
    }

    /// Asserts that the only finding there ever was is resolved at once, with the text `how`.
    fn assert_resolves(&mut self, how: &str) {
        self.run_for(Duration::ZERO);
        let resolutions =
            self.view.cluster.findings().map(|finding| finding.resolution.as_ref().map(|resolution| &*resolution.how));
        assert_eq!(resolutions.collect::<Vec<_>>(), [Some(how)]);
        self.check_rebuilds();
    }

    fn evidence(&self) -> &str {
        &self.view.cluster.open_findings().next().unwrap().orphans[0].evidence
    }
}

#[test]
fn an_unwanted_alloc_keeps_its_one_finding_until_it_ends() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    world.assert_finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
    assert_eq!(world.evidence(), "its job was stopped, and after 65s it had neither ended nor been told to stop");
    world.order_stop(alloc);
    world.run_for(HOUR);
    assert_eq!(world.open_orphans(), [(OrphanKind::Unwanted, alloc)]);
    world.end(alloc, Outcome::Stopped);
    world.assert_resolves("the alloc ended");
}

#[test]
fn running_the_job_again_resolves_an_unwanted_alloc() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    world.assert_finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
    world.rerun(&mut job);
    world.assert_resolves("the job was started again");
}

#[test]
fn an_unstopped_alloc_gets_its_kill_timeout_first() {
    let (mut world, mut job) = with_service();
    job.spec.groups[0].tasks[0].kill_timeout = 600 * SECOND;
    world.rerun(&mut job);
    let alloc = world.start(&job, 0);
    world.order_stop(alloc);
    world.run_for(300 * SECOND);
    world.order_stop(alloc);
    world.assert_finds((OrphanKind::Unstopped, alloc), 360 * SECOND);
    world.lose(alloc);
    world.assert_resolves("the alloc was given up as lost");
}

#[test]
fn an_unacked_alloc_is_found() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.assert_finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    world.ack(alloc);
    world.assert_resolves("the node acknowledged the alloc");
}

#[test]
fn a_stray_is_found_within_seconds() {
    let (mut world, job) = with_service();
    let alloc = world.finish(&job, 0, Outcome::Failed);
    world.report_inventory(NODE, vec![workload(alloc)], Vec::new());
    world.assert_finds((OrphanKind::Stray, alloc), 2 * SECOND);
    assert_eq!(world.evidence(), "the node runs task \"main\" (pid 4711), but its alloc had ended");
    world.report_inventory(NODE, Vec::new(), Vec::new());
    world.assert_resolves("the workload is gone");
}

#[test]
fn a_returning_nodes_lost_workload_is_reported_at_once() {
    let (mut world, job) = with_service();
    let alloc = world.start(&job, 0);
    world.mark_down(NODE);
    world.lose(alloc);
    world.register(NODE, vec![workload(alloc)]);
    world.run_for(Duration::ZERO);
    assert_eq!(world.open_orphans(), [(OrphanKind::Stray, alloc)]);
}

#[test]
fn a_zombie_is_found() {
    let (mut world, job) = with_service();
    let alloc = world.start(&job, 0);
    world.report_inventory(NODE, Vec::new(), vec![alloc]);
    world.assert_finds((OrphanKind::Zombie, alloc), 10 * SECOND);
    world.report_running(alloc);
    world.assert_resolves("the node accounted for the alloc");
}

#[test]
fn a_workload_of_another_epoch_stays_open_and_holds_nothing_up() {
    let mut world = World::new();
    let [foreign, own] = [7, 8].map(AllocId::from_u128);
    let restored = Workload { epoch: Some(Epoch::from_u128(9)), ..workload(foreign) };
    world.register(NODE, vec![restored.clone(), workload(own)]);
    world.run_for(SECOND);
    assert_eq!(world.open_orphans(), [(OrphanKind::Stray, own), (OrphanKind::Stray, foreign)]);
    world.report_inventory(NODE, vec![restored], Vec::new());
    world.run_for(HOUR);
    assert_eq!(world.open_orphans(), [(OrphanKind::Stray, foreign)]);
    assert!(world.evidence().contains("orch will never end it"));
    assert!(world.view.cluster.open_findings().all(|finding| finding.orphans[0].foreign));
}

#[test]
fn a_stray_that_turns_out_to_be_foreign_is_not_said_to_be_gone() {
    let mut world = World::new();
    let alloc = AllocId::from_u128(7);
    world.register(NODE, vec![workload(alloc)]);
    world.run_for(SECOND);
    let first = world.view.cluster.open_findings().next().unwrap().id;

    world.report_inventory(NODE, vec![Workload { forgotten: true, ..workload(alloc) }], Vec::new());
    world.run_for(SECOND);
    let resolution = world.view.cluster.finding(first).unwrap().resolution.as_ref().unwrap();
    assert_eq!(&*resolution.how, "the workload still runs, and a new finding takes its place");
    assert_eq!(world.open_orphans(), [(OrphanKind::Stray, alloc)]);
}

#[test]
fn a_new_orphan_beside_an_open_finding_gets_its_own() {
    let (mut world, job) = with_service();
    let first = world.place(&job, 0);
    world.run_for(70 * SECOND);
    let second = world.place(&job, 1);
    world.run_for(70 * SECOND);
    assert_eq!(world.open_orphans(), [(OrphanKind::Unacked, first), (OrphanKind::Unacked, second)]);
    assert_eq!(world.view.cluster.open_findings().count(), 2);
}

#[test]
fn many_orphans_are_reported_a_bounded_number_at_a_time() {
    let (mut world, job) = with_service();
    for ordinal in 0..MAX_NAMED as u32 + 20 {
        world.place(&job, ordinal);
    }
    world.run_for(70 * SECOND);
    assert_eq!((world.open_orphans().len(), world.view.cluster.findings().count()), (MAX_NAMED, 1));
    for (_, alloc) in world.open_orphans() {
        world.lose(alloc);
    }
    world.run_for(70 * SECOND);
    assert_eq!(world.open_orphans().len(), 20);
}

#[test]
fn a_node_that_is_down_has_no_orphans() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.assert_finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    world.report_inventory(NODE, vec![workload(AllocId::from_u128(7))], Vec::new());
    world.mark_down(NODE);
    world.run_for(HOUR);
    world.assert_resolves("the node went down");
}

#[test]
fn a_slow_scheduler_and_a_slow_node_cause_no_finding() {
    let (mut world, mut job) = with_service();
    let allocs: Vec<AllocId> = (0..20).map(|ordinal| world.place(&job, ordinal)).collect();
    let one_by_one = |world: &mut World, step: &dyn Fn(&mut World, AllocId)| {
        for &alloc in &allocs {
            world.run_for(40 * SECOND);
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
    for &alloc in allocs.iter() {
        world.order_stop(alloc);
    }
    for alloc in allocs {
        world.run_for(40 * SECOND);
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
        world.run_for(20 * SECOND);
        world.ack(alloc);
    }
    assert_eq!(world.open_orphans(), [(OrphanKind::Unacked, stuck)]);
}

#[test]
fn the_wall_clock_neither_hastens_nor_delays_a_finding() {
    for (written, then) in [(0, 100), (100, 0)] {
        let (mut world, job) = with_service();
        let start = world.now.wall;
        world.now.wall = start + written * HOUR;
        let alloc = world.place(&job, 0);
        world.now.wall = start + then * HOUR;
        world.assert_finds((OrphanKind::Unacked, alloc), 60 * SECOND);
    }
}

#[test]
fn time_that_gc_spends_behind_the_log_or_disconnected_causes_no_finding() {
    let (mut world, job) = with_service();
    let alloc = world.place(&job, 0);
    world.run_for(50 * SECOND);
    let caught_up = world.now.steady;
    world.now.steady += HOUR;
    assert_eq!(world.gc.decide(&world.view, caught_up, world.now, &mut world.entropy).draft, None);
    world.gc.restart_grace_periods();
    world.assert_finds((OrphanKind::Unacked, alloc), 60 * SECOND);
}

#[test]
fn a_refused_finding_is_drafted_again_unless_another_gc_made_it() {
    let mut world = World::new();
    world.report_inventory(NODE, vec![workload(AllocId::from_u128(7))], Vec::new());
    assert!(world.decide().draft.is_some());
    assert!(world.decide().draft.is_some());
    let rival = Gc::new(&Config::default()).decide(&world.view, world.now.steady, world.now, &mut world.entropy);
    world.commit(rival.draft.unwrap());
    world.run_for(HOUR);
    assert_eq!(world.view.cluster.findings().count(), 1);
}

#[test]
fn an_idle_cluster_lets_gc_sleep() {
    let (mut world, job) = with_service();
    world.start(&job, 0);
    world.run_for(HOUR);
    assert_eq!(world.decide(), crate::Round { draft: None, next: None });
    assert_eq!(world.view.head(Subject::Gc), Index::ZERO);
}

#[test]
fn an_orphan_that_a_rebuild_of_the_view_reveals_is_found_with_no_further_record() {
    let (mut world, mut job) = with_service();
    let alloc = world.start(&job, 0);
    world.stop(&mut job, false);
    let mut intact = world.view.clone();
    world.view.orphans = Default::default();
    world.run_for(100 * SECOND);
    assert_eq!((world.open_orphans(), world.view.index()), (Vec::new(), intact.index()));

    world.view.exchange(&mut intact, Some("orphans"));
    world.assert_finds((OrphanKind::Unwanted, alloc), 65 * SECOND);
}
