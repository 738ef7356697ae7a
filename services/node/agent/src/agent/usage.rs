//! Samples the resources that tasks and the host use, so that a request can be served at once from the last sample.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use orch_keeper::Usage;
use orch_model::live::NodeError;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{AttemptId, AttemptSpec, Core};
use orch_rpc::usage::{AllocUsage, CpuShare, HostUsage, TaskUsage};
use tokio::time::{Instant, sleep};

use super::server::NodeFiles;
use crate::drivers::TaskRuntime;
use crate::host::usage::{self, Ticks};

/// How often the agent looks for samples that are due.
pub(super) const SAMPLE_TICK: Duration = Duration::from_secs(1);
/// A sample is due when the last one is this old.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// The time over which a first sample measures CPU use. A later one covers the time since the last.
const FIRST_WINDOW: Duration = Duration::from_millis(250);

pub(super) struct UsageSampler {
    runtime: Arc<dyn TaskRuntime>,
    tasks: BTreeMap<AttemptId, Meter<Usage, TaskUsage>>,
    host: Meter<Arc<Ticks>, HostUsage>,
}

/// `Counters` are what the next sample is measured from, and `Reply` is what a request gets.
#[derive(Clone)]
struct Sample<Counters, Reply> {
    taken: Instant,
    counters: Counters,
    usage: Reply,
}

type Sampling<Counters, Reply> = Shared<BoxFuture<'static, Result<Sample<Counters, Reply>, NodeError>>>;

/// The samples of one task, or of the host.
struct Meter<Counters, Reply> {
    /// The sample before `next`. It is served while `next` is in flight.
    last: Option<Sampling<Counters, Reply>>,
    /// The newest sample, which may still be in flight, and when it began.
    next: Option<(Instant, Sampling<Counters, Reply>)>,
}

impl<Counters, Reply> Default for Meter<Counters, Reply> {
    fn default() -> Self {
        Self { last: None, next: None }
    }
}

impl<Counters: Clone + Send + Sync + 'static, Reply: Clone + Send + Sync + 'static> Meter<Counters, Reply> {
    /// Calls `take` with the previous sample if a new one is due. Returns the newest finished sample or, if none has
    /// finished yet, the first one, which the caller then has to wait for.
    fn read<F>(&mut self, take: impl FnOnce(Option<Sample<Counters, Reply>>) -> F) -> Sampling<Counters, Reply>
    where
        F: Future<Output = Result<Sample<Counters, Reply>, NodeError>> + Send + 'static,
    {
        if let Some((_, done)) =
            self.next.take_if(|(began, sampling)| sampling.peek().is_some() && began.elapsed() >= SAMPLE_INTERVAL)
        {
            self.last = Some(done);
        }
        let (_, next) = self.next.get_or_insert_with(|| {
            let sampling = take(self.last.as_ref().and_then(|last| last.peek()?.clone().ok())).boxed().shared();
            tokio::spawn(sampling.clone());
            (Instant::now(), sampling)
        });
        self.last.as_ref().filter(|_| next.peek().is_none()).unwrap_or(next).clone()
    }
}

fn failed(error: impl ToString) -> NodeError {
    NodeError::Failed(error.to_string())
}

impl UsageSampler {
    pub fn new(runtime: Arc<dyn TaskRuntime>) -> Self {
        Self { runtime, tasks: BTreeMap::new(), host: Meter::default() }
    }

    /// Begins the samples that are due, and forgets the attempts that no longer run.
    pub fn refresh(&mut self, files: &NodeFiles, core: &Core) {
        drop(self.read_host(files, core.info().core_mhz()));
        let mut earlier = std::mem::take(&mut self.tasks);
        for task in core.all_running() {
            self.tasks.extend(earlier.remove_entry(&task.attempt));
            drop(self.read_task(task));
        }
    }

    pub fn of_alloc(
        &mut self,
        alloc: AllocId,
        core: &Core,
    ) -> impl Future<Output = Result<AllocUsage, NodeError>> + use<> {
        let tasks = core.running(alloc);
        let core_mhz = core.info().core_mhz();
        let names: Vec<_> = tasks.iter().map(|task| task.attempt.task.clone()).collect();
        let samples = join_all(tasks.into_iter().map(|task| self.read_task(task)));
        async move {
            let samples = samples.await.into_iter().collect::<Result<Vec<_>, _>>()?;
            let age = samples.iter().map(|sample| sample.taken.elapsed()).max().unwrap_or_default();
            let tasks = names.into_iter().zip(samples.into_iter().map(|sample| sample.usage)).collect();
            Ok(AllocUsage { at: Timestamp::now() - age, core_mhz, tasks })
        }
    }

    pub fn of_host(
        &mut self,
        files: &NodeFiles,
        core: &Core,
    ) -> impl Future<Output = Result<HostUsage, NodeError>> + use<> {
        let sample = self.read_host(files, core.info().core_mhz());
        async move { Ok(sample.await?.usage) }
    }

    fn read_task(&mut self, task: AttemptSpec) -> Sampling<Usage, TaskUsage> {
        let meter = self.tasks.entry(task.attempt.clone()).or_default();
        meter.read(|last| sample_task(Arc::clone(&self.runtime), task, last))
    }

    fn read_host(&mut self, files: &NodeFiles, core_mhz: u64) -> Sampling<Arc<Ticks>, HostUsage> {
        self.host.read(|last| {
            let directories = Arc::clone(&files.directories);
            let pool = files.read_pool.clone();
            async move {
                let before = match last {
                    Some(last) => last.counters,
                    None => Arc::new(after_first_window(pool.run(Ticks::read).await).await.map_err(failed)?),
                };
                let measure = move || -> io::Result<_> {
                    let ticks = Ticks::read()?;
                    let usage = usage::of_host(&before, &ticks, directories.allocs(), core_mhz)?;
                    Ok(Sample { taken: Instant::now(), counters: Arc::new(ticks), usage })
                };
                pool.run(measure).await.map_err(failed)
            }
        })
    }
}

/// Waits for [`FIRST_WINDOW`], and returns `reading` unchanged. CPU use is the difference between two readings, so some
/// time has to pass before the second.
async fn after_first_window<T>(reading: T) -> T {
    sleep(FIRST_WINDOW).await;
    reading
}

async fn sample_task(
    runtime: Arc<dyn TaskRuntime>,
    task: AttemptSpec,
    last: Option<Sample<Usage, TaskUsage>>,
) -> Result<Sample<Usage, TaskUsage>, NodeError> {
    let (before, began) = match last {
        Some(last) => (last.counters, last.taken),
        None => after_first_window((runtime.usage(task.clone()).await.map_err(failed)?, Instant::now())).await,
    };
    let (after, taken) = (runtime.usage(task).await.map_err(failed)?, Instant::now());
    let percent =
        |before: Duration, after: Duration| 100.0 * after.saturating_sub(before).div_duration_f64(taken - began);
    let cpu = CpuShare { user: percent(before.user, after.user), system: percent(before.system, after.system) };
    Ok(Sample { taken, counters: after, usage: TaskUsage { cpu, resident_bytes: after.resident_bytes } })
}
