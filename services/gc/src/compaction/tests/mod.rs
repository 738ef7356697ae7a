//! Tests of compaction on every kind of log, and of the history that it leaves.

mod backup;
mod checkpoint;
mod damage;
mod fixture;
mod reading;
mod search;

use std::time::Duration;

use futures_util::FutureExt;
use orch_log::archive::Archive;
use orch_model::record::Role;
use orch_model::{Entropy, Event, Index, NodeId, Subject};
use orch_replica::history::{At, HistoryError};

use self::fixture::{CrashingStore, EVERYTHING, Fixture};
use super::{Compactor, Policy, Step};
use orch_gc_core::compaction::PURGE_DELAY;

/// A policy that compacts at once and keeps history for only an hour, so that compactions also remove old segments.
const SHORT_RETENTION: Policy =
    Policy { after: Duration::ZERO, bytes: u64::MAX, retention: Some(Duration::from_hours(1)) };

fn commits(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step, Step::Committed { .. })).count()
}

#[test]
fn compaction_in_memory_needs_no_runtime_and_is_deterministic() {
    let run = async || {
        let mut fixture = Fixture::in_memory();
        fixture.run_allocs(3, 1).await;
        let cut = fixture.log.extent().await.unwrap().last;
        let expected = [Step::WroteSegments, Step::WroteBase, Step::AppliedRetention, Step::ReadBack];
        assert_eq!(
            fixture.compact().await,
            [&expected[..], &[Step::Committed { cut }, Step::Purged, Step::DeletedGarbage]].concat()
        );
        fixture.assert_nothing_is_lost().await;
        fixture.history().archive_status().await.unwrap().commit
    };
    let first = run().now_or_never().expect("every step is ready at once");
    assert_eq!(run().now_or_never(), Some(first));
}

#[tokio::test]
async fn compaction_runs_by_age_and_by_size_and_leaves_an_idle_log_alone() {
    let mut fixture = Fixture::in_memory();
    let policy = Policy { bytes: 20_000, ..Policy::default() };
    let mut compactor = fixture.compactor(policy);
    assert_eq!(fixture.run(&mut compactor, EVERYTHING).await, []);

    fixture.run_allocs(2, 1).await;
    assert_eq!(fixture.run(&mut compactor, None).await, []);
    fixture.wait(policy.after);
    assert_eq!(commits(&fixture.run(&mut compactor, None).await), 1);
    assert_eq!(fixture.log.extent().await.unwrap().first, Index(1), "nodes still have the records to read");
    fixture.wait(PURGE_DELAY);
    assert_eq!(fixture.run(&mut compactor, None).await, [Step::Purged, Step::DeletedGarbage]);

    let idle = fixture.log.extent().await;
    fixture.wait(Duration::from_hours(24 * 365));
    assert_eq!(fixture.run(&mut compactor, None).await, []);
    assert_eq!(fixture.compact().await, [Step::DeletedGarbage]);
    assert_eq!(fixture.log.extent().await, idle);

    fixture.run_allocs(30, 0).await;
    compactor.set_live_allocs(1_000);
    assert_eq!(fixture.run(&mut compactor, None).await, [], "so many live allocs would need all of it");
    compactor.set_live_allocs(0);
    assert_eq!(commits(&fixture.run(&mut compactor, None).await), 1);
}

#[tokio::test]
async fn a_crash_after_any_step_loses_nothing_and_the_next_run_finishes() {
    for mut fixture in Fixture::of_each_kind().await {
        for steps in 0..=9 {
            fixture.wait(Duration::from_mins(40));
            fixture.run_allocs(2, 1).await;
            let mut crashed = fixture.compactor(SHORT_RETENTION);
            for _ in 0..steps {
                crashed.step(fixture.now, EVERYTHING).await.unwrap();
            }
            fixture.assert_nothing_is_lost().await;
            let mut next = fixture.compactor(SHORT_RETENTION);
            fixture.run(&mut next, EVERYTHING).await;
            fixture.assert_tidy().await;
        }
        fixture.assert_nothing_is_lost().await;
        assert!(fixture.history().first().await.unwrap() > Index(1));
    }
}

#[tokio::test]
async fn a_crash_inside_any_call_to_the_archive_loses_nothing() {
    let mut fixture = Fixture::in_memory();
    for calls in 0.. {
        fixture.wait(Duration::from_mins(40));
        fixture.run_allocs(1, 0).await;
        let crashing = Archive::new(CrashingStore { store: fixture.archive.clone(), calls_left: calls.into() });
        let mut crashed = Compactor::new(
            fixture.log.clone(),
            crashing,
            SHORT_RETENTION,
            Role::Gc.named("gc"),
            fixture.entropy.fork(),
        );
        let survived = loop {
            match crashed.step(fixture.now, EVERYTHING).await {
                Ok(Step::Idle) => break true,
                Ok(_) => {}
                Err(error) if error.is_transient() => break false,
                Err(error) => panic!("{error}"),
            }
        };
        fixture.assert_nothing_is_lost().await;
        let mut next = fixture.compactor(SHORT_RETENTION);
        fixture.run(&mut next, EVERYTHING).await;
        fixture.assert_tidy().await;
        if survived {
            return assert!(calls > 10);
        }
    }
}

