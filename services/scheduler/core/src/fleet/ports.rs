//! Hands out a node's ports.

use std::ops::RangeInclusive;

use orch_model::alloc::PortGrant;
use orch_model::eval::Obstacle;
use orch_model::job::Port;
use orch_model::node::NodeInfo;
use orch_model::{Entropy, NodeId};

/// Why `wanted` cannot all be had, if that is so.
pub(super) fn obstacle(
    wanted: &[Port],
    dynamic: &RangeInclusive<u16>,
    taken: impl Fn(u16) -> bool,
) -> Option<Obstacle> {
    if let Some(port) = wanted.iter().filter_map(Port::exclusive).find(|&port| taken(port)) {
        return Some(Obstacle::PortTaken(port));
    }
    let needed = wanted.iter().filter(|port| port.fixed.is_none()).count();
    (free(wanted, dynamic.clone(), &taken).take(needed).count() < needed).then_some(Obstacle::DynamicPorts)
}

/// Dynamic ports start from a random one, so a port that was just given up is seldom the next to be handed out.
pub(super) fn grant(
    wanted: &[Port],
    (id, node): (NodeId, &NodeInfo),
    taken: impl Fn(u16) -> bool,
    entropy: &mut Entropy,
) -> Option<Vec<PortGrant>> {
    if wanted.is_empty() {
        return Some(Vec::new());
    }
    let dynamic = &node.dynamic_ports;
    let skipped = entropy.below(dynamic.len() as u64) as usize;
    let mut free = free(wanted, dynamic.clone().skip(skipped).chain(dynamic.clone().take(skipped)), &taken);
    let grant = |port: &Port| {
        Some(PortGrant {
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

fn free(
    wanted: &[Port],
    candidates: impl Iterator<Item = u16>,
    taken: &impl Fn(u16) -> bool,
) -> impl Iterator<Item = u16> {
    candidates.filter(move |&port| !taken(port) && wanted.iter().all(|wanted| wanted.fixed != Some(port)))
}
