//! The settings of gc: how long an alloc must look like an orphan before it is reported, and how long ended objects are
//! kept.

use std::time::Duration;

use orch_model::Name;

use crate::compaction;

#[derive(Debug, Clone)]
pub struct Config {
    /// The name under which this service writes its records.
    pub name: Name,
    pub graces: Graces,
    pub retention: Retention,
    pub compaction: compaction::Policy,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "gc".into(),
            graces: Graces::default(),
            retention: Retention::default(),
            compaction: compaction::Policy::default(),
        }
    }
}

/// The grace periods. A *suspicion* is a disagreement between a node and the log about an alloc. gc reports it as an
/// orphan once it has seen it for this long, on its steady clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Graces {
    /// For a node to acknowledge a placement.
    pub unacked: Duration,
    /// For an alloc that is unwanted or told to stop, on top of its own `shutdown_delay` and `kill_timeout`.
    pub stop: Duration,
    /// For a process or container that still runs although its node has reported the end of its alloc.
    pub stray: Duration,
    /// For a process or container whose alloc is lost, unknown or on another node. This is short, so that the process
    /// is reported even if its node is about to kill it by itself.
    pub abandoned: Duration,
    /// For an alloc that shows as running although its node finds no process.
    pub zombie: Duration,
}

impl Default for Graces {
    fn default() -> Self {
        Self {
            unacked: Duration::from_secs(60),
            stop: Duration::from_secs(60),
            stray: Duration::from_secs(2),
            abandoned: Duration::ZERO,
            zombie: Duration::from_secs(10),
        }
    }
}

/// How long ended objects of each kind are kept, and how many. Once a `max_` count is exceeded, the oldest objects are
/// collected whatever their age.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub allocs: Duration,
    pub evals: Duration,
    pub jobs: Duration,
    /// For a purged job, and for the allocs, evals and deployments of a job that is purged or gone.
    pub purged: Duration,
    pub nodes: Duration,
    pub findings: Duration,
    pub max_allocs: usize,
    pub max_evals: usize,
    pub max_jobs: usize,
    pub max_findings: usize,
    /// The least time between two sweeps, which are scans of the cluster for objects to collect. A sweep comes sooner
    /// if a `max_` count is exceeded, or a user runs `system gc`.
    pub interval: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            allocs: Duration::from_hours(1),
            evals: Duration::from_hours(1),
            jobs: Duration::from_hours(4),
            purged: Duration::from_mins(1),
            nodes: Duration::from_hours(24),
            findings: Duration::from_hours(24),
            max_allocs: 25_000,
            max_evals: 25_000,
            max_jobs: 10_000,
            max_findings: 1_000,
            interval: Duration::from_secs(30),
        }
    }
}
