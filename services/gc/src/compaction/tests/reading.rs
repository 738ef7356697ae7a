//! Those who read while the log is compacted under them.

use std::time::Duration;

use futures_util::FutureExt;
use orch_harness::{TIMEOUT, eventually};
use orch_log::archive::{Archive, MemoryStore};
use orch_log::{LogError, Scope};
use orch_model::{Index, Subject};
use orch_replica::history::{At, HistoryError};
use orch_replica::replica::Memory;
use orch_replica::{History, Replica};
use orch_state::View;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::site::Site;

#[tokio::test]
async fn a_reader_skips_nothing_whether_it_is_overtaken_or_interrupted() {
    for mut site in Site::of_each_kind().await {
        let (mut entries, mut seen) = (site.history().follow(Index::ZERO), Vec::new());
        for round in 0..12 {
            site.work(2, 1).await;
            if round % 2 == 0 {
                // Enough for a segment of its own, so that the reader has several to go through.
                site.wait(Duration::from_hours(25));
            }
            if round % 4 != 3 {
                site.compact().await;
            }
            seen.extend(entries.next().now_or_never().into_iter().flat_map(|next| next.unwrap().unwrap().entries));
            let behind = seen.last().is_none_or(|last| last.index < site.written.last().unwrap().index);
            if round % 3 == 2 && behind {
                seen.extend(timeout(TIMEOUT, entries.next()).await.unwrap().unwrap().unwrap().entries);
            }
        }
        let last = site.log.extent().await.unwrap().last;
        while seen.last().unwrap().index < last {
            seen.extend(timeout(TIMEOUT, entries.next()).await.unwrap().unwrap().unwrap().entries);
        }
        assert!(seen.iter().map(|entry| entry.index.0).eq(1..=last.0));
        assert_eq!(site.history().follow(last.next()).next().await, Err(HistoryError::Future { last }));
    }
}

#[tokio::test]
async fn a_time_finds_its_index_though_a_nodes_clock_is_wrong() {
    let mut site = Site::in_memory();
    let (start, year) = (site.now.wall, Duration::from_hours(24 * 365));
    for round in 0..4 {
        site.wait(Duration::from_hours(25));
        site.work(2, 1).await;
        let (now, node) = (site.now, site.written[2].subject.node().unwrap());
        site.now.wall = if round % 2 == 0 { now.wall + year } else { now.wall - year };
        site.append(vec![(Subject::Report(node), Vec::new())]).await;
        site.now = now;
        site.wait(Duration::from_secs(1));
        if round < 3 {
            site.compact().await;
        }
    }
    let history = site.history();
    assert_eq!(history.index_at(start).await, Ok(Index::ZERO));
    // What follows these is neither of the same batch nor by a wrong clock.
    let telling = site.written.windows(2).filter(|pair| pair[1].record.time > pair[0].record.time);
    for entry in telling.map(|pair| &pair[0]).filter(|entry| !entry.record.events.is_empty()) {
        let view = history.view_at(At::Time(entry.record.time)).await.unwrap();
        assert_eq!(view.index(), entry.index);
        site.assert_current(&view);
    }
}

/// Runs a replica with its state in `dir` until it has caught up, and returns where it started and its view.
async fn visit(site: &Site, dir: &std::path::Path) -> (Index, View) {
    let memory =
        eventually("the store to be free", async || Memory::recall(&dir.join("state"), &dir.join("mark")).ok()).await;
    let (replica, follower) = Replica::with_archive(site.log.clone(), site.archive.clone(), Some(memory)).unwrap();
    let (resumed, stop) = (replica.read().index(), CancellationToken::new());
    let following = tokio::spawn(follower.run(stop.clone()));
    timeout(TIMEOUT, replica.catch_up()).await.unwrap().unwrap();
    stop.cancel();
    following.await.unwrap().unwrap();
    (resumed, replica.read().clone())
}

