//! What a node does for a running alloc: checks, restarts, signals, time limits, task order and sticky disks.

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, example, task, text};
use serde_json::{Value, json};

use crate::drivers::skip_test;
use crate::file_server::{Server, create_site};

const SECOND: u64 = 1_000_000_000;

fn run_example(api: &Api, name: &str, status: &str) -> String {
    api.orchctl(&["job", "run", "--detach", &example(&format!("{name}.nomad.hcl"))]).ok();
    text(&api.wait_for_allocs(name, status, 1)[0]["ID"]).to_owned()
}

fn wait_for_checks(api: &Api, alloc: &str, status: &str) -> Value {
    let all_have = |checks: &serde_json::Map<_, Value>| {
        !checks.is_empty() && checks.values().all(|check| check["Status"] == status)
    };
    api.wait_for(&format!("client/allocation/{alloc}/checks"), |checks| checks.as_object().is_some_and(all_have))
}

fn events(api: &Api, job: &str, kind: &str) -> Vec<Value> {
    api.events(&format!("job={job}")).into_iter().filter(|event| event["type"] == kind).collect()
}

fn tasks_of(api: &Api, alloc: &str) -> Value {
    api.get(&format!("allocation/{alloc}"))["TaskStates"].take()
}

fn wait_for_logs(api: &Api, alloc: &str, expected: &str) {
    until(expected, || (api.orchctl(&["alloc", "logs", alloc]).ok() == expected).then_some(()));
}

fn script_check(script: &str, timeout: u64) -> Value {
    let check = json!({
        "Type": "script", "Command": "/bin/sh", "Args": ["-c", script], "Interval": SECOND / 5, "Timeout": timeout,
    });
    json!([{ "Name": "scripted", "Checks": [check] }])
}

#[test]
fn the_checked_example_passes_and_is_restarted_when_it_stops_answering() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let alloc = run_example(&api, "checked", "running");
    assert_eq!(wait_for_checks(&api, &alloc, "success").as_object().unwrap().len(), 3);
    let status = api.orchctl(&["alloc", "status", &alloc]).ok();
    assert!(status.contains("HTTP 200") && status.contains("has-files"), "{status}");
    assert_eq!(
        events(&api, "checked", "AllocServicesChanged")[0]["data"]["services"][0]["listing"]["tags"][0],
        "copy-0"
    );

    std::fs::remove_file(cluster.service("n1").data_dir().join(format!("allocs/{alloc}/serve/local/health"))).unwrap();
    until("a restart", || (tasks_of(&api, &alloc)["serve"]["Restarts"] != 0).then_some(()));
    wait_for_checks(&api, &alloc, "success");
}

#[test]
fn health_never_flips_when_the_agent_restarts() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let checks = script_check("echo ran >> $MARKERS/checks", 60 * SECOND);
    api.run(&Job::service("web", FOREVER).rolling(1).set_in_tasks("Services", checks));
    let health = || ["AllocServicesChanged", "AllocHealthJudged"].map(|kind| events(&api, "web", kind));
    let before = until("the verdict", || Some(health()).filter(|[_, verdicts]| !verdicts.is_empty()));
    assert_eq!((before[0].len(), &before[1][0]["data"]["healthy"]), (2, &json!(true)));

    for syncs in 2..=3 {
        let node = cluster.service("n1").kill();
        if syncs == 3 {
            node.delete_state().start()
        } else {
            node.start()
        };
        let synced = || api.events("").iter().filter(|event| event["type"] == "NodeSynced").count();
        until("the sync", || (synced() >= syncs).then_some(()));
        cluster.wait_for_marker("checks", cluster.marker("checks").len() + 4);
    }
    assert_eq!(health(), before);
}

#[test]
fn a_script_that_hangs_fails_and_leaves_no_process_behind() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = "[ -e $MARKERS/well ] && exit 0; setsid sleep 600 & echo $! >> $MARKERS/pids; sleep 600";
    api.run(&Job::service("web", FOREVER).set_in_tasks("Services", script_check(script, SECOND)));
    let alloc = text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]).to_owned();
    assert!(wait_for_checks(&api, &alloc, "failure").to_string().contains("did not end within 1s"));
    cluster.wait_for_marker("pids", 1);
    cluster.set_marker("well");
    wait_for_checks(&api, &alloc, "success");
    let left = cluster.marker("pids");
    assert!(cluster.processes().iter().all(|process| !left.contains(&process.pid().to_string())));
}

