//! The parts that the replies of several resources share.

use orch_model::Index;
use serde::Serialize;

/// The values of Nomad's response headers, which some replies repeat in their body.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct QueryMeta {
    pub index: Index,
    pub known_leader: bool,
    pub last_contact: u64,
    pub next_token: &'static str,
}

impl QueryMeta {
    pub fn of_read(index: Index) -> Self {
        Self { index, known_leader: true, ..Self::default() }
    }

    /// Nomad leaves `KnownLeader` false in the reply to a write.
    pub fn of_write(index: Index) -> Self {
        Self { index, ..Self::default() }
    }
}

/// A reply that only holds an index in the log.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WriteReply {
    pub index: Index,
}
