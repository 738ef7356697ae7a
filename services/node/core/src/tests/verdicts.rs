//! The health verdict on each version of an alloc.

use std::sync::Arc;

use orch_model::AllocId;
use orch_model::job::{HealthCheck, HealthRule, UpdateStrategy};
use orch_state::orders::Orders;

use super::*;

pub fn with_health_check(check: HealthCheck, mut job: JobVersion) -> JobVersion {
    job.spec.groups[0].update = Some(UpdateStrategy {
        max_parallel: 1,
        health: HealthRule { check, min_healthy_time: secs(10), deadline: secs(100) },
        progress_deadline: secs(600),
        canary: 0,
        auto_promote: false,
        auto_revert: false,
        stagger: secs(30),
    });
    job
}

/// Each reported verdict, as the job version and whether it was healthy.
pub fn verdicts(bench: &Bench) -> Vec<(u64, bool)> {
    let verdict = |event: &Event| match *event {
        Event::AllocHealthJudged { version, healthy, .. } => Some((version.0, healthy)),
        _ => None,
    };
    bench.events().filter_map(verdict).collect()
}

/// Orders an update in place to the version after that of `job`.
pub fn update(bench: &mut Bench, alloc: AllocId, job: &JobVersion) {
    let job = Arc::new(JobVersion { version: job.version.next(), ..job.clone() });
    let listed = bench.listed_allocs.get_mut(&alloc).unwrap();
    (listed.assignment.version, listed.job) = (job.version, Arc::clone(&job));
    let order = Event::AllocUpdated { alloc, job: job.job.clone(), version: job.version, eval: STOP.eval };
    bench.send_orders(vec![job], vec![order]);
}

#[test]
fn each_version_is_healthy_once_its_tasks_have_run_for_long_enough() {
    let (mut bench, job) = (Bench::new(), with_health_check(HealthCheck::TaskStates, web()));
    let alloc = bench.place(&job);
    bench.advance_time(secs(9));
    bench.exit("web", 1);
    bench.advance_time(secs(25));
    assert_eq!(verdicts(&bench), [], "a restart begins the count again");
    bench.advance_time(secs(200));
    assert_eq!(verdicts(&bench), [(0, true)]);

    update(&mut bench, alloc, &job);
    bench.advance_time(secs(9));
    assert_eq!(verdicts(&bench), [(0, true)]);
    bench.advance_time(secs(1));
    assert_eq!(verdicts(&bench), [(0, true), (1, true)]);
}

#[test]
fn an_alloc_that_never_starts_is_unhealthy_at_its_deadline() {
    let mut bench = Bench::new();
    let tasks = vec![with_lifecycle("setup", LifecycleHook::Prestart, false), task("web")];
    bench.place(&with_health_check(HealthCheck::Checks, service(tasks)));
    bench.advance_time(secs(99));
    assert_eq!(verdicts(&bench), []);
    bench.advance_time(secs(1));
    bench.exit("setup", 0);
    bench.advance_time(secs(100));
    assert_eq!(verdicts(&bench), [(0, false)]);
}

#[test]
fn a_failed_alloc_gets_its_verdict_before_its_end_is_reported() {
    let (mut bench, mut job) = (Bench::new(), with_health_check(HealthCheck::Checks, web()));
    job.spec.groups[0].tasks[0].restart.limit.attempts = 0;
    bench.place(&job);
    bench.exit("web", 1);
    assert_eq!(verdicts(&bench), [(0, false)]);
    assert_eq!(bench.event_kinds().last(), Some(&"AllocEnded"));
}

#[test]
fn a_restarted_agent_gives_no_second_verdict() {
    for keeps_orders in [true, false] {
        let mut bench = Bench::new();
        bench.place(&with_health_check(HealthCheck::Checks, web()));
        bench.advance_time(secs(10));
        bench.restart_agent(if keeps_orders { bench.core.orders().clone() } else { Orders::default() });
        bench.connect();
        bench.advance_time(secs(200));
        bench.sync();
        bench.advance_time(secs(200));
        assert_eq!(verdicts(&bench), [(0, true)]);
    }
}

#[test]
fn there_is_no_verdict_with_manual_health_checks_or_for_a_stopped_alloc() {
    let mut bench = Bench::new();
    bench.place(&with_health_check(HealthCheck::Manual, web()));
    let stopped = bench.place(&with_health_check(HealthCheck::Checks, JobVersion { version: Version(1), ..web() }));
    bench.stop(stopped, STOP);
    bench.advance_time(secs(200));
    assert_eq!(verdicts(&bench), []);
}