#[test]
fn a_script_sees_what_its_sandboxed_task_sees() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    if api.node("n1")["Drivers"].get("exec").is_none() {
        return skip_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    let script = "echo $(id -un) $(cat /local/word) $(cat /proc/1/comm); test -e /local/word";
    let job = Job::service("web", "echo inside > /local/new; mv /local/new /local/word; exec sleep 600");
    api.run(&job.set_in_tasks("Driver", "exec").set_in_tasks("Services", script_check(script, 60 * SECOND)));
    let alloc = text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]).to_owned();
    let checks = wait_for_checks(&api, &alloc, "success").to_string();
    assert!(checks.contains("nobody") && checks.contains("orch-init"), "{checks}");
}

#[test]
fn requested_restarts_and_signals_are_recorded_and_lose_no_output() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = "trap 'echo hup' HUP; trap 'echo down; exit 0' INT; echo up; while :; do sleep 0.1; done";
    api.run(&Job::service("web", script).no_restarts().kill_timeout_secs(60));
    let alloc = text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]).to_owned();
    let route = |action: &str| format!("client/allocation/{alloc}/{action}");
    wait_for_logs(&api, &alloc, "up\n");
    api.orchctl(&["alloc", "signal", "-s", "hup", &alloc]).ok();
    let mut expected = "up\nhup\n".to_owned();
    for restarts in 1..=2 {
        wait_for_logs(&api, &alloc, &expected);
        api.with_header("X-Orch-User", "ann").put(&route("restart"), &json!({}));
        let is_back = |task: &Value| task["Restarts"] == restarts && task["State"] == "running";
        until("the restart", || is_back(&tasks_of(&api, &alloc)["task"]).then_some(()));
        expected += "down\nup\n";
    }
    wait_for_logs(&api, &alloc, &expected);
    assert_eq!(events(&api, "web", "AllocActionRequested")[2]["actor"], "user:ann");
    for (action, body) in [("restart", r#"{"TaskName": "none"}"#), ("signal", r#"{"Signal": "SIGNONE"}"#)] {
        assert_eq!(api.call("PUT", &route(action), body).status, 400);
    }

    let tasks = cluster.tasks("web");
    cluster.service("n1").restart();
    api.run(&Job::batch("later", "true"));
    api.wait_for_allocs("later", "complete", 1);
    assert_eq!(cluster.tasks("web")[0].pid(), tasks[0].pid());
}

#[test]
fn the_examples_keep_their_order_and_their_time_limit() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let alloc = run_example(&api, "lifecycle", "complete");
    assert_eq!(api.orchctl(&["alloc", "logs", &alloc, "report"]).ok(), "prepare\nwork\nannounce\n");
    let tasks = tasks_of(&api, &alloc);
    let ended = |task: &str| tasks[task]["Events"].as_array().unwrap().last().unwrap()["Time"].as_u64().unwrap();
    assert!([ended("work") + SECOND, ended("helper"), ended("proxy"), ended("report")].is_sorted(), "{tasks}");

    let alloc = run_example(&api, "time-limit", "complete");
    assert!(tasks_of(&api, &alloc).to_string().contains("max_run_duration"));
    assert_eq!(cluster.tasks("time-limit"), []);
}

#[test]
fn files_and_logs_move_to_a_replacement_on_the_same_node_and_on_another() {
    let cluster = Cluster::with_nodes(2);
    let api = cluster.api();
    let mut alloc = run_example(&api, "sticky", "running");
    let mut list = Vec::new();
    let mut logs = String::new();
    for moves in [false, true, false] {
        list.push(alloc[..8].to_owned());
        logs += &format!("{}\n", list.join(" "));
        wait_for_logs(&api, &alloc, &logs);

        let node = api.get(&format!("allocation/{alloc}"))["NodeID"].take();
        if moves {
            api.orchctl(&["node", "eligibility", "--disable", text(&node)]).ok();
        }
        api.put(&format!("allocation/{alloc}/stop"), &json!({}));
        let is_replacement = |other: &Value| other["ID"] != *alloc && other["ClientStatus"] == "running";
        let replacement = until("the replacement", || api.allocs("sticky").into_iter().find(is_replacement));
        assert_eq!(replacement["NodeID"] != node, moves);
        wait_for_logs(&api, &alloc, &logs);
        alloc = text(&replacement["ID"]).to_owned();
    }
}

