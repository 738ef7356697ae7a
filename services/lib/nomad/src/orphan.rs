//! The orphans that the gc service has found. Nomad has no such resource.

use std::borrow::Cow;

use orch_model::orphan::OrphanKind;
use orch_model::{AllocId, FindingId, Index, Name, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

/// The orphans that were found together on one node.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Finding<'a> {
    #[serde(rename = "ID")]
    pub id: FindingId,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    /// Empty once the node has been collected.
    pub node_name: Name,
    /// `open` or `resolved`.
    pub status: Name,
    pub orphans: Vec<Orphan<'a>>,
    pub detected_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    /// How it was resolved, or empty.
    pub resolution: Cow<'a, str>,
    pub create_index: Index,
    pub modify_index: Index,
}

/// An alloc on which the log and a node disagree.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Orphan<'a> {
    pub kind: OrphanKind,
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    /// Empty if the job is not known.
    pub namespace: Name,
    /// Empty if the job is not known.
    #[serde(rename = "JobID")]
    pub job_id: Name,
    /// When the disagreement began.
    pub since: Timestamp,
    /// The index at which it began.
    pub since_index: Index,
    /// The time by which the log and the node should have agreed again.
    pub deadline: Timestamp,
    /// Text for people, which says what the log and the node each show.
    pub evidence: Cow<'a, str>,
    /// Whether it is a stray that the log has no record of placing. orch ends such a stray only on request.
    pub foreign: bool,
}

/// A stray that was told to end.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct EndedStray {
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    /// Whether its processes are gone yet.
    pub gone: bool,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
}
