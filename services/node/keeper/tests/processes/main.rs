//! Tests of the keeper with real processes, checked against the process table. They run in each *mode*, or way of
//! tracking processes: cgroup v1, cgroup v2, or a subreaper alone.
//!
//! Depending on its arguments, this program is also the spawner, a stand-in agent or one test case. Each case has a
//! process to itself, so that it can have its own limits, user and namespaces.
#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod faults;
mod node;
mod recovery;
mod running;
mod stopping;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Mutex;

use orch_keeper::Tracking;

use crate::node::Node;

/// What a case needs.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    /// The case runs in each mode of tracking, and once more as an unprivileged user.
    Nothing,
    Root,
    Unprivileged,
    Cgroups,
    /// Root, and PID and mount namespaces of its own.
    Namespaces,
}

/// A case's name, its function and what it needs.
type Case = (&'static str, fn(&mut Node), Needs);

macro_rules! cases {
    ($($case:path: $needs:ident,)*) => { &[$((stringify!($case), $case, Needs::$needs)),*] };
}

const CASES: &[Case] = cases![
    running::a_task_gets_what_its_launch_says: Nothing,
    running::a_task_runs_as_its_user: Root,
    running::commands_are_found_in_the_task_directory_first: Nothing,
    running::a_failed_start_names_its_cause: Nothing,
    running::output_is_rotated_byte_for_byte: Nothing,
    running::an_attempt_starts_once: Nothing,
    running::exceeding_the_memory_limit_is_reported: Cgroups,
    running::a_keeper_inherits_no_descriptor_or_session_from_the_agent: Nothing,
    stopping::the_tree_ends_with_its_main_process: Nothing,
    stopping::a_tree_that_ignores_the_stop_signal_is_killed_after_the_timeout: Nothing,
    stopping::a_fork_storm_is_ended: Nothing,
    stopping::signals_reach_the_task_once: Nothing,
    stopping::a_frozen_keeper_does_not_hold_up_a_stop: Nothing,
    stopping::a_killed_keeper_takes_its_tree_along: Nothing,
    recovery::tasks_outlive_their_agent_and_spawner: Nothing,
    recovery::a_dead_spawner_is_replaced: Nothing,
    recovery::a_start_requested_by_an_agent_that_has_died_is_dropped: Nothing,
    recovery::a_keeper_killed_with_no_agent_is_cleaned_up: Nothing,
    recovery::strays_are_found_and_stopped: Nothing,
    recovery::an_error_is_not_an_empty_scan: Nothing,
    recovery::processes_that_reuse_the_pids_are_not_signalled: Namespaces,
    faults::stopping_needs_no_descriptor: Nothing,
    faults::a_full_disk_harms_no_task: Namespaces,
    faults::the_process_limit_is_named: Unprivileged,
];

const UNPRIVILEGED: &str = "unprivileged";
const MODES: [(&str, Option<Tracking>); 4] = [
    ("subreaper", Some(Tracking::Subreaper)),
    ("cgroup-v1", Some(Tracking::CgroupV1)),
    ("cgroup-v2", Some(Tracking::CgroupV2)),
    (UNPRIVILEGED, None),
];
const NOBODY: u32 = 65534;
const CASES_AT_ONCE: usize = 4;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["keeper"] => orch_keeper::main(),
        ["agent", mode, dir, token] => recovery::agent(Node::at(mode, dir.into(), token)),
        ["case", name, mode] => {
            let dir = tempfile::tempdir().unwrap();
            let token = format!("300.{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
            let mut node = Node::at(mode, dir.path().into(), &token);
            CASES.iter().find(|case| case.0 == name).unwrap().1(&mut node);
            node.assert_clean();
            ExitCode::SUCCESS
        }
        _ => run_all(args.iter().find(|arg| !arg.starts_with('-')).map_or("", String::as_str)),
    }
}

/// The modes that can be tested here. A kernel may have only one version of cgroups, which is not a fault.
fn usable_modes(root: bool) -> Vec<&'static str> {
    let usable = |mode: &&str| {
        let dir = tempfile::tempdir().unwrap();
        let opened = orch_keeper::Keepers::open(node::config(mode, dir.path(), "probe"));
        opened.inspect_err(|error| eprintln!("WARNING: {mode} is not tested: {error}")).is_ok()
    };
    if root { MODES.iter().map(|mode| mode.0).filter(usable).collect() } else { vec!["subreaper"] }
}

fn run_all(filter: &str) -> ExitCode {
    let root = rustix::process::geteuid().is_root();
    let modes = usable_modes(root);
    let can_unshare = root && in_namespaces().arg("true").status().is_ok_and(|status| status.success());
    if !can_unshare || !modes.iter().any(|mode| mode.starts_with("cgroup")) {
        eprintln!("WARNING: the keeper's tests need root, writable cgroups and unshare; only a part of them can run");
        if std::env::var_os("CI").is_some() {
            return ExitCode::FAILURE;
        }
    }
    let runs = CASES.iter().flat_map(|case| modes.iter().map(move |mode| (case, *mode)));
    let runs = runs.filter(|&(&(name, _, needs), mode)| {
        let possible = match needs {
            Needs::Nothing => true,
            Needs::Root => root && mode != UNPRIVILEGED,
            Needs::Unprivileged => !root || mode == UNPRIVILEGED,
            Needs::Cgroups => mode.starts_with("cgroup"),
            Needs::Namespaces => can_unshare && mode != UNPRIVILEGED,
        };
        possible && format!("{name} ({mode})").contains(filter)
    });
    let runs = Mutex::new(runs);
    let next = || runs.lock().unwrap().next();
    let results: Vec<bool> = std::thread::scope(|scope| {
        let work = || std::iter::from_fn(next).map(|(case, mode)| run(case, mode)).collect::<Vec<_>>();
        let workers: Vec<_> = (0..CASES_AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failed = results.iter().filter(|passed| !**passed).count();
    println!("\ntest result: {} passed; {failed} failed", results.len() - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn in_namespaces() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}

fn run(&(name, _, needs): &Case, mode: &str) -> bool {
    let mut command = Command::new("/proc/self/exe");
    if needs == Needs::Namespaces {
        command = in_namespaces();
        command.arg(std::env::current_exe().unwrap());
    } else if mode == UNPRIVILEGED {
        command.uid(NOBODY).gid(NOBODY).current_dir("/").env_remove("TMPDIR");
    }
    let output = command.args(["case", name, mode]).output().unwrap();
    let result = if output.status.success() { "ok" } else { "FAILED\n" };
    println!("test {name} ({mode}) ... {result}{}", String::from_utf8_lossy(&output.stderr));
    output.status.success()
}
