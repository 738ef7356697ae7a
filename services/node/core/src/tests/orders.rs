//! Registrations, syncs, inventory scans, reports and clean-ups.

use orch_model::draft::MAX_RECORD_BYTES;
use orch_model::id::OrderCount;
use orch_model::live::{HeartbeatReply, KnownNode};
use orch_model::record::encoded_len;
use orch_model::task::Exit;
use orch_model::{AllocId, Epoch};
use orch_state::orders::Orders;

use super::*;
use crate::testing::NODE;
use crate::{AttemptId, DiskUse, Effect, Inventory, Retention};

/// Gives the core a heartbeat reply. `known` is whether the scheduler holds the node to be down, and how many records
/// of orders it has sent. `None` means that it does not know the node.
fn heartbeat(bench: &mut Bench, known: Option<(bool, OrderCount)>) {
    let known = known.map(|(down, orders)| KnownNode { registration: bench.registration, down, orders });
    bench.feed(Input::Heartbeat(HeartbeatReply { epoch: EPOCH, interval: secs(1), known_as: known, time: None }));
}

#[test]
fn after_a_missed_order_nothing_new_starts_until_the_new_registration_is_answered() {
    let mut bench = Bench::new();
    let earlier = bench.registration;
    // Skipping a number makes the node see that it has missed an order, and register again.
    bench.order_count = bench.order_count.next();
    bench.place(&web());
    let current = std::mem::replace(&mut bench.registration, earlier);
    bench.sync();
    assert_eq!((bench.event_kinds(), bench.starts.len()), (vec!["NodeRegistered"], 0));

    bench.registration = current;
    bench.order_count = OrderCount::ZERO;
    bench.sync();
    assert_eq!((bench.starts.len(), bench.registration), (1, current));
}

#[test]
fn a_sync_that_lacks_a_page_ends_nothing() {
    let mut bench = Bench::new();
    bench.place(&web());
    let page = Event::AllocsListed { node: NODE, page: 1, allocs: Vec::new() };
    let end = Event::NodeSynced { node: NODE, registration: bench.registration, pages: 2, as_of: bench.index };
    bench.send_orders(Vec::new(), vec![page, end]);
    assert!(bench.stops.is_empty() && !bench.core.is_synced());
}

#[test]
fn a_node_registers_again_only_if_heartbeat_replies_keep_disagreeing_with_it() {
    let mut bench = Bench::new();
    for _ in 0..5 {
        let ahead = bench.order_count.next();
        heartbeat(&mut bench, Some((false, ahead)));
        bench.advance_time(secs(10));
        bench.send_orders(Vec::new(), Vec::new());
    }
    heartbeat(&mut bench, Some((true, OrderCount(1))));
    heartbeat(&mut bench, None);
    assert!(bench.core.is_synced());

    for known in [None, Some((true, OrderCount(7))), Some((false, OrderCount(99)))] {
        heartbeat(&mut bench, known);
        bench.advance_time(secs(6));
        heartbeat(&mut bench, known);
        assert!(!bench.core.is_synced(), "{known:?}");
        bench.sync();
    }
    assert_eq!(bench.event_kinds(), ["NodeRegistered"; 3]);
}

#[test]
fn a_registration_keeps_its_id_after_a_failed_append_and_gets_a_new_one_if_unanswered() {
    let mut bench = Bench::new();
    bench.restart_agent(Orders::default());
    bench.feed(Input::Connected(EPOCH));
    let first = bench.core.next_report(bench.now).unwrap();
    assert!(bench.core.next_report(bench.now).is_none());
    bench.log_is_up = true;
    bench.feed(Input::AppendFailed);
    assert!(bench.reports.is_empty());
    bench.advance_time(secs(60));
    assert_eq!(bench.reports, [first]);

    let unanswered = bench.registration;
    heartbeat(&mut bench, None);
    assert_ne!(bench.registration, unanswered);
}

#[test]
fn reports_coalesce_within_the_record_size_limit_and_a_failed_one_is_sent_again() {
    let mut bench = Bench::new();
    bench.log_is_up = false;
    let allocs: Vec<_> = (0..3000).map(|_| bench.place(&web())).collect();
    bench.core.next_report(bench.now).unwrap();
    bench.log_is_up = true;
    bench.feed(Input::AppendFailed);
    bench.advance_time(secs(1));
    assert_eq!(bench.events().count(), 2 * allocs.len());
    assert!((2..10).contains(&bench.reports.len()));
    assert!(bench.reports.iter().all(|report| encoded_len(&report.events) < MAX_RECORD_BYTES));
}

