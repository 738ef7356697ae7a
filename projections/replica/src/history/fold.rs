//! State as it stood at some point: a base, and the records since.

use std::sync::Arc;

use futures_util::future::join;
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
    /// How many it has folded, those of the base aside.
    pub events: u64,
}

impl From<Folded<View>> for View {
    fn from(Folded { mut state, cursor }: Folded<View>) -> Self {
        state.cursor = cursor;
        state
    }
}

impl History {
    /// The state at the last compaction's cut, from which the log can be followed. It fails while that lacks what a
    /// hole held, until an operator has accepted the loss.
    pub async fn latest_base<P: Projection>(&self) -> Result<Folded<P>, HistoryError> {
        let standing = self.archive_status().await?;
        refuse_taint(&standing.holes())?;
        let nearest = |catalog: Arc<Catalog>| async move {
            Ok((self.load_nearest::<P>(&catalog, catalog.cut().index).await?, catalog.cut().index))
        };
        let (base, cut) = self.with_catalog(nearest).await?;
        let entries = self.read(base.cursor.index, cut);
        self.fold_on(base, entries, cut, &mut Vec::new(), |_, _| ()).await
    }

    pub async fn view_at(&self, at: At) -> Result<View, HistoryError> {
        let index = match at {
            At::Index(index) => index,
            At::Time(time) => self.index_at(time).await?,
        };
        Ok(self.fold_to::<View>(index).await?.into())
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
        let (entries, mut holes) = (self.read(base.cursor.index, index), Vec::new());
        let folded = self.fold_on(base, entries, index, &mut holes, |_, _| ()).await?;
        holes.into_iter().find(|hole| index < hole.last).map_or(Ok(folded), |hole| Err(HistoryError::Hole(hole)))
    }

    /// Folds all that is retained, up to at least where the log ends now. It uses no base but the oldest, and the first
    /// after each span that the archive has lost.
    pub async fn rebuild<P: Projection>(
        &self,
        mut report: impl FnMut(Progress) + Send,
    ) -> Result<Folded<P>, HistoryError> {
        let (last, mut holes) = (self.last().await?, self.archive_status().await?.holes());
        refuse_taint(&holes)?;
        let (mut whole_from, mut progress) = (Index::ZERO, None);
        loop {
            let base = self.with_catalog(|catalog| async move { self.load_first::<P>(&catalog, whole_from).await });
            let base = base.await?;
            let origin = base.cursor.index;
            let progress = progress.get_or_insert(Progress { first: origin.next(), reached: origin, last, events: 0 });
            let advance = |reached: Index, events: u64| {
                *progress =
                    Progress { reached, last: last.max(reached), events: progress.events + events, ..*progress };
                report(*progress);
            };
            match self.fold_on(base, self.follow(origin), last, &mut holes, advance).await {
                Err(HistoryError::Hole(hole)) => whole_from = hole.last,
                folded => return refuse_taint(&holes).and(folded),
            }
        }
    }

    /// The index that the log had reached at `time`.
    ///
    /// Times are each writer's own. The search goes by the control services' records, and lets those of nodes decide
    /// only between two of them, so a node with a wrong clock cannot lead it far astray.
    pub async fn index_at(&self, time: Timestamp) -> Result<Index, HistoryError> {
        let catalog = self.archive_status().await?.catalog;
        if catalog.start.as_ref().is_some_and(|start| time < start.time) {
            return Err(HistoryError::Gap { first: catalog.first() });
        }
        let passed = catalog.segments.iter().filter_map(|segment| segment.clock).rfind(|clock| clock.time <= time);
        let mut reached = passed.map_or(catalog.origin().index, |clock| clock.index);
        let mut entries = self.read(reached, self.last().await?);
        let (mut overshot, mut holes) = (false, Vec::new());
        while let Some(delivery) = entries.next_across(&mut holes).await? {
            for entry in &delivery.entries {
                match (entry.subject, entry.record.time <= time) {
                    (Subject::Report(_), true) if overshot => {}
                    (Subject::Report(_), false) => overshot = true,
                    (_, true) => (reached, overshot) = (entry.index, false),
                    (_, false) => {
                        let passed = holes.into_iter().find(|hole| hole.last > reached);
                        return passed.map_or(Ok(reached), |hole| Err(HistoryError::Hole(hole)));
                    }
                }
            }
        }
        Ok(reached)
    }