#[tokio::test]
async fn a_replica_that_is_new_or_left_behind_starts_from_the_base() {
    for mut site in Site::of_each_kind().await {
        let (dir, mut stored) = (tempfile::tempdir().unwrap(), Index::ZERO);
        for round in 1..=3 {
            site.work(3, 1).await;
            if round < 3 {
                site.compact().await;
            }
            let (resumed, view) = visit(&site, dir.path()).await;
            assert_eq!(resumed, stored);
            site.assert_current(&view);
            assert_eq!(view.cluster.allocs(..).count(), round);
            assert!(round == 3 || view.cluster.changes().stirred.since(stored).count() == 1);
            stored = view.index();
        }
    }
}

#[tokio::test]
async fn a_service_with_the_wrong_archive_says_so_and_changes_nothing() {
    let (mut site, elsewhere) = (Site::embedded(), tempfile::tempdir().unwrap());
    site.work(1, 1).await;
    site.compact().await;
    site.work(1, 1).await;
    let (written_to, extent) = (site.archive.store().location(), site.log.extent().await);
    site.archive = Archive::in_directory(elsewhere.path());

    let expected = HistoryError::WrongArchive { looked_in: site.archive.store().location(), written_to };
    let (_, follower) = Replica::with_archive(site.log.clone(), site.archive.clone(), None).unwrap();
    assert_eq!(follower.run(CancellationToken::new()).await, Err(LogError::Unusable(expected.to_string()).into()));
    assert_eq!(site.compactor(Default::default()).step(site.now, Some(Index(u64::MAX))).await, Err(expected));
    assert_eq!(site.log.extent().await, extent);
}

#[tokio::test]
async fn a_log_that_somebody_else_purged_is_not_taken_for_a_short_one() {
    let mut site = Site::in_memory();
    site.work(1, 1).await;
    let end = site.log.read(Default::default(), Scope::All).await.unwrap().next().await.unwrap().cursor;
    site.log.purge(end).await.unwrap();
    let history = History::new(site.log.clone(), Archive::in_memory(MemoryStore::default()));
    assert_eq!(history.latest_base::<View>().await.err(), Some(HistoryError::Unrecorded { first: end.index.next() }));
}

#[tokio::test]
async fn verify_names_the_blob_that_is_altered_cut_short_or_missing() {
    for mut site in Site::of_each_kind().await {
        for _ in 0..3 {
            site.wait(Duration::from_hours(25));
            site.work(2, 1).await;
            site.compact().await;
        }
        let standing = site.history().archive_status().await.unwrap();
        let (store, catalog) = (site.archive.store(), &standing.commit.as_ref().unwrap().compacted.catalog);
        let middle = &standing.catalog.segments[1];
        let segment = format!("the segment of indexes {} to {}", middle.after.next(), middle.through.index);
        let base = &standing.catalog.bases[0].parts[0];
        for (blob, what) in [(&middle.blob, &*segment), (base, "part 0 of the base"), (catalog, "the catalog")] {
            let sound = site.archive.fetch(blob).await.unwrap();
            let mut altered = sound.to_vec();
            altered[sound.len() / 2] ^= 1;
            let mut harms = vec![(Some(altered.into()), "is altered"), (Some(sound.slice(..20)), "is cut short")];
            // Without its catalog, an archive cannot be told from a wrong one.
            harms.extend((blob != catalog).then_some((None, "is missing")));
            for (content, problem) in harms {
                store.delete(&blob.name).await.unwrap();
                if let Some(content) = content {
                    store.put(&blob.name, content).await.unwrap();
                }
                let faults = site.history().verify().await.unwrap().faults;
                assert!(matches!(&faults[..], [fault] if fault.blob == blob.name), "{faults:?}");
                assert!(faults[0].problem.starts_with(what) && faults[0].problem.contains(problem), "{faults:?}");
            }
            store.delete(&blob.name).await.unwrap();
            store.put(&blob.name, sound).await.unwrap();
        }
        site.assert_nothing_is_lost().await;
    }
}
