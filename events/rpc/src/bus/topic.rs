//! The NATS subjects of the bus. They lie outside the log's stream, and hold no text from users. A node's subjects end
//! in its id, so that its credential can be limited to them.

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
    /// To a node, for everything in [`crate::node`], such as its tasks' logs and files.
    Node(NodeId),
    /// To the gc service.
    Gc,
    /// From one api service to the others, about the keyring.
    Keys,
    /// To every control process, about its projections and its version.
    Replicas,
}

impl Topic {
    /// The topics on which a node sends requests. Its credential allows only these and those of
    /// [`to_node`](Self::to_node).
    pub fn from_node(node: NodeId) -> impl Iterator<Item = Self> {
        [Self::Heartbeat(node), Self::Lookup(node)].into_iter()
    }

    /// The topics that a node serves.
    pub fn to_node(node: NodeId) -> impl Iterator<Item = Self> {
        [Self::Node(node)].into_iter()
    }

    /// The node that this topic belongs to, if any.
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

/// What one server subscribes to: one topic, or one kind of topic for every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subscription {
    One(Topic),
    Heartbeats,
    Lookups,
}

impl Subscription {
    /// Every subscription that receives the requests on `topic`.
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

    /// The topic of a NATS subject that matched [`pattern`](Self::pattern).
    pub fn topic(self, subject: &str) -> Option<Topic> {
        match self {
            Self::One(topic) => Some(topic),
            Self::Heartbeats => subject.rsplit_once('.')?.1.parse().ok().map(Topic::Heartbeat),
            Self::Lookups => subject.rsplit_once('.')?.1.parse().ok().map(Topic::Lookup),
        }
    }
}
