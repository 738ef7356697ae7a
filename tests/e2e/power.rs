//! Power cuts under load: of NATS, of `orchd dev` with its embedded log, and of a node.
//!
//! The victim, the process that loses power, keeps its files on a loop device. A power cut, or "cut" in this file,
//! kills the victim and copies the disk image, which lacks everything that was only in the page cache. The victim then
//! restarts on the copy. A drive's own write cache is not modelled.
//!
//! `ORCH_TEST_POWER_CUTS` sets the number of cuts in each test, and `ORCH_TEST_SEED` decides their timing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use orch_harness::until;
use orch_model::Entropy;
use orch_tests::cluster::{Api, Cluster, HostProcess, Job, Output, Role, Signal, text};
use rustix::mount::{UnmountFlags, unmount};
use serde_json::{Value, json};

use crate::drivers::skip_test;
use crate::keyring::{set_variable, variable};
use crate::rounds::{SetOnDrop, number_from_env};

const DISK_BYTES: u64 = 256 << 20;

/// A cut comes after at most this many variable writes. The load submits a job with every fourth write.
const VARIABLES: u64 = 32;

/// A script that records each start. The markers are not on the disk that loses power, so no start is lost.
pub const RECORD_START: &str = "echo $ORCH_ATTEMPT $NOMAD_JOB_ID >> $MARKERS/starts";

/// A loop-mounted disk. Create it after the cluster, so that it is unmounted before the cluster removes its
/// directories.
struct Disk {
    image: PathBuf,
    mounted_at: PathBuf,
}

impl Disk {
    fn at(path: &Path) -> Option<Self> {
        let disk = Self { image: path.with_extension("image"), mounted_at: path.to_owned() };
        fs::create_dir_all(path).expect("the temporary directory is writable");
        File::create(&disk.image).and_then(|image| image.set_len(DISK_BYTES)).expect("a sparse file");
        Output::of(
            Command::new("/sbin/mkfs.ext4").args(["-q", "-b", "4096", "-E", "lazy_itable_init=0"]).arg(&disk.image),
        )
        .ok();
        let mounted = disk.mount();
        if mounted.code != Some(0) {
            skip_test(&format!("it needs the right to mount a loop disk: {}", mounted.stderr));
            return None;
        }
        Some(disk)
    }

    /// Mounts with a long commit interval, so that only data that was fsynced reaches the image during the test.
    fn mount(&self) -> Output {
        Output::of(Command::new("mount").args(["-o", "loop,commit=600"]).args([&self.image, &self.mounted_at]))
    }

    /// Simulates a power cut. Every process that writes to the disk must already be dead.
    fn cut(&self) {
        let copy = self.image.with_extension("copy");
        // The kernel may still be writing back. A real cut leaves the image of one instant, so the copy is repeated
        // until it equals the image.
        until("the disk to hold still", || {
            Output::of(Command::new("cp").arg("--sparse=always").args([&self.image, &copy])).ok();
            (Output::of(Command::new("cmp").arg("-s").args([&self.image, &copy])).code == Some(0)).then_some(())
        });
        unmount(&self.mounted_at, UnmountFlags::DETACH).expect("it is mounted");
        fs::rename(copy, &self.image).expect("the temporary directory is writable");
        self.mount().ok();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = unmount(&self.mounted_at, UnmountFlags::DETACH);
    }
}

/// The writes that got a 200.
#[derive(Default)]
struct Acknowledged {
    variables: Vec<String>,
    jobs: Vec<String>,
}

impl Acknowledged {
    /// Writes until `stop` is set, and counts the variables in `sent`. Each variable's value is its own path.
    fn write(&mut self, api: &Api, round: u64, sent: &AtomicU64, stop: &AtomicBool) {
        let put = |path: &str, body: Value| {
            api.try_call("PUT", path, &body.to_string()).is_ok_and(|reply| reply.status == 200)
        };
        for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let name = format!("cut{round}-{number}");
            let job = Job::batch(&name, RECORD_START).no_restarts().no_reschedules();
            if number < VARIABLES && number % 4 == 0 && put("jobs", json!({"Job": *job})) {
                self.jobs.push(name.clone());
            }
            if put(&format!("var/{name}"), json!({"Items": {"value": name}})) {
                self.variables.push(name);
            }
            sent.store(number + 1, Ordering::Relaxed);
        }
    }

    fn lost(&self, api: &Api) -> Vec<&String> {
        let listed =
            |path, field| api.list(path).iter().map(|row| text(&row[field]).to_owned()).collect::<BTreeSet<_>>();
        let variables = listed("vars", "Path");
        let jobs = listed("jobs", "ID");
        let lost_variables = self.variables.iter().filter(|&name| !variables.contains(name));
        lost_variables.chain(self.jobs.iter().filter(|&name| !jobs.contains(name))).collect()
    }
}

