//! The basic path from a job file to running processes and back, with every step recorded in the log.

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, Signal, example, text};
use serde_json::Value;

#[test]
fn a_job_of_each_type_runs_and_stops_on_separate_services() {
    let cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).with(Role::Scheduler, "scheduler", &[]);
    let cluster = cluster.with(Role::Node, "n1", &[]).with(Role::Node, "n2", &[]).ready();
    let api = cluster.api();
    let jobs = [
        Job::service("service", FOREVER).count(2),
        Job::batch("batch", FOREVER).count(2),
        Job::system("system", FOREVER),
        Job::sysbatch("sysbatch", FOREVER),
    ];
    for job in jobs {
        let id = text(&job["ID"]);
        let file = cluster.dir().join("job.json");
        std::fs::write(&file, job.to_string()).unwrap();
        api.orchctl(&["job", "run", file.to_str().unwrap()]).ok();
        api.wait_for_allocs(id, "running", 2);
        assert_eq!(cluster.tasks(id).len(), 2);

        api.orchctl(&["job", "stop", id]).ok();
        assert_eq!(cluster.tasks(id), []);

        let events = api.orchctl(&["events", "tail", "--job", id, "--no-follow", "--json"]).ok();
        let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.is_sorted_by_key(|event| event["index"].as_u64()));
        let lifecycle = "JobRegistered EvalCreated PlanCommitted AllocPlaced AllocAcked AllocTransitioned \
                    JobDeregistered AllocStopOrdered AllocEnded";
        let firsts: Vec<_> =
            lifecycle.split(' ').map(|kind| events.iter().position(|event| event["type"] == kind)).collect();
        assert!(firsts[0].is_some() && firsts.is_sorted(), "{id}: {lifecycle} are at {firsts:?}");
    }
}

#[test]
fn dev_runs_the_example_with_no_nats_and_resumes_after_a_restart() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[&example("hello.nomad.hcl")]).ready();
    let api = cluster.api();
    let tasks = cluster.wait_for_tasks("hello", 2);
    api.wait_for_allocs("hello", "running", 2);
    let greeting = || api.orchctl(&["alloc", "logs", &tasks[0].alloc[..8]]).ok();
    until("the greeting", || greeting().contains("hello from hello.greeter[0]").then_some(()));

    assert!(cluster.service("dev").end_with(Signal::INT).success());
    cluster.service("dev").flags.pop();
    cluster.service("dev").start();
    api.run(&Job::batch("later", "true"));
    api.wait_for_allocs("later", "complete", 1);
    assert_eq!(cluster.tasks("hello"), tasks);

    api.orchctl(&["job", "stop", "hello"]).ok();
    assert_eq!(cluster.tasks("hello"), []);
}

#[test]
fn dev_with_no_data_directory_leaves_nothing_behind() {
    let mut cluster = Cluster::without_nats();
    let scratch = cluster.markers();
    let dev = cluster.add(Role::Dev, "dev", &[&example("hello.nomad.hcl")]);
    dev.flags.retain(|flag| !flag.starts_with("--data-dir"));
    dev.env.push(("TMPDIR".into(), scratch.display().to_string()));
    dev.start();
    cluster.wait_for_tasks("hello", 2);

    assert!(cluster.service("dev").end_with(Signal::INT).success());
    assert_eq!(cluster.tasks("hello"), []);
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
    until("the keepers to exit", || cluster.processes().is_empty().then_some(()));
}

#[test]
fn services_start_in_any_order_and_wait_for_nats() {
    let mut cluster = Cluster::before_nats().with(Role::Node, "n1", &[]).with(Role::Api, "api", &[]);
    let api = cluster.api();
    let refusal = until("an answer", || api.try_call("GET", "jobs", "").ok());
    assert!(refusal.status == 503 && refusal.body.contains("waiting for NATS"), "{refusal:?}");

    cluster.nats().start(0);
    api.run(&Job::service("web", FOREVER));
    let waiting = api.get("job/web/summary")["Waiting"].to_string();
    assert!(waiting.contains("scheduler"), "{waiting}");

    cluster.add(Role::Scheduler, "scheduler", &[]).start();
    cluster.wait_for_tasks("web", 1);
    for service in cluster.services() {
        service.assert_has_not_exited();
    }
}
