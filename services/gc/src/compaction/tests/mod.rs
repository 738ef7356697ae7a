//! Compaction on every kind of log, and the history that it leaves.

mod backup;
mod damage;
mod reading;
mod site;

use std::time::Duration;

use futures_util::FutureExt;
use orch_log::archive::Archive;
use orch_model::record::Role;
use orch_model::{Entropy, Event, Index, NodeId, Subject};
use orch_replica::history::{At, HistoryError};

use self::site::{EVERYTHING, Mortal, Site};
use super::{Compactor, Policy, Step};
use orch_gc_core::compaction::LINGER;

/// A policy under which each compaction also has old segments to remove.
const BRIEF: Policy = Policy { after: Duration::ZERO, bytes: u64::MAX, retention: Some(Duration::from_hours(1)) };

fn commits(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step, Step::Committed { .. })).count()
}

#[test]
fn in_memory_it_needs_no_runtime_and_repeats_itself_exactly() {
    let run = async || {
        let mut site = Site::in_memory();
        site.work(3, 1).await;
        let cut = site.log.extent().await.unwrap().last;
        let expected = [Step::Sealed, Step::WroteBase, Step::AppliedRetention, Step::ReadBack];
        assert_eq!(
            site.compact().await,
            [&expected[..], &[Step::Committed { cut }, Step::Purged, Step::Swept]].concat()
        );
        site.assert_nothing_is_lost().await;
        site.history().archive_status().await.unwrap().commit
    };
    let first = run().now_or_never().expect("every step is ready at once");
    assert_eq!(run().now_or_never(), Some(first));
}

#[tokio::test]
async fn it_runs_by_age_and_by_size_and_leaves_an_idle_log_alone() {
    let mut site = Site::in_memory();
    let policy = Policy { bytes: 20_000, ..Policy::default() };
    let mut compactor = site.compactor(policy);
    assert_eq!(site.run(&mut compactor, EVERYTHING).await, []);

    site.work(2, 1).await;
    assert_eq!(site.run(&mut compactor, None).await, []);
    site.wait(policy.after);
    assert_eq!(commits(&site.run(&mut compactor, None).await), 1);
    assert_eq!(site.log.extent().await.unwrap().first, Index(1), "nodes still have the records to read");
    site.wait(LINGER);
    assert_eq!(site.run(&mut compactor, None).await, [Step::Purged, Step::Swept]);

    let idle = site.log.extent().await;
    site.wait(Duration::from_hours(24 * 365));
    assert_eq!(site.run(&mut compactor, None).await, []);
    assert_eq!(site.compact().await, [Step::Swept]);
    assert_eq!(site.log.extent().await, idle);

    site.work(30, 0).await;
    compactor.allow_for(1_000);
    assert_eq!(site.run(&mut compactor, None).await, [], "so many live allocs would need all of it");
    compactor.allow_for(0);
    assert_eq!(commits(&site.run(&mut compactor, None).await), 1);
}

#[tokio::test]
async fn a_crash_after_any_step_loses_nothing_and_the_next_run_finishes() {
    for mut site in Site::of_each_kind().await {
        for steps in 0..=9 {
            site.wait(Duration::from_mins(40));
            site.work(2, 1).await;
            let mut doomed = site.compactor(BRIEF);
            for _ in 0..steps {
                doomed.step(site.now, EVERYTHING).await.unwrap();
            }
            site.assert_nothing_is_lost().await;
            let mut next = site.compactor(BRIEF);
            site.run(&mut next, EVERYTHING).await;
            site.assert_tidy().await;
        }
        site.assert_nothing_is_lost().await;
        assert!(site.history().first().await.unwrap() > Index(1));
    }
}

#[tokio::test]
async fn a_crash_inside_any_call_to_the_archive_loses_nothing() {
    let mut site = Site::in_memory();
    for calls in 0.. {
        site.wait(Duration::from_mins(40));
        site.work(1, 0).await;
        let mortal = Archive::new(Mortal { store: site.archive.clone(), calls_left: calls.into() });
        let mut doomed = Compactor::new(site.log.clone(), mortal, BRIEF, Role::Gc.named("gc"), site.entropy.fork());
        let survived = loop {
            match doomed.step(site.now, EVERYTHING).await {
                Ok(Step::Rested) => break true,
                Ok(_) => {}
                Err(error) if error.is_transient() => break false,
                Err(error) => panic!("{error}"),
            }
        };
        site.assert_nothing_is_lost().await;
        let mut next = site.compactor(BRIEF);
        site.run(&mut next, EVERYTHING).await;
        site.assert_tidy().await;
        if survived {
            return assert!(calls > 10);
        }
    }
}

