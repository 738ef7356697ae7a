//! Records that are lost, and an operator's decision to go on without them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Epoch, Index, is_default};

/// A span of the history of which no copy is left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hole {
    pub first: Index,
    pub last: Index,
    pub loss: Loss,
    /// Whether an operator has decided to go on without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted: bool,
}

/// What a [`Hole`] costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// The records went missing from the archive. A later base still has what they did to the cluster.
    History,
    /// They went missing before they were archived, so what they did is lost too.
    State,
}

impl Hole {
    pub fn new(first: Index, last: Index, loss: Loss) -> Self {
        Self { first, last, loss, accepted: false }
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// Whether state that is folded past it may lack something that nobody has agreed to lose.
    pub fn taints_state(&self) -> bool {
        self.loss == Loss::State && !self.accepted
    }

    /// Adds it to a sorted list, in which it takes the place of the holes that it covers.
    pub fn add_to(self, holes: &mut Vec<Self>) {
        let says_more = |one: &Self, other: &Self| one.covers(other) && one.accepted >= other.accepted;
        if !holes.iter().any(|known| says_more(known, &self)) {
            holes.retain(|known| !says_more(&self, known));
            holes.insert(holes.partition_point(|known| *known < self), self);
        }
    }
}

impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "a hole at index {}", self.first),
            false => write!(f, "a hole from index {} to {}", self.first, self.last),
        }
    }
}

/// What `LogRecovered` says.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Recovery {
    /// The epoch that the log takes next. `None` when it keeps the one that this record has.
    pub epoch: Option<Epoch>,
    /// How far the log is known to have come before it was rewound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewound_from: Option<Index>,
    /// The holes that are accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holes: Vec<Hole>,
    /// Live allocs whose job was lost. The log drops them, so that their tasks run on as strays and are not stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<AllocId>,
}
