//! The log: one total order of records, behind one trait.

use crate::{Actor, Event, Index, Subject};

/// The most bytes in one record.
pub const MAX_RECORD_BYTES: usize = 512 * 1024;

/// The most records in one atomic batch.
pub const MAX_BATCH_RECORDS: usize = 1_000;

/// What a core has decided to append: all of it or none. The first proposal is on the writer's own subject, and is the
/// one that is fenced.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft(pub Vec<Proposal>);

/// A record that has no id or time yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Proposal {
    pub subject: Subject,
    pub actor: Actor,
    pub cause: Option<Index>,
    pub events: Vec<Event>,
}
