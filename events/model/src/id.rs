//! Typed identifiers and counters, so that one kind can never stand in for another.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};
use uuid::Uuid;

/// A short piece of users' text, such as a group's name. Cloning one never allocates.
pub type Name = SmolStr;

/// The only source of chance that a core may use. Seeding it makes the core repeat itself exactly.
#[derive(Debug, Clone)]
pub struct Entropy(Xoshiro256PlusPlus);

impl Entropy {
    #[expect(clippy::disallowed_methods, reason = "shells call this, and pass the result to the cores")]
    pub fn from_os() -> Self {
        Self(rand::make_rng())
    }

    pub fn from_seed(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// A generator of its own for another owner.
    pub fn fork(&mut self) -> Self {
        Self(Xoshiro256PlusPlus::from_rng(&mut self.0))
    }

    /// A number in `0..bound`, or 0 when that range is empty.
    pub fn below(&mut self, bound: u64) -> u64 {
        if bound == 0 { 0 } else { self.0.random_range(0..bound) }
    }

    fn uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.0.random()).into_uuid()
    }
}

macro_rules! uuid_ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(transparent)]
        pub struct $name(Uuid);

        impl $name {
            pub fn random(entropy: &mut Entropy) -> Self {
                Self(entropy.uuid())
            }

            pub const fn from_u128(bits: u128) -> Self {
                Self(Uuid::from_u128(bits))
            }

            pub const fn as_u128(self) -> u128 {
                self.0.as_u128()
            }

            /// The first eight digits, which is how people name it.
            pub fn short(self) -> String {
                format!("{:08x}", self.0.as_u128() >> 96)
            }

            /// Every id that starts with `prefix`, or `None` when no id can.
            pub fn with_prefix(prefix: &str) -> Option<RangeInclusive<Self>> {
                let (first, last) = prefix_bounds(prefix)?;
                Some(Self::from_u128(first)..=Self::from_u128(last))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.0)
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

uuid_ids! {
    /// One copy of a task group, on one node.
    AllocId;
    /// One request to look at a job.
    EvalId;
    /// The rollout of one version of a job.
    DeploymentId;
    /// A node. It is generated, so it is safe in a subject.
    NodeId;
    /// One life of a job's name. Purging a job and registering it again starts another.
    Incarnation;
    /// One life of a log. A restore or a recovery starts [the next](Epoch::successor).
    Epoch;
    /// A record. Its writer looks for this to learn whether an unanswered append landed.
    RecordId;
    /// One request of a node for a full sync.
    RegistrationId;
    /// One run of a scheduler process.
    SchedulerId;
    /// The `scaling` block of one group.
    ScalingId;
    /// One command that a user runs inside a task.
    ExecId;
    /// One episode of orphans on a node.
    FindingId;
    /// An ACL token. Unlike its secret, this is safe to show.
    AccessorId;
    /// One order to rebuild or verify the projections.
    OperationId;
}

fn prefix_bounds(prefix: &str) -> Option<(u128, u128)> {
    let (mut first, mut open_bits) = (0_u128, u128::BITS);
    for digit in prefix.chars().filter(|&c| c != '-') {
        open_bits = open_bits.checked_sub(4)?;
        first |= u128::from(digit.to_digit(16)?) << open_bits;
    }
    Some((first, first | u128::MAX.checked_shr(u128::BITS - open_bits).unwrap_or(0)))
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }

            #[must_use]
            pub const fn previous(self) -> Self {
                Self(self.0.saturating_sub(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

counters! {
    /// A record's place in the log. The first record is at 1, so 0 means "before everything".
    Index;
    /// A job's version, from 0 in each incarnation.
    Version;
    /// How many assign records a node has been sent. A node that sees it skip has missed an order.
    OrderCount;
}

/// A job's namespace and ID, kept as `namespace/ID`. A namespace holds no slash; an ID may hold anything.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct JobKey(SmolStr);

impl JobKey {
    pub const DEFAULT_NAMESPACE: &str = "default";

    /// `None` when the namespace holds a slash, and so could pass for the start of another job's ID.
    pub fn new(namespace: &str, id: &str) -> Option<Self> {
        (!namespace.contains('/')).then(|| Self(format_smolstr!("{namespace}/{id}")))
    }

    pub fn in_default_namespace(id: &str) -> Self {
        Self(format_smolstr!("{}/{id}", Self::DEFAULT_NAMESPACE))
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn id(&self) -> &str {
        self.parts().1
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or((Self::DEFAULT_NAMESPACE, &self.0))
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.namespace() == Self::DEFAULT_NAMESPACE { self.id() } else { &self.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_an_id_finds_it() {
        let id = AllocId::random(&mut Entropy::from_seed(1));
        let text = id.to_string();
        for length in 0..=text.len() {
            assert!(AllocId::with_prefix(&text[..length]).unwrap().contains(&id), "{length}");
        }
        assert_eq!(AllocId::with_prefix(&text), Some(id..=id));
        assert!(text.starts_with(&id.short()));
    }

    #[test]
    fn a_prefix_finds_nothing_else() {
        let range = AllocId::with_prefix("a1b").unwrap();
        assert_eq!(range.start().to_string(), "a1b00000-0000-0000-0000-000000000000");
        assert_eq!(range.end().to_string(), "a1bfffff-ffff-ffff-ffff-ffffffffffff");
        assert_eq!(AllocId::with_prefix("xyz"), None);
        assert_eq!(AllocId::with_prefix(&"0".repeat(33)), None);
    }

    #[test]
    fn slashes_in_an_id_never_move_it_to_another_namespace() {
        let key = JobKey::new("team", "a/b").unwrap();
        assert_eq!((key.namespace(), key.id()), ("team", "a/b"));
        assert_eq!(JobKey::new("team/a", "b"), None);
    }
}
