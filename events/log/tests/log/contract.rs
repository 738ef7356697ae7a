//! The conformance suite: each case runs on every kind of log.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use orch_harness::TIMEOUT;
use orch_log::{Appended, Commit, CommitError, Divergence, LogError, Scope, Successor};
use orch_model::draft::{Draft, MAX_BATCH_RECORDS, MAX_RECORD_BYTES, TooLarge};
use orch_model::id::RecordId;
use orch_model::{Cursor, Epoch, Index, Subject};
use tokio::task::JoinSet;

use crate::support::*;

macro_rules! suite {
    ($($case:ident),* on $logs:tt) => { $(suite!(@case $case $logs);)* };
    (@case $case:ident [$($log:ident),*]) => {
        mod $case {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $log() {
                super::$case(super::Fixture::$log().await).await;
            }
        )*}
    };
}

suite!(
    appends_are_fenced_by_their_own_subject,
    readers_resume_follow_and_filter,
    batches_arrive_whole_up_to_the_limits,
    racing_writers_never_commit_from_the_same_state,
    a_purge_leaves_a_gap_and_lets_no_stale_writer_in,
    a_purge_needs_a_cursor_of_this_log
    on [memory, embedded, one_server, three_servers]
);
suite!(a_cursor_past_the_end_is_refused on [memory, embedded, one_server]);
suite!(planted_messages_stop_nobody, unreadable_records_stop_the_reader on [memory, one_server, three_servers]);

async fn appends_are_fenced_by_their_own_subject(fixture: Fixture) {
    let log = &fixture.log;
    let empty = retry_outages(async || log.extent().await).await.expect("the extent");
    assert_eq!((empty.first, empty.last, empty.bytes), (Index(1), Index::ZERO, 0));
    assert_eq!(retry_outages(async || log.last_on(Subject::Plan).await).await, Ok(Index::ZERO));

    let stale = put(log, plan(1, 0)).await;
    let mut writer = writer(log, Subject::Plan);
    assert_eq!(prepare(&mut writer).await, stale);
    let other = put(log, small_draft(Subject::Intent, 2)).await;
    let first = other.next();
    let last = Index(other.0 + 3);
    assert_eq!(commit(&mut writer, plan(3, 2)).await, Commit::Landed { first, last });
    assert_eq!(writer.prepare().now_or_never(), Some(Ok(first)));

    for (draft, expect) in [(plan(4, 0), stale), (plan(5, 2), stale), (plan(6, 2), Index::ZERO), (plan(7, 0), last)] {
        let batch = encode_batch(log, draft, expect);
        assert_eq!(retry_outages(async || log.append(&batch).await).await, Ok(Appended::Conflict { last: first }));
    }
    let entries = read_all(log).await.entries;
    assert_eq!(tags(&entries), [1, 2, 3, 3, 3]);
    assert_eq!(retry_outages(async || log.last_on(Subject::Assign(OTHER_NODE)).await).await, Ok(last));
    let found = Successor::At(cursor_at(&entries[first.0 as usize - 1]));
    assert_eq!(retry_outages(async || log.successor(Subject::Plan, stale).await).await, Ok(found));
    assert_eq!(retry_outages(async || log.successor(Subject::Plan, first).await).await, Ok(Successor::NotYet));
}

async fn readers_resume_follow_and_filter(fixture: Fixture) {
    let log = &fixture.log;
    let mut all = reader(log, Cursor::default(), Scope::All).await;
    let mut node = reader(log, Cursor::default(), Scope::Only(Subject::Assign(NODE))).await;
    let mut cursors = Vec::new();
    for tag in 1..=3 {
        assert!(all.next().now_or_never().is_none() && node.next().now_or_never().is_none());
        let last = put(log, plan(tag, 2)).await;
        assert_eq!(tags(&read_to(&mut all, last).await.entries), [tag; 3]);
        // The node's record is in the middle of its batch, whose end the node never sees.
        let orders = read_to(&mut node, Index(last.0 - 1)).await;
        assert_eq!((tags(&orders.entries), orders.cursor), (vec![tag], cursor_at(&orders.entries[0])));
        cursors.push(orders.cursor);
    }
    let mut resumed = reader(log, cursors[0], Scope::Only(Subject::Assign(NODE))).await;
    assert_eq!(tags(&read_to(&mut resumed, cursors[2].index).await.entries), [2, 3]);

    let foreign = Cursor { record: Some(RecordId::from_u128(9)), ..cursors[1] };
    for scope in [Scope::All, Scope::Only(Subject::Assign(NODE))] {
        let stopped = read_to_error(&mut reader(log, foreign, scope).await).await;
        assert_eq!(stopped, (Vec::new(), Divergence::Record { index: foreign.index }.into()));
    }
}

