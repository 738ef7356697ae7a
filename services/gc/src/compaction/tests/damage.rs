//! What is lost from the archive costs only itself, and what this build does not know is not lost at all.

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

use super::site::{EVERYTHING, Site};
use super::{BRIEF, Policy};

/// Four segments, of which the retention of [`BRIEF`] has removed the first if `policy` has one.
async fn archived(policy: Policy) -> (Site, Arc<Catalog>) {
    let mut site = Site::in_memory();
    let mut compactor = site.compactor(policy);
    for _ in 0..4 {
        site.wait(if policy.retention.is_some() { Duration::from_mins(25) } else { Duration::from_hours(25) });
        site.work(2, 1).await;
        site.run(&mut compactor, EVERYTHING).await;
    }
    let catalog = site.history().archive_status().await.unwrap().catalog;
    (site, catalog)
}

/// Every record of the site's work that can be read, and the holes between them.
async fn readable(history: &orch_replica::History) -> (Vec<Index>, Vec<Hole>) {
    let (origin, mut holes, mut read) = (history.first().await.unwrap().previous(), Vec::new(), Vec::new());
    let mut entries = history.read(origin, history.last().await.unwrap());
    while let Some(delivery) = entries.next_across(&mut holes).await.unwrap() {
        read.extend(delivery.entries.iter().filter(|it| it.record.actor.role == Role::Node).map(|it| it.index));
    }
    (read, holes)
}

/// Backs the site up, and restores that into an embedded log in `dir`.
async fn restored(site: &mut Site, dir: &std::path::Path) -> Site {
    let (file, attempt) =
        (dir.join("backup"), CompactionAttempt::new(site.log.epoch(), Index::ZERO, &mut site.entropy));
    site.history().back_up(tokio::fs::File::create(&file).await.unwrap(), attempt, site.now.wall).await.unwrap();
    let (backup, entropy) = (Restorable::open(&file).await.unwrap(), &mut Entropy::from_seed(5));
    let (epoch, archive) = (backup.next_epoch(entropy).await.unwrap(), Archive::in_directory(dir.join("archive")));
    assert!(epoch.follows(site.log.epoch()));
    let opening = backup.stage(&archive, epoch, Role::User.named("operator"), site.now.wall, entropy).await.unwrap();
    let reserved = embedded::Reserved::new(&dir.join("log"), epoch, backup.contents.last_index.next()).unwrap();
    reserved.complete(&opening).unwrap();
    let mut restored = Site::new(Arc::new(embedded::EmbeddedLog::open(dir.join("log")).unwrap()), archive);
    (restored.written, restored.now, restored.entropy) = (site.written.clone(), site.now, entropy.fork());
    restored
}

#[tokio::test]
async fn whichever_blob_is_lost_the_state_is_whole_and_compaction_and_backups_go_on() {
    let forever = Policy { retention: None, ..BRIEF };
    for (policy, is_altered) in [(BRIEF, false), (BRIEF, true), (forever, false), (forever, true)] {
        for victim in 0..archived(policy).await.1.blobs().count() {
            let (mut site, catalog) = archived(policy).await;
            let Blob { name, .. } = catalog.blobs().nth(victim).unwrap();
            site.archive.store().delete(name).await.unwrap();
            if is_altered {
                site.archive.store().put(name, vec![0; 1 << 16].into()).await.unwrap();
            }
            let history = site.history();
            assert_eq!(Vec::from_iter(history.verify().await.unwrap().faults.iter().map(|it| &it.blob)), [name]);
            assert!(!history.damages().await.unwrap().is_settled(), "{name}");
            site.assert_current(&history.latest_base::<View>().await.unwrap().into());
            site.assert_current(&history.rebuild::<View>(drop).await.unwrap().into());

            let lost = catalog.segments.iter().find(|it| it.blob.name == *name).map(|it| it.as_hole());
            let is_left = |&index: &Index| {
                index >= catalog.first() && lost.is_none_or(|hole| !(hole.first..=hole.last).contains(&index))
            };
            let left: Vec<Index> = site.written.iter().map(|entry| entry.index).filter(is_left).collect();
            assert_eq!(readable(&history).await, (left.clone(), Vec::from_iter(lost)), "{name}");

            let dir = tempfile::tempdir().unwrap();
            let restored = restored(&mut site, dir.path()).await;
            assert_eq!(readable(&restored.history()).await.0, left, "{name}");
            for mut site in [site, restored] {
                let mut compactor = site.compactor(policy);
                for _ in 0..6 {
                    site.wait(Duration::from_mins(25));
                    site.work(1, 1).await;
                    site.run(&mut compactor, EVERYTHING).await;
                    site.assert_current(&site.history().latest_base::<View>().await.unwrap().into());
                }
                let damages = site.history().damages().await.unwrap();
                assert!(policy.retention.is_none() || damages == Default::default(), "{name}: {damages:?}");
            }
        }
    }
}

#[tokio::test]
async fn only_a_read_of_the_lost_span_fails() {
    let (site, catalog) = archived(Policy { retention: None, ..BRIEF }).await;
    let (history, segment) = (site.history(), &catalog.segments[1]);
    site.archive.store().delete(&segment.blob.name).await.unwrap();
    let hole = Hole::new(segment.after.next(), segment.through.index, Loss::History);
    assert_eq!(history.follow(segment.after).next().await, Err(HistoryError::Hole(hole)));
    assert_eq!(history.fold_to::<View>(hole.first).await.err(), Some(HistoryError::Hole(hole)));
    assert!(history.follow(hole.last).next().await.unwrap().is_some());
    site.assert_current(&history.fold_to::<View>(segment.after).await.unwrap().into());
}

#[tokio::test]
async fn a_field_that_this_build_does_not_know_survives_segments_bases_and_backups() {
    let (log, store) = (Arc::new(MemoryLog::new(Epoch::from_u128(1))), MemoryStore::default());
    let mut site = Site::new(log.clone(), Archive::in_memory(store));
    let set = |node| Event::NodeEligibilitySet { node: NodeId::from_u128(node), eligible: false, reason: "why".into() };
    let (id, actor) = (orch_model::id::RecordId::from_u128(1), Role::User.named("newer"));
    let record =
        Record { id, epoch: log.epoch(), time: site.now.wall, actor, cause: None, events: vec![set(1), set(2)] };
    // The last event's map gains a fourth key.
    let mut payload = record.encode().to_vec();
    let map = payload.windows(6).rposition(|bytes| bytes == b"\x83\xa4node").unwrap();
    payload[map] += 1;
    payload.extend(b"\xa5novel\xa8treasure");
    log.plant(Subject::Intent, payload.clone().into());
    site.append(vec![(Subject::Intent, vec![set(1)])]).await;
    for _ in 0..2 {
        site.compact().await;
        site.work(1, 0).await;
    }

    let dir = tempfile::tempdir().unwrap();
    let restored = restored(&mut site, dir.path()).await;
    let catalog = restored.history().archive_status().await.unwrap().catalog;
    let holds = async |blob: &Blob, wanted: &[u8]| {
        let plain = zstd::decode_all(&restored.archive.fetch(blob).await.unwrap()[8..]).unwrap();
        plain.windows(wanted.len()).any(|bytes| bytes == wanted)
    };
    assert!(holds(&catalog.segments[0].blob, &payload[5..]).await);
    // The base has dropped the record's first event.
    let base = &catalog.bases.last().unwrap().parts[0];
    assert!(holds(base, &payload[map..]).await && !holds(base, &payload[5..]).await);
}
