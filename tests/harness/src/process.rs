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

/// A child process that is killed when this value is dropped, or by the kernel when the test process dies. The child's
/// own children are not killed.
#[derive(Debug)]
pub struct Process(Child);

/// A command, the network namespace to start it in, and the channel that returns the command with its child.
type SpawnRequest = (Command, File, mpsc::Sender<(Command, io::Result<Child>)>);

/// The thread that forks every child. The kernel sends the parent-death signal when the *thread* that forked exits, so
/// forking is done by a thread that never exits.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || {
        for (mut command, network, reply) in requests {
            let child = enter_namespace(&network).and_then(|()| command.spawn());
            let _ = reply.send((command, child));
        }
    });
    sender
});

/// Moves this thread into the network namespace. That needs privileges only if the namespace is a different one.
fn enter_namespace(network: &File) -> io::Result<()> {
    if network.metadata()?.ino() != fs::metadata(OWN_NETWORK)?.ino() {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    Ok(())
}

impl Process {
    /// Starts the command in the calling thread's network namespace.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        die_with_parent(command);
        let (reply, replies) = mpsc::channel();
        let network = File::open(OWN_NETWORK).expect("a spare descriptor");
        SPAWNER.send((mem::replace(command, Command::new("")), network, reply)).expect("the spawner never ends");
        let (returned, child) = replies.recv().expect("the spawner always replies");
        *command = returned;
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Gives access to the child's pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    /// Returns `None` while the process is running.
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

    /// Sends SIGSTOP, and returns once the process has stopped.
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

    /// Sends a signal, unless the process has been reaped, because its pid may then belong to another process.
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

/// Makes the kernel send SIGKILL to the child when the thread that forked it exits.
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
