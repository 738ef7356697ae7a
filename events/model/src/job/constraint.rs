//! Conditions that a node must meet to run a group.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Either side is plain text, or one property of the node such as `${attr.kernel.name}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Constraint {
    pub left: String,
    pub operator: Operator,
    pub right: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Regexp,
    /// A version range in which a pre-release matches only another pre-release.
    Version,
    /// A version range under strict Semantic Versioning order.
    Semver,
    SetContains,
    SetContainsAny,
    IsSet,
    IsNotSet,
    /// No two allocs share a node.
    DistinctHosts,
    /// At most `right` allocs (one when it is empty) share a value of the property in `left`.
    DistinctProperty,
}

impl Operator {
    /// How a job file spells it.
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

/// A condition that draws allocs to the nodes that meet it, or with a negative weight keeps them away.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Affinity {
    pub condition: Constraint,
    /// From -100 to 100.
    pub weight: i8,
}

/// A wish to share a group's allocs out among the values of a node property.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Spread {
    pub attribute: String,
    /// From 1 to 100.
    pub weight: u8,
    /// Values and their percentages. The other values share what is left; with none, all share evenly.
    pub targets: Vec<(String, u8)>,
}
