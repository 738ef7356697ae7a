//! Restarts, task order and stops.

use orch_model::alloc::{Order, StopOrder};
use orch_model::task::{TaskEventKind, TaskWait};

use super::*;
use crate::{MAX_STARTS, StartFailure};

#[test]
fn a_plain_alloc_makes_four_events_and_then_needs_no_timer() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.advance_time(secs(60));
    assert_eq!(bench.core.next_deadline(), None);
    let order = bench.index.next();
    bench.stop(alloc, STOP);
    assert_eq!((bench.stopped_tasks(), bench.outcome(alloc)), (vec!["web"], None));
    bench.exit("web", 0);
    bench.advance_time(secs(60));
    assert_eq!(bench.event_kinds(), ["AllocAcked", "AllocTransitioned", "AllocAcked", "AllocEnded"]);
    assert_eq!((bench.outcome(alloc), bench.reports[3].cause), (Some(Outcome::Stopped), Some(order)));
    assert!(bench.end_marks.is_empty() && bench.core.orders().get(alloc).is_none());
}

#[test]
fn a_service_restarts_even_after_exit_0_until_its_limit() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    for restarts in 1..=2 {
        bench.exit("web", 0);
        let state = bench.task_report(alloc, "web").state.clone();
        let TaskState::Pending { waits_for: TaskWait::RestartDelay, until: Some(until) } = state else { panic!() };
        assert!((secs(16)..=secs(20)).contains(&until.since(bench.now.wall)));
        bench.advance_time(secs(15));
        assert_eq!(bench.starts.len(), restarts);
        bench.advance_time(secs(5));
        assert_eq!(bench.starts.len(), restarts + 1);
    }
    bench.exit("web", 0);
    assert_eq!((bench.outcome(alloc), bench.task_report(alloc, "web").restarts), (Some(Outcome::Failed), 2));
}

#[test]
fn mode_delay_waits_for_the_next_interval() {
    let restart = RestartPolicy { limit: RetryLimit { attempts: 0, interval: secs(100) }, ..RESTART };
    let mut bench = Bench::new();
    bench.place(&service(vec![Task { restart: RestartPolicy { mode: RestartMode::Delay, ..restart }, ..task("web") }]));
    bench.advance_time(secs(10));
    bench.exit("web", 1);
    bench.advance_time(secs(89));
    assert_eq!(bench.starts.len(), 1);
    bench.advance_time(secs(1));
    assert_eq!(bench.starts.len(), 2);
}

#[test]
fn a_task_that_fails_for_good_ends_its_siblings_first() {
    let mut bench = Bench::new();
    bench.defers_starts = true;
    let alloc = bench.place(&service(vec![task("good"), task("bad")]));
    let (good, bad) = (bench.starts[0].attempt.clone(), bench.starts[1].attempt.clone());
    bench.feed(Input::StartFailed(bad, StartFailure::permanent("no such command")));
    assert!(bench.stops.is_empty(), "a stop must not overtake its start");
    let good = bench.claim(good, EPOCH);
    bench.feed(Input::Started(good));
    assert_eq!((bench.stopped_tasks(), bench.outcome(alloc)), (vec!["good"], None));
    bench.exit("good", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Failed));
    let blamed = TaskEventKind::SiblingFailed { task: "bad".into() };
    assert!(bench.task_report(alloc, "good").events.iter().any(|event| event.what == blamed));
}

#[test]
fn lifecycle_tasks_run_in_their_order() {
    let mut bench = Bench::new();
    let alloc = bench.place(&batch(vec![
        with_lifecycle("cleanup", LifecycleHook::Poststop, false),
        with_lifecycle("announce", LifecycleHook::Poststart, false),
        task("main"),
        with_lifecycle("init", LifecycleHook::Prestart, false),
        with_lifecycle("proxy", LifecycleHook::Prestart, true),
    ]));
    assert_eq!(bench.started_tasks(), ["init", "proxy"]);
    assert_eq!(
        bench.task_report(alloc, "main").state,
        TaskState::Pending { waits_for: TaskWait::Task("init".into()), until: None }
    );
    bench.exit("init", 0);
    assert_eq!(bench.started_tasks()[2..], ["main", "announce"]);
    bench.exit("announce", 0);
    bench.exit("main", 0);
    assert_eq!((bench.stopped_tasks(), bench.starts.len()), (vec!["proxy"], 4));
    bench.exit("proxy", 130);
    assert_eq!((bench.started_tasks()[4], bench.outcome(alloc)), ("cleanup", None));
    bench.exit("cleanup", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Complete));
}

#[test]
fn the_leader_ends_the_others() {
    let mut bench = Bench::new();
    let alloc = bench.place(&batch(vec![task("follower"), Task { leader: true, ..task("leader") }]));
    bench.exit("leader", 0);
    assert_eq!(bench.stopped_tasks(), ["follower"]);
    bench.exit("follower", 1);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Complete));
}

