//! `distinct_hosts` and `distinct_property`: the constraints that depend on where a job's other allocs are.

use std::collections::BTreeMap;

use orch_model::NodeId;
use orch_model::eval::Obstacle;
use orch_model::job::{Constraint, Group, JobSpec, Operator};
use orch_model::node::NodeInfo;
use orch_state::Cluster;

use super::Staying;
use super::constraint::resolve;
use super::requirement::unmet;

pub(crate) struct Distinct<'a> {
    rules: Vec<Rule<'a>>,
}

struct Rule<'a> {
    constraint: &'a Constraint,
    /// Whether it counts the allocs of every group of the job, and not only of this one.
    job_wide: bool,
    limit: u32,
    counts: BTreeMap<String, u32>,
}

impl Rule<'_> {
    fn value(&self, id: NodeId, node: &NodeInfo) -> Option<String> {
        match self.constraint.operator {
            Operator::DistinctHosts => Some(id.to_string()),
            _ => resolve(&self.constraint.left, id, node).map(Into::into),
        }
    }

    fn count_at(&self, id: NodeId, node: &NodeInfo) -> Option<u32> {
        self.value(id, node).map(|value| self.counts.get(&value).copied().unwrap_or(0))
    }
}

impl<'a> Distinct<'a> {
    pub fn new(cluster: &Cluster, job: &'a JobSpec, group: &'a Group, staying: &Staying) -> Self {
        let rule = |constraint: &'a Constraint, job_wide| {
            let limit = match constraint.operator {
                Operator::DistinctHosts if constraint.right != "false" => 1,
                Operator::DistinctProperty => constraint.right.parse().unwrap_or(1),
                _ => return None,
            };
            Some(Rule { constraint, job_wide, limit, counts: BTreeMap::new() })
        };
        let of_job = job.constraints.iter().filter_map(|constraint| rule(constraint, true));
        let rules: Vec<_> = of_job.chain(group.constraints.iter().filter_map(|it| rule(it, false))).collect();
        let (has_rules, mut distinct) = (!rules.is_empty(), Self { rules });
        for (name, nodes) in staying.iter().filter(|_| has_rules) {
            for (node, copies) in nodes.iter().filter_map(|(&id, copies)| Some((cluster.node(id)?, copies))) {
                distinct.count(node.id, node.info(), *name == group.name, copies.cast_signed());
            }
        }
        distinct
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Counts `copies` more allocs of the job on a node, or fewer when it is negative.
    pub fn count(&mut self, id: NodeId, node: &NodeInfo, of_this_group: bool, copies: i32) {
        for rule in self.rules.iter_mut().filter(|rule| rule.job_wide || of_this_group) {
            if let Some(value) = rule.value(id, node) {
                let count = rule.counts.entry(value).or_default();
                *count = count.saturating_add_signed(copies);
            }
        }
    }

    pub fn obstacle(&self, id: NodeId, node: &NodeInfo) -> Option<Obstacle> {
        let is_full = |rule: &&Rule| rule.count_at(id, node).is_some_and(|count| count >= rule.limit);
        self.rules.iter().find(is_full).map(|rule| unmet(rule.constraint))
    }

    /// Whether a copy on this node is one too many, as after a new constraint. If so, it no longer counts.
    pub fn shed(&mut self, id: NodeId, node: &NodeInfo) -> bool {
        let is_crowded = self.rules.iter().any(|rule| rule.count_at(id, node).is_some_and(|count| count > rule.limit));
        self.count(id, node, true, -i32::from(is_crowded));
        is_crowded
    }
}
