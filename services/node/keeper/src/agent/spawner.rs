//! The agent's link to its spawner, which is started again whenever it is found dead.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType};
use serde::de::DeserializeOwned;

use crate::error::Context;
use crate::{Failure, SpawnerCommand, name};

/// How long spawner or keeper may stay silent during a start.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Spawner {
    command: SpawnerCommand,
    link: Mutex<Link>,
}

struct Link {
    process: Child,
    socket: OwnedFd,
}

impl Link {
    fn start(spawner: &SpawnerCommand) -> Result<Self, Failure> {
        let start = || -> io::Result<Self> {
            let (socket, theirs) =
                rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
            let mut command = Command::new(&spawner.program);
            if let Some(own_name) = std::env::args_os().next().filter(|_| spawner.program.starts_with("/proc/self")) {
                command.arg0(own_name);
            }
            for name in spawner.withheld.iter().filter(|&withheld| withheld != name::TASK_VARIABLE) {
                command.env_remove(name);
            }
            command.args(&spawner.args).env(name::KEEPER_VARIABLE, " ".repeat(name::MARK_BYTES));
            Ok(Self { process: command.stdin(theirs).stdout(Stdio::null()).spawn()?, socket })
        };
        start().or_could_not(format_args!("start the task spawner {}", spawner.program.display()))
    }

    fn hand_over(&self, stream: &UnixStream) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut passed, sockets) = (SendAncillaryBuffer::new(&mut space), [stream.as_fd()]);
        passed.push(SendAncillaryMessage::ScmRights(&sockets));
        let mut send = || rustix::net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut passed, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(&mut send).map(drop)?)
    }

    /// Sound by pid, since the spawner is our child until it is reaped here.
    fn end(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Spawner {
    pub fn start(command: SpawnerCommand) -> Result<Self, Failure> {
        Ok(Self { link: Mutex::new(Link::start(&command)?), command })
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has a new keeper act on a request. `None` means that it went away or stayed silent, with or without a claim.
    ///
    /// `work` is how long the request itself may take.
    pub fn ask<T: DeserializeOwned>(&self, request: &[u8], work: Duration) -> Result<Option<T>, Failure> {
        let mut keeper = self.send(request, work)?;
        let mut reply = Vec::new();
        let read = keeper.read_to_end(&mut reply);
        let _ = keeper.shutdown(Shutdown::Both);
        if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.thaw();
        }
        Ok(serde_json::from_slice(&reply).ok())
    }

    /// Returns the socket on which the keeper's reply will come.
    pub fn send(&self, request: &[u8], work: Duration) -> Result<UnixStream, Failure> {
        let (mut keeper, theirs) = UnixStream::pair().or_could_not("open a socket to a keeper")?;
        let timeouts =
            keeper.set_read_timeout(Some(TIMEOUT.saturating_add(work))).and(keeper.set_write_timeout(Some(TIMEOUT)));
        timeouts.or_could_not("set up a socket to a keeper")?;
        self.hand_over(theirs)?;

        // A refusal can come before the request is read, so the reply counts even when writing fails.
        let _ = keeper.write_all(request).and_then(|()| keeper.shutdown(Shutdown::Write));
        Ok(keeper)
    }

    fn hand_over(&self, stream: UnixStream) -> Result<(), Failure> {
        let mut link = self.link();
        if link.hand_over(&stream).is_ok() {
            return Ok(());
        }
        link.end();
        *link = Link::start(&self.command)?;
        link.hand_over(&stream).or_could_not("reach the task spawner")
    }

    /// Silence may mean that the spawner was frozen.
    fn thaw(&self) {
        let process = &mut self.link().process;
        if matches!(process.try_wait(), Ok(None)) {
            let _ =
                rustix::process::kill_process(rustix::process::Pid::from_child(process), rustix::process::Signal::CONT);
        }
    }
}
