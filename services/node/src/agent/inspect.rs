//! Shows an alloc's files, and measures what tasks and the host use.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use orch_events::bus::Responder;
use orch_events::files::AllocPath;
use orch_events::live::NodeRefusal;
use orch_events::usage::{AllocUsage, CpuShare, TaskUsage};
use orch_events::{AllocId, Timestamp};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Agent;
use crate::core::Start;
use crate::driver::{Driver, DriverError};
use crate::host::usage;

/// How long the processors are watched.
const SAMPLE: Duration = Duration::from_millis(250);

fn failed(error: impl ToString) -> NodeRefusal {
    NodeRefusal::Failed(error.to_string())
}

impl Agent {
    /// `look` gets the alloc's folder and the path.
    pub(super) fn show_file<T: Serialize + Send + Sync + 'static>(
        &self,
        AllocPath { alloc, path }: AllocPath,
        responder: Responder,
        look: impl FnOnce(&Path, &str) -> Result<T, NodeRefusal> + Send + 'static,
    ) {
        let Some(disk) = &self.disk else { return };
        let root = disk.folders.of_alloc(alloc);
        self.answer(responder, disk.reads.run(move || look(&root, &path)));
    }

    pub(super) fn measure_alloc(&self, alloc: AllocId, responder: Responder) {
        let (driver, tasks, core_mhz) = (Arc::clone(&self.driver), self.core.running(alloc), self.core_mhz());
        self.answer(responder, async move {
            let measured = try_join_all(tasks.iter().map(|task| measure(&*driver, task))).await.map_err(failed)?;
            let tasks = tasks.iter().map(|task| task.attempt.task.clone()).zip(measured).collect();
            Ok(AllocUsage { at: Timestamp::now(), core_mhz, tasks })
        });
    }

    pub(super) fn measure_host(&self, responder: Responder) {
        let Some(disk) = &self.disk else { return };
        let (folders, reads, core_mhz) = (Arc::clone(&disk.folders), disk.reads.clone(), self.core_mhz());
        self.answer(responder, async move {
            let before = reads.run(usage::Ticks::read).await.map_err(failed)?;
            sleep(SAMPLE).await;
            reads.run(move || usage::of_host(&before, folders.allocs(), core_mhz)).await.map_err(failed)
        });
    }

    fn core_mhz(&self) -> u64 {
        let info = self.core.info();
        info.capacity.cpu_mhz / info.cores.len().max(1) as u64
    }
}

async fn measure(driver: &dyn Driver, task: &Start) -> Result<TaskUsage, DriverError> {
    let (before, began) = (driver.usage(task.clone()).await?, Instant::now());
    sleep(SAMPLE).await;
    let (after, passed) = (driver.usage(task.clone()).await?, began.elapsed());
    let percent = |before: Duration, after: Duration| 100.0 * after.saturating_sub(before).div_duration_f64(passed);
    let cpu = CpuShare { user: percent(before.user, after.user), system: percent(before.system, after.system) };
    Ok(TaskUsage { cpu, resident_bytes: after.resident_bytes })
}
