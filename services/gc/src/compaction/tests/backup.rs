//! Tests of backing up a log while it is being compacted, and of restoring that into an embedded log and into NATS.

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

use super::SHORT_RETENTION;
use super::fixture::{EVERYTHING, Fixture};

const EPOCH: Epoch = Epoch::from_u128(99);

/// Takes a backup through a small pipe, so that the test can append and compact while the backup is still being
/// written.
async fn back_up_busy(fixture: &mut Fixture, into: &Path) -> Index {
    let mut compactor = fixture.compactor(SHORT_RETENTION);
    let history = fixture.history();
    let now = fixture.now.wall;
    let (sink, mut source) = tokio::io::duplex(64);
    let attempt = CompactionAttempt::new(fixture.log.epoch(), Index::ZERO, &mut fixture.entropy);
    let draining = async {
        let mut bytes = Vec::new();
        for pause in [1, 40, 1, 1] {
            (&mut source).take(300).read_to_end(&mut bytes).await.unwrap();
            fixture.wait(Duration::from_mins(pause));
            fixture.run_allocs(1, 0).await;
            fixture.run(&mut compactor, EVERYTHING).await;
        }
        source.read_to_end(&mut bytes).await.unwrap();
        std::fs::write(into, bytes).unwrap();
    };
    tokio::join!(history.back_up(sink, attempt, now), draining).0.unwrap().cut().index
}

/// Copies the backup into `archive`, and returns the batch that the restored log starts with.
async fn stage(backup: &Restorable, archive: &Archive, fixture: &Fixture) -> Batch {
    let actor = Role::User.named("operator");
    backup.stage(archive, EPOCH, actor, fixture.now.wall, &mut Entropy::from_seed(5)).await.unwrap()
}

/// Checks that the restored log has the old log's history up to `last`, and can continue from there.
async fn assert_continues(mut restored: Fixture, old: &Fixture, last: Index) {
    restored.written = old.written.iter().filter(|entry| entry.index <= last).cloned().collect();
    restored.now = old.now;
    restored.entropy = Entropy::from_seed(6);
    assert_eq!(restored.log.epoch(), EPOCH);
    restored.assert_nothing_is_lost().await;
    restored.assert_tidy().await;
    restored.run_allocs(2, 1).await;
    restored.compact().await;
    restored.assert_nothing_is_lost().await;
    restored.assert_tidy().await;
}

#[tokio::test]
async fn a_live_backup_reads_offline_and_restores_into_an_embedded_log_or_nats() {
    for mut fixture in [Fixture::embedded(), Fixture::on_nats().await] {
        let dir = tempfile::tempdir().unwrap();
        let mut compactor = fixture.compactor(SHORT_RETENTION);
        for _ in 0..4 {
            fixture.wait(Duration::from_mins(40));
            fixture.run_allocs(3, 1).await;
            fixture.run(&mut compactor, EVERYTHING).await;
        }
        fixture.run_allocs(2, 1).await;
        let asked_at = fixture.log.extent().await.unwrap().last;
        let file = dir.path().join("backup");
        let last = back_up_busy(&mut fixture, &file).await;
        assert!(last >= asked_at);
        let offline = History::open_backup(&file).await.unwrap();
        fixture.assert_holds(&offline, last).await;
        assert_eq!(offline.follow(last).next().await, Ok(None));

        let backup = Restorable::open(&file, &Default::default()).await.unwrap();
        let log = dir.path().join("log");
        let archive = Archive::in_directory(dir.path().join("archive"));
        let reserved = embedded::Reserved::new(&log, EPOCH, last.next()).unwrap();
        reserved.complete(&stage(&backup, &archive, &fixture).await).unwrap();
        assert_continues(Fixture::new(Arc::new(EmbeddedLog::open(log).unwrap()), archive), &fixture, last).await;

        let nats = Nats::single();
        let connection = connect(Options::new(&nats.url(), "test")).await.unwrap();
        let archive = Archive::in_object_store(&connection);
        let reserved = connection.reserve_log(EPOCH, last.next()).await.unwrap();
        reserved.complete(&stage(&backup, &archive, &fixture).await).await.unwrap();
        let log = connection.open_log(Open::Wait { epoch: None }).await.unwrap();
        assert_continues(Fixture::new(Arc::new(log), archive), &fixture, last).await;
    }
}

#[tokio::test]
async fn a_backup_of_an_empty_log_restores_too() {
    let mut fixture = Fixture::in_memory();
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("backup");
    let log = dir.path().join("log");
    let attempt = CompactionAttempt::new(fixture.log.epoch(), Index::ZERO, &mut fixture.entropy);
    fixture.history().back_up(tokio::fs::File::create(&file).await.unwrap(), attempt, fixture.now.wall).await.unwrap();
    let backup = Restorable::open(&file, &Default::default()).await.unwrap();
    let archive = Archive::in_directory(dir.path().join("archive"));
    embedded::Reserved::new(&log, EPOCH, Index(1))
        .unwrap()
        .complete(&stage(&backup, &archive, &fixture).await)
        .unwrap();
    assert_continues(Fixture::new(Arc::new(EmbeddedLog::open(log).unwrap()), archive), &fixture, Index::ZERO).await;
}