#[test]
fn dynamic_node_metadata_is_used_for_placement_and_survives_an_agent_restart() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let constraint = json!([{ "LTarget": "${meta.rack}", "Operand": "is_set" }]);
    api.run(&Job::batch("racked", "echo ${meta.rack} > $MARKERS/rack").set("Constraints", constraint));
    api.orchctl(&["node", "meta", "n1", "rack=r7"]).ok();
    assert_eq!(cluster.wait_for_marker("rack", 1), ["r7"]);

    cluster.service("n1").kill().delete_state().start();
    let route = format!("client/metadata?node_id={}", text(&api.node("n1")["ID"]));
    api.wait_for(&route, |meta| meta["Dynamic"]["rack"] == "r7");
    assert_eq!(api.orchctl(&["node", "meta", "n1", "--unset", "rack", "--json"]).json()["Meta"], json!({}));
}

#[test]
fn a_restart_of_all_tasks_runs_the_hooks_again() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let mut prepare = task("prepare", "cat local/word >> $MARKERS/order");
    prepare["Lifecycle"] = json!({"Hook": "prestart"});
    let word = r#"{{ with nomadVar "nomad/jobs/web" }}{{ .word }}{{ end }}{{ "\n" }}"#;
    prepare["Templates"] = json!([{"EmbeddedTmpl": word, "DestPath": "local/word"}]);
    let main = task("main", &format!("echo main >> $MARKERS/order; {FOREVER}"));
    let set_word = |word: &str| api.put("var/nomad/jobs/web", &json!({"Items": {"word": word}}));
    set_word("first");
    api.run(&Job::service("web", "").set_in_groups("Tasks", json!([prepare, main])));
    let mut expected = vec!["first", "main"];
    for (word, restart) in [("second", Api::nomad as fn(&Api, &[&str]) -> _), ("third", Api::orchctl)] {
        assert_eq!(cluster.wait_for_marker("order", expected.len()), expected);
        let alloc = api.wait_for_allocs("web", "running", 1)[0]["ID"].take();
        until("main to read as running", || (tasks_of(&api, text(&alloc))["main"]["State"] == "running").then_some(()));
        set_word(word);
        // The `running` state that was seen above may be from before the previous restart, so the request is retried.
        until("the restart", || {
            (restart(&api, &["alloc", "restart", "-all-tasks", text(&alloc)]).code == Some(0)).then_some(())
        });
        expected.extend([word, "main"]);
    }
    assert_eq!(cluster.wait_for_marker("order", 6), expected);
}

#[test]
fn nomads_job_restart_takes_one_alloc_at_a_time() {
    let cluster = Cluster::with_nodes(1);
    let script = "trap 'echo told >> $MARKERS/steps; sleep 1; echo gone >> $MARKERS/steps; exit' INT
        echo >> $MARKERS/ready; while :; do sleep 0.05; done";
    let api = cluster.api();
    api.run(&Job::service("web", script).count(3).kill_timeout_secs(60));
    api.wait_for_allocs("web", "running", 3);
    cluster.wait_for_marker("ready", 3);
    api.nomad(&["job", "restart", "-yes", "-on-error=fail", "-batch-size=1", "web"]).ok();
    assert_eq!(cluster.marker("steps"), ["told", "gone"].repeat(3));
}

#[test]
fn a_service_and_its_check_interpolate_template_variables_after_an_agent_restart() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let server = Server::start(&create_site(&cluster, "echo ok > well"), None);
    let (address, port) = server.url.trim_start_matches("http://").split_once(':').unwrap();
    let variables = format!("ADDRESS={address}\nPAGE=well");
    let check =
        json!({"Name": "page", "Type": "http", "Path": "/${PAGE}", "Interval": SECOND / 5, "Timeout": 30 * SECOND});
    let service =
        json!({"Name": "web", "Provider": "nomad", "Address": "${ADDRESS}", "PortLabel": port, "Checks": [check]});
    let job = Job::service("web", FOREVER).set_in_tasks("Services", json!([service]));
    api.run(
        &job.set_in_tasks("Templates", json!([{"EmbeddedTmpl": variables, "DestPath": "local/env", "Envvars": true}])),
    );
    wait_for_checks(&api, text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]), "success");
    let reports = events(&api, "web", "AllocServicesChanged");

    cluster.service("n1").kill().delete_state();
    let before = server.count("GET /well ");
    cluster.service("n1").start();
    until("the new agent's checks", || (server.count("GET /well ") > before + 2).then_some(()));
    assert_eq!(events(&api, "web", "AllocServicesChanged"), reports);
    assert_eq!((server.count("PAGE"), text(&api.get("service/web")[0]["Address"])), (0, address));
}
