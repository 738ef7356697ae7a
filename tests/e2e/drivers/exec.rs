//! What an `exec` task can see and do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use orch_tests::cluster::{Cluster, Job, example};
use serde_json::{Value, json};

use super::{cannot_test, cluster, output, wait_for_event, wait_until_blocked};

/// With the volumes `scratch` and `fixed`, which is read-only.
fn cluster_with_exec(volume: &tempfile::TempDir) -> Option<Cluster> {
    fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).expect("it is the test's own");
    let path = volume.path().display();
    let volumes = [format!("--host-volume=scratch={path}"), format!("--host-volume=fixed={path}:ro")];
    let cluster = cluster(&[&volumes[0], &volumes[1]]);
    let is_offered = cluster.api().node("n1")["Drivers"].get("exec").is_some();
    if !is_offered {
        cannot_test("the exec driver needs root, cgroups and Linux 5.12");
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

    api.run(&exec(Job::batch("root", "true")).set_in_tasks("User", "root"));
    wait_until_blocked(&api, "root", "--allow privileged");
    api.run(&exec(Job::batch("writer", "true")).set_in_groups("Volumes", json!({"b": {"Source": "fixed"}})));
    wait_until_blocked(&api, "writer", "read-only");
}

#[test]
fn a_task_is_limited_adopted_and_stopped_by_its_signal() {
    let volume = tempfile::tempdir().unwrap();
    let Some(mut cluster) = cluster_with_exec(&volume) else { return };
    let api = cluster.api();
    api.run(&exec(Job::batch("greedy", "exec tail /dev/zero")));
    let config = json!({"command": "grep", "args": ["CapEff", "/proc/self/status"], "cap_add": ["net_bind_service"]});
    api.run(&exec(Job::batch("capable", "")).set_in_tasks("Config", config));
    api.orchctl(&["job", "run", &example("exec.nomad.hcl")]).ok();
    let mark: Value = json!({"MARKERS": cluster.markers()});
    let job = exec(Job::service("tree", "setsid sleep 600 & exec sleep 600")).set_in_tasks("Env", mark);
    api.run(&job.kill_timeout_secs(600));
    wait_for_event(&api, "greedy", "memory limit");
    assert_eq!(output(&cluster, &api.wait_for_allocs("capable", "complete", 1)[0]), "CapEff:\t0000000000000400\n");
    api.wait_for_allocs("exec-hello", "complete", 1);
    api.wait_for_allocs("tree", "running", 1);
    let before = cluster.wait_for_tasks("tree", 1);

    cluster.service("n1").restart();
    api.run(&exec(Job::batch("later", "true")));
    api.wait_for_allocs("later", "complete", 1);
    assert_eq!(cluster.tasks("tree"), before);
    api.stop("tree");
    api.wait_for_allocs("tree", "complete", 1);
    assert_eq!(cluster.tasks("tree"), []);
    wait_for_event(&api, "tree", "was ended by signal 2");
}
