//! Stopping tasks. Each case checks the process table at the moment when the end is reported.

use std::time::Duration;

use orch_keeper::{AttemptState, Error, Kill, Outcome, Signal};
use rustix::process::{PidfdFlags, pidfd_open, pidfd_send_signal};

use crate::node::{
    ESCAPING_SLEEPERS, KILL_AT_ONCE, NEVER, Node, freeze, is_alive, kill, parent, pid, pids, proc, send, wait_for,
};

pub fn the_tree_ends_with_its_main_process(node: &mut Node) {
    let launch = node.shell_launch("a", &format!("{ESCAPING_SLEEPERS} exec sleep $TOKEN"));
    let main = node.start(&launch).pid;
    node.await_sleepers(4);
    send(main, rustix::process::Signal::USR1);
    let exit = node.await_exit(&launch.id);
    assert_eq!(node.sleepers(), [0; 0]);
    assert_eq!((exit.outcome, exit.stopped), (Outcome::Signal(libc::SIGUSR1), false));
}

pub fn a_tree_that_ignores_the_stop_signal_is_killed_after_the_timeout(node: &mut Node) {
    let mut launch = node.shell_launch("a", &format!("{ESCAPING_SLEEPERS} trap '' INT; exec sleep $TOKEN"));
    launch.kill.timeout = Duration::from_millis(100);
    node.start(&launch);
    node.await_sleepers(4);
    node.stop(&launch.id, None);
    node.stop(&launch.id, Some(Kill { signal: Signal::TERM, timeout: NEVER }));
    let exit = node.await_exit(&launch.id);
    assert_eq!(node.sleepers(), [0; 0]);
    assert_eq!((exit.outcome, exit.stopped), (Outcome::Signal(9), true));
}

pub fn a_fork_storm_is_ended(node: &mut Node) {
    // Each process starts a sleeper and its own successor, in new sessions, and exits. There are three such chains, of
    // 100 hops each.
    let hop = r#"setsid sleep $TOKEN & [ $1 -gt 0 ] && setsid sh -c "$HOP" hop $(($1 - 1)) &"#;
    let mut launch = node.shell_launch("a", r#"for n in 1 2 3; do sh -c "$HOP" hop 100; done; exec sleep $TOKEN"#);
    launch.env.insert("HOP".into(), hop.into());
    node.start(&launch);
    wait_for("the storm", || node.sleepers().len() > 10);
    node.stop(&launch.id, Some(KILL_AT_ONCE));
    node.await_exit(&launch.id);
    let token = format!("TOKEN={}", node.token);
    assert!(pids().all(|pid| !proc(pid, "environ").contains(&token)));
}

pub fn signals_reach_the_task_once(node: &mut Node) {
    let script = "for s in HUP INT TERM; do trap \"echo $s\" $s; done; sleep $TOKEN & while :; do wait; done";
    let launch = node.shell_launch("a", script);
    node.start(&launch);
    node.await_sleepers(1);
    let newer = Kill { signal: Signal::TERM, timeout: NEVER };
    node.stop(&launch.id, Some(newer));
    wait_for("the newer signal", || node.read("a.stdout.0") == "TERM\n");
    node.stop(&launch.id, Some(newer));
    node.stop(&launch.id, None);
    node.keepers().signal(&launch.id, "SIGHUP".parse().unwrap()).unwrap();
    wait_for("the other signal", || node.read("a.stdout.0").contains("HUP"));

    node.stop(&launch.id, Some(Kill { timeout: Duration::ZERO, ..newer }));
    let end = node.await_end(&launch.id);
    assert_eq!(node.read("a.stdout.0"), "TERM\nHUP\n");
    assert_eq!(node.keepers().stop(&launch.id, None).unwrap().unwrap().state, end);
    assert!(matches!(node.keepers().signal(&launch.id, Signal::INT), Err(Error::NotRunning(_))));
    assert_eq!(node.keepers().stop(&node.shell_launch("never", "").id, None).unwrap(), None);
}

pub fn a_frozen_keeper_does_not_hold_up_a_stop(node: &mut Node) {
    let before = node.shell_launch("before", "exec sleep $TOKEN");
    let keeper = parent(node.start(&before).pid);
    node.await_sleepers(1);
    freeze(keeper);
    node.stop(&before.id, None);
    assert_eq!(node.await_exit(&before.id).outcome, Outcome::Signal(libc::SIGINT));

    let during = node.shell_launch("during", &format!("{ESCAPING_SLEEPERS} trap '' INT; exec sleep $TOKEN"));
    let keeper = parent(node.start(&during).pid);
    let keeper = pidfd_open(pid(keeper), PidfdFlags::empty()).unwrap();
    node.await_sleepers(4);
    node.stop(&during.id, Some(Kill { signal: Signal::INT, timeout: Duration::from_millis(500) }));
    // On a slow machine the keeper can have finished by now, which proves less but is no failure.
    let _ = pidfd_send_signal(&keeper, rustix::process::Signal::STOP);
    assert_eq!(node.await_exit(&during.id).outcome, Outcome::Signal(9));
    let _ = pidfd_send_signal(&keeper, rustix::process::Signal::CONT);
    assert_eq!(node.sleepers(), [0; 0]);
}

pub fn a_killed_keeper_takes_its_tree_along(node: &mut Node) {
    let neighbour = node.shell_launch("neighbour", "exec sleep $TOKEN");
    let neighbour_pid = node.start(&neighbour).pid;
    let launch = node.shell_launch("a", &format!("{ESCAPING_SLEEPERS} exec sleep $TOKEN"));
    let keeper = parent(node.start(&launch).pid);
    node.await_sleepers(5);
    kill(keeper);
    assert_eq!(node.await_end(&launch.id), AttemptState::Unknown);
    assert_eq!(node.sleepers(), [neighbour_pid]);
    assert_eq!(node.keepers().start(&launch).unwrap().state, AttemptState::Unknown);

    assert!(is_alive(neighbour_pid));
    send(parent(neighbour_pid), rustix::process::Signal::TERM);
    let exit = node.await_exit(&neighbour.id);
    assert_eq!((exit.outcome, exit.stopped), (Outcome::Signal(libc::SIGINT), true));
}
