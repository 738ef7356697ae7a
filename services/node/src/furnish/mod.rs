//! Makes a task's files: first its artifacts, then its templates, which are kept up to date for as long as it runs.
//!
//! [`desk`] makes every decision about templates, and does no I/O. The rest carries those out.

mod artifact;
mod desk;
mod lanes;
mod record;
mod site;
mod templates;

use std::sync::{Arc, OnceLock};

use orch_events::bus::Bus;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::lanes::{Lanes, owner};
pub use self::record::Record;
pub use self::site::Site;
use crate::Error;
use crate::core::{Progress, Start, StartFailure};
use crate::driver::Launcher;

/// What all workers share.
#[derive(Clone)]
pub struct Furnisher {
    launcher: Arc<Launcher>,
    /// Empty until the node has reached the cluster.
    bus: Arc<OnceLock<Bus>>,
    lanes: Arc<Lanes>,
    max_artifact_bytes: u64,
}

/// One task's worker. It waits for all that it has set going on the disk, even when it is dismissed.
struct Worker {
    shared: Furnisher,
    site: Arc<Site>,
    progress: mpsc::Sender<Progress>,
    dismissed: CancellationToken,
}

impl Furnisher {
    pub fn new(launcher: Arc<Launcher>, bus: Arc<OnceLock<Bus>>, max_artifact_mb: u64) -> Result<Self, Error> {
        let max_artifact_bytes = max_artifact_mb.saturating_mul(1 << 20);
        Ok(Self { launcher, bus, lanes: Arc::new(Lanes::new()?), max_artifact_bytes })
    }

    /// Returns once there is nothing more to do or to watch, or it is dismissed.
    pub async fn work(
        self,
        start: Start,
        afresh: bool,
        progress: mpsc::Sender<Progress>,
        dismissed: CancellationToken,
    ) -> Result<(), StartFailure> {
        let launcher = Arc::clone(&self.launcher);
        let opening = self.lanes.files.run(owner(&start), move || -> Result<_, StartFailure> {
            let site = launcher.site(&start)?;
            Ok((Record::open(&site.workshop)?, Arc::new(site)))
        });
        let (mut record, site) = opening.await?;
        let worker = Worker { shared: self, site, progress, dismissed };
        while let Some(artifact) = worker.site.start.task().artifacts.get(record.artifacts) {
            worker.fetch(artifact).await?;
            record.artifacts += 1;
            worker.save(record.clone()).await?;
        }
        record.is_complete &= !afresh;
        worker.keep_templates(record).await
    }

    async fn on_disk<T: Send + 'static>(&self, site: &Arc<Site>, work: impl FnOnce(&Site) -> T + Send + 'static) -> T {
        let site = Arc::clone(site);
        self.lanes.files.run(owner(&site.start), move || work(&site)).await
    }
}

impl Worker {
    async fn tell(&self, progress: Progress) {
        // Nobody listens once the agent has ended.
        let _ = self.progress.send(progress).await;
    }

    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&Site) -> T + Send + 'static) -> T {
        self.shared.on_disk(&self.site, work).await
    }

    async fn save(&self, record: Record) -> Result<(), StartFailure> {
        self.on_disk(move |site| record.save(&site.workshop)).await
    }
}
