//! Checks, restarts on request, and run limits.

use orch_model::job::{Check, CheckRestart, HealthCheck, Listing, Service, Thresholds};
use orch_model::service::CheckStatus::{self, Critical, Passing, Pending, Warning};
use orch_model::task::{Action, Exit};
use orch_state::orders::Orders;

use super::verdicts::{update, verdicts, with_health_check};
use super::*;

fn job_with_check(change: impl FnOnce(&mut Check)) -> JobVersion {
    let mut check = Check { name: "alive".into(), interval: secs(10), timeout: secs(1), ..Check::default() };
    change(&mut check);
    let listing = Listing { tags: vec!["${NOMAD_GROUP_NAME} ${1}".into()], ..Listing::default() };
    let (name, port) = ("web".into(), Some("port-80".into()));
    let mut job = with_health_check(HealthCheck::Checks, web());
    job.spec.groups[0].services = vec![Service { name, port, listing, checks: vec![check], ..Service::default() }];
    job
}

/// The first check's status in each report. `None` where no service is registered.
fn statuses(bench: &Bench) -> Vec<Option<CheckStatus>> {
    let status = |event: &Event| match event {
        Event::AllocServicesChanged { services, .. } => Some(services.first().map(|service| service.checks[0].status)),
        _ => None,
    };
    bench.events().filter_map(status).collect()
}

#[test]
fn only_changes_are_reported_and_the_verdict_waits_for_the_checks() {
    let mut bench = Bench::new();
    bench.check_status = Critical;
    let job = job_with_check(|check| check.thresholds = Thresholds { passing: 2, warning: 1, critical: 3 });
    let alloc = bench.place_with_ports(&job, &[80]);
    bench.advance_time(secs(45));
    assert_eq!(verdicts(&bench), []);
    bench.check_status = Passing;
    bench.advance_time(secs(500));
    assert_eq!(verdicts(&bench), [(0, true)]);

    let service = &bench.listed_allocs[&alloc].assignment.services[0];
    assert_eq!((&*service.address, service.port, &*service.listing.tags[0]), ("127.0.0.1", Some(80), "group ${1}"));
    update(&mut bench, alloc, &job);
    bench.advance_time(secs(20));
    bench.stop(alloc, STOP);
    assert_eq!(statuses(&bench), [Some(Pending), Some(Warning), Some(Critical), Some(Passing), None]);
}

#[test]
fn a_restarted_agent_resumes_a_check_from_its_status_in_the_log() {
    for keeps_orders in [true, false] {
        let mut bench = Bench::new();
        bench.place_with_ports(
            &job_with_check(|check| check.thresholds = Thresholds { passing: 3, warning: 0, critical: 3 }),
            &[80],
        );
        bench.advance_time(secs(60));
        bench.restart_agent(if keeps_orders { bench.core.orders().clone() } else { Orders::default() });
        bench.check_status = Critical;
        bench.connect_and_sync();
        bench.advance_time(secs(15));
        bench.check_status = Passing;
        bench.advance_time(secs(100));
        assert_eq!(statuses(&bench), [Some(Pending), Some(Passing)]);
    }
}

#[test]
fn a_failing_check_restarts_its_task_within_the_restart_policy() {
    let mut bench = Bench::new();
    bench.check_status = Critical;
    let restart = CheckRestart { limit: 2, grace: secs(15), ignore_warnings: false };
    let alloc = bench.place_with_ports(&job_with_check(|check| check.restart = Some(restart)), &[80]);
    bench.advance_time(secs(29));
    assert!(bench.stops.is_empty());
    for number in 0..3 {
        while bench.stops.last().is_none_or(|stop| stop.number != number) {
            assert!(bench.now.steady < secs(500), "attempt {number} is never stopped");
            bench.advance_time(secs(1));
        }
        bench.exit("web", 0);
    }
    assert_eq!((bench.starts.len(), bench.outcome(alloc)), (3, Some(Outcome::Failed)));
}

