//! Real processes on one real node: how soon they start and stop, and what keeping them takes.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_harness::PATIENCE;
use orch_tests::cluster::{Cluster, FOREVER, Job};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::load::counted;
use crate::measure::{median, memory_mib, poll, seconds};
use crate::table::Figure;

/// Between two timings, so that what one sets off does not count against the next.
const PAUSE: Duration = Duration::from_millis(300);

pub fn latency(samples: usize) -> Vec<Figure> {
    let cluster = Cluster::with_nodes(1);
    let path = cluster.markers().join("started");
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).expect("the temporary folder is writable");
    // Open for writing too, so that it never reads as ended.
    let pipe = File::options().read(true).write(true).open(path).expect("the pipe was just made");

    let timings: Vec<_> = (0..samples).map(|number| one_life(&cluster, &format!("one-{number}"), &pipe)).collect();
    let names = ["submit to process started", "submit to reported running", "stop to process gone"];
    let figure = |(step, name)| Figure::new(name, 1e3 * median(timings.iter().map(|it: &[f64; 3]| it[step])), "ms");
    names.into_iter().enumerate().map(figure).collect()
}

fn one_life(cluster: &Cluster, id: &str, mut pipe: &File) -> [f64; 3] {
    let (api, job) = (cluster.api(), Job::service(id, &format!("echo > $MARKERS/started; {FOREVER}")));
    sleep(PAUSE);
    let submitted = Instant::now();
    api.run(&job);
    await_readable(pipe);
    let started = submitted.elapsed().as_secs_f64();
    poll("a running alloc", 1, || counted(&api, id, "Running") == 1);
    let reported = submitted.elapsed().as_secs_f64();
    pipe.read_exact(&mut [0]).expect("the task wrote a line");

    let pid = Pid::from_raw(cluster.wait_for_tasks(id, 1)[0].pid()).expect("a task's pid is positive");
    let exit = pidfd_open(pid, PidfdFlags::empty()).expect("the task runs");
    sleep(PAUSE);
    let gone = seconds(|| {
        api.stop(id);
        await_readable(&exit);
    });
    [started, reported, gone]
}

fn await_readable(file: impl AsFd) {
    let patience = PATIENCE.try_into().expect("a minute is a valid timeout");
    let ready = rustix::event::poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&patience));
    assert_eq!(ready, Ok(1), "the task did not start or stop in time");
}

pub fn crowd(count: usize) -> Vec<Figure> {
    const ID: &str = "crowd";
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let idle = own_memory_mib(&mut cluster, ID);
    let reach = |cluster: &Cluster, count| {
        poll("the crowd", 10, || counted(&api, ID, "Running") == count && cluster.tasks(ID).len() == count);
    };
    let start = seconds(|| {
        api.run(&Job::service(ID, FOREVER).count(count));
        reach(&cluster, count);
    });
    sleep(PAUSE);
    let loaded = own_memory_mib(&mut cluster, ID);
    let stop = seconds(|| {
        api.stop(ID);
        reach(&cluster, 0);
    });
    vec![
        Figure::new(format!("start {count} tasks"), start, "s"),
        Figure::new(format!("stop {count} tasks"), stop, "s"),
        Figure::new("memory per running task", (loaded - idle) / count as f64, "MiB"),
    ]
}

/// Of NATS, the services and the keepers, without the job's tasks.
fn own_memory_mib(cluster: &mut Cluster, job: &str) -> f64 {
    let tasks: Vec<i32> = cluster.tasks(job).iter().map(|task| task.pid()).collect();
    let own = cluster.processes().into_iter().map(|process| process.pid()).filter(|pid| !tasks.contains(pid));
    own.map(i32::cast_unsigned).chain([cluster.nats().pid(0)]).map(memory_mib).sum()
}
