//! Reads and writes `affinity` and `spread` blocks, which are a job's placement preferences.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;

use orch_model::job::{Affinity, JobSpec, Operator, Spread};
use serde_json::Value;

use super::object::object;
use super::object_reader::{ObjectReader, hcl_name, quote};
use super::write::{self, non_empty_list};
use super::{Level, constraint, limits};

const DEFAULT_WEIGHT: i8 = 50;

pub fn affinities(owner: &mut ObjectReader) -> Vec<Affinity> {
    owner.blocks("Affinities", limits::PREFERENCES, affinity).into_iter().flatten().collect()
}

fn affinity(block: &mut ObjectReader) -> Option<Affinity> {
    let weight = block.number("Weight", -100..=100).unwrap_or(DEFAULT_WEIGHT);
    if weight == 0 {
        block.error_with_help(
            "Weight",
            "an affinity with a weight of 0 has no effect",
            "raise it, or remove the block",
        );
    }
    let condition = constraint::read(block, Level::JobOrGroup)?;
    if matches!(condition.operator, Operator::DistinctHosts | Operator::DistinctProperty) {
        let message = format!("an affinity cannot have the operator {}", condition.operator.as_str());
        block.error_with_help("Operand", message, "use a constraint or a spread");
    }
    Some(Affinity { condition, weight })
}

pub fn spreads(owner: &mut ObjectReader) -> Vec<Spread> {
    owner.blocks("Spreads", limits::PREFERENCES, spread)
}

fn spread(block: &mut ObjectReader) -> Spread {
    let attribute = block.required_text("Attribute", "a spread");
    constraint::check_property(block, "Attribute", attribute);
    if !attribute.is_empty() && !attribute.starts_with("${") {
        block.warn(
            "Attribute",
            format!("{} is not a property of a node, so this spread has no effect", quote(attribute)),
        );
    }
    let mut values = BTreeSet::new();
    let targets = block.blocks("SpreadTarget", limits::SPREAD_TARGETS, |target| {
        let value = target.text("Value").unwrap_or_default();
        if !values.insert(value) {
            target.error("Value", format!("the spread has another target for {}", quote(value)));
        }
        (value.to_owned(), target.number("Percent", 0..=100_u8).unwrap_or(0))
    });
    let sum: u32 = targets.iter().map(|&(_, percent)| u32::from(percent)).sum();
    if sum > 100 {
        block.error("SpreadTarget", format!("the spread's targets add up to {sum} percent, which is over 100"));
    }
    let weight = block.number("Weight", 1..=100).unwrap_or(DEFAULT_WEIGHT.unsigned_abs());
    Spread { attribute: attribute.to_owned(), weight, targets }
}

/// Warns about preferences in a job that runs on every node, where they have no effect.
pub fn check(job: &ObjectReader, spec: &JobSpec) {
    let warn = |owner: &str, key: &str, is_set: bool| {
        if is_set && spec.kind.runs_on_every_node() {
            let name = hcl_name(key);
            let kind = spec.kind.as_str();
            let message = format!("{name} has no effect in a {kind} job, which runs on every node that suits it");
            job.reporter_at(&format!("{owner}/{key}")).warn("", message);
        }
    };
    warn("", "Affinities", !spec.affinities.is_empty());
    warn("", "Spreads", !spec.spreads.is_empty());
    for (index, group) in spec.groups.iter().enumerate() {
        let owner = format!("/TaskGroups/{index}");
        warn(&owner, "Affinities", !group.affinities.is_empty());
        warn(&owner, "Spreads", !group.spreads.is_empty());
        for (index, task) in group.tasks.iter().enumerate() {
            warn(&format!("{owner}/Tasks/{index}"), "Affinities", !task.affinities.is_empty());
        }
    }
}

pub fn write_affinities(affinities: &[Affinity]) -> Option<Vec<Value>> {
    non_empty_list(affinities.iter().map(|Affinity { condition, weight }| {
        let mut block = write::constraint(condition);
        block["Weight"] = (*weight).into();
        block
    }))
}

pub fn write_spreads(spreads: &[Spread]) -> Option<Vec<Value>> {
    non_empty_list(spreads.iter().map(|Spread { attribute, weight, targets }| {
        let targets =
            non_empty_list(targets.iter().map(|(value, percent)| object!({"Value": value, "Percent": percent})));
        object!({"Attribute": attribute, "Weight": weight, "SpreadTarget": targets})
    }))
}
