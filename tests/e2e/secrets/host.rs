//! What other users of a host can access, and what stays on its disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, Signal, text};
use serde_json::json;

use super::{files_containing, with_secret_templates};
use crate::access::files;
use crate::drivers::skip_test;
use crate::templates::{set_word, template};

/// The id of the user and group `nobody`, which `exec` tasks also run as.
const NOBODY: u32 = 65534;

/// Lists the files in `data` that `nobody` can read, and the allocs' shared directories that it can write to.
fn accessible_to_nobody(data: &Path) -> String {
    let allocs = fs::read_dir(data.join("allocs")).unwrap().map(|alloc| alloc.unwrap().path().join("alloc/data"));
    let script =
        r#"for path; do if [ -d "$path" ]; then [ -w "$path" ]; else [ -r "$path" ]; fi && echo "$path"; done; :"#;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).args(files(data).into_keys()).args(allocs);
    String::from_utf8(command.current_dir("/").uid(NOBODY).gid(NOBODY).output().unwrap().stdout).unwrap()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn other_users_reach_nothing_in_a_data_directory_new_or_old_and_tasks_reach_their_own() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    let data = cluster.dir().join("dev");
    if api.node("dev")["Drivers"].get("exec").is_none() {
        return skip_test("it needs root, cgroups and Linux 5.12");
    }
    set_mode(cluster.dir(), 0o755);
    set_word(&api, "hunter2");
    let script = "for _ in $(seq 6000); do \
        cat $NOMAD_SECRETS_DIR/word > $NOMAD_ALLOC_DIR/data/new && \
        mv $NOMAD_ALLOC_DIR/data/new $NOMAD_ALLOC_DIR/data/seen; \
        echo output; sleep 0.1; done";
    let job = |id| with_secret_templates(Job::service(id, script));
    let jobs = [job("root"), job("user").set_in_tasks("User", "daemon"), job("boxed").set_in_tasks("Driver", "exec")];
    let allocs = jobs.map(|job| {
        api.run(&job);
        data.join("allocs").join(text(&api.wait_for_allocs(text(&job["ID"]), "running", 1)[0]["ID"]))
    });
    let wait_for_writes = || {
        for seen in allocs.iter().map(|alloc| alloc.join("alloc/data/seen")) {
            let _ = fs::remove_file(&seen);
            until("a task to use its directories", || (fs::read_to_string(&seen).ok()? == "hunter2").then_some(()));
        }
    };
    wait_for_writes();
    until("the state to be saved", || Some(()).filter(|()| !files(&data.join("state/view")).is_empty()));
    assert_eq!(accessible_to_nobody(&data), "");

    // These are the file modes that orch 0.1 used.
    cluster.service("dev").kill();
    let directories = ["", "state", "state/view", "state/node", "log"].map(|name| data.join(name));
    for directory in directories.iter().chain(&allocs) {
        set_mode(directory, 0o755);
    }
    let _ = rustix::fs::removexattr(&allocs[1], "system.posix_acl_access");
    set_mode(&data.join("node-id"), 0o644);
    assert!(accessible_to_nobody(&data).contains("alloc/data"));

    cluster.service("dev").start();
    cluster.wait_until_ready();
    assert_eq!(accessible_to_nobody(&data), "");
    wait_for_writes();
}

#[test]
fn secrets_are_in_memory_by_default_and_go_when_their_alloc_ends() {
    if !rustix::process::geteuid().is_root() {
        return skip_test("it needs root");
    }
    for (flags, is_in_memory) in [(&[][..], true), (&["--secrets-mb=0"], false)] {
        let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", flags).ready();
        let api = cluster.api();
        let data = cluster.dir().join("n1");
        set_word(&api, "hunter2");
        let script =
            "#!/bin/sh\ncp secrets/word private/; stat -fc %T secrets >> $MARKERS/kinds\n".to_owned() + FOREVER;
        for id in ["stopped", "away"] {
            let mut job =
                with_secret_templates(Job::service(id, "")).set_in_tasks("Config", json!({"command": "secrets/run"}));
            let templates = job["TaskGroups"][0]["Tasks"][0]["Templates"].as_array_mut().unwrap();
            templates.push(template(&script, "secrets/run", json!({})));
            api.run(&job.set_in_groups("EphemeralDisk", json!({"SizeMB": 10, "Sticky": true})));
        }
        assert!(cluster.wait_for_marker("kinds", 2).iter().all(|kind| kind == "tmpfs" || !is_in_memory));
        let [stopped, away] = ["stopped", "away"].map(|id| api.wait_for_allocs(id, "running", 1)[0]["ID"].take());
        let secrets_left_by = |alloc| -> Vec<PathBuf> {
            files_containing(&data, &["hunter2"])
                .into_iter()
                .filter(|path| path.to_string_lossy().contains(text(alloc)))
                .collect()
        };
        assert!(secrets_left_by(&stopped).iter().any(|path| path.ends_with("record")));

        api.stop("stopped");
        api.wait_for_allocs("stopped", "complete", 1);
        assert_eq!(secrets_left_by(&stopped), [] as [PathBuf; 0]);
        assert!(data.join("allocs").join(text(&stopped)).exists() && !secrets_left_by(&away).is_empty());

        cluster.service("n1").kill().delete_state();
        cluster.wait_for_tasks("away", 1)[0].signal(Signal::KILL);
        api.purge("away");
        cluster.service("n1").start();
        until("the secrets of the purged job to go", || secrets_left_by(&away).is_empty().then_some(()));
        let mounts = || fs::read_to_string("/proc/self/mounts").unwrap();
        until("their mounts to go", || (!mounts().contains(data.to_str()?)).then_some(()));
    }
}
