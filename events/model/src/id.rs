//! Typed identifiers and counters, so that one kind cannot be passed where another is expected.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};
use uuid::Uuid;

/// A string that is usually short, such as a group's name. Cloning one never allocates.
pub type Name = SmolStr;

/// The only random number generator that a core may use. With the same seed, a core makes the same decisions.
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

    /// Derives an independent generator from this one.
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

            /// The first eight hex digits, which is how the id is shown to people.
            pub fn short(self) -> String {
                format!("{:08x}", self.0.as_u128() >> 96)
            }

            /// The range of ids that start with `prefix`, or `None` if no id can.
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
    /// The id of an alloc: one copy of a task group, on one node.
    AllocId;
    /// The id of an eval: one request to reconcile a job.
    EvalId;
    /// The id of a deployment: the rollout of one version of a job.
    DeploymentId;
    /// The id of a node.
    NodeId;
    /// Tells apart jobs that have had the same ID. Purging a job and registering it again starts a new incarnation.
    Incarnation;
    /// Identifies one generation of a log. A restore or a recovery starts a new epoch.
    Epoch;
    /// The id of a record. If an append times out, its writer looks for this id to learn whether it succeeded.
    RecordId;
    /// The id of one registration of a node, which is its request for a full sync.
    RegistrationId;
    /// The id of one run of a scheduler process.
    SchedulerId;
    /// The id of one group's `scaling` block.
    ScalingId;
    /// The id of an exec session: one command that a user runs inside a task.
    ExecId;
    /// The id of a finding: the orphans that gc detected together on one node.
    FindingId;
    /// The public id of an ACL token. Unlike the token's secret, it is safe to show.
    AccessorId;
    /// The id of one request to rebuild or verify the projections.
    OperationId;
}

/// The lowest and the highest UUID that start with the hex digits of `prefix`.
fn prefix_bounds(prefix: &str) -> Option<(u128, u128)> {
    let mut first = 0_u128;
    let mut free_bits = u128::BITS;
    for digit in prefix.chars().filter(|&c| c != '-') {
        free_bits = free_bits.checked_sub(4)?;
        first |= u128::from(digit.to_digit(16)?) << free_bits;
    }
    Some((first, first | u128::MAX.checked_shr(u128::BITS - free_bits).unwrap_or(0)))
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
    /// A record's position in the log. The first record is at 1, so 0 means "before everything".
    Index;
    /// A job's version. Each incarnation counts from 0.
    Version;
    /// How many records of orders a node has been sent. A node that sees a gap in the count has missed an order.
    OrderCount;
}

/// A job, as `namespace/ID`. A namespace never contains a slash, but an ID may.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct JobKey(SmolStr);

impl JobKey {
    pub const DEFAULT_NAMESPACE: &str = "default";

    /// Returns `None` if the namespace contains a slash, because the key could then be mistaken for another job's.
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
