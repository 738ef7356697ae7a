//! The state of a node's hooks: what they have set up, their calls in flight, and the injected fault that breaks them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::AllocId;
use orch_node_core::hooks::{HookId, HookKind};

#[derive(Default)]
pub struct HookState {
    /// The hooks whose work is complete: a network that is up, or a task's artifacts or templates in place.
    pub complete: BTreeSet<HookId>,
    /// The allocs that have a network, whole or in part.
    pub networks: BTreeSet<AllocId>,
    /// The calls in flight, each with whether it has been cancelled. They die with the agent.
    pub calls: BTreeMap<HookId, bool>,
    pub fault: Option<HookFault>,
    /// How often the values that templates read have changed.
    pub template_changes: u64,
}

/// A fault that breaks hook calls until the time `until`. A `kind` or `stage` of `None` matches every call. If
/// `failure` is `None`, it is picked at random for each call.
#[derive(Debug, Clone, Copy)]
pub struct HookFault {
    pub kind: Option<HookKind>,
    pub stage: Option<HookStage>,
    pub failure: Option<HookFailure>,
    pub until: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookStage {
    Prepare,
    TearDown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookFailure {
    Transient,
    Permanent,
    /// The call does nothing until the fault is over, or the call is cancelled.
    Hang,
}

impl HookState {
    /// The allocs that have a network or a call in flight. One can be listed more than once.
    pub fn allocs(&self) -> impl Iterator<Item = AllocId> {
        self.networks.iter().copied().chain(self.calls.keys().map(|id| id.alloc))
    }

    /// A reboot destroys the network namespaces and the rendered templates, which are in memory. The record of each
    /// network stays on disk, and still has to be torn down.
    pub fn reboot(&mut self) {
        self.complete.retain(|id| id.kind == HookKind::Artifact);
    }
}
