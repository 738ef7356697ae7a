//! What a container gets, and what is learnt of how it ends.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use orch_harness::{free_port, until};
use orch_tests::cluster::{Job, Output, example, text};
use serde_json::json;

use super::engine::{Engine, UNTIL_STOPPED, docker};
use super::{cluster, log_file, output, wait_for_event, wait_until_blocked};
use crate::tasks::wait_for_check;

#[test]
fn a_container_gets_its_directories_ports_and_limits_and_is_removed() {
    let Some(engine) = Engine::new() else { return };
    let volume = tempfile::tempdir().unwrap();
    fs::write(volume.path().join("page"), "from the host").unwrap();
    let mut cluster = cluster(&[&format!("--host-volume=site={}:ro", volume.path().display())]);
    let (api, port) = (cluster.api(), free_port());
    let script = "echo $NOMAD_TASK_DIR $NOMAD_PORT_main $(id -u) $(hostname) $MARKERS; echo kept > /also/note; \
                  touch /alloc/a /secrets/a /scratch/a /site/a; httpd -p 80 -h /site; \
                  trap 'echo told; exit 3' USR1; echo ready; sleep 600 & wait";
    let config = json!({
        "network_mode": "bridge", "port_map": [{"main": 80}], "hostname": "${NOMAD_JOB_ID}", "pids_limit": 50,
        "volumes": ["local:/also"], "mount": [{"type": "tmpfs", "target": "/scratch"}], "labels": {"orch.task": "x"},
        "cap_add": ["net_bind_service"], "sysctl": {"net.ipv4.ip_unprivileged_port_start": 0},
    });
    let job = engine.service("web", script, config).static_port(port).kill_timeout_secs(60);
    let job = job.set_in_groups("Volumes", json!({"pages": {"Source": "site", "ReadOnly": true}}));
    let job = job.set_in_tasks("VolumeMounts", json!([{"Volume": "pages", "Destination": "/site"}]));
    api.run(&job.set_in_tasks("User", "1234").set_in_tasks("KillSignal", "SIGUSR1"));
    let alloc = api.wait_for_allocs("web", "running", 1).remove(0);
    until("the script to be ready", || output(&cluster, &alloc).ends_with("ready\n").then_some(()));

    let container = engine.inspect(&engine.containers()[0]);
    let (labels, host) = (&container["Config"]["Labels"], &container["HostConfig"]);
    assert_eq!((&labels["orch.alloc"], text(&labels["orch.task"])), (&alloc["ID"], "task"));
    assert_eq!(labels["orch.node"].as_str(), cluster.service("n1").node_id().as_deref());
    assert_eq!(json!([host["Memory"], host["CpuShares"], host["PidsLimit"]]), json!([64 << 20, 10, 50]));
    let (mut page, mut stream) = (String::new(), TcpStream::connect(("127.0.0.1", port)).unwrap());
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    assert!(page.ends_with("from the host"), "{page}");

    api.stop("web");
    api.wait_for_allocs("web", "complete", 1);
    assert_eq!(engine.containers(), [""; 0]);
    assert_eq!(output(&cluster, &alloc), "/local 80 1234 web\nready\ntold\n");
    let errors = log_file(&cluster, &alloc, "task.stderr");
    assert_eq!(fs::read_to_string(&errors).unwrap(), "touch: /site/a: Read-only file system\n");
    assert_eq!(fs::read_to_string(errors.with_file_name("../../task/local/note")).unwrap(), "kept\n");
    wait_for_event(&api, "web", "exited with code 3");
}

