//! Placement: chooses a node for each new alloc, and reserves CPU, memory, disk, ports and cores on it.
//!
//! The [`Fleet`] holds the free capacity of every node that accepts new allocs. For one group, the module `requirement`
//! says which nodes are feasible, `feasible` indexes those nodes, and `preferences` scores them by affinity and spread.
//! The [`Placer`] then searches the best of them for capacity. If it finds none, `preemption` looks for allocs to stop,
//! and `shortfall` explains why no node fits. `improvement` finds better nodes for allocs that already run.

mod constraint;
mod distinct;
mod feasible;
mod fleet;
mod improvement;
mod placer;
mod ports;
mod preemption;
mod preferences;
mod requirement;
mod search;
mod shortfall;

use std::collections::BTreeMap;

use orch_model::{Name, NodeId};

pub(crate) use self::distinct::DistinctRules;
pub(crate) use self::fleet::{Fleet, NodeChange};
pub(crate) use self::improvement::Improvements;
pub(crate) use self::placer::{Placer, Reservation};
pub(crate) use self::preemption::Preemption;
pub(crate) use self::preferences::has_preferences;

/// How many live allocs a job has, by group and then by node. Allocs that are being stopped or replaced do not count.
pub(crate) type AllocCounts = BTreeMap<Name, BTreeMap<NodeId, u32>>;
