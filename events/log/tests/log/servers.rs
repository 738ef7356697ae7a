//! The checks on NATS's servers: their settings, their free space, their number, and their shutdown.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use orch_harness::{Nats, eventually};
use orch_log::archive::Archive;
use orch_log::fault::FaultKind;
use orch_log::jetstream::{ARCHIVE_STREAM, MONITOR_ACCOUNT, Open, STREAM, ServerChecks};
use orch_log::{Appended, CommitError, Log, LogError, Scope};
use orch_model::archive::CompactionAttempt;
use orch_model::draft::Draft;
use orch_model::{Cursor, Entropy, Index, Subject};

use crate::support::*;

fn trusting() -> ServerChecks {
    ServerChecks { assume_fsync: true, ..ServerChecks::default() }
}

/// The error with which opening the log fails.
async fn refusal(nats: &Nats, server_checks: ServerChecks) -> String {
    let opened = open(&connect_with_checks(&nats.url(), server_checks).await, Open::Create).await;
    opened.err().expect("a refusal").to_string()
}

async fn wait_until_healthy(log: &Arc<dyn Log>) {
    eventually("the faults to end", async || log.faults().await.is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_server_of_three_that_does_not_sync_is_refused_whoever_vouches() {
    let mut nats = Nats::stopped(3);
    nats.remove_sync(1);
    let nats = nats.started();
    for server_checks in [ServerChecks::default(), trusting()] {
        let refusal = refusal(&nats, server_checks).await;
        assert!(refusal.starts_with("NATS server n1 ") && refusal.contains("`sync_interval: always`"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn servers_that_cannot_be_checked_get_no_new_log_until_the_refusal_is_followed() {
    let mut nats = Nats::stopped(1);
    nats.remove_system_account();
    let mut nats = nats.started();
    assert!(refusal(&nats, ServerChecks::default()).await.contains(MONITOR_ACCOUNT));

    let vouched = open(&connect_with_checks(&nats.url(), trusting()).await, Open::Create).await.unwrap();
    let existing = open(&connect_to(&nats.url()).await, Open::Create).await.unwrap();
    put(&existing, small_draft(Subject::Intent, 1)).await;
    assert_eq!(vouched.faults().await, []);
    assert_eq!(existing.faults().await[0].kind, FaultKind::SyncUnchecked);

    nats.configure(MONITOR_ACCOUNT);
    nats.restart(0);
    wait_until_healthy(&existing).await;
    assert_eq!(tags(&read_all(&existing).await.entries), [1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_that_comes_back_without_sync_gets_no_write() {
    for mut fixture in [Fixture::one_server().await, Fixture::three_servers().await] {
        let log = fixture.log.clone();
        let head = put(&log, small_draft(Subject::Intent, 1)).await;
        let is_alone = !fixture.nats().url().contains(',');
        fixture.nats().remove_sync(0);
        fixture.nats().restart(0);
        if !is_alone {
            // A client of another server learns of the change from its next poll.
            fault(&log, FaultKind::NotSyncing).await;
        }
        let batch = encode_batch(&log, small_draft(Subject::Intent, 2), head);
        let refused = async || Some(log.append(&batch).await.expect_err("it was acknowledged").to_string());
        eventually("the refusal", async || refused().await.filter(|error| error.contains("sync_interval"))).await;
        assert!(fault(&log, FaultKind::NotSyncing).await.starts_with("NATS server n0 "));
        assert!(refusal(fixture.nats(), ServerChecks::default()).await.contains("sync_interval"));

        fixture.nats().restore_sync(0);
        fixture.nats().restart(0);
        put(&log, small_draft(Subject::Intent, 3)).await;
        wait_until_healthy(&log).await;
        assert_eq!(tags(&read_all(&log).await.entries), [1, 3]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_log_with_one_replica_in_a_cluster_shows_and_is_raised_with_its_archive() {
    let mut nats = Nats::cluster(3);
    let asking_for = |replicas| ServerChecks { replicas: Some(replicas), ..ServerChecks::default() };
    let connection = connect_with_checks(&nats.url(), asking_for(1)).await;
    let log = open(&connection, Open::Create).await.unwrap();
    put(&log, small_draft(Subject::Intent, 1)).await;
    let archive = Archive::in_object_store(&connection);
    let name = CompactionAttempt::new(log.epoch(), Index::ZERO, &mut Entropy::from_seed(1)).name_catalog();
    archive.store().put(&name, Bytes::from_static(b"blob")).await.unwrap();
    assert!(fault(&log, FaultKind::FewReplicas).await.contains("--replicas 3"));
    let holder = nats.stream_leader(STREAM);

    let _raiser = open(&connect_with_checks(&nats.url(), asking_for(3)).await, Open::Create).await.unwrap();
    for stream in [STREAM, ARCHIVE_STREAM] {
        let has_three =
            || nats.stream_info(stream)["cluster"]["replicas"].as_array().is_some_and(|replicas| replicas.len() == 2);
        eventually("three replicas", async || has_three().then_some(())).await;
        nats.wait_until_current(stream);
    }
    wait_until_healthy(&log).await;

    nats.stop(holder);
    assert_eq!(tags(&read_all(&log).await.entries), [1]);
    assert_eq!(eventually("the blob", async || archive.store().get(&name).await.ok()).await.unwrap(), "blob");
    assert!(fault(&log, FaultKind::ReplicaBehind).await.starts_with(&format!("NATS server n{holder} ")));
}

/// A plan with 20 orders. Five such plans fit into [`small_server`].
fn large_plan(tag: u64) -> Draft {
    let orders = (0..20).map(|_| padded(Subject::Assign(NODE), tag, 9_000));
    Draft([padded(Subject::Plan, tag, 0)].into_iter().chain(orders).collect())
}

fn small_server() -> Nats {
    let mut nats = Nats::stopped(1);
    nats.replace_in_config(0, "store_dir:", "max_file_store: 1MB, store_dir:");
    nats
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_batch_that_would_overfill_the_store_is_refused_whole() {
    let mut fixture = Fixture::on(small_server().started()).await;
    let log = fixture.log.clone();
    for tag in 1..=5 {
        put(&log, large_plan(tag)).await;
    }
    let before = read_all(&log).await;
    let mut writer = writer(&log, Subject::Plan);
    let head = prepare(&mut writer).await;
    let refused = writer.commit(head, large_plan(6), Duration::from_secs(3)).await;
    assert!(matches!(refused, Err(CommitError::NotSaved(_))), "{refused:?}");
    assert!(fault(&log, FaultKind::StoreFull).await.contains("max_file_store"));
    assert_eq!(read_all(&log).await, before);

    fixture.nats().replace_in_config(0, "1MB", "8MB");
    fixture.nats().restart(0);
    put(&log, large_plan(6)).await;
    wait_until_healthy(&log).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_batch_that_an_unchecked_server_cuts_short_stops_no_reader() {
    let mut nats = small_server();
    nats.remove_system_account();
    let nats = nats.started();
    let log = open(&connect_with_checks(&nats.url(), trusting()).await, Open::Create).await.unwrap();
    let mut head = prepare(&mut writer(&log, Subject::Plan)).await;
    while let Ok(Appended::At { first, .. }) = log.append(&encode_batch(&log, large_plan(1), head)).await {
        head = first;
    }
    let read = read_all(&log).await;
    assert_ne!(tags(&read.entries).len() % 21, 0, "the last batch was meant to be torn");

    let refused = log.append(&encode_batch(&log, small_draft(Subject::Intent, 2), Index::ZERO)).await;
    assert!(matches!(refused, Err(LogError::Unavailable(_))), "{refused:?}");
    fault(&log, FaultKind::StoreFull).await;
    assert_eq!(retry_outages(async || log.purge(read.cursor).await).await, Ok(()));
    put(&log, small_draft(Subject::Intent, 3)).await;
    wait_until_healthy(&log).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn clients_leave_a_server_in_lame_duck_mode_before_it_drops_them() {
    let mut nats = Nats::stopped(3);
    nats.configure("lame_duck_grace_period: \"5m\"\nlame_duck_duration: \"10m\"");
    let mut fixture = Fixture::on(nats.started()).await;
    let leader = fixture.nats().stream_leader(STREAM);
    let connection = connect_to(&fixture.nats().url_of(leader)).await;
    let log = open(&connection, Open::Wait { epoch: None }).await.unwrap();
    let mut live = reader(&log, Cursor::default(), Scope::All).await;
    read_to(&mut live, put(&log, small_draft(Subject::Intent, 1)).await).await;

    fixture.nats().enter_lame_duck_mode(leader);
    let has_moved = || connection.client().server_info().server_name != format!("n{leader}");
    eventually("the client to move", async || has_moved().then_some(())).await;
    assert_eq!(tags(&read_to(&mut live, put(&log, small_draft(Subject::Intent, 2)).await).await.entries), [2]);
}
