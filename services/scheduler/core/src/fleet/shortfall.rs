//! Says why no node could take an alloc.

use std::collections::BTreeMap;

use orch_model::NodeId;
use orch_model::eval::{Obstacle, PassedOver, Shortfall};

use super::Placer;
use super::placer::exhausted;

impl Placer<'_> {
    /// Why [`Placer::place`] found nothing.
    pub fn shortfall(&self) -> Shortfall {
        let shelved = self.shortlist().racks.values().flat_map(BTreeMap::values).flatten();
        let too_full = shelved
            .filter_map(|(&(_, id), &room)| Some((id, exhausted(self.ask, room).or_else(|| self.obstacle(id))?)));
        let unsuited = self.shortlist().rejected.iter();
        self.tally(too_full, unsuited.map(|(obstacle, nodes)| (obstacle, nodes.len(), nodes.iter().copied())))
    }

    /// Why these very nodes could not take one.
    pub fn shortfall_on(&self, nodes: Vec<(NodeId, Obstacle)>) -> Shortfall {
        self.tally(nodes.into_iter(), std::iter::empty::<(_, _, std::iter::Empty<_>)>())
    }

    fn tally<'o>(
        &self,
        one_by_one: impl Iterator<Item = (NodeId, Obstacle)>,
        in_bulk: impl Iterator<Item = (&'o Obstacle, usize, impl Iterator<Item = NodeId>)>,
    ) -> Shortfall {
        // For each obstacle, how many nodes it rules out, and the first few of them.
        let mut found: BTreeMap<Obstacle, (usize, Vec<NodeId>)> = BTreeMap::new();
        for (id, obstacle) in one_by_one {
            let (count, nodes) = found.entry(obstacle).or_default();
            *count += 1;
            nodes.extend(Some(id).filter(|_| *count <= Shortfall::MAX_EXAMPLES));
        }
        for (obstacle, count, nodes) in in_bulk {
            let (total, examples) = found.entry(obstacle.clone()).or_default();
            *total += count;
            examples.extend(nodes.take(Shortfall::MAX_EXAMPLES));
        }

        // Every obstacle gets an example before any gets a second.
        let by_turns = (0..Shortfall::MAX_EXAMPLES).flat_map(|turn| {
            found.iter().filter_map(move |(obstacle, (_, nodes))| Some((*nodes.get(turn)?, obstacle)))
        });
        let example = |(id, obstacle): (NodeId, &Obstacle)| {
            Some((id, PassedOver { name: self.fleet.hosts.get(&id)?.info.name.clone(), obstacle: obstacle.clone() }))
        };
        Shortfall {
            nodes: self.fleet.hosts.len() as u32,
            examples: by_turns.filter_map(example).take(Shortfall::MAX_EXAMPLES).collect(),
            obstacles: found.into_iter().map(|(obstacle, (count, _))| (obstacle, count as u32)).collect(),
        }
    }
}
