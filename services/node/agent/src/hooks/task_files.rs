//! What the hooks that write into a task's directory have in common: the directory's layout, the threads that work on
//! it, and the masking of secrets in everything that they report.

use std::sync::{Arc, OnceLock};

use orch_keeper::Mask;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_node_core::hooks::{HookError, HookEvent};
use orch_node_core::{StartFailure, truncate_reason};
use orch_rpc::Bus;
use tokio_util::sync::CancellationToken;

use super::pools::{FairPools, share_key};
use super::{Dependencies, EventSender, PrepareCall};
use crate::Error;
use crate::drivers::TaskHost;
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::TaskLayout;

/// What all calls of these hooks share.
#[derive(Clone)]
pub(super) struct FileWorkers {
    task_host: Arc<TaskHost>,
    /// Empty until the node has reached the cluster.
    pub bus: Arc<OnceLock<Bus>>,
    pub pools: Arc<FairPools>,
}

/// The files of one task, for the length of one `Prepare` call.
#[derive(Clone)]
pub(super) struct TaskFiles {
    pub workers: FileWorkers,
    pub layout: Arc<TaskLayout>,
    pub cancellation: CancellationToken,
    events: EventSender,
}

impl FileWorkers {
    pub fn new(dependencies: &Dependencies) -> Result<Self, Error> {
        Ok(Self {
            task_host: Arc::clone(&dependencies.task_host),
            bus: Arc::clone(&dependencies.bus),
            pools: Arc::new(FairPools::new()?),
        })
    }

    /// Creates the task's directories, and reads the record of what earlier calls have put there.
    pub async fn open(&self, call: PrepareCall) -> Result<(TaskFiles, PrestartRecord), StartFailure> {
        let PrepareCall { task, events, cancellation, .. } = call;
        let task_host = Arc::clone(&self.task_host);
        let opening = self.pools.files.run(share_key(&task), move || -> Result<_, StartFailure> {
            let layout = task_host.layout(&task)?;
            Ok((PrestartRecord::open(&layout.staging_dir)?, layout))
        });
        let (record, layout) = opening.await?;
        Ok((TaskFiles { workers: self.clone(), layout: Arc::new(layout), cancellation, events }, record))
    }
}

impl TaskFiles {
    /// Runs blocking work on the pool for small files, in which jobs take turns.
    pub async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&TaskLayout) -> T + Send + 'static) -> T {
        let layout = Arc::clone(&self.layout);
        self.workers.pools.files.run(share_key(&layout.attempt_spec), move || work(&layout)).await
    }

    pub async fn save(&self, record: PrestartRecord) -> Result<(), StartFailure> {
        self.on_disk(move |layout| record.save(&layout.staging_dir)).await
    }

    /// Sends an event to the core. Its text is masked, because it can name a key or path that a template has built from
    /// a secret.
    pub async fn report(&self, mut event: HookEvent) {
        if let HookEvent::Waiting(TaskWait::Template(text) | TaskWait::Artifact(text))
        | HookEvent::TaskEvent(
            TaskEventKind::Template { message: text } | TaskEventKind::Downloading { source: text },
        ) = &mut event
        {
            *text = match self.mask().await {
                Ok(mask) => truncate_reason(&mask.apply(text)),
                Err(failure) => truncate_reason(&failure.to_string()),
            };
        }
        self.events.send(event).await;
    }

    /// Turns a failure into the call's error, with the task's secrets masked.
    pub async fn masked(&self, failure: StartFailure) -> HookError {
        match self.mask().await {
            Ok(mask) => HookError::from(failure).map_reason(|reason| mask.apply(reason)),
            Err(failure) => failure.into(),
        }
    }

    async fn mask(&self) -> Result<Mask, StartFailure> {
        let task_host = Arc::clone(&self.workers.task_host);
        self.on_disk(move |layout| task_host.mask(&layout.attempt_spec)).await
    }
}
