//! Checks that a node has the ports that a group wants, and chooses its dynamic ports.

use std::ops::RangeInclusive;

use orch_model::alloc::AllocatedPort;
use orch_model::eval::Obstacle;
use orch_model::job::Port;
use orch_model::node::NodeInfo;
use orch_model::{Entropy, NodeId};

/// Returns the reason why the `wanted` ports cannot all be granted, if there is one.
pub(super) fn obstacle(
    wanted: &[Port],
    dynamic: &RangeInclusive<u16>,
    is_taken: impl Fn(u16) -> bool,
) -> Option<Obstacle> {
    if let Some(port) = wanted.iter().filter_map(Port::exclusive).find(|&port| is_taken(port)) {
        return Some(Obstacle::PortTaken(port));
    }
    let needed = wanted.iter().filter(|port| port.fixed.is_none()).count();
    (free_dynamic_ports(wanted, dynamic.clone(), &is_taken).take(needed).count() < needed)
        .then_some(Obstacle::DynamicPorts)
}

/// Chooses the ports for one alloc. The search for dynamic ports starts at a random port, so that a port that was just
/// released is seldom the next to be granted.
pub(super) fn grant(
    wanted: &[Port],
    id: NodeId,
    node: &NodeInfo,
    is_taken: impl Fn(u16) -> bool,
    entropy: &mut Entropy,
) -> Option<Vec<AllocatedPort>> {
    if wanted.is_empty() {
        return Some(Vec::new());
    }
    let dynamic = &node.dynamic_ports;
    let skipped = entropy.below(dynamic.len() as u64) as usize;
    let mut free =
        free_dynamic_ports(wanted, dynamic.clone().skip(skipped).chain(dynamic.clone().take(skipped)), &is_taken);
    let grant = |port: &Port| {
        Some(AllocatedPort {
            label: port.label.clone(),
            port: port.fixed.or_else(|| free.next())?,
            to: port.to,
            task: port.task.clone(),
            address: port.host_network.as_ref().and_then(|name| node.host_network(id, name)),
            shared: port.shared,
        })
    };
    wanted.iter().map(grant).collect()
}

/// Filters out the candidates that are taken, or that the group itself wants as static ports.
fn free_dynamic_ports(
    wanted: &[Port],
    candidates: impl Iterator<Item = u16>,
    is_taken: &impl Fn(u16) -> bool,
) -> impl Iterator<Item = u16> {
    candidates.filter(move |&port| !is_taken(port) && wanted.iter().all(|wanted| wanted.fixed != Some(port)))
}