    /// The latest base that is whole and not past `index`, or else the empty state where history is kept from index 1.
    async fn load_nearest<P: Projection>(&self, catalog: &Catalog, index: Index) -> Result<Folded<P>, HistoryError> {
        let bases = catalog.all_bases().rev().filter(|base| base.cut.index <= index).map(Some);
        self.load_any(bases.chain(catalog.start.is_none().then_some(None)).collect()).await
    }

    /// The earliest starting point that is whole and not before `index`.
    async fn load_first<P: Projection>(&self, catalog: &Catalog, index: Index) -> Result<Folded<P>, HistoryError> {
        let beginning = (catalog.start.is_none() && index == Index::ZERO).then_some(None);
        let bases = catalog.all_bases().filter(|base| base.cut.index >= index).map(Some);
        self.load_any(beginning.into_iter().chain(bases).collect()).await
    }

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
            let delivery = self.archive().read_pack(part).await?.into();
            (folded, _) = self.apply(folded, delivery).await;
        }
        // A base does not say when things were removed, so everything counts as changed at its cut.
        let cursor = base.cut;
        let finish = move || {
            folded.state.reindex(cursor.index);
            Folded { cursor, ..folded }
        };
        Ok(self.archive().work(finish).await)
    }

    /// Folds until `goal` is reached or passed. Folding is the slower half, so while one delivery is folded, another
    /// thread frees the one before it and reads the next.
    ///
    /// It fails at a hole that a base makes up for. Any other it passes, and adds to `holes`.
    async fn fold_on<P: Projection>(
        &self,
        mut folded: Folded<P>,
        mut entries: Entries,
        goal: Index,
        holes: &mut Vec<Hole>,
        mut advance: impl FnMut(Index, u64) + Send,
    ) -> Result<Folded<P>, HistoryError> {
        let mut next = next_before(&mut entries, folded.cursor.index, goal, holes).await;
        let mut spent = Vec::new();
        while let Some(delivery) = next? {
            let reached = delivery.cursor.index;
            let events = delivery.entries.iter().map(|entry| entry.record.events.len() as u64).sum();
            let read = async {
                self.archive().work(move || drop(spent)).await;
                next_before(&mut entries, reached, goal, holes).await
            };
            ((folded, spent), next) = join(self.apply(folded, delivery), read).await;
            advance(reached, events);
        }
        Ok(folded)
    }

    /// Gives the entries back.
    async fn apply<P: Projection>(&self, mut folded: Folded<P>, delivery: Delivery) -> (Folded<P>, Vec<Entry>) {
        let fold = move || {
            delivery.entries.iter().for_each(|entry| folded.state.apply(entry));
            (Folded { cursor: delivery.cursor, ..folded }, delivery.entries)
        };
        self.archive().work(fold).await
    }
}

async fn next_before(
    entries: &mut Entries,
    reached: Index,
    goal: Index,
    holes: &mut Vec<Hole>,
) -> Result<Option<Delivery>, HistoryError> {
    if reached < goal { entries.next_for_state(holes).await } else { Ok(None) }
}

impl Entries {
    /// Passes only the holes that no base makes up for, since state past those can be had in no other way.
    pub(super) async fn next_for_state(&mut self, holes: &mut Vec<Hole>) -> Result<Option<Delivery>, HistoryError> {
        let mut met = Vec::new();
        let delivery = self.next_across(&mut met).await?;
        match met.pop() {
            Some(hole) if hole.loss == Loss::History => return Err(HistoryError::Hole(hole)),
            met => met.into_iter().for_each(|hole| hole.add_to(holes)),
        }
        Ok(delivery)
    }
}

fn refuse_taint(holes: &[Hole]) -> Result<(), HistoryError> {
    let tainting = holes.iter().find(|hole| hole.taints_state());
    tainting.map_or(Ok(()), |&Hole { first, last, .. }| Err(LogError::Hole { first, last }.into()))
}
