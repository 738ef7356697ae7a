//! What a node reports about itself (its fingerprint and its inventory), and drains.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::alloc::Resources;
use crate::job::{Labels, NetworkMode, Privilege, Volume};
use crate::{AllocId, Epoch, FormatLevel, JobKey, Name, NodeId, Timestamp, is_default};

/// Changes to a node's dynamic metadata. `None` removes a key.
pub type MetaChanges = BTreeMap<Name, Option<String>>;

/// The cgroup for isolated tasks that can reach the host's loopback. A task cannot leave it, so an api service on the
/// same host can recognise the task's sockets by it, and limit what the task may do without a token. Docker's systemd
/// cgroup driver requires the `.slice` suffix.
pub const ISOLATED_CGROUP: &str = "orch_isolated.slice";

/// The ports that a node hands out unless it is told otherwise.
pub const DEFAULT_DYNAMIC_PORTS: RangeInclusive<u16> = 20_000..=32_000;

/// A node's description of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeInfo {
    pub name: Name,
    pub datacenter: Name,
    /// The node pool.
    pub pool: Name,
    /// The node class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Name,
    /// The address at which the node's tasks can be reached.
    pub address: IpAddr,
    /// The resources that allocs can reserve.
    pub capacity: Resources,
    /// The numbers of the CPU cores that tasks can reserve. Each counts for an equal share of the CPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: Vec<u16>,
    /// The range from which the scheduler picks dynamic ports.
    pub dynamic_ports: RangeInclusive<u16>,
    /// The names of the drivers that the node can run.
    pub drivers: BTreeSet<Name>,
    /// What fingerprinting found. Here and in `meta`, a key that starts with `unique.` differs from node to node.
    pub attributes: Labels,
    /// The operator's metadata for the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}

impl NodeInfo {
    /// One core's share of the node's CPU.
    pub fn core_mhz(&self) -> u64 {
        self.capacity.cpu_mhz / self.cores.len().max(1) as u64
    }

    /// The attribute in which an agent declares the newest format level that it reads.
    pub const LEVEL: &str = "orch.level";
    /// The attribute that holds the agent's release.
    pub const VERSION: &str = "orch.version";
    /// The attribute that says by how many seconds the node's clock is ahead of the scheduler's, if they differ.
    pub const CLOCK_SKEW: &str = "unique.clock.skew";

    pub fn clock_skew_seconds(&self) -> Option<i64> {
        self.attributes.get(Self::CLOCK_SKEW)?.parse().ok()
    }

    pub fn level(&self) -> FormatLevel {
        self.attributes.get(Self::LEVEL).and_then(|level| level.parse().ok()).map_or(FormatLevel::ONE, FormatLevel)
    }

    pub fn version(&self) -> &str {
        self.attributes.get(Self::VERSION).map_or("", String::as_str)
    }

    /// Records a privilege that the node's operator allows, as the attribute `allow.PRIVILEGE`.
    pub fn allow(&mut self, privilege: &Privilege) {
        self.attributes.insert(format!("allow.{privilege}").into(), "true".into());
    }

    pub fn allows(&self, privilege: &Privilege) -> bool {
        let is_allowed = |privilege: &Privilege| self.attributes.contains_key(format!("allow.{privilege}").as_str());
        is_allowed(privilege)
            || (matches!(privilege, Privilege::Capability(_)) && is_allowed(&Privilege::Capability("all".into())))
    }

    /// Records a host volume, as the attribute `host_volume.NAME`.
    pub fn offer_volume(&mut self, name: &str, read_only: bool) {
        self.attributes.insert(format!("host_volume.{name}").into(), if read_only { "ro" } else { "rw" }.into());
    }

    /// Whether the node has the volume, and has it writable if the group needs that.
    pub fn has_volume(&self, volume: &Volume) -> bool {
        let mode = self.attributes.get(format!("host_volume.{}", volume.source).as_str());
        mode.is_some_and(|mode| volume.read_only || mode == "rw")
    }

