//! What templates mean for a task: its wait, its restarts and its `change_mode`.

use orch_model::AllocId;
use orch_model::job::{ChangeScript, OnChange, Template};
use orch_model::task::TaskWait;
use orch_state::orders::Orders;

use super::*;
use crate::AttemptId;
use crate::hooks::{ChangeResult, HookError, HookEvent, HookId, HookKind, HookOutput};

fn templated(restart: RestartPolicy) -> JobVersion {
    service(vec![Task { templates: vec![Template::default()], restart, ..task("web") }])
}

fn report(bench: &mut Bench, alloc: AllocId, event: HookEvent) {
    bench.feed(Input::Hook(HookId { alloc, task: Some("web".into()), kind: HookKind::Template }, event));
}

fn script_ended(alloc: AllocId, error: Option<&str>) -> HookEvent {
    let attempt = AttemptId { alloc, task: "web".into(), number: 0 };
    HookEvent::Updated(ChangeResult::ScriptEnded { attempt, error: error.map(Into::into), fail_on_error: true })
}

fn running(restart: RestartPolicy) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(restart));
    report(&mut bench, alloc, HookEvent::Ready);
    assert_eq!(bench.started(), ["web"]);
    (bench, alloc)
}

#[test]
fn a_wait_is_visible_and_has_a_deadline() {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(RESTART));
    let wait = TaskWait::Template("key \"k\"".into());
    report(&mut bench, alloc, HookEvent::Waiting(wait.clone()));
    bench.pass(secs(1));
    let state = &bench.task(alloc, "web").state;
    assert!(matches!(state, TaskState::Pending { waits_for, until: Some(_) } if *waits_for == wait), "{state:?}");

    bench.pass(secs(3700));
    assert_eq!(bench.hook_log(), ["Template Prepare", "Template Cancel"]);
    report(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.hook_log()[2..], ["Template Prepare"]);
    assert!(bench.starts.is_empty());
    assert_eq!(bench.task(alloc, "web").restarts, 1);
}

#[test]
fn an_alloc_ends_only_after_its_rendering_has_stopped() {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(RESTART));
    bench.stop(alloc, STOP);
    report(&mut bench, alloc, HookEvent::Ready);
    assert!(bench.starts.is_empty() && bench.outcome(alloc).is_none());
    report(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));
}

#[test]
fn a_restart_waits_for_the_templates_only_if_it_is_to_render_them() {
    for render_templates in [false, true] {
        let (mut bench, alloc) = running(RestartPolicy { render_templates, ..RESTART });
        bench.exit("web", 1);
        bench.pass(secs(30));
        report(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
        assert_eq!(bench.starts.len(), if render_templates { 1 } else { 2 });
        assert_eq!(bench.hook_log()[1..] == ["Template Cancel", "Template Prepare(Refresh)"], render_templates);
    }
}

#[test]
fn a_new_agent_watches_again_and_a_failure_spares_the_running_task() {
    let (mut bench, alloc) = running(RESTART);
    bench.restart(Orders::default());
    bench.reconnect();
    report(&mut bench, alloc, HookEvent::Prepared(Err(HookError::transient("no descriptor"))));
    bench.pass(secs(61));
    assert_eq!(bench.hook_log()[1..], ["Template Prepare"; 2]);
    assert!(bench.stops.is_empty() && bench.starts.len() == 1);
}

#[test]
fn scripts_run_one_at_a_time_and_fail_on_error_fails_the_task() {
    let (mut bench, alloc) = running(RESTART);
    let script = ChangeScript { command: "c".into(), args: Vec::new(), timeout: secs(1), fail_on_error: true };
    for _ in 0..3 {
        report(&mut bench, alloc, HookEvent::Output(HookOutput::Changed(vec![OnChange::Script(script.clone())])));
    }
    report(&mut bench, alloc, script_ended(alloc, None));
    assert_eq!(bench.hook_log()[1..], ["Template Script"; 2]);

    report(&mut bench, alloc, script_ended(alloc, Some("exited with code 1")));
    assert_eq!(bench.stopped(), ["web"]);
    bench.exit("web", 0);
    report(&mut bench, alloc, HookEvent::Prepared(Ok(None)));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Failed));
}
