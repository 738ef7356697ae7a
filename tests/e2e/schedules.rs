//! Periodic jobs, dispatch, and dependencies between jobs.

use std::collections::BTreeSet;
use std::{fs, thread};

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, example, orchctl, text};
use serde_json::{Value, json};

const RECORD_JOB_ID: &str = "echo $NOMAD_JOB_ID >> $MARKERS/ran";

fn every_second(job: Job, enabled: bool) -> Job {
    job.set("Periodic", json!({ "Specs": ["* * * * * * *"], "Enabled": enabled }))
}

/// Waits until every child of the job is dead, and returns how many there are.
fn dead_children(api: &Api, job: &str) -> usize {
    let has_no_live_child =
        |summary: &Value| summary["Children"]["Pending"] == 0 && summary["Children"]["Running"] == 0;
    api.wait_for(&format!("job/{job}/summary"), has_no_live_child)["Children"]["Dead"].as_u64().unwrap() as usize
}

fn distinct(lines: &[String]) -> usize {
    lines.iter().collect::<BTreeSet<_>>().len()
}

/// Returns the output of the only alloc of the child job whose id is in `output`.
fn printed_by_child(api: &Api, output: &str) -> String {
    let child = output.lines().find_map(|line| line.split_once(" Job ID: ")).unwrap().1;
    let alloc = api.wait_for_allocs(child, "complete", 1).remove(0);
    api.orchctl(&["alloc", "logs", text(&alloc["ID"])]).ok()
}

fn wait_for_blocked_reason(api: &Api, job: &str, expected: &str) {
    api.wait_for(&format!("job/{job}/summary"), |summary| summary["Waiting"].to_string().contains(expected));
}

/// Returns a time zone file (RFC 8536) for a zone that is always seven hours behind UTC.
fn always_mountain_time() -> Vec<u8> {
    // The header counts no transitions, one local time type, and four bytes of abbreviations.
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let block = [b"TZif2", &[0; 15][..], &counts, &(-7 * 3600_i32).to_be_bytes(), b"\0\0MST\0"].concat();
    [&block[..], &block, b"\nMST7\n"].concat()
}

#[test]
fn time_zones_come_from_tzdir_and_otherwise_from_the_built_in_database() {
    let mut cluster = Cluster::on_nats(1);
    let zones = cluster.dir().join("zones");
    fs::create_dir_all(zones.join("America")).unwrap();
    // No real database has this offset for New York, so the expected answer can only come from these files.
    for name in ["Vancouver", "New_York"] {
        fs::write(zones.join("America").join(name), always_mountain_time()).unwrap();
    }
    for (role, name) in [(Role::Server, "server"), (Role::Node, "n1")] {
        let service = cluster.add(role, name, &[]);
        service.env.extend([("TZDIR".into(), zones.display().to_string()), ("TZ".into(), "America/New_York".into())]);
        service.start();
    }
    let cluster = cluster.ready();
    let api = cluster.api();
    for (zone, launch) in [("America/Vancouver", "13:00"), ("America/New_York", "13:00"), ("Asia/Kolkata", "00:30")] {
        let periodic = json!({"Specs": ["0 6 15 1 *"], "TimeZone": zone, "Enabled": true});
        let plan = api.put("job/daily/plan", &json!({"Job": *Job::batch("daily", "true").set("Periodic", periodic)}));
        assert!(text(&plan["NextPeriodicLaunch"]).contains(&format!("-01-15T{launch}:00")), "{zone}: {plan}");
    }

    let templates = json!([{"EmbeddedTmpl": "{{ sprig_toDate `2006` `2027` }}\n", "DestPath": "local/time"}]);
    api.run(&Job::batch("clock", "cat local/time > $MARKERS/time").set_in_tasks("Templates", templates));
    assert_eq!(cluster.wait_for_marker("time", 1), ["2027-01-01 00:00:00 -0700 MST"]);
}

#[test]
fn each_slot_launches_once_across_failover_and_gc_and_its_child_is_collected() {
    let mut cluster = Cluster::with_nodes(1).with(Role::Server, "standby", &[]).ready();
    let api = cluster.api();
    api.run(&every_second(Job::batch("tick", RECORD_JOB_ID), true));
    for (round, server) in ["server", "standby", "server"].into_iter().enumerate() {
        cluster.wait_for_marker("ran", 2 * round + 2);
        api.collect_garbage();
        cluster.service(server).kill().delete_state().start();
    }
    cluster.wait_for_marker("ran", cluster.marker("ran").len() + 1);
    api.run(&every_second(Job::batch("tick", RECORD_JOB_ID), false));

    let launched = dead_children(&api, "tick");
    let ran = cluster.marker("ran");
    assert_eq!((ran.len(), distinct(&ran)), (launched, launched), "{ran:?}");
    assert_eq!(api.events("job=tick&type=SlotReached").len(), launched);

    api.collect_garbage();
    assert_eq!([api.list("jobs"), api.list("allocations"), api.list("evaluations")].map(|list| list.len()), [1, 0, 0]);
    assert_eq!(dead_children(&api, "tick"), launched);
    let explanation = api.orchctl(&["why", "tick"]).ok();
    assert!(
        explanation.contains(&format!("launched {}", ran[0])) && explanation.contains("enable its schedule"),
        "{explanation}"
    );
}

