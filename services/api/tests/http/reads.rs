//! Nomad's JSON, pagination and blocking queries.

use std::sync::Arc;

use orch_api::limits::ROWS_PER_BATCH;
use orch_model::alloc::{LossCause, Order, Outcome, Phase, Placement, StopCause, StopOrder};
use orch_model::eval::{Evaluation, Obstacle, Plan, Shortfall, Trigger, WaitReason, Waiting};
use orch_model::task::{Exit, TaskEvent, TaskEventKind, TaskReport, TaskState, TaskWait};
use orch_model::{EvalId, Event, Subject, Timestamp, Version};
use serde_json::{Value, json};

use crate::fixture::{NODE, alloc, column, start};

fn tasks(state: TaskState, what: TaskEventKind) -> Arc<[TaskReport]> {
    let events = vec![TaskEvent { at: Timestamp::default(), what }];
    [TaskReport { name: "t".into(), state, started: None, restarts: 0, events }].into()
}

#[test]
fn an_alloc_shows_its_status_and_what_it_waits_for() {
    let (fixture, api) = start();
    fixture.add_node();
    api.register("web");
    let placement = api.placement("web", 1);
    let Placement { alloc, ref job, eval, .. } = placement;
    fixture.place([placement.clone()]);
    let read = || api.get(&format!("/v1/allocation/{alloc}")).json();
    let state = || {
        let stub = api.get("/v1/job/web/allocations").json()[0].take();
        json!([stub["DesiredStatus"], stub["ClientStatus"], column(&stub["Waiting"], "What")])
    };
    let seconds_to_deadline = |from: &str| {
        let read = read();
        let until: Timestamp = serde_json::from_value(read["Waiting"][0]["Until"].clone()).unwrap();
        until.since(Timestamp::from_nanos(read[from].as_i64().unwrap())).as_secs()
    };
    let report = |event| fixture.append(Subject::Report(NODE), vec![event]);

    assert_eq!(state(), json!(["run", "pending", ["its node's acknowledgement"]]));
    assert_eq!(seconds_to_deadline("CreateTime"), 60);
    assert_eq!(api.get("/v1/job/web/summary").json()["Summary"]["g"]["Starting"], 1);

    report(Event::AllocAcked { alloc, job: job.clone(), order: Order::Place });
    let waits = tasks(TaskState::Pending { waits_for: TaskWait::Start, until: None }, TaskEventKind::Received);
    report(Event::AllocTransitioned { alloc, job: job.clone(), phase: Phase::Pending, tasks: waits });
    assert_eq!(state(), json!(["run", "pending", ["its turn to start (task \"t\")"]]));

    let runs = tasks(TaskState::Running, TaskEventKind::Started);
    report(Event::AllocTransitioned { alloc, job: job.clone(), phase: Phase::Running, tasks: runs });
    assert_eq!(state(), json!(["run", "running", []]));

    let order = StopOrder { eval, cause: StopCause::JobStopped, skip_shutdown_delay: false };
    fixture.append(Subject::Assign(NODE), vec![Event::AllocStopOrdered { alloc, job: job.clone(), order }]);
    assert_eq!(seconds_to_deadline("ModifyTime"), 5);
    report(Event::AllocAcked { alloc, job: job.clone(), order: Order::Stop });
    assert_eq!(state(), json!(["stop", "running", ["its tasks to exit"]]));

    let dead =
        tasks(TaskState::Dead { at: Timestamp::default(), failed: false }, TaskEventKind::Exited(Exit::Signal(2)));
    report(Event::AllocEnded { alloc, job: job.clone(), outcome: Outcome::Stopped, tasks: dead });
    assert_eq!(state(), json!(["stop", "complete", []]));
    let whole = read();
    let event = &whole["TaskStates"]["t"]["Events"][0];
    assert_eq!(json!([event["Type"], event["ExitCode"]]), json!(["Terminated", 130]));
    assert_eq!(whole["Resources"]["DiskMB"], 300);
    assert_eq!(whole["AllocatedResources"]["Shared"]["Ports"][0]["HostIP"], "127.0.0.1");
    assert_eq!(api.get(&format!("/v1/node/{NODE}/allocations")).json(), json!([whole]));

    let node = api.get(&format!("/v1/node/{NODE}")).json();
    assert_eq!(json!([node["Status"], node["HTTPAddr"]]), json!(["ready", ""]));
    assert_eq!(node["NodeResources"]["Memory"]["MemoryMB"], 2_000);
    assert_eq!(node["ReservedResources"]["Cpu"]["CpuShares"], 0);
}

