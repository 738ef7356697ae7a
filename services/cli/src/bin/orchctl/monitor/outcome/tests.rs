//! Tests of outcomes. In each, a request at index 10 has registered version 1 of a job, and its eval is complete.

use orch_model::{AllocId, NodeId, Timestamp};
use orch_nomad::eval::PlacementMetrics;
use orch_nomad::task::{TaskEvent, TaskStatus};
use orch_nomad::wait::{GroupWait, Wait};
use serde_json::json;

use super::*;

const REQUEST_INDEX: u64 = 10;

fn alloc(index: u64, version: u64, desired_status: &str, client_status: &str) -> Allocation {
    let alloc = json!({
        "ID": AllocId::from_u128(index.into()), "Name": "web.g[0]", "Namespace": "default", "JobID": "web",
        "EvalID": EvalId::from_u128(1), "NodeID": NodeId::from_u128(1), "TaskGroup": "g", "JobVersion": version,
        "DesiredStatus": desired_status, "ClientStatus": client_status, "ClientDescription": "", "TaskStates": null,
        "CreateIndex": index, "ModifyIndex": index, "CreateTime": 1, "ModifyTime": 1, "Waiting": [],
    });
    serde_json::from_value(alloc).unwrap()
}

fn eval(index: u64, status: &str) -> Evaluation {
    let eval = json!({
        "ID": EvalId::from_u128(index.into()), "Namespace": "default", "JobID": "web", "TriggeredBy": "job-register",
        "Status": status, "CreateIndex": index, "ModifyIndex": index, "CreateTime": 1, "ModifyTime": 1, "Waiting": [],
    });
    serde_json::from_value(eval).unwrap()
}

fn outcome(kind: JobKind, goal: Goal, follow_up: Option<Evaluation>, allocs: &[Allocation]) -> Option<Outcome> {
    let job = TrackedJob { id: "web".into(), version: Version(1), kind, wants_allocs: true, is_dead: false };
    let mut evals = vec![eval(REQUEST_INDEX, "complete")];
    evals.extend(follow_up);
    let change = TrackedChange { job, eval: Some(evals[0].id), deployment: None, goal };
    change.outcome(JobSnapshot { evals: &evals, deployments: &[], allocs })
}

fn service_exit_code(follow_up: Option<Evaluation>, allocs: &[Allocation]) -> Option<u8> {
    outcome(JobKind::Service, Goal::Running, follow_up, allocs).map(|outcome| outcome.exit_code)
}

#[test]
fn an_update_is_followed_until_its_replacement_runs() {
    let awaiting_exit = || {
        let wait = Wait { what: "exits".to_owned(), until: Some(Timestamp::from_nanos(1)) };
        Some(Evaluation { waiting: vec![GroupWait { task_group: "g".into(), count: 1, wait }], ..eval(11, "blocked") })
    };
    let old = || alloc(1, 0, "stop", "complete");
    assert_eq!(service_exit_code(awaiting_exit(), &[alloc(1, 0, "stop", "running")]), None);
    assert_eq!(service_exit_code(awaiting_exit(), &[old()]), None);
    assert_eq!(service_exit_code(None, &[old(), alloc(12, 1, "run", "pending")]), None);
    assert_eq!(service_exit_code(None, &[old(), alloc(12, 1, "run", "running")]), Some(EXIT_SUCCESS));
}

#[test]
fn a_job_without_capacity_says_why_and_does_not_wait() {
    let mut metrics = PlacementMetrics { nodes_evaluated: 2, ..PlacementMetrics::default() };
    metrics.dimension_exhausted.insert("memory".to_owned(), 2);
    let mut blocked = eval(11, "blocked");
    blocked.failed_groups.insert("g".into(), metrics);

    let unplaced = outcome(JobKind::Service, Goal::Running, Some(blocked), &[]).unwrap();
    let text = unplaced.lines.join("\n");
    assert_eq!(unplaced.exit_code, EXIT_UNPLACED);
    assert!(text.contains("2 nodes short of memory") && text.contains("stays queued"), "{text}");
    assert_eq!(outcome(JobKind::System, Goal::Running, None, &[]).unwrap().exit_code, EXIT_UNPLACED);
}

#[test]
fn a_failing_task_is_shown_with_its_events() {
    let event = |kind: &str, message: &str| TaskEvent {
        kind: kind.into(),
        display_message: message.to_owned(),
        ..TaskEvent::default()
    };
    let task = TaskState {
        state: TaskStatus::Pending,
        failed: false,
        paused: "",
        restarts: 1,
        last_restart: None,
        started_at: None,
        finished_at: None,
        events: vec![event("Terminated", "exited with code 3"), event(TaskEvent::RESTARTING, "")],
    };
    let mut allocs = [alloc(12, 1, "run", "pending")];
    allocs[0].task_states.insert("app".into(), task);
    for (kind, exit_code) in [(JobKind::Service, EXIT_FAILED), (JobKind::Batch, EXIT_SUCCESS)] {
        let failing = outcome(kind, Goal::Running, None, &allocs).unwrap();
        let text = failing.lines.join("\n");
        assert!(failing.exit_code == exit_code && text.contains("exited with code 3"), "{text}");
    }
}

#[test]
fn earlier_failures_do_not_count() {
    let replaced = [alloc(2, 1, "run", "failed"), alloc(12, 1, "run", "running")];
    assert_eq!(service_exit_code(None, &replaced), Some(EXIT_SUCCESS));
    assert_eq!(service_exit_code(Some(eval(11, "pending")), &[alloc(2, 0, "run", "failed")]), None);
}

#[test]
fn a_stop_is_done_only_when_every_alloc_has_ended() {
    let has_stopped = |allocs: &[Allocation]| outcome(JobKind::Service, Goal::Stopped, None, allocs).is_some();
    assert!(!has_stopped(&[alloc(1, 0, "stop", "running")]) && !has_stopped(&[alloc(1, 0, "run", "running")]));
    assert!(has_stopped(&[alloc(1, 0, "stop", "complete"), alloc(12, 2, "run", "running")]));
}
