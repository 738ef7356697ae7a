//! An alloc that runs, and that a sync does not list.

use orch_model::node::Workload;
use orch_model::{AllocId, Entropy};
use orch_state::orders::Orders;

use super::*;

/// A new agent, whose log no longer lists the alloc that it runs.
fn unlisted(keeps_state: bool, log_knows_alloc: Option<bool>) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.live.clear();
    bench.log_knows_alloc = log_knows_alloc;
    bench.restart(if keeps_state { bench.core.orders().clone() } else { Orders::default() });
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
    for keeps_state in [true, false] {
        let (mut bench, alloc) = unlisted(keeps_state, None);
        bench.reconnect();
        bench.pass(secs(600));
        bench.scan();
        assert_eq!((bench.stops.len(), strays(&bench)[0].alloc), (0, alloc));
        bench.log_knows_alloc = Some(true);
        bench.scan();
        assert_eq!(bench.stopped(), ["web"]);
    }
}

#[test]
fn an_alloc_that_the_log_has_forgotten_is_left_to_an_operator_by_every_later_agent() {
    for keeps_state in [true, false] {
        let (mut bench, alloc) = unlisted(keeps_state, Some(false));
        bench.reconnect();
        let [stray] = &strays(&bench)[..] else { panic!("{:?}", bench.reports) };
        assert!(stray.forgotten && stray.group.as_ref().is_some_and(|group| group.job == web().job));

        // Once the record is older than the history's retention, the log replies that it knows the alloc.
        bench.log_knows_alloc = Some(true);
        bench.restart(Orders::default());
        bench.reconnect();
        bench.scan();
        assert_eq!(bench.stops, []);
        bench.core.end_stray(alloc, bench.now).unwrap();
        bench.feed(Input::Timer);
        bench.exit("web", 0);
        assert_eq!((bench.stopped(), strays(&bench)), (vec!["web"], vec![]));
    }
}

#[test]
fn a_later_epoch_can_end_only_the_allocs_that_it_has_listed() {
    let mut bench = Bench::new();
    let (listed, forgotten) = (bench.place(&service(vec![task("listed")])), bench.place(&web()));
    bench.live.remove(&forgotten);
    bench.epoch = EPOCH.successor(&mut Entropy::from_seed(1));
    bench.restart(bench.core.orders().clone());
    bench.reconnect();
    assert_eq!((bench.stops.len(), strays(&bench)[0].epoch), (0, Some(EPOCH)));
    assert!(bench.core.end_stray(listed, bench.now).is_err());

    bench.live.clear();
    bench.restart(Orders::default());
    bench.reconnect();
    assert_eq!(bench.stopped(), ["listed"]);
}