#[tokio::test]
async fn two_at_once_lose_nothing_however_their_steps_fall() {
    for (mut site, turns) in [(Site::in_memory(), 1_500), (Site::on_nats().await, 250)] {
        let mut both = [site.compactor(BRIEF), site.compactor(BRIEF)];
        let (mut chance, mut steps) = (Entropy::from_seed(2), Vec::new());
        for turn in 0..turns {
            if chance.below(6) == 0 {
                site.wait(Duration::from_mins(5));
                site.work(1, usize::from(turn % 5 == 0)).await;
            }
            steps.push(both[chance.below(2) as usize].step(site.now, EVERYTHING).await.unwrap());
            if turn % 50 == 0 {
                site.assert_nothing_is_lost().await;
            }
        }
        assert!(commits(&steps) > 5 && steps.contains(&Step::Lost), "{steps:?}");
        for compactor in &mut both {
            site.run(compactor, EVERYTHING).await;
        }
        site.assert_nothing_is_lost().await;
        site.assert_tidy().await;
    }
}

#[tokio::test]
async fn two_at_the_very_same_time_commit_once() {
    let mut site = Site::on_nats().await;
    let (mut one, mut other) = (site.compactor(BRIEF), site.compactor(BRIEF));
    for _ in 0..5 {
        site.work(3, 1).await;
        let before = site.log.extent().await.unwrap().last;
        tokio::join!(site.run(&mut one, EVERYTHING), site.run(&mut other, EVERYTHING));
        assert_eq!(site.log.extent().await.unwrap().last, before.next());
        site.assert_tidy().await;
    }
    site.assert_nothing_is_lost().await;
}

#[tokio::test]
async fn the_retention_leaves_a_base_and_says_where_history_starts() {
    for (retention, is_kept) in [(BRIEF.retention, false), (None, true)] {
        let mut site = Site::in_memory();
        let mut compactor = site.compactor(Policy { retention, ..BRIEF });
        let mut ends = Vec::new();
        for _ in 0..8 {
            site.wait(Duration::from_mins(25));
            site.work(2, 1).await;
            ends.push((site.log.extent().await.unwrap().last, site.now.wall));
            site.run(&mut compactor, EVERYTHING).await;
        }
        site.assert_nothing_is_lost().await;
        site.assert_tidy().await;

        // The last three are less than an hour old.
        let (history, first) = (site.history(), if is_kept { Index(1) } else { ends[4].0.next() });
        assert_eq!(history.first().await, Ok(first));
        let gap = (!is_kept).then_some(HistoryError::Gap { first });
        assert_eq!(history.follow(ends[3].0).next().await.err(), gap);
        assert_eq!(history.view_at(At::Index(ends[3].0)).await.err(), gap);
        assert_eq!(history.view_at(At::Time(ends[3].1)).await.err(), gap);
    }
}

#[tokio::test]
async fn an_allocs_life_takes_under_500_bytes_and_the_base_follows_live_state() {
    const ALLOCS: usize = 1_200;
    let mut site = Site::in_memory();
    let mut base_sizes = Vec::new();
    for share in [ALLOCS / 6, ALLOCS - ALLOCS / 6] {
        for _ in 0..share / 4 {
            site.work(4, 0).await;
        }
        site.compact().await;
        base_sizes.push(site.history().archive_status().await.unwrap().catalog.bases.last().unwrap().bytes());
    }
    let catalog = site.history().archive_status().await.unwrap().catalog;
    let each = catalog.bytes() / ALLOCS as u64;
    println!("{each} bytes for each alloc, in {} segments; bases of {base_sizes:?}", catalog.segments.len());
    assert!(each < 500, "{each}");
    assert!(base_sizes.iter().all(|&bytes| bytes < 2_500), "{base_sizes:?}");
    assert_eq!(site.history().verify().await.unwrap().faults, []);
}

#[tokio::test]
async fn no_blob_is_large_however_large_the_state() {
    let mut site = Site::in_memory();
    for node in (0..24).map(NodeId::from_u128) {
        let event = Event::NodeEligibilitySet { node, eligible: false, reason: "x".repeat(400_000) };
        site.append(vec![(Subject::Intent, vec![event])]).await;
    }
    site.compact().await;
    site.work(1, 1).await;
    site.compact().await;
    let catalog = site.history().archive_status().await.unwrap().catalog;
    assert_eq!((catalog.segments.len(), catalog.bases[0].parts.len()), (3, 3));
    assert!(catalog.segments.iter().all(|segment| segment.plain_bytes < 5 << 20));
    site.assert_nothing_is_lost().await;
}
