//! Holds an alloc back until no other alloc on the node uses its ports.
//!
//! The hook does no I/O, so the agent has no module for it. The core releases the ports when the alloc ends, which is
//! after every hook is torn down.

use orch_model::AllocId;
use orch_model::task::TaskWait;

use super::hook::{Definition, Hook, Policy, Prepare};
use super::{HookContext, HookKind, NodeResources};
use crate::ports::PortConflict;
use crate::task::Wait;

/// The wait has no timeout, because a port is not free until its holder has ended. A holder that is late says why.
pub(super) const HOOK: Definition = Definition { kind: HookKind::Ports, policy: Policy::UNLIMITED, create };

#[derive(Debug)]
struct PortsHook;

fn create(cx: &mut HookContext, node: &mut NodeResources) -> Option<Box<dyn Hook>> {
    let placement = &cx.order().placement;
    placement.held_ports().next()?;
    // A recovered alloc may be listening already, so it holds its ports before any new alloc asks for them.
    if cx.has_claims() {
        node.ports.take(placement);
        return None;
    }
    Some(Box::new(PortsHook))
}

impl Hook for PortsHook {
    fn wait_reason(&self) -> TaskWait {
        TaskWait::Start
    }

    fn prepare(&mut self, cx: &mut HookContext, node: &mut NodeResources) -> Prepare {
        let NodeResources { untracked, unlisted, .. } = *node;
        // The core does not know the ports of an untracked process, which is one that none of its allocs runs. So the
        // alloc waits for any such process that is being stopped, or that will probably be stopped because the last
        // sync did not list its alloc.
        let possible_holder = || -> Option<AllocId> {
            untracked.any_ending().or_else(|| unlisted.keys().copied().find(|&id| untracked.has_live(id)))
        };
        let Err(PortConflict { port, holder }) = node.ports.try_take(&cx.order().placement, possible_holder) else {
            return Prepare::Done;
        };
        let until = node.allocs.get(&holder).and_then(|tracked| tracked.alloc.gone_by());
        Prepare::Blocked(Wait { reason: TaskWait::Port { port, holder }, until })
    }
}
