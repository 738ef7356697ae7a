//! Sticky disks: when a replacement waits for one, and how long one is kept.

use std::time::Duration;

use orch_model::job::{DiskPolicy, JobVersion};
use orch_model::task::{TaskState, TaskWait};
use orch_model::{AllocId, Event};
use orch_state::orders::Orders;

use super::{Bench, secs, service, task};
use crate::hooks::{DiskOutcome, HookAction, HookError, HookEvent, HookId, HookKind, HookOutput, PrepareArgs};
use crate::testing::STOP;
use crate::{Input, Retention};

fn sticky_job() -> JobVersion {
    let mut job = service(vec![task("db")]);
    job.spec.groups[0].disk_policy = DiskPolicy::Sticky;
    job
}

/// Returns a node that keeps no ended alloc unless its disk is sticky, and an alloc that has been told to stop.
fn bench_with_stopping_alloc() -> (Bench, AllocId) {
    let mut bench = Bench::with_retention(Retention { max_allocs: 0, ..Retention::default() });
    let old = bench.place(&sticky_job());
    bench.stop(old, STOP);
    (bench, old)
}

fn place_replacement(bench: &mut Bench, previous: AllocId) -> AllocId {
    bench.previous_alloc = Some(previous);
    bench.place(&sticky_job())
}

fn finish_transfer(bench: &mut Bench, alloc: AllocId, result: Result<DiskOutcome, HookError>) {
    let event = HookEvent::Prepared(result.map(|outcome| Some(HookOutput::Disk(outcome))));
    bench.feed(Input::Hook(HookId::of_alloc(alloc, HookKind::Disk), event));
}

#[test]
fn files_that_arrive_after_a_stop_are_reported_before_the_end() {
    let (mut bench, old) = bench_with_stopping_alloc();
    bench.exit("db", 0);
    let new = place_replacement(&mut bench, old);
    bench.stop(new, STOP);
    assert_eq!((bench.outcome(new), bench.hook_actions.len()), (None, 1), "the transfer is not cancelled");
    finish_transfer(&mut bench, new, Ok(DiskOutcome::Transferred));
    assert!(bench.event_kinds().ends_with(&["AllocDiskSettled", "AllocEnded"]));
}

#[test]
fn a_replacement_starts_once_the_log_knows_that_it_has_the_files() {
    let (mut bench, old) = bench_with_stopping_alloc();
    let new = place_replacement(&mut bench, old);
    bench.advance_time(secs(7_200));
    assert_eq!(bench.task_report(new, "db").state, TaskState::Pending { waits_for: TaskWait::Disk(old), until: None });
    assert!(bench.hook_actions.is_empty());

    bench.exit("db", 0);
    finish_transfer(&mut bench, new, Err(HookError::transient("the disk is full")));
    bench.advance_time(secs(6));
    assert_eq!(bench.hook_actions.len(), 2, "it is tried again");
    bench.log_is_up = false;
    finish_transfer(&mut bench, new, Ok(DiskOutcome::Transferred));
    assert_eq!((bench.starts.len(), bench.cleaned.len()), (1, 0));

    bench.connect();
    let mut events = bench.reports.iter().flat_map(|report| &report.events);
    assert!(events.any(|event| matches!(event, Event::AllocDiskSettled { left: None, .. })));
    assert_eq!((bench.starts.len(), &bench.cleaned), (2, &vec![old]));
}

#[test]
fn files_that_no_alloc_takes_over_are_kept_for_a_day_after_an_agent_restart() {
    let (mut bench, old) = bench_with_stopping_alloc();
    bench.exit("db", 0);
    bench.restart_agent(Orders::default());
    bench.connect_and_sync();
    bench.advance_time(Duration::from_hours(23));
    assert!(bench.cleaned.is_empty());
    bench.advance_time(Duration::from_hours(1));
    assert_eq!(bench.cleaned, [old]);
}

#[test]
fn files_are_also_looked_for_in_a_replacement_that_was_lost_while_moving_them() {
    let (mut bench, old) = bench_with_stopping_alloc();
    bench.exit("db", 0);
    let lost = place_replacement(&mut bench, old);
    bench.restart_agent(Orders::default());
    bench.listed_allocs.remove(&lost);
    bench.connect_and_sync();
    let new = place_replacement(&mut bench, old);
    let Some((hook, HookAction::Prepare { args, .. })) = bench.hook_actions.last() else { panic!("no transfer") };
    assert_eq!((hook.alloc, args), (new, &PrepareArgs::LocalDisk(vec![old, lost])));
    assert!(bench.cleaned.is_empty());
}
