//! What services say to each other outside the log. None of it is stored, and any of it can be lost.
//!
//! These messages only ever choose when something happens. Nothing is safe or unsafe because of them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::id::{OrderCount, RegistrationId};
use crate::{Epoch, NodeId};

/// A node's sign of life, which the active scheduler answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub epoch: Epoch,
    /// When the next heartbeat is due.
    pub interval: Duration,
    /// `None` when the log does not know the node.
    pub standing: Option<Standing>,
}

/// A node as the scheduler sees it. The scheduler's view can lag, and so can the node's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub registration: RegistrationId,
    /// A node that is down has to register again.
    pub down: bool,
    pub orders: OrderCount,
}
