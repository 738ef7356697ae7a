//! A reader's position in the log, and the entries that one read returns.

use serde::{Deserialize, Serialize};

use crate::id::RecordId;
use crate::{Entry, Index};

/// How far a reader has come. The default is before everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cursor {
    pub index: Index,
    /// The record at `index`, by which a log that was replaced or rewound is noticed. `None` at a skipped message.
    pub record: Option<RecordId>,
}

/// Whatever had arrived, up to a bound. Messages that are not this log's records only move the cursor, so `entries`
/// can be empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    pub entries: Vec<Entry>,
    pub cursor: Cursor,
}
