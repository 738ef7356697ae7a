//! Keeps the search index up to date: it opens or rebuilds it, saves its buffer, and drops what has expired.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, mem};

use futures_util::future::BoxFuture;
use orch_model::archive::Base;
use orch_model::{Cursor, Epoch, Index};
use orch_state::search::VERSION;
use tokio::time::{Instant, sleep, timeout};

use super::postings::Postings;
use super::table::{Manifest, Table, TableError};
use super::{Buffer, Coverage, MAX_BUFFERED};
use crate::history::HistoryError;
use crate::{History, Replica};

/// The buffer is saved once it is this large or this old. What is lost with it is read again from the history.
const SAVE_POSTINGS: usize = MAX_BUFFERED / 2;
const SAVE_AFTER: Duration = Duration::from_mins(1);

const STEP_INTERVAL: Duration = Duration::from_millis(250);

/// A failed write discards the index, and building it again is not worth trying often.
const RETRY_AFTER_FAILED_WRITE: Duration = Duration::from_mins(5);
const RETRY_AFTER_FAILED_READ: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum IndexerError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Table(#[from] TableError),
}

pub struct Indexer {
    history: History,
    epoch: Epoch,
    dir: PathBuf,
    last_save: Instant,
    /// The cut of the last base that this process has tried to index.
    last_base_tried: Index,
}

impl Indexer {
    pub fn new(history: History, epoch: Epoch, dir: &Path) -> Self {
        Self { history, epoch, dir: dir.to_owned(), last_save: Instant::now(), last_base_tried: Index::ZERO }
    }

