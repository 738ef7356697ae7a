//! The conformance cases for the behaviour that all drivers must share.

use std::fs;
use std::time::{Duration, Instant};

use orch_harness::until;
use orch_tests::cluster::{Cluster, Job, Signal, text};
use serde_json::{Value, json};

use super::fixtures::BrokenTask;
use super::{DriverUnderTest, sleep_pids, with_tasks};
use crate::drivers::engine::UNTIL_STOPPED;
use crate::drivers::{log_file, output, wait_for_event};
use crate::live::Client;
use crate::live::exec::check_streams_and_terminal;
use crate::tasks::wait_for_check;

/// A script that records which mount namespace the task is in, and then runs until it is stopped.
const RECORD_NAMESPACE: &str =
    "readlink /proc/self/ns/mnt > $NOMAD_TASK_DIR/ns; echo ready; trap 'exit 0' TERM; sleep 600 & wait";
/// A script that succeeds only in the mount namespace that [`RECORD_NAMESPACE`] has recorded.
const IS_IN_NAMESPACE: &str = r#"[ "$(readlink /proc/self/ns/mnt)" = "$(cat $NOMAD_TASK_DIR/ns)" ]"#;

/// Runs a job of one alloc, and returns that alloc once its task's standard output is `expected`.
fn run_until_output(cluster: &Cluster, job: &Job, expected: &str) -> Value {
    cluster.api().run(job);
    let alloc = cluster.api().wait_for_allocs(text(&job["ID"]), "running", 1).remove(0);
    wait_for_output(cluster, &alloc, expected);
    alloc
}

#[track_caller]
fn wait_for_output(cluster: &Cluster, alloc: &Value, expected: &str) {
    until(&format!("the output {expected:?}"), || (output(cluster, alloc) == expected).then_some(()));
}

#[track_caller]
fn wait_for_sleep_pids(cluster: &Cluster, job: &str, count: usize) -> Vec<i32> {
    until(&format!("{count} sleepers of {job}"), || {
        Some(sleep_pids(cluster, job, 600)).filter(|pids| pids.len() == count)
    })
}

fn stop(cluster: &Cluster, job: &str) {
    cluster.api().stop(job);
    cluster.api().wait_for_allocs(job, "complete", 1);
}

pub fn a_task_starts_with_its_environment_and_its_output_is_logged(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let script = "echo $NOMAD_ALLOC_ID $NOMAD_TASK_NAME $GREETING ${NOMAD_JOB_ID}; echo oops >&2; \
                  touch $NOMAD_ALLOC_DIR/shared $NOMAD_TASK_DIR/own $NOMAD_SECRETS_DIR/secret";
    let mut job = driver.batch(&cluster, "hello", script);
    job["TaskGroups"][0]["Tasks"][0]["Env"]["GREETING"] = "from-${node.unique.name}".into();
    api.run(&job);

    let alloc = api.wait_for_allocs("hello", "complete", 1).remove(0);
    let id = text(&alloc["ID"]);
    assert_eq!(output(&cluster, &alloc), format!("{id} task from-n1 hello\n"));
    assert_eq!(fs::read_to_string(log_file(&cluster, &alloc, "task.stderr")).unwrap(), "oops\n");
    let directory = cluster.dir().join("n1/allocs").join(id);
    assert!(directory.join("alloc/shared").exists() && directory.join("task/local/own").exists());
    driver.assert_nothing_is_left(&cluster);
}

