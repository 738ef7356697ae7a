//! Lost records, and an operator's decision to go on without them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Epoch, Index, is_default};

/// A span of records of which no copy is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hole {
    /// The index of the first lost record.
    pub first: Index,
    /// The index of the last lost record.
    pub last: Index,
    pub loss: Loss,
    /// Whether an operator has decided to go on without the records.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted: bool,
}

/// What was lost with a hole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// Only history was lost. The records went missing from the archive, and a later base still has their effect on the
    /// state.
    History,
    /// State was lost too. The records went missing before they were archived, so their effect is lost with them.
    State,
}

impl Hole {
    pub fn new(first: Index, last: Index, loss: Loss) -> Self {
        Self { first, last, loss, accepted: false }
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// Whether the hole has lost changes to the state, and no operator has accepted that yet. State that is folded
    /// across such a hole cannot be trusted.
    pub fn taints_state(&self) -> bool {
        self.loss == Loss::State && !self.accepted
    }

    /// Inserts this hole into a sorted list, unless the list covers it already, and removes the holes that it covers. A
    /// hole that is not accepted never displaces one that is.
    pub fn add_to(self, holes: &mut Vec<Self>) {
        let subsumes = |one: &Self, other: &Self| one.covers(other) && one.accepted >= other.accepted;
        if !holes.iter().any(|known| subsumes(known, &self)) {
            holes.retain(|known| !subsumes(&self, known));
            holes.insert(holes.partition_point(|known| *known < self), self);
        }
    }
}

impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "a hole at index {}", self.first)
        } else {
            write!(f, "a hole from index {} to {}", self.first, self.last)
        }
    }
}

/// The content of `LogRecovered`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Recovery {
    /// The log's next epoch. Null if the log keeps the epoch of this record.
    pub epoch: Option<Epoch>,
    /// The highest index that the log is known to have reached before it was rewound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewound_from: Option<Index>,
    /// The holes that the operator accepts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holes: Vec<Hole>,
    /// Live allocs whose job was lost. They are dropped from the state, so that their tasks keep running as strays
    /// instead of being stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<AllocId>,
}
