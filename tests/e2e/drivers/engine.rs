//! One test's access to the host's Docker engine, through the `docker` command and not through orch's own client.
//!
//! Every image name points to the test's own registry, so the engine never contacts another registry.

use std::fs;
use std::path::Path;
use std::process::Command;

use orch_harness::until;
use orch_tests::cluster::{Job, Output, task};
use serde_json::{Value, json};

use super::registry::Registry;
use super::skip_test;

pub const SOCKET: &str = "/var/run/docker.sock";
/// Debian's `busybox-static`, which needs no library.
const BUSYBOX: &str = "/bin/busybox";
/// The programs in the image.
const TOOLS: &str = "sh sleep cat grep printf httpd id touch tail hostname seq stty setsid readlink";
/// A script that runs until it is told to stop. As PID 1, it has to handle the signal itself.
pub const UNTIL_STOPPED: &str = "trap 'exit 0' TERM; sleep 600 & wait";

/// A test's registry and images. Dropping this value removes the images and their containers. Create it before the
/// cluster, so that it is dropped after the cluster.
pub struct Engine {
    pub registry: Registry,
    /// An image that the engine has, and that nothing but this test uses.
    pub image: String,
    archive: tempfile::TempDir,
}

pub fn docker(args: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.arg(format!("--host=unix://{SOCKET}")).args(args);
    command
}

impl Engine {
    pub fn new() -> Option<Self> {
        if !docker(&["version"]).output().is_ok_and(|output| output.status.success()) || !Path::new(BUSYBOX).exists() {
            skip_test("it needs a Docker engine, the docker command and a static busybox");
            return None;
        }
        let dir = tempfile::tempdir().expect("a temporary directory");
        let root = dir.path().join("root");
        let archive = dir.path().join("root.tar");
        fs::create_dir_all(root.join("bin"))
            .and_then(|()| fs::copy(BUSYBOX, root.join("bin/busybox")))
            .expect("a copy");
        for tool in TOOLS.split(' ') {
            std::os::unix::fs::symlink("busybox", root.join("bin").join(tool)).expect("a link");
        }
        // This file makes the image's id differ from that of every other test's image.
        fs::write(root.join("made-in"), dir.path().as_os_str().as_encoded_bytes()).expect("a file");
        Output::of(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg(".")).ok();
        let registry = Registry::start(fs::read(&archive).expect("tar has written it"));
        let image = registry.image("local");
        Output::of(docker(&["import"]).arg(&archive).arg(&image)).ok();
        Some(Self { registry, image, archive: dir })
    }

    /// Makes a second image of the same files, with these lines of a Dockerfile, and gives its name.
    pub fn changed_image(&self, changes: &[&str]) -> String {
        let image = self.registry.image("changed");
        let mut import = docker(&["import"]);
        import.args(changes.iter().map(|change| format!("--change={change}")));
        Output::of(import.arg(self.archive.path().join("root.tar")).arg(&image)).ok();
        image
    }

    /// A task that runs a script in the local image, with no network. The keys of `config` are added to the task's
    /// `Config`, and override those defaults.
    pub fn task(&self, name: &str, script: &str, config: Value) -> Value {
        let mut task = task(name, script);
        task["Driver"] = "docker".into();
        task["Config"]["image"] = self.image.as_str().into();
        task["Config"]["network_mode"] = "none".into();
        for (key, value) in config.as_object().into_iter().flatten() {
            task["Config"][key] = value.clone();
        }
        task
    }

    pub fn service(&self, id: &str, script: &str, config: Value) -> Job {
        Job::service(id, "").set_in_groups("Tasks", json!([self.task("task", script, config)]))
    }

    /// A batch job that is neither restarted nor rescheduled.
    pub fn batch(&self, id: &str, script: &str, config: Value) -> Job {
        Job::batch(id, "")
            .set_in_groups("Tasks", json!([self.task("task", script, config)]))
            .no_restarts()
            .no_reschedules()
    }

    /// The ids of the local image's containers, in any state.
    pub fn containers(&self) -> Vec<String> {
        let listed = Output::of(&mut docker(&["ps", "-aq", "--filter", &format!("ancestor={}", self.image)])).ok();
        let mut ids: Vec<_> = listed.lines().map(String::from).collect();
        ids.sort();
        ids
    }

    #[track_caller]
    pub fn wait_for_containers(&self, count: usize) -> Vec<String> {
        until(&format!("{count} containers"), || Some(self.containers()).filter(|ids| ids.len() == count))
    }

    pub fn inspect(&self, id: &str) -> Value {
        Output::of(&mut docker(&["inspect", id])).json()[0].take()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for image in [self.image.clone(), self.registry.image("served"), self.registry.image("changed")] {
            let listed = docker(&["ps", "-aq", "--filter", &format!("ancestor={image}")]).output();
            for id in String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).lines() {
                let _ = docker(&["rm", "--force", "--volumes", id]).output();
            }
            let _ = docker(&["rmi", &image]).output();
        }
    }
}
