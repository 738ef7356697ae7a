//! JetStream with servers that die, freeze, restart and lose their data.

use std::sync::Arc;
use std::time::Duration;

use orch_harness::{Nats, eventually};
use orch_log::jetstream::{Open, STREAM};
use orch_log::{Commit, CommitError, Divergence, Log, LogError, Outage, Scope};
use orch_model::{Cursor, Index, Subject};
use tokio::sync::watch;

use crate::support::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

/// Writes plans continuously while `fault` hits the stream's leader, which the client is connected to. The only writer
/// must never be refused, and readers that were open all along must see each plan once, whole and in order.
async fn writes_survive(mut fixture: Fixture, fault: fn(&mut Nats, usize)) {
    let leader = fixture.nats().stream_leader(STREAM);
    let connection = connect_to(&fixture.nats().url_of(leader)).await;
    let log = open(&connection, Open::Wait { epoch: None }).await.expect("the stream");
    let mut all = reader(&log, Cursor::default(), Scope::All).await;
    let mut node = reader(&fixture.log, Cursor::default(), Scope::Only(Subject::Assign(NODE))).await;

    let (count, mut counted) = watch::channel(0);
    let mut writer = writer(&log, Subject::Plan);
    let writing = tokio::spawn(async move {
        let mut expected = Vec::new();
        while !count.is_closed() {
            let tag = *count.borrow();
            prepare(&mut writer).await;
            let Commit::Landed { first, last } = commit(&mut writer, plan(tag, tag as usize % 4)).await else {
                panic!("the only writer was refused");
            };
            expected.extend((first.0..=last.0).map(|index| (Index(index), tag)));
            count.send_replace(tag + 1);
        }
        expected
    });
    with_timeout(counted.wait_for(|&count| count >= 20)).await.expect("a live writer");
    let mut seen = read_to(&mut all, Index(1)).await.entries;
    let mut orders = read_to(&mut node, Index(1)).await.entries;
    fault(fixture.nats(), leader);
    let at_fault = *counted.borrow();
    with_timeout(counted.wait_for(|&count| count >= at_fault + 20)).await.expect("a live writer");
    drop(counted);

    let expected = with_timeout(writing).await.expect("a finished writer");
    seen.extend(read_to(&mut all, expected[expected.len() - 1].0).await.entries);
    assert_eq!(seen[1..].iter().map(|entry| entry.index).zip(tags(&seen)).collect::<Vec<_>>(), expected);
    assert_eq!(read_all(&fixture.log).await.entries, seen);
    seen.retain(|entry| entry.subject == Subject::Assign(NODE));
    orders.extend(read_to(&mut node, seen[seen.len() - 1].index).await.entries);
    assert_eq!(orders, seen);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_leader_is_killed_mid_write() {
    writes_survive(Fixture::three_servers().await, Nats::kill).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_leader_freezes_mid_write() {
    writes_survive(Fixture::three_servers().await, Nats::freeze).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_only_server_restarts_mid_write() {
    writes_survive(Fixture::one_server().await, Nats::restart).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn with_nats_away_a_write_says_whether_it_may_have_been_saved() {
    let mut fixture = Fixture::one_server().await;
    let log = fixture.log.clone();
    let mut writer = writer(&log, Subject::Intent);
    let head = prepare(&mut writer).await;

    fixture.nats().freeze(0);
    let unanswered = writer.commit(head, small_draft(Subject::Intent, 1), SHORT_TIMEOUT).await;
    assert!(matches!(unanswered, Err(CommitError::MaybeSaved(_))), "{unanswered:?}");

    fixture.nats().kill(0);
    let disconnected = LogError::Unavailable(Outage::Disconnected);
    // The first such error can come from a request that was in flight.
    for _ in 0..2 {
        eventually("the client to notice", async || (log.extent().await == Err(disconnected.clone())).then_some(()))
            .await;
    }
    assert_eq!(
        writer.commit(head, small_draft(Subject::Intent, 2), SHORT_TIMEOUT).await,
        Err(CommitError::NotSaved(disconnected.clone()))
    );
    assert_eq!(writer.prepare().await, Err(disconnected));

    fixture.nats().start(0);
    put(&log, small_draft(Subject::Intent, 3)).await;
    assert_eq!(tags(&read_all(&log).await.entries), [3]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_wiped_stream_never_reads_as_an_empty_log() {
    let mut fixture = Fixture::one_server().await;
    let old: Arc<dyn Log> = fixture.log.clone();
    let mut old_writer = writer(&old, Subject::Intent);
    let head = prepare(&mut old_writer).await;
    let mut live = reader(&old, Cursor::default(), Scope::All).await;
    let cursor = read_to(&mut live, head).await.cursor;

    fixture.nats().wipe(0);
    fixture.nats().start(0);
    assert_eq!(read_to_error(&mut live).await, (Vec::new(), Divergence::Gone.into()));

    // The new log's subject ends at the very index that the old writer expects.
    let new = open(fixture.connection(), Open::Create).await.unwrap();
    assert_eq!(prepare(&mut writer(&new, Subject::Intent)).await, head);
    let replaced = LogError::from(Divergence::Epoch { expected: old.epoch(), found: new.epoch() });
    let written = old_writer.commit(head, small_draft(Subject::Intent, 1), orch_harness::TIMEOUT).await;
    assert_eq!(written, Err(CommitError::NotSaved(replaced.clone())));
    assert_eq!(retry_outages(async || old.purge(cursor).await).await, Err(replaced.clone()));
    assert_eq!(read_to_error(&mut reader(&old, Cursor::default(), Scope::All).await).await.1, replaced);
    assert_eq!(open(fixture.connection(), Open::Wait { epoch: Some(old.epoch()) }).await.err(), Some(replaced));
    assert_eq!(read_all(&new).await.cursor.index, head);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reader_outlives_its_consumer_and_skips_strange_subjects() {
    let fixture = Fixture::one_server().await;
    let log = &fixture.log;
    let client = fixture.connection().client();
    let mut live = reader(log, Cursor::default(), Scope::All).await;
    read_to(&mut live, put(log, small_draft(Subject::Gc, 1)).await).await;

    let names = client.request(format!("$JS.API.CONSUMER.NAMES.{STREAM}"), "".into()).await.unwrap();
    let names: serde_json::Value = serde_json::from_slice(&names.payload).unwrap();
    for name in names["consumers"].as_array().unwrap() {
        let route = format!("$JS.API.CONSUMER.DELETE.{STREAM}.{}", name.as_str().unwrap());
        client.request(route, "".into()).await.unwrap();
    }
    client.request("orch.strange", encoded(log.epoch(), 2)).await.unwrap();
    let last = put(log, small_draft(Subject::Gc, 3)).await;
    assert_eq!(tags(&read_to(&mut live, last).await.entries), [3]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_purge_under_a_slow_reader_is_a_gap() {
    for fixture in [Fixture::memory().await, Fixture::embedded().await, Fixture::one_server().await] {
        let log = &fixture.log;
        let mut slow = reader(log, Cursor::default(), Scope::All).await;
        read_to(&mut slow, put(log, small_draft(Subject::Gc, 0)).await).await;
        // Far more than flow control lets a server send to a reader that takes nothing.
        for tag in 1..=24 {
            put(log, padded(Subject::Gc, tag, 400_000).into()).await;
        }
        let cut = read_all(log).await.cursor;
        retry_outages(async || log.purge(cut).await).await.unwrap();

        let (before, error) = read_to_error(&mut slow).await;
        assert_eq!(error, LogError::Gap { first: cut.index.next() });
        assert!(tags(&before).into_iter().eq(1..=before.len() as u64));
    }
}
