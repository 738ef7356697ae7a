//! A reader's position in the log, and the entries that one read returns.

use serde::{Deserialize, Serialize};

use crate::id::RecordId;
use crate::{Entry, Index};

/// The position of the last message that a reader has read. The default is before the first record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cursor {
    pub index: Index,
    /// The id of the record at `index`, which lets the reader notice that the log was replaced or rewound. It is `None`
    /// if the message there was skipped because it is not a record of this log.
    pub record: Option<RecordId>,
}

/// The result of one read: the entries that were available, up to a limit. A message that is not a record of this log
/// only moves the cursor, so `entries` can be empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    pub entries: Vec<Entry>,
    pub cursor: Cursor,
}
