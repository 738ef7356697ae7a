//! What a task leaves in its node's data directory.

use std::fs;
use std::process::Command;

use orch_harness::{Process, until};
use orch_tests::cluster::{Cluster, FOREVER, Job, Output, Role, Signal, orchd};
use serde_json::json;

use super::skip_test;
use crate::file_server::{Server, create_site};
use crate::templates::{WORD, set_word, template};

#[test]
fn old_claims_are_removed_and_a_new_agent_keeps_the_restart_count() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = format!("echo >> $MARKERS/runs; [ $(wc -l < $MARKERS/runs) = 35 ] && {FOREVER}; exit 1");
    let policy = json!({"Attempts": 40, "Delay": 1_000_000, "Mode": "fail"});
    api.run(&Job::service("web", &script).no_reschedules().set_in_groups("RestartPolicy", policy));
    cluster.wait_for_marker("runs", 35);
    let claims = cluster.dir().join("n1/attempts");
    until("the first claim and the last three", || (fs::read_dir(&claims).ok()?.count() == 4).then_some(()));

    cluster.service("n1").kill().delete_state().start();
    cluster.wait_for_tasks("web", 1)[0].signal(Signal::KILL);
    let alloc = api.wait_for_allocs("web", "failed", 1).remove(0);
    assert_eq!((cluster.marker("runs").len(), &alloc["TaskStates"]["task"]["Restarts"]), (41, &json!(40)));
}

/// The test starts the agent twice, each time in a new mount namespace. So this machine's mounts never change, and the
/// second agent finds that the tmpfs on `secrets/` is gone, as after a reboot.
#[test]
fn secrets_in_memory_reach_no_disk_and_are_made_again_after_a_reboot() {
    if !Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|output| output.status.success()) {
        return skip_test("it needs root");
    }
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let node = cluster.add(Role::Node, "n1", &["--keep-alloc-dirs=0"]);
    let mut boot = Command::new("unshare");
    let data = node.data_dir().to_owned();
    boot.args(["--mount", "--propagation=private"]).arg(orchd().get_program()).arg("node").args(&node.flags);
    let agent = Process::spawn(boot.envs(node.env.iter().cloned()).arg("--log-level=error"));

    set_word(&api, "hunter2");
    let server = Server::start(&create_site(&cluster, r#"echo '{{ "{{ 1 }}" }}' > a; echo b > b"#), None);
    let artifacts = [("a", "local"), ("b", "secrets")]
        .map(|(name, directory)| json!({"GetterSource": format!("{}/{name}", server.url), "RelativeDest": directory}));
    let in_place = json!({"SourcePath": "local/a", "DestPath": "local/a"});
    let templates = json!([template(&format!("WORD={WORD}"), "secrets/env", json!({"Envvars": true})), in_place]);
    let script = format!("echo $(stat -fc %T secrets) $WORD $(cat local/a secrets/*) >> $MARKERS/seen; {FOREVER}");
    let job = Job::service("web", &script).quick_restarts().set_in_tasks("Artifacts", artifacts);
    api.run(&job.set_in_tasks("Templates", templates));
    cluster.wait_for_marker("seen", 1);
    api.wait_for_allocs("web", "running", 1);
    let search =
        Output::of(Command::new("grep").args(["-rl", "hunter2"]).args(["allocs", "workshops"]).current_dir(&data));
    assert_eq!((search.stdout.as_str(), search.stderr.as_str()), ("", ""));

    drop(agent);
    cluster.wait_for_tasks("web", 1)[0].signal(Signal::KILL);
    let _agent = Process::spawn(&mut boot);
    assert_eq!(cluster.wait_for_marker("seen", 2), ["tmpfs hunter2 {{ 1 }} b WORD=hunter2"; 2]);
    assert_eq!([server.count("GET /a "), server.count("GET /b ")], [1, 2]);

    api.stop("web");
    let is_empty = |directory| fs::read_dir(data.join(directory)).is_ok_and(|mut entries| entries.next().is_none());
    until("its directories to be removed", || (is_empty("allocs") && is_empty("workshops")).then_some(()));
}
