//! An exec session: a [command inside an attempt](super::exec) that is interactive and has no timeout.
//!
//! The agent is handed the command's pipes or terminal, so none of the traffic passes through here.

use std::io::{self, IoSlice, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::Failure;
use crate::error::Context;
use crate::process::ProcessId;

/// A command's standard streams.
pub struct Streams {
    pub input: OwnedFd,
    pub output: [PipeWriter; 2],
    /// The agent's ends: the terminal's master, or the pipes for standard input, output and error.
    pub agent_ends: Vec<OwnedFd>,
}

impl Streams {
    pub fn open(terminal: bool) -> Result<Self, Failure> {
        if terminal {
            Self::terminal().or_could_not("open a terminal")
        } else {
            Self::pipes().or_could_not("make a pipe")
        }
    }

    fn pipes() -> io::Result<Self> {
        let (input, to_input) = io::pipe()?;
        let (from_output, output) = io::pipe()?;
        let (from_errors, errors) = io::pipe()?;
        let agent_ends = vec![to_input.into(), from_output.into(), from_errors.into()];
        Ok(Self { input: input.into(), output: [output, errors], agent_ends })
    }

    fn terminal() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let input = ioctl_tiocgptpeer(&master, flags)?;
        Ok(Self { output: [input.try_clone()?.into(), input.try_clone()?.into()], input, agent_ends: vec![master] })
    }
}

/// Passes `agent_ends` to the agent, and waits. Returns whether the child exited before the agent disconnected or the
/// task ended.
pub fn pass_streams_and_wait(
    child: Pid,
    agent_ends: Vec<OwnedFd>,
    agent: &UnixStream,
    main: ProcessId,
) -> Result<bool, Failure> {
    let exit = pidfd_open(child, PidfdFlags::empty()).or_could_not("watch the command")?;
    let task = main.pidfd().or_could_not("watch the task")?.ok_or_else(|| Failure::new("the task has ended"))?;
    pass_descriptors(agent_ends, agent).or_could_not("pass the command's streams on")?;
    let mut sources =
        [PollFd::new(&exit, PollFlags::IN), PollFd::new(&task, PollFlags::IN), PollFd::new(agent, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut sources, None)).or_could_not("wait for the command")?;
    Ok(!sources[0].revents().is_empty())
}

/// Descriptors must be sent with at least one byte. It is a space, which does not disturb the JSON reply that follows.
fn pass_descriptors(agent_ends: Vec<OwnedFd>, agent: &UnixStream) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let ends: Vec<_> = agent_ends.iter().map(AsFd::as_fd).collect();
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&ends));
    Ok(sendmsg(agent, &[IoSlice::new(b" ")], &mut ancillary, SendFlags::NOSIGNAL).map(drop)?)
}
