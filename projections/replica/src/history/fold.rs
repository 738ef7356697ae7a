//! Rebuilds the state at some point of history, from a base and the records since.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join};
use orch_log::LogError;
use orch_model::archive::{Base, Catalog};
use orch_model::recovery::{Hole, Loss};
use orch_model::{Cursor, Delivery, Entry, Index, Subject, Timestamp};
use orch_state::{Projection, View};

use super::{Entries, History, HistoryError};

/// A point in history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    Index(Index),
    Time(Timestamp),
}

/// A projection, and how far it has been folded.
#[derive(Debug, Default)]
pub struct Folded<P> {
    pub state: P,
    pub cursor: Cursor,
}

/// How far a rebuild has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub first: Index,
    pub reached: Index,
    pub last: Index,
    /// How many events have been folded, not counting those of the base.
    pub events: u64,
}

impl From<Folded<View>> for View {
    fn from(Folded { mut state, cursor }: Folded<View>) -> Self {
        state.cursor = cursor;
        state
    }
}

impl History {
    /// The state at the last compaction's cut, from which the log can be followed. If records were lost before they
    /// were archived, the state lacks their effect, and this fails until an operator has accepted the loss.
    pub async fn latest_base<P: Projection>(&self) -> Result<Folded<P>, HistoryError> {
        let status = self.archive_status().await?;
        ensure_no_unaccepted_state_loss(&status.holes())?;
        let nearest = |catalog: Arc<Catalog>| async move {
            Ok((self.load_nearest::<P>(&catalog, catalog.cut().index).await?, catalog.cut().index))
        };
        let (base, cut) = self.with_catalog(nearest).await?;
        let entries = self.read(base.cursor.index, cut);
        self.fold_until(base, entries, cut, &mut Vec::new(), &mut |_, _| ()).await
    }

