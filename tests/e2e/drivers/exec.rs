//! What an `exec` task can see and do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use orch_tests::cluster::{Cluster, FOREVER, Job, example};
use serde_json::json;

use super::{cluster, output, skip_test, wait_for_event, wait_until_blocked};
use crate::live::run;

/// A cluster whose node has the host volumes `scratch` and, read-only, `fixed`. `None` if it does not offer `exec`.
fn cluster_with_exec(volume: &tempfile::TempDir) -> Option<Cluster> {
    fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).expect("it is the test's own");
    let path = volume.path().display();
    let volumes = [format!("--host-volume=scratch={path}"), format!("--host-volume=fixed={path}:ro")];
    let cluster = cluster(&[&volumes[0], &volumes[1]]);
    let is_offered = cluster.api().node("n1")["Drivers"].get("exec").is_some();
    if !is_offered {
        skip_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    is_offered.then_some(cluster)
}

fn exec(job: Job) -> Job {
    job.set_in_tasks("Driver", "exec").no_restarts().no_reschedules()
}

#[test]
fn a_task_sees_only_its_own_root_processes_and_volumes() {
    let volume = tempfile::tempdir().unwrap();
    let Some(cluster) = cluster_with_exec(&volume) else { return };
    let api = cluster.api();
    let host_ipc = fs::read_link("/proc/self/ns/ipc").unwrap();
    let script = format!(
        "id -un; echo $$ /proc/[0-9]*; grep -E 'CapEff|NoNewPrivs' /proc/self/status | cut -f2; \
         [ -e {} ] || echo no host; [ $(readlink /proc/self/ns/ipc) = '{}' ] || echo own ipc; \
         for dir in /usr /etc /dev /ro /rw /tmp /dev/shm $NOMAD_ALLOC_DIR $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR; do \
         touch $dir/made 2>/dev/null && printf '%s ' $dir; done; echo $MARKERS > /dev/stdout",
        cluster.dir().display(),
        host_ipc.display(),
    );
    let volumes = json!({"a": {"Source": "scratch"}, "b": {"Source": "fixed", "ReadOnly": true}});
    let mounts = json!([{"Volume": "a", "Destination": "/rw"}, {"Volume": "b", "Destination": "ro"}]);
    api.run(&exec(Job::batch("look", &script)).set_in_groups("Volumes", volumes).set_in_tasks("VolumeMounts", mounts));
    let alloc = api.wait_for_allocs("look", "complete", 1).remove(0);
    let seen =
        "nobody\n2 /proc/1 /proc/2\n0000000000000400\n1\nno host\nown ipc\n/rw /tmp /dev/shm /alloc /local /secrets \n";
    assert_eq!(output(&cluster, &alloc), seen);
    assert!(volume.path().join("made").exists());
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(cluster.dir().to_str().unwrap()));

    api.run(&exec(Job::batch("writer", "true")).set_in_groups("Volumes", json!({"b": {"Source": "fixed"}})));
    wait_until_blocked(&api, "writer", "read-only");
}

#[test]
fn a_task_holds_the_capabilities_that_it_adds_and_the_example_runs() {
    let volume = tempfile::tempdir().unwrap();
    let Some(cluster) = cluster_with_exec(&volume) else { return };
    let api = cluster.api();
    let config = json!({"command": "grep", "args": ["CapEff", "/proc/self/status"], "cap_add": ["net_bind_service"]});
    api.run(&exec(Job::batch("capable", "")).set_in_tasks("Config", config));
    api.orchctl(&["job", "run", &example("exec.nomad.hcl")]).ok();
    assert_eq!(output(&cluster, &api.wait_for_allocs("capable", "complete", 1)[0]), "CapEff:\t0000000000000400\n");
    api.wait_for_allocs("exec-hello", "complete", 1);
}

#[test]
fn a_task_is_not_pid_1_so_it_dies_of_a_signal_that_it_does_not_handle() {
    let volume = tempfile::tempdir().unwrap();
    let Some(cluster) = cluster_with_exec(&volume) else { return };
    let api = cluster.api();
    let job = exec(Job::service("web", FOREVER)).set_in_tasks("Env", json!({"MARKERS": cluster.markers()}));
    let alloc = run(&api, &job.kill_timeout_secs(600));
    // A user's command joins the task's user, root, PID namespace and cgroup.
    let script = "id -un; [ -e $MARKERS ] || echo no host; cat /proc/1/comm; cmp /proc/2/cgroup /proc/$$/cgroup";
    assert_eq!(api.orchctl(&["alloc", "exec", &alloc, "sh", "-c", script]).ok(), "nobody\nno host\norch-init\n");

    api.stop("web");
    api.wait_for_allocs("web", "complete", 1);
    wait_for_event(&api, "web", "was ended by signal 2");
}
