//! Reads `constraint` blocks, and checks all of each that can be checked without a node.

use orch_model::job::pattern::{Pattern, PatternError};
use orch_model::job::{Constraint, Operator, VersionRange, compile_pattern};

use super::cursor::{Cursor, quote, suggest};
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

/// The start of each attribute that Nomad's server constrains a job by unasked, for what orch has built in. A job that
/// was read from Nomad's API has these.
const BUILT_IN: [&str; 3] =
    ["${attr.nomad.service_discovery}", "${attr.consul.version}", "${attr.plugins.cni.version."];

pub fn read_all(owner: &mut Cursor, level: Level) -> Vec<Constraint> {
    owner
        .blocks("Constraints", limits::CONSTRAINTS, |block| read(block, level).filter(|it| is_needed(block, it)))
        .into_iter()
        .flatten()
        .collect()
}

fn is_needed(block: &Cursor, constraint: &Constraint) -> bool {
    let asks_for_it = matches!(constraint.operator, Operator::Semver | Operator::Version | Operator::IsSet)
        || (constraint.operator == Operator::Equal && constraint.right == "true");
    let is_built_in = asks_for_it && BUILT_IN.iter().any(|start| constraint.left.starts_with(start));
    if is_built_in {
        block.warn(
            "LTarget",
            format!("the constraint on {} is left out, as orch has that built in", quote(&constraint.left)),
        );
    }
    !is_built_in
}

/// `None` for a constraint that is switched off, or whose operator is unknown.
pub fn read(block: &mut Cursor, level: Level) -> Option<Constraint> {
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

pub fn check_property(block: &Cursor, key: &str, side: &str) {
    let open_ended = side.ends_with('}') && (side.starts_with("${attr.") || side.starts_with("${meta."));
    if side.starts_with("${") && !open_ended && !NODE_PROPERTIES.contains(&side) {
        let known = [&NODE_PROPERTIES[..], &["${attr.NAME}", "${meta.NAME}"]].concat();
        block.error_with_help(key, format!("{} is not a property of a node", quote(side)), suggest(side, &known));
    }
}

/// The error completes the sentence "the value ...".
fn check_value(block: &Cursor, operator: Operator, value: &str) -> Result<(), String> {
    let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
    match operator {
        Operator::IsSet | Operator::IsNotSet => require(value.is_empty(), "must be left out"),
        Operator::DistinctHosts => require(matches!(value, "" | "true" | "false"), "must be true or false"),
        Operator::DistinctProperty => require(
            value.is_empty() || value.parse::<u32>().is_ok_and(|most| most > 0),
            "must be a whole number, 1 or more",
        ),
        _ if value.is_empty() => Err("is missing".to_owned()),
        // Only a node can supply it.
        _ if value.starts_with("${") => Ok(()),
        Operator::Regexp => check_pattern(block, value),
        Operator::Version | Operator::Semver => {
            VersionRange::parse(value, operator).map(drop).map_err(|error| format!("is not a range: {error}"))
        }
        _ => Ok(()),
    }
}

fn check_pattern(block: &Cursor, pattern: &str) -> Result<(), String> {
    let mut seen = block.report.patterns.borrow_mut();
    if !seen.insert(pattern.to_owned()) {
        return Ok(());
    }
    if seen.len() > limits::PATTERNS {
        return Err(format!("is over the limit of {} different regular expressions in a job", limits::PATTERNS));
    }
    if let Err(PatternError::Invalid(reason)) = Pattern::check(pattern) {
        return Err(format!("is not a regular expression: {reason}"));
    }
    // A pattern is charged the least of a few sizes that it fits in.
    let spent = &block.report.pattern_bytes;
    let sizes = std::iter::successors(Some(limits::PATTERN_BYTES / limits::PATTERNS / 2), |size| Some(size * 2));
    for size in sizes.take_while(|size| spent.get() + size <= limits::PATTERN_BYTES) {
        if compile_pattern(pattern, size).is_ok() {
            spent.set(spent.get() + size);
            return Ok(());
        }
    }
    spent.set(limits::PATTERN_BYTES);
    let most = limits::PATTERN_BYTES >> 20;
    Err(format!(
        "takes the job's regular expressions past {most} MiB when compiled; write + in place of a long {{N,M}}"
    ))
}
