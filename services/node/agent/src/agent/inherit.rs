//! Fetches the files that an alloc's slot has kept, and serves them to the node of an alloc elsewhere.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use orch_model::live::NodeError;
use orch_model::{AllocId, Name, NodeId, Now};
use orch_node_core::{Handover, Inherit, Input, brief};
use orch_rpc::Bus;
use orch_rpc::disk::{DiskChunk, DiskPosition, ReadDisk};
use orch_rpc::lookup::{DiskOutOfReach, Lookup, LookupError, PreviousDisk};
use orch_rpc::node::NodeResponder;
use tokio::time::{Instant, sleep};

use super::{Agent, Wake};
use crate::host::disks::{self, Arrival};
use crate::host::pool::Pool;

/// How long a copy goes on from where it was, while it gets no answer. After that it starts again.
const SILENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) fn inherit(&self, Inherit { alloc, directories, tasks }: Inherit) {
        let (Some(disk), Some(link)) = (&self.disk, &self.link) else {
            return self.wait(async move { Wake::Input(Input::Inherited(alloc, Handover::Done)) });
        };
        let directories: Option<Vec<_>> =
            directories.map(|ids| ids.into_iter().map(|id| disk.directories.of_alloc(id)).collect());
        let (own, pool, bus) = (disk.directories.of_alloc(alloc), disk.transfers.clone(), link.bus.clone());
        let (transfer, noted) = (Transfer { alloc, tasks, own, pool, bus, node: self.node }, self.noted());
        self.wait(async move {
            noted.await;
            let handover = if let Some(directories) = directories {
                transfer.take(directories).await
            } else {
                transfer.copy().await
            };
            Wake::Input(Input::Inherited(alloc, handover))
        });
    }

    pub(super) fn read_disk(
        &mut self,
        responder: NodeResponder<Option<DiskChunk>>,
        ReadDisk { alloc, tasks, from }: ReadDisk,
    ) {
        let directories = self.core.idle_directories(alloc, None, Now::read());
        let reading = self.disk.as_ref().zip(directories).map(|(disk, directories)| {
            let roots: Vec<_> = directories.into_iter().map(|id| disk.directories.of_alloc(id)).collect();
            disk.transfers.run(move || match disks::has_files(&roots) {
                true => disks::read(&roots, &tasks, &from).map_err(|error| NodeError::Failed(error.to_string())),
                false => Err(NodeError::UnknownAlloc),
            })
        });
        self.answer(responder, async { if let Some(reading) = reading { reading.await.map(Some) } else { Ok(None) } });
    }
}

struct Transfer {
    alloc: AllocId,
    tasks: Vec<Name>,
    /// The new alloc's directory.
    own: PathBuf,
    pool: Pool,
    bus: Bus,
    node: NodeId,
}

fn failed(error: impl ToString) -> Handover {
    Handover::Failed(brief(&error.to_string()))
}

impl Transfer {
    async fn take(&self, from: Vec<PathBuf>) -> Handover {
        let (own, tasks) = (self.own.clone(), self.tasks.clone());
        match self.pool.run(move || disks::take_over(&from, &own, &tasks)).await {
            Ok(true) => Handover::Done,
            Ok(false) => Handover::NoFiles,
            Err(error) => failed(error),
        }
    }

    async fn copy(&self) -> Handover {
        let Err(handover) = self.fetch().await else { return Handover::Done };
        _ = self.on_disk(Arrival::discard).await;
        match handover {
            Handover::Failed(cause) => match self.out_of_reach().await {
                Some(reason) => Handover::OutOfReach(format!("{reason} ({cause})").into()),
                None => Handover::Failed(cause),
            },
            other => other,
        }
    }

    async fn fetch(&self) -> Result<(), Handover> {
        let is_whole = self.on_disk(Arrival::begin).await?;
        let (mut next, mut heard) = ((!is_whole).then(DiskPosition::default), Instant::now());
        while let Some(from) = next.clone() {
            let lookup = Lookup { alloc: self.alloc, question: PreviousDisk(from) };
            match lookup.ask(&self.bus, self.node).await {
                Ok(Some(DiskChunk { pieces, next: after })) => {
                    self.on_disk(move |arrival| arrival.write(&pieces)).await?;
                    (next, heard) = (after, Instant::now());
                    continue;
                }
                Ok(None) => heard = Instant::now(),
                Err(LookupError::NoFiles) => return Err(Handover::NoFiles),
                Err(LookupError::Unavailable(_))
                    if heard.elapsed() < SILENCE && self.out_of_reach().await.is_none() => {}
                Err(refusal) => return Err(failed(refusal)),
            }
            sleep(PAUSE).await;
        }
        self.on_disk(Arrival::finish).await
    }

    /// Why the files are not to be waited for any longer. `None` also when nobody can tell.
    async fn out_of_reach(&self) -> Option<Name> {
        let lookup = Lookup { alloc: self.alloc, question: DiskOutOfReach };
        lookup.ask(&self.bus, self.node).await.ok().flatten()
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arrival) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Handover> {
        let arrival = Arrival::new(self.own.clone(), self.tasks.clone());
        self.pool.run(move || work(&arrival)).await.map_err(failed)
    }
}
