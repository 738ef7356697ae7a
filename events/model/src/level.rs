//! Format levels, which let the processes of one cluster be upgraded one at a time.
//!
//! Each release that adds an event, or a field that an older process must not ignore, adds a level. Every process
//! declares the newest level that it reads, and the log records the level that the cluster may write.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A format level, which says which events and fields may be written. Whatever declares no level is at level 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct FormatLevel(pub u8);

impl FormatLevel {
    /// The level of orch 0.1.
    pub const ONE: Self = Self(1);
    /// The level of orch 0.2, which adds the keyring, recovery and sealed credentials in artifacts.
    pub const TWO: Self = Self(2);
    /// The newest level that this build reads.
    pub const NEWEST: Self = Self::TWO;
}

impl Default for FormatLevel {
    fn default() -> Self {
        Self::ONE
    }
}

impl fmt::Display for FormatLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
