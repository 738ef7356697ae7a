//! Agents, spawners and records that go missing.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use orch_keeper::{AttemptState, Error, Kill, Outcome, Signal};
use rustix::process::{WaitOptions, kill_process_group, waitpid};

use crate::node::{ESCAPING_SLEEPERS, Node, freeze, is_alive, kill, parent, pid, pids, proc, send, status, wait_for};

/// An agent in a process of its own. It starts the alloc that each line of its input names, and prints the pid.
pub fn agent(node: Node) -> ExitCode {
    for alloc in std::io::stdin().lines() {
        println!("{}", node.start(&node.shell_launch(&alloc.unwrap(), "exec sleep $TOKEN")).pid);
    }
    ExitCode::SUCCESS
}

struct Agent(Child);

impl Agent {
    fn spawn(node: &Node) -> Self {
        let mut command = Command::new("/proc/self/exe");
        command.arg("agent").arg(&node.mode).arg(&node.dir).arg(&node.token).process_group(0);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn request_start(&mut self, alloc: &str) {
        std::io::Write::write_all(self.0.stdin.as_mut().unwrap(), format!("{alloc}\n").as_bytes()).unwrap();
    }

    fn start(&mut self, alloc: &str) -> u32 {
        self.request_start(alloc);
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap().parse().unwrap()
    }

    fn end(mut self, signal: rustix::process::Signal) {
        kill_process_group(pid(self.0.id()), signal).unwrap();
        // A shell starts background jobs with SIGINT ignored, so the signal may not have ended the agent.
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub fn tasks_outlive_their_agent_and_spawner(node: &mut Node) {
    node.close();
    let mut agent = Agent::spawn(node);
    let (stays, ends) = (agent.start("stays"), agent.start("ends"));
    node.await_sleepers(2);
    let (keeper, spawner) = (parent(ends), parent(parent(ends)));
    agent.end(rustix::process::Signal::INT);
    kill(spawner);
    send(ends, rustix::process::Signal::USR2);
    wait_for("the keeper to finish", || !is_alive(keeper));

    node.open();
    let missed = node.state(&node.shell_launch("ends", "").id);
    assert!(
        matches!(&missed, Some(AttemptState::Exited(exit)) if exit.outcome == Outcome::Signal(libc::SIGUSR2)),
        "{missed:?}"
    );
    let adopted = node.shell_launch("stays", "exec sleep $TOKEN");
    assert_eq!(node.start(&adopted).pid, stays);
    assert_eq!(node.sleepers(), [stays]);
    node.stop(&adopted.id, Some(Kill { signal: Signal::TERM, timeout: crate::node::NEVER }));
    assert_eq!(node.await_exit(&adopted.id).outcome, Outcome::Signal(libc::SIGTERM));
}

pub fn a_dead_spawner_is_replaced(node: &mut Node) {
    let launches = ["a", "b"].map(|alloc| node.shell_launch(alloc, "exec sleep $TOKEN"));
    for launch in &launches {
        kill(parent(parent(node.start(launch).pid)));
    }
    node.await_sleepers(2);
    for launch in &launches {
        node.stop(&launch.id, None);
        assert_eq!(node.await_exit(&launch.id).outcome, Outcome::Signal(libc::SIGINT));
    }
}

pub fn a_start_requested_by_an_agent_that_has_died_is_dropped(node: &mut Node) {
    let mut agent = Agent::spawn(node);
    let first = agent.start("first");
    let spawner = parent(parent(first));
    freeze(spawner);
    let sockets = |agent: &Agent| -> Vec<_> {
        let fds = fs::read_dir(format!("/proc/{}/fd", agent.0.id())).unwrap();
        fds.filter_map(|fd| fd.ok()?.path().read_link().ok())
            .filter(|to| to.to_string_lossy().contains("socket"))
            .collect()
    };
    let idle = sockets(&agent).len();
    agent.request_start("late");
    let asleep = || status(agent.0.id(), "State").starts_with('S');
    wait_for("the request to be sent", || sockets(&agent).len() == idle + 1 && asleep());
    agent.end(rustix::process::Signal::KILL);

    node.open();
    send(spawner, rustix::process::Signal::CONT);
    kill(first);
    wait_for("the old spawner and its keepers to finish", || !is_alive(spawner));
    assert_eq!(node.state(&node.shell_launch("late", "").id), None);
}

pub fn a_keeper_killed_with_no_agent_is_cleaned_up(node: &mut Node) {
    let launch = node.shell_launch("a", &format!("{ESCAPING_SLEEPERS} exec sleep $TOKEN"));
    let keeper = parent(node.start(&launch).pid);
    let spawner = parent(keeper);
    node.await_sleepers(4);
    node.close();
    if node.mode.starts_with("cgroup") {
        kill(spawner);
    }
    kill(keeper);
    node.open();
    wait_for("the end", || node.state(&launch.id) == Some(AttemptState::Unknown));
    assert_eq!(node.sleepers(), [0; 0]);
    wait_for("the old spawner to go", || !is_alive(spawner));
}

pub fn strays_are_found_and_stopped(node: &mut Node) {
    let script = format!(r#"{ESCAPING_SLEEPERS} exec env -i "$(command -v sleep)" $TOKEN"#);
    let [deleted, damaged] = ["deleted", "damaged"].map(|alloc| node.shell_launch(alloc, &script));
    node.start(&deleted);
    node.start(&damaged);
    let marked = |mark: String| Command::new("sleep").arg(&node.token).env("ORCH_ATTEMPT", mark).spawn().unwrap();
    let mut without_keeper = marked(format!("{}/epoch.unkept.1.task", node.id()));
    let mut foreign = marked("another-node/epoch.unkept.1.task".into());
    node.await_sleepers(10);
    fs::remove_file(node.record_path(&deleted.id)).unwrap();
    fs::write(node.record_path(&damaged.id), "rubbish").unwrap();

    node.open();
    let strays = node.keepers().scan().unwrap();
    let sizes = strays.iter().map(|stray| match &stray.state {
        AttemptState::Stray { pids } => {
            (stray.id.alloc.as_str(), stray.label.as_ref().unwrap().epoch.as_str(), pids.len())
        }
        other => panic!("{other:?}"),
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [("damaged", "epoch", 4), ("deleted", "epoch", 4), ("unkept", "epoch", 1)]);
    assert_eq!(node.sleepers().len(), 10);
    for stray in &strays {
        node.stop(&stray.id, Some(Kill { signal: "NULL".parse().unwrap(), timeout: Duration::from_millis(20) }));
        assert_eq!(node.await_end(&stray.id), AttemptState::Unknown);
    }
    assert_eq!(node.sleepers(), [foreign.id()]);
    assert_eq!(without_keeper.wait().unwrap().signal(), Some(9));
    assert_untouched(&mut foreign);
}

/// Asserts that nothing has killed the process, by killing it with SIGPROF. If an earlier signal had killed it, its
/// exit status would show that one.
fn assert_untouched(process: &mut Child) {
    send(process.id(), rustix::process::Signal::PROF);
    assert_eq!(process.wait().unwrap().signal(), Some(libc::SIGPROF));
}

pub fn an_error_is_not_an_empty_scan(node: &mut Node) {
    let newer = node.record_path(&node.shell_launch("a", "").id);
    fs::write(&newer, r#"{"version":2}"#).unwrap();
    assert!(matches!(node.keepers().scan(), Err(Error::NewerRecord { version: 2, .. })));
    fs::remove_dir_all(node.dir.join("records")).unwrap();
    assert!(matches!(node.keepers().scan(), Err(Error::Failed(_))));
    node.open();
}

/// Unrelated processes that have reused the pids of a spawner, a keeper and a task must not be signalled.
pub fn processes_that_reuse_the_pids_are_not_signalled(node: &mut Node) {
    let launch = node.shell_launch("a", "exec sleep $TOKEN");
    let started = node.start(&launch);
    let (keeper, spawner) = (parent(started.pid), parent(parent(started.pid)));
    node.close();
    wait_for("the agent's threads to end", || status(std::process::id(), "Threads") == "1");
    kill(keeper);
    waitpid(Some(pid(spawner)), WaitOptions::empty()).unwrap();
    assert_eq!(pids().collect::<Vec<_>>(), [1]);
    // A process is identified by its pid and its start time, which is counted in ticks of 10 ms. So the decoys, which
    // reuse the pids, must start in a later tick. Outside a test, no pid is reused within one tick.
    let ticks = || fs::read_to_string("/proc/uptime").unwrap().split(' ').next().unwrap().replace('.', "");
    let then = ticks();
    wait_for("the clock to tick", || ticks() != then);

    let mut decoys = [spawner, keeper, started.pid].map(|wanted| {
        fs::write("/proc/sys/kernel/ns_last_pid", (wanted - 1).to_string()).unwrap();
        let decoy = Command::new("sleep").arg(&node.token).spawn().unwrap();
        assert_eq!((decoy.id(), proc(wanted, "stat").is_empty()), (wanted, false));
        decoy
    });
    node.open();
    assert_eq!(node.keepers().stop(&launch.id, None).unwrap().unwrap().state, AttemptState::Unknown);
    assert!(node.keepers().signal(&launch.id, Signal::KILL).is_err());
    assert_eq!(node.keepers().scan().unwrap().len(), 1);
    decoys.iter_mut().for_each(assert_untouched);
}
