//! Power cuts under load: of NATS, of `orchd dev` with its embedded log, and of a node.
//!
//! The victim keeps its files on a loop disk. A cut kills it and copies the disk's image, which lacks all that was only
//! in the page cache. The victim then starts again on the copy. A drive's own cache is not modelled.
//!
//! `ORCH_TEST_POWER_CUTS` is how many cuts each test makes, and `ORCH_TEST_SEED` picks their moments.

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

use crate::drivers::cannot_test;
use crate::keyring::{set_variable, variable};
use crate::rounds::{SetOnDrop, setting};

const DISK_BYTES: u64 = 256 << 20;

/// A cut comes after at most this many variables, and the load submits a job with every fourth of those.
const VARIABLES: u64 = 32;

/// The markers are not on the disk that is cut, so they hold every start.
pub const NOTE_START: &str = "echo $ORCH_ATTEMPT $NOMAD_JOB_ID >> $MARKERS/starts";

/// Make it after the cluster, so that it is gone when the cluster removes its directories.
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
            cannot_test(&format!("it needs the right to mount a loop disk: {}", mounted.stderr));
            return None;
        }
        Some(disk)
    }

    /// The file system commits nothing by itself while the test runs, so only what was synced is safe.
    fn mount(&self) -> Output {
        Output::of(Command::new("mount").args(["-o", "loop,commit=600"]).args([&self.image, &self.mounted_at]))
    }

    /// Whatever wrote to the disk must be dead.
    fn cut(&self) {
        let copy = self.image.with_extension("copy");
        // The kernel may still be writing back, and a copy that spans two moments is none that a cut could leave.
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
    /// Writes until it is told to stop, and counts the variables in `sent`. Each holds its own path.
    fn write(&mut self, api: &Api, round: u64, sent: &AtomicU64, stop: &AtomicBool) {
        let put =
            |path: &str, body: Value| api.try_call("PUT", path, &body.to_string()).is_ok_and(|it| it.status == 200);
        for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let name = format!("cut{round}-{number}");
            let job = Job::batch(&name, NOTE_START).no_restarts().no_reschedules();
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
        let listed = |path, field| api.list(path).iter().map(|it| text(&it[field]).to_owned()).collect::<BTreeSet<_>>();
        let (variables, jobs) = (listed("vars", "Path"), listed("jobs", "ID"));
        let lost_variables = self.variables.iter().filter(|&name| !variables.contains(name));
        lost_variables.chain(self.jobs.iter().filter(|&name| !jobs.contains(name))).collect()
    }
}

/// `cut` ends the victim, cuts its disk and starts it again.
fn survive_cuts(cluster: &mut Cluster, cut: impl Fn(&mut Cluster)) {
    let (cuts, seed) = (setting("ORCH_TEST_POWER_CUTS", 2), setting("ORCH_TEST_SEED", 1));
    let (mut entropy, mut acknowledged, api) = (Entropy::from_seed(seed), Acknowledged::default(), cluster.api());
    cluster.wait_until_ready();
    // It exits at once and is restarted, so that cuts meet attempts after the first too.
    let restarts = json!({"Attempts": 5_000, "Delay": 300_000_000, "Mode": "delay"});
    api.run(&Job::service("flapping", NOTE_START).set_in_groups("RestartPolicy", restarts));

    for round in 0..cuts {
        let (sent, stop, wanted) = (AtomicU64::new(0), AtomicBool::new(false), entropy.below(VARIABLES));
        thread::scope(|threads| {
            threads.spawn(|| acknowledged.write(&api, round, &sent, &stop));
            let _stop = SetOnDrop(&stop);
            until("the load to get so far", || (sent.load(Ordering::Relaxed) > wanted).then_some(()));
            cluster.wait_for_marker("starts", cluster.marker("starts").len() + 1);
            // This waits for nothing. It moves the cut away from the start that was just seen.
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
    let (starts, mut seen) = (cluster.marker("starts"), BTreeSet::new());
    let twice: Vec<_> = starts.iter().filter(|&start| !seen.insert(start)).collect();
    assert_eq!(twice, [] as [&String; 0], "with seed {seed}");
    let Acknowledged { variables, jobs } = acknowledged;
    assert!(!variables.is_empty() && !jobs.is_empty());
    let (writes, starts) = (variables.len() + jobs.len(), starts.len());
    println!("{cuts} cuts: none of {writes} acknowledged writes was lost, and none of {starts} attempts started twice");
}

/// Ends an agent with its keepers and tasks. All are frozen first, so that none records another's end.
fn kill_host(cluster: &mut Cluster, agent: &str) {
    let others = cluster.services().filter(|service| service.name() != agent);
    let spared: Vec<u32> = others.map(|service| service.process().id()).collect();
    let victims = |cluster: &Cluster| -> Vec<HostProcess> {
        cluster.processes().into_iter().filter(|it| !spared.contains(&it.pid().unsigned_abs())).collect()
    };
    victims(cluster).iter().for_each(|process| process.signal(Signal::STOP));
    cluster.service(agent).kill();
    until("the host's processes to end", || {
        let left = victims(cluster);
        left.iter().for_each(|process| process.signal(Signal::KILL));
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

/// This shows that a cut does lose what was not synced, and so that the other tests can fail.
#[test]
fn a_nats_that_does_not_sync_loses_writes_though_it_is_vouched_for() {
    let mut cluster = Cluster::before_nats();
    let store = cluster.nats().store_dir(0);
    let Some(disk) = Disk::at(&store) else { return };
    let port = cluster.nats().url().rsplit(':').next().unwrap().to_owned();
    let stock = format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: {store:?} }}\n");
    fs::write(store.with_file_name("nats.conf"), stock).unwrap();
    cluster.nats().start(0);
    let server = cluster.add(Role::Server, "server", &[]);
    server.env.push(("ORCH_TRUST_NATS_SYNC".into(), "true".into()));
    let (api, mut acknowledged) = (server.start().api(), Acknowledged::default());

    // Anything on this host may sync every disk, and so spoil a round.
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
