//! Reads only the records that the search index names.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::join_all;
use orch_model::archive::{Base, Segment};
use orch_model::{Cursor, Delivery, Entry, Index};
use orch_state::search::Selection;

use super::{History, HistoryError};

/// How many records of the hot log, and how many segments, are read at once.
const CONCURRENT_RECORDS: usize = 32;
const CONCURRENT_SEGMENTS: usize = 3;

/// A reader's progress through the records of a selection.
pub(super) struct Selected {
    selection: Arc<Selection>,
    /// The indexes that may match, from the reader's position up to `looked_up_through`.
    wanted: VecDeque<Index>,
    looked_up_through: Index,
}

pub(super) enum Step {
    Read(Delivery),
    /// Nothing up to this index matches, and the records after it have to be read in sequence. That is so where the
    /// search index ends, and where a record is not in its expected place. A reader in sequence knows how to deal with
    /// compactions, holes and outages.
    ReadInSequence {
        after: Index,
    },
}

impl Selected {
    pub fn new(selection: Selection) -> Self {
        Self { selection: Arc::new(selection), wanted: VecDeque::new(), looked_up_through: Index::ZERO }
    }

    /// Reads the next matching records after `after`. This is cancel-safe.
    pub async fn step(&mut self, history: &History, after: Index, through: Index) -> Step {
        let catalog = Arc::clone(&history.0.known.lock().catalog);
        if after < catalog.origin().index {
            return Step::ReadInSequence { after };
        }
        if after >= self.looked_up_through {
            let (handle, selection) = (history.clone(), Arc::clone(&self.selection));
            let found = history.archive().work(move || handle.search().look_up(&selection, after, through)).await;
            let Some(found) = found else { return Step::ReadInSequence { after } };
            (self.wanted, self.looked_up_through) = (found.indexes.into(), found.through);
        }
        self.wanted.drain(..self.wanted.partition_point(|&index| index <= after));
        let Some(&next) = self.wanted.front() else {
            let cursor = Cursor { index: self.looked_up_through, record: None };
            return Step::Read(Delivery { entries: Vec::new(), cursor });
        };
        let entries: Vec<_> = match (catalog.segments_after(next.previous()), &history.0.log) {
            (segments @ [_, ..], _) => {
                let shares = segments.iter().filter_map(|segment| Some((&segment.blob, self.wanted_in(segment)?)));
                let reads =
                    shares.take(CONCURRENT_SEGMENTS).map(|(blob, wanted)| history.archive().read_only(blob, wanted));
                join_all(Vec::from_iter(reads)).await.into_iter().map_while(Result::ok).flatten().collect()
            }
            ([], Some(log)) => {
                let read = join_all(self.wanted.iter().take(CONCURRENT_RECORDS).map(|&index| log.get(index))).await;
                read.into_iter().map_while(|entry| entry.ok().flatten()).collect()
            }
            ([], None) => Vec::new(),
        };
        // The delivery ends before the first record that is missing, so that a hole is reported and not skipped.
        let entries: Vec<_> = entries
            .into_iter()
            .zip(&self.wanted)
            .map_while(|(entry, &wanted)| (entry.index == wanted).then_some(entry))
            .collect();
        match entries.last().map(Entry::cursor) {
            Some(cursor) => Step::Read(Delivery { entries, cursor }),
            None => Step::ReadInSequence { after: next.previous() },
        }
    }

    fn wanted_in(&self, segment: &Segment) -> Option<Vec<Index>> {
        let [start, end] =
            [segment.after, segment.through.index].map(|bound| self.wanted.partition_point(|&index| index <= bound));
        (start < end).then(|| self.wanted.range(start..end).copied().collect())
    }
}

impl History {
    /// Reads one part of the oldest base. The result has at least the records of `selection`.
    pub async fn read_base_part(
        &self,
        base: &Base,
        part: usize,
        selection: &Selection,
    ) -> Result<Vec<Entry>, HistoryError> {
        let (history, selection, cut) = (self.clone(), selection.clone(), base.cut.index);
        let blob = &base.parts[part];
        Ok(match self.archive().work(move || history.search().look_up_in_base(&selection, cut, part)).await {
            Some(wanted) if wanted.is_empty() => Vec::new(),
            Some(wanted) => self.archive().read_only(blob, wanted).await?,
            None => self.archive().read_decoded(blob).await?.entries,
        })
    }
}
