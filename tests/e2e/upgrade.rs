//! A cluster that runs the first release is upgraded one process at a time, under load.
//!
//! These tests need that release's programs, so run them with `tests/upgrade`, which builds the programs.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use orch_harness::{Nats, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Release, Role, Signal, Task, text};
use serde_json::{Value, json};

use crate::keyring::{set_variable, variable};
use crate::newer;
use crate::power::RECORD_START;
use crate::rounds::SetOnDrop;

const PACE: Duration = Duration::from_millis(100);

/// How many rounds of the load must be acknowledged between two steps of the upgrade.
const ROUNDS_PER_STEP: usize = 10;

/// A background load, with the writes that were acknowledged. Each round submits a batch job and writes a variable of
/// the same name.
#[derive(Default)]
struct Load {
    jobs: Mutex<Vec<String>>,
    variables: Mutex<Vec<String>>,
    stop: AtomicBool,
}

impl Load {
    /// Runs the load while `steps` runs.
    fn during(apis: &[Api], steps: impl FnOnce(&Self)) -> Self {
        let load = Self::default();
        thread::scope(|threads| {
            threads.spawn(|| load.write(apis));
            let _stop = SetOnDrop(&load.stop);
            load.wait_for_progress();
            steps(&load);
        });
        load
    }

    fn write(&self, apis: &[Api]) {
        for (number, api) in apis.iter().cycle().enumerate().take_while(|_| !self.stop.load(Ordering::Relaxed)) {
            let name = format!("load{number}");
            let put = |path: &str, body: Value, acknowledged: &Mutex<Vec<String>>| {
                if api.try_call("PUT", path, &body.to_string()).is_ok_and(|reply| reply.status == 200) {
                    acknowledged.lock().unwrap().push(name.clone());
                }
            };
            put("jobs", json!({"Job": *Job::batch(&name, RECORD_START).no_restarts().no_reschedules()}), &self.jobs);
            put(&format!("var/{name}"), json!({"Items": {"value": name}}), &self.variables);
            thread::sleep(PACE);
        }
    }

    fn wait_for_progress(&self) {
        let wanted = self.jobs.lock().unwrap().len() + ROUNDS_PER_STEP;
        until("the load to go on", || (self.jobs.lock().unwrap().len() >= wanted).then_some(()));
    }

    /// Asserts that every acknowledged variable exists, and that every acknowledged job has run exactly once.
    fn check(self, cluster: &Cluster) {
        let jobs = self.jobs.into_inner().unwrap();
        let variables = self.variables.into_inner().unwrap();
        for name in &variables {
            assert_eq!(variable(&cluster.api(), name), *name);
        }
        let started =
            || cluster.marker("starts").into_iter().filter_map(|line| Some(line.split_once(' ')?.1.to_owned()));
        until("every job to have run", || {
            let started: BTreeSet<String> = started().collect();
            jobs.iter().all(|job| started.contains(job)).then_some(())
        });
        let mut seen = BTreeSet::new();
        assert_eq!(started().find(|job| !seen.insert(job.clone())), None, "a job ran twice");
        println!("none of {} acknowledged writes was lost", jobs.len() + variables.len());
    }
}

/// What the old release created and printed before the upgrade, to compare with afterwards.
struct Baseline {
    tasks: Vec<Task>,
    history: Vec<Value>,
    explanation: Vec<(Value, Value)>,
    backup: String,
    replay: String,
}

impl Baseline {
    fn make(cluster: &Cluster, release: &Release, nodes: usize) -> Self {
        let api = cluster.api();
        let backup = cluster.dir().join("release.backup").display().to_string();
        set_variable(&api, "secret", "sesame");
        api.run(&Job::batch("collected", "true"));
        api.wait_for_allocs("collected", "complete", 1);
        api.purge("collected");
        api.run(&Job::system("bystander", FOREVER));
        api.wait_for_allocs("bystander", "running", nodes);
        api.collect_garbage();
        set_variable(&api, "after-the-base", "later");
        release.orchctl(&api, &["log", "backup", &backup]).ok();
        Self {
            tasks: cluster.wait_for_tasks("bystander", nodes),
            history: api.events("namespace=*"),
            explanation: explained_events(&api),
            replay: release.orchctl(&api, &["events", "replay", "--backup", &backup]).ok(),
            backup,
        }
    }

