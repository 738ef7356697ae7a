//! Network namespaces for tests. A process inherits the namespace of the thread that starts it.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use orch_harness::{Process, until};
use orch_tests::cluster::Output;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::drivers::skip_test;

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

/// Keeps the calling thread in a network namespace that has only a loopback interface, until this value is dropped.
pub struct Isolation {
    original: File,
}

impl Isolation {
    pub fn enter() -> Option<Self> {
        let probe = Command::new("unshare").args(["--net", "sh", "-ec", "ip link; iptables-save"]).output();
        if !probe.is_ok_and(|output| output.status.success()) {
            skip_test("it needs root, iproute2 and iptables");
            return None;
        }
        let (namespace, _holder) = new_namespace();
        let original = File::open(OWN_NAMESPACE).expect("Linux has it");
        enter(&namespace);
        let name = format!("net:[{}]\n", namespace.metadata().expect("it is open").ino());
        assert_eq!(sh("readlink /proc/self/ns/net"), name, "the test's programs would change this machine's network");
        sh("ip link set lo up");
        Some(Self { original })
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        enter(&self.original);
    }
}

/// Creates a network namespace. Also returns a process in it, because `ip` can name a namespace by a pid.
pub fn new_namespace() -> (File, Process) {
    let holder = Process::spawn(Command::new("unshare").args(["--net", "sleep", "600"]));
    let path = format!("/proc/{}/ns/net", holder.id());
    until("a new namespace", || (fs::read_link(&path).ok()? != fs::read_link(OWN_NAMESPACE).ok()?).then_some(()));
    (File::open(&path).expect("its process lives"), holder)
}

pub fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).expect("the test is root");
}

pub fn sh(script: &str) -> String {
    Output::of(Command::new("sh").args(["-ec", script])).ok()
}
