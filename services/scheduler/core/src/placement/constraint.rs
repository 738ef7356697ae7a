//! Checks one constraint against one node.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::NodeId;
use orch_model::eval::Obstacle;
use orch_model::job::{Constraint, Operator, VersionRange, compile_pattern};
use orch_model::node::NodeInfo;
use regex::Regex;

/// The size limit for a compiled pattern that is written in a job. It is generous, because such a pattern was validated
/// when the job was submitted.
const JOB_PATTERN_BYTES: usize = 10 << 20;
/// The size limit for a compiled pattern that comes from a node's property. It is low, because such a pattern is
/// compiled anew for each node.
const NODE_PATTERN_BYTES: usize = 64 << 10;
const MAX_CACHED_PATTERNS: usize = 256;

/// A constraint, with its regular expression or version range compiled if that is the same for every node.
#[derive(Debug)]
pub(super) struct CompiledConstraint {
    pub constraint: Constraint,
    pattern: Option<Arc<Pattern>>,
}

/// Caches compiled patterns by operator and text, because the groups of a job often share them.
#[derive(Default)]
pub(super) struct PatternCache(BTreeMap<(&'static str, String), Option<Arc<Pattern>>>);

impl PatternCache {
    fn get(&mut self, operator: Operator, text: &str) -> Option<Arc<Pattern>> {
        if self.0.len() >= MAX_CACHED_PATTERNS {
            self.0.clear();
        }
        let compile = || Pattern::parse(operator, text, JOB_PATTERN_BYTES).map(Arc::new);
        self.0.entry((operator.as_str(), text.to_owned())).or_insert_with(compile).clone()
    }
}

#[derive(Debug)]
enum Pattern {
    Regexp(Regex),
    Versions(VersionRange),
}

impl Pattern {
    fn parse(operator: Operator, text: &str, max_bytes: usize) -> Option<Self> {
        match operator {
            Operator::Regexp => compile_pattern(text, max_bytes).ok().map(Self::Regexp),
            _ => VersionRange::parse(text, operator).ok().map(Self::Versions),
        }
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Regexp(regexp) => regexp.is_match(text),
            Self::Versions(range) => range.matches(text),
        }
    }
}

impl CompiledConstraint {
    pub fn new(constraint: Constraint, patterns: &mut PatternCache) -> Self {
        let has_pattern = matches!(constraint.operator, Operator::Regexp | Operator::Version | Operator::Semver);
        let is_literal = has_pattern && property_name(&constraint.right).is_none();
        let pattern = if is_literal { patterns.get(constraint.operator, &constraint.right) } else { None };
        Self { constraint, pattern }
    }

    /// Whether the node meets the constraint. For the `distinct_*` operators, this only checks that the node has the
    /// property. `DistinctRules` checks where the job's other allocs are.
    pub fn holds_on(&self, id: NodeId, node: &NodeInfo) -> bool {
        let Constraint { left, operator, right } = &self.constraint;
        match (operator, resolve(left, id, node), resolve(right, id, node)) {
            (Operator::DistinctHosts, ..) => true,
            (Operator::IsSet | Operator::DistinctProperty, left, _) => left.is_some(),
            (Operator::IsNotSet, left, _) => left.is_none(),
            (Operator::NotEqual, left, right) => left != right,
            (_, None, _) | (_, _, None) => false,
            (Operator::Equal, Some(left), Some(right)) => left == right,
            (Operator::Less, Some(left), Some(right)) => compare(&left, &right).is_lt(),
            (Operator::LessOrEqual, Some(left), Some(right)) => compare(&left, &right).is_le(),
            (Operator::Greater, Some(left), Some(right)) => compare(&left, &right).is_gt(),
            (Operator::GreaterOrEqual, Some(left), Some(right)) => compare(&left, &right).is_ge(),
            (Operator::SetContains, Some(left), Some(right)) => members(&right).all(|member| has_member(&left, member)),
            (Operator::SetContainsAny, Some(left), Some(right)) => {
                members(&right).any(|member| has_member(&left, member))
            }
            (Operator::Regexp | Operator::Version | Operator::Semver, Some(left), Some(right)) => match &self.pattern {
                Some(pattern) => pattern.matches(&left),
                None => {
                    Pattern::parse(*operator, &right, NODE_PATTERN_BYTES).is_some_and(|pattern| pattern.matches(&left))
                }
            },
        }
    }
}

/// Describes a constraint that a node does not meet. The text is cut short, because it is stored in the log.
pub(super) fn unmet_constraint(constraint: &Constraint) -> Obstacle {
    const MAX_CHARS: usize = 200;
    Obstacle::Constraint(constraint.to_string().chars().take(MAX_CHARS).collect())
}

/// Returns an operand's value on this node: the node's property for `${...}`, and otherwise the text itself. Returns
/// `None` for a property that the node lacks.
pub(super) fn resolve<'a>(operand: &'a str, id: NodeId, node: &'a NodeInfo) -> Option<Cow<'a, str>> {
    property_name(operand).map_or(Some(operand.into()), |name| node.property(id, name))
}

fn property_name(operand: &str) -> Option<&str> {
    operand.strip_prefix("${")?.strip_suffix('}').map(str::trim)
}

/// Compares as numbers if both operands are numbers, and otherwise as text.
fn compare(left: &str, right: &str) -> Ordering {
    let integers = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    let decimals = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
    integers().or_else(decimals).unwrap_or_else(|| left.cmp(right))
}

fn members(set: &str) -> impl Iterator<Item = &str> {
    set.split(',').map(str::trim)
}

fn has_member(set: &str, member: &str) -> bool {
    members(set).any(|candidate| candidate == member)
}

#[cfg(test)]
mod tests {
    use super::Operator::*;
    use super::*;
    use crate::tests::fixtures;

    #[test]
    fn operators_behave_as_documented() {
        let mut node = fixtures::node("n");
        for (key, value) in [("cores", "16"), ("flags", "sse, avx"), ("kernel", "6.1.0")] {
            node.attributes.insert(key.into(), value.into());
        }
        let cases = [
            ("${node.datacenter}", Equal, "dc1", true),
            ("${meta.absent}", Equal, "", false),
            ("${meta.absent}", NotEqual, "x", true),
            ("${attr.cores}", Greater, "8", true),
            ("${attr.cores}", LessOrEqual, "15.5", false),
            ("${node.unique.name}", Less, "o", true),
            ("${attr.flags}", SetContains, "avx,sse", true),
            ("${attr.flags}", SetContains, "avx,neon", false),
            ("${attr.flags}", SetContainsAny, "avx,neon", true),
            ("${attr.kernel}", Regexp, r"^6\.", true),
            ("${attr.kernel}", Version, ">= 5.10, < 6", false),
            ("${attr.kernel}", Semver, ">= 6.0.0", true),
            ("${attr.kernel}", IsSet, "", true),
            ("${attr.kernel}", IsNotSet, "", false),
            ("${meta.rack}", DistinctProperty, "", false),
        ];
        for (left, operator, right, expected) in cases {
            let check = CompiledConstraint::new(
                Constraint { left: left.into(), operator, right: right.into() },
                &mut PatternCache::default(),
            );
            assert_eq!(check.holds_on(NodeId::from_u128(1), &node), expected, "{}", check.constraint);
        }
    }
}
