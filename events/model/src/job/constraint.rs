//! Constraints, affinities and spreads, which say where a group must or should run.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A condition that a node must meet. Each side is plain text, or one node property such as `${attr.kernel.name}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Constraint {
    /// The block's `attribute`.
    pub left: String,
    pub operator: Operator,
    /// The block's `value`.
    pub right: String,
}

/// How a constraint compares its two sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
    /// `left` matches the regular expression in `right`.
    Regexp,
    /// A version range in which a pre-release matches only another pre-release.
    Version,
    /// A version range under strict Semantic Versioning order.
    Semver,
    /// The comma-separated list in `left` has every item of `right`.
    SetContains,
    /// The comma-separated list in `left` has at least one item of `right`.
    SetContainsAny,
    /// The node has the property in `left`.
    IsSet,
    /// The node lacks the property in `left`.
    IsNotSet,
    /// No two allocs share a node.
    DistinctHosts,
    /// At most `right` allocs (one if it is empty) share a value of the property in `left`.
    DistinctProperty,
}

impl Operator {
    /// The operator as a job file spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::Regexp => "regexp",
            Self::Version => "version",
            Self::Semver => "semver",
            Self::SetContains => "set_contains",
            Self::SetContainsAny => "set_contains_any",
            Self::IsSet => "is_set",
            Self::IsNotSet => "is_not_set",
            Self::DistinctHosts => "distinct_hosts",
            Self::DistinctProperty => "distinct_property",
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {} {}", self.left, self.operator.as_str(), self.right).trim())
    }
}

/// A preference for the nodes that meet a condition, or with a negative weight for those that do not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Affinity {
    pub condition: Constraint,
    /// From -100 to 100.
    pub weight: i8,
}

/// A preference for distributing a group's allocs over the values of a node property.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Spread {
    /// The node property, such as `${node.datacenter}`.
    pub attribute: String,
    /// From 1 to 100.
    pub weight: u8,
    /// Values, each with its percentage of the allocs. Other values share the remainder. With no targets, all values
    /// get equal shares.
    pub targets: Vec<(String, u8)>,
}