#[test]
fn an_alloc_outlives_its_version_its_node_and_its_jobs_name() {
    let (fixture, api) = start();
    api.register("web");
    let placement = Placement { version: Version(7), ..api.placement("web", 1) };
    let Placement { alloc, ref job, eval, .. } = placement;
    fixture.place([placement.clone()]);
    let lost = Event::AllocLost { alloc, job: job.clone(), eval, cause: LossCause::NodeDown };
    fixture.append(Subject::Assign(NODE), vec![lost]);
    api.delete("/v1/job/web?purge=true").json();

    let read = api.get(&format!("/v1/allocation/{alloc}")).json();
    assert_eq!(json!([read["DesiredStatus"], read["ClientStatus"]]), json!(["stop", "lost"]));
    assert_eq!(json!([read["Job"]["Version"], read["Job"]["TaskGroups"][0]["Name"]]), json!([7, "g"]));

    let listed = |query| column(&api.get(&format!("/v1/job/web/allocations{query}")).json(), "ID");
    assert_eq!(listed(""), json!([alloc]));
    api.register("web");
    assert_eq!((listed(""), listed("?all=true")), (json!([]), json!([alloc])));
}

#[test]
fn an_eval_says_what_its_plan_left_waiting() {
    let (fixture, api) = start();
    api.register("web");
    let placement = api.placement("web", 1);
    let Placement { eval, ref job, incarnation, .. } = placement;
    let read = |eval: EvalId| api.get(&format!("/v1/evaluation/{eval}?related=true")).json();
    let plan = |previous, next, reason| {
        let waiting = vec![Waiting { group: "g".into(), count: 3, reason }];
        let trigger = Trigger::FollowUp { previous, waiting: waiting.clone() };
        let job = job.clone();
        let evals = vec![previous];
        let follow_up = Some(next);
        let opened = Event::EvalCreated(Evaluation { eval: next, job: job.clone(), incarnation, trigger });
        let (placed, updated, stopped, lost, version) = Default::default();
        let plan = Plan {
            job,
            incarnation,
            version,
            evals,
            placed,
            updated,
            stopped,
            lost,
            waiting,
            follow_up,
            deployment: None,
            preempted: Default::default(),
        };
        fixture.append(Subject::Plan, vec![Event::PlanCommitted(plan.into()), opened]);
    };
    assert_eq!(read(eval)["Status"], "pending");
    assert!(api.get("/v1/job/web/summary").json()["Waiting"][0]["What"].as_str().unwrap().contains("scheduler"));

    let blocked = EvalId::from_u128(1);
    let delayed = EvalId::from_u128(2);
    let shortfall = Shortfall { nodes: 2, obstacles: vec![(Obstacle::Memory, 2)], ..Default::default() };
    plan(eval, blocked, WaitReason::NoRoom(shortfall));
    fixture.place([placement.clone()]);
    let first = read(eval);
    assert_eq!(json!([first["Status"], first["BlockedEval"], first["NextEval"]]), json!(["complete", blocked, null]));
    assert_eq!(first["FailedTGAllocs"]["g"]["DimensionExhausted"], json!({"memory": 2}));
    assert_eq!(first["QueuedAllocations"], json!({"g": 3}));
    assert_eq!(column(&first["RelatedEvals"], "Status"), json!(["blocked"]));
    for list in ["evaluations?job=web&", "job/web/evaluations?"] {
        assert_eq!(column(&api.get(&format!("/v1/{list}status=blocked")).json(), "ID"), json!([blocked]));
    }
    assert_eq!(column(&api.get(&format!("/v1/evaluation/{eval}/allocations")).json(), "ID"), json!([alloc(1)]));

    let until = Timestamp::from_nanos(1_000_000_000);
    plan(blocked, delayed, WaitReason::RescheduleDelay { until });
    assert_eq!(read(blocked)["NextEval"], json!(delayed));
    assert_eq!(json!([read(delayed)["Status"], read(delayed)["WaitUntil"]]), json!(["pending", until]));
    let waits = json!([{"TaskGroup": "g", "Count": 3, "What": "the reschedule delay", "Until": until}]);
    assert_eq!(api.get("/v1/job/web/summary").json()["Waiting"], waits);
}

