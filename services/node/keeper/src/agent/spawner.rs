//! The agent's connection to its spawner, the process that forks a keeper for each request. The spawner is restarted
//! whenever it is found dead.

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

/// How long the spawner or a keeper may take to reply to a start.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Spawner {
    command: SpawnerCommand,
    current: Mutex<SpawnerProcess>,
}

struct SpawnerProcess {
    process: Child,
    socket: OwnedFd,
}

impl SpawnerProcess {
    fn start(spawner: &SpawnerCommand) -> Result<Self, Failure> {
        let start = || -> io::Result<Self> {
            let (socket, peer) =
                rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
            let mut command = Command::new(&spawner.program);
            if let Some(own_name) = std::env::args_os().next().filter(|_| spawner.program.starts_with("/proc/self")) {
                command.arg0(own_name);
            }
            for name in spawner.withheld.iter().filter(|&withheld| withheld != name::TASK_VARIABLE) {
                command.env_remove(name);
            }
            // A process cannot grow its `/proc/PID/environ`. The spaces reserve room for each keeper to write its
            // attempt's name there.
            command.args(&spawner.args).env(name::KEEPER_VARIABLE, " ".repeat(name::MARK_BYTES));
            Ok(Self { process: command.stdin(peer).stdout(Stdio::null()).spawn()?, socket })
        };
        start().or_could_not(format_args!("start the task spawner {}", spawner.program.display()))
    }

    fn pass_socket(&self, stream: &UnixStream) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let sockets = [stream.as_fd()];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&sockets));
        let mut send =
            || rustix::net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(&mut send).map(drop)?)
    }

    /// Killing by pid is safe here, since the spawner is this process's child and its pid cannot be reused until it is
    /// reaped.
    fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Spawner {
    pub fn start(command: SpawnerCommand) -> Result<Self, Failure> {
        Ok(Self { current: Mutex::new(SpawnerProcess::start(&command)?), command })
    }

    fn current(&self) -> MutexGuard<'_, SpawnerProcess> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a request to a new keeper, and waits for the reply. `None` means that the keeper died or timed out, and
    /// may or may not have claimed the attempt.
    ///
    /// `extra_timeout` is how long the request itself may take.
    pub fn call<T: DeserializeOwned>(&self, request: &[u8], extra_timeout: Duration) -> Result<Option<T>, Failure> {
        let mut keeper = self.send(request, extra_timeout)?;
        let mut reply = Vec::new();
        let read = keeper.read_to_end(&mut reply);
        let _ = keeper.shutdown(Shutdown::Both);
        if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.resume();
        }
        Ok(serde_json::from_slice(&reply).ok())
    }

    /// Sends a request to a new keeper. Returns the socket on which its reply will come.
    pub fn send(&self, request: &[u8], extra_timeout: Duration) -> Result<UnixStream, Failure> {
        let (mut keeper, peer) = UnixStream::pair().or_could_not("open a socket to a keeper")?;
        let timeouts = keeper
            .set_read_timeout(Some(TIMEOUT.saturating_add(extra_timeout)))
            .and(keeper.set_write_timeout(Some(TIMEOUT)));
        timeouts.or_could_not("set up a socket to a keeper")?;
        self.pass_socket(peer)?;

        // A refusal can come before the request is read, so the reply counts even when writing fails.
        let _ = keeper.write_all(request).and_then(|()| keeper.shutdown(Shutdown::Write));
        Ok(keeper)
    }

    fn pass_socket(&self, stream: UnixStream) -> Result<(), Failure> {
        let mut current = self.current();
        if current.pass_socket(&stream).is_ok() {
            return Ok(());
        }
        current.kill();
        *current = SpawnerProcess::start(&self.command)?;
        current.pass_socket(&stream).or_could_not("reach the task spawner")
    }

    /// Sends SIGCONT to the spawner, since a timeout may mean that it was stopped by a signal.
    fn resume(&self) {
        let process = &mut self.current().process;
        if matches!(process.try_wait(), Ok(None)) {
            let _ =
                rustix::process::kill_process(rustix::process::Pid::from_child(process), rustix::process::Signal::CONT);
        }
    }
}
