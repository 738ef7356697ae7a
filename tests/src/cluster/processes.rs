//! Finds one cluster's processes in the host's process table. It shares no code with the node's own process scan, so
//! that tests can check that scan.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use orch_harness::TIMEOUT;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub(super) const MARKERS_VARIABLE: &str = "MARKERS";

/// Identifies a process. The start time tells it from a later process with the same pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    start_ticks: u64,
    pid: i32,
}

/// A process whose `MARKERS` variable names the cluster's directory.
#[derive(Debug, Clone)]
pub struct HostProcess {
    identity: Identity,
    pub env: BTreeMap<String, String>,
}

/// One attempt of a task. Two values are equal if they have the same main process.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub job: String,
    /// Such as `web.group[0]`.
    pub alloc_name: String,
    pub alloc: String,
    pub name: String,
    /// The oldest of the task's remaining processes.
    main: Identity,
}

impl HostProcess {
    pub fn pid(&self) -> i32 {
        self.identity.pid
    }

    /// Whether this process is the keeper of one of the alloc's tasks.
    pub fn is_keeper_of(&self, alloc: &str) -> bool {
        self.env.get("ORCH_KEEPER_OF").is_some_and(|attempt| attempt.contains(alloc))
    }

    pub fn signal(&self, signal: Signal) {
        self.identity.signal(signal);
    }
}

impl Task {
    pub fn pid(&self) -> i32 {
        self.main.pid
    }

    pub fn is_alive(&self) -> bool {
        self.main.is_alive()
    }

    /// Signals the task's main process.
    pub fn signal(&self, signal: Signal) {
        self.main.signal(signal);
    }

    /// Returns an environment variable of the task's main process.
    pub fn variable(&self, name: &str) -> Option<String> {
        environment(self.main.pid)?.remove(name)
    }
}

impl Identity {
    /// Returns `None` for a process that has exited, even if it has not been reaped.
    fn of(pid: i32) -> Option<Self> {
        let stat = Stat::read(pid).filter(|stat| !stat.0.starts_with(['Z', 'X']))?;
        Some(Self { start_ticks: stat.field(22)?, pid })
    }

    fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// Opens the pidfd before it checks the identity, so the signal cannot reach a process that has reused the pid.
    fn signal(self, signal: Signal) {
        let descriptor = Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(descriptor) = descriptor.filter(|_| self.is_alive()) {
            let _ = pidfd_send_signal(descriptor, signal);
        }
    }
}

/// `/proc/PID/stat`, from its third field on.
struct Stat(String);

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        Some(Self(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.into()))
    }

    /// Returns a field by its number in proc(5).
    fn field(&self, number: usize) -> Option<u64> {
        self.0.split_whitespace().nth(number - 3)?.parse().ok()
    }

    /// Returns false for a kernel thread, an exiting process, and a process that was started with no variables.
    fn should_have_environment(&self) -> bool {
        let memory = self.field(23);
        let start = self.field(50);
        let end = self.field(51);
        memory != Some(0) && (end == Some(0) || start != end)
    }
}

/// Reads a process's environment. `/proc/PID/environ` is empty for a moment during an `exec`. An empty read is
/// therefore retried, or a live process would be missed.
fn environment(pid: i32) -> Option<BTreeMap<String, String>> {
    for _ in 0..1_000 {
        let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;
        if !bytes.is_empty() {
            let text = String::from_utf8_lossy(&bytes);
            let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
            return Some(pairs.map(|(name, value)| (name.into(), value.into())).collect());
        }
        Stat::read(pid).filter(Stat::should_have_environment)?;
        sleep(Duration::from_millis(1));
    }
    None
}

/// Returns the live processes whose `MARKERS` variable names this directory.
pub(super) fn marked(markers: &Path) -> Vec<HostProcess> {
    // A test's processes are younger than the test itself, so most of the table can be skipped.
    let oldest = Identity::of(rustix::process::getpid().as_raw_pid()).map_or(0, |own| own.start_ticks);
    let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let read = |pid| {
        let identity = Identity::of(pid).filter(|identity| identity.start_ticks >= oldest)?;
        let env = environment(pid)
            .filter(|env| env.get(MARKERS_VARIABLE).is_some_and(|value| Path::new(value) == markers))?;
        Some(HostProcess { identity, env })
    };
    pids.filter_map(read).collect()
}

/// Groups the processes by their `ORCH_ATTEMPT` variable, and returns one task for each attempt.
pub(super) fn tasks(mut processes: Vec<HostProcess>) -> Vec<Task> {
    processes.sort_by_key(|process| process.identity);
    let mut by_attempt = BTreeMap::new();
    for HostProcess { identity, env } in processes {
        let Some(attempt) = env.get("ORCH_ATTEMPT") else { continue };
        let [job, alloc_name, alloc, name] = ["JOB_ID", "ALLOC_NAME", "ALLOC_ID", "TASK_NAME"]
            .map(|name| env.get(&format!("NOMAD_{name}")).cloned().unwrap_or_default());
        by_attempt.entry(attempt.clone()).or_insert(Task { job, alloc_name, alloc, name, main: identity });
    }
    let mut tasks: Vec<Task> = by_attempt.into_values().collect();
    tasks.sort();
    tasks
}

/// Kills every process that has this `MARKERS` directory or is in a cgroup of one of these nodes, and removes those
/// cgroups.
pub(super) fn kill_all(markers: &Path, nodes: &[String]) {
    let start = Instant::now();
    loop {
        let processes = marked(markers);
        for process in &processes {
            process.signal(Signal::KILL);
        }
        let cgroups = cgroups_of(nodes);
        for cgroup in &cgroups {
            clear_cgroup(cgroup);
        }
        if processes.is_empty() && cgroups.is_empty() {
            return;
        }
        if start.elapsed() > TIMEOUT {
            // This runs in `drop`, where a second panic would abort the other tests too.
            assert!(std::thread::panicking(), "cannot clean up {} processes and {cgroups:?}", processes.len());
            return;
        }
        sleep(Duration::from_millis(20));
    }
}

fn cgroups_of(nodes: &[String]) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let roots = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "cgroup" | "cgroup2", ..] => Some(Path::new(path)),
        _ => None,
    });
    let paths = roots.flat_map(|root| nodes.iter().map(move |node| root.join(format!("orch-{node}"))));
    paths.filter(|path| path.is_dir()).collect()
}

fn clear_cgroup(cgroup: &Path) {
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten();
    for child in children.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        clear_cgroup(&child.path());
    }
    let pids = || -> Vec<i32> {
        let listing = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        listing.lines().filter_map(|pid| pid.parse().ok()).collect()
    };
    // Each process is identified between two listings of the cgroup, so a reused pid is never signalled.
    let members: Vec<Identity> = pids().into_iter().filter_map(Identity::of).collect();
    let still_here = pids();
    for member in members.iter().filter(|member| still_here.contains(&member.pid)) {
        member.signal(Signal::KILL);
    }
    let _ = fs::remove_dir(cgroup);
}
