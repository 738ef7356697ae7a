//! Tests that losing one blob (file) of the archive loses no records but its own, and that fields which this build does
//! not know survive compaction.

use std::sync::Arc;
use std::time::Duration;

use orch_log::archive::{Archive, MemoryStore};
use orch_log::memory::MemoryLog;
use orch_log::{Log, embedded};
use orch_model::archive::{Blob, Catalog, CompactionAttempt};
use orch_model::record::Role;
use orch_model::recovery::{Hole, Loss};
use orch_model::{Entropy, Epoch, Event, Index, NodeId, Record, Subject};
use orch_replica::history::{HistoryError, Restorable};
use orch_state::View;

use super::fixture::{EVERYTHING, Fixture};
use super::{Policy, SHORT_RETENTION};

/// Builds an archive of four segments. If `policy` has the retention of [`SHORT_RETENTION`], the first has expired.
async fn fill_archive(policy: Policy) -> (Fixture, Arc<Catalog>) {
    let mut fixture = Fixture::in_memory();
    let mut compactor = fixture.compactor(policy);
    for _ in 0..4 {
        fixture.wait(if policy.retention.is_some() { Duration::from_mins(25) } else { Duration::from_hours(25) });
        fixture.run_allocs(2, 1).await;
        fixture.run(&mut compactor, EVERYTHING).await;
    }
    let catalog = fixture.history().archive_status().await.unwrap().catalog;
    (fixture, catalog)
}

/// The index of every record from the fixture's work that can be read, and the holes between them.
async fn readable(history: &orch_replica::History) -> (Vec<Index>, Vec<Hole>) {
    let origin = history.first().await.unwrap().previous();
    let mut holes = Vec::new();
    let mut read = Vec::new();
    let mut entries = history.read(origin, history.last().await.unwrap());
    while let Some(delivery) = entries.next_skipping_holes(&mut holes).await.unwrap() {
        read.extend(
            delivery.entries.iter().filter(|entry| entry.record.actor.role == Role::Node).map(|entry| entry.index),
        );
    }
    (read, holes)
}

/// Takes a backup, and restores it into an embedded log in `dir`.
pub async fn restored(fixture: &mut Fixture, dir: &std::path::Path) -> Fixture {
    let file = dir.join("backup");
    let attempt = CompactionAttempt::new(fixture.log.epoch(), Index::ZERO, &mut fixture.entropy);
    fixture.history().back_up(tokio::fs::File::create(&file).await.unwrap(), attempt, fixture.now.wall).await.unwrap();
    let backup = Restorable::open(&file, &Default::default()).await.unwrap();
    let entropy = &mut Entropy::from_seed(5);
    let epoch = backup.next_epoch(entropy).await.unwrap();
    let archive = Archive::in_directory(dir.join("archive"));
    assert!(epoch.follows(fixture.log.epoch()));
    let opening = backup.stage(&archive, epoch, Role::User.named("operator"), fixture.now.wall, entropy).await.unwrap();
    let reserved = embedded::Reserved::new(&dir.join("log"), epoch, backup.contents.last_index.next()).unwrap();
    reserved.complete(&opening).unwrap();
    let mut restored = Fixture::new(Arc::new(embedded::EmbeddedLog::open(dir.join("log")).unwrap()), archive);
    restored.written = fixture.written.clone();
    restored.now = fixture.now;
    restored.entropy = entropy.fork();
    restored
}