    /// Keeps the search index of the replica's history in `dir`, until the future is dropped.
    pub fn run(replica: Replica, dir: &Path) -> BoxFuture<'static, ()> {
        let mut indexer = Self::new(replica.history().clone(), replica.log().epoch(), dir);
        Box::pin(async move {
            let mut folded = replica.watch();
            loop {
                let goal = *folded.borrow_and_update();
                match indexer.step(goal).await {
                    Ok(()) => drop(timeout(SAVE_AFTER, folded.changed()).await),
                    Err(IndexerError::History(error)) => {
                        tracing::debug!(%error, "the search index waits for the history");
                        sleep(RETRY_AFTER_FAILED_READ).await;
                    }
                    Err(IndexerError::Table(error)) => {
                        tracing::warn!("the search index cannot be saved, which only slows reads of history: {error}");
                        indexer.discard().await;
                        sleep(RETRY_AFTER_FAILED_WRITE).await;
                    }
                }
                sleep(STEP_INTERVAL).await;
            }
        })
    }

    /// Brings the index up to `goal`. After an [`IndexerError::Table`], the index has to be discarded.
    pub async fn step(&mut self, goal: Index) -> Result<(), IndexerError> {
        if self.with_buffer(|buffer| buffer.is_damaged) {
            self.discard().await;
        }
        if self.history.search().through().is_none() {
            self.open().await?;
        }
        let is_save_due = self.last_save.elapsed() >= SAVE_AFTER;
        let is_behind = self.with_buffer(|buffer| buffer.coverage.through.index < goal);
        if (is_behind || is_save_due)
            && let Some(base) = &self.history.archive_status().await?.catalog.start
        {
            self.start_from(base).await?;
        }
        if is_behind {
            self.catch_up(goal).await?;
        }
        if is_save_due || self.with_buffer(|buffer| buffer.postings.len() >= SAVE_POSTINGS) {
            self.save().await?;
        }
        Ok(())
    }

    /// Resumes from the stored index if it belongs to this log, and otherwise starts an empty one.
    async fn open(&mut self) -> Result<(), IndexerError> {
        self.last_base_tried = Index::ZERO;
        let dir = self.dir.clone();
        let load = move || {
            let table = Table::open(Some(&*dir).filter(|dir| dir.is_dir())?).ok()?;
            Some((table.manifest().ok()?, table))
        };
        let mut stored = self.history.archive().work(load).await;
        stored.take_if(|(manifest, _)| (manifest.version, manifest.epoch) != (VERSION, self.epoch));
        if let Some((manifest, _)) = &stored {
            match self.history.check_contains(manifest.coverage.through).await {
                Err(error) if error.is_transient() => return Err(error.into()),
                Err(_) => stored = None,
                Ok(()) => {}
            }
        }
        let (manifest, table) = stored.unzip();
        if table.is_none() {
            self.discard().await;
        }
        let coverage = manifest.map(|manifest| manifest.coverage).unwrap_or_default();
        *self.history.search().table.write() = table;
        *self.history.search().buffer.lock() = Some(Buffer { coverage, ..Buffer::default() });
        Ok(())
    }

    /// Deletes the index. The next step starts an empty one.
    pub async fn discard(&self) {
        let (history, dir) = (self.history.clone(), self.dir.clone());
        let discard = move || {
            let mut table = history.search().table.write();
            *history.search().buffer.lock() = None;
            *table = None;
            // If this fails, so does the next save, which reports it.
            drop(fs::remove_dir_all(dir));
        };
        self.history.archive().work(discard).await;
    }

    /// Reads the records that the fold has not added: those before this process started, and those that came while the
    /// buffer was full.
    async fn catch_up(&mut self, goal: Index) -> Result<(), IndexerError> {
        let mut after = self.with_buffer(|buffer| buffer.coverage.through.index);
        let mut entries = self.history.read(after, goal);
        let mut holes = Vec::new();
        while let Some(delivery) = entries.next_skipping_holes(&mut holes).await? {
            if self.with_buffer(|buffer| buffer.postings.len() >= SAVE_POSTINGS) {
                self.save().await?;
            }
            self.with_buffer(|buffer| holes.drain(..).for_each(|hole| hole.add_to(&mut buffer.coverage.holes)));
            let history = self.history.clone();
            let previous = mem::replace(&mut after, delivery.cursor.index);
            self.history.archive().work(move || history.search().add(previous, &delivery)).await;
        }
        Ok(())
    }

    /// Moves the buffer to the table.
    pub async fn save(&mut self) -> Result<(), IndexerError> {
        self.save_buffer().await.map(drop)
    }

    /// Returns the coverage of the table.
    async fn save_buffer(&mut self) -> Result<Coverage, IndexerError> {
        self.last_save = Instant::now();
        let (postings, coverage) = self.with_buffer(|buffer| {
            buffer.saving = mem::take(&mut buffer.postings);
            (buffer.saving.clone(), buffer.coverage.clone())
        });
        if postings.len() > 0 {
            self.write(coverage.clone(), move |table, manifest| table.save(manifest, &postings)).await?;
        }
        self.with_buffer(|buffer| buffer.saving = Postings::default());
        Ok(coverage)
    }

    /// Makes the index start with `base`, which has taken the place of the expired records.
    async fn start_from(&mut self, base: &Base) -> Result<(), IndexerError> {
        let origin = base.cut.index;
        let is_indexed =
            self.with_buffer(|Buffer { coverage, .. }| coverage.origin == origin && coverage.base_parts.is_some());
        if is_indexed || mem::replace(&mut self.last_base_tried, origin) == origin {
            return Ok(());
        }
        let stored = self.save_buffer().await?.starting_at(base.cut);
        self.with_buffer(|buffer| buffer.coverage = mem::take(&mut buffer.coverage).starting_at(base.cut));
        self.write(stored.clone(), Table::remove_expired).await?;
        let mut part_ends = Some(Vec::new());
        for part in &base.parts {
            // If a part cannot be read, the base stays out of the index, and whoever needs it reads all of it.
            let Ok(part) = self.history.archive().read_decoded(part).await else {
                part_ends = None;
                break;
            };
            part_ends.iter_mut().for_each(|ends| ends.push(part.header.through.index));
            let save = move |table: &Table, manifest: &Manifest| {
                let mut postings = Postings::default();
                part.entries.iter().for_each(|entry| postings.add(entry));
                table.save(manifest, &postings)
            };
            self.write(stored.clone(), save).await?;
        }
        self.with_buffer(|buffer| buffer.coverage.base_parts.clone_from(&part_ends));
        let stored = Coverage { base_parts: part_ends, ..stored };
        Ok(self.write(stored, |table, manifest| table.save(manifest, &Postings::default())).await?)
    }

    /// Writes to the table once the lookups that are under way have finished, and creates it if there is none.
    async fn write(
        &self,
        coverage: Coverage,
        write: impl FnOnce(&Table, &Manifest) -> Result<(), TableError> + Send + 'static,
    ) -> Result<(), TableError> {
        let manifest = Manifest { version: VERSION, epoch: self.epoch, coverage };
        let (history, dir) = (self.history.clone(), self.dir.clone());
        let work = move || {
            let table = match &mut *history.search().table.write() {
                Some(table) => table.clone(),
                none => none.insert(Table::open(&dir)?).clone(),
            };
            write(&table, &manifest)
        };
        self.history.archive().work(work).await
    }

    fn with_buffer<T>(&self, access: impl FnOnce(&mut Buffer) -> T) -> T {
        access(self.history.search().buffer.lock().as_mut().unwrap_or(&mut Buffer::default()))
    }
}

impl Coverage {
    /// What is left of the coverage once the history up to `cut` has expired.
    fn starting_at(mut self, cut: Cursor) -> Self {
        self.holes.retain(|hole| hole.last > cut.index);
        let through = if self.through.index < cut.index { cut } else { self.through };
        Self { origin: cut.index, through, holes: self.holes, base_parts: None }
    }
}
