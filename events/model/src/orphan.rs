//! Orphans, as gc reports them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::Stamp;
use crate::{AllocId, JobKey, Timestamp, is_default};

/// An alloc about which the log and its node have disagreed for too long.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Orphan {
    pub kind: OrphanKind,
    pub alloc: AllocId,
    /// The alloc's job. Null for a stray whose job neither the log nor the node knows.
    pub job: Option<JobKey>,
    /// The record at which the disagreement began.
    pub since: Stamp,
    /// When the disagreement should have been over.
    pub deadline: Timestamp,
    /// What gc observed, for people to read.
    pub evidence: String,
    /// Whether this is a stray whose placement is not in this log. Only an operator ends such a stray, and its node is
    /// not treated as faulty because of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: bool,
}

/// How the log and a node disagree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OrphanKind {
    /// The alloc's job is stopped, purged or gone, but the alloc has not ended.
    Unwanted,
    /// The alloc was ordered to stop, but its node has reported no end.
    Unstopped,
    /// The alloc was placed, but its node has not acknowledged it.
    Unacked,
    /// A process or container runs that belongs to no live alloc.
    Stray,
    /// The alloc is reported as running, but has no process.
    Zombie,
}

impl fmt::Display for OrphanKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unwanted => "unwanted",
            Self::Unstopped => "unstopped",
            Self::Unacked => "unacked",
            Self::Stray => "stray",
            Self::Zombie => "zombie",
        })
    }
}
