//! Brings the previous alloc's files into a new alloc's directory: it moves them on this node, or copies them from
//! another. A copy needs no cancellation: once the new alloc is told to stop, the api services refuse its requests, and
//! it fails.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use orch_model::{AllocId, Name, NodeId};
use orch_node_core::hooks::{DiskOutcome, HookError, HookOutput, PrepareArgs};
use orch_rpc::Bus;
use orch_rpc::disk::{DiskChunk, DiskPosition};
use orch_rpc::lookup::{DiskOutOfReach, Lookup, LookupError, PreviousDisk};
use tokio::time::{Instant, sleep};

use super::{Dependencies, Hook, PrepareCall};
use crate::host::directories::Directories;
use crate::host::disks::{self, IncomingCopy};
use crate::host::pool::Pool;

/// How long a copy keeps requesting the same chunk while it gets no reply. After that it fails, and the retry starts
/// from scratch.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before a chunk that was not available is requested again.
const CHUNK_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct DiskHook {
    directories: Directories,
    pool: Pool,
    bus: Arc<OnceLock<Bus>>,
}

impl DiskHook {
    pub fn new(dependencies: &Dependencies) -> Self {
        Self {
            directories: dependencies.directories.clone(),
            pool: dependencies.transfer_pool.clone(),
            bus: Arc::clone(&dependencies.bus),
        }
    }
}

#[async_trait]
impl Hook for DiskHook {
    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
        let placement = call.task.placement();
        let destination = self.directories.of_alloc(placement.alloc);
        let tasks: Vec<Name> = call.task.group().tasks.iter().map(|task| task.name.clone()).collect();
        let outcome = if let PrepareArgs::LocalDisk(allocs) = call.args {
            let sources: Vec<_> = allocs.into_iter().map(|id| self.directories.of_alloc(id)).collect();
            let moved = self.pool.run(move || disks::take_over(&sources, &destination, &tasks)).await;
            if moved.map_err(HookError::transient)? { DiskOutcome::Transferred } else { DiskOutcome::NoFiles }
        } else {
            let bus = self.bus.get().ok_or_else(|| HookError::transient("the node has not reached the cluster yet"))?;
            let pool = &self.pool;
            RemoteCopy { alloc: placement.alloc, node: placement.node, tasks, destination, pool, bus }.run().await?
        };
        Ok(Some(HookOutput::Disk(outcome)))
    }
}

/// A copy from another node, whose chunks an api service relays.
struct RemoteCopy<'a> {
    alloc: AllocId,
    node: NodeId,
    tasks: Vec<Name>,
    /// The new alloc's directory.
    destination: PathBuf,
    pool: &'a Pool,
    bus: &'a Bus,
}

impl RemoteCopy<'_> {
    async fn run(&self) -> Result<DiskOutcome, HookError> {
        let result = self.fetch().await;
        if result != Ok(DiskOutcome::Transferred) {
            _ = self.on_disk(IncomingCopy::discard).await;
        }
        if let Err(cause) = &result
            && let Some(reason) = self.out_of_reach().await
        {
            return Ok(DiskOutcome::OutOfReach(format!("{reason} ({cause})").into()));
        }
        result
    }

    async fn fetch(&self) -> Result<DiskOutcome, HookError> {
        let is_complete = self.on_disk(IncomingCopy::begin).await?;
        let mut next = (!is_complete).then(DiskPosition::default);
        let mut last_reply = Instant::now();
        while let Some(from) = next.clone() {
            let lookup = Lookup { alloc: self.alloc, question: PreviousDisk(from) };
            match lookup.send(self.bus, self.node).await {
                Ok(Some(DiskChunk { pieces, next: after })) => {
                    self.on_disk(move |copy| copy.write(&pieces)).await?;
                    next = after;
                    last_reply = Instant::now();
                    continue;
                }
                // The previous alloc has not ended yet.
                Ok(None) => last_reply = Instant::now(),
                Err(LookupError::NoFiles) => return Ok(DiskOutcome::NoFiles),
                Err(LookupError::Unavailable(_))
                    if last_reply.elapsed() < SILENCE_TIMEOUT && self.out_of_reach().await.is_none() => {}
                Err(error) => return Err(HookError::transient(error)),
            }
            sleep(CHUNK_RETRY_PAUSE).await;
        }
        self.on_disk(IncomingCopy::finish).await?;
        Ok(DiskOutcome::Transferred)
    }

    /// Asks an api service whether to give up on the previous alloc's files. Returns the reason if so, and `None` if
    /// not, or if no api service can tell.
    async fn out_of_reach(&self) -> Option<Name> {
        let lookup = Lookup { alloc: self.alloc, question: DiskOutOfReach };
        lookup.send(self.bus, self.node).await.ok().flatten()
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&IncomingCopy) -> io::Result<T> + Send + 'static,
    ) -> Result<T, HookError> {
        let copy = IncomingCopy::new(self.destination.clone(), self.tasks.clone());
        self.pool.run(move || work(&copy)).await.map_err(HookError::transient)
    }
}
