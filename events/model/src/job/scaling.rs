//! The bounds on a group's count, and what those who change it have said. orch itself never scales a job.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::id::ScalingId;
use crate::{EvalId, Incarnation, Name, is_default};

/// The `scaling` block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scaling {
    pub min: u32,
    pub max: u32,
    /// Whether an autoscaler is to act on it. The bounds hold either way.
    pub enabled: bool,
    /// A JSON object for an autoscaler, or nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: String,
}

impl Scaling {
    /// It is the same in every version of a job, so it needs no storing.
    pub fn id(incarnation: Incarnation, group: &str) -> ScalingId {
        let digest = Sha256::new().chain_update(incarnation.as_u128().to_be_bytes()).chain_update(group).finalize();
        ScalingId::from_u128(digest.iter().take(16).fold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    }
}

/// A request to scale a group, or an autoscaler's word on why it made none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ScalingNote {
    pub group: Name,
    pub previous_count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: bool,
    /// A JSON object, or nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub eval: Option<EvalId>,
}

impl ScalingNote {
    /// A job keeps its notes in a ring of this many slots.
    pub const SLOTS: u8 = 64;
}
