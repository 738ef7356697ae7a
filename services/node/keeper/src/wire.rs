//! What agent and keeper say to each other.
//!
//! A start is one JSON [`Request`] and one [`Reply`] on a socket of its own; both ends are the same build. Later
//! [`Order`]s travel as the value of a signal, which takes no connection. They reach keepers of older builds, so
//! their layout is fixed.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cgroup::Plan;
use crate::process::ProcessId;
use crate::{Failure, Kill, Launch, Signal, Started};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub records: PathBuf,
    pub node: String,
    pub plan: Plan,
    pub launch: Launch,
    /// With one, the attempt runs already, and `launch` is a command to run inside it. The reply is a
    /// [`Visited`](crate::Visited).
    pub visit: Option<Visit>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Visit {
    pub main: ProcessId,
    pub manner: Manner,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Manner {
    /// The reply holds the start of the output.
    Timed(Duration),
    /// The far ends of the command's streams are passed to the agent before the reply.
    Session { terminal: bool },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Nothing was claimed.
    Refused(Failure),
    Running(Started),
    /// The attempt was claimed before, or could not start.
    SeeRecord,
}

/// The real-time signal that carries orders. It is a fixed number because C libraries disagree about `SIGRTMIN`.
pub const ORDER_SIGNAL: i32 = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Stop(Kill),
    Forward(Signal),
}

impl Order {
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
    fn orders_keep_their_layout() {
        for (order, value) in
            [(Order::Stop(Kill::default()), 0x0102_0000_1388), (Order::Forward(Signal::TERM), 0x020f_0000_0000)]
        {
            assert_eq!(order.encode(), value);
            assert_eq!(Order::decode(value), Some(order));
        }
        assert_eq!(Order::decode(0), None);
    }
}