#[test]
fn a_stop_honours_shutdown_delays_and_the_stop_order_and_times_out_poststop_tasks() {
    let leader = Task { leader: true, shutdown_delay: secs(3), ..task("leader") };
    let others = [
        with_lifecycle("proxy", LifecycleHook::Prestart, true),
        with_lifecycle("cleanup", LifecycleHook::Poststop, false),
    ];
    let mut job = service([task("other"), leader].into_iter().chain(others).collect());
    job.spec.groups[0].shutdown_delay = secs(10);
    let mut bench = Bench::new();
    let alloc = bench.place(&job);
    bench.stop(alloc, STOP);
    bench.advance_time(secs(12));
    assert!(bench.stops.is_empty() && matches!(bench.task_report(alloc, "leader").state, TaskState::Stopping { .. }));
    bench.advance_time(secs(1));
    for task in ["leader", "other", "proxy"] {
        assert_eq!(bench.stopped_tasks().last(), Some(&task));
        bench.exit(task, 0);
    }
    bench.advance_time(secs(300));
    assert_eq!((bench.started_tasks()[3], bench.stops.len()), ("cleanup", 3));
    bench.advance_time(secs(60));
    bench.exit("cleanup", 0);
    assert_eq!((bench.stopped_tasks()[3], bench.outcome(alloc)), ("cleanup", Some(Outcome::Stopped)));

    let alloc = bench.place(&job);
    bench.stop(alloc, StopOrder { skip_shutdown_delay: true, ..STOP });
    assert_eq!(bench.stopped_tasks().last(), Some(&"leader"));
}

#[test]
fn a_batch_task_is_complete_only_if_it_ended_by_itself() {
    let mut bench = Bench::new();
    let alloc = bench.place(&batch(vec![task("work")]));
    bench.stop(alloc, STOP);
    bench.exit("work", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));

    let alloc = bench.place(&batch(vec![Task { shutdown_delay: secs(9), ..task("work") }]));
    bench.stop(alloc, STOP);
    bench.exit("work", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Complete));
}

#[test]
fn a_stop_is_repeated_until_it_has_worked() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.stop(alloc, STOP);
    bench.feed(Input::StopFailed(bench.stops[0].clone()));
    bench.advance_time(secs(1));
    assert_eq!(bench.stops.len(), 2);
    bench.advance_time(secs(10));
    assert!(bench.stops.len() > 2 && bench.outcome(alloc).is_none());
}

#[test]
fn concurrent_starts_are_limited_and_do_not_delay_a_stop() {
    let mut bench = Bench::new();
    let running = bench.place(&web());
    bench.defers_starts = true;
    let allocs: Vec<_> = (0..MAX_STARTS + 3).map(|_| bench.place(&web())).collect();
    assert_eq!(bench.starts.len(), 1 + MAX_STARTS);
    bench.stop(running, STOP);
    bench.stop(allocs[MAX_STARTS], STOP);
    assert_eq!((bench.stops.len(), bench.outcome(allocs[MAX_STARTS])), (1, Some(Outcome::Stopped)));

    bench.feed(Input::StartFailed(bench.starts[1].attempt.clone(), StartFailure::transient("no descriptors")));
    assert_eq!(bench.starts.last().unwrap().attempt.alloc, allocs[MAX_STARTS + 1]);
    bench.advance_time(secs(1));
    let last = allocs[MAX_STARTS + 2];
    assert!(matches!(
        bench.task_report(last, "web").state,
        TaskState::Pending { waits_for: TaskWait::Start, until: Some(_) }
    ));
    bench.advance_time(secs(1200));
    assert_eq!(bench.outcome(last), Some(Outcome::Failed));
}

#[test]
fn an_update_in_place_keeps_the_process_and_applies_the_new_restart_policy() {
    let mut bench = Bench::new();
    let alloc = bench.place(&service(vec![task("a"), task("b")]));
    let strict = RestartPolicy { limit: RetryLimit { attempts: 0, ..RESTART.limit }, ..RESTART };
    let job = JobVersion { version: Version(1), ..service(vec![Task { restart: strict, ..task("b") }, task("a")]) };
    let update = Event::AllocUpdated { alloc, job: job.job.clone(), version: job.version, eval: STOP.eval };
    bench.send_orders(vec![job.into()], vec![update]);
    assert!(matches!(bench.events().last(), Some(Event::AllocAcked { order: Order::Update(Version(1)), .. })));
    assert!(bench.stops.is_empty());
    bench.exit("b", 1);
    assert_eq!((bench.stopped_tasks(), bench.starts.len()), (vec!["a"], 2));
}

#[test]
fn a_new_alloc_waits_for_the_port_of_a_lost_one() {
    let mut bench = Bench::new();
    let old = bench.place_with_ports(
        &service(vec![task("old"), with_lifecycle("cleanup", LifecycleHook::Poststop, false)]),
        &[80],
    );
    bench.declare_lost(old);
    let new = bench.place_with_ports(&JobVersion { version: Version(1), ..web() }, &[443, 80]);
    bench.advance_time(secs(1));
    let state = &bench.task_report(new, "web").state;
    let port = TaskWait::Port { port: 80, holder: old };
    assert!(matches!(state, TaskState::Pending { waits_for, until: Some(_) } if *waits_for == port));
    bench.exit("old", 0);
    assert_eq!(bench.started_tasks(), ["old", "web"]);
}
