//! Tests of reading a log while it is being compacted.

use std::time::Duration;

use futures_util::FutureExt;
use orch_harness::{TIMEOUT, eventually};
use orch_log::archive::{Archive, MemoryStore};
use orch_log::{LogError, Scope};
use orch_model::{Index, Subject};
use orch_replica::history::{At, HistoryError};
use orch_replica::replica::SavedState;
use orch_replica::{History, Replica};
use orch_state::View;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::fixture::Fixture;

#[tokio::test]
async fn a_reader_skips_nothing_when_compaction_overtakes_it_or_its_read_is_cancelled() {
    for mut fixture in Fixture::of_each_kind().await {
        let mut entries = fixture.history().follow(Index::ZERO);
        let mut seen = Vec::new();
        for round in 0..12 {
            fixture.run_allocs(2, 1).await;
            if round % 2 == 0 {
                // This is long enough for the round to get its own segment, so that the reader has several to go
                // through.
                fixture.wait(Duration::from_hours(25));
            }
            if round % 4 != 3 {
                fixture.compact().await;
            }
            seen.extend(entries.next().now_or_never().into_iter().flat_map(|next| next.unwrap().unwrap().entries));
            let behind = seen.last().is_none_or(|last| last.index < fixture.written.last().unwrap().index);
            if round % 3 == 2 && behind {
                seen.extend(timeout(TIMEOUT, entries.next()).await.unwrap().unwrap().unwrap().entries);
            }
        }
        let last = fixture.log.extent().await.unwrap().last;
        while seen.last().unwrap().index < last {
            seen.extend(timeout(TIMEOUT, entries.next()).await.unwrap().unwrap().unwrap().entries);
        }
        assert!(seen.iter().map(|entry| entry.index.0).eq(1..=last.0));
        assert_eq!(fixture.history().follow(last.next()).next().await, Err(HistoryError::Future { last }));
    }
}

#[tokio::test]
async fn the_index_at_a_time_is_found_though_a_nodes_clock_is_wrong() {
    let mut fixture = Fixture::in_memory();
    let start = fixture.now.wall;
    let year = Duration::from_hours(24 * 365);
    for round in 0..4 {
        fixture.wait(Duration::from_hours(25));
        fixture.run_allocs(2, 1).await;
        let now = fixture.now;
        let node = fixture.written[2].subject.node().unwrap();
        fixture.now.wall = if round % 2 == 0 { now.wall + year } else { now.wall - year };
        fixture.append(vec![(Subject::Report(node), Vec::new())]).await;
        fixture.now = now;
        fixture.wait(Duration::from_secs(1));
        if round < 3 {
            fixture.compact().await;
        }
    }
    let history = fixture.history();
    assert_eq!(history.index_at(start).await, Ok(Index::ZERO));
    // Only these entries can be found by their time: the next entry is neither in the same batch nor dated by a wrong
    // clock.
    let findable = fixture.written.windows(2).filter(|pair| pair[1].record.time > pair[0].record.time);
    for entry in findable.map(|pair| &pair[0]).filter(|entry| !entry.record.events.is_empty()) {
        let view = history.view_at(At::Time(entry.record.time)).await.unwrap();
        assert_eq!(view.index(), entry.index);
        fixture.assert_current(&view);
    }
}

/// Runs a replica with its state in `dir` until it has caught up. Returns the index that it resumed from, and its view.
async fn run_replica(fixture: &Fixture, dir: &std::path::Path) -> (Index, View) {
    let memory =
        eventually("the store to be free", async || SavedState::load(&dir.join("state"), &dir.join("mark")).ok()).await;
    let (replica, follower) =
        Replica::with_archive(fixture.log.clone(), fixture.archive.clone(), Some(memory)).unwrap();
    let resumed = replica.read().index();
    let stop = CancellationToken::new();
    let following = tokio::spawn(follower.run(stop.clone()));
    timeout(TIMEOUT, replica.catch_up()).await.unwrap().unwrap();
    stop.cancel();
    following.await.unwrap().unwrap();
    (resumed, replica.read().clone())
}