#[test]
fn lists_are_selected_and_paged() {
    let (fixture, api) = start();
    for id in ["b", "a.1", "a-ü", "a/2"] {
        api.register(id);
    }
    fixture.place((300..600).map(|number| api.placement("b", number)));
    fixture.place((0..300).map(|number| api.placement("b", number)));
    let pages = |path: &str| {
        let mut ids = Vec::new();
        let mut token = String::new();
        loop {
            let page = api.get(&format!("{path}&next_token={}", token.replace('%', "%25")));
            ids.push(column(&page.json(), "ID"));
            let Some(next) = page.header("x-nomad-nexttoken") else { return Value::from(ids) };
            token = next.to_owned();
        }
    };
    assert_eq!(pages("/v1/jobs?prefix=a&per_page=2"), json!([["a-ü", "a.1"], ["a/2"]]));
    assert_eq!(pages("/v1/jobs?namespace=*&per_page=3&reverse=true"), json!([["b", "a/2", "a.1"], ["a-ü"]]));
    assert_eq!(pages("/v1/jobs?namespace=other"), json!([[]]));
    let by_creation: Vec<_> = (300..600).chain(0..300).map(alloc).collect();
    assert_eq!(pages("/v1/allocations?pretty"), json!([by_creation]));
    assert_eq!(pages("/v1/allocations?per_page=512"), json!([by_creation[..512], by_creation[512..]]));
    assert_eq!(pages("/v1/allocations?prefix=0000000"), json!([(0..16).map(alloc).collect::<Vec<_>>()]));
}

#[test]
fn a_list_that_is_read_in_several_batches_has_each_row_once_and_in_order() {
    let (fixture, api) = start();
    api.register("web");
    // Each record places every eighth alloc id, so the order of creation differs from the order of the ids.
    let count = 2 * ROWS_PER_BATCH as u32;
    let stride = 8;
    let record = |first: u32| (first..count).step_by(stride as usize);
    for first in 0..stride {
        fixture.place(record(first).map(|number| api.placement("web", number)));
    }
    let by_creation: Vec<_> = (0..stride).flat_map(record).map(alloc).collect();

    let mut listed = Vec::new();
    let mut token = Some(String::new());
    while let Some(from) = token {
        let page = api.get(&format!("/v1/allocations?per_page=1500&next_token={from}"));
        token = page.header("x-nomad-nexttoken").map(Into::into);
        listed.push(column(&page.json(), "ID"));
    }
    assert!(json!(listed) == json!(Vec::from_iter(by_creation.chunks(1_500))));
    let newest = api.get("/v1/allocations?per_page=1&reverse=true");
    assert_eq!(column(&newest.json(), "ID"), json!([alloc(count - 1)]));
    assert!(newest.header("x-nomad-nexttoken").unwrap().ends_with(&alloc(count - 1 - stride).to_string()));
    let found = api.put("/v1/search/fuzzy", json!({"Text": format!("[{}]", count - 1), "Context": "allocs"})).json();
    assert_eq!(column(&found["Matches"]["allocs"], "Scope"), json!([["default", alloc(count - 1)]]));
}

