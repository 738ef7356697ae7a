//! `distinct_hosts` and `distinct_property`: the constraints that depend on where a job's other allocs are.

use std::collections::BTreeMap;

use orch_events::NodeId;
use orch_events::eval::Obstacle;
use orch_events::job::{Constraint, Group, JobSpec, Operator};
use orch_events::node::NodeInfo;

use super::constraint::resolve;
use super::requirement::unmet;

pub(super) struct Distinct<'a> {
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
}

impl<'a> Distinct<'a> {
    pub fn new(job: &'a JobSpec, group: &'a Group) -> Self {
        let rule = |constraint: &'a Constraint, job_wide| {
            let limit = match constraint.operator {
                Operator::DistinctHosts if constraint.right != "false" => 1,
                Operator::DistinctProperty => constraint.right.parse().unwrap_or(1),
                _ => return None,
            };
            Some(Rule { constraint, job_wide, limit, counts: BTreeMap::new() })
        };
        let of_job = job.constraints.iter().filter_map(|constraint| rule(constraint, true));
        Self { rules: of_job.chain(group.constraints.iter().filter_map(|it| rule(it, false))).collect() }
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
        let is_full = |rule: &&Rule| {
            rule.value(id, node).is_some_and(|value| rule.counts.get(&value).copied().unwrap_or(0) >= rule.limit)
        };
        self.rules.iter().find(is_full).map(|rule| unmet(rule.constraint))
    }
}
