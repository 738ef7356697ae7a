//! Placement: chooses a node for each new alloc, and reserves CPU, memory, disk, ports and cores on it.
//!
//! The [`Fleet`] holds the free capacity of every node that takes allocs. For one group, `requirement` filters the
//! fleet down to the `feasible` nodes, `preferences` scores those by affinity and spread, and the [`Placer`] searches
//! the best of them for capacity. If there is none, `preemption` looks for allocs to stop, and `shortfall` says why.

mod constraint;
mod distinct;
mod feasible;
mod fleet;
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
pub(crate) use self::placer::{Placer, Reservation};
pub(crate) use self::preemption::Preemption;

/// How many live allocs a job has, by group and then by node. Allocs that are being stopped or replaced do not count.
pub(crate) type AllocCounts = BTreeMap<Name, BTreeMap<NodeId, u32>>;
