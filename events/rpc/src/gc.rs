//! The requests that an api service sends to gc, on [`Topic::Gc`](crate::Topic::Gc).

use orch_model::Index;
use serde::{Deserialize, Serialize};

use crate::Request;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GcRequest {
    /// Collect every object that had ended by index `through`, however recently, and compact the log.
    Collect { through: Index },
}

impl Request for GcRequest {
    type Message = Self;
    /// On success, an index at or after the last tombstone that this collection wrote.
    type Reply = Result<Index, GcError>;

    fn into_message(self) -> Self {
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum GcError {
    #[error("too many collections are waiting; try again")]
    Busy,
    #[error("what had ended was collected, but the log could not be compacted: {0}")]
    Compaction(String),
}
