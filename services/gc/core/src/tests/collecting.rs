//! Tests of what is collected and when, and that collecting changes none of the scheduler's decisions.

use orch_model::job::{Condition, Dependency, JobOutcome, Origin, Parameterized};
use orch_model::ledger::{GroupLedger, OutcomeCounts, Slot};
use orch_state::cluster::SlotOutcome;

use super::*;
use crate::Retention;

const MINUTE: Duration = Duration::from_mins(1);

impl World {
    fn ledger(&self, job: &JobVersion) -> GroupLedger {
        self.view.cluster.ledger(job.incarnation).map(|ledger| ledger.groups["work"].clone()).unwrap_or_default()
    }

    /// What the scheduler sees of a slot: its newest alloc, or else the ledger. Returns `None` while that alloc is
    /// live.
    fn slot_state(&self, job: &JobVersion, slot: Slot) -> Option<SlotOutcome> {
        let cluster = &self.view.cluster;
        let kind = job.spec.kind;
        let allocs = cluster.allocs_of(job.incarnation).filter(|alloc| alloc.slot(kind) == slot);
        if let Some(newest) = allocs.max_by_key(|alloc| alloc.placed) {
            return newest.slot_outcome(kind, job.version);
        }
        let current = cluster.ledger(job.incarnation).is_some_and(|ledger| ledger.version == job.version);
        let ledger = if current { self.ledger(job) } else { GroupLedger::default() };
        let failed = ledger.failure(slot).cloned().map_or(SlotOutcome::Vacant, SlotOutcome::Failed);
        Some(if ledger.done.contains(slot) { SlotOutcome::Done } else { failed })
    }

    /// Places an alloc that fails for the second time, which uses up the reschedule policy.
    fn fail_for_good(&mut self, job: &JobVersion, ordinal: u32, previous: AllocId) {
        let reschedules = vec![Reschedule { at: self.now.wall, failed: previous, node: NODE, delay: SECOND }];
        let replaces = Some(Box::new(ReplacedAlloc {
            previous,
            after: Outcome::Failed,
            reschedules,
            node: orch_model::NodeId::from_u128(1),
            migrated: false,
        }));
        let placement = Placement { replaces, ..self.placement(job, ordinal, NODE) };
        let alloc = self.assign(placement);
        self.end(alloc, Outcome::Failed);
    }

    fn versions(&self, job: &JobVersion) -> Vec<u64> {
        self.view
            .cluster
            .incarnation(job.incarnation)
            .unwrap()
            .revisions()
            .map(|revision| revision.definition.version.0)
            .collect()
    }
}

#[test]
fn each_kind_of_object_is_collected_at_its_own_age_counted_from_its_end() {
    let mut world = World::new();
    let job = world.submit("report", spec(JobKind::Batch, 1));
    let alloc = world.start(&job, 0);
    world.run_for(10 * HOUR);
    world.end(alloc, Outcome::Complete);
    let eval = world.completed_eval(&job);
    world.mark_down(OTHER_NODE);
    let left = |world: &mut World, time| {
        world.run_for(time);
        let cluster = &world.view.cluster;
        [world.has_alloc(alloc), cluster.eval(eval).is_some(), world.has_job(&job), cluster.node(OTHER_NODE).is_some()]
    };
    assert_eq!(left(&mut world, 59 * MINUTE), [true; 4]);
    assert_eq!(left(&mut world, 2 * MINUTE), [false, false, true, true]);
    assert_eq!(left(&mut world, 178 * MINUTE), [false, false, true, true]);
    assert_eq!(left(&mut world, 2 * MINUTE), [false, false, false, true]);
    assert_eq!(left(&mut world, 20 * HOUR), [false; 4]);
    assert_eq!(world.view.cluster.families().count(), 0);
    assert_eq!(world.decide().next, None);
}

#[test]
fn a_purged_job_is_collected_soon_and_a_new_job_with_its_id_is_not() {
    let mut world = World::new();
    let mut old = world.submit("web", spec(JobKind::Service, 1));
    world.finish(&old, 0, Outcome::Stopped);
    world.completed_eval(&old);
    world.stop(&mut old, true);
    let new = world.submit("web", spec(JobKind::Service, 1));
    let recent = world.finish(&new, 0, Outcome::Failed);
    world.run_for(3 * MINUTE);
    assert!(world.view.cluster.family(old.incarnation).is_none());
    assert!(world.has_alloc(recent) && world.view.cluster.job(&new.job).is_some());
}