    fn check(&self, cluster: &Cluster) {
        let api = cluster.api();
        assert_eq!(cluster.tasks("bystander"), self.tasks);
        assert_eq!(api.events("namespace=*")[..self.history.len()], self.history);
        assert_eq!(api.events("type=AllocLost"), [] as [Value; 0]);
        assert_eq!(explained_events(&api), self.explanation);
        assert_eq!(api.orchctl(&["events", "replay", "--backup", &self.backup]).ok(), self.replay);
        assert_eq!(variable(&api, "secret"), "sesame");
        api.orchctl(&["log", "verify"]).ok();
        api.orchctl(&["projection", "verify"]).ok();
    }

    fn check_restore(&self, key_file: &str) {
        let mut cluster = Cluster::without_nats();
        let dev = cluster.add(Role::Dev, "dev", &[]);
        let api = dev.api();
        let dir = dev.data_dir().display().to_string();
        api.orchctl(&["log", "restore", &self.backup, "--data-dir", &dir, "--key-file", key_file]).ok();
        cluster.service("dev").start();
        cluster.wait_until_ready();
        assert_eq!([variable(&api, "secret"), variable(&api, "after-the-base")], ["sesame", "later"]);
        assert_eq!(explained_events(&api), self.explanation);
    }
}

fn upgrade(cluster: &mut Cluster, name: &str, load: &Load) {
    let service = cluster.service(name);
    assert!(service.end_with(Signal::TERM).success(), "{name} did not stop cleanly");
    service.release = None;
    service.start();
    cluster.wait_until_ready();
    load.wait_for_progress();
    // Every mix of versions must be able to compact the log, and to read the result.
    cluster.api().collect_garbage();
    println!("upgraded {name}");
}

/// Submits a job that requires format level 2. No job field requires that level yet, so the record of the job's next
/// version is written directly.
fn submit_a_job_of_level_two(cluster: &mut Cluster, node: &str) {
    let api = cluster.api();
    api.run(&Job::service("newer", FOREVER).only_on(node).count(0));
    let mut data = api.events("job=newer&type=JobRegistered").remove(0)["data"].take();
    data["definition"]["version"] = json!(1);
    data["definition"]["spec"]["level"] = json!(2);
    data["definition"]["spec"]["groups"][0]["count"] = json!(1);
    let event = serde_json::from_value(json!({"JobRegistered": data})).expect("an event is shown as it is stored");
    let record = newer::record(cluster, event);
    newer::append(cluster, &record);
    api.put("job/newer/evaluate", &json!({}));
}

fn wait_for_format_level_two(api: &Api) {
    api.wait_for("orch/status", |status| status["FormatLevel"] == 2);
}

/// Stops the long-running job, which shows that upgraded agents can stop the tasks of old keepers.
fn stop_bystanders(cluster: &Cluster) {
    cluster.api().orchctl(&["job", "stop", "bystander"]).ok();
    cluster.wait_for_tasks("bystander", 0);
    assert_eq!(cluster.api().list("orch/orphans?open=true"), [] as [Value; 0]);
}

/// Starts a cluster of the old release on three NATS servers. As in that release's docs, the servers have no system
/// account, so orch cannot read their settings. Also returns the path of the key file.
fn released_cluster(release: &Release) -> (Cluster, String) {
    let mut nats = Nats::stopped(3);
    nats.remove_system_account();
    let mut cluster = Cluster::on(nats.started());
    let key_file = cluster.dir().join("key").display().to_string();
    fs::write(&key_file, format!("orch-key 1\n{}\n", "07".repeat(32))).unwrap();
    let control = ["--replicas=3"];
    let keyed = ["--replicas=3", &format!("--key-file={key_file}")];
    for (role, names, flags) in [
        (Role::Api, &["api1", "api2"][..], &keyed[..]),
        (Role::Scheduler, &["scheduler1", "scheduler2"], &control),
        (Role::Gc, &["gc"], &control),
        (Role::Node, &["n1", "n2", "n3"], &[]),
    ] {
        for name in names {
            let service = cluster.add(role, name, flags);
            service.release = Some(release.clone());
            service.start();
        }
    }
    (cluster.ready(), key_file)
}

