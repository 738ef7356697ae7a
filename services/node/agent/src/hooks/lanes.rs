//! Shares the threads that make tasks' files among jobs.
//!
//! A job has one thread of a lane at a time, so jobs take turns however many allocs and templates each has. A template
//! is first tried with [`Effort::Light`]. One that needs more goes to a lane of its own, whose threads give way.

use orch_model::JobKey;
use orch_node_core::Start;
use orch_runtime::FairSemaphore;
use orch_template::Effort;

use crate::Error;
use crate::host::pool::Pool;

const THREADS: usize = 2;
/// How many artifacts are fetched at a time, and how many of them for one job.
const FETCHES: usize = 16;
const FETCHES_OF_A_JOB: usize = 8;

pub struct Lanes {
    /// For small files, each of which takes a bounded time.
    pub files: Lane,
    light: Lane,
    full: Lane,
    /// Each has a thread of its own while it lasts.
    pub fetches: FairSemaphore<JobKey>,
}

pub struct Lane {
    pool: Pool,
    turns: FairSemaphore<JobKey>,
}

impl Lanes {
    pub fn new() -> Result<Self, Error> {
        let lane = |pool| Lane { pool, turns: FairSemaphore::new(THREADS, 1) };
        Ok(Self {
            files: lane(Pool::new("orch-furnish", THREADS)?),
            light: lane(Pool::new("orch-render", THREADS)?),
            full: lane(Pool::of_low_priority("orch-render-big", THREADS)?),
            fetches: FairSemaphore::new(FETCHES, FETCHES_OF_A_JOB),
        })
    }

    pub fn for_rendering(&self, effort: Effort) -> &Lane {
        match effort {
            Effort::Light => &self.light,
            Effort::Full => &self.full,
        }
    }
}

impl Lane {
    /// Dropping the future gives up its place in the queue. Work that has begun keeps its turn until it ends.
    pub async fn run<T: Send + 'static>(&self, owner: JobKey, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turns.take(owner).await;
        self.pool.run(move || (work(), turn).0).await
    }
}

/// The job whose share a task uses. All that a periodic or parameterized job has launched use that job's.
pub fn owner(start: &Start) -> JobKey {
    let job = &start.placement().job;
    let parent = start.job().spec.origin.as_ref().and_then(|origin| JobKey::new(job.namespace(), &origin.parent));
    parent.unwrap_or_else(|| job.clone())
}
