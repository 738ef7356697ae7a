//! The threads that write tasks' files and render their templates, shared fairly among jobs.
//!
//! A job uses at most one thread of a pool at a time, so jobs take turns however many allocs and templates each has. A
//! template is first rendered with [`Effort::Light`]. One that needs more goes to a separate pool of low priority.

use orch_model::JobKey;
use orch_node_core::AttemptSpec;
use orch_runtime::FairSemaphore;
use orch_template::Effort;

use crate::Error;
use crate::host::pool::Pool;

const THREADS: usize = 2;
/// How many artifacts are fetched at a time, in all and for one job.
const FETCHES: usize = 16;
const FETCHES_OF_A_JOB: usize = 8;

pub struct FairPools {
    /// For reading and writing small files, which never takes long.
    pub files: FairPool,
    light: FairPool,
    full: FairPool,
    /// Limits the artifact fetches. Each fetch starts a thread of its own.
    pub fetches: FairSemaphore<JobKey>,
}

pub struct FairPool {
    pool: Pool,
    permits: FairSemaphore<JobKey>,
}

impl FairPools {
    pub fn new() -> Result<Self, Error> {
        let fair = |pool| FairPool { pool, permits: FairSemaphore::new(THREADS, 1) };
        Ok(Self {
            files: fair(Pool::new("orch-task-files", THREADS)?),
            light: fair(Pool::new("orch-render", THREADS)?),
            full: fair(Pool::of_low_priority("orch-render-big", THREADS)?),
            fetches: FairSemaphore::new(FETCHES, FETCHES_OF_A_JOB),
        })
    }

    pub fn for_rendering(&self, effort: Effort) -> &FairPool {
        match effort {
            Effort::Light => &self.light,
            Effort::Full => &self.full,
        }
    }
}

impl FairPool {
    /// Dropping the future gives up its place in the queue. Work that has begun keeps its permit until it ends.
    pub async fn run<T: Send + 'static>(&self, job: JobKey, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.permits.acquire(job).await;
        self.pool.run(move || (work(), permit).0).await
    }
}

/// The job whose share of the threads a task uses. The children of a periodic or parameterized job use their parent's.
pub fn share_key(attempt_spec: &AttemptSpec) -> JobKey {
    let job = &attempt_spec.placement().job;
    let parent =
        attempt_spec.job().spec.origin.as_ref().and_then(|origin| JobKey::new(job.namespace(), &origin.parent));
    parent.unwrap_or_else(|| job.clone())
}
