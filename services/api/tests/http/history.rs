//! Reads of the past: `at`, ranges of events, Nomad's event stream, `why` and replays.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use orch_model::alloc::{Outcome, Phase, StopCause, StopOrder};
use orch_model::eval::{Evaluation, FilteredNode, Obstacle, Plan, Shortfall, Trigger, WaitReason, Waiting};
use orch_model::{EvalId, Event, Index, JobKey, Subject};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NODE, Server, alloc, column, job, start};

fn web() -> JobKey {
    JobKey::in_default_namespace("web")
}

/// Returns a plan that answers the open evals of `web`.
fn plan(api: &Server) -> Plan {
    let view = api.replica.read();
    let job = view.cluster.job(&web()).unwrap();
    let evals: Vec<_> = view.cluster.open_evals(job.incarnation()).map(|eval| eval.id()).collect();
    let plan = json!({"job": web(), "incarnation": job.incarnation(), "version": job.version(), "evals": evals});
    serde_json::from_value(plan).unwrap()
}

/// Writes a job's whole history: alice runs `web`, bob stops it, and its alloc is collected. Returns the indexes at
/// which the alloc was placed and was reported running.
fn write_job_history(fixture: &Fixture, api: &Server) -> (Index, Index) {
    fixture.add_node();
    api.send("PUT", "/v1/jobs", &[("X-Orch-User", "alice")], json!({"Job": job("web")}).to_string().as_bytes());
    fixture.append(Subject::Plan, vec![Event::PlanCommitted(Arc::new(Plan { placed: 1, ..plan(api) }))]);
    let placed = fixture.place([api.placement("web", 0xa1)]);
    let alloc = alloc(0xa1);
    let running = Event::AllocTransitioned { alloc, job: web(), phase: Phase::Running, tasks: Arc::default() };
    let running = fixture.append(Subject::Report(NODE), vec![running]);

    api.send("DELETE", "/v1/job/web", &[("X-Orch-User", "bob")], b"").json();
    let plan = Plan { stopped: 1, ..plan(api) };
    let order = StopOrder { eval: plan.evals[0], cause: StopCause::JobStopped, skip_shutdown_delay: false };
    let incarnation = plan.incarnation;
    fixture.append(Subject::Plan, vec![Event::PlanCommitted(Arc::new(plan))]);
    fixture.append(Subject::Assign(NODE), vec![Event::AllocStopOrdered { alloc, job: web(), order }]);
    let ended = Event::AllocEnded { alloc, job: web(), outcome: Outcome::Stopped, tasks: Arc::default() };
    fixture.append(Subject::Report(NODE), vec![ended]);
    fixture.append(Subject::Gc, vec![Event::AllocsCollected { job: web(), incarnation, allocs: vec![alloc] }]);
    (placed, running)
}

fn lines(api: &Server, path: &str) -> impl Iterator<Item = Value> + use<> {
    let response = api.open("GET", path, &[], b"");
    assert_eq!(response.status(), 200);
    let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
    lines.filter(|line| line != "{}").map(|line| line.parse().unwrap())
}

#[test]
fn any_moment_can_be_read_in_any_order() {
    let (fixture, api) = start();
    let (placed, running) = write_job_history(&fixture, &api);
    let status =
        |at: &dyn std::fmt::Display| column(&api.get(&format!("/v1/allocations?at={at}")).json(), "ClientStatus");
    for _ in 0..2 {
        assert_eq!(status(&running), json!(["running"]));
        assert_eq!(status(&placed.previous()), json!([]));
        assert_eq!(status(&placed), json!(["pending"]));
    }
    let shown = api.get(&format!("/v1/job/web?at={running}"));
    assert_eq!(shown.json()["Stop"], false);
    assert_eq!(shown.header("x-orch-at-index"), Some(&*running.to_string()));
    assert!(shown.header("x-orch-at-time").is_some());

    let written = lines(&api, &format!("/v1/orch/events?from={running}")).next().unwrap();
    assert_eq!(status(&written["time"].as_str().unwrap()), json!(["running"]));
    assert_eq!(status(&"2000-01-01T00:00:00+01:00"), json!([]));

    api.get("/v1/jobs?at=999").assert_fails(400, "future");
    api.get("/v1/jobs?at=2200-01-01T00:00:00Z").assert_fails(400, "future");
    api.get("/v1/jobs?at=1&index=1").assert_fails(400, "never changes");
    api.get("/v1/agent/health?at=1").assert_fails(400, "`at`");
    api.delete("/v1/job/web?at=1").assert_fails(400, "`at`");
}

