//! Registering and stopping jobs, and the other writes.

use serde_json::{Value, json};

use crate::fixture::{NODE, alloc, column, job, start};

#[test]
fn a_job_is_registered_stopped_and_purged() {
    let (_fixture, api) = start();
    let first = api.register("web");
    let again = api.send("POST", "/v1/job/web", &[], json!({"Job": job("web")}).to_string().as_bytes()).json();
    assert_eq!(again["JobModifyIndex"], first["Index"]);
    assert_ne!(again["EvalID"], first["EvalID"]);

    let read = api.get("/v1/job/web").json();
    assert_eq!(json!([read["Status"], read["Version"], read["Priority"]]), json!(["pending", 0, 50]));
    assert_eq!(api.put("/v1/jobs", json!({"Job": read})).json()["JobModifyIndex"], first["Index"]);
    api.put("/v1/jobs", json!({"Job": job("web"), "EnforceIndex": true}))
        .assert_fails(409, "Enforcing job modify index 0");
    api.put("/v1/job/web/evaluate", json!({"JobID": "web", "EvalOptions": {"ForceReschedule": true}})).json();

    api.delete("/v1/job/web?purge=False").json();
    let versions = api.get("/v1/job/web/versions").json();
    assert_eq!(column(&versions["Versions"], "Stop"), json!([true, false]));
    assert_eq!(column(&api.get("/v1/jobs").json(), "Status"), json!(["dead"]));

    api.delete("/v1/job/web?purge=True").json();
    api.get("/v1/job/web").assert_fails(404, "job not found");
    assert_eq!(api.delete("/v1/job/web").json()["EvalID"], "");
    assert_eq!(api.get("/v1/job/web/deployment").json(), Value::Null);
}

#[test]
fn an_id_never_reaches_another_job() {
    let (_fixture, api) = start();
    let paths = [
        ("a", "a"),
        ("a/summary", "a%2Fsummary"),
        ("a/plan", "a%2Fplan"),
        ("a/b/c", "a/b/c"),
        ("a%2Fb", "a%252Fb"),
        ("a.*>", "a.*%3E"),
        ("größe", "gr%C3%B6%C3%9Fe"),
    ];
    for (id, _) in &paths {
        api.register(id);
    }
    for (id, path) in paths {
        assert_eq!(api.get(&format!("/v1/job/{path}")).json()["ID"], id);
        assert_eq!(api.get(&format!("/v1/job/{path}/summary?stale")).json()["JobID"], id);
    }
    api.delete("/v1/job/a/summary").assert_fails(405, "method");
    api.delete("/v1/job/a/plan").assert_fails(405, "method");
    api.put("/v1/job/a", json!({"Job": job("b")})).assert_fails(400, "make them the same");
    api.delete("/v1/job/a%2Fsummary?purge=true").json();
    assert_eq!(api.get("/v1/job/a").json()["Stop"], false);
    api.get("/v1/job/a%2Fsummary").assert_fails(404, "job not found");
}

