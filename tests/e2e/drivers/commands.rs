//! Users' commands inside sandboxes and containers, and what those use.

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job};
use serde_json::json;

use super::engine::{Engine, UNTIL_STOPPED};
use super::proxy::Proxy;
use super::{cannot_test, cluster};
use crate::live::exec::check_streams_and_terminal;
use crate::live::{Client, run};

fn shell(api: &Api, alloc: &str, script: &str) -> String {
    api.orchctl(&["alloc", "exec", alloc, "sh", "-c", script]).ok()
}

fn check_ending_and_usage(cluster: &Cluster, alloc: &str) {
    let api = cluster.api();
    let mut command = api.orchctl_command();
    let mut client =
        Client::start(cluster, command.args(["alloc", "exec", alloc, "sh", "-c", "echo in; exec sleep 555"]));
    client.wait_for("in");
    let is_there = || shell(&api, alloc, "cat /proc/[0-9]*/cmdline 2>/dev/null; true").contains("sleep\u{0}555");
    until("the command to show", || is_there().then_some(()));
    client.process.kill();
    until("the command to end with its client", || (!is_there()).then_some(()));
    let stats = api.get(&format!("client/allocation/{alloc}/stats"));
    assert!(stats["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0), "{stats}");
}

#[test]
fn a_command_runs_in_its_tasks_sandbox() {
    let cluster = cluster(&[]);
    let api = cluster.api();
    if api.node("n1")["Drivers"].get("exec").is_none() {
        return cannot_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    let job = Job::service("boxed", FOREVER).set_in_tasks("Driver", "exec");
    let alloc = run(&api, &job.set_in_tasks("Env", json!({"MARKERS": cluster.markers()})));
    let script = "id -un; [ -e $MARKERS ] || echo no host; cat /proc/1/comm; cmp /proc/2/cgroup /proc/$$/cgroup";
    assert_eq!(shell(&api, &alloc, script), "nobody\nno host\norch-init\n");
    check_streams_and_terminal(&cluster, &alloc);
    check_ending_and_usage(&cluster, &alloc);
}

#[test]
fn a_command_runs_in_its_tasks_container() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let alloc = run(&api, &engine.service("boxed", UNTIL_STOPPED, json!({"hostname": "inside"})));
    until("the container", || (api.orchctl(&["alloc", "exec", &alloc, "hostname"]).stdout == "inside\n").then_some(()));
    check_streams_and_terminal(&cluster, &alloc);
    check_ending_and_usage(&cluster, &alloc);
}

#[test]
fn statistics_come_from_the_last_sample_and_wait_for_no_engine() {
    let Some(engine) = Engine::new() else { return };
    let proxy = Proxy::start();
    let cluster = cluster(&[&proxy.flag()]);
    let api = cluster.api();
    let stats = format!("client/allocation/{}/stats", run(&api, &engine.service("web", UNTIL_STOPPED, json!({}))));
    let first = api.get(&stats)["Timestamp"].as_i64().unwrap();
    let later = api.wait_for(&stats, |it| it["Timestamp"].as_i64() > Some(first + 1_000_000_000));
    assert_eq!(api.get(&format!("{stats}?task=other"))["Tasks"], json!({}));
    proxy.reset(true);
    let memory = |stats: &serde_json::Value| stats["ResourceUsage"]["MemoryStats"]["RSS"].as_u64().unwrap();
    assert!(memory(&later) > 0 && memory(&api.call("GET", &stats, "").json()) > 0);
}
