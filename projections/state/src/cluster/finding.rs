//! A finding's row: the orphans that gc reported together on one node, and how they were resolved.

use orch_model::orphan::Orphan;
use orch_model::record::Stamp;
use orch_model::{FindingId, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: FindingId,
    pub node: NodeId,
    pub orphans: Vec<Orphan>,
    pub detected: Stamp,
    /// `None` while the finding is open.
    pub resolution: Option<Resolution>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    /// How the orphans were resolved, for people to read.
    pub how: String,
    pub at: Stamp,
}
