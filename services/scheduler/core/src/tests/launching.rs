//! Periodic jobs launch each slot at most once, and a job waits for those that it depends on.

use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Phase};
use orch_model::eval::WaitReason;
use orch_model::job::*;
use orch_model::task::{TaskReport, TaskState};
use orch_model::{Event, Subject, Timestamp};

use super::fixtures::{self, ONE_BY_ONE, job, release, service};
use super::world::{World, key};

const MINUTE: Duration = Duration::from_mins(1);

fn periodic(kind: JobKind, cron: &str, change: impl FnOnce(&mut Periodic)) -> JobSpec {
    let (crons, time_zone) = (vec![cron.to_owned()], "UTC".into());
    let mut periodic = Periodic { crons, singular: false, time_zone, prohibit_overlap: false, enabled: true };
    change(&mut periodic);
    JobSpec { periodic: Some(periodic), ..job(kind, 1) }
}

fn after(other: &str, condition: Condition, spec: JobSpec) -> JobSpec {
    JobSpec { dependencies: vec![Dependency { job: other.into(), condition }], ..spec }
}

impl World {
    /// The IDs of all the children that were ever registered.
    fn launched(&self) -> Vec<String> {
        let child = |event: &Event| match event {
            Event::JobRegistered { definition, .. } => definition.spec.parent().map(|_| definition.job.id().to_owned()),
            _ => None,
        };
        self.log.iter().flat_map(|entry| entry.events()).filter_map(child).collect()
    }

    fn finish(&mut self, id: &str, outcome: Outcome) {
        self.staying(id).iter().for_each(|alloc| self.end(alloc, outcome));
    }

    fn report_running(&mut self, id: &str) {
        let (state, events) = (TaskState::Running, Vec::new());
        let tasks: Arc<[_]> = [TaskReport { name: "t".into(), state, started: None, restarts: 0, events }].into();
        for it in self.staying(id) {
            let event =
                Event::AllocTransitioned { alloc: it.id(), job: key(id), phase: Phase::Running, tasks: tasks.clone() };
            self.tell(Subject::Report(it.node()), event);
        }
    }

    fn hindrances(&self, id: &str) -> Vec<UnmetReason> {
        let hindrance = |(_, reason)| if let WaitReason::Dependency(_, it) = reason { Some(it) } else { None };
        self.waits(id).into_iter().filter_map(hindrance).collect()
    }
}

/// The launches of `cron` in New York in the three days from `start`, as UTC has them.
fn three_days(cron: &str, start: i64) -> Vec<String> {
    let (mut world, _) = World::with_nodes(0);
    world.now.wall = Timestamp::from_nanos(start * 1_000_000_000);
    world.run("night", periodic(JobKind::Batch, cron, |it| it.time_zone = "America/New_York".into()));
    for _ in 0..3 * 24 * 6 {
        world.tick(10 * MINUTE);
        world.settle();
    }
    let time = |id: &String| id.strip_prefix("night/periodic-").unwrap().parse::<i64>().unwrap() * 1_000_000_000;
    world.launched().iter().map(|id| Timestamp::from_nanos(time(id)).to_string()[..16].to_owned()).collect()
}

#[test]
fn a_time_that_the_clocks_skip_has_no_launch_and_one_that_they_repeat_has_two() {
    assert_eq!(three_days("30 2 * * *", 1_804_896_000), ["2027-03-13T07:30", "2027-03-15T06:30"]);
    assert_eq!(
        three_days("30 1 * * *", 1_793_404_800),
        ["2026-10-31T05:30", "2026-11-01T05:30", "2026-11-01T06:30", "2026-11-02T06:30"]
    );
}

#[test]
fn a_slot_launches_once_whatever_is_lost_and_missed_slots_do_not_pile_up() {
    let (mut world, _) = World::with_nodes(0);
    world.run("p", periodic(JobKind::Batch, "* * * * *", |_| {}));
    assert_eq!(world.scheduler.patience(world.now), Some(MINUTE));

    world.tick(MINUTE);
    assert!(world.scheduler.decide(&world.cluster, world.now).is_some(), "this draft never lands");
    world.scheduler.abandon(world.now);
    world.settle();
    let child = "p/periodic-60";
    world.tell(Subject::Intent, Event::JobCollected { job: key(child), incarnation: world.incarnation(child) });
    world.now.wall = world.now.wall - MINUTE;
    world.fail_over();
    world.pass(70);
    assert_eq!(world.launched(), [child]);

    world.tick(10 * MINUTE);
    world.fail_over();
    assert_eq!(world.launched(), [child, "p/periodic-660"]);
}

