//! An alloc that runs, and that a sync does not list.

use orch_model::node::Workload;
use orch_model::{AllocId, Entropy};
use orch_state::orders::Orders;

use super::*;

/// Runs an alloc, drops it from what a sync lists, and restarts the agent. `log_knows_alloc` is the reply when the
/// agent asks the log's history about the alloc, and `None` means that no service can tell.
fn restart_with_unlisted_alloc(keeps_orders: bool, log_knows_alloc: Option<bool>) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.listed_allocs.clear();
    bench.log_knows_alloc = log_knows_alloc;
    bench.restart_agent(if keeps_orders { bench.core.orders().clone() } else { Orders::default() });
    (bench, alloc)
}

fn strays(bench: &Bench) -> Vec<Workload> {
    let reported = bench.events().rev().find_map(|event| match event {
        Event::InventoryChanged { differences, .. } => Some(differences.unexplained.clone()),
        _ => None,
    });
    reported.unwrap()
}

#[test]
fn an_unlisted_alloc_is_ended_only_if_the_history_knows_it() {
    for keeps_orders in [true, false] {
        let (mut bench, alloc) = restart_with_unlisted_alloc(keeps_orders, None);
        bench.connect_and_sync();
        bench.advance_time(secs(600));
        bench.scan();
        assert_eq!((bench.stops.len(), strays(&bench)[0].alloc), (0, alloc));
        bench.log_knows_alloc = Some(true);
        bench.scan();
        assert_eq!(bench.stopped_tasks(), ["web"]);
    }
}

#[test]
fn an_alloc_that_the_log_has_forgotten_is_left_to_an_operator_by_every_later_agent() {
    for keeps_orders in [true, false] {
        let (mut bench, alloc) = restart_with_unlisted_alloc(keeps_orders, Some(false));
        let outdated_orders = bench.core.orders().clone();
        bench.connect_and_sync();
        let [stray] = &strays(&bench)[..] else { panic!("{:?}", bench.reports) };
        assert!(stray.forgotten && stray.group.as_ref().is_some_and(|group| group.job == web().job));

        // A log that no longer keeps history as old as the alloc's record replies that it knows the alloc. The agent
        // must go by the first reply, which it has saved, even if its stored orders are from before that.
        bench.log_knows_alloc = Some(true);
        bench.restart_agent(outdated_orders);
        bench.connect_and_sync();
        bench.scan();
        assert_eq!(bench.stops, []);
        bench.core.end_stray(alloc, bench.now).unwrap();
        bench.feed(Input::Timer);
        bench.exit("web", 0);
        assert_eq!((bench.stopped_tasks(), strays(&bench)), (vec!["web"], vec![]));
    }
}

#[test]
fn a_later_epoch_can_end_only_the_allocs_that_it_has_listed() {
    let mut bench = Bench::new();
    let (listed, forgotten) = (bench.place(&service(vec![task("listed")])), bench.place(&web()));
    bench.listed_allocs.remove(&forgotten);
    bench.epoch = EPOCH.successor(&mut Entropy::from_seed(1));
    bench.restart_agent(bench.core.orders().clone());
    bench.connect_and_sync();
    assert_eq!((bench.stops.len(), strays(&bench)[0].epoch), (0, Some(EPOCH)));
    assert!(bench.core.end_stray(listed, bench.now).is_err());

    bench.listed_allocs.clear();
    bench.restart_agent(Orders::default());
    bench.connect_and_sync();
    assert_eq!(bench.stopped_tasks(), ["listed"]);
}
