//! What templates mean for a task: its wait, its restarts and its `change_mode`.

use orch_model::AllocId;
use orch_model::job::{ChangeScript, OnChange, Template};
use orch_model::task::TaskWait;
use orch_state::orders::Orders;

use super::*;
use crate::AttemptId;
use crate::hooks::{ChangeResult, HookError, HookEvent, HookId, HookKind, HookOutput};

fn job_with_template(restart: RestartPolicy) -> JobVersion {
    service(vec![Task { templates: vec![Template::default()], restart, ..task("web") }])
}

fn send_hook_event(bench: &mut Bench, alloc: AllocId, event: HookEvent) {
    bench.feed(Input::Hook(HookId { alloc, task: Some("web".into()), kind: HookKind::Template }, event));
}

fn script_ended(alloc: AllocId, error: Option<&str>) -> HookEvent {
    let attempt = AttemptId { alloc, task: "web".into(), number: 0 };
    HookEvent::Updated(ChangeResult::ScriptEnded { attempt, error: error.map(Into::into), fail_on_error: true })
}

fn run_until_started(restart: RestartPolicy) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(&job_with_template(restart));
    send_hook_event(&mut bench, alloc, HookEvent::Ready);
    assert_eq!(bench.started_tasks(), ["web"]);
    (bench, alloc)
}

#[test]
fn a_wait_for_a_template_is_reported_and_has_a_deadline() {
    let mut bench = Bench::new();
    let alloc = bench.place(&job_with_template(RESTART));
    let wait = TaskWait::Template("key \"k\"".into());
    send_hook_event(&mut bench, alloc, HookEvent::Waiting(wait.clone()));
    bench.advance_time(secs(1));
    let state = &bench.task_report(alloc, "web").state;
    assert!(matches!(state, TaskState::Pending { waits_for, until: Some(_) } if *waits_for == wait), "{state:?}");

    bench.advance_time(secs(3700));
    assert_eq!(bench.hook_log(), ["Template Prepare", "Template Cancel"]);
    send_hook_event(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.hook_log()[2..], ["Template Prepare"]);
    assert!(bench.starts.is_empty());
    assert_eq!(bench.task_report(alloc, "web").restarts, 1);
}

#[test]
fn an_alloc_ends_only_after_its_rendering_has_stopped() {
    let mut bench = Bench::new();
    let alloc = bench.place(&job_with_template(RESTART));
    bench.stop(alloc, STOP);
    send_hook_event(&mut bench, alloc, HookEvent::Ready);
    assert!(bench.starts.is_empty() && bench.outcome(alloc).is_none());
    send_hook_event(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));
}

#[test]
fn a_restart_waits_for_the_templates_only_if_it_is_to_render_them() {
    for render_templates in [false, true] {
        let (mut bench, alloc) = run_until_started(RestartPolicy { render_templates, ..RESTART });
        bench.exit("web", 1);
        bench.advance_time(secs(30));
        send_hook_event(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
        assert_eq!(bench.starts.len(), if render_templates { 1 } else { 2 });
        assert_eq!(bench.hook_log()[1..] == ["Template Cancel", "Template Prepare(Refresh)"], render_templates);
    }
}

#[test]
fn a_restarted_agent_watches_templates_again_and_a_failure_does_not_stop_the_task() {
    let (mut bench, alloc) = run_until_started(RESTART);
    bench.restart_agent(Orders::default());
    bench.connect_and_sync();
    send_hook_event(&mut bench, alloc, HookEvent::Prepared(Err(HookError::transient("no descriptor"))));
    bench.advance_time(secs(61));
    assert_eq!(bench.hook_log()[1..], ["Template Prepare"; 2]);
    assert!(bench.stops.is_empty() && bench.starts.len() == 1);
}

#[test]
fn scripts_run_one_at_a_time_and_fail_on_error_fails_the_task() {
    let (mut bench, alloc) = run_until_started(RESTART);
    let script = ChangeScript { command: "c".into(), args: Vec::new(), timeout: secs(1), fail_on_error: true };
    for _ in 0..3 {
        send_hook_event(
            &mut bench,
            alloc,
            HookEvent::Output(HookOutput::Changed(vec![OnChange::Script(script.clone())])),
        );
    }
    send_hook_event(&mut bench, alloc, script_ended(alloc, None));
    assert_eq!(bench.hook_log()[1..], ["Template Script"; 2]);

    send_hook_event(&mut bench, alloc, script_ended(alloc, Some("exited with code 1")));
    assert_eq!(bench.stopped_tasks(), ["web"]);
    bench.exit("web", 0);
    send_hook_event(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Failed));
}