#[tokio::test]
async fn a_replica_that_is_new_or_left_behind_starts_from_the_base() {
    for mut fixture in Fixture::of_each_kind().await {
        let dir = tempfile::tempdir().unwrap();
        let mut stored = Index::ZERO;
        for round in 1..=3 {
            fixture.run_allocs(3, 1).await;
            if round < 3 {
                fixture.compact().await;
            }
            let (resumed, view) = run_replica(&fixture, dir.path()).await;
            assert_eq!(resumed, stored);
            fixture.assert_current(&view);
            assert_eq!(view.cluster.allocs(..).count(), round);
            assert!(round == 3 || view.cluster.changes().needs_plan.since(stored).count() == 1);
            stored = view.index();
        }
    }
}

#[tokio::test]
async fn a_service_with_the_wrong_archive_says_so_and_changes_nothing() {
    let mut fixture = Fixture::embedded();
    let elsewhere = tempfile::tempdir().unwrap();
    fixture.run_allocs(1, 1).await;
    fixture.compact().await;
    fixture.run_allocs(1, 1).await;
    let written_to = fixture.archive.store().location();
    let extent = fixture.log.extent().await;
    fixture.archive = Archive::in_directory(elsewhere.path());

    let expected = HistoryError::WrongArchive { looked_in: fixture.archive.store().location(), written_to };
    let (_, follower) = Replica::with_archive(fixture.log.clone(), fixture.archive.clone(), None).unwrap();
    assert_eq!(follower.run(CancellationToken::new()).await, Err(LogError::Unusable(expected.to_string()).into()));
    assert_eq!(fixture.compactor(Default::default()).step(fixture.now, Some(Index(u64::MAX))).await, Err(expected));
    assert_eq!(fixture.log.extent().await, extent);
}

#[tokio::test]
async fn a_log_that_somebody_else_purged_is_not_taken_for_a_short_one() {
    let mut fixture = Fixture::in_memory();
    fixture.run_allocs(1, 1).await;
    let end = fixture.log.read(Default::default(), Scope::All).await.unwrap().next().await.unwrap().cursor;
    fixture.log.purge(end).await.unwrap();
    let history = History::new(fixture.log.clone(), Archive::in_memory(MemoryStore::default()));
    assert_eq!(history.latest_base::<View>().await.err(), Some(HistoryError::Unrecorded { first: end.index.next() }));
}

#[tokio::test]
async fn verify_names_the_blob_that_is_altered_cut_short_or_missing() {
    for mut fixture in Fixture::of_each_kind().await {
        for _ in 0..3 {
            fixture.wait(Duration::from_hours(25));
            fixture.run_allocs(2, 1).await;
            fixture.compact().await;
        }
        let status = fixture.history().archive_status().await.unwrap();
        let store = fixture.archive.store();
        let catalog = &status.commit.as_ref().unwrap().compacted.catalog;
        let middle = &status.catalog.segments[1];
        let segment = format!("the segment of indexes {} to {}", middle.after.next(), middle.through.index);
        let base = &status.catalog.bases[0].parts[0];
        for (blob, what) in [(&middle.blob, &*segment), (base, "part 0 of the base"), (catalog, "the catalog")] {
            let intact = fixture.archive.fetch(blob).await.unwrap();
            let mut altered = intact.to_vec();
            altered[intact.len() / 2] ^= 1;
            let mut damages = vec![(Some(altered.into()), "is altered"), (Some(intact.slice(..20)), "is cut short")];
            // An archive that lacks its catalog cannot be told from the wrong archive, so that case is left out.
            damages.extend((blob != catalog).then_some((None, "is missing")));
            for (content, problem) in damages {
                store.delete(&blob.name).await.unwrap();
                if let Some(content) = content {
                    store.put(&blob.name, content).await.unwrap();
                }
                let faults = fixture.history().verify(&Default::default()).await.unwrap().faults;
                assert!(matches!(&faults[..], [fault] if fault.blob == blob.name), "{faults:?}");
                assert!(faults[0].problem.starts_with(what) && faults[0].problem.contains(problem), "{faults:?}");
            }
            store.delete(&blob.name).await.unwrap();
            store.put(&blob.name, intact).await.unwrap();
        }
        fixture.assert_nothing_is_lost().await;
    }
}
