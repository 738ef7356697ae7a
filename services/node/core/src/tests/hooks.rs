//! The hook runner's rules, across several hooks: order, retries, deadlines and teardown.

use orch_model::AllocId;
use orch_model::job::{Artifact, NetworkMode, Template};
use orch_model::task::{Action, TaskEventKind, TaskWait};
use orch_state::orders::Orders;

use super::*;
use crate::hooks::{HookError, HookEvent, HookId, HookKind};

const DONE: HookEvent = HookEvent::Prepared(Ok(None));

fn with_artifact_and_template(task: Task) -> Task {
    Task { artifacts: vec![Artifact::default()], templates: vec![Template::default()], ..task }
}

fn job_with_all_hooks() -> JobVersion {
    let mut job = service(vec![with_artifact_and_template(task("web"))]);
    job.spec.groups[0].network.mode = NetworkMode::Bridge;
    job
}

fn send_hook_event(bench: &mut Bench, alloc: AllocId, kind: HookKind, event: HookEvent) {
    bench.feed(Input::Hook(HookId { alloc, task: Some("web".into()), kind }, event));
}

fn run_until_started(job: &JobVersion) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(job);
    send_hook_event(&mut bench, alloc, HookKind::Artifact, DONE);
    send_hook_event(&mut bench, alloc, HookKind::Template, HookEvent::Ready);
    (bench, alloc)
}

#[test]
fn hooks_prepare_in_order_and_the_task_starts_last() {
    let mut bench = Bench::new();
    bench.networks_fail = true;
    let alloc = bench.place(&job_with_all_hooks());
    assert!(bench.hook_actions.is_empty());
    bench.networks_fail = false;
    bench.advance_time(secs(2));
    assert_eq!(bench.hook_log(), ["Artifact Prepare"]);
    send_hook_event(&mut bench, alloc, HookKind::Artifact, DONE);
    assert_eq!(bench.hook_log(), ["Artifact Prepare", "Template Prepare"]);
    assert!(bench.starts.is_empty());
    send_hook_event(&mut bench, alloc, HookKind::Template, HookEvent::Ready);
    assert_eq!(bench.started_tasks(), ["web"]);
}

#[test]
fn hooks_are_torn_down_in_reverse_order_before_the_alloc_ends() {
    let (mut bench, alloc) = run_until_started(&job_with_all_hooks());
    bench.stop(alloc, STOP);
    bench.exit("web", 0);
    bench.advance_time(secs(60));
    assert_eq!(bench.hook_log()[2..], ["Template Cancel"]);
    assert_eq!((bench.networks.len(), bench.outcome(alloc)), (1, None));
    send_hook_event(&mut bench, alloc, HookKind::Template, DONE);
    assert_eq!((bench.networks.len(), bench.outcome(alloc)), (0, Some(Outcome::Stopped)));
}

#[test]
fn a_teardown_that_keeps_failing_says_why_once() {
    let (mut bench, alloc) = run_until_started(&job_with_all_hooks());
    bench.networks_fail = true;
    bench.stop(alloc, STOP);
    bench.exit("web", 0);
    send_hook_event(&mut bench, alloc, HookKind::Template, DONE);
    bench.advance_time(secs(60));
    let expected = TaskEventKind::Driver { message: "its network could not be removed yet: no iptables".into() };
    assert_eq!(bench.task_report(alloc, "web").events.iter().filter(|event| event.what == expected).count(), 1);
    assert_eq!(bench.outcome(alloc), None);
}

#[test]
fn a_teardown_that_hangs_is_reported_once_with_the_hook_that_holds_it_up() {
    let (mut bench, alloc) = run_until_started(&job_with_all_hooks());
    bench.stop(alloc, STOP);
    bench.exit("web", 0);
    bench.advance_time(secs(60));
    let message = "the alloc cannot end yet: its template hook is still being torn down".into();
    let (expected, report) = (TaskEventKind::Driver { message }, bench.task_report(alloc, "web"));
    assert!(matches!(report.state, TaskState::Dead { failed: false, .. }));
    assert_eq!(report.events.iter().filter(|event| event.what == expected).count(), 1);
    assert_eq!(bench.outcome(alloc), None);
}

