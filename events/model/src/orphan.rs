//! Orphans: places where the log's picture and a node's process table have parted ways for too long.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::Stamp;
use crate::{AllocId, JobKey, Timestamp, is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Orphan {
    pub kind: OrphanKind,
    pub alloc: AllocId,
    /// `None` for a stray of which neither the log nor its node knows the job.
    pub job: Option<JobKey>,
    /// The record that started the clock.
    pub since: Stamp,
    pub deadline: Timestamp,
    /// What was seen, in a sentence.
    pub evidence: String,
    /// A stray whose placement this log does not hold. Only an operator ends it, and nothing blames its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OrphanKind {
    /// Its job is stopped, purged or gone, and it has not ended.
    Unwanted,
    /// A stop was ordered, and no end was reported.
    Unstopped,
    /// It was placed, and never acknowledged.
    Unacked,
    /// Something runs that belongs to no live alloc.
    Stray,
    /// It is reported as running, with nothing behind it.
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
