//! What is particular to containers: their settings, their mounts and their statistics.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use orch_harness::{free_port, until};
use orch_tests::cluster::{Job, example, text};
use serde_json::json;

use super::engine::{Engine, UNTIL_STOPPED};
use super::proxy::Proxy;
use super::{cluster, log_file, output, wait_for_event, wait_until_blocked};
use crate::live::run;

#[test]
fn a_container_gets_its_directories_ports_and_limits_and_is_removed() {
    let Some(engine) = Engine::new() else { return };
    let volume = tempfile::tempdir().unwrap();
    fs::write(volume.path().join("page"), "from the host").unwrap();
    let mut cluster = cluster(&[&format!("--host-volume=site={}:ro", volume.path().display())]);
    let api = cluster.api();
    let port = free_port();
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

    assert_eq!(api.orchctl(&["alloc", "exec", text(&alloc["ID"]), "hostname"]).ok(), "web\n");
    let container = engine.inspect(&engine.containers()[0]);
    let labels = &container["Config"]["Labels"];
    let host = &container["HostConfig"];
    assert_eq!((&labels["orch.alloc"], text(&labels["orch.task"])), (&alloc["ID"], "task"));
    assert_eq!(labels["orch.node"].as_str(), cluster.service("n1").node_id().as_deref());
    assert_eq!(json!([host["Memory"], host["CpuShares"], host["PidsLimit"]]), json!([64 << 20, 10, 50]));
    let mut page = String::new();
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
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
fn a_job_waits_for_a_node_with_its_volume_and_its_privilege() {
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let api = cluster.api();
    let outside = cluster.markers().display().to_string();
    api.run(&engine.batch("outside", "echo here > /host/outside", json!({"volumes": [format!("{outside}:/host")]})));
    wait_until_blocked(&api, "outside", "--allow host-paths");
    api.run(&engine.batch("stored", "true", json!({})).set_in_groups("Volumes", json!({"a": {"Source": "disk"}})));
    wait_until_blocked(&api, "stored", "missing the host volume");

    // The node refuses a host path that the scheduler cannot see: one in a variable, or behind a link.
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
    api.wait_for_allocs("outside", "complete", 1);
    assert_eq!(cluster.marker("outside"), ["here"]);
}

#[test]
fn the_engine_gets_a_path_that_another_task_cannot_swap() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let script = "mkdir ../alloc/in; echo own > ../alloc/in/file; echo one > ../alloc/file";
    let mut maker = orch_tests::cluster::task("maker", script);
    maker["Lifecycle"] = json!({"Hook": "prestart"});
    let volumes = json!({"volumes": ["../alloc/in:/in", "../alloc/file:/file", "local/new/nested:/new", ".:/all"]});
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
    assert!(directory.join("task/local/new/nested/file").exists() && directory.join("alloc/away/file").exists());
}

#[test]
fn the_example_runs_with_a_local_image() {
    let Some(engine) = Engine::new() else { return };
    let cluster = cluster(&[]);
    let api = cluster.api();
    let variable = format!("image={}", engine.image);
    let file = example("docker.nomad.hcl");
    let job = api.orchctl(&["job", "run", "--output", "--var", &variable, &file]).json()["Job"].take();
    // This checks that the variable has replaced the example's default image, which would be pulled from a public
    // registry.
    assert_eq!(job["TaskGroups"][0]["Tasks"][0]["Config"]["image"], *engine.image);
    api.run(&job);
    api.wait_for_allocs("docker-hello", "running", 1);
    api.orchctl(&["job", "stop", "docker-hello"]).ok();
    engine.wait_for_containers(0);
}

#[test]
fn a_container_runs_where_the_allocs_directory_is_a_link_to_another_disk() {
    let Some(engine) = Engine::new() else { return };
    let mut cluster = cluster(&[]);
    let allocs = cluster.dir().join("n1/allocs");
    let elsewhere = cluster.dir().join("elsewhere");
    cluster.service("n1").kill();
    fs::rename(&allocs, &elsewhere).and_then(|()| std::os::unix::fs::symlink(&elsewhere, &allocs)).unwrap();
    cluster.service("n1").start();
    let api = cluster.api();
    api.run(&engine.batch("moved", "touch /local/a /alloc/a /secrets/a", json!({})));
    api.wait_for_allocs("moved", "complete", 1);
}

#[test]
fn statistics_come_from_the_last_sample_and_wait_for_no_engine() {
    let Some(engine) = Engine::new() else { return };
    let proxy = Proxy::start();
    let cluster = cluster(&[&proxy.flag()]);
    let api = cluster.api();
    let path = format!("client/allocation/{}/stats", run(&api, &engine.service("web", UNTIL_STOPPED, json!({}))));
    let first = api.get(&path)["Timestamp"].as_i64().unwrap();
    let later = api.wait_for(&path, |stats| stats["Timestamp"].as_i64() > Some(first + 1_000_000_000));
    assert_eq!(api.get(&format!("{path}?task=other"))["Tasks"], json!({}));
    proxy.hang();
    let memory = |stats: &serde_json::Value| stats["ResourceUsage"]["MemoryStats"]["RSS"].as_u64().unwrap();
    assert!(memory(&later) > 0 && memory(&api.call("GET", &path, "").json()) > 0);
}
