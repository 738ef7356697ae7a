//! The search index beside compaction. Whatever happens to the index, a selection finds what a full read finds.

use std::fs;
use std::path::Path;
use std::time::Duration;

use orch_gc_core::compaction::Policy;
use orch_model::{Entry, Event, Index};
use orch_replica::History;
use orch_replica::history::HistoryError;
use orch_replica::search::Indexer;
use orch_state::search::{ById, ByText, Selection, for_each_key};

use super::fixture::{EVERYTHING, Fixture};

const HOUR: Duration = Duration::from_hours(1);

/// An api service's history and its indexer, as they are after a start.
fn start(fixture: &Fixture, dir: &Path) -> (History, Indexer) {
    let history = fixture.history();
    (history.clone(), Indexer::new(history, fixture.log.epoch(), dir))
}

fn selected(entries: &[Entry], selection: &Selection) -> Vec<Index> {
    let is_selected = |entry: &&Entry| {
        let mut found = false;
        for_each_key(entry, |key| found |= selection.contains(key));
        found
    };
    entries.iter().filter(is_selected).map(|entry| entry.index).collect()
}

/// Reads the oldest base and all that follows it. Without a selection, it reads every record.
async fn read(history: &History, selection: Option<&Selection>) -> Result<Vec<Entry>, HistoryError> {
    let catalog = history.archive_status().await?.catalog;
    let mut found = Vec::new();
    for (base, part) in catalog.start.iter().flat_map(|base| (0..base.parts.len()).map(move |part| (base, part))) {
        found.extend(match selection {
            Some(selection) => history.read_base_part(base, part, selection).await?,
            None => history.archive().read_decoded(&base.parts[part]).await?.entries,
        });
    }
    let mut entries = history.read(catalog.origin().index, history.last().await?).selecting(selection.cloned());
    while let Some(delivery) = entries.next().await? {
        found.extend(delivery.entries);
    }
    Ok(found)
}

fn some_selections(fixture: &mut Fixture) -> Vec<Selection> {
    let events = fixture.written.iter().flat_map(Entry::events);
    let placed: Vec<_> =
        events.filter_map(|event| if let Event::AllocPlaced(placed) = event { Some(placed) } else { None }).collect();
    let one = placed[fixture.entropy.below(placed.len() as u64) as usize];
    vec![
        Selection::id(ById::Alloc, one.alloc.as_u128()),
        Selection::id(ById::Node, one.node.as_u128()).or(Selection::text(ByText::Decisions, "nightly-report")),
        Selection::ids(ById::Alloc, 0, u128::MAX / 16),
        Selection::text_prefix(ByText::Job, "nightly"),
        Selection::text(ByText::Job, "nightly"),
    ]
}

/// Flips a bit in one of the index's files, or deletes the file.
fn damage(fixture: &mut Fixture, dir: &Path) {
    let entries = [dir.to_owned(), dir.join("tables")].into_iter().flat_map(fs::read_dir).flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    files.sort();
    let Some(file) = files.get(fixture.entropy.below(files.len() as u64) as usize) else { return };
    let mut bytes = fs::read(file).unwrap();
    let position = fixture.entropy.below(2 * bytes.len() as u64) as usize;
    match bytes.get_mut(position) {
        Some(byte) => {
            *byte ^= 4;
            fs::write(file, bytes).unwrap();
        }
        None => fs::remove_file(file).unwrap(),
    }
}

#[tokio::test]
async fn a_selection_finds_what_a_full_read_finds_through_compactions_expiry_restarts_and_damage() {
    for seed in 0..12 {
        let mut fixture = Fixture::in_memory();
        fixture.entropy = orch_model::Entropy::from_seed(seed);
        let dir = tempfile::tempdir().unwrap();
        let dir = &dir.path().join("search");
        let (mut history, mut indexer) = start(&fixture, dir);
        fixture.run_allocs(3, 1).await;
        for step in 0..40 {
            match fixture.entropy.below(10) {
                0..=2 => fixture.run_allocs(4, 1).await,
                3 => {
                    fixture.wait(HOUR);
                    let mut compactor = fixture.compactor(Policy { retention: Some(2 * HOUR), ..Policy::default() });
                    fixture.run(&mut compactor, EVERYTHING).await;
                }
                4..=7 => {
                    let goal = Index(history.last().await.unwrap().0.saturating_sub(fixture.entropy.below(5)));
                    if indexer.step(goal).await.is_err() || (step % 3 > 0 && indexer.save().await.is_err()) {
                        indexer.discard().await;
                    }
                }
                8 => (history, indexer) = start(&fixture, dir),
                _ => {
                    damage(&mut fixture, dir);
                    (history, indexer) = start(&fixture, dir);
                }
            }
            let all = read(&fixture.history(), None).await.unwrap();
            for selection in some_selections(&mut fixture) {
                let found = read(&history, Some(&selection)).await.unwrap();
                assert_eq!(selected(&found, &selection), selected(&all, &selection), "seed {seed}, step {step}");
            }
        }
    }
}

#[tokio::test]
async fn an_index_is_built_for_an_existing_archive_and_then_only_selected_records_are_read() {
    for mut fixture in Fixture::of_each_kind().await {
        for _ in 0..4 {
            fixture.run_allocs(10, 2).await;
            fixture.wait(HOUR);
            let mut compactor = fixture.compactor(Policy { retention: Some(2 * HOUR), ..Policy::default() });
            fixture.run(&mut compactor, EVERYTHING).await;
        }
        fixture.run_allocs(10, 2).await;
        let dir = tempfile::tempdir().unwrap();
        let (history, mut indexer) = start(&fixture, dir.path());
        assert!(history.first().await.unwrap() > Index(1), "some history has expired");
        indexer.step(history.last().await.unwrap()).await.unwrap();
        indexer.save().await.unwrap();
        drop((history, indexer));

        // After a restart, the index is used as it was saved, with no need to catch up.
        let (history, mut indexer) = start(&fixture, dir.path());
        indexer.step(Index::ZERO).await.unwrap();
        let all = read(&history, None).await.unwrap();
        for selection in some_selections(&mut fixture) {
            let found = read(&history, Some(&selection)).await.unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|entry| entry.index)), selected(&all, &selection));
        }
    }
}

#[tokio::test]
async fn a_segment_that_was_missing_when_it_was_indexed_is_a_hole_until_it_is_put_back() {
    let mut fixture = Fixture::in_memory();
    fixture.run_allocs(5, 1).await;
    fixture.compact().await;
    let all = read(&fixture.history(), None).await.unwrap();
    let segment = fixture.history().archive_status().await.unwrap().catalog.segments[0].blob.clone();
    let bytes = fixture.archive.fetch(&segment).await.unwrap();
    fixture.archive.store().delete(&segment.name).await.unwrap();

    let dir = tempfile::tempdir().unwrap();
    let (history, mut indexer) = start(&fixture, dir.path());
    indexer.step(history.last().await.unwrap()).await.unwrap();
    let selection = Selection::text(ByText::Job, "nightly-report");
    assert!(matches!(read(&history, Some(&selection)).await, Err(HistoryError::Hole(_))));

    fixture.archive.store().put(&segment.name, bytes).await.unwrap();
    assert_eq!(selected(&read(&history, Some(&selection)).await.unwrap(), &selection), selected(&all, &selection));
}