#[test]
fn a_stray_is_reported_and_only_a_sync_of_its_epoch_ends_it() {
    let mut bench = Bench::new();
    for (alloc, task, epoch) in [(1, "ours", EPOCH), (2, "foreign", Epoch::from_u128(9))] {
        bench.claim(AttemptId { alloc: AllocId::from_u128(alloc), task: task.into(), number: 0 }, epoch);
    }
    bench.scan();
    assert!(bench.reports.is_empty());
    bench.scan();
    bench.scan();
    assert_eq!((unexplained_counts(&bench), bench.stops.len()), (vec![2], 0));
    bench.sync();
    bench.scan();
    assert_eq!(bench.stopped_tasks(), ["ours", "ours"]);
    bench.exit("ours", 0);
    assert_eq!(unexplained_counts(&bench), [2, 1]);
}

#[test]
fn scans_make_up_for_lost_notifications_and_find_vanished_tasks() {
    let mut bench = Bench::new();
    let done = bench.place(&batch(vec![task("done")]));
    bench.exit_unnoticed("done", Exit::Code(0));
    bench.scan();
    assert_eq!(bench.outcome(done), Some(Outcome::Complete));

    let gone = bench.place(&JobVersion { version: Version(1), ..batch(vec![task("gone")]) });
    bench.claims.clear();
    bench.scan();
    assert_eq!(bench.outcome(gone), None);
    bench.scan();
    bench.scan();
    assert_eq!((bench.outcome(gone), unexplained_counts(&bench).len()), (Some(Outcome::Failed), 2));
}

#[test]
fn a_stale_sync_makes_the_node_report_an_end_again_and_never_restarts_a_removed_alloc() {
    for (max_allocs, ends) in [(1, 2), (0, 1)] {
        let mut bench = Bench::with_retention(Retention { max_allocs, ..Retention::default() });
        bench.place(&batch(vec![task("work")]));
        let (as_of, listed) = (bench.index, bench.listed_allocs.clone());
        bench.exit("work", 0);
        bench.listed_allocs = listed;
        bench.sync_as_of(as_of);
        assert_eq!(bench.event_kinds().iter().filter(|&&kind| kind == "AllocEnded").count(), ends);
        assert_eq!((bench.starts.len(), bench.core.orders().allocs().count()), (1, 0));
    }
}

#[test]
fn allocs_whose_end_is_in_the_log_are_cleaned_up_when_too_many_or_when_the_disk_is_full() {
    let mut bench = Bench::with_retention(Retention { max_allocs: 1, ..Retention::default() });
    bench.log_is_up = false;
    let allocs: Vec<_> = (0..3).map(|_| bench.place(&batch(vec![task("work")]))).collect();
    for _ in &allocs {
        bench.exit("work", 0);
    }
    assert!(bench.cleaned.is_empty());
    bench.log_is_up = true;
    bench.advance_time(secs(60));
    assert_eq!(bench.cleaned, allocs[..2]);

    bench.advance_time(secs(60));
    let full = Inventory { attempts: Vec::new(), disk: DiskUse { bytes_percent: 95, ..DiskUse::default() } };
    let effects = bench.core.handle(Input::Scanned(full), bench.now);
    assert!(matches!(effects[..], [Effect::CleanUp(alloc)] if alloc == allocs[2]));
    bench.feed(Input::CleanUpFailed(allocs[2]));
    bench.advance_time(secs(5));
    assert_eq!(bench.cleaned, allocs);
}

#[test]
fn ending_everything_waits_for_no_delay_and_starts_nothing() {
    let mut bench = Bench::new();
    bench.place(&service(vec![
        Task { shutdown_delay: secs(9), ..task("web") },
        with_lifecycle("last", LifecycleHook::Poststop, false),
    ]));
    bench.feed(Input::EndEverything);
    bench.place(&web());
    assert!(bench.core.runs_anything() && bench.stopped_tasks() == ["web"]);
    bench.exit("web", 0);
    assert!(!bench.core.runs_anything() && bench.started_tasks() == ["web"]);
}