#[test]
#[ignore = "it needs the first release, so run it with `tests/upgrade`"]
fn a_cluster_is_upgraded_one_process_at_a_time() {
    let release = Release::built();
    let (mut cluster, key_file) = released_cluster(&release);
    let api = cluster.api();
    let baseline = Baseline::make(&cluster, &release, 3);

    let load = Load::during(&[api.clone(), cluster.service("api2").api()], |load| {
        for name in ["n1", "api1", "gc", "scheduler1"] {
            upgrade(&mut cluster, name, load);
        }
        // An old service can still rebuild its state from the records that upgraded services wrote.
        cluster.service("api2").kill().delete_state().start();
        cluster.wait_until_ready();
        assert_eq!(variable(&cluster.service("api2").api(), "secret"), "sesame");
        for name in ["api2", "n2"] {
            upgrade(&mut cluster, name, load);
        }

        let status = api.orchctl(&["status"]).ok();
        assert!(status.contains("1; it rises to 2 after the upgrade of scheduler2"), "{status}");
        let refused = api.orchctl(&["keyring", "rotate"]);
        assert!(refused.stderr.contains("format level 2"), "{refused:?}");
        upgrade(&mut cluster, "scheduler2", load);
        wait_for_format_level_two(&api);
        api.orchctl(&["keyring", "rotate"]).ok();

        // An old node keeps working after the format level is raised, and can be restarted.
        cluster.service("n3").restart();
        api.run(&Job::batch("on-an-old-node", "true").only_on("n3"));
        api.wait_for_allocs("on-an-old-node", "complete", 1);
        submit_a_job_of_level_two(&mut cluster, "n3");
        until("the job to say what it waits for", || {
            api.orchctl(&["job", "status", "newer"]).stdout.contains("its orch is too old").then_some(())
        });
        assert_eq!(api.allocs("newer"), [] as [Value; 0]);
        upgrade(&mut cluster, "n3", load);
        api.wait_for_allocs("newer", "running", 1);
    });
    load.check(&cluster);
    baseline.check(&cluster);
    let status = release.orchctl(&api, &["status"]).ok();
    assert!(status.contains(text(&api.get("status/leader"))), "{status}");

    let late = cluster.add(Role::Scheduler, "late", &[]);
    late.release = Some(release);
    assert!(!late.start().wait_for_exit().success() && late.log().contains("upgrade orch"), "{}", late.log());
    stop_bystanders(&cluster);
    baseline.check_restore(&key_file);
}

#[test]
#[ignore = "it needs the first release, so run it with `tests/upgrade`"]
fn orchd_dev_is_upgraded_with_its_embedded_log() {
    let release = Release::built();
    let mut cluster = Cluster::without_nats();
    cluster.add(Role::Dev, "dev", &[]).release = Some(release.clone());
    cluster.service("dev").start();
    cluster.wait_until_ready();
    let api = cluster.api();
    let baseline = Baseline::make(&cluster, &release, 1);

    let load = Load::during(&[cluster.api()], |load| {
        upgrade(&mut cluster, "dev", load);
        wait_for_format_level_two(&api);
    });
    load.check(&cluster);
    baseline.check(&cluster);
    stop_bystanders(&cluster);
    baseline.check_restore(&cluster.service("dev").data_dir().join("key").display().to_string());
}

/// The index and the type of each event that explains the collected job. The wording differs between releases.
fn explained_events(api: &Api) -> Vec<(Value, Value)> {
    let lines = api.get("orch/why/collected")["Lines"].as_array().cloned().unwrap_or_default();
    assert!(!lines.is_empty());
    lines.iter().map(|line| (line["Index"].clone(), line["Type"].clone())).collect()
}
