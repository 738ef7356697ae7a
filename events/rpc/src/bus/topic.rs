//! The bus's subjects. They lie outside the stream's, hold no users' text, and end in the id of whoever they belong
//! to, so that a node's credential can be limited to its own.

use std::fmt;

use orch_model::NodeId;
use orch_model::id::SchedulerId;

const HEARTBEAT: &str = "orch-bus.heartbeat";
const LOOKUP: &str = "orch-bus.lookup";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// From this node to the active scheduler.
    Heartbeat(NodeId),
    /// From this node to the api services.
    Lookup(NodeId),
    /// To one scheduler process.
    Scheduler(SchedulerId),
    /// To every scheduler, for `job plan`.
    DryRun,
    /// To a node, for its tasks' logs and files.
    Node(NodeId),
    /// To the gc service.
    Gc,
    /// From one api service to the others, about the keyring.
    Keys,
    /// To every service that keeps a projection.
    Replicas,
}

impl Topic {
    /// What a node asks on. Its credential allows these, and those of [`to_node`](Self::to_node), and no other.
    pub fn from_node(node: NodeId) -> impl Iterator<Item = Self> {
        [Self::Heartbeat(node), Self::Lookup(node)].into_iter()
    }

    /// What a node serves.
    pub fn to_node(node: NodeId) -> impl Iterator<Item = Self> {
        [Self::Node(node)].into_iter()
    }

    /// The node that it belongs to.
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Heartbeat(node) | Self::Lookup(node) | Self::Node(node) => Some(node),
            _ => None,
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heartbeat(node) => write!(f, "{HEARTBEAT}.{node}"),
            Self::Lookup(node) => write!(f, "{LOOKUP}.{node}"),
            Self::Scheduler(scheduler) => write!(f, "orch-bus.scheduler.{scheduler}"),
            Self::Node(node) => write!(f, "orch-bus.node.{node}"),
            Self::DryRun => f.write_str("orch-bus.dry-run"),
            Self::Gc => f.write_str("orch-bus.gc"),
            Self::Keys => f.write_str("orch-bus.keys"),
            Self::Replicas => f.write_str("orch-bus.replicas"),
        }
    }
}

/// The topics that one server listens to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Interest {
    One(Topic),
    Heartbeats,
    Lookups,
}

impl Interest {
    /// Every interest that takes in `topic`.
    pub fn covering(topic: Topic) -> impl Iterator<Item = Self> {
        let of_every_node = match topic {
            Topic::Heartbeat(_) => Some(Self::Heartbeats),
            Topic::Lookup(_) => Some(Self::Lookups),
            _ => None,
        };
        of_every_node.into_iter().chain([Self::One(topic)])
    }

    pub fn pattern(self) -> String {
        match self {
            Self::One(topic) => topic.to_string(),
            Self::Heartbeats => format!("{HEARTBEAT}.*"),
            Self::Lookups => format!("{LOOKUP}.*"),
        }
    }

    /// The topic of a subject that matched the pattern.
    pub fn topic(self, subject: &str) -> Option<Topic> {
        match self {
            Self::One(topic) => Some(topic),
            Self::Heartbeats => subject.rsplit_once('.')?.1.parse().ok().map(Topic::Heartbeat),
            Self::Lookups => subject.rsplit_once('.')?.1.parse().ok().map(Topic::Lookup),
        }
    }
}