    /// Records that allocs can use this network mode, as the attribute `network.MODE`.
    pub fn offer_network(&mut self, mode: NetworkMode) {
        self.attributes.insert(format!("network.{mode}").into(), "1".into());
    }

    pub fn has_network(&self, mode: NetworkMode) -> bool {
        mode == NetworkMode::Host || self.attributes.contains_key(format!("network.{mode}").as_str())
    }

    /// Records the node's address on a host network, as the attribute `host_network.NAME`.
    pub fn offer_host_network(&mut self, name: &str, address: IpAddr) {
        self.attributes.insert(format!("host_network.{name}").into(), address.to_string());
    }

    /// The node's address on the host network `name`, which can also be a property such as `${meta.network}`.
    pub fn host_network(&self, id: NodeId, name: &str) -> Option<IpAddr> {
        let property = name.strip_prefix("${").and_then(|name| name.strip_suffix('}'));
        let name = property.map_or(Some(name.into()), |property| self.property(id, property))?;
        let offered = self.attributes.get(format!("host_network.{name}").as_str());
        offered.and_then(|address| address.parse().ok()).or((name == "default").then_some(self.address))
    }

    /// The value that `${name}` has on this node, for a name such as `node.datacenter` or `attr.kernel.name`.
    pub fn property(&self, id: NodeId, name: &str) -> Option<Cow<'_, str>> {
        let value: &str = match name.split_once('.')? {
            ("node", "unique.id") => return Some(id.to_string().into()),
            ("node", "unique.name") => &self.name,
            ("node", "datacenter") => &self.datacenter,
            ("node", "pool") => &self.pool,
            ("node", "class") => &self.class,
            ("attr", key) => self.attributes.get(key)?,
            ("meta", key) => self.meta.get(key)?,
            _ => return None,
        };
        Some(value.into())
    }
}

/// An operator's request to move all allocs off a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Drain {
    /// When the remaining allocs are stopped. Null if the drain has no deadline.
    pub deadline: Option<Timestamp>,
    /// The time from the request to the deadline, so that the scheduler can measure it on its own clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: Option<Duration>,
    /// Whether the allocs of system jobs stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_system_jobs: bool,
    /// The operator's notes on the drain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}

impl Drain {
    /// What the operator said about the drain.
    pub fn message(&self) -> Option<&str> {
        self.meta.get("message").map(String::as_str).filter(|message| !message.is_empty())
    }

    /// A drain that is requested at `now`, and may last for `allowed`.
    pub fn new(now: Timestamp, allowed: Option<Duration>) -> Self {
        Self { deadline: allowed.map(|allowed| now + allowed), allowed, ignore_system_jobs: false, meta: Labels::new() }
    }
}

/// A running process tree or container that the node can prove it started.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Workload {
    pub alloc: AllocId,
    /// The epoch in which its alloc was placed. Null if the node has no record of it.
    pub epoch: Option<Epoch>,
    /// The task's name.
    pub task: Name,
    /// How an operator can find it, such as `pid 4711`.
    pub handle: Name,
    /// The task group, from the alloc's provenance. Absent if the node has none, or dropped it when it began to kill
    /// the workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<GroupKey>,
    /// Whether the log has lost the alloc's placement although its epoch has not changed, which means that the log was
    /// rewound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: bool,
}

impl Workload {
    /// Whether the workload's placement is missing from the log of `epoch`, because it was placed in another epoch or
    /// was lost in a rewind. Only an operator may end such a workload.
    pub fn is_foreign_to(&self, epoch: Epoch) -> bool {
        self.forgotten || self.epoch != Some(epoch)
    }
}

/// A task group, identified by names that stay the same across the incarnations of its job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupKey {
    pub job: JobKey,
    /// The group's name.
    pub name: Name,
}

/// The differences between what runs on a node and what the node was ordered to run. Normally there are none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Differences {
    /// Workloads that belong to no alloc which the node was ordered to run: they are untracked, or their alloc is
    /// unlisted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unexplained: Vec<Workload>,
    /// Allocs that the node has reported as running, but that have no process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Vec<AllocId>,
}