#[test]
fn a_job_is_parsed_and_validated_with_nothing_appended() {
    let (fixture, api) = start();
    let text = |command: &str| {
        let task = format!("task \"t\" {{\n driver = \"raw_exec\"\n config {{\n command = {command}\n }}\n }}");
        format!("variable \"c\" {{}}\njob \"web\" {{\n group \"g\" {{\n {task}\n }}\n}}")
    };
    let parse = |command| json!({"JobHCL": text(command), "Variables": "c = \"/bin/true\"", "Canonicalize": true});
    let mut parsed = api.put("/v1/jobs/parse", parse("var.c")).json();
    assert_eq!(parsed["TaskGroups"][0]["Tasks"][0]["Config"]["command"], "/bin/true");
    assert_eq!(parsed["Priority"], 50);
    let own_file = format!("file({:?})", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
    api.put("/v1/jobs/parse", parse(&own_file)).assert_fails(400, "file");

    assert_eq!(api.put("/v1/validate/job", json!({"Job": parsed})).json()["Error"], "");
    parsed["Namespace"] = "team".into();
    let validation = api.put("/v1/validate/job", json!({"Job": parsed})).json();
    assert!(validation["ValidationErrors"][0].as_str().unwrap().contains("does not exist"));
    assert_eq!(fixture.event_count(), 0);
}

#[test]
fn an_alloc_is_asked_to_stop_once() {
    let (fixture, api) = start();
    api.register("web");
    let path = format!("/v1/allocation/{}/stop", alloc(1));
    api.put(&path, json!({})).assert_fails(404, "alloc not found");
    fixture.place([api.placement("web", 1)]);
    for appended in [2, 1] {
        let before = fixture.event_count();
        let eval = api.put(&path, json!({})).json()["EvalID"].clone();
        assert_eq!(fixture.event_count() - before, appended);
        assert_eq!(api.get(&format!("/v1/evaluation/{}", eval.as_str().unwrap())).json()["TriggeredBy"], "alloc-stop");
    }
}

#[test]
fn only_a_change_of_eligibility_is_appended() {
    let (fixture, api) = start();
    let set = |word: &str| api.put(&format!("/v1/node/{NODE}/eligibility"), json!({"Eligibility": word}));
    set("ineligible").assert_fails(404, "node not found");
    fixture.add_node();
    set("maybe").assert_fails(400, "Eligibility");
    let before = fixture.event_count();
    assert_eq!(set("ineligible").json()["NodeModifyIndex"], set("ineligible").json()["NodeModifyIndex"]);
    assert_eq!(fixture.event_count(), before + 1);
    assert_eq!(column(&api.get("/v1/nodes?prefix=abc").json(), "SchedulingEligibility"), json!(["ineligible"]));
}

#[test]
fn two_services_never_give_out_the_same_version() {
    let (fixture, one) = start();
    let other = fixture.serve(fixture.log.clone());
    std::thread::scope(|scope| {
        for (thread, api) in [&one, &other, &one, &other].into_iter().enumerate() {
            scope.spawn(move || {
                for number in 0..5 {
                    let mut job = job("web");
                    job["Meta"] = json!({"from": format!("{thread}.{number}")});
                    api.put("/v1/jobs", json!({"Job": job})).json();
                }
            });
        }
    });
    let versions = column(&other.get("/v1/job/web/versions").json()["Versions"], "Version");
    assert_eq!(versions, (0..20).rev().collect::<Value>());
}

#[test]
fn a_source_is_sealed_and_goes_with_its_version() {
    let (fixture, api) = start();
    let submit = |priority: u8, text: &str| {
        let mut job = job("web");
        job["Priority"] = priority.into();
        let source = json!({"Source": text, "Format": "hcl2", "VariableFlags": {"key": "hunter2"}});
        api.put("/v1/jobs", json!({"Job": job, "Submission": source})).json()
    };
    let read = |version: u8| api.get(&format!("/v1/job/web/submission?version={version}"));
    submit(1, "first");
    submit(1, "reworded");
    submit(2, "second");
    api.put("/v1/job/web/revert", json!({"JobVersion": 0})).json();
    assert_eq!([0, 1, 2].map(|version| read(version).json()["Source"].take()), ["reworded", "second", "reworded"]);
    assert_eq!(read(1).json()["VariableFlags"]["key"], "hunter2");
    let stored: Vec<u8> = fixture.log.entries().unwrap().iter().flat_map(|entry| entry.record.encode()).collect();
    assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));

    assert!(submit(3, &"#".repeat(200_000))["Warnings"].as_str().unwrap().contains("source is not kept"));
    read(3).assert_fails(404, "job source not found");
    let orch_model::alloc::Placement { job, incarnation, .. } = api.placement("web", 1);
    let versions = vec![orch_model::Version(1)];
    fixture.append(
        orch_model::Subject::Intent,
        vec![orch_model::Event::JobVersionsCollected { job, incarnation, versions }],
    );
    read(1).assert_fails(404, "job source not found");
}
