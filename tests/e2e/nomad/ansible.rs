//! Ansible's modules for Nomad, against orch.

use std::process::Command;

use orch_tests::cluster::{Cluster, Output, Role};
use serde_json::json;

use super::WEB;

#[test]
fn ansible_makes_tokens_and_runs_reads_stops_and_starts_jobs() {
    let cluster = Cluster::without_nats().with(Role::Dev, "n1", &["--acl"]);
    cluster.api().wait_for("status/leader", |leader| leader != "");

    let variables = json!({"api_port": cluster.api().url().rsplit(':').next(), "web": WEB});
    let mut command = Command::new(orch_harness::ansible());
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/e2e/nomad/playbook.yml"));
    command.args(["--extra-vars", &variables.to_string()]).current_dir(cluster.dir());
    // With an empty environment, Ansible uses no proxy and no other cluster.
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", cluster.dir()).env("LC_ALL", "C.UTF-8");
    command.env("ANSIBLE_PIPELINING", "true").env("ANSIBLE_REMOTE_TMP", cluster.dir());
    let printed = Output::of(&mut command).ok();

    let secret = printed.split_once("management token ").expect(&printed).1.split('"').next().unwrap();
    let api = cluster.api().with_header("X-Nomad-Token", secret);
    api.wait_for_allocs("once", "complete", 1);
    api.wait_for_allocs("web", "running", 1);
    assert_eq!(api.list("acl/tokens").len(), 1);
}
