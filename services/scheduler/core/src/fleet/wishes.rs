//! `affinity` and `spread`: which of the suitable nodes a group would rather have.
//!
//! Nodes that a group's wishes cannot tell apart share their [`Traits`], and are scored together.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::job::{Affinity, Group, JobSpec, Spread};
use orch_model::node::NodeInfo;
use orch_model::{Name, NodeId};

use super::constraint::{Check, resolve};

/// A wish of weight 100 that is wholly met scores a hundred of these.
const UNIT: i64 = 1_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    /// The weights of the affinities that hold, added up.
    affinity: i64,
    /// The value of each spread's attribute.
    values: Vec<Option<Name>>,
}

impl Traits {
    pub fn of(id: NodeId, node: &NodeInfo, affinities: &[(Check, i8)], spread_by: &[String]) -> Self {
        let met = affinities.iter().filter(|(check, _)| check.holds_on(id, node));
        Self {
            affinity: met.map(|&(_, weight)| i64::from(weight)).sum(),
            values: spread_by.iter().map(|attribute| resolve(attribute, id, node).map(Name::new)).collect(),
        }
    }
}

pub(super) fn affinities<'a>(job: &'a JobSpec, group: &'a Group) -> impl Iterator<Item = &'a Affinity> {
    job.affinities.iter().chain(&group.affinities).chain(group.tasks.iter().flat_map(|task| &task.affinities))
}

pub(super) fn spreads<'a>(job: &'a JobSpec, group: &'a Group) -> impl Iterator<Item = &'a Spread> {
    job.spreads.iter().chain(&group.spreads)
}

/// Where one group's copies are, as its spreads see it.
pub(super) struct Scorer<'a> {
    count: i64,
    tallies: Vec<Tally<'a>>,
}

struct Tally<'a> {
    spread: &'a Spread,
    /// How many values the suitable nodes have between them.
    values: i64,
    /// The values that no target names share one count, under `None`, as they share one percentage.
    copies: BTreeMap<Option<Name>, i64>,
}

impl<'a> Scorer<'a> {
    pub fn new<'t>(job: &'a JobSpec, group: &'a Group, present: impl Iterator<Item = &'t Traits> + Clone) -> Self {
        let tally = |(position, spread)| {
            let values: BTreeSet<&Name> =
                present.clone().filter_map(|it| it.values.get(position).and_then(Option::as_ref)).collect();
            Tally { spread, values: values.len().max(1) as i64, copies: BTreeMap::new() }
        };
        Self { count: group.count.max(1).into(), tallies: spreads(job, group).enumerate().map(tally).collect() }
    }

    /// Whether each copy changes the scores.
    pub fn spreads(&self) -> bool {
        !self.tallies.is_empty()
    }

    pub fn count(&mut self, id: NodeId, node: &NodeInfo, copies: i32) {
        for tally in &mut self.tallies {
            if let Some(value) = resolve(&tally.spread.attribute, id, node) {
                *tally.copies.entry(tally.bucket(&Name::new(value)).0).or_default() += i64::from(copies);
            }
        }
    }

    /// Higher is better.
    pub fn score(&self, traits: &Traits) -> i64 {
        let spread = |(tally, value): (&Tally, &Option<Name>)| {
            let weight = i64::from(tally.spread.weight);
            let Some((bucket, percent)) = value.as_ref().map(|value| tally.bucket(value)) else {
                return -2 * UNIT * weight;
            };
            let (part, whole) = percent.map_or((1, tally.values), |percent| (percent, 100));
            let copies = tally.copies.get(&bucket).copied().unwrap_or(0);
            // How far the value is from its share: all of a unit when it has no copy, and none when it has its share.
            let filled = (UNIT * copies * whole).checked_div(self.count * part).unwrap_or(2 * UNIT);
            (UNIT - filled) * weight
        };
        traits.affinity * UNIT + self.tallies.iter().zip(&traits.values).map(spread).sum::<i64>()
    }
}

impl Tally<'_> {
    /// What a value is counted under, and that one's percentage. An even spread has none.
    fn bucket(&self, value: &Name) -> (Option<Name>, Option<i64>) {
        let targets = &self.spread.targets;
        let named = targets.iter().filter(|(target, _)| target != "*").map(|&(_, percent)| i64::from(percent));
        match targets.iter().find(|(target, _)| target == value) {
            Some(&(_, percent)) => (Some(value.clone()), Some(percent.into())),
            None if targets.is_empty() => (Some(value.clone()), None),
            None => (None, Some((100 - named.sum::<i64>()).max(0))),
        }
    }
}
