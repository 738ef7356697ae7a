//! The spawner: a small process that forks a keeper for each socket that the agent hands it.
//!
//! Each keeper reads its request from that socket after the fork. So the spawner's memory stays small and unchanged,
//! keepers share nearly all of it, and no keeper inherits another task's secrets.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketType, recvmsg};
use rustix::process::WaitOptions;
use rustix::stdio::stdin;

use crate::process::ProcessId;
use crate::protocol::Reply;
use crate::sys::{self, Forked, SingleThreaded};
use crate::{Failure, name};

/// Runs the spawner. Call it first thing in `main`, before any thread is started or any file is opened.
pub fn main() -> ! {
    let (single_thread, spawner) = detach().unwrap_or_else(|error| {
        eprintln!("the task spawner cannot run: {error}");
        std::process::exit(2)
    });
    loop {
        match receive() {
            Ok(Some(agent)) => fork_keeper(single_thread, spawner, agent),
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    // The agent is gone. The spawner stays for as long as it has children: when a keeper is killed, its processes are
    // reparented to the spawner, which is how the next agent finds them.
    let _ = rustix::stdio::dup2_stdin(rustix::stdio::stdout());
    while !matches!(rustix::process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    sys::exit_now(0)
}

/// Drops everything that was inherited from the agent, except its socket and its environment.
fn detach() -> io::Result<(SingleThreaded, ProcessId)> {
    if rustix::net::sockopt::socket_type(stdin()) != Ok(SocketType::SEQPACKET) {
        return Err(io::Error::other("only the node agent can start it"));
    }
    let single_thread = SingleThreaded::check_and_close_descriptors()?;
    rustix::process::setsid()?;
    single_thread.block_all_signals();
    single_thread.reset_signal_actions();
    single_thread.reap_automatically(true);
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(name::SPAWNER_PROCESS)?;
    std::env::set_current_dir("/")?;
    let spawner = ProcessId::of(std::process::id())?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok((single_thread, spawner))
}

/// The socket of the next request; `None` if there was no descriptor free to receive it.
fn receive() -> Result<Option<UnixStream>, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    if recvmsg(stdin(), &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(Errno::PIPE);
    }
    Ok(ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next().map(UnixStream::from),
        _ => None,
    }))
}

fn fork_keeper(single_thread: SingleThreaded, spawner: ProcessId, agent: UnixStream) {
    match single_thread.fork() {
        Ok(Forked::Parent { .. }) => {}
        Ok(Forked::Child) => {
            super::run_keeper(single_thread, spawner, agent);
            sys::exit_now(0)
        }
        Err(error) => super::reply(agent, &Reply::Refused(Failure::io("fork a keeper", &error))),
    }
}
