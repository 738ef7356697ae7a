//! Tests that a periodic job launches at most once for each slot (scheduled time), and that a job waits for its
//! dependencies.

use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Phase};
use orch_model::eval::WaitReason;
use orch_model::job::*;
use orch_model::scope::Scope;
use orch_model::task::{TaskReport, TaskState};
use orch_model::{Event, Incarnation, JobKey, Subject, Timestamp, Version};

use super::fixtures::{self, ONE_BY_ONE, job, service, with_new_env};
use super::world::{World, key};

const MINUTE: Duration = Duration::from_mins(1);

fn periodic(kind: JobKind, cron: &str, change: impl FnOnce(&mut Periodic)) -> JobSpec {
    let crons = vec![cron.to_owned()];
    let time_zone = "UTC".into();
    let mut periodic = Periodic { crons, singular: false, time_zone, prohibit_overlap: false, enabled: true };
    change(&mut periodic);
    JobSpec { periodic: Some(periodic), ..job(kind, 1) }
}

fn depending_on(other: &str, condition: Condition, spec: JobSpec) -> JobSpec {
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

    fn end_all(&mut self, id: &str, outcome: Outcome) {
        for alloc in self.active_allocs(id) {
            self.end(&alloc, outcome);
        }
    }

    fn report_running(&mut self, id: &str) {
        let task =
            TaskReport { name: "t".into(), state: TaskState::Running, started: None, restarts: 0, events: Vec::new() };
        let tasks: Arc<[_]> = [task].into();
        for alloc in self.active_allocs(id) {
            let event = Event::AllocTransitioned {
                alloc: alloc.id(),
                job: key(id),
                phase: Phase::Running,
                tasks: tasks.clone(),
            };
            self.append_and_settle(Subject::Report(alloc.node()), event);
        }
    }

    fn unmet_dependencies(&self, id: &str) -> Vec<UnmetReason> {
        let unmet_reason = |(_, reason)| if let WaitReason::Dependency(_, unmet) = reason { Some(unmet) } else { None };
        self.waiting(id).into_iter().filter_map(unmet_reason).collect()
    }
}

/// Returns the UTC times at which `cron`, in New York's time zone, launches in the three days after Unix time `start`.
fn launches_in_three_days(cron: &str, start: i64) -> Vec<String> {
    let (mut world, _) = World::with_nodes(0);
    world.now.wall = Timestamp::from_nanos(start * 1_000_000_000);
    world.run("night", periodic(JobKind::Batch, cron, |block| block.time_zone = "America/New_York".into()));
    for _ in 0..3 * 24 * 6 {
        world.advance_clock(10 * MINUTE);
        world.settle();
    }
    let time = |id: &String| id.strip_prefix("night/periodic-").unwrap().parse::<i64>().unwrap() * 1_000_000_000;
    world.launched().iter().map(|id| Timestamp::from_nanos(time(id)).to_string()[..16].to_owned()).collect()
}

#[test]
fn a_time_that_daylight_saving_skips_has_no_launch_and_one_that_it_repeats_has_two() {
    assert_eq!(launches_in_three_days("30 2 * * *", 1_804_896_000), ["2027-03-13T07:30", "2027-03-15T06:30"]);
    assert_eq!(
        launches_in_three_days("30 1 * * *", 1_793_404_800),
        ["2026-10-31T05:30", "2026-11-01T05:30", "2026-11-01T06:30", "2026-11-02T06:30"]
    );
}

#[test]
fn a_slot_launches_once_across_lost_drafts_and_failovers_and_missed_slots_do_not_pile_up() {
    let (mut world, _) = World::with_nodes(0);
    world.run("p", periodic(JobKind::Batch, "* * * * *", |_| {}));
    assert_eq!(world.scheduler.idle_timeout(world.now), Some(MINUTE));

    world.advance_clock(MINUTE);
    assert!(world.scheduler.decide(&world.cluster, world.now).is_some(), "this draft never lands");
    world.scheduler.abandon(world.now);
    world.settle();
    let child = "p/periodic-60";
    world.append_and_settle(
        Subject::Intent,
        Event::JobCollected { job: key(child), incarnation: world.incarnation(child) },
    );
    world.now.wall = world.now.wall - MINUTE;
    world.fail_over();
    world.run_for_seconds(70);
    assert_eq!(world.launched(), [child]);

    world.advance_clock(10 * MINUTE);
    world.fail_over();
    assert_eq!(world.launched(), [child, "p/periodic-660"]);
}

