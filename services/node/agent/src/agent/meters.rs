//! Samples what tasks and the host use, so that a request is answered at once from the last sample.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use orch_keeper::Usage;
use orch_model::live::NodeError;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{AttemptId, Start};
use orch_rpc::node::NodeResponder;
use orch_rpc::usage::{AllocUsage, CpuShare, HostUsage, TaskUsage};
use tokio::time::{Instant, sleep};

use super::{Agent, Disk, Wake};
use crate::drivers::TaskRuntime;
use crate::host::usage::{self, Ticks};

/// How often the agent looks for what is due, and how old a sample is then.
const TICK: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(5);
/// How long the processors are watched for a first sample. A later one covers the time since the last.
const FIRST_WATCH: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Meters {
    tasks: BTreeMap<AttemptId, Meter<Usage, TaskUsage>>,
    host: Meter<Arc<Ticks>, HostUsage>,
}

/// `Counters` are what the next sample is measured from, and `Shown` is what a request gets.
#[derive(Clone)]
struct Sample<Counters, Shown> {
    taken: Instant,
    counters: Counters,
    shown: Shown,
}

type Sampling<Counters, Shown> = Shared<BoxFuture<'static, Result<Sample<Counters, Shown>, NodeError>>>;

struct Meter<Counters, Shown> {
    last: Option<Sampling<Counters, Shown>>,
    next: Option<(Instant, Sampling<Counters, Shown>)>,
}

impl<Counters, Shown> Default for Meter<Counters, Shown> {
    fn default() -> Self {
        Self { last: None, next: None }
    }
}

impl<Counters: Clone + Send + Sync + 'static, Shown: Clone + Send + Sync + 'static> Meter<Counters, Shown> {
    /// Begins a sample if one is due, and gives the newest that is done. Until the first is, it gives that one.
    fn read<F>(&mut self, take: impl FnOnce(Option<Sample<Counters, Shown>>) -> F) -> Sampling<Counters, Shown>
    where
        F: Future<Output = Result<Sample<Counters, Shown>, NodeError>> + Send + 'static,
    {
        if let Some((_, done)) = self.next.take_if(|(began, it)| it.peek().is_some() && began.elapsed() >= INTERVAL) {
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

impl Agent {
    /// Calls itself again after a while. A simulated node has nothing to measure.
    pub(super) fn sample(&mut self) {
        if self.read_host().is_none() {
            return;
        }
        let mut earlier = std::mem::take(&mut self.meters.tasks);
        for task in self.core.all_running().collect::<Vec<_>>() {
            self.meters.tasks.extend(earlier.remove_entry(&task.attempt));
            drop(self.read_task(task));
        }
        self.wait(sleep(TICK).map(|()| Wake::SampleDue));
    }

    pub(super) fn measure_alloc(&mut self, alloc: AllocId, responder: NodeResponder<AllocUsage>) {
        let (tasks, core_mhz) = (self.core.running(alloc), self.core.info().core_mhz());
        let names: Vec<_> = tasks.iter().map(|task| task.attempt.task.clone()).collect();
        let samples = join_all(tasks.into_iter().map(|task| self.read_task(task)));
        self.answer(responder, async move {
            let samples = samples.await.into_iter().collect::<Result<Vec<_>, _>>()?;
            let age = samples.iter().map(|sample| sample.taken.elapsed()).max().unwrap_or_default();
            let tasks = names.into_iter().zip(samples.into_iter().map(|sample| sample.shown)).collect();
            Ok(AllocUsage { at: Timestamp::now() - age, core_mhz, tasks })
        });
    }

    pub(super) fn measure_host(&mut self, responder: NodeResponder<HostUsage>) {
        if let Some(sample) = self.read_host() {
            self.answer(responder, async move { Ok(sample.await?.shown) });
        }
    }

    fn read_task(&mut self, task: Start) -> Sampling<Usage, TaskUsage> {
        let meter = self.meters.tasks.entry(task.attempt.clone()).or_default();
        meter.read(|last| sample_task(Arc::clone(&self.runtime), task, last))
    }

    fn read_host(&mut self) -> Option<Sampling<Arc<Ticks>, HostUsage>> {
        let (core_mhz, Disk { directories, reads, .. }) = (self.core.info().core_mhz(), self.disk.as_ref()?);
        Some(self.meters.host.read(|last| {
            let (directories, reads) = (Arc::clone(directories), reads.clone());
            async move {
                let before = match last {
                    Some(last) => last.counters,
                    None => Arc::new(watched(reads.run(Ticks::read).await).await.map_err(failed)?),
                };
                let measure = move || -> io::Result<_> {
                    let ticks = Ticks::read()?;
                    let shown = usage::of_host(&before, &ticks, directories.allocs(), core_mhz)?;
                    Ok(Sample { taken: Instant::now(), counters: Arc::new(ticks), shown })
                };
                reads.run(measure).await.map_err(failed)
            }
        }))
    }
}

/// Holds a first reading back until there is something to compare it with.
async fn watched<T>(reading: T) -> T {
    sleep(FIRST_WATCH).await;
    reading
}

async fn sample_task(
    runtime: Arc<dyn TaskRuntime>,
    task: Start,
    last: Option<Sample<Usage, TaskUsage>>,
) -> Result<Sample<Usage, TaskUsage>, NodeError> {
    let (before, began) = match last {
        Some(last) => (last.counters, last.taken),
        None => watched((runtime.usage(task.clone()).await.map_err(failed)?, Instant::now())).await,
    };
    let (after, taken) = (runtime.usage(task).await.map_err(failed)?, Instant::now());
    let percent =
        |before: Duration, after: Duration| 100.0 * after.saturating_sub(before).div_duration_f64(taken - began);
    let cpu = CpuShare { user: percent(before.user, after.user), system: percent(before.system, after.system) };
    Ok(Sample { taken, counters: after, shown: TaskUsage { cpu, resident_bytes: after.resident_bytes } })
}
