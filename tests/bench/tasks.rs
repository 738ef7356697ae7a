//! Measures real processes on one real node: how soon they start and stop, and how much memory supervising them takes.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_harness::TIMEOUT;
use orch_tests::cluster::{Api, Cluster, FOREVER, HostProcess, Nomad};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::json;

use crate::load::{service, summary_count};
use crate::measure::{median, memory_mib, poll, seconds};
use crate::rivals::System;
use crate::table::Figure;

/// The pause between two timings, so that background work from one does not slow the next.
const PAUSE: Duration = Duration::from_millis(300);

/// An orch or Nomad cluster with one node.
struct Host {
    api: Api,
    /// Declared before `cluster` so that it is dropped first. The cluster then kills any processes that Nomad left.
    nomad: Option<Nomad>,
    cluster: Cluster,
}

impl Host {
    fn start(system: System) -> Self {
        let cluster = if system == System::Orch { Cluster::with_nodes(1) } else { Cluster::without_nats() };
        let nomad = (system == System::Nomad).then(|| Nomad::beside(&cluster));
        Self { api: nomad.as_ref().map_or_else(|| cluster.api(), Nomad::api), nomad, cluster }
    }

    /// Returns the processes of the job's tasks, and then all the cluster's other processes.
    fn processes(&self, job: &str) -> (Vec<HostProcess>, Vec<HostProcess>) {
        self.cluster
            .processes()
            .into_iter()
            .partition(|process| process.env.get("NOMAD_JOB_ID").is_some_and(|id| id == job))
    }

    /// Returns the memory of all the cluster's processes except the job's tasks.
    fn memory_mib(&mut self, job: &str) -> f64 {
        let nats = self.nomad.is_none().then(|| self.cluster.nats().pid(0));
        self.processes(job).1.iter().map(|process| process.pid().cast_unsigned()).chain(nats).map(memory_mib).sum()
    }
}

pub fn latency(system: System, samples: usize) -> Vec<Figure> {
    let host = Host::start(system);
    let path = host.cluster.markers().join("started");
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).expect("the temporary directory is writable");
    // The pipe is opened for writing too, so that reading never reaches end-of-file.
    let pipe = File::options().read(true).write(true).open(path).expect("the pipe was just made");

    let timings: Vec<_> =
        (0..samples).map(|number| time_start_and_stop(&host, &format!("one-{number}"), &pipe)).collect();
    let steps =
        [("submit to process started", 8.0), ("submit to reported running", 30.0), ("stop to process gone", 1.0)];
    let figure = |(step, (name, ratio))| {
        Figure::new(name, 1e3 * median(timings.iter().map(|timing: &[f64; 3]| timing[step])), "ms").better_by(ratio)
    };
    steps.into_iter().enumerate().map(figure).collect()
}

/// Returns the seconds from submission until the process starts, from submission until it is reported running, and from
/// the stop request until the process is gone.
fn time_start_and_stop(host: &Host, id: &str, mut pipe: &File) -> [f64; 3] {
    let script = format!("echo > $MARKERS/started; {FOREVER}");
    let job = service(id, 1).set_in_tasks("Config", json!({ "command": "/bin/sh", "args": ["-c", script] }));
    let api = &host.api;
    sleep(PAUSE);
    let submitted = Instant::now();
    api.run(&job);
    await_readable(pipe);
    let started = submitted.elapsed().as_secs_f64();
    poll("a running alloc", 1, || summary_count(api, id, "Running") == 1);
    let reported = submitted.elapsed().as_secs_f64();
    pipe.read_exact(&mut [0]).expect("the task wrote a line");

    let pid = Pid::from_raw(host.processes(id).0[0].pid()).expect("a task's pid is positive");
    let exit = pidfd_open(pid, PidfdFlags::empty()).expect("the task runs");
    sleep(PAUSE);
    let gone = seconds(|| {
        api.stop(id);
        await_readable(&exit);
    });
    [started, reported, gone]
}

fn await_readable(file: impl AsFd) {
    let timeout = TIMEOUT.try_into().expect("a minute is a valid timeout");
    let ready = rustix::event::poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&timeout));
    assert_eq!(ready, Ok(1), "the task did not start or stop in time");
}

/// Measures one job of `count` tasks: how long it takes to start and to stop, and the memory that each task adds.
pub fn crowd(system: System, count: usize) -> Vec<Figure> {
    const ID: &str = "crowd";
    let mut host = Host::start(system);
    let api = host.api.clone();
    let idle = host.memory_mib(ID);
    let wait_for_running = |host: &Host, count| {
        poll("the crowd", 10, || summary_count(&api, ID, "Running") == count && host.processes(ID).0.len() == count);
    };
    let start = seconds(|| {
        api.run(&service(ID, count));
        wait_for_running(&host, count);
    });
    sleep(PAUSE);
    let loaded = host.memory_mib(ID);
    let stop = seconds(|| {
        api.stop(ID);
        wait_for_running(&host, 0);
    });
    vec![
        Figure::new(format!("start {count} tasks"), start, "s").better_by(15.0),
        Figure::new(format!("stop {count} tasks"), stop, "s").better_by(5.0),
        Figure::new("memory per running task", (loaded - idle) / count as f64, "MiB").better_by(50.0),
    ]
}