#[test]
fn a_script_check_runs_inside_the_container_and_one_that_hangs_is_ended() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let check = |name: &str, script: &str, timeout: u64| {
        let (interval, timeout) = (1_000_000_000, timeout * 1_000_000_000);
        json!({"Name": name, "Type": "script", "Command": "sh", "Args": ["-c", script], "Interval": interval, "Timeout": timeout})
    };
    let hangs = "test -e /local/well || exec sleep 599";
    let checks = [check("inside", "cat /made-in", 60), check("fails", "exit 2", 60), check("hangs", hangs, 3)];
    let services = json!([{"Name": "web", "Checks": checks}]);
    api.run(&engine.service("web", UNTIL_STOPPED, json!({})).set_in_tasks("Services", services));
    let alloc = text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]).to_owned();

    wait_for_check(&api, &alloc, "inside", "success", "");
    wait_for_check(&api, &alloc, "fails", "failure", "2");
    wait_for_check(&api, &alloc, "hangs", "failure", "did not end within");
    fs::write(cluster.dir().join(format!("n1/allocs/{alloc}/task/local/well")), "").unwrap();
    wait_for_check(&api, &alloc, "hangs", "success", "");
    let left = Output::of(&mut docker(&["top", &engine.containers()[0]])).ok();
    assert!(left.contains("sleep 600") && !left.contains("sleep 599"), "{left}");
}

#[test]
fn each_way_for_a_container_to_end_is_told_apart() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    api.run(&engine.batch("code", "exit 7", json!({})));
    api.run(&engine.batch("greedy", "exec tail /dev/zero", json!({})));
    api.run(&engine.batch("mistyped", "", json!({"command": "/bin/nonesuch"})));
    api.run(&engine.service("deaf", "exec sleep 600", json!({})).kill_timeout_secs(1));
    for (job, event) in [("code", "exited with code 7"), ("greedy", "memory limit"), ("mistyped", "nonesuch")] {
        api.wait_for_allocs(job, "failed", 1);
        wait_for_event(&api, job, event);
    }
    api.wait_for_allocs("deaf", "running", 1);
    api.stop("deaf");
    api.wait_for_allocs("deaf", "complete", 1);
    assert_eq!(engine.containers(), [""; 0]);
}

#[test]
fn a_job_waits_for_a_node_with_its_volume_and_its_consent() {
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let (api, outside) = (cluster.api(), cluster.markers().display().to_string());
    api.run(&engine.batch("bold", "echo here > /host/bold", json!({"volumes": [format!("{outside}:/host")]})));
    wait_until_blocked(&api, "bold", "--allow host-paths");
    api.run(&engine.batch("stored", "true", json!({})).set_in_groups("Volumes", json!({"a": {"Source": "disk"}})));
    wait_until_blocked(&api, "stored", "missing the host volume");

    // What the scheduler cannot see, the node refuses: a path in a variable, or behind a link.
    let hidden = engine.batch("hidden", "true", json!({"volumes": ["${PLACE}:/host"]}));
    api.run(&hidden.set_in_tasks("Env", json!({"PLACE": outside})));
    let mut linker = orch_tests::cluster::task("linker", "ln -s $MARKERS ../alloc/link");
    linker["Lifecycle"] = json!({"Hook": "prestart"});
    let tasks = json!([linker, engine.task("task", "true", json!({"volumes": ["../alloc/link/new:/host"]}))]);
    api.run(&Job::batch("linked", "").set_in_groups("Tasks", tasks).no_reschedules());
    for job in ["hidden", "linked"] {
        wait_for_event(&api, job, "--allow host-paths");
    }

    cluster.service("n1").flags.extend(["--allow=host-paths".into(), format!("--host-volume=disk={outside}")]);
    cluster.service("n1").restart();
    api.wait_for_allocs("stored", "complete", 1);
    api.wait_for_allocs("bold", "complete", 1);
    assert_eq!(cluster.marker("bold"), ["here"]);
}

