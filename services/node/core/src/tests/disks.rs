//! Sticky disks: who waits for them, and how long they are kept.

use std::time::Duration;

use orch_model::job::{DiskPolicy, JobVersion};
use orch_model::task::{TaskState, TaskWait};
use orch_model::{AllocId, Event};
use orch_state::orders::Orders;

use super::{Bench, secs, service, task};
use crate::testing::STOP;
use crate::{Handover, Input, Retention};

fn sticky() -> JobVersion {
    let mut job = service(vec![task("db")]);
    job.spec.groups[0].disk_policy = DiskPolicy::Sticky;
    job
}

/// A node that keeps no ended alloc of its own accord, and an alloc that has been told to stop.
fn stopping() -> (Bench, AllocId) {
    let mut bench = Bench::keeping(Retention { max_allocs: 0, ..Retention::default() });
    let old = bench.place(&sticky());
    bench.stop(old, STOP);
    (bench, old)
}

fn replace(bench: &mut Bench, holder: AllocId) -> AllocId {
    bench.predecessor = Some(holder);
    bench.place(&sticky())
}

#[test]
fn a_replacement_starts_once_the_log_knows_that_it_has_the_files() {
    let (mut bench, old) = stopping();
    let new = replace(&mut bench, old);
    bench.pass(secs(7_200));
    assert_eq!(bench.task(new, "db").state, TaskState::Pending { waits_for: TaskWait::Disk(old), until: None });
    assert!(bench.heirs.is_empty());

    bench.exit("db", 0);
    bench.feed(Input::Inherited(new, Handover::Failed("no room".into())));
    bench.pass(secs(6));
    assert_eq!(bench.heirs.len(), 2, "it is tried again");
    bench.log_is_up = false;
    bench.feed(Input::Inherited(new, Handover::Done));
    assert_eq!((bench.starts.len(), bench.cleaned.len()), (1, 0));

    bench.connect();
    let mut events = bench.reports.iter().flat_map(|report| &report.events);
    assert!(events.any(|event| matches!(event, Event::AllocDiskSettled { left: None, .. })));
    assert_eq!((bench.starts.len(), &bench.cleaned), (2, &vec![old]));
}

#[test]
fn files_that_nobody_has_taken_stay_for_a_day_under_any_agent() {
    let (mut bench, old) = stopping();
    bench.exit("db", 0);
    bench.restart(Orders::default());
    bench.reconnect();
    bench.pass(Duration::from_hours(23));
    assert!(bench.cleaned.is_empty());
    bench.pass(Duration::from_hours(1));
    assert_eq!(bench.cleaned, [old]);
}

#[test]
fn files_are_found_with_an_alloc_that_was_lost_as_it_took_them() {
    let (mut bench, old) = stopping();
    bench.exit("db", 0);
    let lost = replace(&mut bench, old);
    bench.restart(Orders::default());
    bench.live.remove(&lost);
    bench.reconnect();
    let new = replace(&mut bench, old);
    let last = bench.heirs.last().unwrap();
    assert_eq!((last.alloc, last.directories.clone()), (new, Some(vec![old, lost])));
    assert!(bench.cleaned.is_empty());
}
