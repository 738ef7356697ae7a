//! What artifacts and templates mean for a task.

use orch_model::AllocId;
use orch_model::job::{ChangeScript, OnChange, Template};
use orch_model::task::TaskWait;
use orch_state::orders::Orders;

use super::*;
use crate::{AttemptId, Chore, Progress, StartFailure};

fn templated(restart: RestartPolicy) -> JobVersion {
    service(vec![Task { templates: vec![Template::default()], restart, ..task("web") }])
}

fn report(bench: &mut Bench, alloc: AllocId, progress: Progress) {
    bench.feed(Input::Furnishing(AttemptId { alloc, task: "web".into(), number: 0 }, progress));
}

fn running(restart: RestartPolicy) -> (Bench, AllocId) {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(restart));
    report(&mut bench, alloc, Progress::Ready);
    assert_eq!(bench.started(), ["web"]);
    (bench, alloc)
}

#[test]
fn a_wait_is_visible_and_has_a_deadline() {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(RESTART));
    let wait = TaskWait::Template("key \"k\"".into());
    report(&mut bench, alloc, Progress::Waiting(wait.clone()));
    bench.pass(secs(1));
    let state = &bench.task(alloc, "web").state;
    assert!(matches!(state, TaskState::Pending { waits_for, until: Some(_) } if *waits_for == wait), "{state:?}");

    bench.pass(secs(3700));
    assert!(matches!(bench.chores[..], [Chore::Begin { .. }, Chore::Dismiss(_)]));
    report(&mut bench, alloc, Progress::Ended(None));
    assert!(matches!(bench.chores[2..], [Chore::Begin { .. }]) && bench.starts.is_empty());
    assert_eq!(bench.task(alloc, "web").restarts, 1);
}

#[test]
fn an_alloc_ends_only_after_its_worker() {
    let mut bench = Bench::new();
    let alloc = bench.place(&templated(RESTART));
    bench.stop(alloc, STOP);
    report(&mut bench, alloc, Progress::Ready);
    assert!(bench.starts.is_empty() && bench.outcome(alloc).is_none());
    report(&mut bench, alloc, Progress::Ended(None));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Stopped));
}

#[test]
fn a_restart_waits_for_the_templates_only_if_it_is_to_render_them() {
    for render_templates in [false, true] {
        let (mut bench, alloc) = running(RestartPolicy { render_templates, ..RESTART });
        bench.exit("web", 1);
        bench.pass(secs(30));
        report(&mut bench, alloc, Progress::Ended(None));
        assert_eq!(bench.starts.len(), if render_templates { 1 } else { 2 });
        assert_eq!(matches!(bench.chores[1..], [_, Chore::Begin { afresh: true, .. }]), render_templates);
    }
}

#[test]
fn a_new_agent_watches_again_and_a_worker_s_failure_spares_the_task() {
    let (mut bench, alloc) = running(RESTART);
    bench.restart(Orders::default());
    bench.reconnect();
    report(&mut bench, alloc, Progress::Ended(Some(StartFailure::passing("no descriptor"))));
    bench.pass(secs(61));
    assert!(matches!(bench.chores[1..], [Chore::Begin { afresh: false, .. }, Chore::Begin { afresh: false, .. }]));
    assert!(bench.stops.is_empty() && bench.starts.len() == 1);
}

#[test]
fn scripts_take_turns_and_a_vital_one_fails_the_task() {
    let (mut bench, alloc) = running(RESTART);
    let script = ChangeScript { command: "c".into(), args: Vec::new(), timeout: secs(1), fail_on_error: true };
    for _ in 0..3 {
        report(&mut bench, alloc, Progress::Changed(vec![OnChange::Script(script.clone())]));
    }
    report(&mut bench, alloc, Progress::ScriptRan { fault: None, is_vital: true });
    assert!(matches!(bench.chores[1..], [Chore::Script { .. }, Chore::Script { .. }]));

    report(&mut bench, alloc, Progress::ScriptRan { fault: Some("exited with code 1".into()), is_vital: true });
    assert_eq!(bench.stopped(), ["web"]);
    bench.exit("web", 0);
    report(&mut bench, alloc, Progress::Ended(None));
    assert_eq!(bench.outcome(alloc), Some(Outcome::Failed));
}
