//! What a node tells a scheduler about its clock, and about whether the log is up to date.

use orch_model::live::HeartbeatReply;
use orch_model::{Event, Timestamp};
use orch_state::orders::Orders;

use super::{Bench, secs, service, task};
use crate::Input;
use crate::testing::EPOCH;

fn heartbeat_at(bench: &mut Bench, time: Timestamp) {
    bench.feed(Input::Heartbeat(HeartbeatReply { epoch: EPOCH, interval: secs(5), known_as: None, time: Some(time) }));
}

#[test]
fn a_node_whose_clock_is_behind_uses_the_schedulers_time_and_reports_the_skew() {
    let mut bench = Bench::new();
    let scheduler_time = bench.now.wall + secs(7_200);
    heartbeat_at(&mut bench, scheduler_time);
    let Event::NodeRegistered { info, .. } = &bench.reports[0].events[0] else { panic!("{:?}", bench.reports) };
    assert_eq!(info.clock_skew_seconds(), Some(-7_200));

    bench.sync();
    let alloc = bench.place(&service(vec![task("web")]));
    assert_eq!(
        (bench.core.record_time(bench.now), bench.task_report(alloc, "web").started),
        (scheduler_time, Some(scheduler_time))
    );

    bench.now.wall = scheduler_time;
    heartbeat_at(&mut bench, scheduler_time);
    assert_eq!((bench.core.record_time(bench.now), bench.core.info().clock_skew_seconds()), (scheduler_time, None));
}

#[test]
fn a_confirmation_excludes_allocs_with_unreported_changes() {
    let mut bench = Bench::new();
    let alloc = bench.place(&service(vec![task("web")]));
    bench.advance_time(secs(1));
    assert!(bench.core.confirmation().unwrap().except.is_empty());

    bench.log_is_up = false;
    bench.exit("web", 1);
    assert_eq!(bench.core.confirmation().unwrap().except, [alloc].into());
    bench.restart_agent(Orders::default());
    assert_eq!(bench.core.confirmation(), None);
}
