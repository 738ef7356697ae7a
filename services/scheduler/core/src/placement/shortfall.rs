//! Explains why no node could take an alloc: how many nodes each obstacle rules out, with a few examples.

use std::collections::BTreeMap;

use orch_model::NodeId;
use orch_model::eval::{ClosedNode, FilteredNode, Obstacle, Shortfall};

use super::Placer;
use super::fleet::FleetNode;
use super::placer::exhausted_resource;

/// The nodes that one obstacle rules out.
#[derive(Default)]
struct RuledOut {
    count: usize,
    examples: Vec<NodeId>,
}

impl Placer<'_> {
    /// Explains why [`Placer::place`] found no node.
    pub fn shortfall(&self) -> Shortfall {
        let set = self.fleet.selected_set();
        let feasible = set.classes.values().flat_map(BTreeMap::values).flatten();
        let mut by_obstacle = group_by_obstacle(feasible.filter_map(|(position, &free)| {
            let obstacle = exhausted_resource(self.needed, free).or_else(|| self.obstacle(position.node))?;
            Some((position.node, obstacle))
        }));
        for (obstacle, nodes) in &set.infeasible {
            let ruled_out = by_obstacle.entry(obstacle.clone()).or_default();
            ruled_out.count += nodes.len();
            ruled_out.examples.extend(nodes.iter().take(Shortfall::MAX_EXAMPLES));
        }
        Shortfall { closed: self.closed_nodes_with_room(), ..self.summarise(by_obstacle) }
    }

    /// Returns some of the nodes that could take an alloc if they were not drained or ineligible.
    fn closed_nodes_with_room(&self) -> Vec<ClosedNode> {
        let filter = &self.fleet.selected_set().filter;
        let with_room = self.fleet.closed_nodes().filter_map(|(id, closure)| {
            let node = self.cluster.node(id)?;
            let obstacle = self.obstacle_on_feasible_node(id, &FleetNode::new(node), &[]);
            let fits = obstacle.is_none() && filter.obstacle(id, node.info()).is_none();
            fits.then(|| ClosedNode { name: node.info().name.clone(), closure })
        });
        with_room.take(Shortfall::MAX_CLOSED).collect()
    }

    /// Explains why [`Placer::reserve_on`] failed on these nodes.
    pub fn shortfall_on(&self, nodes: Vec<(NodeId, Obstacle)>) -> Shortfall {
        self.summarise(group_by_obstacle(nodes))
    }

    fn summarise(&self, by_obstacle: BTreeMap<Obstacle, RuledOut>) -> Shortfall {
        // Every obstacle gets one example before any gets a second.
        let round_robin = (0..Shortfall::MAX_EXAMPLES).flat_map(|turn| {
            by_obstacle.iter().filter_map(move |(obstacle, nodes)| Some((*nodes.examples.get(turn)?, obstacle)))
        });
        let example = |(id, obstacle): (NodeId, &Obstacle)| {
            Some((id, FilteredNode { name: self.fleet.node(id)?.info.name.clone(), obstacle: obstacle.clone() }))
        };
        Shortfall {
            nodes: self.fleet.node_count() as u32,
            examples: round_robin.filter_map(example).take(Shortfall::MAX_EXAMPLES).collect(),
            obstacles: by_obstacle.into_iter().map(|(obstacle, nodes)| (obstacle, nodes.count as u32)).collect(),
            closed: Vec::new(),
        }
    }
}

fn group_by_obstacle(nodes: impl IntoIterator<Item = (NodeId, Obstacle)>) -> BTreeMap<Obstacle, RuledOut> {
    let mut by_obstacle: BTreeMap<Obstacle, RuledOut> = BTreeMap::new();
    for (node, obstacle) in nodes {
        let ruled_out = by_obstacle.entry(obstacle).or_default();
        ruled_out.count += 1;
        if ruled_out.examples.len() < Shortfall::MAX_EXAMPLES {
            ruled_out.examples.push(node);
        }
    }
    by_obstacle
}