#[test]
fn a_requested_restart_is_exempt_from_the_restart_policy_and_survives_an_agent_restart() {
    let mut bench = Bench::new();
    let alloc = bench.place(&batch(vec![task("work")]));
    for round in 1..=5 {
        bench.core.act(alloc, None, &Action::Restart { all_tasks: false }, &"user:ann".into(), bench.now).unwrap();
        bench.feed(Input::Timer);
        bench.exit_unnoticed("work", Exit::Code(0));
        bench.restart_agent(Orders::default());
        bench.connect_and_sync();
        assert_eq!((bench.starts.len(), bench.outcome(alloc)), (round + 1, None));
    }
    bench.core.act(alloc, None, &Action::Restart { all_tasks: false }, &"user:ann".into(), bench.now).unwrap();
    bench.feed(Input::Timer);
    let orders = bench.core.orders().clone();
    bench.stop(alloc, STOP);
    bench.exit_unnoticed("work", Exit::Code(0));
    bench.restart_agent(orders);
    bench.advance_time(secs(60));
    assert_eq!(bench.starts.len(), 6, "a stop wins over a restart, even for an agent that has lost the order");
}

#[test]
fn a_restart_of_all_tasks_runs_them_again_in_their_order_even_across_agents() {
    let lifecycles = [
        ("init", LifecycleHook::Prestart, false),
        ("proxy", LifecycleHook::Prestart, true),
        ("warm", LifecycleHook::Poststart, false),
    ];
    for restarts_agent in [false, true] {
        let mut tasks = Vec::from(lifecycles.map(|(name, hook, sidecar)| with_lifecycle(name, hook, sidecar)));
        tasks.push(task("main"));
        let mut bench = Bench::new();
        let alloc = bench.place(&service(tasks));
        bench.exit("init", 0);
        bench.exit("warm", 0);
        let act = |bench: &mut Bench| {
            let acted = bench.core.act(alloc, None, &Action::Restart { all_tasks: true }, &"ann".into(), bench.now);
            bench.feed(Input::Timer);
            acted
        };
        act(&mut bench).unwrap();
        assert!(act(&mut bench).is_err(), "its tasks are stopping");
        for (exiting, started) in [("main", 0), ("proxy", 2), ("init", 4)] {
            if restarts_agent {
                bench.restart_agent(Orders::default());
                bench.connect_and_sync();
            }
            bench.exit(exiting, 0);
            assert_eq!(bench.started_tasks()[4..], ["init", "proxy", "main", "warm"][..started]);
        }
        assert_eq!(bench.outcome(alloc), None);
    }
}

#[test]
fn max_run_duration_survives_an_agent_restart_and_skips_poststop() {
    let (mut bench, mut job) =
        (Bench::new(), batch(vec![task("work"), with_lifecycle("after", LifecycleHook::Poststop, false)]));
    job.spec.groups[0].max_run_duration = Some(secs(100));
    let alloc = bench.place(&job);
    bench.advance_time(secs(60));
    bench.restart_agent(Orders::default());
    bench.connect_and_sync();
    bench.advance_time(secs(39));
    assert!(bench.stops.is_empty());
    bench.advance_time(secs(1));
    bench.exit("work", 1);
    assert_eq!((bench.started_tasks(), bench.outcome(alloc)), (vec!["work"], Some(Outcome::Complete)));
}

#[test]
fn a_node_that_is_cut_off_stops_only_the_allocs_with_stop_on_client_after() {
    let (mut bench, mut job) = (Bench::new(), JobVersion { version: Version(1), ..service(vec![task("wary")]) });
    job.spec.groups[0].disconnect.stop_on_node_after = Some(secs(60));
    bench.place(&web());
    bench.place(&job);
    bench.advance_time(secs(50));
    let reply = orch_model::live::HeartbeatReply { epoch: EPOCH, interval: secs(10), known_as: None, time: None };
    bench.feed(Input::Heartbeat(reply));
    bench.advance_time(secs(70));
    assert!(bench.stops.is_empty());
    bench.advance_time(secs(5));
    assert_eq!(bench.stopped_tasks(), ["wary"]);
}
