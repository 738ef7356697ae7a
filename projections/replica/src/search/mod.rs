//! The search index: which records of the history concern a job, an alloc, a node or an actor.
//!
//! The index is derived from the history, and only saves time. Whatever it does not cover is read in full, so it may be
//! behind, missing or damaged without changing any answer.
//!
//! The fold adds each new record's *postings* to a buffer in memory. The task in `upkeep` moves that buffer to a table
//! on disk, and reads from the history whatever the fold has not added.

mod postings;
mod table;
mod upkeep;

use std::collections::BTreeSet;

use orch_model::recovery::Hole;
use orch_model::{Cursor, Delivery, Index};
use orch_state::search::Selection;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use self::postings::Postings;
use self::table::Table;
pub use self::upkeep::{Indexer, IndexerError};

/// The buffer takes no more records once it holds this many postings.
const MAX_BUFFERED: usize = 1 << 19;

/// One lookup returns at most this many indexes, so that its memory does not depend on the length of the history.
const MAX_FOUND: usize = 1 << 16;

#[derive(Default)]
pub struct SearchIndex {
    /// This is `None` unless an [`Indexer`] is at work.
    buffer: Mutex<Option<Buffer>>,
    /// A lookup holds the read lock throughout, so a change waits for the lookups that began before it.
    table: RwLock<Option<Table>>,
}

#[derive(Default)]
struct Buffer {
    coverage: Coverage,
    postings: Postings,
    /// The postings that are on their way to the table.
    saving: Postings,
    /// Whether a lookup has found the table unreadable.
    is_damaged: bool,
}

/// The part of the history that the index knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Coverage {
    /// The index knows the records after `origin` and up to `through`, except those in `holes`.
    origin: Index,
    through: Cursor,
    /// The spans that could not be read. An operator may still put their files back.
    holes: Vec<Hole>,
    /// If the base at `origin` is indexed, this has the last index in each of its parts.
    base_parts: Option<Vec<Index>>,
}

/// The result of a lookup.
#[derive(Debug, Default)]
pub(crate) struct Found {
    /// The records that may match, in order. No other record up to `through` does.
    pub indexes: Vec<Index>,
    pub through: Index,
}

/// Collects the first `MAX_FOUND` indexes in a span. When there are more, the span shrinks.
struct FirstIndexes {
    after: Index,
    through: Index,
    found: BTreeSet<Index>,
}

impl FirstIndexes {
    fn add(&mut self, index: Index) {
        if self.after < index && index <= self.through && self.found.insert(index) && self.found.len() > MAX_FOUND {
            self.through = self.found.pop_last().map_or(self.through, Index::previous);
        }
    }
}

impl SearchIndex {
    /// Adds the records of `delivery`, which follow the index `after`. It does nothing if that would leave a gap, or if
    /// the buffer is full.
    pub(crate) fn add(&self, after: Index, delivery: &Delivery) {
        let mut buffer = self.buffer.lock();
        let Some(Buffer { coverage, postings, .. }) = &mut *buffer else { return };
        let known = coverage.through.index;
        if after <= known && known < delivery.cursor.index && postings.len() < MAX_BUFFERED {
            delivery.entries.iter().filter(|entry| entry.index > known).for_each(|entry| postings.add(entry));
            coverage.through = delivery.cursor;
        }
    }

    /// The last index that is covered, or `None` if the index is not in use.
    pub fn through(&self) -> Option<Index> {
        self.buffer.lock().as_ref().map(|buffer| buffer.coverage.through.index)
    }

    /// Looks up the records that follow `after`, up to `through` at most. Returns `None` if the index does not cover
    /// the first of them. This blocks.
    pub(crate) fn look_up(&self, selection: &Selection, after: Index, through: Index) -> Option<Found> {
        self.look_up_in(selection, |coverage| {
            let hole = coverage.holes.iter().find(|hole| hole.last > after);
            let end = hole.map_or(coverage.through.index, |hole| hole.first.previous()).min(through);
            (coverage.origin <= after && after < end).then_some((after, end))
        })
    }

    /// Looks up the records in one part of the base at `cut`. Returns `None` if that base is not indexed. This blocks.
    pub(crate) fn look_up_in_base(&self, selection: &Selection, cut: Index, part: usize) -> Option<Vec<Index>> {
        let found = self.look_up_in(selection, |coverage| {
            let ends = coverage.base_parts.as_ref().filter(|_| coverage.origin == cut)?;
            Some((
                part.checked_sub(1).map_or(Some(&Index::ZERO), |previous| ends.get(previous)).copied()?,
                *ends.get(part)?,
            ))
        })?;
        (found.indexes.len() < MAX_FOUND).then_some(found.indexes)
    }

    /// The buffer is read before the table, so a posting that moves from one to the other meanwhile is not missed.
    fn look_up_in(
        &self,
        selection: &Selection,
        span: impl FnOnce(&Coverage) -> Option<(Index, Index)>,
    ) -> Option<Found> {
        let table = self.table.read();
        let (mut first, buffered) = {
            let buffer = self.buffer.lock();
            let buffer = buffer.as_ref().filter(|buffer| !buffer.is_damaged)?;
            let (after, through) = span(&buffer.coverage)?;
            (FirstIndexes { after, through, found: BTreeSet::new() }, [buffer.saving.clone(), buffer.postings.clone()])
        };
        buffered.iter().for_each(|postings| postings.look_up(selection, &mut first));
        if let Some(Err(error)) = table.as_ref().map(|table| table.look_up(selection, &mut first)) {
            tracing::warn!("the search index cannot be read, and is built again: {error}");
            self.buffer.lock().as_mut()?.is_damaged = true;
            return None;
        }
        Some(Found { indexes: first.found.into_iter().collect(), through: first.through })
    }
}
