//! Checks one constraint against one node.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::NodeId;
use orch_model::job::{Constraint, Operator, VersionRange, compile_pattern};
use orch_model::node::NodeInfo;
use regex::Regex;

/// How large a compiled pattern may be: one in a job, which was checked at submit, and one that a node supplies.
const JOB_PATTERN_BYTES: usize = 10 << 20;
const NODE_PATTERN_BYTES: usize = 64 << 10;
const MAX_KEPT_PATTERNS: usize = 256;

/// A constraint whose pattern, if it has one that is the same on every node, has been compiled.
#[derive(Debug)]
pub(crate) struct Check {
    pub constraint: Constraint,
    pattern: Option<Arc<Pattern>>,
}

/// The patterns that were compiled of late, as the groups of a job tend to share them.
#[derive(Default)]
pub(crate) struct Patterns(BTreeMap<(&'static str, String), Option<Arc<Pattern>>>);

impl Patterns {
    fn get(&mut self, operator: Operator, text: &str) -> Option<Arc<Pattern>> {
        if self.0.len() >= MAX_KEPT_PATTERNS {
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
    fn parse(operator: Operator, text: &str, most_bytes: usize) -> Option<Self> {
        match operator {
            Operator::Regexp => compile_pattern(text, most_bytes).ok().map(Self::Regexp),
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

impl Check {
    pub fn new(constraint: Constraint, patterns: &mut Patterns) -> Self {
        let has_pattern = matches!(constraint.operator, Operator::Regexp | Operator::Version | Operator::Semver);
        let fixed = has_pattern && property_name(&constraint.right).is_none();
        let pattern = fixed.then(|| patterns.get(constraint.operator, &constraint.right)).flatten();
        Self { constraint, pattern }
    }

    /// The distinct operators also depend on where other allocs are, which is the placer's to check.
    pub fn holds_on(&self, id: NodeId, node: &NodeInfo) -> bool {
        let Constraint { left, operator, right } = &self.constraint;
        let (left, right) = (resolve(left, id, node), resolve(right, id, node));
        match (operator, left, right) {
            (Operator::DistinctHosts, ..) => true,
            (Operator::IsSet | Operator::DistinctProperty, left, _) => left.is_some(),
            (Operator::IsNotSet, left, _) => left.is_none(),
            (Operator::NotEqual, left, right) => left != right,
            (_, None, _) | (_, _, None) => false,
            (Operator::Equal, Some(left), Some(right)) => left == right,
            (Operator::Less, Some(left), Some(right)) => order(&left, &right).is_lt(),
            (Operator::LessOrEqual, Some(left), Some(right)) => order(&left, &right).is_le(),
            (Operator::Greater, Some(left), Some(right)) => order(&left, &right).is_gt(),
            (Operator::GreaterOrEqual, Some(left), Some(right)) => order(&left, &right).is_ge(),
            (Operator::SetContains, Some(left), Some(right)) => members(&right).all(|it| has_member(&left, it)),
            (Operator::SetContainsAny, Some(left), Some(right)) => members(&right).any(|it| has_member(&left, it)),
            (Operator::Regexp | Operator::Version | Operator::Semver, Some(left), Some(right)) => match &self.pattern {
                Some(pattern) => pattern.matches(&left),
                None => Pattern::parse(*operator, &right, NODE_PATTERN_BYTES).is_some_and(|it| it.matches(&left)),
            },
        }
    }
}

/// The value of one side on this node. `None` for a property that the node lacks.
pub(crate) fn resolve<'a>(side: &'a str, id: NodeId, node: &'a NodeInfo) -> Option<Cow<'a, str>> {
    property_name(side).map_or(Some(side.into()), |name| node.property(id, name))
}

fn property_name(side: &str) -> Option<&str> {
    side.strip_prefix("${")?.strip_suffix('}').map(str::trim)
}

/// As numbers where both are numbers, and otherwise as text.
fn order(left: &str, right: &str) -> Ordering {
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
    fn operators_judge_as_documented() {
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
            let check =
                Check::new(Constraint { left: left.into(), operator, right: right.into() }, &mut Patterns::default());
            assert_eq!(check.holds_on(NodeId::from_u128(1), &node), expected, "{}", check.constraint);
        }
    }
}