#[test]
fn events_can_be_paged_both_ways_without_cutting_a_record() {
    let (fixture, api) = start();
    for number in 0..70 {
        api.register(&format!("job-{number}"));
    }
    write_job_history(&fixture, &api);
    let page = |query: String| lines(&api, &format!("/v1/orch/events?{query}")).collect::<Vec<_>>();
    let index = |event: &Value| event["index"].as_u64().unwrap();
    let all = page(String::new());
    let extent = api.get("/v1/orch/log").json();
    assert_eq!((&extent["FirstIndex"], &extent["LastIndex"]), (&json!(1), &all.last().unwrap()["index"]));

    let mut forwards = page("limit=7".into());
    let mut backwards = page("last=7".into());
    assert!((7..9).contains(&forwards.len()) && (7..9).contains(&backwards.len()));
    while forwards.len() < all.len() {
        forwards.extend(page(format!("limit=7&from={}", index(forwards.last().unwrap()) + 1)));
    }
    while backwards.len() < all.len() {
        backwards.splice(..0, page(format!("last=7&to={}", index(&backwards[0]) - 1)));
    }
    assert!(forwards == all && backwards == all);
    assert_eq!(column(&page("last=1&job=job-0&type=JobRegistered".into()).into(), "index"), json!([index(&all[0])]));
}

#[test]
fn nomads_stream_shows_objects_as_they_stood_and_goes_on_live() {
    let (fixture, api) = start();
    let path = |query: &str| format!("/v1/event/stream?topic=Allocation:web&topic=Job:db&{query}");
    let (placed, _) = {
        let live = lines(&api, &path("index=0"));
        let indexes = write_job_history(&fixture, &api);
        // A service that starts later has to fold the past for its subscriber, and must send the same events.
        let late = fixture.serve(fixture.log.clone());
        late.get("/v1/jobs").json();
        let from_the_past = lines(&late, &path("index=1"));
        api.register("db");
        let [live, from_the_past] = [live, from_the_past].map(|stream| stream.take(5).collect::<Vec<_>>());
        assert_eq!(live, from_the_past);

        let summaries = live.iter().map(|line| &line["Events"][0]).map(|event| {
            let alloc = &event["Payload"]["Allocation"];
            json!([event["Type"], alloc["DesiredStatus"], alloc["ClientStatus"]])
        });
        let expected = [
            json!(["PlanResult", "run", "pending"]),
            json!(["AllocationUpdated", "run", "running"]),
            json!(["PlanResult", "stop", "running"]),
            json!(["AllocationUpdated", "stop", "complete"]),
            json!(["JobRegistered", null, null]),
        ];
        assert_eq!(summaries.collect::<Vec<_>>(), expected);
        indexes
    };
    assert_eq!(lines(&api, &path(&format!("index={placed}"))).next().unwrap()["Index"], placed.0);
    let job = lines(&api, "/v1/event/stream?index=1&topic=Job:web").take(2);
    let statuses: Vec<_> = job.map(|line| line["Events"][0]["Payload"]["Job"]["Status"].clone()).collect();
    assert_eq!(statuses, ["pending", "running"]);
    let elsewhere = lines(&api, "/v1/event/stream?index=1&namespace=other");
    fixture.append(Subject::Plan, vec![Event::NodeMarkedDown { node: NODE }]);
    let nodes = elsewhere.take(3).map(|line| line["Events"][0]["Payload"]["Node"]["Status"].clone());
    assert_eq!(nodes.collect::<Vec<_>>(), ["initializing", "ready", "down"]);
    api.get("/v1/event/stream?topic=Jobs").assert_fails(400, "no topic");
}

