//! What a group requires of a node, apart from free capacity.

use std::collections::BTreeSet;

use orch_model::eval::Obstacle;
use orch_model::job::{Affinity, Constraint, Group, JobSpec, NetworkMode, Privilege, Task, Volume};
use orch_model::node::NodeInfo;
use orch_model::scope::ALL_POOLS;
use orch_model::{FormatLevel, Name, NodeId};

use super::constraint::{CompiledConstraint, PatternCache, unmet_constraint};
use super::preferences::{self, CompiledAffinity, PreferenceClass};

/// The cache key for a set of feasible nodes. Most groups of a cluster share one of a few requirements, so each
/// requirement is checked against every node only once.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Requirement {
    /// The format level that a node's agent must be able to read to run the job.
    level: FormatLevel,
    datacenters: Vec<Name>,
    pool: Name,
    drivers: BTreeSet<&'static str>,
    volumes: Vec<Volume>,
    network: NetworkMode,
    host_networks: BTreeSet<Name>,
    privileges: BTreeSet<Privilege>,
    constraints: Vec<Constraint>,
    /// Affinities and spreads rule no node out, but they decide how the feasible nodes are divided into classes.
    affinities: Vec<Affinity>,
    spread_attributes: Vec<String>,
}

impl Requirement {
    pub fn of(job: &JobSpec, group: &Group) -> Self {
        let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
        Self {
            level: job.level,
            datacenters: job.datacenters.clone(),
            pool: job.node_pool.clone(),
            drivers: group.tasks.iter().map(|task| task.driver.name()).collect(),
            volumes: group.volumes.clone(),
            network: group.network.mode,
            host_networks: group.ports.iter().filter_map(|port| port.host_network.clone()).collect(),
            privileges: group.tasks.iter().flat_map(Task::privileges).collect(),
            constraints: job.constraints.iter().chain(&group.constraints).chain(of_tasks).cloned().collect(),
            affinities: preferences::affinities(job, group).cloned().collect(),
            spread_attributes: preferences::spreads(job, group).map(|spread| spread.attribute.clone()).collect(),
        }
    }
}

/// A requirement whose patterns are compiled, ready to be checked against many nodes.
#[derive(Debug)]
pub(super) struct NodeFilter {
    pub requirement: Requirement,
    constraints: Vec<CompiledConstraint>,
    affinities: Vec<CompiledAffinity>,
}

impl NodeFilter {
    pub fn new(requirement: Requirement, patterns: &mut PatternCache) -> Self {
        let mut compile = |constraint: &Constraint| CompiledConstraint::new(constraint.clone(), patterns);
        let constraints = requirement.constraints.iter().map(&mut compile).collect();
        let affinities = requirement
            .affinities
            .iter()
            .map(|affinity| CompiledAffinity { condition: compile(&affinity.condition), weight: affinity.weight })
            .collect();
        Self { requirement, constraints, affinities }
    }

    pub fn preference_class(&self, id: NodeId, node: &NodeInfo) -> PreferenceClass {
        PreferenceClass::of(id, node, &self.affinities, &self.requirement.spread_attributes)
    }

    /// Returns the first part of the requirement that the node does not meet.
    pub fn obstacle(&self, id: NodeId, node: &NodeInfo) -> Option<Obstacle> {
        let Requirement { level, datacenters, pool, drivers, volumes, network, host_networks, privileges, .. } =
            &self.requirement;
        if !datacenters.iter().any(|pattern| matches_wildcards(pattern, &node.datacenter)) {
            Some(Obstacle::Datacenter)
        } else if pool != ALL_POOLS && *pool != node.pool {
            Some(Obstacle::Pool)
        } else if *level > FormatLevel::ONE && node.level() < *level {
            Some(Obstacle::Outdated(*level))
        } else if let Some(&driver) = drivers.iter().find(|&&driver| !node.drivers.contains(driver)) {
            Some(Obstacle::Driver(driver.into()))
        } else if let Some(volume) = volumes.iter().find(|volume| !node.has_volume(volume)) {
            Some(Obstacle::Volume(volume.source.clone()))
        } else if !node.has_network(*network) {
            Some(Obstacle::Network(*network))
        } else if let Some(name) = host_networks.iter().find(|name| node.host_network(id, name).is_none()) {
            Some(Obstacle::HostNetwork(name.clone()))
        } else if let Some(privilege) = privileges.iter().find(|privilege| !node.allows(privilege)) {
            Some(Obstacle::Privilege(privilege.clone()))
        } else {
            let unmet = self.constraints.iter().find(|compiled| !compiled.holds_on(id, node))?;
            Some(unmet_constraint(&unmet.constraint))
        }
    }
}

/// Matches `text` against a pattern in which `*` stands for any text.
fn matches_wildcards(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches_wildcards;

    #[test]
    fn a_star_stands_for_any_text() {
        for pattern in ["*", "eu-west-1", "eu-*", "*-1", "eu*west*1", "**", "eu-west-1*"] {
            assert!(matches_wildcards(pattern, "eu-west-1"), "{pattern}");
        }
        for pattern in ["", "eu", "us-*", "*-2", "eu*east*1", "eu-west*west-1"] {
            assert!(!matches_wildcards(pattern, "eu-west-1"), "{pattern}");
        }
    }
}
