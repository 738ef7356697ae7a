//! Watching over a started task until its last process is gone.
//!
//! The keeper is a subreaper, so every process of the task (its *tree*) stays a descendant of the keeper, and none is
//! left once the keeper has no child. A child's pid cannot pass to another process before the keeper has reaped it,
//! which is what makes signalling by pid sound here and nowhere else.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, getpgid, getpgrp, kill_process, kill_process_group};

use super::child::ChildSetup;
use super::output::Output;
use super::relay::RelayReports;
use super::resolver::ResolverGuard;
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::process::{self, ProcessId};
use crate::protocol::{COMMAND_SIGNAL, KeeperCommand};
use crate::sys::{SignalQueue, SingleThreaded};
use crate::{Exit, Failure, Kill, Launch, Outcome, Signal, Started, record};

/// The backoff between rounds of killing. It grows because a process can be stuck in the kernel for long.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Task {
    pub started: Started,
    main: Pid,
    kill: Kill,
    signals: SignalQueue,
    output: Output,
    /// If the task is a container, the pipe on which its relay (the child that stands in for it) reports the exit.
    reports: Option<RelayReports>,
    resolver: Option<ResolverGuard>,
    /// When the tree is killed; set once the task has been told to stop.
    kill_at: Option<Instant>,
}

impl Task {
    pub fn start(single_thread: SingleThreaded, launch: &Launch, mark: &str, cgroup: &Cgroup) -> Result<Self, Failure> {
        let signals = SignalQueue::new(&[libc::SIGCHLD, libc::SIGTERM, COMMAND_SIGNAL]).or_could_not("take signals")?;
        let (output, pipes) = launch.logs.as_ref().map(Output::open).transpose()?.unzip();
        cgroup.create(launch.memory_limit_bytes, launch.cpu_shares)?;
        // The time is taken before the fork, since the task may run before the keeper is scheduled again.
        let at = record::now();
        let (main, reports) = match &launch.container {
            Some(container) => {
                let (relay, reports) = RelayReports::spawn(single_thread, &launch.id, container, cgroup, pipes)?;
                (relay, Some(reports))
            }
            None => (ChildSetup::new(launch, mark)?.spawn(single_thread, cgroup, pipes)?, None),
        };
        let ProcessId { pid, start_ticks } =
            ProcessId::of(main.as_raw_pid().unsigned_abs()).or_could_not("read the task's start time")?;
        let started = Started { pid, start_ticks, at };
        // The guard fails if the task has ended already, because its mount namespace is then gone. That error is
        // ignored.
        let resolver = launch.resolver.as_ref().filter(|_| launch.sandbox.is_none());
        let resolver = resolver.and_then(|file| ResolverGuard::new(single_thread, file, main).ok());
        Ok(Self {
            started,
            main,
            kill: launch.kill,
            signals,
            output: output.unwrap_or_default(),
            reports,
            resolver,
            kill_at: None,
        })
    }

    pub fn supervise(mut self, cgroup: &Cgroup) -> Exit {
        let main = self.main;
        let mut status = None;
        while status.is_none() && self.kill_at.is_none_or(|at| Instant::now() < at) {
            self.wait(self.kill_at.map(|at| at.saturating_duration_since(Instant::now())));
            while let Some(command) = self.next_command() {
                self.execute(command);
            }
            reap(|pid, ended| status = status.or((pid == main).then_some(ended)));
        }
        let oom_kill = end_tree(
            cgroup,
            |pid, ended| status = status.or((pid == main).then_some(ended)),
            |pause| {
                self.wait(Some(pause));
                while self.next_command().is_some() {}
            },
        );
        self.output.drain();

        let outcome = match status.and_then(WaitStatus::exit_status) {
            Some(code) => Outcome::Code(code),
            None => Outcome::Signal(status.and_then(WaitStatus::terminating_signal).unwrap_or(libc::SIGKILL)),
        };
        let (outcome, oom_kill) = match self.reports.and_then(RelayReports::container_exit) {
            Some(container) => (container.outcome, container.out_of_memory),
            None => (outcome, oom_kill),
        };
        Exit {
            out_of_memory: oom_kill && outcome != Outcome::Code(0),
            outcome,
            stopped: self.kill_at.is_some(),
            started_at: Some(self.started.at),
            ended_at: record::now(),
            lost_output_bytes: self.output.lost_bytes,
        }
    }

