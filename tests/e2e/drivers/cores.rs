//! No other task runs on the CPU cores that a task reserves with `cores`.

use std::collections::BTreeSet;

use orch_harness::until;
use orch_tests::cluster::{FOREVER, Job, text};
use serde_json::{Value, json};

use super::engine::{Engine, UNTIL_STOPPED};
use super::{cluster, skip_test};

/// Reads lists such as `0-2,7`, one on each line.
fn cores(lists: &str) -> BTreeSet<u16> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    lists.split([',', '\n']).filter(|part| !part.is_empty()).flat_map(range).collect()
}

#[test]
fn other_tasks_leave_reserved_cores_and_get_them_back() {
    let Some(engine) = Engine::new() else { return };
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip_test("it needs two cores");
    }
    let mut cluster = cluster(&[]);
    let api = cluster.api();
    // Each task records the pid of a child too, so that the cores of a process other than the main one are checked.
    let script = format!("sleep 600 & echo $$ $! > $NOMAD_TASK_DIR/pids; {UNTIL_STOPPED}");
    let run = |job: Job| {
        api.run(&job.clone().set_in_tasks("KillSignal", "SIGTERM"));
        api.wait_for_allocs(text(&job["ID"]), "running", 1).remove(0)
    };
    let wait_for_cores = |alloc: &Value, wanted: &BTreeSet<u16>| {
        let list = "for pid in $(cat $NOMAD_TASK_DIR/pids); do grep Cpus_allowed_list /proc/$pid/status; done";
        let read_cores = || api.orchctl(&["alloc", "exec", text(&alloc["ID"]), "sh", "-c", list]).stdout;
        until(&format!("the cores {wanted:?}"), || {
            (cores(&read_cores().replace("Cpus_allowed_list:\t", "")) == *wanted).then_some(())
        });
    };
    let mut others = vec![run(Job::service("process", &script)), run(engine.service("container", &script, json!({})))];
    let all =
        cores(&cluster.wait_for_tasks("process", 1).iter().map(|task| allowed_cores(task.pid())).collect::<String>());

    let owner = run(Job::service("owner", FOREVER).set_in_tasks("Resources", json!({"Cores": 1})));
    let task = cluster.wait_for_tasks("owner", 1).remove(0);
    let reserved = cores(&task.variable("NOMAD_CPU_CORES").unwrap());
    assert_eq!((reserved.len(), cores(&allowed_cores(task.pid()))), (1, reserved.clone()));
    assert_eq!(task.variable("NOMAD_CPU_LIMIT"), Some((100_000 / all.len()).to_string()));
    others.extend([run(Job::service("later", &script)), run(engine.service("later-container", &script, json!({})))]);
    for alloc in &others {
        wait_for_cores(alloc, &(&all - &reserved));
    }

    cluster.service("n1").kill();
    api.stop(text(&owner["JobID"]));
    cluster.service("n1").start();
    for alloc in &others {
        wait_for_cores(alloc, &all);
    }
}

/// The cores that a process may run on, as a list such as `0-2,7`.
fn allowed_cores(pid: i32) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap().into()
}
