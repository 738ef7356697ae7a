//! The keeper's side: the spawner, and the life of each keeper that it forks. All of it runs on one thread.

mod child;
mod command;
mod exec;
mod output;
mod relay;
mod resolver;
mod sandbox;
mod session;
mod spawner;
mod supervise;
mod system_dirs;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::sandbox::is_possible as can_sandbox;
pub use self::spawner::main;
use self::supervise::Task;
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::process::{self, ProcessId};
use crate::protocol::{Reply, Request};
use crate::record::{self, Claim, Claimed, Directory};
use crate::sys::SingleThreaded;
use crate::{Exit, Failure, Label, Outcome, name};

/// A record reserves space for its exit line when it is created. But on a copy-on-write file system, overwriting that
/// space needs new blocks, and fails on a full disk. So the write is retried, in case space is freed.
const EXIT_WRITE_TRIES: usize = 20;
const EXIT_WRITE_PAUSE: Duration = Duration::from_millis(100);

/// A keeper's whole life, from reading the agent's request to recording the exit.
fn run_keeper(single_thread: SingleThreaded, spawner: ProcessId, agent: UnixStream) {
    let request = match read_request(single_thread, &agent) {
        Ok(request) => request,
        Err(failure) => return reply(agent, &Reply::Refused(failure)),
    };
    if let Some(target) = request.exec {
        let result = exec::run(single_thread, &request, target, &agent);
        return reply(agent, &result);
    }
    let claimed = match claim(&request, spawner, &agent) {
        Ok(Some(claimed)) => claimed,
        Ok(None) => return reply(agent, &Reply::SeeRecord),
        Err(failure) => return reply(agent, &Reply::Refused(failure)),
    };
    let Request { node, plan, launch, .. } = request;
    let mark = name::mark(&node, &launch.epoch, &launch.id);
    single_thread.overwrite_variable(name::KEEPER_VARIABLE, &mark);
    let cgroup = plan.cgroup(&node, &launch);

    let finish = |exit: Exit| {
        // The agent may remove the record as soon as it reads the exit, and a process whose environment names an
        // attempt with no record counts as a stray. So the keeper first invalidates that name, its *mark*.
        single_thread.overwrite_variable(name::KEEPER_VARIABLE, &format!("{}{mark}", name::ENDED));
        record_exit(&claimed, &exit);
    };

    let synced = claimed.sync().or_could_not("sync the task's claim");
    match synced.and_then(|()| Task::start(single_thread, &launch, &mark, &cgroup)) {
        Ok(task) => {
            // If this write fails, the attempt reads as starting until it ends. That is no reason to kill the task.
            let _ = claimed.write_start(&task.started);
            reply(agent, &Reply::Running(task.started));
            finish(task.supervise(&cgroup));
        }
        Err(failure) => {
            let message = launch.redaction.mask.apply(&failure.message);
            finish(not_started(&cgroup, Failure { message, ..failure }));
            reply(agent, &Reply::SeeRecord);
        }
    }
    if let Some(container) = &launch.container {
        drop(claimed);
        relay::remove(&node, &launch.id, container);
    }
}

/// Turns the newly forked process into a keeper, and reads the agent's request.
fn read_request(single_thread: SingleThreaded, mut agent: &UnixStream) -> Result<Request, Failure> {
    // Standard input is the spawner's socket, which must close when the spawner dies.
    rustix::stdio::dup2_stdin(rustix::stdio::stdout()).or_could_not("let go of the spawner's socket")?;
    rustix::process::setsid().or_could_not("give the keeper a session")?;
    rustix::thread::set_name(name::KEEPER_PROCESS).or_could_not("name the keeper")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).or_could_not("become a subreaper")?;
    single_thread.reap_automatically(false);

    let mut bytes = Vec::new();
    agent.read_to_end(&mut bytes).or_could_not("read the agent's request")?;
    serde_json::from_slice(&bytes).or_could_not("understand the agent's request")
}

fn claim(request: &Request, spawner: ProcessId, agent: &UnixStream) -> Result<Option<Claimed>, Failure> {
    let claim = Claim {
        version: record::VERSION,
        id: request.launch.id.clone(),
        label: Label { node: request.node.clone(), epoch: request.launch.epoch.clone() },
        at: record::now(),
        boot: process::boot_id().or_could_not("read the boot id")?,
        keeper: ProcessId::of(std::process::id()).or_could_not("read the keeper's start time")?,
        spawner,
        tracking: request.plan.tracking,
        kill: request.launch.kill,
    };
    let claimed = Directory::new(request.records.clone()).claim(&claim, || is_waiting(agent));
    claimed.or_could_not(format_args!("write the task's claim in {}", request.records.display()))
}

/// Whether the agent still waits for the reply. If it has died or timed out, the attempt must not start behind its
/// back.
fn is_waiting(agent: &UnixStream) -> bool {
    let hung_up = poll(&mut [PollFd::new(agent, PollFlags::empty())], Some(&Timespec::default()));
    hung_up == Ok(0)
}

/// Errors are ignored: an agent that is gone needs no reply, and the next agent reads the record.
fn reply(mut agent: UnixStream, reply: &impl serde::Serialize) {
    let _ = serde_json::to_vec(reply).map(|bytes| agent.write_all(&bytes));
}

fn not_started(cgroup: &Cgroup, failure: Failure) -> Exit {
    let out_of_memory = supervise::end_tree(cgroup, |_, _| {}, std::thread::sleep);
    Exit {
        outcome: Outcome::NotStarted(failure),
        out_of_memory,
        stopped: false,
        started_at: None,
        ended_at: record::now(),
        lost_output_bytes: 0,
    }
}

fn record_exit(claimed: &Claimed, exit: &Exit) {
    for _ in 0..EXIT_WRITE_TRIES {
        if claimed.write_exit(exit).is_ok() {
            return;
        }
        std::thread::sleep(EXIT_WRITE_PAUSE);
    }
}
