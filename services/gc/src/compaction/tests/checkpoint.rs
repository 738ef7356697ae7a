//! Tests that a checkpoint depends on the records alone, and not on how they are stored.

use std::time::Duration;

use orch_log::archive::backup::BackupWriter;
use orch_log::archive::{Packed, Packer};
use orch_model::archive::{Catalog, Checkpoint, CompactionAttempt};
use orch_model::record::Role;
use orch_model::{Delivery, Entry, FormatLevel, Index};
use orch_replica::History;
use orch_replica::history::CheckpointError;
use orch_runtime::Meter;

use super::SHORT_RETENTION;
use super::damage::restored;
use super::fixture::{EVERYTHING, Fixture};

async fn checkpoint(history: &History, index: Option<Index>) -> Result<Checkpoint, CheckpointError> {
    Ok(history.checkpoint(index, FormatLevel::TWO, &Meter::default()).await?.checkpoint)
}

#[tokio::test]
async fn a_checkpoint_holds_through_compaction_expiry_and_a_restore_until_it_expires_itself() {
    for mut fixture in Fixture::of_each_kind().await {
        let mut compactor = fixture.compactor(SHORT_RETENTION);
        let mut taken = Vec::new();
        for _ in 0..6 {
            fixture.wait(Duration::from_mins(25));
            fixture.run_allocs(2, 1).await;
            taken.push(checkpoint(&fixture.history(), None).await.unwrap());
            fixture.run(&mut compactor, EVERYTHING).await;
        }
        let dir = tempfile::tempdir().unwrap();
        let restored = restored(&mut fixture, dir.path()).await;
        let backup = History::open_backup(&dir.path().join("backup")).await.unwrap();
        for history in [fixture.history(), backup, restored.history()] {
            for (number, &kept) in taken.iter().enumerate() {
                match checkpoint(&history, Some(kept.index)).await {
                    Err(CheckpointError::Expired { .. }) if number < 3 => {}
                    computed => assert!(number >= 3 && computed.unwrap() == kept, "{number}"),
                }
            }
            assert!(matches!(checkpoint(&history, Some(Index(9_999))).await, Err(CheckpointError::Future { .. })));
        }
    }
}

#[tokio::test]
async fn a_checkpoint_catches_an_archive_whose_own_hashes_were_all_made_anew() {
    type Forgery = fn(&mut Vec<Entry>);
    let forgeries: [(Forgery, bool); 4] = [
        (|_| {}, true),
        (|entries| entries[3].record.actor = Role::User.named("somebody else"), false),
        (|entries| entries[3].record.events.clear(), false),
        (|entries| drop(entries.remove(3)), false),
    ];
    let mut fixture = Fixture::in_memory();
    fixture.run_allocs(2, 1).await;
    let kept = checkpoint(&fixture.history(), None).await.unwrap();
    let dir = tempfile::tempdir().unwrap();
    for (forge, holds) in forgeries {
        let mut entries = fixture.written.clone();
        let cursor = entries.last().unwrap().cursor();
        forge(&mut entries);
        let attempt = CompactionAttempt::new(fixture.log.epoch(), Index::ZERO, &mut fixture.entropy);
        let mut packer = Packer::for_segments(attempt, &Catalog::default(), fixture.now.wall);
        assert!(packer.push(&Delivery { entries, cursor }).is_empty());
        let Packed { segment, bytes } = packer.finish().unwrap();
        let mut file = Vec::new();
        let mut writer = BackupWriter::start(&mut file).await.unwrap();
        writer.add(&segment.blob.name, &bytes).await.unwrap();
        writer.finish(&Catalog { segments: vec![segment], ..Catalog::default() }).await.unwrap();
        std::fs::write(dir.path().join("forged"), file).unwrap();

        let forged = History::open_backup(&dir.path().join("forged")).await.unwrap();
        assert_eq!(forged.verify(&Meter::default()).await.unwrap().faults, []);
        assert_eq!(checkpoint(&forged, Some(kept.index)).await.unwrap() == kept, holds);
    }
}

#[tokio::test]
async fn a_hole_stops_the_checkpoints_after_it_until_it_is_accepted() {
    let mut fixture = Fixture::in_memory();
    let mut taken = Vec::new();
    for _ in 0..3 {
        fixture.wait(Duration::from_hours(25));
        fixture.run_allocs(2, 1).await;
        taken.push(checkpoint(&fixture.history(), None).await.unwrap());
        fixture.compact().await;
    }
    let catalog = fixture.history().archive_status().await.unwrap().catalog;
    fixture.archive.store().delete(&catalog.segments[1].blob.name).await.unwrap();
    assert_eq!(checkpoint(&fixture.history(), Some(taken[0].index)).await.unwrap(), taken[0]);
    assert!(matches!(checkpoint(&fixture.history(), None).await, Err(CheckpointError::Hole(_))));

    // A restore accepts the holes of its backup.
    let dir = tempfile::tempdir().unwrap();
    let mut restored = restored(&mut fixture, dir.path()).await;
    let after_loss = checkpoint(&restored.history(), None).await.unwrap();
    restored.compact().await;
    for (kept, holds) in [(taken[0], true), (taken[2], false), (after_loss, true)] {
        assert_eq!(checkpoint(&restored.history(), Some(kept.index)).await.unwrap() == kept, holds);
    }
}