async fn a_cursor_past_the_end_is_refused(fixture: Fixture) {
    let log = &fixture.log;
    let last = put(log, small_draft(Subject::Gc, 1)).await;
    let ahead = Cursor { index: last.next(), record: None };
    let (_, error) = read_to_error(&mut reader(log, ahead, Scope::All).await).await;
    assert_eq!(error, Divergence::Rewound { cursor: ahead.index, last }.into());
}

async fn batches_arrive_whole_up_to_the_limits(fixture: Fixture) {
    let log = &fixture.log;
    let sizes = BTreeMap::from([(1, 700), (2, MAX_BATCH_RECORDS), (3, 2)]);
    let mut live = reader(log, Cursor::default(), Scope::All).await;
    for (&tag, &size) in &sizes {
        put(log, plan(tag, size - 1)).await;
    }
    let mut replaying = reader(log, Cursor::default(), Scope::All).await;
    for reader in [&mut live, &mut replaying] {
        let mut seen = BTreeMap::new();
        while seen != sizes {
            for tag in tags(&with_timeout(reader.next()).await.expect("a delivery").entries) {
                *seen.entry(tag).or_default() += 1;
            }
            assert!(seen.iter().all(|(tag, count)| sizes[tag] == *count), "half a batch: {seen:?}");
        }
    }

    // More than a server sends before it waits for flow control.
    let largest = (0..8).map(|_| padded(Subject::Plan, 4, MAX_RECORD_BYTES - 256)).collect();
    let last = put(log, Draft(largest)).await;
    assert_eq!(tags(&read_to(&mut live, last).await.entries), [4; 8]);

    let mut writer = writer(log, Subject::Plan);
    for draft in [plan(5, MAX_BATCH_RECORDS), padded(Subject::Plan, 6, MAX_RECORD_BYTES).into()] {
        let head = prepare(&mut writer).await;
        let refused = writer.commit(head, draft, TIMEOUT).await;
        assert!(matches!(
            refused,
            Err(CommitError::NotSaved(LogError::TooLarge(TooLarge::Batch { .. } | TooLarge::Record { .. })))
        ));
    }
}

/// Each writer tags its record with the last index that it had seen on the subject. If no two writers commit from the
/// same state, that tag is always the index of the subject's previous record.
async fn racing_writers_never_commit_from_the_same_state(fixture: Fixture) {
    let log = &fixture.log;
    let mut racers = JoinSet::new();
    for orders in 0..4 {
        let mut writer = writer(log, Subject::Plan);
        racers.spawn(async move {
            let mut landed = Vec::new();
            while landed.len() < 5 {
                let head = prepare(&mut writer).await;
                tokio::task::yield_now().await;
                if let Commit::Landed { first, .. } = commit(&mut writer, plan(head.0, orders)).await {
                    landed.push(first);
                }
            }
            landed
        });
    }
    let mut landed = with_timeout(racers.join_all()).await.concat();
    landed.sort();

    let mut plans = read_all(log).await.entries;
    plans.retain(|entry| entry.subject == Subject::Plan);
    assert!(plans[0].record.events.is_empty());
    assert_eq!(plans[1..].iter().map(|entry| entry.index).collect::<Vec<_>>(), landed);
    assert!(plans.windows(2).all(|pair| pair[1].record.cause == Some(pair[0].index)));
}

