//! Every blob store keeps the same contract, and a log that is being restored cannot be opened until the restore is
//! complete.

use bytes::Bytes;
use orch_harness::{Nats, eventually};
use orch_log::archive::{Archive, MemoryStore};
use orch_log::embedded::{self, EmbeddedLog};
use orch_log::jetstream::Open;
use orch_log::{Extent, Log, LogError};
use orch_model::archive::{BlobName, CompactionAttempt};
use orch_model::draft::Batch;
use orch_model::{Entropy, Epoch, Index, Subject, Timestamp};
use tokio::io::AsyncReadExt;

use crate::support::*;

fn name(part: usize) -> BlobName {
    CompactionAttempt::new(Epoch::from_u128(1), Index(2), &mut Entropy::from_seed(3)).name_base(Index(4), part)
}

/// A blob that takes several chunks in an object store.
fn large() -> Bytes {
    (0..700_000_u32).map(|n| (n % 251) as u8).collect()
}

/// Checks the store's contract, and leaves the blob `name(0)` in it.
async fn keeps_the_contract(archive: &Archive) {
    let store = archive.store();
    assert_eq!((store.list().await, store.get(&name(0)).await), (Ok(Vec::new()), Ok(None)));
    assert_eq!(store.delete(&name(0)).await, Ok(()));
    assert_eq!(store.put(&name(0), large()).await, Ok(()));
    assert_eq!(store.put(&name(1), "small".into()).await, Ok(()));
    assert!(store.get(&name(0)).await == Ok(Some(large())));
    assert_eq!(store.get(&name(1)).await, Ok(Some("small".into())));
    assert_eq!(store.list().await.map(|names| names.len()), Ok(2));
    for _ in 0..2 {
        assert_eq!(store.delete(&name(1)).await, Ok(()));
        assert_eq!((store.list().await, store.get(&name(1)).await), (Ok(vec![name(0)]), Ok(None)));
    }
}

#[tokio::test]
async fn memory_and_a_directory_keep_blobs() {
    let dir = tempfile::tempdir().unwrap();
    keeps_the_contract(&Archive::in_memory(MemoryStore::default())).await;
    keeps_the_contract(&Archive::in_directory(dir.path().join("not/yet"))).await;
}

#[tokio::test]
async fn the_object_store_is_one_that_other_clients_read() {
    let fixture = Fixture::one_server().await;
    let archive = Archive::in_object_store(fixture.connection());
    keeps_the_contract(&archive).await;

    let context = async_nats::jetstream::new(fixture.connection().client().clone());
    let mut object = context.get_object_store("orch-archive").await.unwrap().get(name(0).as_str()).await.unwrap();
    let mut read = Vec::new();
    with_timeout(object.read_to_end(&mut read)).await.unwrap();
    assert!(read == large());

    // This is what a writer leaves if it dies after its first chunk.
    context.publish(format!("$O.orch-archive.C.{}", name(2)), "half".into()).await.unwrap().await.unwrap();
    assert_eq!(archive.store().get(&name(2)).await, Ok(None));
    for name in archive.store().list().await.unwrap() {
        archive.store().delete(&name).await.unwrap();
    }
    assert_eq!(context.get_stream("OBJ_orch-archive").await.unwrap().cached_info().state.messages, 0);
}

#[tokio::test]
async fn the_object_store_has_the_logs_replicas_and_outlives_its_leader() {
    let mut fixture = Fixture::three_servers().await;
    let archive = Archive::in_object_store(fixture.connection());
    let mut part = 0;
    eventually("a blob to be stored", async || {
        part += 1;
        archive.store().put(&name(part), large()).await.ok()
    })
    .await;
    let leader = fixture.nats().stream_leader("OBJ_orch-archive");
    fixture.nats().kill(leader);
    let read = eventually("the blob to be read", async || archive.store().get(&name(part)).await.ok()).await;
    assert!(read == Some(large()));
}

const FIRST: Index = Index(1_001);
const EPOCH: Epoch = Epoch::from_u128(7);

/// The first record of a restored log.
fn opening() -> Batch {
    let batch =
        small_draft(Subject::Intent, 1).encode(EPOCH, Index::ZERO, Timestamp::now(), &mut Entropy::from_seed(1));
    batch.expect("a small record")
}

async fn is_restored(log: &dyn Log) -> bool {
    log.epoch() == EPOCH && matches!(log.extent().await, Ok(Extent { first: FIRST, last: FIRST, .. }))
}

#[tokio::test]
async fn an_embedded_log_opens_only_once_its_restore_is_complete() {
    let dir = tempfile::tempdir().unwrap();
    drop(embedded::Reserved::new(dir.path(), Epoch::from_u128(6), Index(5_000)).unwrap());
    let error = EmbeddedLog::open(dir.path()).err().unwrap().to_string();
    assert!(error.contains("did not finish"), "{error}");

    embedded::Reserved::new(dir.path(), EPOCH, FIRST).unwrap().complete(&opening()).unwrap();
    assert_eq!(embedded::Reserved::new(dir.path(), EPOCH, FIRST).err(), Some(LogError::Occupied { last: FIRST }));
    assert!(is_restored(&EmbeddedLog::open(dir.path()).unwrap()).await);
}

#[tokio::test]
async fn a_stream_opens_only_once_its_restore_is_complete() {
    for replicas in [1, 3] {
        let nats = Nats::cluster(replicas);
        let connection = connect_to(&nats.url()).await;
        drop(connection.reserve_log(Epoch::from_u128(6), Index(5_000)).await.unwrap());

        // If this opened the unfinished log, it would end up with that log's epoch.
        let waiting = connection.open_log(Open::Wait { epoch: None });
        let restoring = async { connection.reserve_log(EPOCH, FIRST).await?.complete(&opening()).await };
        let (log, restored) =
            Box::pin(with_timeout(async { tokio::join!(Box::pin(waiting), Box::pin(restoring)) })).await;
        let log = log.unwrap();
        let () = restored.unwrap();
        eventually("the restored log", async || is_restored(&log).await.then_some(())).await;

        let again = connection.reserve_log(Epoch::from_u128(8), FIRST).await;
        assert_eq!(again.err(), Some(LogError::Occupied { last: FIRST }));
    }
}
