//! JetStream with damaged files: on a lone server, and on one of three.

use std::sync::Arc;

use bytes::Bytes;
use orch_harness::{FileFault, Nats, TIMEOUT, eventually};
use orch_log::archive::Archive;
use orch_log::fault::FaultKind;
use orch_log::jetstream::{ARCHIVE_STREAM, Open, STREAM};
use orch_log::{Commit, Log, LogError, Scope};
use orch_model::archive::CompactionAttempt;
use orch_model::draft::{Draft, Proposal};
use orch_model::{Cursor, Entropy, Event, Index, Subject};

use crate::support::*;

/// The text by which a test finds the record to damage in NATS's files.
const TARGET: &str = "the record to be damaged";

fn target(subject: Subject, tag: u64) -> Proposal {
    let event = Event::NodeEligibilitySet { node: NODE, eligible: true, reason: TARGET.into() };
    Proposal { events: vec![event], ..padded(subject, tag, 0) }
}

/// Writes five batches, tagged 1 to 5. The record that holds [`TARGET`] is in the middle of the third. Returns that
/// batch's first and last index.
async fn write_history(log: &Arc<dyn Log>) -> (Index, Index) {
    put(log, plan(1, 0)).await;
    let before = put(log, plan(2, 1)).await;
    let mut batch = plan(3, 2);
    batch.0.insert(2, target(Subject::Assign(NODE), 3));
    let last = put(log, batch).await;
    put(log, plan(4, 1)).await;
    put(log, plan(5, 0)).await;
    (before.next(), last)
}

fn damage(nats: &mut Nats, server: usize, stream: &str, fault: FileFault) {
    nats.wait_until_current(stream);
    nats.stop(server);
    nats.store(server).damage(stream, TARGET, fault);
    nats.start(server);
}