#[tokio::test]
async fn two_compactors_lose_nothing_however_their_steps_interleave() {
    for (mut fixture, turns) in [(Fixture::in_memory(), 1_500), (Fixture::on_nats().await, 250)] {
        let mut both = [fixture.compactor(SHORT_RETENTION), fixture.compactor(SHORT_RETENTION)];
        let mut rng = Entropy::from_seed(2);
        let mut steps = Vec::new();
        for turn in 0..turns {
            if rng.below(6) == 0 {
                fixture.wait(Duration::from_mins(5));
                fixture.run_allocs(1, usize::from(turn % 5 == 0)).await;
            }
            steps.push(both[rng.below(2) as usize].step(fixture.now, EVERYTHING).await.unwrap());
            if turn % 50 == 0 {
                fixture.assert_nothing_is_lost().await;
            }
        }
        assert!(commits(&steps) > 5 && steps.contains(&Step::LostRace), "{steps:?}");
        for compactor in &mut both {
            fixture.run(compactor, EVERYTHING).await;
        }
        fixture.assert_nothing_is_lost().await;
        fixture.assert_tidy().await;
    }
}

#[tokio::test]
async fn two_concurrent_compactors_commit_once() {
    let mut fixture = Fixture::on_nats().await;
    let mut one = fixture.compactor(SHORT_RETENTION);
    let mut other = fixture.compactor(SHORT_RETENTION);
    for _ in 0..5 {
        fixture.run_allocs(3, 1).await;
        let before = fixture.log.extent().await.unwrap().last;
        tokio::join!(fixture.run(&mut one, EVERYTHING), fixture.run(&mut other, EVERYTHING));
        assert_eq!(fixture.log.extent().await.unwrap().last, before.next());
        fixture.assert_tidy().await;
    }
    fixture.assert_nothing_is_lost().await;
}

#[tokio::test]
async fn the_retention_leaves_a_base_and_says_where_history_starts() {
    for (retention, is_kept) in [(SHORT_RETENTION.retention, false), (None, true)] {
        let mut fixture = Fixture::in_memory();
        let mut compactor = fixture.compactor(Policy { retention, ..SHORT_RETENTION });
        let mut ends = Vec::new();
        for _ in 0..8 {
            fixture.wait(Duration::from_mins(25));
            fixture.run_allocs(2, 1).await;
            ends.push((fixture.log.extent().await.unwrap().last, fixture.now.wall));
            fixture.run(&mut compactor, EVERYTHING).await;
        }
        fixture.assert_nothing_is_lost().await;
        fixture.assert_tidy().await;

        // The last three rounds are less than an hour old.
        let history = fixture.history();
        let first = if is_kept { Index(1) } else { ends[4].0.next() };
        assert_eq!(history.first().await, Ok(first));
        let gap = (!is_kept).then_some(HistoryError::Gap { first });
        assert_eq!(history.follow(ends[3].0).next().await.err(), gap);
        assert_eq!(history.view_at(At::Index(ends[3].0)).await.err(), gap);
        assert_eq!(history.view_at(At::Time(ends[3].1)).await.err(), gap);
    }
}

#[tokio::test]
async fn an_allocs_events_take_under_500_bytes_and_collected_allocs_do_not_grow_the_base() {
    const ALLOCS: usize = 1_200;
    let mut fixture = Fixture::in_memory();
    let mut base_sizes = Vec::new();
    for share in [ALLOCS / 6, ALLOCS - ALLOCS / 6] {
        for _ in 0..share / 4 {
            fixture.run_allocs(4, 0).await;
        }
        fixture.compact().await;
        base_sizes.push(fixture.history().archive_status().await.unwrap().catalog.bases.last().unwrap().bytes());
    }
    let catalog = fixture.history().archive_status().await.unwrap().catalog;
    let each = catalog.bytes() / ALLOCS as u64;
    println!("{each} bytes for each alloc, in {} segments; bases of {base_sizes:?}", catalog.segments.len());
    assert!(each < 500, "{each}");
    assert!(base_sizes.iter().all(|&bytes| bytes < 2_500), "{base_sizes:?}");
    assert_eq!(fixture.history().verify(&Default::default()).await.unwrap().faults, []);
}

#[tokio::test]
async fn no_blob_is_large_however_large_the_state() {
    let mut fixture = Fixture::in_memory();
    for node in (0..24).map(NodeId::from_u128) {
        let event = Event::NodeEligibilitySet { node, eligible: false, reason: "x".repeat(400_000) };
        fixture.append(vec![(Subject::Intent, vec![event])]).await;
    }
    fixture.compact().await;
    fixture.run_allocs(1, 1).await;
    fixture.compact().await;
    let catalog = fixture.history().archive_status().await.unwrap().catalog;
    assert_eq!((catalog.segments.len(), catalog.bases[0].parts.len()), (3, 3));
    assert!(catalog.segments.iter().all(|segment| segment.plain_bytes < 5 << 20));
    fixture.assert_nothing_is_lost().await;
}
