//! `affinity` and `spread`: scores that say which of the feasible nodes a group prefers.
//!
//! Nodes that meet affinities of the same total weight, and have the same values for the spread attributes, form one
//! [`PreferenceClass`]. They are scored together.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::job::{Affinity, Group, JobSpec, Spread};
use orch_model::node::NodeInfo;
use orch_model::{Name, NodeId};

use super::constraint::{CompiledConstraint, resolve};

/// Scores are fixed-point numbers. A preference that is fully met scores its weight times this.
const UNIT: i64 = 1_000;

#[derive(Debug)]
pub(super) struct CompiledAffinity {
    pub condition: CompiledConstraint,
    pub weight: i8,
}

/// Everything about a node that a group's score depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PreferenceClass {
    /// The sum of the weights of the affinities that the node meets.
    affinity: i64,
    /// The node's value for each spread's attribute, or `None` where it lacks the attribute.
    spread_values: Vec<Option<Name>>,
}

impl PreferenceClass {
    pub fn of(id: NodeId, node: &NodeInfo, affinities: &[CompiledAffinity], spread_attributes: &[String]) -> Self {
        let met = affinities.iter().filter(|affinity| affinity.condition.holds_on(id, node));
        Self {
            affinity: met.map(|affinity| i64::from(affinity.weight)).sum(),
            spread_values: spread_attributes
                .iter()
                .map(|attribute| resolve(attribute, id, node).map(Name::new))
                .collect(),
        }
    }
}

pub(super) fn affinities<'a>(job: &'a JobSpec, group: &'a Group) -> impl Iterator<Item = &'a Affinity> {
    job.affinities.iter().chain(&group.affinities).chain(group.tasks.iter().flat_map(|task| &task.affinities))
}

pub(super) fn spreads<'a>(job: &'a JobSpec, group: &'a Group) -> impl Iterator<Item = &'a Spread> {
    job.spreads.iter().chain(&group.spreads)
}

pub(crate) fn has_preferences(job: &JobSpec, group: &Group) -> bool {
    affinities(job, group).next().is_some() || spreads(job, group).next().is_some()
}

/// Scores preference classes for one group, given where the group's allocs already are.
pub(super) struct Scorer<'a> {
    group_count: i64,
    has_affinities: bool,
    spreads: Vec<SpreadCounts<'a>>,
}

/// How a group's allocs are distributed over the values of one spread's attribute.
struct SpreadCounts<'a> {
    spread: &'a Spread,
    /// How many different values the feasible nodes have.
    distinct_values: i64,
    /// How many allocs there are under each [`Target::key`].
    allocs: BTreeMap<Option<Name>, i64>,
}

/// The share of a group that one value of a spread's attribute should have.
struct Target {
    /// The attribute value that has this share. `None` stands for all the values that the `spread` block has no
    /// `target` for, which together get the remaining percentage.
    key: Option<Name>,
    /// `None` for a spread without targets, in which all values have equal shares.
    percent: Option<i64>,
}

impl<'a> Scorer<'a> {
    pub fn new<'c>(
        job: &'a JobSpec,
        group: &'a Group,
        classes: impl Iterator<Item = &'c PreferenceClass> + Clone,
    ) -> Self {
        let spreads = spreads(job, group).enumerate().map(|(position, spread)| {
            let values: BTreeSet<&Name> =
                classes.clone().filter_map(|class| class.spread_values.get(position)?.as_ref()).collect();
            SpreadCounts { spread, distinct_values: values.len().max(1) as i64, allocs: BTreeMap::new() }
        });
        let has_affinities = affinities(job, group).next().is_some();
        Self { group_count: group.count.max(1).into(), has_affinities, spreads: spreads.collect() }
    }

    /// Whether the group has a `spread` block. If it has, each placement changes the scores.
    pub fn has_spreads(&self) -> bool {
        !self.spreads.is_empty()
    }

    /// Whether the scores of the other classes stay the same when an alloc leaves one class, or change just as its own.
    pub fn has_independent_classes(&self) -> bool {
        self.spreads.len() + usize::from(self.has_affinities) <= 1
    }

    /// Changes the count of the group's allocs on a node by `change`.
    pub fn adjust_count(&mut self, id: NodeId, node: &NodeInfo, change: i32) {
        for counts in &mut self.spreads {
            if let Some(value) = resolve(&counts.spread.attribute, id, node) {
                let key = counts.target(&Name::new(value)).key;
                *counts.allocs.entry(key).or_default() += i64::from(change);
            }
        }
    }

    /// Returns the score of a class. Higher is better.
    pub fn score(&self, class: &PreferenceClass) -> i64 {
        self.score_without(class, 0)
    }

    /// Returns the score that a class would have if `absent` of its allocs were not there.
    pub fn score_without(&self, class: &PreferenceClass, absent: i64) -> i64 {
        let spreads = self.spreads.iter().zip(&class.spread_values);
        let spread_score: i64 =
            spreads.map(|(counts, value)| counts.score(value.as_ref(), self.group_count, absent)).sum();
        class.affinity * UNIT + spread_score
    }
}

impl SpreadCounts<'_> {
    /// A value scores the full weight while it has no alloc, zero once it has its share, and less than zero beyond
    /// that. A node that lacks the attribute scores minus twice the weight.
    fn score(&self, value: Option<&Name>, group_count: i64, absent: i64) -> i64 {
        let weight = i64::from(self.spread.weight);
        let Some(value) = value else { return -2 * UNIT * weight };
        let Target { key, percent } = self.target(value);
        let (numerator, denominator) = percent.map_or((1, self.distinct_values), |percent| (percent, 100));
        let allocs = self.allocs.get(&key).copied().unwrap_or(0) - absent;
        // A value whose share is zero counts as having twice its share.
        let share_used = (UNIT * allocs * denominator).checked_div(group_count * numerator).unwrap_or(2 * UNIT);
        (UNIT - share_used) * weight
    }

    fn target(&self, value: &Name) -> Target {
        let targets = &self.spread.targets;
        match targets.iter().find(|(target, _)| target == value) {
            Some(&(_, percent)) => Target { key: Some(value.clone()), percent: Some(percent.into()) },
            None if targets.is_empty() => Target { key: Some(value.clone()), percent: None },
            None => {
                let named = targets.iter().filter(|(target, _)| target != "*").map(|&(_, percent)| i64::from(percent));
                Target { key: None, percent: Some((100 - named.sum::<i64>()).max(0)) }
            }
        }
    }
}
