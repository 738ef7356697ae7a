//! A restarted agent, with its stored orders fresh, stale or gone.

use orch_model::task::{Exit, TaskWait};
use orch_state::orders::Orders;

use super::*;

#[test]
fn an_agent_without_its_state_adopts_what_runs() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.restart_agent(Orders::default());
    bench.reports.clear();
    bench.advance_time(secs(60));
    bench.connect_and_sync();
    assert!(matches!(bench.events().next(), Some(Event::NodeRegistered { inventory, .. }) if inventory.len() == 1));
    assert_eq!(unexplained_counts(&bench), [0]);
    assert_eq!(
        (bench.starts.len(), bench.stops.len(), &bench.task_report(alloc, "web").state),
        (1, 0, &TaskState::Running)
    );
    bench.stop(alloc, STOP);
    assert_eq!(bench.stopped_tasks(), ["web"]);
}

#[test]
fn an_agent_without_a_log_restarts_tasks_and_their_restart_counts_survive_agent_restarts() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    for _ in 0..3 {
        bench.exit_unnoticed("web", Exit::Code(1));
        bench.restart_agent(bench.core.orders().clone());
        bench.advance_time(secs(60));
    }
    bench.connect_and_sync();
    assert_eq!((bench.starts.len(), bench.outcome(alloc)), (3, Some(Outcome::Failed)));
}

#[test]
fn a_restart_checkpoint_stands_for_the_claims_that_it_replaces() {
    let restart = RestartPolicy { limit: RetryLimit { attempts: 40, interval: secs(86_400) }, ..RESTART };
    for (restart_agent_after, next_start_is_unclaimed) in [(16, true), (16, false), (17, false), (35, false)] {
        let mut bench = Bench::new();
        let alloc = bench.place(&service(vec![Task { restart, ..task("web") }]));
        for exits in 1..=41 {
            assert_eq!(bench.starts.last().unwrap().attempt.number, exits - 1);
            bench.defers_starts = next_start_is_unclaimed && exits == restart_agent_after;
            bench.exit("web", 1);
            bench.advance_time(secs(60));
            if exits == restart_agent_after {
                bench.defers_starts = false;
                bench.restart_agent(Orders::default());
                bench.connect_and_sync();
            }
        }
        assert_eq!((bench.outcome(alloc), bench.task_report(alloc, "web").restarts), (Some(Outcome::Failed), 40));
        assert!(bench.claims.keys().map(|id| id.number).eq([0].into_iter().chain(32..=40)));
    }
}

#[test]
fn an_alloc_that_was_replaced_while_the_agent_was_down_never_restarts() {
    let mut bench = Bench::new();
    bench.place(&web());
    bench.exit_unnoticed("web", Exit::Signal(9));
    bench.now.wall = bench.now.wall + secs(600);
    bench.listed_allocs.clear();
    bench.restart_agent(bench.core.orders().clone());
    bench.connect();
    bench.advance_time(secs(10));
    bench.sync();
    bench.advance_time(secs(60));
    assert_eq!(bench.starts.len(), 1);
}

#[test]
fn a_finished_task_never_runs_again() {
    for exit in [Exit::Code(0), Exit::Unknown] {
        let mut bench = Bench::new();
        let alloc = bench.place(&batch(vec![task("work")]));
        bench.exit_unnoticed("work", exit);
        bench.restart_agent(Orders::default());
        bench.connect_and_sync();
        bench.advance_time(secs(60));
        let expected = if exit == Exit::Unknown { Outcome::Failed } else { Outcome::Complete };
        assert_eq!((bench.starts.len(), bench.outcome(alloc)), (1, Some(expected)));
    }
}

#[test]
fn a_stop_completes_even_if_the_agent_restarts_at_any_step_and_loses_the_order() {
    let slow = Task { shutdown_delay: secs(10), ..task("web") };
    let jobs = [
        web(),
        service(vec![slow]),
        service(vec![task("web"), with_lifecycle("proxy", LifecycleHook::Prestart, true)]),
    ];
    for (job, crashed_first, exits_before_restart) in
        jobs.iter().flat_map(|job| (0..8).map(move |n| (job, n % 2 == 1, n / 2)))
    {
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
        for _ in 0..exits_before_restart {
            exit_one(&mut bench);
        }

        bench.restart_agent(stale);
        for _ in 0..2 {
            exit_one(&mut bench);
            bench.advance_time(secs(60));
        }
        bench.connect_and_sync();
        assert_eq!(
            (bench.starts.len(), bench.outcome(alloc)),
            (starts, Some(Outcome::Stopped)),
            "{job:?} {exits_before_restart}"
        );
    }
}

#[test]
fn a_poststop_task_waits_for_a_sync_if_the_agent_restarted_during_the_stop() {
    let mut bench = Bench::new();
    let alloc = bench.place(&service(vec![task("web"), with_lifecycle("cleanup", LifecycleHook::Poststop, false)]));
    let stale = bench.core.orders().clone();
    bench.stop(alloc, STOP);
    bench.exit_unnoticed("web", Exit::Signal(2));
    bench.restart_agent(stale);
    bench.connect();
    bench.advance_time(secs(60));
    assert_eq!(
        bench.task_report(alloc, "cleanup").state,
        TaskState::Pending { waits_for: TaskWait::Sync, until: None }
    );
    bench.sync();
    assert_eq!(bench.started_tasks(), ["web", "cleanup"]);
}

#[test]
fn an_alloc_that_started_and_left_no_claim_fails() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.listed_allocs.get_mut(&alloc).unwrap().assignment.started = true;
    bench.claims.clear();
    bench.restart_agent(bench.core.orders().clone());
    bench.advance_time(secs(60));
    bench.connect_and_sync();
    assert_eq!((bench.starts.len(), bench.outcome(alloc)), (1, Some(Outcome::Failed)));
}

#[test]
fn an_alloc_whose_job_is_gone_ends_only_after_its_process() {
    let mut bench = Bench::new();
    let alloc = bench.place(&web());
    bench.restart_agent(Orders::default());
    let listed = &mut bench.listed_allocs.get_mut(&alloc).unwrap().assignment;
    (listed.version, listed.stop) = (Version(7), Some(STOP));
    bench.connect_and_sync();
    bench.advance_time(secs(600));
    assert_eq!((bench.stopped_tasks(), bench.outcome(alloc)), (vec!["web"], None));
    bench.exit("web", 0);
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));
}

#[test]
fn an_alloc_with_ports_waits_for_an_untracked_process_that_is_being_stopped() {
    let mut bench = Bench::new();
    bench.place_with_ports(&service(vec![task("old")]), &[80]);
    bench.listed_allocs.clear();
    bench.restart_agent(Orders::default());
    bench.place_with_ports(&web(), &[80]);
    bench.connect_and_sync();
    assert_eq!((bench.stopped_tasks(), bench.started_tasks()), (vec!["old"], vec!["old"]));
    bench.exit("old", 0);
    assert_eq!(bench.started_tasks(), ["old", "web"]);
}
