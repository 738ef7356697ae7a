//! Passes the part of the history that concerns something to a pure visitor.

use orch_model::recovery::Hole;
use orch_model::{Entry, Index};
use orch_replica::History;
use orch_replica::history::HistoryError;
use orch_state::search::Selection;

use crate::error::Result;

pub trait Visitor: Send + 'static {
    /// Entries come in order. They include some that were not selected, so the visitor has to filter them.
    fn visit(&mut self, entry: &Entry);

    /// Whether the rest of the history would make no difference.
    fn is_done(&self) -> bool {
        false
    }
}

pub struct Scan<V> {
    pub visitor: V,
    /// The index of the oldest record that is kept. Earlier events are known only from the oldest base.
    pub first_index: Index,
    pub holes: Vec<Hole>,
}

/// Visits the selected records after `after`, up to `through`. Where those have expired, it visits the oldest base.
pub async fn scan<V: Visitor>(
    history: &History,
    selection: Selection,
    (after, through): (Index, Index),
    mut visitor: V,
) -> Result<Scan<V>> {
    // Visiting is CPU work, so the visitor moves to a worker thread for each batch and is handed back.
    let visit_batch = |mut visitor: V, entries: Vec<Entry>| {
        history.archive().work(move || {
            entries.iter().filter(|entry| entry.index > after).for_each(|entry| visitor.visit(entry));
            visitor
        })
    };
    let catalog = history.archive_status().await?.catalog;
    let mut holes = Vec::new();
    if let Some(base) = catalog.start.as_ref().filter(|base| after < base.cut.index) {
        for part in 0..base.parts.len() {
            match history.read_base_part(base, part, &selection).await {
                Err(HistoryError::Archive(error)) if error.is_loss() => holes = vec![base.as_hole()],
                entries => visitor = visit_batch(visitor, entries?).await,
            }
        }
    }
    let mut entries = history.read(after.max(catalog.origin().index), through).selecting(Some(selection));
    while !visitor.is_done()
        && let Some(delivery) = entries.next_skipping_holes(&mut holes).await?
    {
        visitor = visit_batch(visitor, delivery.entries).await;
    }
    Ok(Scan { visitor, first_index: catalog.first(), holes })
}