#[test]
fn the_engine_gets_a_path_that_another_task_cannot_swap() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let script = "mkdir ../alloc/in; echo own > ../alloc/in/file; echo one > ../alloc/file";
    let mut maker = orch_tests::cluster::task("maker", script);
    maker["Lifecycle"] = json!({"Hook": "prestart"});
    let volumes = json!({"volumes": ["../alloc/in:/in", "../alloc/file:/file", "local/new/folder:/new", ".:/all"]});
    let script = "echo kept > /new/file; echo x >> /secrets/runs; cat /in/file /file /all/secrets/runs; exec sleep 600";
    let tasks = json!([maker, engine.task("task", script, volumes)]);
    api.run(&Job::service("pinned", "").set_in_groups("Tasks", tasks).kill_timeout_secs(1));
    let alloc = text(&api.wait_for_allocs("pinned", "running", 1)[0]["ID"]).to_owned();
    let directory = cluster.dir().join("n1/allocs").join(&alloc);
    let printed = || fs::read_to_string(directory.join("alloc/logs/task.stdout.0")).unwrap_or_default();
    until("the first attempt's output", || (printed() == "own\none\nx\n").then_some(()));
    api.put(&format!("client/allocation/{alloc}/restart"), &json!({"TaskName": "task"}));
    until("the second attempt's output", || printed().ends_with("own\none\nx\nx\n").then_some(()));

    fs::rename(directory.join("alloc/in"), directory.join("alloc/away")).unwrap();
    std::os::unix::fs::symlink(cluster.markers(), directory.join("alloc/in")).unwrap();
    let mounts = engine.inspect(&engine.wait_for_containers(1)[0])["Mounts"].take();
    let mount = mounts.as_array().unwrap().iter().find(|mount| mount["Destination"] == "/in").unwrap();
    assert_eq!(fs::read_to_string(format!("{}/file", text(&mount["Source"]))).unwrap(), "own\n");

    api.stop("pinned");
    api.wait_for_allocs("pinned", "complete", 1);
    assert!(!cluster.dir().join("n1/pins").join(&alloc).exists());
    assert!(directory.join("task/local/new/folder/file").exists() && directory.join("alloc/away/file").exists());
}

#[test]
fn the_example_runs_with_a_local_image() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let (variable, file) = (format!("image={}", engine.image), example("docker.nomad.hcl"));
    let job = api.orchctl(&["job", "run", "--output", "--var", &variable, &file]).json()["Job"].take();
    // The example's own image would be pulled from a public registry.
    assert_eq!(job["TaskGroups"][0]["Tasks"][0]["Config"]["image"], *engine.image);
    api.run(&job);
    api.wait_for_allocs("docker-hello", "running", 1);
    api.orchctl(&["job", "stop", "docker-hello"]).ok();
    engine.wait_for_containers(0);
}

#[test]
fn a_failed_sibling_takes_the_healthy_container_with_it() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let job = |image: &str| {
        let mut second = engine.task("second", UNTIL_STOPPED, json!({"image": image}));
        second["Lifecycle"] = json!({"Hook": "poststart", "Sidecar": true});
        let tasks = json!([engine.task("first", UNTIL_STOPPED, json!({})), second]);
        Job::service("pair", "").set_in_groups("Tasks", tasks).no_reschedules()
    };
    api.run(&job(&engine.registry.image("mistyped")));
    let failed = api.wait_for_allocs("pair", "failed", 1).remove(0);
    assert_eq!(engine.containers(), [""; 0]);
    assert!(failed["TaskStates"]["first"].to_string().contains("Task started"), "{failed}");
    wait_for_event(&api, "pair", "manifest unknown");

    api.run(&job(&engine.image));
    api.wait_for_allocs("pair", "running", 1);
    engine.wait_for_containers(2);
    api.purge("pair");
    engine.wait_for_containers(0);
}

#[test]
fn a_container_runs_where_the_allocs_directory_is_a_link_to_another_disk() {
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let (allocs, elsewhere) = (cluster.dir().join("n1/allocs"), cluster.dir().join("elsewhere"));
    cluster.service("n1").kill();
    fs::rename(&allocs, &elsewhere).and_then(|()| std::os::unix::fs::symlink(&elsewhere, &allocs)).unwrap();
    cluster.service("n1").start();
    let api = cluster.api();
    api.run(&engine.batch("moved", "touch /local/a /alloc/a /secrets/a", json!({})));
    api.wait_for_allocs("moved", "complete", 1);
}
