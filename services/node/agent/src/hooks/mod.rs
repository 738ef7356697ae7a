//! Makes a task's files: first its artifacts, then its templates, which are kept up to date for as long as it runs.
//!
//! [`desk`] makes every decision about templates, and does no I/O. The rest carries those out.

mod artifact;
mod desk;
mod lanes;
mod lasting;
mod templates;

use std::sync::{Arc, OnceLock};

use orch_keeper::Mask;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_node_core::{Progress, Start, StartFailure, brief, needs_variables};
use orch_rpc::Bus;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::lanes::{Lanes, owner};
use crate::Error;
use crate::drivers::TaskHost;
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::TaskLayout;

/// What all workers share.
#[derive(Clone)]
pub struct Furnisher {
    task_host: Arc<TaskHost>,
    /// Empty until the node has reached the cluster.
    bus: Arc<OnceLock<Bus>>,
    lanes: Arc<Lanes>,
    max_artifact_bytes: u64,
}

/// One task's worker. It waits for all that it has set going on the disk, even when it is dismissed.
struct Worker {
    shared: Furnisher,
    layout: Arc<TaskLayout>,
    progress: mpsc::Sender<Progress>,
    dismissed: CancellationToken,
}

impl Furnisher {
    pub fn new(task_host: Arc<TaskHost>, bus: Arc<OnceLock<Bus>>, max_artifact_mb: u64) -> Result<Self, Error> {
        let max_artifact_bytes = max_artifact_mb.saturating_mul(1 << 20);
        Ok(Self { task_host, bus, lanes: Arc::new(Lanes::new()?), max_artifact_bytes })
    }

    /// Returns once there is nothing more to do or to watch, or it is dismissed.
    pub async fn work(
        self,
        start: Start,
        afresh: bool,
        progress: mpsc::Sender<Progress>,
        dismissed: CancellationToken,
    ) -> Result<(), StartFailure> {
        let task_host = Arc::clone(&self.task_host);
        let opening = self.lanes.files.run(owner(&start), move || -> Result<_, StartFailure> {
            let layout = task_host.layout(&start)?;
            Ok((PrestartRecord::open(&layout.staging_dir)?, Arc::new(layout)))
        });
        let (record, layout) = opening.await?;
        let worker = Worker { shared: self, layout, progress, dismissed };
        match worker.make_files(record, afresh).await {
            Err(failure) => {
                let mask = worker.mask().await?;
                Err(failure.redacted(|reason| mask.apply(reason)))
            }
            done => done,
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        layout: &Arc<TaskLayout>,
        work: impl FnOnce(&TaskLayout) -> T + Send + 'static,
    ) -> T {
        let layout = Arc::clone(layout);
        self.lanes.files.run(owner(&layout.start), move || work(&layout)).await
    }
}

impl Worker {
    async fn make_files(&self, mut record: PrestartRecord, afresh: bool) -> Result<(), StartFailure> {
        self.tell_variables(&record).await;
        while record.artifacts < self.layout.start.task().artifacts.len() {
            self.fetch(record.artifacts).await?;
            record.artifacts += 1;
            self.save(record.clone()).await?;
        }
        record.is_complete &= !afresh;
        self.keep_templates(record).await
    }

    async fn tell(&self, mut progress: Progress) {
        // A template can work out the name of what it reads from a secret.
        if let Progress::Waiting(TaskWait::Template(text) | TaskWait::Artifact(text))
        | Progress::Noted(
            TaskEventKind::Template { message: text } | TaskEventKind::Downloading { source: text },
        ) = &mut progress
        {
            *text = brief(&self.mask().await.map_or_else(|failure| failure.to_string(), |mask| mask.apply(text)));
        }
        // Nobody listens once the agent has ended.
        let _ = self.progress.send(progress).await;
    }

    async fn mask(&self) -> Result<Mask, StartFailure> {
        let task_host = Arc::clone(&self.shared.task_host);
        self.on_disk(move |layout| task_host.mask(&layout.start)).await
    }

    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&TaskLayout) -> T + Send + 'static) -> T {
        self.shared.on_disk(&self.layout, work).await
    }

    async fn save(&self, record: PrestartRecord) -> Result<(), StartFailure> {
        let record = self.on_disk(move |layout| record.save(&layout.staging_dir).map(|()| record)).await?;
        self.tell_variables(&record).await;
        Ok(())
    }

    async fn tell_variables(&self, record: &PrestartRecord) {
        if needs_variables(self.layout.start.task()) {
            let variables = record.templates.iter().flat_map(|rendered| rendered.variables.clone());
            self.tell(Progress::Variables(variables.collect())).await;
        }
    }
}
