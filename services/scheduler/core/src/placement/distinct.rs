//! `distinct_hosts` and `distinct_property`: the constraints that depend on where a job's other allocs are.

use std::collections::BTreeMap;

use orch_model::NodeId;
use orch_model::eval::Obstacle;
use orch_model::job::{Constraint, Group, JobSpec, Operator};
use orch_model::node::NodeInfo;
use orch_state::Cluster;

use super::AllocCounts;
use super::constraint::{resolve, unmet_constraint};

/// The distinct constraints that apply to one group, each with its current counts.
pub(crate) struct DistinctRules<'a> {
    rules: Vec<DistinctRule<'a>>,
}

struct DistinctRule<'a> {
    constraint: &'a Constraint,
    /// How many allocs may share one value.
    limit: u32,
    /// How many allocs there are for each value of the property. For `distinct_hosts`, the value is the node's id.
    counts: BTreeMap<String, u32>,
}

impl<'a> DistinctRules<'a> {
    /// A constraint on the job counts the allocs of all its groups. A constraint on the group counts only that group's.
    pub fn new(cluster: &Cluster, job: &'a JobSpec, group: &'a Group, counts: &AllocCounts) -> Self {
        let mut rules = Vec::new();
        for mut rule in job.constraints.iter().filter_map(DistinctRule::new) {
            for allocs_by_node in counts.values() {
                rule.count_existing(cluster, allocs_by_node);
            }
            rules.push(rule);
        }
        for mut rule in group.constraints.iter().filter_map(DistinctRule::new) {
            if let Some(allocs_by_node) = counts.get(&group.name) {
                rule.count_existing(cluster, allocs_by_node);
            }
            rules.push(rule);
        }
        Self { rules }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Changes the count of the group's allocs on a node by `change`.
    pub fn adjust_count(&mut self, id: NodeId, node: &NodeInfo, change: i32) {
        for rule in &mut self.rules {
            rule.adjust_count(id, node, change);
        }
    }

    /// Returns the first constraint that one more alloc on this node would violate.
    pub fn obstacle(&self, id: NodeId, node: &NodeInfo) -> Option<Obstacle> {
        let at_limit = self.rules.iter().find(|rule| rule.count_for(id, node).is_some_and(|count| count >= rule.limit));
        at_limit.map(|rule| unmet_constraint(rule.constraint))
    }

    /// Returns whether an existing alloc on this node exceeds a limit, as it can after a constraint is added. Such an
    /// alloc is taken out of the counts, because the caller is going to stop it.
    pub fn remove_if_over_limit(&mut self, id: NodeId, node: &NodeInfo) -> bool {
        let is_over = self.rules.iter().any(|rule| rule.count_for(id, node).is_some_and(|count| count > rule.limit));
        if is_over {
            self.adjust_count(id, node, -1);
        }
        is_over
    }
}

impl<'a> DistinctRule<'a> {
    /// Returns `None` unless the constraint is an enabled `distinct_hosts` or a `distinct_property`.
    fn new(constraint: &'a Constraint) -> Option<Self> {
        let limit = match constraint.operator {
            Operator::DistinctHosts if constraint.right != "false" => 1,
            Operator::DistinctProperty => constraint.right.parse().unwrap_or(1),
            _ => return None,
        };
        Some(Self { constraint, limit, counts: BTreeMap::new() })
    }

    fn count_existing(&mut self, cluster: &Cluster, allocs_by_node: &BTreeMap<NodeId, u32>) {
        for (&id, allocs) in allocs_by_node {
            if let Some(node) = cluster.node(id) {
                self.adjust_count(id, node.info(), allocs.cast_signed());
            }
        }
    }

    fn adjust_count(&mut self, id: NodeId, node: &NodeInfo, change: i32) {
        if let Some(value) = self.value(id, node) {
            let count = self.counts.entry(value).or_default();
            *count = count.saturating_add_signed(change);
        }
    }

    /// Returns how many allocs share this node's value, or `None` if the node lacks the property.
    fn count_for(&self, id: NodeId, node: &NodeInfo) -> Option<u32> {
        self.value(id, node).map(|value| self.counts.get(&value).copied().unwrap_or(0))
    }

    fn value(&self, id: NodeId, node: &NodeInfo) -> Option<String> {
        match self.constraint.operator {
            Operator::DistinctHosts => Some(id.to_string()),
            _ => resolve(&self.constraint.left, id, node).map(Into::into),
        }
    }
}
