//! Drivers, host volumes and networks. [`conformance`] holds what every driver must do, and the other modules what is
//! particular to one.

mod conformance;
mod containers;
mod cores;
mod data_dir;
pub mod engine;
mod exec;
mod faults;
mod java;
mod loopback;
mod networks;
mod proxy;
mod pulls;
mod raw_exec;
mod registry;
mod resolver;

use std::io::Write;
use std::path::PathBuf;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Role, text};
use serde_json::Value;

/// A server and the node `n1`, which may use the host's Docker engine.
fn cluster(node_flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    cluster.add(Role::Node, "n1", node_flags).allow_docker().start();
    cluster.ready()
}

/// Reports that a test is skipped because the host lacks something. The caller must then return. In CI this panics, so
/// that no test is skipped there. Elsewhere it prints a warning that the test runner does not capture, so that a host
/// with only Rust can run the other tests.
pub fn skip_test(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "WARNING: {test} checked NOTHING: {reason}");
}

/// The first log file of a task on `n1`. `name` is the task and the stream, such as `task.stdout`.
fn log_file(cluster: &Cluster, alloc: &Value, name: &str) -> PathBuf {
    cluster.dir().join(format!("n1/allocs/{}/alloc/logs/{name}.0", text(&alloc["ID"])))
}

/// What the task named `task` has written to standard output.
fn output(cluster: &Cluster, alloc: &Value) -> String {
    std::fs::read_to_string(log_file(cluster, alloc, "task.stdout")).unwrap_or_default()
}

/// Waits until some task of the job has an event that contains `words`.
#[track_caller]
fn wait_for_event(api: &Api, job: &str, words: &str) {
    let has_event = |alloc: &Value| alloc["TaskStates"].to_string().contains(words);
    until(&format!("{job} to have an event with {words:?}"), || api.allocs(job).iter().any(has_event).then_some(()));
}

/// Waits until an eval of the job gives `reason` for placing nothing.
#[track_caller]
fn wait_until_blocked(api: &Api, job: &str, reason: &str) {
    api.wait_for(&format!("job/{job}/evaluations"), |evals| evals.to_string().contains(reason));
    assert_eq!(api.allocs(job), [] as [Value; 0]);
}
