//! Nodes that run out of file descriptors, disk space or processes.

use std::fs::{self, File};

use orch_keeper::{AttemptState, Error, Failure, Limit, Outcome};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::node::{ESCAPING_SLEEPERS, KILL_AT_ONCE, Node, kill, parent, pid, send};

fn limit_of<T: std::fmt::Debug>(result: Result<T, Error>) -> Option<Limit> {
    match result {
        Err(Error::Failed(Failure { limit, .. })) => limit,
        other => panic!("{other:?}"),
    }
}

pub fn stopping_needs_no_descriptor(node: &mut Node) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(32), ..getrlimit(Resource::Nofile) }).unwrap();
    node.open();
    let launches: Vec<_> = (0..40).map(|n| node.shell_launch(&format!("a{n}"), "exec sleep $TOKEN")).collect();
    for launch in &launches {
        node.start(launch);
    }
    let killed = node.shell_launch("killed", &format!("{ESCAPING_SLEEPERS} exec sleep $TOKEN"));
    let keeper = parent(node.start(&killed).pid);
    node.await_sleepers(44);

    let all_descriptors: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    assert_eq!(limit_of(node.keepers().start(&node.shell_launch("more", ""))), Some(Limit::OpenFiles));
    assert_eq!(node.keepers().scan().unwrap().len(), 41);
    for launch in &launches {
        node.stop(&launch.id, Some(KILL_AT_ONCE));
        assert!(node.await_exit(&launch.id).stopped);
        node.keepers().forget(&launch.id.alloc).unwrap();
        assert_eq!(node.state(&launch.id), None);
    }
    send(keeper, rustix::process::Signal::KILL);
    assert_eq!(node.await_end(&killed.id), AttemptState::Unknown);
    drop(all_descriptors);
}

pub fn a_full_disk_harms_no_task(node: &mut Node) {
    mount("tmpfs", &node.dir, "tmpfs", MountFlags::empty(), c"size=256k").unwrap();
    node.open();
    let launch = node.shell_launch("a", "head -c 1000000 /dev/zero && exec sleep $TOKEN");
    node.start(&launch);
    node.await_sleepers(1);
    assert_eq!(limit_of(node.keepers().start(&node.shell_launch("more", ""))), Some(Limit::Disk));
    node.stop(&launch.id, None);
    let exit = node.await_exit(&launch.id);
    assert_eq!(exit.outcome, Outcome::Signal(libc::SIGINT));
    assert_eq!(exit.lost_output_bytes + node.read("a.stdout.0").len() as u64, 1_000_000);

    fs::remove_file(node.dir.join("a.stdout.0")).unwrap();
    assert_eq!(node.run(&node.shell_launch("more", "")).outcome, Outcome::Code(0));
    unmount(&node.dir, UnmountFlags::DETACH).unwrap();
}

pub fn the_process_limit_is_named(node: &mut Node) {
    let first = node.shell_launch("first", "exec sleep $TOKEN");
    let task = node.start(&first).pid;
    let spawner = parent(parent(task));
    prlimit(Some(pid(spawner)), Resource::Nproc, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    assert_eq!(limit_of(node.keepers().start(&node.shell_launch("more", ""))), Some(Limit::Processes));
    kill(task);
    node.await_exit(&first.id);
}
