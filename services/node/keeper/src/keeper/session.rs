//! A session: a [visit](super::visit) with a person at the other end, and no time limit.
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
    /// Their other ends: the terminal's, or those of input, output and errors.
    pub far: Vec<OwnedFd>,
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
        let ((input, to_input), (from_output, output), (from_errors, errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let far = vec![to_input.into(), from_output.into(), from_errors.into()];
        Ok(Self { input: input.into(), output: [output, errors], far })
    }

    fn terminal() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let far = openpt(flags)?;
        unlockpt(&far)?;
        let input = ioctl_tiocgptpeer(&far, flags)?;
        Ok(Self { output: [input.try_clone()?.into(), input.try_clone()?.into()], input, far: vec![far] })
    }
}

/// Hands `far` to the agent, and waits. Returns whether the child exited before the agent hung up or the task ended.
pub fn attend(child: Pid, far: Vec<OwnedFd>, agent: &UnixStream, main: ProcessId) -> Result<bool, Failure> {
    let exit = pidfd_open(child, PidfdFlags::empty()).or_could_not("watch the command")?;
    let task = main.pidfd().or_could_not("watch the task")?.ok_or_else(|| Failure::new("the task has ended"))?;
    hand_over(far, agent).or_could_not("pass the command's streams on")?;
    let mut sources =
        [PollFd::new(&exit, PollFlags::IN), PollFd::new(&task, PollFlags::IN), PollFd::new(agent, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut sources, None)).or_could_not("wait for the command")?;
    Ok(!sources[0].revents().is_empty())
}

/// They travel with a space, which leaves the reply that follows as it is.
fn hand_over(far: Vec<OwnedFd>, agent: &UnixStream) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let ends: Vec<_> = far.iter().map(AsFd::as_fd).collect();
    let mut passed = SendAncillaryBuffer::new(&mut space);
    passed.push(SendAncillaryMessage::ScmRights(&ends));
    Ok(sendmsg(agent, &[IoSlice::new(b" ")], &mut passed, SendFlags::NOSIGNAL).map(drop)?)
}