#[test]
fn above_a_max_count_the_oldest_are_collected_whatever_their_age() {
    let retention = Retention { max_allocs: 10, max_evals: 10, max_jobs: 10, ..Retention::default() };
    let mut world = World::with(&Config { retention, ..Config::default() });
    let mut made = Vec::new();
    for number in 0..40 {
        let job = world.submit(&format!("job-{number}"), spec(JobKind::Batch, 1));
        made.push((world.finish(&job, 0, Outcome::Complete), world.completed_eval(&job), job));
    }
    world.run_for(MINUTE);
    for (number, (alloc, eval, job)) in made.iter().enumerate() {
        let kept = (world.has_alloc(*alloc), world.view.cluster.eval(*eval).is_some(), world.has_job(job));
        assert_eq!(kept, (number >= 31, number >= 31, number >= 22), "job {number}");
    }
}

#[test]
fn a_flood_of_ends_shortens_the_pause_between_sweeps() {
    let retention = Retention { max_allocs: 10, ..Retention::default() };
    let mut world = World::with(&Config { retention, ..Config::default() });
    let mut held_after = |name: &str, count: u32| {
        let job = world.submit(name, spec(JobKind::Batch, count));
        for ordinal in 0..count {
            world.finish(&job, ordinal, Outcome::Complete);
        }
        world.run_for(Duration::ZERO);
        world.view.orphans.ended_allocs()
    };
    assert_eq!(held_after("first", 20), 9);
    assert_eq!(held_after("trickle", 20), 29);
    assert_eq!(held_after("flood", 1_000), 9);
}

#[test]
fn a_live_alloc_or_an_open_eval_is_kept_with_its_job() {
    let mut world = World::new();
    let mut job = world.submit("web", spec(JobKind::Service, 1));
    let alloc = world.start(&job, 0);
    world.stop(&mut job, true);
    world.force();
    assert!(world.has_alloc(alloc) && world.has_job(&job));
    world.end(alloc, Outcome::Stopped);
    let eval = world.open_eval(&job);
    world.force();
    assert!(!world.has_alloc(alloc) && world.has_job(&job) && world.view.cluster.eval(eval).is_some());
    world.complete_eval(&job, eval);
    world.force();
    assert_eq!(world.view.cluster.families().count(), 0);
}

#[test]
fn an_alloc_is_not_collected_before_the_earlier_ones_of_its_slot() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 2));
    let exiting = world.start(&job, 0);
    let [next, last] = [Outcome::Failed; 2].map(|outcome| world.finish(&job, 0, outcome));
    let neighbour = world.finish(&job, 1, Outcome::Failed);
    world.force();
    assert_eq!([next, last, neighbour].map(|alloc| world.has_alloc(alloc)), [true, true, false]);
    world.end(exiting, Outcome::Stopped);
    world.force();
    assert_eq!(world.ledger(&job).failure(Slot::Ordinal(0)).map(|failure| failure.alloc), Some(last));
    assert_eq!(world.ledger(&job).tally, OutcomeCounts { complete: 1, failed: 3, lost: 0 });
}

#[test]
fn a_batch_jobs_old_allocs_are_collected_while_it_still_runs() {
    let mut world = World::new();
    let mut job = world.submit("report", spec(JobKind::Batch, 2));
    for _ in 0..2 {
        world.completed_eval(&job);
        world.finish(&job, 0, Outcome::Complete);
        world.finish(&job, 1, Outcome::Stopped);
        world.stop(&mut job, false);
        world.rerun(&mut job);
    }
    world.finish(&job, 1, Outcome::Complete);
    let running = world.start(&job, 0);
    world.force();
    let family = world.view.cluster.family(job.incarnation).unwrap();
    assert_eq!((&family.allocs, family.evals.len()), (&[running].into(), 0));
    assert_eq!([0, 1].map(|ordinal| world.ledger(&job).done.contains(Slot::Ordinal(ordinal))), [false, true]);
}

#[test]
fn a_job_that_is_not_stopped_is_collected_only_when_nothing_could_run_again() {
    let mut world = World::new();
    let job = world.submit("report", spec(JobKind::Batch, 3));
    world.finish(&job, 0, Outcome::Complete);
    world.finish(&job, 1, Outcome::Stopped);
    let failed = world.finish(&job, 2, Outcome::Failed);
    world.force();
    world.finish(&job, 1, Outcome::Complete);
    world.force();
    assert!(world.has_job(&job), "the scheduler has yet to reschedule the failure");
    world.fail_for_good(&job, 2, failed);
    world.force();
    assert!(!world.has_job(&job));

    for kind in [JobKind::Service, JobKind::System, JobKind::Sysbatch] {
        let job = world.submit(kind.as_str(), spec(kind, 1));
        world.finish(&job, 0, Outcome::Complete);
        world.force();
        assert!(world.has_job(&job), "{kind:?}");
    }
}