    pub fn view_at(&self, at: At) -> BoxFuture<'_, Result<View, HistoryError>> {
        Box::pin(async move {
            let index = match at {
                At::Index(index) => index,
                At::Time(time) => self.index_at(time).await?,
            };
            Ok(self.fold_to::<View>(index).await?.into())
        })
    }

    /// The state just after the record at `index`, from the nearest base before it.
    pub async fn fold_to<P: Projection>(&self, index: Index) -> Result<Folded<P>, HistoryError> {
        let last = self.last().await?;
        if index > last {
            return Err(HistoryError::Future { last });
        }
        let nearest = |catalog: Arc<Catalog>| async move {
            if index < catalog.origin().index {
                return Err(HistoryError::Gap { first: catalog.first() });
            }
            self.load_nearest::<P>(&catalog, index).await
        };
        let base = self.with_catalog(nearest).await?;
        let entries = self.read(base.cursor.index, index);
        let mut holes = Vec::new();
        let folded = self.fold_until(base, entries, index, &mut holes, &mut |_, _| ()).await?;
        holes.into_iter().find(|hole| index < hole.last).map_or(Ok(folded), |hole| Err(HistoryError::Hole(hole)))
    }

    /// Folds all the history that is retained, up to at least the log's current end. The only bases that it uses are
    /// the oldest, and the first after each span that the archive has lost.
    pub async fn rebuild<P: Projection>(
        &self,
        mut report: impl FnMut(Progress) + Send,
    ) -> Result<Folded<P>, HistoryError> {
        let last = self.last().await?;
        let mut holes = self.archive_status().await?.holes();
        ensure_no_unaccepted_state_loss(&holes)?;
        let mut intact_from = Index::ZERO;
        let mut progress = None;
        loop {
            let base = self.with_catalog(|catalog| async move { self.load_first::<P>(&catalog, intact_from).await });
            let base = base.await?;
            let origin = base.cursor.index;
            let progress = progress.get_or_insert(Progress { first: origin.next(), reached: origin, last, events: 0 });
            let mut on_progress = |reached: Index, events: u64| {
                *progress =
                    Progress { reached, last: last.max(reached), events: progress.events + events, ..*progress };
                report(*progress);
            };
            match self.fold_until(base, self.follow(origin), last, &mut holes, &mut on_progress).await {
                Err(HistoryError::Hole(hole)) => intact_from = hole.last,
                folded => return ensure_no_unaccepted_state_loss(&holes).and(folded),
            }
        }
    }

    /// The index that the log had reached at `time`.
    ///
    /// Each record is dated by its writer's clock. The search ends at the first record of a control service that is
    /// dated after `time`. A node's record that is dated after `time` does not end it, so a node with a wrong clock
    /// cannot move the result far.
    pub async fn index_at(&self, time: Timestamp) -> Result<Index, HistoryError> {
        let catalog = self.archive_status().await?.catalog;
        if catalog.start.as_ref().is_some_and(|start| time < start.time) {
            return Err(HistoryError::Gap { first: catalog.first() });
        }
        let passed = catalog.segments.iter().filter_map(|segment| segment.clock).rfind(|clock| clock.time <= time);
        let mut reached = passed.map_or(catalog.origin().index, |clock| clock.index);
        let mut entries = self.read(reached, self.last().await?);
        // Whether a node's record since `reached` was dated after `time`. Later records of nodes are then ignored.
        let mut overshot = false;
        let mut holes = Vec::new();
        while let Some(delivery) = entries.next_skipping_holes(&mut holes).await? {
            for entry in &delivery.entries {
                match (entry.subject, entry.record.time <= time) {
                    (Subject::Report(_), true) if overshot => {}
                    (Subject::Report(_), false) => overshot = true,
                    (_, true) => {
                        reached = entry.index;
                        overshot = false;
                    }
                    (_, false) => {
                        let passed = holes.into_iter().find(|hole| hole.last > reached);
                        return passed.map_or(Ok(reached), |hole| Err(HistoryError::Hole(hole)));
                    }
                }
            }
        }
        Ok(reached)
    }

    /// Loads the latest intact base that is not past `index`. If there is none and history is kept from index 1, it
    /// returns the empty state.
    async fn load_nearest<P: Projection>(&self, catalog: &Catalog, index: Index) -> Result<Folded<P>, HistoryError> {
        let bases = catalog.all_bases().rev().filter(|base| base.cut.index <= index).map(Some);
        self.load_any(bases.chain(catalog.start.is_none().then_some(None)).collect()).await
    }

    /// Loads the earliest intact base that is not before `index`. The empty state counts as a base at index zero, if
    /// history is kept from index 1.
    async fn load_first<P: Projection>(&self, catalog: &Catalog, index: Index) -> Result<Folded<P>, HistoryError> {
        let beginning = (catalog.start.is_none() && index == Index::ZERO).then_some(None);
        let bases = catalog.all_bases().filter(|base| base.cut.index >= index).map(Some);
        self.load_any(beginning.into_iter().chain(bases).collect()).await
    }

    /// Loads the first of `choices` that is intact. `None` stands for the empty state.
    async fn load_any<P: Projection>(&self, choices: Vec<Option<&Base>>) -> Result<Folded<P>, HistoryError> {
        let mut first_loss = None;
        for base in choices {
            match Box::pin(self.load(base)).await {
                Err(HistoryError::Archive(error)) if error.is_loss() => drop(first_loss.get_or_insert(error)),
                loaded => return loaded,
            }
        }
        Err(first_loss.map_or(HistoryError::NoBase, HistoryError::from))
    }

    async fn load<P: Projection>(&self, base: Option<&Base>) -> Result<Folded<P>, HistoryError> {
        let mut folded = Folded::<P>::default();
        let Some(base) = base else { return Ok(folded) };
        for part in &base.parts {
            let delivery = self.archive().read_decoded(part).await?.into();
            (folded, _) = self.apply(folded, delivery).await;
        }
        // A base does not record when rows were removed, so every row counts as changed at the base's cut.
        let cursor = base.cut;
        let finish = move || {
            folded.state.reindex(cursor.index);
            Folded { cursor, ..folded }
        };
        Ok(self.archive().work(finish).await)
    }

    /// Folds until `goal` is reached or passed. Folding is slower than reading, so while one delivery is folded,
    /// another thread frees the previous one and reads the next.
    ///
    /// This fails at a hole that a later base covers. It skips any other hole, and adds it to `holes`.
    async fn fold_until<P: Projection>(
        &self,
        mut folded: Folded<P>,
        mut entries: Entries,
        goal: Index,
        holes: &mut Vec<Hole>,
        on_progress: &mut (dyn FnMut(Index, u64) + Send),
    ) -> Result<Folded<P>, HistoryError> {
        let mut next = next_unless_reached(&mut entries, folded.cursor.index, goal, holes).await;
        let mut folded_entries = Vec::new();
        while let Some(delivery) = next? {
            let reached = delivery.cursor.index;
            let events = delivery.entries.iter().map(|entry| entry.record.events.len() as u64).sum();
            let read = async {
                self.archive().work(move || drop(folded_entries)).await;
                next_unless_reached(&mut entries, reached, goal, holes).await
            };
            ((folded, folded_entries), next) = join(self.apply(folded, delivery), read).await;
            on_progress(reached, events);
        }
        Ok(folded)
    }

    /// Folds `delivery`, and returns its entries so that the caller can free them on another thread.
    async fn apply<P: Projection>(&self, mut folded: Folded<P>, delivery: Delivery) -> (Folded<P>, Vec<Entry>) {
        let fold = move || {
            for entry in delivery.entries.iter() {
                folded.state.apply(entry);
            }
            (Folded { cursor: delivery.cursor, ..folded }, delivery.entries)
        };
        self.archive().work(fold).await
    }
}

async fn next_unless_reached(
    entries: &mut Entries,
    reached: Index,
    goal: Index,
    holes: &mut Vec<Hole>,
) -> Result<Option<Delivery>, HistoryError> {
    if reached < goal { entries.next_for_state(holes).await } else { Ok(None) }
}

impl Entries {
    /// Like [`Self::next_skipping_holes`], but fails at a hole that a later base covers, because the caller gets the
    /// true state by starting from that base. Any other hole is skipped, because no base holds the effect of its
    /// records.
    pub(super) async fn next_for_state(&mut self, holes: &mut Vec<Hole>) -> Result<Option<Delivery>, HistoryError> {
        let mut met = Vec::new();
        let delivery = self.next_skipping_holes(&mut met).await?;
        match met.pop() {
            Some(hole) if hole.loss == Loss::History => return Err(HistoryError::Hole(hole)),
            Some(hole) => hole.add_to(holes),
            None => {}
        }
        Ok(delivery)
    }
}

/// Fails if a hole's records were lost before they were archived, so that the state lacks their effect, and no operator
/// has accepted that.
fn ensure_no_unaccepted_state_loss(holes: &[Hole]) -> Result<(), HistoryError> {
    let tainting = holes.iter().find(|hole| hole.taints_state());
    tainting.map_or(Ok(()), |&Hole { first, last, .. }| Err(LogError::Hole { first, last }.into()))
}