#[test]
fn no_old_period_runs_on_a_node_that_joins_or_restarts() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let job = || Job::sysbatch("sweep", RECORD_JOB_ID);
    api.run(&every_second(job(), true));
    cluster.wait_for_marker("ran", 10);
    api.run(&job().set("Periodic", json!({ "Spec": "0 0 1 1 * 2099" })));
    let periods = dead_children(&api, "sweep");

    cluster.add(Role::Node, "n2", &[]).start();
    cluster.service("n1").restart();
    cluster.wait_until_ready();
    api.put("job/sweep/periodic/force", &json!({}));
    assert_eq!(dead_children(&api, "sweep"), periods + 1);
    assert_eq!((api.list("allocations").len(), cluster.marker("ran").len()), (periods + 2, periods + 2));
    api.collect_garbage();
    assert_eq!(api.list("jobs").len(), 1);
}

#[test]
fn a_running_job_cannot_be_resubmitted_as_periodic() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    for (id, job) in [("web", Job::service("web", FOREVER)), ("work", Job::batch("work", FOREVER))] {
        api.run(&job);
        let tasks = cluster.wait_for_tasks(id, 1);
        let refusal =
            api.call("PUT", "jobs", &json!({ "Job": *every_second(Job::batch(id, "true"), true) }).to_string());
        assert!(refusal.status == 400 && refusal.body.contains("purge it first"), "{refusal:?}");
        assert_eq!(cluster.tasks(id), tasks);
        api.orchctl(&["job", "stop", id]).ok();
        assert_eq!(cluster.tasks(id), []);
    }
}

#[test]
fn every_child_that_a_dispatch_burst_stored_runs_once_though_the_server_is_killed() {
    const SENDERS: usize = 4;
    const EACH: usize = 8;
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::batch("work", RECORD_JOB_ID).set("ParameterizedJob", json!({})));
    let dispatch = |number: usize| {
        let reply = api.put(&format!("job/work/dispatch?idempotency_token=t{number}"), &json!({}));
        text(&reply["DispatchedJobID"]).to_owned()
    };

    // A request that the kill interrupts is retried with the same idempotency token.
    let children: Vec<String> = thread::scope(|scope| {
        let send = |sender| scope.spawn(move || (sender * EACH..(sender + 1) * EACH).map(dispatch).collect::<Vec<_>>());
        let senders: Vec<_> = (0..SENDERS).map(send).collect();
        api.wait_for("jobs", |jobs| jobs.as_array().unwrap().len() > 1);
        cluster.service("server").kill().start();
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });
    assert_eq!(dead_children(&api, "work"), SENDERS * EACH);
    let mut ran = cluster.marker("ran");
    ran.sort();
    assert_eq!(ran, Vec::from_iter(children.iter().cloned().collect::<BTreeSet<_>>()));

    api.collect_garbage();
    cluster.service("server").kill().delete_state().start();
    assert_eq!((dispatch(0), api.list("jobs").len()), (children[0].clone(), 1));
}

#[test]
fn the_examples_launch_their_children() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    assert!(api.orchctl(&["job", "run", &example("periodic.nomad.hcl")]).ok().contains("its next launch"));
    let forced = api.orchctl(&["job", "periodic", "force", "periodic"]).ok();
    assert_eq!(printed_by_child(&api, &forced), "a report by periodic\n");
    let status = api.orchctl(&["job", "status", "periodic"]).ok();
    assert!(status.contains("batch/periodic") && status.contains("periodic/periodic-"), "{status}");

    api.orchctl(&["job", "run", &example("parameterized.nomad.hcl")]).ok();
    let payload = cluster.dir().join("payload");
    fs::write(&payload, "the text\n").unwrap();
    let payload = payload.to_str().unwrap();
    let dispatch = |args: &[&str]| api.orchctl(&[&["job", "dispatch", "param"], args].concat());
    assert_eq!(printed_by_child(&api, &dispatch(&["--meta=reader=you", payload]).ok()), "hello, you\nthe text\n");
    let greeted = dispatch(&["--meta=reader=a=b", "--meta=greeting=hi", payload]).ok();
    assert_eq!(printed_by_child(&api, &greeted), "hi, a=b\nthe text\n");
    for (args, fault) in [
        (&["--meta=reader=you"][..], "requires a payload"),
        (&[payload], "lacks the required meta keys [\"reader\"]"),
        (&["--meta=reader=you", "--meta=other=1", payload], "unpermitted meta keys [\"other\"]"),
    ] {
        let refusal = dispatch(args);
        assert!(refusal.code == Some(1) && refusal.stderr.contains(fault), "{refusal:?}");
    }
    assert_eq!(dead_children(&api, "parameterized"), 2);
}