#[test]
fn a_job_whose_tombstone_was_refused_is_judged_anew() {
    let changes: [fn(&mut World, &mut JobVersion); 2] = [|world, job| _ = world.open_eval(job), World::rerun];
    for change in changes {
        let mut world = World::new();
        let mut job = world.submit("web", spec(JobKind::Service, 1));
        world.stop(&mut job, false);
        world.gc.force(world.view.index());
        assert_eq!(world.decide().draft.unwrap().0[0].subject, Subject::Intent);
        change(&mut world, &mut job);
        world.run_for(SECOND);
        assert!(world.has_job(&job) && !world.gc.is_forcing());
    }
}

#[test]
fn the_last_six_versions_and_those_that_an_alloc_refers_to_are_kept() {
    let mut world = World::new();
    let mut job = world.submit("web", spec(JobKind::Service, 1));
    world.rerun(&mut job);
    let alloc = world.start(&job, 0);
    for _ in 0..10 {
        world.rerun(&mut job);
    }
    world.update(alloc, Version(3));
    world.force();
    assert_eq!(world.versions(&job), [1, 3, 6, 7, 8, 9, 10, 11]);
    world.end(alloc, Outcome::Stopped);
    world.force();
    assert_eq!(world.versions(&job), [6, 7, 8, 9, 10, 11]);
}

#[test]
fn an_alloc_stays_while_an_inventory_or_an_open_finding_names_it() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 3));
    let [ends, stuck] = [0, 1].map(|ordinal| world.place(&job, ordinal));
    let listed = world.start(&job, 2);
    world.run_for(2 * MINUTE);
    world.register(NODE, vec![workload(listed)]);
    world.end(ends, Outcome::Failed);
    world.end(listed, Outcome::Failed);
    world.force();
    assert!(world.has_alloc(ends) && world.has_alloc(listed));
    world.ack(stuck);
    world.report_inventory(NODE, Vec::new(), Vec::new());
    world.run_for(SECOND);
    world.force();
    assert!(!world.has_alloc(ends) && !world.has_alloc(listed));
    assert_eq!(world.view.cluster.findings().count(), 0);
}

#[test]
fn a_node_is_collected_when_it_is_down_and_has_no_allocs() {
    let mut world = World::new();
    let job = world.submit("web", spec(JobKind::Service, 1));
    let alloc = world.start(&job, 0);
    world.register(NODE, vec![workload(alloc)]);
    for node in [NODE, OTHER_NODE] {
        world.mark_down(node);
    }
    world.register(OTHER_NODE, Vec::new());
    world.force();
    assert_eq!(world.view.cluster.nodes(..).count(), 2);
    world.lose(alloc);
    world.force();
    assert_eq!(world.view.cluster.nodes(..).map(|node| node.id).collect::<Vec<_>>(), [OTHER_NODE]);
}

#[test]
fn rows_written_after_their_job_or_node_was_collected_are_collected_too() {
    let mut world = World::new();
    let mut job = world.submit("web", spec(JobKind::Service, 1));
    world.stop(&mut job, true);
    world.force();
    world.finish(&job, 0, Outcome::Stopped);
    world.completed_eval(&job);
    let ledger = Event::LedgerCarried { job: job.job.clone(), incarnation: job.incarnation, ledger: Arc::default() };
    world.append(Subject::Gc, vec![ledger]);
    let node = NodeId::from_u128(3);
    world.append(Subject::Plan, vec![Event::NodeEligibilitySet { node, eligible: false, reason: String::new() }]);
    world.report_inventory(NodeId::from_u128(4), Vec::new(), Vec::new());
    world.run_for(3 * MINUTE);
    assert_eq!(world.view.cluster.families().count(), 0);
    assert_eq!(world.view.cluster.unregistered_nodes().chain(world.view.orphans.unregistered_nodes()).count(), 0);
}

#[test]
fn allocs_stay_when_their_ledger_would_outgrow_a_record() {
    let mut world = World::new();
    let mut job = world.submit("report", spec(JobKind::Batch, 5_000));
    for ordinal in 0..5_000 {
        world.finish(&job, ordinal, Outcome::Failed);
    }
    world.force();
    let carried = world.ledger(&job).failed.len();
    let left = world.view.orphans.ended_allocs();
    assert!(carried > 0 && left > 0 && carried + left == 5_000, "{carried} carried, {left} left");
    world.stop(&mut job, false);
    world.force();
    assert!(!world.has_job(&job));
}

#[test]
fn a_large_job_is_collected_over_many_bounded_rounds() {
    let mut world = World::new();
    let job = world.submit("report", spec(JobKind::Batch, 80_001));
    for ordinal in 0..80_000 {
        world.finish(&job, ordinal, Outcome::Complete);
    }
    world.gc.force(world.view.index());
    assert_eq!([world.decide().draft, world.decide().draft], [None, None], "two rounds cannot read it all");
    world.run_for(Duration::ZERO);
    assert_eq!(world.view.orphans.ended_allocs(), 0);
    assert_eq!((world.ledger(&job).done.ordinals_below(u32::MAX), world.ledger(&job).tally.complete), (80_000, 80_000));
}