#[test]
fn a_disabled_parameterized_or_stopped_job_launches_no_slot() {
    let (mut world, _) = World::with_nodes(0);
    let spec = periodic(JobKind::Batch, "* * * * *", |_| {});
    world.run("off", periodic(JobKind::Batch, "* * * * *", |block| block.enabled = false));
    world.run("template", JobSpec { parameterized: Some(Parameterized::default()), ..spec.clone() });
    world.run("p", spec.clone());
    world.stop("p");
    world.run_for_seconds(150);
    world.run("p", spec.clone());
    assert_eq!(world.launched().len(), 0);

    // The job is updated after a slot is due but before the scheduler has acted on it. The slot still launches.
    world.advance_clock(MINUTE);
    world.run("p", with_new_env(&spec, "2"));
    assert_eq!(world.launched(), ["p/periodic-180"]);
}

#[test]
fn a_slot_that_would_overlap_is_skipped_for_good() {
    let (mut world, _) = World::with_nodes(1);
    let retry = ReschedulePolicy { limit: None, delay: MINUTE, backoff: Backoff::Constant, max_delay: MINUTE };
    let spec = periodic(JobKind::Batch, "* * * * *", |block| block.prohibit_overlap = true);
    world.run("p", fixtures::with_group(spec, |group| group.reschedule = Some(retry)));
    world.run_for_seconds(130);
    // A child that waits to be rescheduled has no live alloc, but has not finished.
    world.end_all("p/periodic-60", Outcome::Failed);
    world.run_for_seconds(70);
    world.end_all("p/periodic-60", Outcome::Complete);
    assert_eq!(world.launched(), ["p/periodic-60"]);
    world.run_for_seconds(40);
    assert_eq!(world.launched(), ["p/periodic-60", "p/periodic-240"]);
    assert_eq!(world.allocs("p", |_| true).len(), 0);
}

#[test]
fn a_job_says_what_it_waits_for_and_starts_when_its_dependency_is_met() {
    let (mut world, _) = World::with_nodes(1);
    world.run("load", depending_on("extract", Condition::Complete, job(JobKind::Batch, 1)));
    assert_eq!(world.unmet_dependencies("load"), [UnmetReason::Missing]);
    let extract = job(JobKind::Batch, 2);
    world.run("extract", extract.clone());
    assert_eq!(world.unmet_dependencies("load"), [UnmetReason::Pending]);
    world.end(&world.active_allocs("extract")[0], Outcome::Complete);
    world.end_all("extract", Outcome::Failed);
    assert_eq!(world.unmet_dependencies("load"), [UnmetReason::Failed]);
    world.stop("extract");
    assert_eq!(world.unmet_dependencies("load"), [UnmetReason::Stopped]);

    world.run("extract", extract);
    world.fail_over();
    assert_eq!(world.active_allocs("load").len(), 0);
    world.end_all("extract", Outcome::Complete);
    assert_eq!((world.active_allocs("load").len(), world.waiting("load").len()), (1, 0));

    world.run("web", service(1, |_| {}));
    world.run("never", depending_on("web", Condition::Complete, job(JobKind::Batch, 1)));
    assert_eq!(world.unmet_dependencies("never"), [UnmetReason::Unsuited]);
}

#[test]
fn each_version_waits_for_its_dependencies_once_and_the_earlier_version_runs_meanwhile() {
    let (mut world, _) = World::with_nodes(1);
    let db = service(2, |group| group.update = Some(ONE_BY_ONE));
    let web = depending_on("db", Condition::Healthy, service(1, |_| {}));
    world.run("db", db.clone());
    world.run("web", web.clone());
    world.report_running("db");
    assert_eq!(world.unmet_dependencies("web"), [UnmetReason::Pending], "its deployment is under way");
    world.report_health("db", true);
    world.report_running("db");
    assert_eq!(world.versions("web"), [0]);

    world.stop("db");
    world.end_stopping("db");
    world.end_all("web", Outcome::Lost);
    assert_eq!((world.versions("web"), world.unmet_dependencies("web")), (vec![0], vec![]));
    world.run("web", with_new_env(&web, "2"));
    world.end_all("web", Outcome::Lost);
    assert_eq!((world.versions("web"), world.unmet_dependencies("web")), (vec![0], vec![UnmetReason::Stopped]));

    world.run("db", db);
    world.report_health("db", true);
    world.report_running("db");
    world.end_stopping("web");
    assert_eq!(world.versions("web"), [1]);
}

#[test]
fn a_launch_that_is_not_admitted_is_retried_later() {
    let (mut world, _) = World::with_nodes(0);
    let job = JobKey::new("team", "p").unwrap();
    let spec = periodic(JobKind::Batch, "* * * * *", |_| {});
    let definition = Arc::new(JobVersion { job, incarnation: Incarnation::from_u128(1), version: Version::ZERO, spec });
    world.append_and_settle(Subject::Intent, Event::JobRegistered { definition, created: None });
    world.run_for_seconds(65);
    assert!(world.launched().is_empty(), "the job's namespace does not exist");

    let team = Scope { name: "team".into(), ..Scope::default() };
    world.append_and_settle(Subject::Intent, Event::NamespaceSet(Arc::new(team)));
    world.run_for_seconds(10);
    assert_eq!(world.launched(), ["p/periodic-60"]);
}