#[test]
fn only_a_transient_error_is_left_to_the_restart_policy() {
    for (error, outcome) in
        [(HookError::transient("503"), None), (HookError::permanent("bad URL"), Some(Outcome::Failed))]
    {
        let mut bench = Bench::new();
        let alloc = bench.place(&job_with_all_hooks());
        send_hook_event(&mut bench, alloc, HookKind::Artifact, HookEvent::Prepared(Err(error)));
        bench.advance_time(secs(30));
        assert_eq!(bench.outcome(alloc), outcome);
        assert_eq!(bench.hook_actions.len(), if outcome.is_none() { 2 } else { 1 });
    }
}

#[test]
fn a_network_setup_that_hangs_fails_its_alloc_at_the_reported_deadline() {
    let mut bench = Bench::new();
    bench.networks_hang = true;
    let alloc = bench.place(&job_with_all_hooks());
    let until = Some(bench.now.wall + secs(300));
    bench.advance_time(secs(299));
    assert_eq!(bench.task_report(alloc, "web").state, TaskState::Pending { waits_for: TaskWait::Network, until });
    bench.advance_time(secs(1));
    assert!(matches!(bench.task_report(alloc, "web").state, TaskState::Dead { failed: true, .. }));
    assert_eq!(bench.outcome(alloc), None, "the call in flight may still create a network that has to be removed");

    bench.networks_hang = false;
    bench.feed(Input::Hook(HookId::of_alloc(alloc, HookKind::Network), DONE));
    assert_eq!((bench.outcome(alloc), bench.starts.len()), (Some(Outcome::Failed), 0));
}

#[test]
fn time_without_a_sync_does_not_count_against_a_hook() {
    let mut bench = Bench::new();
    bench.networks_fail = true;
    let alloc = bench.place(&job_with_all_hooks());
    // A gap in the count of orders makes the node ask for a new sync.
    bench.order_count = bench.order_count.next();
    bench.send_orders(Vec::new(), Vec::new());
    bench.advance_time(secs(900));
    bench.networks_fail = false;
    bench.sync();
    assert_eq!((bench.outcome(alloc), bench.hook_log()), (None, vec!["Artifact Prepare".to_owned()]));
}

#[test]
fn a_restarted_agent_prepares_a_running_tasks_hooks_again_only_if_it_has_templates() {
    let artifacts_only = service(vec![Task { templates: Vec::new(), ..with_artifact_and_template(task("web")) }]);
    for (job, expected) in
        [(job_with_all_hooks(), &["Artifact Prepare", "Template Prepare"][..]), (artifacts_only, &[])]
    {
        let (mut bench, alloc) = run_until_started(&job);
        bench.hook_actions.clear();
        bench.restart_agent(Orders::default());
        bench.connect_and_sync();
        send_hook_event(&mut bench, alloc, HookKind::Artifact, DONE);
        assert_eq!(bench.hook_log(), expected);
        assert_eq!((bench.starts.len(), bench.stops.len()), (1, 0));
    }
}

#[test]
fn a_task_that_is_restarted_during_hook_teardown_waits_for_the_teardown_and_prepares_again() {
    let (mut bench, alloc) = run_until_started(&service(vec![
        with_artifact_and_template(with_lifecycle("web", LifecycleHook::Prestart, false)),
        task("main"),
    ]));
    bench.exit("web", 0);
    bench.core.act(alloc, None, &Action::Restart { all_tasks: true }, &"ann".into(), bench.now).unwrap();
    bench.feed(Input::Timer);
    bench.exit("main", 0);
    assert_eq!(bench.hook_log()[2..], ["Template Cancel"]);
    send_hook_event(&mut bench, alloc, HookKind::Template, DONE);
    send_hook_event(&mut bench, alloc, HookKind::Artifact, DONE);
    assert_eq!(bench.hook_log()[3..], ["Artifact Prepare", "Template Prepare(Refresh)"]);
    assert_eq!(bench.started_tasks(), ["web", "main"]);
    send_hook_event(&mut bench, alloc, HookKind::Template, HookEvent::Ready);
    assert_eq!(bench.started_tasks(), ["web", "main", "web"]);
}
