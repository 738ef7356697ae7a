//! What happens when the disk fills up under NATS, the embedded log, a control service or a node.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use orch_harness::{Process, nats_server, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::{Value, json};

use crate::deployment::deploy;
use crate::drivers::skip_test;

/// A small tmpfs. Create it after the cluster, so that it is unmounted before the cluster removes its directories.
pub struct Volume(PathBuf);

impl Volume {
    pub fn at(path: &Path) -> Option<Self> {
        fs::create_dir_all(path).expect("the temporary directory is writable");
        if let Err(error) = mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"size=64m") {
            skip_test(&format!("it needs the right to mount a tmpfs: {error}"));
            return None;
        }
        Some(Self(path.to_owned()))
    }

    pub fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler")).expect("a file");
        let error = io::copy(&mut io::repeat(0), &mut filler).expect_err("the volume has an end");
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    pub fn free_space(&self) {
        fs::remove_file(self.0.join("filler")).expect("it was filled");
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = unmount(&self.0, UnmountFlags::DETACH);
    }
}

/// Returns a job that no node can run, and whose record takes several disk pages.
fn bulky(id: &str) -> Job {
    let noise: String = (0..1_000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    Job::service(id, &noise).set("Datacenters", ["nowhere"])
}

/// Submits jobs until one is refused. Returns the ids of those that were acknowledged, and the error message.
pub fn submit_until_refused(api: &Api) -> (Vec<String>, String) {
    let mut saved = Vec::new();
    let refusal = until("a refusal", || {
        let id = format!("job{}", saved.len());
        let reply = api.call("PUT", "jobs", &json!({"Job": *bulky(&id)}).to_string());
        if reply.status == 200 {
            saved.push(id);
            return None;
        }
        assert_eq!(reply.status, 503, "{}", reply.body);
        Some(reply.body)
    });
    (saved, refusal)
}

fn assert_logged(api: &Api, jobs: &[String]) {
    for job in jobs {
        assert_eq!(api.events(&format!("job={job}&type=JobRegistered")).len(), 1, "{job}");
    }
}

#[test]
fn nats_recovers_when_disk_space_is_freed() {
    let mut cluster = Cluster::before_nats();
    let store = cluster.nats().store_dir(0);
    let Some(volume) = Volume::at(&store) else { return };
    let mut path = nats_server().parent().expect("it lies in a directory").as_os_str().to_owned();
    path.push(":/usr/bin:/bin");
    let mut command = Command::new(deploy("nats/run-nats"));
    command.arg(&store).arg("--config").arg(store.with_file_name("nats.conf")).env("PATH", path);
    command.stderr(File::create(store.with_file_name("output")).expect("a file"));
    let mut nats = Process::spawn(&mut command);
    cluster.add(Role::Server, "server", &[]).start();
    cluster.add(Role::Node, "n1", &[]).start();
    cluster.wait_until_ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER));
    api.wait_for_allocs("web", "running", 1);
    let tasks = cluster.tasks("web");

    volume.fill();
    let (mut saved, refusal) = submit_until_refused(&api);
    assert!(refusal.contains("saved") && refusal.contains("disk"), "{refusal}");

    volume.free_space();
    // The test restarts the server, as systemd or a container's restart policy would.
    until("run-nats to end the server", || nats.exit_status());
    let _nats = Process::spawn(&mut command);
    api.run(&Job::service("later", FOREVER));
    cluster.wait_for_tasks("later", 1);
    saved.push("web".into());
    assert_logged(&api, &saved);
    assert_eq!(cluster.tasks("web"), tasks);
    for service in cluster.services() {
        service.assert_has_not_exited();
    }
}

#[test]
fn the_embedded_log_accepts_writes_again_when_disk_space_is_freed() {
    let mut cluster = Cluster::without_nats();
    let Some(volume) = Volume::at(&cluster.dir().join("dev/log")) else { return };
    let api = cluster.add(Role::Dev, "dev", &[]).start().api();
    cluster.wait_until_ready();
    let mut saved = Vec::new();
    for job in ["first", "second"] {
        volume.fill();
        let (extra, refusal) = submit_until_refused(&api);
        assert!(refusal.contains("storage is full"), "{refusal}");
        assert!(api.try_get("jobs").is_some());

        volume.free_space();
        api.run(&Job::service(job, FOREVER));
        api.wait_for_allocs(job, "running", 1);
        saved.extend(extra.into_iter().chain([job.into()]));
    }
    cluster.service("dev").restart().api().wait_for("agent/health", |_| true);
    assert_logged(&api, &saved);
}

#[test]
fn a_control_service_works_on_a_full_disk() {
    let mut cluster = Cluster::on_nats(1);
    let Some(volume) = Volume::at(&cluster.dir().join("server")) else { return };
    let api = cluster.add(Role::Server, "server", &[]).start().api();
    cluster.add(Role::Node, "n1", &[]).start();
    cluster.wait_until_ready();

    volume.fill();
    api.run(&bulky("bulky"));
    cluster.service("server").wait_for_log("the state could not be saved");
    cluster.service("server").restart();
    api.run(&Job::service("web", FOREVER));
    cluster.wait_for_tasks("web", 1);

    volume.free_space();
    cluster.service("server").restart();
    assert_eq!(api.list("jobs").len(), 2);
}

#[test]
fn a_node_with_a_full_disk_gets_no_allocs_and_still_stops_its_tasks() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let Some(volume) = Volume::at(&cluster.dir().join("n1")) else { return };
    cluster.add(Role::Node, "n1", &[]).start();
    cluster.wait_until_ready();
    let api = cluster.api();
    for job in ["stopped", "kept"] {
        api.run(&Job::service(job, FOREVER));
        api.wait_for_allocs(job, "running", 1);
    }
    let kept = cluster.tasks("kept");

    let node = format!("node/{}", cluster.service("n1").node_id().expect("it has started"));
    until("the node to offer no disk", || {
        volume.fill();
        (api.get(&node)["NodeResources"]["Disk"]["DiskMB"] == 0).then_some(())
    });
    api.run(&Job::service("later", FOREVER));
    api.wait_for("job/later/evaluations", |evals| evals.to_string().contains(r#""DimensionExhausted":{"disk":1}"#));
    assert_eq!(api.allocs("later"), [] as [Value; 0]);
    api.stop("stopped");
    cluster.wait_for_tasks("stopped", 0);
    api.wait_for_allocs("stopped", "complete", 1);

    volume.free_space();
    cluster.wait_for_tasks("later", 1);
    assert_eq!(cluster.tasks("kept"), kept);
    // The fixture reads the node id from the data directory when it kills a node, and needs it to remove the node's
    // cgroups. So the node is killed here, while its volume is still mounted.
    cluster.service("n1").kill();
}
