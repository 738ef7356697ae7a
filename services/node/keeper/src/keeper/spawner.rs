//! The spawner: a small process that forks a keeper for each socket that the agent hands it.
//!
//! It never reads a request, so keepers share nearly all of their pages with it, and none holds another task's secrets.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketType, recvmsg};
use rustix::process::WaitOptions;
use rustix::stdio::stdin;

use crate::process::ProcessId;
use crate::sys::{self, Alone, Forked};
use crate::wire::Reply;
use crate::{Failure, name};

/// Runs the spawner. Call it first thing in `main`, before any thread is started or any file is opened.
pub fn main() -> ! {
    let (alone, me) = detach().unwrap_or_else(|error| {
        eprintln!("the task spawner cannot run: {error}");
        std::process::exit(2)
    });
    loop {
        match receive() {
            Ok(Some(agent)) => fork_keeper(alone, me, agent),
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    // The agent is gone. The spawner stays while it has children: the processes of a keeper that is killed fall to
    // it, which is how the next agent knows them.
    let _ = rustix::stdio::dup2_stdin(rustix::stdio::stdout());
    while !matches!(rustix::process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    sys::exit_now(0)
}

/// Lets go of everything that came from the agent but its socket and its environment.
fn detach() -> io::Result<(Alone, ProcessId)> {
    if rustix::net::sockopt::socket_type(stdin()) != Ok(SocketType::SEQPACKET) {
        return Err(io::Error::other("only the node agent can start it"));
    }
    let alone = Alone::begin()?;
    rustix::process::setsid()?;
    alone.block_signals(true);
    alone.reset_signal_actions();
    alone.reap_automatically(true);
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(name::SPAWNER_PROCESS)?;
    std::env::set_current_dir("/")?;
    let me = ProcessId::of(std::process::id())?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok((alone, me))
}

/// The socket of the next request; `None` if there was no descriptor free to receive it.
fn receive() -> Result<Option<UnixStream>, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut passed = RecvAncillaryBuffer::new(&mut space);
    if recvmsg(stdin(), &mut [IoSliceMut::new(&mut [0])], &mut passed, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(Errno::PIPE);
    }
    Ok(passed.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next().map(UnixStream::from),
        _ => None,
    }))
}

fn fork_keeper(alone: Alone, me: ProcessId, agent: UnixStream) {
    match alone.fork() {
        Ok(Forked::Parent { .. }) => {}
        Ok(Forked::Child) => {
            super::keep(alone, me, agent);
            sys::exit_now(0)
        }
        Err(error) => super::reply(agent, &Reply::Refused(Failure::io("fork a keeper", &error))),
    }
}