    /// Sleeps until a signal or output arrives, and passes the output on.
    fn wait(&mut self, timeout: Option<Duration>) {
        let pipes = self.output.pipes().map(|pipe| PollFd::new(pipe, PollFlags::IN));
        let mounts = self.resolver.iter().map(ResolverGuard::poll_fd);
        let mut sources: Vec<_> = mounts.chain(pipes).chain([PollFd::new(&self.signals.0, PollFlags::IN)]).collect();
        let timeout = timeout.into_iter().chain(self.resolver.as_ref().and_then(ResolverGuard::retry_timeout)).min();
        // A failed poll is treated as a spurious wake-up.
        let _ = poll(&mut sources, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
        let mounts_changed = !sources[0].revents().is_empty();
        if let Some(resolver) = &mut self.resolver {
            resolver.restore(mounts_changed);
        }
        self.output.pump();
    }

    fn next_command(&self) -> Option<KeeperCommand> {
        std::iter::from_fn(|| self.signals.take()).find_map(|(signal, value)| match signal {
            libc::SIGTERM => Some(KeeperCommand::Stop(self.kill)),
            COMMAND_SIGNAL => KeeperCommand::decode(value),
            _ => None,
        })
    }

    /// Call it only while the main process has not been reaped, since it signals by pid.
    fn execute(&mut self, command: KeeperCommand) {
        match command {
            KeeperCommand::Forward(signal) => self.signal_main(signal),
            KeeperCommand::Stop(kill) => {
                if self.kill_at.is_none() {
                    self.signal_main(kill.signal);
                }
                let requested = Instant::now() + kill.bounded_timeout();
                self.kill_at = Some(self.kill_at.map_or(requested, |earlier| earlier.min(requested)));
            }
        }
    }

    fn signal_main(&self, signal: Signal) {
        if let Some(signal) = signal.deliverable() {
            let _ = kill_process(self.main, signal);
        }
    }
}

/// Reaps the children that have ended. Returns whether any child is left.
fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid, status),
            Err(Errno::CHILD) => return false,
            Ok(None) | Err(_) => return true,
        }
    }
}

/// Kills what is left of the tree, for as long as that takes, and removes its cgroup. Returns whether the OOM killer
/// had killed any of its processes.
///
/// `ended` is called for each child that is reaped, and `wait` sleeps between rounds.
pub fn end_tree(cgroup: &Cgroup, mut ended: impl FnMut(Pid, WaitStatus), mut wait: impl FnMut(Duration)) -> bool {
    let mut oom_kill = false;
    let mut pause = FIRST_PAUSE;
    loop {
        if !reap(&mut ended) {
            oom_kill |= cgroup.saw_oom_kill();
            // An empty cgroup that cannot be removed yet is left to the agent.
            if cgroup.remove().is_ok() || cgroup.is_empty().unwrap_or(false) {
                return oom_kill;
            }
        }
        // Whatever fails here is tried again in the next round.
        kill_children();
        let _ = cgroup.kill();
        wait(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Kills the keeper's children. Their own children are then reparented to the keeper, for the next round.
///
/// Each child's process group is killed too, which stops a fork bomb, because the kernel signals a whole group
/// atomically. The task has its own session, so such a group holds no foreign process.
fn kill_children() {
    let children = process::children().unwrap_or_default();
    for child in children.into_iter().filter_map(|pid| Pid::from_raw(pid.try_into().ok()?)) {
        let _ = kill_process(child, rustix::process::Signal::KILL);
        if let Some(group) = getpgid(Some(child)).ok().filter(|&group| group != getpgrp() && !group.is_init()) {
            let _ = kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}