/// Two worlds see the same history, and gc runs in only one of them, where it is forced, refused and restarted at
/// random.
#[test]
fn collecting_never_changes_what_a_slot_needs() {
    for seed in 0..40 {
        let mut rng = Entropy::from_seed(seed);
        let kind = [JobKind::Service, JobKind::Batch, JobKind::Sysbatch][rng.below(3) as usize];
        let mut kept = World::new();
        let mut swept = World::new();
        let mut job = kept.submit("job", spec(kind, 5));
        swept.submit("job", job.spec.clone());
        let mut live = Vec::new();
        for step in 0..200 {
            let before = kept.log.len();
            match rng.below(20) {
                0 => kept.rerun(&mut job),
                1..10 => {
                    let placement =
                        kept.placement(&job, rng.below(4) as u32, [NODE, OTHER_NODE][rng.below(2) as usize]);
                    live.push(kept.assign(placement));
                }
                _ if live.is_empty() => {}
                _ => {
                    let alloc = live.swap_remove(rng.below(live.len() as u64) as usize);
                    kept.end(alloc, [Outcome::Complete, Outcome::Failed, Outcome::Stopped][rng.below(3) as usize]);
                }
            }
            for entry in kept.log[before..].iter() {
                swept.append(entry.subject, entry.record.events.clone());
            }
            match rng.below(20) {
                0 => swept.gc = Gc::new(&Config::default()),
                1..5 => swept.gc.force(swept.view.index()),
                _ => {
                    if let Some(draft) = swept.decide().draft
                        && rng.below(3) > 0
                    {
                        swept.commit(draft);
                    }
                }
            }
            for slot in (0..4).map(Slot::Ordinal).chain([NODE, OTHER_NODE].map(Slot::Node)) {
                assert_eq!(swept.slot_state(&job, slot), kept.slot_state(&job, slot), "seed {seed}, step {step}");
            }
            let summary = |world: &World| world.view.cluster.summary(world.view.cluster.job(&job.job).unwrap());
            assert_eq!(summary(&swept), summary(&kept), "seed {seed}, step {step}");
        }
        assert!(swept.view.cluster.ledger(job.incarnation).is_some(), "seed {seed} collected nothing");
        swept.check_rebuilds();
    }
}

#[test]
fn children_leave_only_a_count_however_many_there_were() {
    let mut world = World::new();
    let parent =
        world.submit("p", JobSpec { parameterized: Some(Parameterized::default()), ..spec(JobKind::Batch, 1) });
    let origin = Some(Origin { parent: "p".into(), dispatch: None });
    for wave in 1..=3 {
        for number in 0..200 {
            let spec = JobSpec { origin: origin.clone(), ..spec(JobKind::Batch, 1) };
            let child = world.submit(&format!("p/{wave}-{number}"), spec);
            world.finish(&child, 0, Outcome::Complete);
        }
        world.force();
        let cluster = &world.view.cluster;
        assert_eq!((cluster.families().count(), cluster.remembered_jobs().count()), (1, 0));
        assert_eq!(cluster.count_children(cluster.job(&parent.job).unwrap()).dead, wave * 200);
    }
}

#[test]
fn only_so_many_outcomes_are_kept_besides_those_that_are_needed() {
    let mut world = World::new();
    let first = world.submit("first", spec(JobKind::Batch, 1));
    world.finish(&first, 0, Outcome::Complete);
    let dependency = Dependency { job: "first".into(), condition: Condition::Complete };
    let waiting = world.submit("next", JobSpec { dependencies: vec![dependency.clone()], ..spec(JobKind::Service, 1) });
    world.force();
    assert!(!world.has_job(&first));

    let remember = |number: usize| {
        let job = JobKey::in_default_namespace(&number.to_string());
        let ended = Default::default();
        Event::OutcomeRemembered { job, outcome: JobOutcome::Failed, ended }
    };
    world.append(Subject::Intent, vec![remember(0)]);
    world.append(Subject::Intent, (1..=crate::collect::KEPT_OUTCOMES).map(remember).collect());
    world.force();
    let cluster = &world.view.cluster;
    assert_eq!(cluster.remembered_jobs().count(), crate::collect::KEPT_OUTCOMES + 1);
    assert!(cluster.remembered(&JobKey::in_default_namespace("0")).is_none());
    assert_eq!(cluster.unmet_reason(&waiting.job, &dependency), None);
}
