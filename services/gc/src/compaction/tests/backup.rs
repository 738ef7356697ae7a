//! A backup of a log that is being compacted, and its restore into a log of either kind.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orch_harness::Nats;
use orch_log::archive::Archive;
use orch_log::embedded::{self, EmbeddedLog};
use orch_log::jetstream::{Open, Options, connect};
use orch_model::archive::CompactionAttempt;
use orch_model::draft::Batch;
use orch_model::record::Role;
use orch_model::{Entropy, Epoch, Index};
use orch_replica::History;
use orch_replica::history::Restorable;
use tokio::io::AsyncReadExt;

use super::BRIEF;
use super::site::{EVERYTHING, Site};

const EPOCH: Epoch = Epoch::from_u128(99);

/// Takes a backup through a narrow pipe, and lets the site work and compact while the start of it trickles through.
async fn back_up_busy(site: &mut Site, into: &Path) -> Index {
    let mut compactor = site.compactor(BRIEF);
    let (history, now, (sink, mut source)) = (site.history(), site.now.wall, tokio::io::duplex(64));
    let attempt = CompactionAttempt::new(site.log.epoch(), Index::ZERO, &mut site.entropy);
    let draining = async {
        let mut bytes = Vec::new();
        for pause in [1, 40, 1, 1] {
            (&mut source).take(300).read_to_end(&mut bytes).await.unwrap();
            site.wait(Duration::from_mins(pause));
            site.work(1, 0).await;
            site.run(&mut compactor, EVERYTHING).await;
        }
        source.read_to_end(&mut bytes).await.unwrap();
        std::fs::write(into, bytes).unwrap();
    };
    tokio::join!(history.back_up(sink, attempt, now), draining).0.unwrap().cut().index
}

async fn stage(backup: &Restorable, archive: &Archive, site: &Site) -> Batch {
    let actor = Role::User.named("operator");
    backup.stage(archive, EPOCH, actor, site.now.wall, &mut Entropy::from_seed(5)).await.unwrap()
}

/// The restored log has the old one's history up to `last`, and carries on from there.
async fn carries_on(mut restored: Site, old: &Site, last: Index) {
    restored.written = old.written.iter().filter(|entry| entry.index <= last).cloned().collect();
    (restored.now, restored.entropy) = (old.now, Entropy::from_seed(6));
    assert_eq!(restored.log.epoch(), EPOCH);
    restored.assert_nothing_is_lost().await;
    restored.assert_tidy().await;
    restored.work(2, 1).await;
    restored.compact().await;
    restored.assert_nothing_is_lost().await;
    restored.assert_tidy().await;
}

#[tokio::test]
async fn a_live_backup_reads_offline_and_fills_a_log_of_either_kind() {
    for mut site in [Site::embedded(), Site::on_nats().await] {
        let (dir, mut compactor) = (tempfile::tempdir().unwrap(), site.compactor(BRIEF));
        for _ in 0..4 {
            site.wait(Duration::from_mins(40));
            site.work(3, 1).await;
            site.run(&mut compactor, EVERYTHING).await;
        }
        site.work(2, 1).await;
        let (asked_at, file) = (site.log.extent().await.unwrap().last, dir.path().join("backup"));
        let last = back_up_busy(&mut site, &file).await;
        assert!(last >= asked_at);
        let offline = History::open_backup(&file).await.unwrap();
        site.assert_holds(&offline, last).await;
        assert_eq!(offline.follow(last).next().await, Ok(None));

        let backup = Restorable::open(&file).await.unwrap();
        let (log, archive) = (dir.path().join("log"), Archive::in_directory(dir.path().join("archive")));
        let reserved = embedded::Reserved::new(&log, EPOCH, last.next()).unwrap();
        reserved.complete(&stage(&backup, &archive, &site).await).unwrap();
        carries_on(Site::new(Arc::new(EmbeddedLog::open(log).unwrap()), archive), &site, last).await;

        let nats = Nats::single();
        let connection = connect(Options::new(&nats.url(), "test")).await.unwrap();
        let archive = Archive::in_object_store(&connection);
        let reserved = connection.reserve_log(EPOCH, last.next()).await.unwrap();
        reserved.complete(&stage(&backup, &archive, &site).await).await.unwrap();
        let log = connection.open_log(Open::Wait { epoch: None }).await.unwrap();
        carries_on(Site::new(Arc::new(log), archive), &site, last).await;
    }
}

#[tokio::test]
async fn a_backup_of_an_empty_log_restores_too() {
    let (mut site, dir) = (Site::in_memory(), tempfile::tempdir().unwrap());
    let (file, log) = (dir.path().join("backup"), dir.path().join("log"));
    let attempt = CompactionAttempt::new(site.log.epoch(), Index::ZERO, &mut site.entropy);
    site.history().back_up(tokio::fs::File::create(&file).await.unwrap(), attempt, site.now.wall).await.unwrap();
    let (backup, archive) = (Restorable::open(&file).await.unwrap(), Archive::in_directory(dir.path().join("archive")));
    embedded::Reserved::new(&log, EPOCH, Index(1)).unwrap().complete(&stage(&backup, &archive, &site).await).unwrap();
    carries_on(Site::new(Arc::new(EmbeddedLog::open(log).unwrap()), archive), &site, Index::ZERO).await;
}