/// Follows the advice in the fault's message, and waits until no fault is left.
async fn replace_damaged_store(fixture: &mut Fixture, server: usize) {
    let message = fault(&fixture.log, FaultKind::DamagedReplica).await;
    assert!(message.contains(&format!("stop n{server}, move its store directory away, and start it")), "{message}");
    fixture.nats().wipe(server);
    fixture.nats().start(server);
    let log = &fixture.log;
    eventually("the faults to end", async || {
        (log.scrub().await.is_ok() && log.faults().await.is_empty()).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_hole_costs_its_batch_and_can_be_read_past_and_purged() {
    let mut fixture = Fixture::one_server().await;
    let log = fixture.log.clone();
    let (first, last) = write_history(&log).await;
    damage(fixture.nats(), 0, STREAM, FileFault::Flip);

    let (before, error) = read_to_error(&mut reader(&log, Cursor::default(), Scope::All).await).await;
    assert_eq!((tags(&before), &error), (vec![1, 2, 2], &LogError::Hole { first, last }));
    let faults = log.faults().await;
    assert_eq!((faults.len(), faults[0].kind, &faults[0].message), (1, FaultKind::LogHole, &error.to_string()));

    let past = Cursor { index: last, record: None };
    let end = put(&log, plan(6, 0)).await;
    assert_eq!(tags(&read_to(&mut reader(&log, past, Scope::All).await, end).await.entries), [4, 4, 5, 6]);
    assert_eq!(retry_outages(async || log.purge(past).await).await, Ok(()));
    assert_eq!(tags(&read_all(&log).await.entries), [4, 4, 5, 6]);
    eventually("the hole to be forgotten", async || log.faults().await.is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lost_end_is_a_hole_and_the_writes_that_it_blocks_are_reported() {
    let mut fixture = Fixture::one_server().await;
    let log = fixture.log.clone();
    let (first, _) = write_history(&log).await;
    let last = read_all(&log).await.cursor.index;
    damage(fixture.nats(), 0, STREAM, FileFault::Truncate);

    let (before, error) = read_to_error(&mut reader(&log, Cursor::default(), Scope::All).await).await;
    assert_eq!((tags(&before), error), (vec![1, 2, 2], LogError::Hole { first, last }));

    // This writer has seen the records that are gone.
    let batch = encode_batch(&log, plan(6, 0), last);
    let is_refusal = |error: &LogError| error.to_string().contains("keeps refusing writes to orch.plan");
    eventually("the refusal's cause", async || log.append(&batch).await.err().filter(is_refusal)).await;
    fault(&log, FaultKind::WritesRefused).await;

    assert_eq!(retry_outages(async || log.purge(Cursor { index: last, record: None }).await).await, Ok(()));
    put(&log, plan(7, 0)).await;
    assert_eq!(tags(&read_all(&log).await.entries), [7]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_file_that_vanishes_under_a_running_server_costs_only_its_records() {
    let mut fixture = Fixture::one_server().await;
    let log = fixture.log.clone();
    for tag in 1..=50 {
        put(&log, padded(Subject::Gc, tag, 400_000).into()).await;
    }
    // After a restart the server has nothing in memory.
    fixture.nats().stop(0);
    fixture.nats().start(0);
    FileFault::Delete.inflict(&fixture.nats().store(0).blocks(STREAM)[1], 0);

    let (mut read, error) = read_to_error(&mut reader(&log, Cursor::default(), Scope::All).await).await;
    let LogError::Hole { first, last } = error else { panic!("{error}") };
    let past = Cursor { index: last, record: None };
    read.extend(read_to(&mut reader(&log, past, Scope::All).await, Index(51)).await.entries);
    assert_eq!((last.0 - first.0 + 1, tags(&read).len()), (20, 30), "a file holds 20 of these");
}

/// With the damaged server as the leader, every record is still read and writes go on.
async fn one_damaged_replica_costs_nothing(kind: FileFault) {
    let mut fixture = Fixture::three_servers().await;
    write_history(&fixture.log).await;
    let whole = read_all(&fixture.log).await;
    let head = whole.cursor.index;
    // A control service's watchdog would move the leadership away from the damaged server. A node's connection has
    // none.
    fixture.log = open(&connect_as_node(&fixture.nats().url()).await, Open::Wait { epoch: None }).await.expect("a log");
    let victim = (fixture.nats().stream_leader(STREAM) + 1) % 3;
    damage(fixture.nats(), victim, STREAM, kind);
    fixture.nats().make_leader(STREAM, victim);

    let log = open(fixture.connection(), Open::Wait { epoch: None }).await.expect("the log");
    // NATS picks each reader's server at random.
    for _ in 0..6 {
        assert_eq!(read_to(&mut reader(&log, Cursor::default(), Scope::All).await, head).await, whole);
    }
    let mut writer = writer(&log, Subject::Plan);
    let mut landed = async || match writer.commit(head, Draft::from(padded(Subject::Plan, 6, 0)), TIMEOUT).await {
        Ok(Commit::Landed { last, .. }) => Some(last),
        _ => None,
    };
    assert_eq!(eventually("a write to land", &mut landed).await, head.next());

    fixture.log = log;
    replace_damaged_store(&mut fixture, victim).await;
    fixture.nats().make_leader(STREAM, victim);
    assert_eq!(read_all(&fixture.log).await.entries[..whole.entries.len()], whole.entries);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_flipped_bit_on_one_of_three_servers_costs_nothing() {
    one_damaged_replica_costs_nothing(FileFault::Flip).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_truncated_file_on_one_of_three_servers_costs_nothing() {
    one_damaged_replica_costs_nothing(FileFault::Truncate).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_deleted_file_on_one_of_three_servers_is_not_taken_for_a_purge() {
    one_damaged_replica_costs_nothing(FileFault::Delete).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reader_of_one_subject_misses_nothing_that_only_its_server_has_lost() {
    let mut fixture = Fixture::three_servers().await;
    let log = fixture.log.clone();
    // The damage is in the middle of one subject, and at the end of another.
    put(&log, small_draft(Subject::Gc, 1)).await;
    put(&log, target(Subject::Gc, 2).into()).await;
    let gc_end = put(&log, small_draft(Subject::Gc, 3)).await;
    let intent_end = put(&log, target(Subject::Intent, 4).into()).await;
    put(&log, plan(5, 0)).await;
    drop(log);
    fixture.log = open(&connect_as_node(&fixture.nats().url()).await, Open::Wait { epoch: None }).await.expect("a log");
    let nats = fixture.nats();
    let victim = (nats.stream_leader(STREAM) + 1) % 3;
    nats.wait_until_current(STREAM);
    nats.stop(victim);
    // Each flip spoils the text, so the second one finds the second record.
    for _ in 0..2 {
        nats.store(victim).damage(STREAM, TARGET, FileFault::Flip);
    }
    nats.start(victim);
    nats.wait_until_current(STREAM);

    // NATS picks each reader's server at random, before the first scrub has shown which server to avoid.
    let log = open(fixture.connection(), Open::Wait { epoch: None }).await.expect("the log");
    let mut readers = Vec::new();
    for _ in 0..12 {
        for (subject, end, wanted) in [(Subject::Gc, gc_end, vec![1, 2, 3]), (Subject::Intent, intent_end, vec![4])] {
            readers.push((reader(&log, Cursor::default(), Scope::Only(subject)).await, end, wanted));
        }
    }
    for (mut reader, end, wanted) in readers {
        assert_eq!(tags(&read_to(&mut reader, end).await.entries), wanted);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blob_that_the_leader_has_lost_is_read_from_another_replica() {
    let mut fixture = Fixture::three_servers().await;
    fixture.log = open(&connect_as_node(&fixture.nats().url()).await, Open::Wait { epoch: None }).await.expect("a log");
    let archive = Archive::in_object_store(fixture.connection());
    let mut entropy = Entropy::from_seed(1);
    let blob = Bytes::from("x".repeat(300_000) + TARGET + &"y".repeat(300_000));
    let name = eventually("a blob to be stored", async || {
        let name = CompactionAttempt::new(fixture.log.epoch(), Index::ZERO, &mut entropy).name_catalog();
        archive.store().put(&name, blob.clone()).await.ok().map(|()| name)
    })
    .await;
    let victim = (fixture.nats().stream_leader(ARCHIVE_STREAM) + 1) % 3;
    damage(fixture.nats(), victim, ARCHIVE_STREAM, FileFault::Flip);
    fixture.nats().make_leader(ARCHIVE_STREAM, victim);

    assert!(eventually("the blob", async || archive.store().get(&name).await.ok()).await == Some(blob));
    fixture.log = open(fixture.connection(), Open::Wait { epoch: None }).await.expect("the log");
    assert!(fault(&fixture.log, FaultKind::DamagedReplica).await.contains("copy of the archive"));
    replace_damaged_store(&mut fixture, victim).await;
}
