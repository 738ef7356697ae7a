//! A new agent, with its stored orders fresh, stale or gone.

use orch_model::task::{Exit, TaskWait};
use orch_state::orders::Orders;

use super::*;

#[test]
fn an_agent_without_its_state_adopts_what_runs() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.restart(Orders::default());
    bench.reports.clear();
    bench.pass(secs(60));
    bench.reconnect();
    assert!(matches!(bench.events().next(), Some(Event::NodeRegistered { inventory, .. }) if inventory.len() == 1));
    assert_eq!(unexplained(&bench), [0]);
    assert_eq!((bench.starts.len(), bench.stops.len(), &bench.task(alloc, "web").state), (1, 0, &TaskState::Running));
    bench.stop(alloc, STOP);
    assert_eq!(bench.stopped(), ["web"]);
}

#[test]
fn an_agent_that_is_cut_off_restarts_tasks_and_their_counts_survive_it() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    for _ in 0..3 {
        bench.exit_silently("web", Exit::Code(1));
        bench.restart(bench.core.orders().clone());
        bench.pass(secs(60));
    }
    bench.reconnect();
    assert_eq!((bench.starts.len(), bench.outcome(alloc)), (3, Some(Outcome::Failed)));
}

#[test]
fn a_restart_checkpoint_stands_for_the_claims_that_it_replaces() {
    let restart = RestartPolicy { limit: RetryLimit { attempts: 40, interval: secs(86_400) }, ..RESTART };
    for (replaced_after, before_its_claim) in [(16, true), (16, false), (17, false), (35, false)] {
        let mut bench = Bench::new();
        let alloc = bench.place(&service(vec![Task { restart, ..task("web") }]));
        for exits in 1..=41 {
            assert_eq!(bench.starts.last().unwrap().attempt.number, exits - 1);
            bench.defers_starts = before_its_claim && exits == replaced_after;
            bench.exit("web", 1);
            bench.pass(secs(60));
            if exits == replaced_after {
                bench.defers_starts = false;
                bench.restart(Orders::default());
                bench.reconnect();
            }
        }
        assert_eq!((bench.outcome(alloc), bench.task(alloc, "web").restarts), (Some(Outcome::Failed), 40));
        assert!(bench.claims.keys().map(|id| id.number).eq([0].into_iter().chain(32..=40)));
    }
}

#[test]
fn an_alloc_that_was_replaced_meanwhile_never_restarts() {
    let mut bench = Bench::new();
    bench.place(&web());
    bench.exit_silently("web", Exit::Signal(9));
    bench.now.wall = bench.now.wall + secs(600);
    bench.live.clear();
    bench.restart(bench.core.orders().clone());
    bench.connect();
    bench.pass(secs(10));
    bench.sync();
    bench.pass(secs(60));
    assert_eq!(bench.starts.len(), 1);
}

#[test]
fn a_finished_task_never_runs_again() {
    for exit in [Exit::Code(0), Exit::Unknown] {
        let mut bench = Bench::new();
        let alloc = bench.place(&batch(vec![task("work")]));
        bench.exit_silently("work", exit);
        bench.restart(Orders::default());
        bench.reconnect();
        bench.pass(secs(60));
        let expected = if exit == Exit::Unknown { Outcome::Failed } else { Outcome::Complete };
        assert_eq!((bench.starts.len(), bench.outcome(alloc)), (1, Some(expected)));
    }
}

#[test]
fn a_stop_outlives_the_agent_and_the_order_at_every_step() {
    let slow = Task { shutdown_delay: secs(10), ..task("web") };
    let jobs = [
        web(),
        service(vec![slow]),
        service(vec![task("web"), with_lifecycle("proxy", LifecycleHook::Prestart, true)]),
    ];
    for (job, crashed_first, steps) in jobs.iter().flat_map(|job| (0..8).map(move |n| (job, n % 2 == 1, n / 2))) {
        let mut bench = Bench::new();
        let alloc = bench.place(job);
        let (stale, starts) = (bench.core.orders().clone(), bench.starts.len());
        let exit_one = |bench: &mut Bench| {
            let live = bench.claims.values().rev().find(|attempt| attempt.is_live());
            if let Some(task) = live.map(|attempt| attempt.id.task.clone()) {
                bench.exit(&task, 1);
            }
        };
        if crashed_first {
            bench.exit("web", 1);
        }
        bench.stop(alloc, STOP);
        for _ in 0..steps {
            exit_one(&mut bench);
        }

        bench.restart(stale);
        for _ in 0..2 {
            exit_one(&mut bench);
            bench.pass(secs(60));
        }
        bench.reconnect();
        assert_eq!((bench.starts.len(), bench.outcome(alloc)), (starts, Some(Outcome::Stopped)), "{job:?} {steps}");
    }
}

#[test]
fn poststop_of_a_recovered_stop_waits_for_the_sync() {
    let mut bench = Bench::new();
    let alloc = bench.place(&service(vec![task("web"), with_lifecycle("cleanup", LifecycleHook::Poststop, false)]));
    let stale = bench.core.orders().clone();
    bench.stop(alloc, STOP);
    bench.exit_silently("web", Exit::Signal(2));
    bench.restart(stale);
    bench.connect();
    bench.pass(secs(60));
    assert_eq!(bench.task(alloc, "cleanup").state, TaskState::Pending { waits_for: TaskWait::Sync, until: None });
    bench.sync();
    assert_eq!(bench.started(), ["web", "cleanup"]);
}

#[test]
fn an_alloc_that_started_and_left_no_claim_fails() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.live.get_mut(&alloc).unwrap().0.started = true;
    bench.claims.clear();
    bench.restart(bench.core.orders().clone());
    bench.pass(secs(60));
    bench.reconnect();
    assert_eq!((bench.starts.len(), bench.outcome(alloc)), (1, Some(Outcome::Failed)));
}

#[test]
fn an_alloc_whose_job_is_gone_ends_only_after_its_process() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.restart(Orders::default());
    let listed = &mut bench.live.get_mut(&alloc).unwrap().0;
    (listed.version, listed.stop) = (Version(7), Some(STOP));
    bench.reconnect();
    bench.pass(secs(600));
    assert_eq!((bench.stopped(), bench.outcome(alloc)), (vec!["web"], None));
    bench.exit("web", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));
}

#[test]
fn an_unknown_process_that_is_being_ended_may_hold_any_port() {
    let mut bench = Bench::new();
    bench.place_on(&service(vec![task("old")]), &[80]);
    bench.live.clear();
    bench.restart(Orders::default());
    bench.place_on(&web(), &[80]);
    bench.reconnect();
    assert_eq!((bench.stopped(), bench.started()), (vec!["old"], vec!["old"]));
    bench.exit("old", 0);
    assert_eq!(bench.started(), ["old", "web"]);
}
