//! The requests that nodes, api services and standby schedulers send to a scheduler.

use orch_model::live::{DryRun, DryRunResult, Heartbeat, HeartbeatReply};

use crate::Request;

impl Request for Heartbeat {
    type Message = Self;
    type Reply = HeartbeatReply;

    fn into_message(self) -> Self {
        self
    }
}

impl Request for DryRun {
    type Message = Self;
    type Reply = DryRunResult;

    fn into_message(self) -> Self {
        self
    }
}

/// Asks the elected scheduler whether it is alive, on [`Topic::Scheduler`](crate::Topic::Scheduler).
#[derive(Debug, Clone, Copy)]
pub struct Ping;

impl Request for Ping {
    type Message = ();
    type Reply = ();

    fn into_message(self) {}
}
