//! The agent's end of a command that a person runs inside an attempt.

use std::io::{IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::error::Context;
use crate::{Failure, Outcome, Visited};

/// A command that runs.
#[derive(Debug)]
pub struct Session {
    pub ends: Ends,
    /// Closing it ends the command and all that it started. Read to its end, it gives the [`outcome`](Self::outcome).
    pub line: UnixStream,
}

/// The far ends of a command's standard streams.
#[derive(Debug)]
pub enum Ends {
    Terminal(OwnedFd),
    Pipes { input: OwnedFd, output: OwnedFd, errors: OwnedFd },
}

impl Session {
    /// Waits for the keeper on `line` to start the command.
    pub(super) fn begin(mut line: UnixStream) -> Result<Self, Failure> {
        let (mut space, mut said) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))], vec![0]);
        let mut passed = RecvAncillaryBuffer::new(&mut space);
        let receive = || recvmsg(&line, &mut [IoSliceMut::new(&mut said)], &mut passed, RecvFlags::CMSG_CLOEXEC);
        let received = rustix::io::retry_on_intr(receive).or_could_not("hear from the command's keeper")?;
        if received.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
            return Err(Failure::io("take the command's streams", &rustix::io::Errno::MFILE.into()));
        }
        let ends = passed.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut ends) => match (ends.next()?, ends.next().zip(ends.next())) {
                (terminal, None) => Some(Ends::Terminal(terminal)),
                (input, Some((output, errors))) => Some(Ends::Pipes { input, output, errors }),
            },
            _ => None,
        });
        if let Some(ends) = ends {
            return Ok(Self { ends, line });
        }
        let _ = line.read_to_end(&mut said);
        match Self::outcome(&said) {
            Some(Outcome::NotStarted(failure)) => Err(failure),
            _ => Err(Failure::new("the task spawner did not run the command")),
        }
    }

    /// What became of the command, from all that came on the line. `None` if it was ended with its task or its keeper.
    pub fn outcome(said: &[u8]) -> Option<Outcome> {
        serde_json::from_slice::<Visited>(said).ok()?.outcome
    }
}