pub fn each_way_to_fail_is_reported(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let mut failures = vec![(driver.batch(&cluster, "code", "exit 7"), "exited with code 7")];
    // Memory limits need cgroups. A node offers a driver with isolation only if it has cgroups, so only such a driver
    // is sure to enforce the limit.
    if driver.declaration.isolation.has_own_root() {
        failures.push((driver.batch(&cluster, "greedy", "exec tail /dev/zero"), "memory limit"));
    }
    for (number, BrokenTask { task, reason }) in driver.fixture.broken_tasks("task").into_iter().enumerate() {
        failures.push((with_tasks(&cluster, Job::batch(&format!("broken{number}"), ""), [task]), reason));
    }
    for (job, reason) in failures {
        api.run(&job);
        api.wait_for_allocs(text(&job["ID"]), "failed", 1);
        wait_for_event(&api, text(&job["ID"]), reason);
    }
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_task_gets_signals_and_its_kill_signal(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let script = "trap 'echo hup' HUP; trap 'echo usr1; exit 3' USR1; echo ready; while :; do sleep 0.1; done";
    let job = driver.service(&cluster, "web", script).set_in_tasks("KillSignal", "SIGUSR1").kill_timeout_secs(600);
    let alloc = run_until_output(&cluster, &job, "ready\n");
    cluster.api().orchctl(&["alloc", "signal", "-s", "hup", text(&alloc["ID"])]).ok();
    wait_for_output(&cluster, &alloc, "ready\nhup\n");

    stop(&cluster, "web");
    assert_eq!(output(&cluster, &alloc), "ready\nhup\nusr1\n");
    wait_for_event(&cluster.api(), "web", "exited with code 3");
}

pub fn a_task_that_ignores_its_kill_signal_is_killed_after_the_timeout(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let job = driver.service(&cluster, "web", "trap '' TERM; echo ready; exec sleep 600").kill_timeout_secs(1);
    run_until_output(&cluster, &job, "ready\n");
    let began = Instant::now();
    stop(&cluster, "web");
    assert!(began.elapsed() >= Duration::from_secs(1));
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_stop_ends_the_whole_process_tree(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    // Two processes ignore the kill signal and start sessions of their own. The second is also orphaned, because its
    // parent exits.
    let escape = "(trap '' TERM; exec setsid sleep 600) & (trap '' TERM; setsid sleep 600 &)";
    cluster.api().run(&driver.service(&cluster, "web", &format!("{escape}; {UNTIL_STOPPED}")).kill_timeout_secs(600));
    wait_for_sleep_pids(&cluster, "web", 3);
    cluster.api().wait_for_allocs("web", "running", 1);
    stop(&cluster, "web");
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_failed_sibling_takes_the_healthy_task_with_it(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let pair = |mut second: Value| {
        second["Lifecycle"] = json!({"Hook": "poststart", "Sidecar": true});
        with_tasks(&cluster, Job::service("pair", ""), [driver.fixture.task("first", UNTIL_STOPPED), second])
    };
    for (earlier, BrokenTask { task, reason }) in driver.fixture.broken_tasks("second").into_iter().enumerate() {
        api.run(&pair(task));
        let failed = api.wait_for_allocs("pair", "failed", earlier + 1).remove(earlier);
        driver.assert_nothing_is_left(&cluster);
        assert!(failed["TaskStates"]["first"].to_string().contains("Task started"), "{failed}");
        wait_for_event(&api, "pair", reason);
    }

    api.run(&pair(driver.fixture.task("second", UNTIL_STOPPED)));
    api.wait_for_allocs("pair", "running", 1);
    wait_for_sleep_pids(&cluster, "pair", 2);
    api.purge("pair");
    api.wait_for_allocs("pair", "complete", 1);
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_users_command_runs_inside_the_task(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let alloc = run_until_output(&cluster, &driver.service(&cluster, "web", RECORD_NAMESPACE), "ready\n");
    let id = text(&alloc["ID"]);
    api.orchctl(&["alloc", "exec", id, "sh", "-c", IS_IN_NAMESPACE]).ok();
    check_streams_and_terminal(&cluster, id);

    let mut client =
        Client::start(&cluster, api.orchctl_command().args(["alloc", "exec", id, "sh", "-c", "exec sleep 555"]));
    until("the command to start", || (sleep_pids(&cluster, "web", 555).len() == 1).then_some(()));
    client.process.kill();
    until("the command to end with its client", || sleep_pids(&cluster, "web", 555).is_empty().then_some(()));

    let stats = api.get(&format!("client/allocation/{id}/stats"));
    assert!(stats["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0), "{stats}");
}

pub fn a_script_check_runs_inside_the_task_and_one_that_hangs_is_killed(driver: &DriverUnderTest) {
    const SECOND: u64 = 1_000_000_000;
    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let check = |name: &str, script: &str, timeout: u64| {
        json!({
            "Name": name, "Type": "script", "Command": "sh", "Args": ["-c", script],
            "Interval": SECOND, "Timeout": timeout,
        })
    };
    let checks = [
        check("inside", IS_IN_NAMESPACE, 60 * SECOND),
        check("fails", "exit 2", 60 * SECOND),
        check("hangs", "test -e $NOMAD_TASK_DIR/healthy || exec sleep 599", 3 * SECOND),
    ];
    let job = driver.service(&cluster, "web", RECORD_NAMESPACE);
    let job = job.set_in_tasks("Services", json!([{"Name": "web", "Checks": checks}]));
    let alloc = run_until_output(&cluster, &job, "ready\n");
    let id = text(&alloc["ID"]);

    wait_for_check(&api, id, "inside", "success", "");
    wait_for_check(&api, id, "fails", "failure", "2");
    wait_for_check(&api, id, "hangs", "failure", "did not end within");
    fs::write(cluster.dir().join(format!("n1/allocs/{id}/task/local/healthy")), "").unwrap();
    wait_for_check(&api, id, "hangs", "success", "");
    assert_eq!(sleep_pids(&cluster, "web", 599), [0; 0]);
    assert_eq!(sleep_pids(&cluster, "web", 600).len(), 1);
}

pub fn a_new_agent_adopts_tasks_and_reports_what_it_missed(driver: &DriverUnderTest) {
    let Some(mut cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let script =
        r"printf 'a\377\0'; until [ -e $NOMAD_ALLOC_DIR/go ]; do sleep 0.1; done; seq 20000; printf end; exit 5";
    api.run(&driver.batch(&cluster, "once", script));
    api.run(&driver.service(&cluster, "web", UNTIL_STOPPED).kill_timeout_secs(600));
    let alloc = api.wait_for_allocs("once", "running", 1).remove(0);
    api.wait_for_allocs("web", "running", 1);
    let before = wait_for_sleep_pids(&cluster, "web", 1);

    cluster.service("n1").kill();
    let log = log_file(&cluster, &alloc, "task.stdout");
    fs::write(log.with_file_name("../go"), "").unwrap();
    let has_keeper = || cluster.processes().iter().any(|process| process.is_keeper_of(text(&alloc["ID"])));
    until("the task and its keeper to end", || (!has_keeper()).then_some(()));
    assert!(driver.fixture.leftovers().len() <= 1, "a keeper cleans up without its agent");

    cluster.service("n1").start();
    api.wait_for_allocs("once", "failed", 1);
    wait_for_event(&api, "once", "exited with code 5");
    let numbers: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    assert!(fs::read(log).unwrap() == [b"a\xff\0", numbers.as_bytes(), b"end"].concat());
    api.run(&driver.batch(&cluster, "later", "true"));
    api.wait_for_allocs("later", "complete", 1);
    assert_eq!(sleep_pids(&cluster, "web", 600), before);
    assert_eq!(api.wait_for_allocs("web", "running", 1)[0]["TaskStates"]["task"]["Restarts"], 0);

    stop(&cluster, "web");
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_node_that_lost_its_state_keeps_wanted_tasks_and_ends_the_others(driver: &DriverUnderTest) {
    let Some(mut cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    let [wanted, _] = ["wanted", "purged"].map(|job| {
        api.run(&driver.service(&cluster, job, UNTIL_STOPPED));
        api.wait_for_allocs(job, "running", 1);
        wait_for_sleep_pids(&cluster, job, 1)
    });

    cluster.service("n1").kill().delete_state();
    api.purge("purged");
    cluster.service("n1").start();
    wait_for_sleep_pids(&cluster, "purged", 0);
    api.wait_for_allocs("purged", "running", 0);
    assert_eq!(sleep_pids(&cluster, "wanted", 600), wanted);

    stop(&cluster, "wanted");
    until("the driver to clean up", || driver.fixture.leftovers().is_empty().then_some(()));
    driver.assert_nothing_is_left(&cluster);
}

pub fn a_task_ends_with_its_keeper_before_it_is_restarted(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let job = driver.service(&cluster, "web", &format!("echo up; {UNTIL_STOPPED}")).quick_restarts();
    let alloc = run_until_output(&cluster, &job, "up\n");
    let first = wait_for_sleep_pids(&cluster, "web", 1)[0];
    let first_leftovers = driver.fixture.leftovers();

    for keeper in cluster.processes().iter().filter(|process| process.is_keeper_of(text(&alloc["ID"]))) {
        keeper.signal(Signal::KILL);
    }
    wait_for_output(&cluster, &alloc, "up\nup\n");
    assert!(!sleep_pids(&cluster, "web", 600).contains(&first));
    assert!(driver.fixture.leftovers().iter().all(|leftover| !first_leftovers.contains(leftover)));
}
