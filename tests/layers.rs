//! Dependencies point one way: model ← state ← cores ← shells ← programs. `docs/internals/architecture.md` says why.

#![cfg(test)]

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

/// A crate may depend on the crates of its own layer and of the layers before it, except as `may_depend` says.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Layer {
    Model,
    /// Libraries with no runtime, which cores may use too.
    Library,
    State,
    Core,
    /// The log, requests, replicas and other I/O that shells share.
    Io,
    Shell,
    Program,
    Test,
}

/// Crates that bring a runtime, a network or a store with them.
const IO_CRATES: [&str; 10] =
    ["async-nats", "axum", "fjall", "hyper", "libc", "nix", "rustix", "socket2", "tokio", "ureq"];

fn layer(name: &str) -> Layer {
    match name {
        "orch-model" => Layer::Model,
        "orch-files" | "orch-jobspec" | "orch-nomad" | "orch-template" => Layer::Library,
        "orch-state" => Layer::State,
        "orch-api-core" | "orch-gc-core" | "orch-node-core" | "orch-scheduler-core" => Layer::Core,
        "orch-http" | "orch-keeper" | "orch-log" | "orch-replica" | "orch-rpc" | "orch-runtime" => Layer::Io,
        "orch-api" | "orch-api-writer" | "orch-gc" | "orch-node" | "orch-scheduler" => Layer::Shell,
        "orch" => Layer::Program,
        "orch-harness" | "orch-sim" | "orch-tests" => Layer::Test,
        _ => panic!("{name} is new: give it a layer in this function"),
    }
}

/// The service that a core or a shell belongs to, such as `api` for `orch-api-core`.
fn service(name: &str) -> Option<&str> {
    name.split('-').nth(1)
}

/// Whether the crate `user` may depend on the crate `used`.
fn may_depend(user: &str, used: &str) -> bool {
    match (layer(user), layer(used)) {
        (Layer::Core | Layer::Io, Layer::Core) => false,
        // No service imports another: a shell may use only the shells and the core of its own service.
        (Layer::Shell, Layer::Core | Layer::Shell) => service(user) == service(used),
        (user, used) => used <= user,
    }
}

/// Each crate of the workspace, with the crates that it depends on outside its tests.
fn dependencies() -> BTreeMap<String, Vec<String>> {
    let output = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |package: &Value| package["name"].as_str().unwrap().to_owned();
    let packages = metadata["packages"].as_array().unwrap().iter().map(|package| {
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        (name(package), dependencies.filter(|dependency| dependency["kind"] != "dev").map(name).collect())
    });
    packages.collect()
}

#[test]
fn dependencies_point_one_way() {
    let workspace = dependencies();
    for (user, dependencies) in &workspace {
        for used in dependencies.iter().filter(|used| workspace.contains_key(*used)) {
            assert!(may_depend(user, used), "{user} ({:?}) must not depend on {used} ({:?})", layer(user), layer(used));
        }
    }
}

#[test]
fn cores_and_all_that_they_can_use_have_no_runtime_network_or_store() {
    for (user, dependencies) in dependencies().iter().filter(|(user, _)| layer(user) <= Layer::Core) {
        for used in dependencies {
            assert!(!IO_CRATES.contains(&used.as_str()), "{user} must not depend on {used}: leave the I/O to a shell");
        }
    }
}
