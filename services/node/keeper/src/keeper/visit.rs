//! A visit: one more command inside a running attempt, with its cgroup, user, namespaces and variables.
//!
//! A fork of the spawner looks after it as a keeper would, but claims nothing. The command is ended, with all that it
//! started, when it exits, when its time is up, when the agent hangs up, or with the attempt.

use std::fs::File;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use rustix::thread::move_into_link_name_space;

use super::exec::Recipe;
use super::session::{self, Streams};
use super::supervise::end_tree;
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::process::ProcessId;
use crate::sys::Alone;
use crate::wire::{Manner, Request, Visit};
use crate::{Failure, Outcome, Visited, name};

/// What is kept of the output. The rest is read and dropped.
const MAX_OUTPUT_BYTES: usize = 4096;

/// The namespaces of a sandbox that is there already.
pub struct Namespaces {
    pid: File,
    ipc: File,
    mount: File,
}

impl Namespaces {
    /// A process that still lives after they were opened is the one that they were opened of.
    fn of(main: ProcessId) -> Result<Self, Failure> {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", main.pid)).or_could_not("find the task's sandbox");
        let namespaces = Self { pid: open("pid")?, ipc: open("ipc")?, mount: open("mnt")? };
        let is_alive = main.is_alive().or_could_not("look at the task")?;
        if is_alive { Ok(namespaces) } else { Err(Failure::new("the task has ended")) }
    }

    /// Has the caller's next child born there.
    pub fn enter_pids(&self) -> Result<(), Failure> {
        move_into_link_name_space(self.pid.as_fd(), None).or_could_not("join the task's PID namespace")
    }

    pub fn enter_rest(&self) -> Result<(), Failure> {
        let enter = |namespace: &File| move_into_link_name_space(namespace.as_fd(), None);
        enter(&self.ipc).and_then(|()| enter(&self.mount)).or_could_not("join the task's sandbox")
    }
}

pub fn pay(alone: Alone, request: &Request, visit: Visit, agent: &UnixStream) -> Visited {
    let (mut output, mut status) = (Vec::new(), None);
    let watched = run(alone, request, visit, agent, &mut output).and_then(|(child, exited)| {
        // It is not reaped yet, so the group is still its own. In a sandbox, this is the only hold on its orphans.
        let _ = kill_process_group(child, Signal::KILL);
        Ok((child, exited?))
    });
    let child = watched.as_ref().ok().map(|&(child, _)| child);
    let note = |pid, ended| status = status.or((Some(pid) == child).then_some(ended));
    end_tree(&Cgroup::default(), note, std::thread::sleep);
    let outcome = match (watched, status) {
        (Err(failure), _) => Some(Outcome::NotStarted(failure)),
        (Ok((_, true)), Some(it)) => {
            it.exit_status().map(Outcome::Code).or(it.terminating_signal().map(Outcome::Signal))
        }
        (Ok(_), _) => None,
    };
    Visited { outcome, output }
}

/// Starts the command and waits. Returns the child, and whether it has exited.
fn run(
    alone: Alone,
    request: &Request,
    visit: Visit,
    agent: &UnixStream,
    output: &mut Vec<u8>,
) -> Result<(Pid, Result<bool, Failure>), Failure> {
    let Request { node, plan, launch, .. } = request;
    let namespaces = launch.sandbox.as_ref().map(|_| Namespaces::of(visit.main)).transpose()?;
    let recipe = Recipe::new(launch, &name::mark(node, &launch.epoch, &launch.id))?.within(namespaces);
    let start = |input, output| recipe.reading(input).spawn(alone, &plan.cgroup_to_visit(node, launch), Some(output));
    match visit.manner {
        Manner::Timed(timeout) => {
            let (pipe, stdout) = std::io::pipe().or_could_not("make a pipe")?;
            let stderr = stdout.try_clone().or_could_not("make a pipe")?;
            start(None, [stdout, stderr]).map(|child| (child, watch(child, pipe, agent, timeout, output)))
        }
        Manner::Session { terminal } => {
            let Streams { input, output, far } = Streams::open(terminal)?;
            start(Some(input), output).map(|child| (child, session::attend(child, far, agent, visit.main)))
        }
    }
}

/// Returns whether the child exited in time.
fn watch(
    child: Pid,
    pipe: PipeReader,
    agent: &UnixStream,
    timeout: Duration,
    output: &mut Vec<u8>,
) -> Result<bool, Failure> {
    let exit = pidfd_open(child, PidfdFlags::empty()).or_could_not("watch the command")?;
    let (mut pipe, mut buffer, began) = (Some(pipe), vec![0; 64 * 1024], Instant::now());
    while let Some(left) = timeout.checked_sub(began.elapsed()) {
        let mut sources = vec![PollFd::new(&exit, PollFlags::IN), PollFd::new(agent, PollFlags::empty())];
        sources.extend(pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let _ = poll(&mut sources, Timespec::try_from(left).ok().as_ref());
        let [exited, hung_up, readable] =
            [0, 1, 2].map(|at| sources.get(at).is_some_and(|it| !it.revents().is_empty()));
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
