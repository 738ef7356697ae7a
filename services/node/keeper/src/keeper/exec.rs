//! Runs one more command inside a running attempt, with the attempt's cgroup, user, namespaces and environment.
//!
//! The spawner, which is the process that forks all keepers, forks one that supervises the command as a keeper
//! supervises a task, but that writes no claim and no exit record. The command and every process that it started are
//! killed when it exits, when it times out, when the agent disconnects, or when the attempt ends.

use std::fs::File;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use rustix::thread::move_into_link_name_space;

use super::child::ChildSetup;
use super::session::{self, Streams};
use super::supervise::end_tree;
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::process::ProcessId;
use crate::protocol::{ExecMode, ExecTarget, Request};
use crate::sys::SingleThreaded;
use crate::{ExecResult, Failure, Outcome, name};

/// How much of the output is kept. The rest is read and dropped.
const MAX_OUTPUT_BYTES: usize = 4096;

/// The namespaces of an existing sandbox.
pub struct Namespaces {
    pid: File,
    ipc: File,
    mount: File,
}

impl Namespaces {
    /// Opens the namespaces by pid. If `main` is still alive afterwards, the pid was not reused, so they are its
    /// namespaces.
    fn of(main: ProcessId) -> Result<Self, Failure> {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", main.pid)).or_could_not("find the task's sandbox");
        let namespaces = Self { pid: open("pid")?, ipc: open("ipc")?, mount: open("mnt")? };
        let is_alive = main.is_alive().or_could_not("look at the task")?;
        if is_alive { Ok(namespaces) } else { Err(Failure::new("the task has ended")) }
    }

    /// Makes the caller's next child start in the sandbox's PID namespace.
    pub fn enter_pid_namespace(&self) -> Result<(), Failure> {
        move_into_link_name_space(self.pid.as_fd(), None).or_could_not("join the task's PID namespace")
    }

    /// Moves the caller into the sandbox's IPC and mount namespaces.
    pub fn enter_other_namespaces(&self) -> Result<(), Failure> {
        let enter = |namespace: &File| move_into_link_name_space(namespace.as_fd(), None);
        enter(&self.ipc).and_then(|()| enter(&self.mount)).or_could_not("join the task's sandbox")
    }
}

pub fn run(single_thread: SingleThreaded, request: &Request, target: ExecTarget, agent: &UnixStream) -> ExecResult {
    let mut output = Vec::new();
    let mut child = None;
    let exited = start_and_wait(single_thread, request, target, agent, &mut child, &mut output);
    if let Some(child) = child {
        // The child is not reaped yet, so its process group id cannot have been reused. In a sandbox, a descendant
        // whose parent has exited is reparented to the sandbox's init and not to this process, so only the process
        // group leads to it.
        let _ = kill_process_group(child, Signal::KILL);
    }
    let mut status = None;
    let note_status = |pid, ended| status = status.or((Some(pid) == child).then_some(ended));
    // No cgroup is passed, so that only this process's descendants are killed, and not the task.
    end_tree(&Cgroup::default(), note_status, std::thread::sleep);
    let outcome = match (exited, status) {
        (Err(failure), _) => Some(Outcome::NotStarted(failure)),
        (Ok(true), Some(status)) => {
            status.exit_status().map(Outcome::Code).or(status.terminating_signal().map(Outcome::Signal))
        }
        (Ok(_), _) => None,
    };
    ExecResult { outcome, output }
}

/// Returns whether the command has exited by itself. `child` is set once it has started, even if the wait then fails.
fn start_and_wait(
    single_thread: SingleThreaded,
    request: &Request,
    target: ExecTarget,
    agent: &UnixStream,
    child: &mut Option<Pid>,
    output: &mut Vec<u8>,
) -> Result<bool, Failure> {
    let Request { node, plan, launch, .. } = request;
    let namespaces = launch.sandbox.as_ref().map(|_| Namespaces::of(target.main)).transpose()?;
    let setup = ChildSetup::new(launch, &name::mark(node, &launch.epoch, &launch.id))?.in_namespaces(namespaces);
    let start =
        |stdin, output| setup.with_stdin(stdin).spawn(single_thread, &plan.cgroup_to_join(node, launch), Some(output));
    match target.mode {
        ExecMode::Timed(timeout) => {
            let (pipe, stdout) = std::io::pipe().or_could_not("make a pipe")?;
            let stderr = stdout.try_clone().or_could_not("make a pipe")?;
            let child = *child.insert(start(None, [stdout, stderr])?);
            collect_output(child, pipe, agent, timeout, output)
        }
        ExecMode::Session { terminal } => {
            let Streams { input, output, agent_ends } = Streams::open(terminal)?;
            let child = *child.insert(start(Some(input), output)?);
            session::pass_streams_and_wait(child, agent_ends, agent, target.main)
        }
    }
}

/// Collects the child's output until it exits, times out or the agent disconnects. Returns whether it exited.
fn collect_output(
    child: Pid,
    pipe: PipeReader,
    agent: &UnixStream,
    timeout: Duration,
    output: &mut Vec<u8>,
) -> Result<bool, Failure> {
    let exit = pidfd_open(child, PidfdFlags::empty()).or_could_not("watch the command")?;
    let mut pipe = Some(pipe);
    let mut buffer = vec![0; 64 * 1024];
    let began = Instant::now();
    while let Some(left) = timeout.checked_sub(began.elapsed()) {
        let mut sources = vec![PollFd::new(&exit, PollFlags::IN), PollFd::new(agent, PollFlags::empty())];
        sources.extend(pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let _ = poll(&mut sources, Timespec::try_from(left).ok().as_ref());
        let [exited, hung_up, readable] =
            [0, 1, 2].map(|index| sources.get(index).is_some_and(|source| !source.revents().is_empty()));
        if let Some(open) = pipe.as_mut().filter(|_| readable) {
            match open.read(&mut buffer) {
                Ok(0) | Err(_) => pipe = None,
                Ok(length) => output.extend(&buffer[..length.min(MAX_OUTPUT_BYTES - output.len())]),
            }
        }
        if exited || hung_up {
            return Ok(exited);
        }
    }
    Ok(false)
}