async fn a_purge_leaves_a_gap_and_lets_no_stale_writer_in(fixture: Fixture) {
    let log = &fixture.log;
    let mut stale = writer(log, Subject::Plan);
    let opened = prepare(&mut stale).await;
    put(log, plan(1, 1)).await;
    let before = read_all(log).await;
    let full = retry_outages(async || log.extent().await).await.expect("the extent");
    for _ in 0..2 {
        assert_eq!(retry_outages(async || log.purge(before.cursor).await).await, Ok(()));
    }
    let first = before.cursor.index.next();
    let purged = retry_outages(async || log.extent().await).await.expect("the extent");
    assert!(full.bytes > 0);
    assert_eq!((purged.first, purged.last, purged.bytes), (first, full.last, 0));
    assert_eq!(retry_outages(async || log.last_on(Subject::Plan).await).await, Ok(Index::ZERO));
    assert_eq!(retry_outages(async || log.successor(Subject::Plan, opened).await).await, Ok(Successor::Purged));

    assert_eq!(commit(&mut stale, plan(2, 1)).await, Commit::Refused);
    assert_eq!(commit(&mut writer(log, Subject::Plan), plan(3, 1)).await, Commit::Refused);
    assert_eq!(prepare(&mut stale).await, first);
    let Commit::Landed { last, .. } = commit(&mut stale, plan(4, 1)).await else { panic!("refused") };

    for behind in [Cursor::default(), cursor_at(&before.entries[0])] {
        assert_eq!(read_to_error(&mut reader(log, behind, Scope::All).await).await, (vec![], LogError::Gap { first }));
    }
    let after = read_to(&mut reader(log, before.cursor, Scope::All).await, last).await;
    assert!(after.entries[0].record.events.is_empty());
    assert_eq!(tags(&after.entries), [4, 4]);
    let mut node = reader(log, Cursor::default(), Scope::Only(Subject::Assign(NODE))).await;
    assert_eq!(tags(&read_to(&mut node, last).await.entries), [4]);
}

async fn a_purge_needs_a_cursor_of_this_log(fixture: Fixture) {
    let log = &fixture.log;
    put(log, plan(1, 2)).await;
    let before = read_all(log).await;
    let end = before.cursor;
    let inside = cursor_at(&before.entries[2]);

    assert_eq!(retry_outages(async || log.purge(Cursor::default()).await).await, Ok(()));
    assert!(log.purge(Cursor { index: Index(1_000), record: None }).await.is_err());
    let foreign = Cursor { record: Some(RecordId::from_u128(9)), ..end };
    assert_eq!(
        retry_outages(async || log.purge(foreign).await).await,
        Err(Divergence::Record { index: end.index }.into())
    );
    for cut in [inside, Cursor { record: None, ..end }] {
        assert_eq!(retry_outages(async || log.purge(cut).await).await, Err(LogError::BadCut { index: cut.index }));
    }
    assert_eq!(read_all(log).await, before);

    assert_eq!(retry_outages(async || log.purge(cursor_at(&before.entries[0])).await).await, Ok(()));
    assert_eq!(read_all(log).await.entries, before.entries[1..]);
}

/// Messages that another NATS client has stored, and nodes' unreadable reports, stop neither readers nor writers.
async fn planted_messages_stop_nobody(fixture: Fixture) {
    let log = &fixture.log;
    let mut writer = writer(log, Subject::Intent);
    let opened = prepare(&mut writer).await;
    fixture.plant(Subject::Intent, r#"{"stream":"ORCH","seq":1}"#).await;
    fixture.plant(Subject::Report(NODE), &b"ORCH\x01 damaged"[..]).await;
    fixture.plant(Subject::Report(NODE), &b"ORCH\xff"[..]).await;
    fixture.plant(Subject::Plan, "").await;
    fixture.plant(Subject::Intent, encoded(Epoch::from_u128(7), 1)).await;

    let planted = read_all(log).await;
    assert_eq!((tags(&planted.entries), planted.cursor), (vec![], Cursor { index: Index(opened.0 + 5), record: None }));
    assert_eq!(commit(&mut writer, small_draft(Subject::Intent, 2)).await, Commit::Refused);
    assert_eq!(prepare(&mut writer).await, planted.cursor.index);
    let Commit::Landed { last, .. } = commit(&mut writer, small_draft(Subject::Intent, 3)).await else {
        panic!("refused")
    };
    assert_eq!(tags(&read_to(&mut reader(log, planted.cursor, Scope::All).await, last).await.entries), [3]);
}

async fn unreadable_records_stop_the_reader(fixture: Fixture) {
    let log = &fixture.log;
    let last = put(log, small_draft(Subject::Intent, 1)).await;
    fixture.plant(Subject::Intent, &b"ORCH\xff"[..]).await;
    fixture.plant(Subject::Gc, &b"ORCH\x01 damaged"[..]).await;

    let (before, error) = read_to_error(&mut reader(log, Cursor::default(), Scope::All).await).await;
    assert_eq!((tags(&before), error), (vec![1], LogError::NewerFormat { index: last.next(), found: 0xff }));
    let (_, error) = read_to_error(&mut reader(log, Cursor::default(), Scope::Only(Subject::Gc)).await).await;
    assert!(matches!(error, LogError::Malformed { subject: Subject::Gc, .. }), "{error}");
}
