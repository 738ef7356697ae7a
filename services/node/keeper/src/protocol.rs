//! The messages between the agent and its keepers.
//!
//! A start is one JSON [`Request`] and one [`Reply`] on a socket of its own; both ends run the same orch binary. Later
//! [`KeeperCommand`]s travel as the value of a real-time signal, which needs no connection. After an upgrade they also
//! reach keepers that run an older binary, so their layout must not change.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cgroup::CgroupPlan;
use crate::process::ProcessId;
use crate::{Failure, Kill, Launch, Signal, Started};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The directory for claims and exit records.
    pub records: PathBuf,
    pub node: String,
    pub plan: CgroupPlan,
    pub launch: Launch,
    /// If this is set, the attempt is running already, and `launch` is a command to run inside it. The reply is then an
    /// [`ExecResult`](crate::ExecResult).
    #[serde(rename = "visit")]
    pub exec: Option<ExecTarget>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ExecTarget {
    /// The main process of the attempt that the command joins.
    pub main: ProcessId,
    #[serde(rename = "manner")]
    pub mode: ExecMode,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ExecMode {
    /// The command is killed after this timeout. The reply holds the first bytes of its output.
    Timed(Duration),
    /// The agent is passed descriptors for the command's standard streams, before the reply.
    Session { terminal: bool },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Nothing was claimed.
    Refused(Failure),
    Running(Started),
    /// The attempt was claimed before, or could not start. Its record tells which.
    SeeRecord,
}

/// The real-time signal that carries commands. It is a fixed number because C libraries disagree about `SIGRTMIN`.
pub const COMMAND_SIGNAL: i32 = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeeperCommand {
    Stop(Kill),
    /// Send this signal to the task's main process.
    Forward(Signal),
}

impl KeeperCommand {
    /// Bits 40 and up hold the kind, 32 to 39 the signal, and the rest the timeout in milliseconds.
    pub fn encode(self) -> u64 {
        let (kind, signal, millis): (u64, _, _) = match self {
            Self::Stop(kill) => (1, kill.signal, kill.timeout_millis()),
            Self::Forward(signal) => (2, signal, 0),
        };
        kind << 40 | u64::from(signal.0) << 32 | u64::from(millis)
    }

    pub fn decode(value: u64) -> Option<Self> {
        let signal = Signal((value >> 32) as u8);
        match value >> 40 {
            1 => Some(Self::Stop(Kill { signal, timeout: Duration::from_millis(value & 0xffff_ffff) })),
            2 => Some(Self::Forward(signal)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_keep_their_layout() {
        for (command, value) in [
            (KeeperCommand::Stop(Kill::default()), 0x0102_0000_1388),
            (KeeperCommand::Forward(Signal::TERM), 0x020f_0000_0000),
        ] {
            assert_eq!(command.encode(), value);
            assert_eq!(KeeperCommand::decode(value), Some(command));
        }
        assert_eq!(KeeperCommand::decode(0), None);
    }
}
