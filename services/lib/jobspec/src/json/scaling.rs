//! Reads a group's `count` with the `scaling` block that bounds it, and writes that block.

use orch_model::job::{JobKind, JobVersion, Scaling};
use serde_json::Value;

use super::limits;
use super::object::object;
use super::object_reader::ObjectReader;

const SET_BY_THE_SERVER: [&str; 5] = ["ID", "Namespace", "Target", "CreateIndex", "ModifyIndex"];

/// Returns the group's count and its `scaling` block. `count` defaults to the block's `min`, and `min` to `count`.
pub fn read(group: &mut ObjectReader, kind: JobKind) -> (u32, Option<Scaling>) {
    let count = group.number("Count", 0..=limits::COUNT);
    let scaling = group.optional_block("Scaling", |block| scaling(block, count.unwrap_or(1)));
    let count = count.or(scaling.as_ref().map(|scaling| scaling.min)).unwrap_or(1);
    if kind.runs_on_every_node() && count > 1 {
        let message = format!("count is {count}, but a {} job runs once on each node", kind.as_str());
        group.error_with_help("Count", message, "remove count");
    }
    match scaling {
        Some(Scaling { min, max, .. }) if min > max => {
            group.error("Scaling", format!("scaling's min, {min}, is more than its max, {max}"));
        }
        Some(Scaling { min, max, .. }) if !(min..=max).contains(&count) => {
            group.error("Count", format!("count is {count}, and scaling allows only {min} to {max}"));
        }
        _ => {}
    }
    (count, scaling)
}

fn scaling(block: &mut ObjectReader, count: u32) -> Scaling {
    for key in SET_BY_THE_SERVER {
        block.take(key);
    }
    // Only validates: `horizontal` is the one allowed value.
    block.choice("Type", &[("horizontal", ())]);
    if block.peek("Max").is_none() {
        block.error("Max", "scaling has no max");
    }
    let policy = block.take("Policy");
    if policy.is_some_and(|policy| !policy.is_object()) {
        block.error("Policy", "scaling's policy must be a block");
    }
    Scaling {
        min: block.number("Min", 0..=limits::COUNT).unwrap_or(count),
        max: block.number("Max", 0..=limits::COUNT).unwrap_or(limits::COUNT),
        enabled: block.flag("Enabled").unwrap_or(true),
        policy: policy.map(Value::to_string).unwrap_or_default(),
    }
}

/// Writes the `scaling` block of the group named `group`. The caller must fill in `CreateIndex` and `ModifyIndex`.
pub fn write_scaling(version: &JobVersion, group: &str, scaling: &Scaling) -> Value {
    object!({
        "ID": Scaling::id(version.incarnation, group),
        "Type": "horizontal",
        "Target": object!({"Namespace": version.job.namespace(), "Job": version.job.id(), "Group": group}),
        "CreateIndex": 0,
        "ModifyIndex": 0,
        "Min": scaling.min,
        "Max": scaling.max,
        "Enabled": scaling.enabled,
        "Policy": serde_json::from_str::<Value>(&scaling.policy).ok(),
    })
}