/// Cuts the power several times under load, and checks that no write is lost and no attempt starts twice. `cut` kills
/// the victim, cuts its disk and restarts it.
fn survive_cuts(cluster: &mut Cluster, cut: impl Fn(&mut Cluster)) {
    let cuts = number_from_env("ORCH_TEST_POWER_CUTS", 2);
    let seed = number_from_env("ORCH_TEST_SEED", 1);
    let mut entropy = Entropy::from_seed(seed);
    let mut acknowledged = Acknowledged::default();
    let api = cluster.api();
    cluster.wait_until_ready();
    // This task exits at once and is restarted, so that cuts also hit attempts after the first.
    let restarts = json!({"Attempts": 5_000, "Delay": 300_000_000, "Mode": "delay"});
    api.run(&Job::service("flapping", RECORD_START).set_in_groups("RestartPolicy", restarts));

    for round in 0..cuts {
        let sent = AtomicU64::new(0);
        let stop = AtomicBool::new(false);
        let wanted = entropy.below(VARIABLES);
        thread::scope(|threads| {
            threads.spawn(|| acknowledged.write(&api, round, &sent, &stop));
            let _stop = SetOnDrop(&stop);
            until("the load to get so far", || (sent.load(Ordering::Relaxed) > wanted).then_some(()));
            cluster.wait_for_marker("starts", cluster.marker("starts").len() + 1);
            // A random delay, so that the cut does not always come just after a start.
            thread::sleep(Duration::from_micros(entropy.below(50_000)));
            cut(cluster);
        });
        cluster.wait_until_ready();
        assert_eq!(acknowledged.lost(&api), [] as [&String; 0], "after cut {round} of seed {seed}");
        if let Some(name) = acknowledged.variables.last() {
            assert_eq!(variable(&api, name), *name);
        }
    }

    api.stop("flapping");
    api.wait_for("jobs", |jobs| jobs.as_array().into_iter().flatten().all(|job| job["Status"] == "dead"));
    api.orchctl(&["log", "verify"]).ok();
    let starts = cluster.marker("starts");
    let mut seen = BTreeSet::new();
    let twice: Vec<_> = starts.iter().filter(|&start| !seen.insert(start)).collect();
    assert_eq!(twice, [] as [&String; 0], "with seed {seed}");
    let Acknowledged { variables, jobs } = acknowledged;
    assert!(!variables.is_empty() && !jobs.is_empty());
    let writes = variables.len() + jobs.len();
    let starts = starts.len();
    println!("{cuts} cuts: none of {writes} acknowledged writes was lost, and none of {starts} attempts started twice");
}

/// Kills an agent with its keepers and tasks. All are frozen first, so that none can record another's exit.
fn kill_host(cluster: &mut Cluster, agent: &str) {
    let others = cluster.services().filter(|service| service.name() != agent);
    let spared: Vec<u32> = others.map(|service| service.process().id()).collect();
    let victims = |cluster: &Cluster| -> Vec<HostProcess> {
        cluster.processes().into_iter().filter(|process| !spared.contains(&process.pid().unsigned_abs())).collect()
    };
    for process in victims(cluster) {
        process.signal(Signal::STOP);
    }
    cluster.service(agent).kill();
    until("the host's processes to end", || {
        let left = victims(cluster);
        for process in &left {
            process.signal(Signal::KILL);
        }
        left.is_empty().then_some(())
    });
}

#[test]
fn nats_loses_no_acknowledged_write() {
    let mut cluster = Cluster::before_nats();
    let Some(disk) = Disk::at(&cluster.nats().store_dir(0)) else { return };
    cluster.nats().start(0);
    cluster.add(Role::Server, "server", &["--compact-bytes=64KiB"]).start();
    cluster.add(Role::Node, "n1", &[]).start();
    survive_cuts(&mut cluster, |cluster| {
        cluster.nats().kill(0);
        disk.cut();
        cluster.nats().start(0);
    });
}

#[test]
fn the_embedded_log_loses_no_acknowledged_write() {
    let mut cluster = Cluster::without_nats();
    let Some(disk) = Disk::at(cluster.add(Role::Dev, "dev", &["--compact-bytes=64KiB"]).data_dir()) else { return };
    cluster.service("dev").start();
    survive_cuts(&mut cluster, |cluster| {
        kill_host(cluster, "dev");
        disk.cut();
        cluster.service("dev").start();
    });
    assert!(!cluster.service("dev").log().contains("damaged"));
}

#[test]
fn a_node_starts_no_attempt_twice() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let Some(disk) = Disk::at(cluster.add(Role::Node, "n1", &[]).data_dir()) else { return };
    cluster.service("n1").start();
    survive_cuts(&mut cluster, |cluster| {
        kill_host(cluster, "n1");
        disk.cut();
        cluster.service("n1").start();
    });
    assert_eq!(cluster.api().list("nodes").len(), 1);
}

/// Shows that a cut does lose data that was not fsynced, which means that the other tests can fail.
#[test]
fn a_nats_that_does_not_sync_loses_writes_despite_trust_nats_sync() {
    let mut cluster = Cluster::before_nats();
    let store = cluster.nats().store_dir(0);
    let Some(disk) = Disk::at(&store) else { return };
    let port = cluster.nats().url().rsplit(':').next().unwrap().to_owned();
    let stock = format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: {store:?} }}\n");
    fs::write(store.with_file_name("nats.conf"), stock).unwrap();
    cluster.nats().start(0);
    let server = cluster.add(Role::Server, "server", &[]);
    server.env.push(("ORCH_TRUST_NATS_SYNC".into(), "true".into()));
    let api = server.start().api();
    let mut acknowledged = Acknowledged::default();

    // Any program on this host may sync all disks and so save the write, so the cut is repeated until a write is lost.
    until("a cut that loses a write", || {
        let name = format!("unsynced-{}", acknowledged.variables.len());
        set_variable(&api, &name, &name);
        acknowledged.variables.push(name);
        cluster.nats().kill(0);
        disk.cut();
        cluster.service("server").kill().delete_state();
        cluster.nats().start(0);
        cluster.service("server").start();
        (!acknowledged.lost(&api).is_empty()).then_some(())
    });
}
