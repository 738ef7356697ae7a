//! A child process that cannot outlive its test.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::{io, mem, thread};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::until;

const OWN_NETWORK: &str = "/proc/thread-self/ns/net";

/// Killed when it is dropped, and by the kernel when the test process dies. Its own children are not.
#[derive(Debug)]
pub struct Process(Child);

/// The file is the network namespace of the thread that asks.
type Order = (Command, File, mpsc::Sender<(Command, io::Result<Child>)>);

/// The kernel sends the death signal when the *thread* that forked ends, so all forking is done by one that never does.
static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (sender, orders) = mpsc::channel::<Order>();
    thread::spawn(move || {
        for (mut command, network, reply) in orders {
            let child = join(&network).and_then(|()| command.spawn());
            let _ = reply.send((command, child));
        }
    });
    sender
});

/// It takes privileges only if a test has moved to another namespace.
fn join(network: &File) -> io::Result<()> {
    if network.metadata()?.ino() != fs::metadata(OWN_NETWORK)?.ino() {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    Ok(())
}

impl Process {
    /// The child is in the calling thread's network namespace.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        die_with_parent(command);
        let (reply, replies) = mpsc::channel();
        let network = File::open(OWN_NETWORK).expect("a spare descriptor");
        SPAWNER.send((mem::replace(command, Command::new("")), network, reply)).expect("the spawner never ends");
        let (lent, child) = replies.recv().expect("the spawner always replies");
        *command = lent;
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// For its pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("the process is this one's child")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        until("a process to exit", || self.exit_status())
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// Sends SIGTERM, and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Returns once the process has stopped.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", self.id());
        let stopped = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('T'));
        until("a process to stop", || {
            (self.exit_status().is_some() || std::fs::read_to_string(&stat).is_ok_and(stopped)).then_some(())
        });
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Does nothing once the process has been reaped, since its id may be another's by then.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.0), signal).expect("an unreaped child can be signalled");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[expect(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the signal was armed.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: between fork and exec, `arm` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}
