//! What a node says about itself: what it is, and what its process table holds.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::alloc::Resources;
use crate::job::{Labels, NetworkMode, Privilege, Volume};
use crate::{AllocId, Epoch, FormatLevel, JobKey, Name, NodeId, Timestamp, is_default};

/// Changes to a node's dynamic meta. `None` removes a key.
pub type MetaChanges = BTreeMap<Name, Option<String>>;

/// A node puts each isolated task that can reach the host's loopback in or below a cgroup of this name, which the task
/// cannot leave. An api service on that host knows the task's sockets by it. Docker's systemd driver needs the ending.
pub const ISOLATED_CGROUP: &str = "orch_isolated.slice";

/// The ports that a node hands out unless it is told otherwise.
pub const DEFAULT_DYNAMIC_PORTS: RangeInclusive<u16> = 20_000..=32_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeInfo {
    pub name: Name,
    pub datacenter: Name,
    pub pool: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Name,
    /// Where its tasks can be reached.
    pub address: IpAddr,
    pub capacity: Resources,
    /// The cores that tasks can reserve. Each counts for an equal part of the CPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: Vec<u16>,
    pub dynamic_ports: RangeInclusive<u16>,
    pub drivers: BTreeSet<Name>,
    /// What fingerprinting found. A key that starts with `unique.` differs from node to node, here and in `meta`.
    pub attributes: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}

impl NodeInfo {
    /// One core's part of the node's CPU.
    pub fn core_mhz(&self) -> u64 {
        self.capacity.cpu_mhz / self.cores.len().max(1) as u64
    }

    /// The attribute in which an agent declares the newest format level that it reads.
    pub const LEVEL: &str = "orch.level";
    pub const VERSION: &str = "orch.version";
    /// The attribute that says by how many seconds its clock is ahead of the scheduler's, where they differ.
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

    /// Notes a consent of its operator, as the attribute `allow.CONSENT`.
    pub fn allow(&mut self, consent: &Privilege) {
        self.attributes.insert(format!("allow.{consent}").into(), "true".into());
    }

    pub fn allows(&self, consent: &Privilege) -> bool {
        let given = |consent: &Privilege| self.attributes.contains_key(format!("allow.{consent}").as_str());
        given(consent) || matches!(consent, Privilege::Capability(_)) && given(&Privilege::Capability("all".into()))
    }

    /// Notes a host volume, as the attribute `host_volume.NAME`.
    pub fn offer_volume(&mut self, name: &str, read_only: bool) {
        self.attributes.insert(format!("host_volume.{name}").into(), if read_only { "ro" } else { "rw" }.into());
    }

    /// Whether it has the volume, and lets it be written if the group wants to.
    pub fn has_volume(&self, volume: &Volume) -> bool {
        let mode = self.attributes.get(format!("host_volume.{}", volume.source).as_str());
        mode.is_some_and(|mode| volume.read_only || mode == "rw")
    }

    /// Notes that allocs can have this mode, as the attribute `network.MODE`.
    pub fn offer_network(&mut self, mode: NetworkMode) {
        self.attributes.insert(format!("network.{mode}").into(), "1".into());
    }

    pub fn has_network(&self, mode: NetworkMode) -> bool {
        mode == NetworkMode::Host || self.attributes.contains_key(format!("network.{mode}").as_str())
    }

    /// Notes its address on a host network, as the attribute `host_network.NAME`.
    pub fn offer_host_network(&mut self, name: &str, address: IpAddr) {
        self.attributes.insert(format!("host_network.{name}").into(), address.to_string());
    }

    /// Its address on the host network that a job names, outright or by a property such as `${meta.network}`.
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

/// An operator's order to empty a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Drain {
    /// When whatever is left is stopped. Without one, it waits until an operator acts.
    pub deadline: Option<Timestamp>,
    /// How long after the request the deadline was, so that a scheduler can count it on its own clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_system_jobs: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}

impl Drain {
    /// One that is requested at `now`, and may take as long as is `allowed`.
    pub fn new(now: Timestamp, allowed: Option<Duration>) -> Self {
        Self { deadline: allowed.map(|allowed| now + allowed), allowed, ignore_system_jobs: false, meta: Labels::new() }
    }
}

/// A live process tree or container that is provably this node's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Workload {
    pub alloc: AllocId,
    /// The epoch that it was placed in. `None` when its label does not say.
    pub epoch: Option<Epoch>,
    pub task: Name,
    /// How an operator finds it, such as `pid 4711`.
    pub handle: Name,
    /// What it is a copy of. `None` when the node does not know, or is ending it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<GroupKey>,
    /// Whether the log of its epoch turned out not to hold its placement, and so has been rewound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgotten: bool,
}

impl Workload {
    /// Whether the log of this epoch cannot speak for it. Only an operator ends such a one.
    pub fn is_foreign_to(&self, epoch: Epoch) -> bool {
        self.forgotten || self.epoch != Some(epoch)
    }
}

/// A task group, by the names that outlast its job's incarnation.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupKey {
    pub job: JobKey,
    pub name: Name,
}

/// Where a node's process table and its orders part ways. Empty is the normal case.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Differences {
    /// What runs, and belongs to no alloc that the node has been told to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unexplained: Vec<Workload>,
    /// Allocs that it has reported as running, with nothing behind them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Vec<AllocId>,
}