#[tokio::test]
async fn whichever_blob_is_lost_the_state_is_whole_and_compaction_and_backups_go_on() {
    let forever = Policy { retention: None, ..SHORT_RETENTION };
    for (policy, is_altered) in [(SHORT_RETENTION, false), (SHORT_RETENTION, true), (forever, false), (forever, true)] {
        for victim in 0..fill_archive(policy).await.1.blobs().count() {
            let (mut fixture, catalog) = fill_archive(policy).await;
            let Blob { name, .. } = catalog.blobs().nth(victim).unwrap();
            fixture.archive.store().delete(name).await.unwrap();
            if is_altered {
                fixture.archive.store().put(name, vec![0; 1 << 16].into()).await.unwrap();
            }
            let history = fixture.history();
            assert_eq!(
                Vec::from_iter(
                    history.verify(&Default::default()).await.unwrap().faults.iter().map(|fault| &fault.blob)
                ),
                [name]
            );
            assert!(!history.damages().await.unwrap().is_settled(), "{name}");
            fixture.assert_current(&history.latest_base::<View>().await.unwrap().into());
            fixture.assert_current(&history.rebuild::<View>(drop).await.unwrap().into());

            let lost =
                catalog.segments.iter().find(|segment| segment.blob.name == *name).map(|segment| segment.as_hole());
            let is_left = |&index: &Index| {
                index >= catalog.first() && lost.is_none_or(|hole| !(hole.first..=hole.last).contains(&index))
            };
            let left: Vec<Index> = fixture.written.iter().map(|entry| entry.index).filter(is_left).collect();
            assert_eq!(readable(&history).await, (left.clone(), Vec::from_iter(lost)), "{name}");

            let dir = tempfile::tempdir().unwrap();
            let restored = restored(&mut fixture, dir.path()).await;
            assert_eq!(readable(&restored.history()).await.0, left, "{name}");
            for mut fixture in [fixture, restored] {
                let mut compactor = fixture.compactor(policy);
                for _ in 0..6 {
                    fixture.wait(Duration::from_mins(25));
                    fixture.run_allocs(1, 1).await;
                    fixture.run(&mut compactor, EVERYTHING).await;
                    fixture.assert_current(&fixture.history().latest_base::<View>().await.unwrap().into());
                }
                let damages = fixture.history().damages().await.unwrap();
                assert!(policy.retention.is_none() || damages == Default::default(), "{name}: {damages:?}");
            }
        }
    }
}

#[tokio::test]
async fn only_a_read_of_the_lost_span_fails() {
    let (fixture, catalog) = fill_archive(Policy { retention: None, ..SHORT_RETENTION }).await;
    let history = fixture.history();
    let segment = &catalog.segments[1];
    fixture.archive.store().delete(&segment.blob.name).await.unwrap();
    let hole = Hole::new(segment.after.next(), segment.through.index, Loss::History);
    assert_eq!(history.follow(segment.after).next().await, Err(HistoryError::Hole(hole)));
    assert_eq!(history.fold_to::<View>(hole.first).await.err(), Some(HistoryError::Hole(hole)));
    assert!(history.follow(hole.last).next().await.unwrap().is_some());
    fixture.assert_current(&history.fold_to::<View>(segment.after).await.unwrap().into());
}

#[tokio::test]
async fn a_field_that_this_build_does_not_know_survives_segments_bases_and_backups() {
    let log = Arc::new(MemoryLog::new(Epoch::from_u128(1)));
    let store = MemoryStore::default();
    let mut fixture = Fixture::new(log.clone(), Archive::in_memory(store));
    let set = |node| Event::NodeEligibilitySet { node: NodeId::from_u128(node), eligible: false, reason: "why".into() };
    let id = orch_model::id::RecordId::from_u128(1);
    let actor = Role::User.named("newer");
    let record = Record {
        id,
        epoch: log.epoch(),
        time: fixture.now.wall,
        actor,
        sender: None,
        cause: None,
        events: vec![set(1), set(2)],
    };
    // Adds a fourth field to the last event's MessagePack map, as a newer release might. `0x83` starts a map of three.
    let mut payload = record.encode().to_vec();
    let map = payload.windows(6).rposition(|bytes| bytes == b"\x83\xa4node").unwrap();
    payload[map] += 1;
    payload.extend(b"\xa5novel\xa8treasure");
    log.plant(Subject::Intent, payload.clone().into());
    fixture.append(vec![(Subject::Intent, vec![set(1)])]).await;
    for _ in 0..2 {
        fixture.compact().await;
        fixture.run_allocs(1, 0).await;
    }

    let dir = tempfile::tempdir().unwrap();
    let restored = restored(&mut fixture, dir.path()).await;
    let catalog = restored.history().archive_status().await.unwrap().catalog;
    let holds = async |blob: &Blob, wanted: &[u8]| {
        let plain = zstd::decode_all(&restored.archive.fetch(blob).await.unwrap()[8..]).unwrap();
        plain.windows(wanted.len()).any(|bytes| bytes == wanted)
    };
    assert!(holds(&catalog.segments[0].blob, &payload[5..]).await);
    // The base keeps only the record's second event, because a later event supersedes the first.
    let base = &catalog.bases.last().unwrap().parts[0];
    assert!(holds(base, &payload[map..]).await && !holds(base, &payload[5..]).await);
}
