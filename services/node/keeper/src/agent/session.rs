//! The agent's end of an exec session: an interactive command inside an attempt.

use std::io::{IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::error::Context;
use crate::{ExecResult, Failure, Outcome};

/// A running exec session.
#[derive(Debug)]
pub struct Session {
    pub streams: SessionStreams,
    /// The connection to the session's keeper. Closing it kills the command and every process that it started. When the
    /// command exits, the keeper writes its [`outcome`](Self::outcome) here and closes it.
    pub socket: UnixStream,
}

/// The agent's ends of a command's standard streams.
#[derive(Debug)]
pub enum SessionStreams {
    Terminal(OwnedFd),
    Pipes { stdin: OwnedFd, stdout: OwnedFd, stderr: OwnedFd },
}

impl Session {
    /// Waits for the keeper on `socket` to start the command.
    pub(super) fn begin(mut socket: UnixStream) -> Result<Self, Failure> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut reply = vec![0];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let receive = || recvmsg(&socket, &mut [IoSliceMut::new(&mut reply)], &mut ancillary, RecvFlags::CMSG_CLOEXEC);
        let received = rustix::io::retry_on_intr(receive).or_could_not("hear from the command's keeper")?;
        if received.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
            return Err(Failure::io("take the command's streams", &rustix::io::Errno::MFILE.into()));
        }
        let streams = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut streams) => match (streams.next()?, streams.next().zip(streams.next()))
            {
                (terminal, None) => Some(SessionStreams::Terminal(terminal)),
                (stdin, Some((stdout, stderr))) => Some(SessionStreams::Pipes { stdin, stdout, stderr }),
            },
            _ => None,
        });
        if let Some(streams) = streams {
            return Ok(Self { streams, socket });
        }
        let _ = socket.read_to_end(&mut reply);
        match Self::outcome(&reply) {
            Some(Outcome::NotStarted(failure)) => Err(failure),
            _ => Err(Failure::new("the task spawner did not run the command")),
        }
    }

    /// Parses everything that was read from [`socket`](Self::socket). `None` means that the command was killed with its
    /// task or its keeper.
    pub fn outcome(reply: &[u8]) -> Option<Outcome> {
        serde_json::from_slice::<ExecResult>(reply).ok()?.outcome
    }
}
