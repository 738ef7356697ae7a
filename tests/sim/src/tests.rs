//! Runs the simulator on random scripts, one for each seed, and on the hand-written scripts in `scenarios/`.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZero;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;

use crate::{Run, generate, run};

const DEFAULT_SEEDS: u64 = 200;
/// How many of the last lines of a failed run's transcript are shown. With `ORCH_SIM_SEED`, all of it is shown.
const TAIL: usize = 80;
/// A run of many seeds stops once this many have failed.
const MAX_FAILURES: usize = 10;
/// Any [`DEFAULT_SEEDS`] seeds reach each of these several times.
const OFTEN_EXERCISED: [&str; 4] = [
    "a foretold move",
    "a foretold lack of room",
    "a rebalance amid faults and requests",
    "a rebalance that is run twice",
];
/// The line that separates a scenario's script from its expected transcript.
const SEPARATOR: &str = "----\n";

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn run_seed(seed: u64) -> Run {
    run(&generate(seed), seed)
}

/// Runs the seeds on every core. Returns the failures in the order of their seeds, and how many seeds have exercised
/// each of the rarer checks.
fn run_seeds(seeds: Range<u64>) -> (Vec<(u64, anyhow::Error)>, BTreeMap<&'static str, u64>) {
    let coverage = Mutex::new(BTreeMap::new());
    let next = AtomicU64::new(seeds.start);
    let failures = Mutex::new(Vec::new());
    let work = || {
        while failures.lock().len() < MAX_FAILURES
            && let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
        {
            let Run { result, exercised, .. } = run_seed(seed);
            for check in exercised {
                *coverage.lock().entry(check).or_default() += 1;
            }
            if let Err(error) = result {
                failures.lock().push((seed, error));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let mut failures = failures.into_inner();
    failures.sort_by_key(|&(seed, _)| seed);
    (failures, coverage.into_inner())
}

#[test]
fn seeds() {
    if let Some(seed) = variable("ORCH_SIM_SEED") {
        let Run { result, transcript, .. } = run_seed(seed);
        println!("{}", transcript.full().join("\n"));
        return result.unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
    }
    let first = variable("ORCH_SIM_FIRST").unwrap_or(1);
    let count = variable("ORCH_SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let (failures, coverage) = run_seeds(first..first + count);
    println!("of {count} seeds, these many had: {coverage:#?}");
    let Some(&(seed, _)) = failures.first() else {
        let missed = OFTEN_EXERCISED.iter().find(|check| !coverage.contains_key(*check));
        return assert!(count < DEFAULT_SEEDS || missed.is_none(), "no seed has {missed:?}");
    };
    let lines = run_seed(seed).transcript.full();
    let each: Vec<_> = failures.iter().map(|(seed, error)| format!("seed {seed}: {error:#}")).collect();
    panic!(
        "seed {seed} ends like this:\n{}\n\n{}\n\n\
         See all of it with: ORCH_SIM_SEED={seed} cargo test -p orch-sim seeds",
        lines[lines.len().saturating_sub(TAIL)..].join("\n"),
        each.join("\n"),
    );
}

#[test]
fn a_seed_replays_exactly() {
    let transcripts = [1, 2, 3].map(|seed| run_seed(seed).transcript.full());
    assert_ne!(transcripts[0], transcripts[1]);
    // Another thread has other random keys for its hash maps, so this would show a dependence on their order.
    let replayed = thread::spawn(|| [1, 2, 3].map(|seed| run_seed(seed).transcript.full())).join().unwrap();
    assert_eq!(transcripts, replayed);
}

#[test]
fn a_failure_says_what_is_wrong_and_replays_exactly() {
    let script = "cluster\nrun web\nwait 2s\nblind scheduler-1\nstop web\nwait 2s\nexpect web processes=0";
    let first = run(script, 7);
    let second = run(script, 7);
    assert_eq!(first.result.unwrap_err().to_string(), "web has processes=1");
    assert!(first.transcript.full().iter().any(|line| line.ends_with("job web was stopped as version 1")));
    assert_eq!(first.transcript.full(), second.transcript.full());
}

#[test]
fn scenarios() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    if let Ok(prefix) = std::env::var("ORCH_SIM_SCENARIO") {
        paths.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with(&prefix));
    }
    paths.sort();
    assert!(!paths.is_empty());
    let failures: Vec<_> =
        paths.iter().filter_map(|path| Some(format!("{}: {}", path.display(), scenario(path).err()?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn scenario(path: &Path) -> Result<(), String> {
    let file = fs::read_to_string(path).unwrap();
    let (script, expected) = file.split_once(SEPARATOR).unwrap_or((&file, ""));
    let Run { result, transcript, .. } = run(script, 1);
    let lines = transcript.full();
    result.map_err(|error| format!("{error:#}\n{}", lines[lines.len().saturating_sub(TAIL)..].join("\n")))?;

    let found = transcript.outline(!script.contains("transcript=brief"));
    if variable("ORCH_SIM_REWRITE") == Some(1) {
        fs::write(path, format!("{script}{SEPARATOR}{found}")).unwrap();
    } else if found != expected {
        return Err(format!(
            "its transcript has changed. If this is right, run again with ORCH_SIM_REWRITE=1:\n{found}"
        ));
    }
    Ok(())
}