#[test]
fn a_blocking_query_ends_on_its_own_change_only() {
    let (fixture, api) = start();
    fixture.add_node();
    api.register("web");
    let placement = api.placement("web", 1);
    let Placement { alloc, ref job, .. } = placement;
    fixture.place([placement.clone()]);
    let own = format!("/v1/allocation/{alloc}");
    let paths = ["/v1/job/web/allocations", "/v1/allocations", &own, &format!("/v1/node/{NODE}/allocations")];
    let blocked = paths.map(|path| api.start_get(&format!("{path}?index={}", api.get(path).index())));
    let missing = api.get("/v1/job/late");
    let late = api.start_get(&format!("/v1/job/late?index={}", missing.index()));

    let index = api.get("/v1/job/web").index();
    api.register("other");
    assert_eq!(api.get(&format!("/v1/job/web?index={index}&wait=20ms")).index(), index);

    let job = job.clone();
    let tasks = Arc::default();
    fixture.append(Subject::Report(NODE), vec![Event::AllocEnded { alloc, job, outcome: Outcome::Failed, tasks }]);
    for reply in blocked {
        assert!(reply().contains(r#""ClientStatus":"failed""#));
    }
    api.register("late");
    assert!(late().contains(r#""ID":"late""#));
}

#[test]
fn a_blocking_query_ends_when_its_node_is_collected() {
    let (fixture, api) = start();
    fixture.add_node();
    let path = format!("/v1/node/{NODE}");
    let blocked = api.start_get(&format!("{path}?index={}", api.get(&path).index()));
    api.register("web");
    fixture.append(Subject::Gc, vec![Event::NodeCollected { node: NODE }]);
    assert!(blocked().contains("node not found"));
}

#[test]
fn every_list_pages_in_both_directions_with_and_without_a_filter() {
    let (fixture, api) = start();
    fixture.add_node();
    for id in ["a", "b", "c", "d", "e"] {
        api.register(id);
    }
    fixture.place((1..=5).map(|number| api.placement(if number % 2 == 0 { "b" } else { "a" }, number)));
    let get = |list: &str, filter: &str, more: &str| {
        let filter = percent_encoding::utf8_percent_encode(filter, percent_encoding::NON_ALPHANUMERIC);
        api.get(&format!("/v1/{list}?filter={filter}&{more}"))
    };
    let walk = |list: &str, filter: &str, reverse: bool| {
        let mut rows = Vec::new();
        let mut token = Some(String::new());
        while let Some(from) = token {
            let page = get(list, filter, &format!("per_page=2&reverse={reverse}&next_token={from}"));
            token = page.header("x-nomad-nexttoken").map(Into::into);
            let page: Vec<Value> = serde_json::from_value(page.json()).unwrap();
            assert!(page.len() == 2 || (page.len() == 1 && token.is_none()), "{list}: {page:?}");
            rows.extend(page);
        }
        rows
    };
    for (list, filter, count) in [
        ("jobs", "", 5),
        ("jobs", "ID != b and Periodic is nil and any TaskGroups as g { g.Name == g }", 4),
        ("allocations", "JobID == a", 3),
        ("allocations", "Job.ID == b", 2),
        ("job/a/allocations", "Name not contains `[3]`", 2),
        (&format!("node/{NODE}/allocations"), "", 5),
        ("evaluations", "JobID matches `[ace]`", 3),
        ("job/a/evaluations", "Status == pending", 1),
        ("nodes", "Meta is empty and Name == n1", 1),
        ("namespaces", "Name == default", 1),
    ] {
        let forward = walk(list, filter, false);
        let mut backward = walk(list, filter, true);
        backward.reverse();
        assert_eq!((forward.len(), &forward), (count, &backward), "{list}: {filter}");
        assert_eq!(json!(forward), get(list, filter, "").json());
    }
    get("jobs", "Id == a", "").assert_fails(400, "no such field");
    get("job/a", "ID == a", "").assert_fails(400, "takes no `filter`");
}
