//! The limits on a group's count, and the scaling events that clients report. orch itself never scales a job.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::id::ScalingId;
use crate::{EvalId, Incarnation, Name, is_default};

/// The `scaling` block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scaling {
    /// The lowest count that the group may have.
    pub min: u32,
    /// The highest count that the group may have.
    pub max: u32,
    /// Whether an autoscaler should act on the policy. The limits apply either way.
    pub enabled: bool,
    /// A JSON object for an autoscaler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: String,
}

impl Scaling {
    /// The id of a group's scaling policy. It is derived, so it is the same in every version and need not be stored.
    pub fn id(incarnation: Incarnation, group: &str) -> ScalingId {
        let digest = Sha256::new().chain_update(incarnation.as_u128().to_be_bytes()).chain_update(group).finalize();
        ScalingId::from_u128(digest.iter().take(16).fold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    }
}

/// A scaling event: a request to scale a group, or an autoscaler's explanation of why it made none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ScalingNote {
    /// The group's name.
    pub group: Name,
    /// The group's count before the request.
    pub previous_count: u32,
    /// The new count. Absent if the request did not set one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    /// The client's explanation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// Whether the client reported an error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: bool,
    /// A JSON object from the client.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: String,
    /// The eval that the new count opened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub eval: Option<EvalId>,
}

impl ScalingNote {
    /// The size of the ring buffer in which a job keeps its scaling events.
    pub const SLOTS: u8 = 64;
}