#[test]
fn only_the_slots_of_a_schedule_in_force_launch() {
    let (mut world, _) = World::with_nodes(0);
    let spec = periodic(JobKind::Batch, "* * * * *", |_| {});
    world.run("off", periodic(JobKind::Batch, "* * * * *", |it| it.enabled = false));
    world.run("template", JobSpec { parameterized: Some(Parameterized::default()), ..spec.clone() });
    world.run("p", spec.clone());
    world.stop("p");
    world.pass(150);
    world.run("p", spec.clone());
    assert_eq!(world.launched().len(), 0);

    // An update that comes between a slot and its launch does not lose it.
    world.tick(MINUTE);
    world.run("p", release(&spec, "2"));
    assert_eq!(world.launched(), ["p/periodic-180"]);
}

#[test]
fn a_slot_that_would_overlap_is_skipped_for_good() {
    let (mut world, _) = World::with_nodes(1);
    let retry = ReschedulePolicy { limit: None, delay: MINUTE, backoff: Backoff::Constant, max_delay: MINUTE };
    let spec = periodic(JobKind::Batch, "* * * * *", |it| it.prohibit_overlap = true);
    world.run("p", fixtures::with(spec, |group| group.reschedule = Some(retry)));
    world.pass(130);
    // While it waits to be rescheduled it has no alloc, and has not finished.
    world.finish("p/periodic-60", Outcome::Failed);
    world.pass(70);
    world.finish("p/periodic-60", Outcome::Complete);
    assert_eq!(world.launched(), ["p/periodic-60"]);
    world.pass(40);
    assert_eq!(world.launched(), ["p/periodic-60", "p/periodic-240"]);
    assert_eq!(world.allocs("p", |_| true).len(), 0);
}

#[test]
fn a_job_says_what_it_waits_for_and_starts_when_that_is_mended() {
    let (mut world, _) = World::with_nodes(1);
    world.run("load", after("extract", Condition::Complete, job(JobKind::Batch, 1)));
    assert_eq!(world.hindrances("load"), [UnmetReason::Missing]);
    let extract = job(JobKind::Batch, 2);
    world.run("extract", extract.clone());
    assert_eq!(world.hindrances("load"), [UnmetReason::Pending]);
    world.end(&world.staying("extract")[0], Outcome::Complete);
    world.finish("extract", Outcome::Failed);
    assert_eq!(world.hindrances("load"), [UnmetReason::Failed]);
    world.stop("extract");
    assert_eq!(world.hindrances("load"), [UnmetReason::Stopped]);

    world.run("extract", extract);
    world.fail_over();
    assert_eq!(world.staying("load").len(), 0);
    world.finish("extract", Outcome::Complete);
    assert_eq!((world.staying("load").len(), world.waits("load").len()), (1, 0));

    world.run("web", service(1, |_| {}));
    world.run("never", after("web", Condition::Complete, job(JobKind::Batch, 1)));
    assert_eq!(world.hindrances("never"), [UnmetReason::Unsuited]);
}

#[test]
fn each_version_waits_once_and_the_one_before_it_is_looked_after() {
    let (mut world, _) = World::with_nodes(1);
    let (db, web) =
        (service(2, |it| it.update = Some(ONE_BY_ONE)), after("db", Condition::Healthy, service(1, |_| {})));
    world.run("db", db.clone());
    world.run("web", web.clone());
    world.report_running("db");
    assert_eq!(world.hindrances("web"), [UnmetReason::Pending], "its deployment is under way");
    world.judge("db", true);
    world.report_running("db");
    assert_eq!(world.versions("web"), [0]);

    world.stop("db");
    world.obey("db");
    world.finish("web", Outcome::Lost);
    assert_eq!((world.versions("web"), world.hindrances("web")), (vec![0], vec![]));
    world.run("web", release(&web, "2"));
    world.finish("web", Outcome::Lost);
    assert_eq!((world.versions("web"), world.hindrances("web")), (vec![0], vec![UnmetReason::Stopped]));

    world.run("db", db);
    world.judge("db", true);
    world.report_running("db");
    world.obey("web");
    assert_eq!(world.versions("web"), [1]);
}