#[test]
fn why_names_who_started_and_who_stopped_a_collected_alloc() {
    let (fixture, api) = start();
    let (_, running) = write_job_history(&fixture, &api);
    api.register("web-2");
    let explanation = api.get("/v1/orch/why/000000a").json();
    assert_eq!((&explanation["Kind"], &explanation["Status"]), (&json!("alloc"), &json!("collected")));
    let kinds = json!([
        "JobRegistered",
        "EvalCreated",
        "PlanCommitted",
        "AllocPlaced",
        "AllocTransitioned",
        "JobDeregistered",
        "EvalCreated",
        "PlanCommitted",
        "AllocStopOrdered",
        "AllocEnded",
        "AllocsCollected",
    ]);
    let lines = &explanation["Lines"];
    assert_eq!(column(lines, "Type"), kinds);
    assert_eq!((&lines[0]["Actor"], &lines[5]["Actor"]), (&json!("user:alice"), &json!("user:bob")));
    assert!(lines[3]["Text"].as_str().unwrap().contains("on node n1"));

    let then = api.get(&format!("/v1/orch/why/000000a?at={running}")).json();
    assert_eq!((&then["Status"], then["Lines"].as_array().unwrap().len()), (&json!("running"), 5));
    let stop = lines[6]["Text"].as_str().unwrap().split(' ').nth(1).unwrap();
    let of_eval = column(&api.get(&format!("/v1/orch/why/{stop}")).json()["Lines"], "Type");
    assert_eq!(of_eval, json!(["JobDeregistered", "EvalCreated", "PlanCommitted", "AllocStopOrdered"]));
    assert_eq!(api.get("/v1/orch/why/web").json()["Status"], "stopped");
    assert_eq!(api.get("/v1/orch/why/n1").json()["Kind"], "node");
    api.get("/v1/orch/why/we").assert_fails(400, "job web-2");
    api.get("/v1/orch/why/000000a?namespace=other").assert_fails(404, "matches");
}

#[test]
fn an_explanation_is_bounded_and_names_the_nodes_that_were_passed_over() {
    let (fixture, api) = start();
    api.register("web");
    let examples = [(NODE, FilteredNode { name: "n1".into(), obstacle: Obstacle::Memory })].into();
    let reason = WaitReason::NoRoom(Shortfall {
        nodes: 1,
        obstacles: vec![(Obstacle::Memory, 1)],
        examples,
        closed: Vec::new(),
    });
    let waiting = vec![Waiting { group: "g".into(), count: 2, reason }];
    let plan = Plan { waiting: waiting.clone(), ..plan(&api) };
    let trigger = Trigger::FollowUp { previous: plan.evals[0], waiting };
    let blocked = Evaluation { eval: EvalId::from_u128(1), job: web(), incarnation: plan.incarnation, trigger };
    fixture.append(Subject::Plan, vec![Event::PlanCommitted(Arc::new(plan)), Event::EvalCreated(blocked)]);
    fixture.place((0..500).map(|number| api.placement("web", number)));

    let explanation = api.get("/v1/orch/why/web").json();
    assert_eq!(
        explanation["Lines"][2]["Details"],
        json!(["group g passed over node n1 (abcd0000): not enough free memory"])
    );
    assert_eq!((explanation["Lines"].as_array().unwrap().len(), &explanation["Omitted"]), (103, &json!(401)));
    assert_eq!(explanation["Waiting"][0]["Who"], "2 of group g");
    assert!(explanation["Waiting"][1]["Until"].is_string());
}

#[test]
fn a_replay_shows_what_each_record_changed() {
    let (fixture, api) = start();
    let (placed, running) = write_job_history(&fixture, &api);
    api.register("db");
    let page = api.get(&format!("/v1/orch/replay?job=web&from={running}")).json();
    let steps = page["Steps"].as_array().unwrap();
    let before = json!({"status": "pending"});
    let after = json!({"status": "running"});
    assert_eq!(steps[0]["Changes"], json!([{"Kind": "alloc", "ID": alloc(0xa1), "Before": before, "After": after}]));
    assert_eq!(steps.last().unwrap()["Changes"][0]["After"], Value::Null);
    assert_eq!(page["Next"], Value::Null);

    fixture.place((0..1_500).map(|number| api.placement("db", 0x100 + number)));
    api.register("last");
    let first = api.get(&format!("/v1/orch/replay?from={placed}")).json();
    let second = api.get(&format!("/v1/orch/replay?from={}&to={}", first["Next"], first["To"])).json();
    assert_eq!(second["Steps"][0]["Events"][0], "job last was registered as version 0");
}
