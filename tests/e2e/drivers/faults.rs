//! Containers when the agent loses its state or its descriptors, and when the engine hangs, starts late or is upgraded.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Job, Output, Signal, text};
use rustix::process::{Pid, Resource, Rlimit};
use serde_json::json;

use super::engine::{Engine, SOCKET, UNTIL_STOPPED, docker};
use super::proxy::Proxy;
use super::{cluster, output, wait_for_event, wait_until_blocked};

#[test]
fn a_node_that_lost_its_state_removes_the_containers_of_a_purged_job_and_no_other() {
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let api = cluster.api();
    api.run(&engine.service("web", UNTIL_STOPPED, json!({})).count(2));
    let allocs = api.wait_for_allocs("web", "running", 2);
    // This container is not the node's, but has the same labels as one that is. That happens when someone runs an image
    // that `docker commit` has made from an orch container.
    let mut lookalike = docker(&["run", "--detach", "--pull=never", "--network=none"]);
    for (name, value) in engine.inspect(&engine.containers()[0])["Config"]["Labels"].as_object().unwrap() {
        lookalike.arg(format!("--label={name}={}", text(value)));
    }
    let foreign = Output::of(lookalike.args([&engine.image, "/bin/sleep", "600"])).ok();

    // One container loses its keeper and all its records too, and is known only to the engine.
    cluster.service("n1").kill().delete_state();
    let unrecorded = text(&allocs[0]["ID"]);
    for keeper in cluster.processes().iter().filter(|process| process.is_keeper_of(unrecorded)) {
        keeper.signal(Signal::KILL);
    }
    for directory in ["attempts", "containers"] {
        fs::remove_file(cluster.dir().join(format!("n1/{directory}/{unrecorded}.0.task"))).unwrap();
    }
    api.purge("web");
    cluster.service("n1").start();
    api.wait_for_allocs("web", "running", 0);
    assert_eq!(engine.wait_for_containers(1), [&foreign[..12]]);
}

#[test]
fn many_containers_are_stopped_by_an_agent_that_is_out_of_descriptors() {
    const COUNT: usize = 12;
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let api = cluster.api();
    let job = engine.service("crowd", UNTIL_STOPPED, json!({})).no_restarts().no_reschedules();
    api.run(&job.clone().count(COUNT));
    api.wait_for_allocs("crowd", "running", COUNT);

    // The agent's main descriptor table has no free descriptor below this limit. The thread that stops and reaps
    // keepers has a table of its own, in which ten are enough.
    let agent = Pid::from_child(cluster.service("n1").process().child());
    rustix::process::prlimit(Some(agent), Resource::Nofile, Rlimit { current: Some(10), maximum: Some(10) }).unwrap();
    api.run(&job.count(COUNT + 2));
    api.wait_for_allocs("crowd", "failed", 2);
    wait_for_event(&api, "crowd", "open files");

    api.stop("crowd");
    api.wait_for_allocs("crowd", "complete", COUNT);
    assert_eq!(engine.containers(), [""; 0]);
}

#[test]
fn an_engine_that_hangs_or_restarts_blocks_no_process_and_ends_no_container() {
    let Some(engine) = Engine::new() else { return };
    let proxy = Proxy::start();
    let mut cluster = cluster(&[&proxy.flag()]);
    let api = cluster.api();
    api.run(&engine.service("stays", "while echo tick; do sleep 0.2; done", json!({})));
    api.run(&engine.service("goes", UNTIL_STOPPED, json!({})).kill_timeout_secs(1));
    let stays = api.wait_for_allocs("stays", "running", 1).remove(0);
    api.wait_for_allocs("goes", "running", 1);
    let before = engine.containers();

    proxy.hang();
    api.stop("goes");
    cluster.service("n1").restart();
    api.run(&engine.batch("late", "true", json!({})).quick_restarts());
    api.run(&Job::batch("process", "true"));
    api.wait_for_allocs("process", "complete", 1);
    wait_for_event(&api, "goes", "Task was signalled");
    api.wait_for_allocs("goes", "running", 1);
    assert_eq!(engine.containers(), before);

    proxy.restart();
    api.wait_for_allocs("goes", "complete", 1);
    api.wait_for_allocs("late", "complete", 1);
    assert!(matches!(&engine.containers()[..], [only] if before.contains(only)));
    let written = output(&cluster, &stays).len();
    until("the output to go on", || (output(&cluster, &stays).len() > written).then_some(()));
    assert_eq!(api.wait_for_allocs("stays", "running", 1)[0]["TaskStates"]["task"]["Restarts"], 0);
}

#[test]
fn an_engine_that_starts_after_the_agent_is_used() {
    let Some(engine) = Engine::new() else { return };
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let cluster = cluster(&[&format!("--docker-host=unix://{}", socket.display())]);
    let api = cluster.api();
    api.run(&engine.batch("early", "true", json!({})));
    wait_until_blocked(&api, "early", "docker");
    std::os::unix::fs::symlink(SOCKET, socket).unwrap();
    api.wait_for_allocs("early", "complete", 1);
}

#[test]
fn the_api_version_is_negotiated_again_when_the_engine_drops_the_one_in_use() {
    let Some(engine) = Engine::new() else { return };
    let proxy = Proxy::start();
    let cluster = cluster(&[&proxy.flag()]);
    let api = cluster.api();
    let service = |id| engine.service(id, UNTIL_STOPPED, json!({})).no_restarts().no_reschedules();
    api.run(&service("dying"));
    api.wait_for_allocs("dying", "running", 1);
    let dying = engine.wait_for_containers(1).remove(0);
    api.run(&service("stopped").kill_timeout_secs(600));
    api.wait_for_allocs("stopped", "running", 1);

    proxy.upgrade();
    api.run(&engine.batch("pulled", "true", json!({"image": engine.registry.image("served"), "force_pull": true})));
    api.run(&engine.batch("new", "true", json!({})));
    Output::of(&mut docker(&["kill", &dying])).ok();
    api.stop("stopped");
    for (job, status) in [("pulled", "complete"), ("new", "complete"), ("dying", "failed"), ("stopped", "complete")] {
        api.wait_for_allocs(job, status, 1);
    }
    engine.wait_for_containers(0);
}
