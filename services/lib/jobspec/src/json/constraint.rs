//! Reads `constraint` blocks, and checks them as far as is possible without a node.

use orch_model::job::pattern::{Pattern, PatternError};
use orch_model::job::{Constraint, Operator, VersionRange, compile_pattern};

use super::object_reader::{ObjectReader, quote, suggest};
use super::{Level, limits};

const OPERATORS: [(&str, Operator); 19] = [
    ("=", Operator::Equal),
    ("==", Operator::Equal),
    ("is", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("not", Operator::NotEqual),
    ("<", Operator::Less),
    ("<=", Operator::LessOrEqual),
    (">", Operator::Greater),
    (">=", Operator::GreaterOrEqual),
    ("regexp", Operator::Regexp),
    ("version", Operator::Version),
    ("semver", Operator::Semver),
    ("set_contains", Operator::SetContains),
    ("set_contains_all", Operator::SetContains),
    ("set_contains_any", Operator::SetContainsAny),
    ("is_set", Operator::IsSet),
    ("is_not_set", Operator::IsNotSet),
    ("distinct_hosts", Operator::DistinctHosts),
    ("distinct_property", Operator::DistinctProperty),
];

const NODE_PROPERTIES: [&str; 5] =
    ["${node.unique.id}", "${node.unique.name}", "${node.datacenter}", "${node.class}", "${node.pool}"];

/// Nomad's server adds implicit constraints to a job that needs service discovery, Consul or CNI plugins, and a job
/// that is exported from Nomad still has them. orch has these features built in, so it drops such constraints. These
/// are the prefixes of their attributes.
const BUILT_IN_FEATURES: [&str; 3] =
    ["${attr.nomad.service_discovery}", "${attr.consul.version}", "${attr.plugins.cni.version."];

pub fn read_all(owner: &mut ObjectReader, level: Level) -> Vec<Constraint> {
    owner
        .blocks("Constraints", limits::CONSTRAINTS, |block| {
            read(block, level).filter(|constraint| is_needed(block, constraint))
        })
        .into_iter()
        .flatten()
        .collect()
}

/// Returns false, with a warning, for a constraint that only requires a feature which orch has built in.
fn is_needed(block: &ObjectReader, constraint: &Constraint) -> bool {
    let requires_feature = matches!(constraint.operator, Operator::Semver | Operator::Version | Operator::IsSet)
        || (constraint.operator == Operator::Equal && constraint.right == "true");
    let is_built_in = requires_feature && BUILT_IN_FEATURES.iter().any(|prefix| constraint.left.starts_with(prefix));
    if is_built_in {
        block.warn(
            "LTarget",
            format!("the constraint on {} is left out, as orch has that built in", quote(&constraint.left)),
        );
    }
    !is_built_in
}

/// Reads one constraint. Returns `None` for `distinct_hosts = false`, which has no effect, and for an unknown operator.
pub fn read(block: &mut ObjectReader, level: Level) -> Option<Constraint> {
    let left = block.text("LTarget").unwrap_or_default();
    let right = block.text("RTarget").unwrap_or_default();
    let operator = if block.take_is_set("Operand") { block.choice("Operand", &OPERATORS)? } else { Operator::Equal };
    let name = operator.as_str();

    check_property(block, "LTarget", left);
    check_property(block, "RTarget", right);
    if left.is_empty() && operator != Operator::DistinctHosts {
        block.error("LTarget", format!("a constraint with the operator {name:?} needs an attribute"));
    }
    if level == Level::Task && matches!(operator, Operator::DistinctHosts | Operator::DistinctProperty) {
        block.error_with_help("Operand", format!("{name} cannot be set on a task"), "move it to the group or the job");
    }
    if let Err(problem) = check_value(block, operator, right) {
        block.error("RTarget", format!("the value of a constraint with the operator {name:?} {problem}"));
    }
    let switched_off = operator == Operator::DistinctHosts && right == "false";
    (!switched_off).then(|| Constraint { left: left.to_owned(), operator, right: right.to_owned() })
}

/// Checks that an operand of the form `${...}` names a property that a node can have.
pub fn check_property(block: &ObjectReader, key: &str, operand: &str) {
    let is_attr_or_meta = operand.ends_with('}') && (operand.starts_with("${attr.") || operand.starts_with("${meta."));
    if operand.starts_with("${") && !is_attr_or_meta && !NODE_PROPERTIES.contains(&operand) {
        let known = [&NODE_PROPERTIES[..], &["${attr.NAME}", "${meta.NAME}"]].concat();
        block.error_with_help(key, format!("{} is not a property of a node", quote(operand)), suggest(operand, &known));
    }
}

/// Checks that `value` suits the operator. The error completes the sentence "the value ...".
fn check_value(block: &ObjectReader, operator: Operator, value: &str) -> Result<(), String> {
    let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
    match operator {
        Operator::IsSet | Operator::IsNotSet => require(value.is_empty(), "must be left out"),
        Operator::DistinctHosts => require(matches!(value, "" | "true" | "false"), "must be true or false"),
        Operator::DistinctProperty => require(
            value.is_empty() || value.parse::<u32>().is_ok_and(|max| max > 0),
            "must be a whole number, 1 or more",
        ),
        _ if value.is_empty() => Err("is missing".to_owned()),
        // The value is a node's property, so it cannot be checked here.
        _ if value.starts_with("${") => Ok(()),
        Operator::Regexp => check_pattern(block, value),
        Operator::Version | Operator::Semver => {
            VersionRange::parse(value, operator).map(drop).map_err(|error| format!("is not a range: {error}"))
        }
        _ => Ok(()),
    }
}

fn check_pattern(block: &ObjectReader, pattern: &str) -> Result<(), String> {
    let mut seen = block.state.patterns.borrow_mut();
    if !seen.insert(pattern.to_owned()) {
        return Ok(());
    }
    if seen.len() > limits::PATTERNS {
        return Err(format!("is over the limit of {} different regular expressions in a job", limits::PATTERNS));
    }
    if let Err(PatternError::Invalid(reason)) = Pattern::check(pattern) {
        return Err(format!("is not a regular expression: {reason}"));
    }
    // The regex crate does not report a pattern's compiled size, but it can enforce a limit on it. So compile with
    // limits that double, and count the first limit that is enough as the pattern's size.
    let spent = &block.state.pattern_bytes;
    let sizes = std::iter::successors(Some(limits::PATTERN_BYTES / limits::PATTERNS / 2), |size| Some(size * 2));
    for size in sizes.take_while(|size| spent.get() + size <= limits::PATTERN_BYTES) {
        if compile_pattern(pattern, size).is_ok() {
            spent.set(spent.get() + size);
            return Ok(());
        }
    }
    spent.set(limits::PATTERN_BYTES);
    let max = limits::PATTERN_BYTES >> 20;
    Err(format!("takes the job's regular expressions past {max} MiB when compiled; write + in place of a long {{N,M}}"))
}