#[test]
fn the_example_waits_for_its_prerequisite_which_still_counts_after_gc() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let run_dependent = || api.orchctl(&["job", "run", &example("dependent.nomad.hcl")]);
    let held = run_dependent();
    assert!(held.code == Some(2) && held.stdout.contains("job prerequisite to complete: it is missing"), "{held:?}");
    assert!(api.orchctl(&["why", "dependent"]).ok().contains("it is missing"));
    assert_eq!(api.allocs("dependent").len(), 0);

    api.orchctl(&["job", "run", "--detach", &example("prerequisite.nomad.hcl")]).ok();
    let started = api.wait_for_allocs("dependent", "running", 1).remove(0);
    assert!(
        api.wait_for_allocs("prerequisite", "complete", 1)[0]["ModifyIndex"].as_u64() < started["CreateIndex"].as_u64()
    );

    api.orchctl(&["job", "stop", "--purge", "dependent"]).ok();
    api.collect_garbage();
    assert_eq!(api.list("jobs").len(), 0);
    cluster.service("server").kill().delete_state().start();
    api.get("jobs");
    assert!(run_dependent().ok().contains("version 0 is healthy"));

    api.purge("prerequisite");
    api.run(
        &Job::batch("late", "true").set("Dependencies", json!([{ "Job": "prerequisite", "Condition": "complete" }])),
    );
    wait_for_blocked_reason(&api, "late", "it is missing");
}

#[test]
fn a_job_waits_for_a_passing_check_and_shows_a_dependency_that_failed() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let after = |id: &str, other: &str, condition: &str| {
        Job::batch(id, RECORD_JOB_ID).set("Dependencies", json!([{ "Job": other, "Condition": condition }]))
    };
    let check = json!({
        "Type": "script", "Command": "/bin/sh", "Args": ["-c", "[ -e $MARKERS/well ] || exit 2"],
        "Interval": 200_000_000, "Timeout": 60_000_000_000_u64,
    });
    api.run(&Job::service("db", FOREVER).set_in_tasks("Services", json!([{ "Name": "db", "Checks": [check] }])));
    api.run(&after("client", "db", "healthy"));
    api.run(&Job::batch("broken", "exit 1").no_restarts().no_reschedules());
    api.run(&after("next", "broken", "complete"));
    api.wait_for_allocs("db", "running", 1);
    wait_for_blocked_reason(&api, "next", "it has failed");
    api.collect_garbage();
    assert!(api.orchctl(&["job", "status", "next"]).ok().contains("job broken to complete: it has failed"));
    assert_eq!(api.list("allocations").len(), 1);

    let cycle = api.call("PUT", "jobs", &json!({ "Job": *after("broken", "next", "complete") }).to_string());
    assert!(cycle.status == 400 && cycle.body.contains("broken -> next -> broken"), "{cycle:?}");
    cluster.set_marker("well");
    assert_eq!(cluster.wait_for_marker("ran", 1), ["client"]);
    api.run(&Job::batch("broken", "true"));
    until("the fixed job's dependent", || (cluster.marker("ran") == ["client", "next"]).then_some(()));
}

#[test]
fn a_bad_block_is_refused_with_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("bad.hcl");
    let good = |name: &str| fs::read_to_string(example(name)).unwrap();
    for (file, from, to, fault) in [
        ("periodic.nomad.hcl", "30 6 * *", "30 24 * *", "its hour is not valid"),
        ("periodic.nomad.hcl", "America/New_York", "America/Gotham", "unknown time zone"),
        ("periodic.nomad.hcl", "prohibit_overlap = true", "cron = \"@daily\"", "both cron and crons"),
        ("parameterized.nomad.hcl", "[\"greeting\"]", "[\"reader\"]", "both required and optional"),
        ("parameterized.nomad.hcl", "\"input/text\"", "\"../text\"", "not a file in the task's local directory"),
        ("dependent.nomad.hcl", "\"complete\"", "\"compleet\"", "did you mean \"complete\""),
        ("dependent.nomad.hcl", "dependency \"prerequisite\"", "dependency \"dependent\"", "depend on itself"),
        ("dependent.nomad.hcl", "  update {", "  parameterized {}\n  update {", "service job cannot be parameterized"),
    ] {
        let line = good(file).lines().position(|line| line.contains(from)).unwrap() + 1;
        fs::write(&path, good(file).replace(from, to)).unwrap();
        let refusal = Output::of(orchctl().args(["job", "validate"]).arg(&path));
        let is_reported = refusal.stderr.contains(fault) && refusal.stderr.contains(&format!("bad.hcl:{line}:"));
        assert!(refusal.code == Some(1) && is_reported, "{fault}: {}", refusal.stderr);
    }
}
