//! Fetches the files of the alloc that a new one replaces, and serves them to the node of one elsewhere.

use std::path::PathBuf;
use std::time::Duration;

use orch_events::NodeId;
use orch_events::bus::{Bus, Responder};
use orch_events::disk::{DiskChunk, DiskPosition, ReadDisk};
use orch_events::live::NodeRefusal;
use orch_events::lookup::{Lookup, Question, Refusal};
use tokio::time::{Instant, sleep};

use super::requests::reply;
use super::{Agent, Wake};
use crate::core::{Inherit, Input, brief};
use crate::host::disks;
use crate::host::pool::Pool;

/// How long the other node may go without an answer.
const SILENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) fn inherit(&self, order: Inherit) {
        let alloc = order.alloc;
        let (Some(disk), Some(link)) = (&self.disk, &self.link) else {
            return self.wait(async move { Wake::Input(Input::Inherited(alloc, Ok(()))) });
        };
        let (own, previous) = (disk.folders.of_alloc(alloc), disk.folders.of_alloc(order.previous));
        let transfer = Transfer { order, own, pool: disk.transfers.clone(), bus: link.bus.clone(), node: self.node };
        self.wait(async move {
            let result = if transfer.order.is_local { transfer.take(previous).await } else { transfer.copy().await };
            Wake::Input(Input::Inherited(alloc, result.map_err(|reason| brief(&reason))))
        });
    }

    pub(super) fn read_disk(&self, request: ReadDisk, responder: Responder) -> impl Future<Output = ()> + use<> {
        let disk = self.disk.as_ref().filter(|_| self.core.is_gone(request.alloc));
        let reading = disk.map(|disk| {
            let root = disk.folders.of_alloc(request.alloc);
            disk.transfers.run(move || match root.is_dir() {
                true => {
                    disks::read(&root, &request.tasks, &request.from).map_err(|it| NodeRefusal::Failed(it.to_string()))
                }
                false => Err(NodeRefusal::UnknownAlloc),
            })
        });
        async move {
            let chunk = if let Some(reading) = reading { reading.await.map(Some) } else { Ok(None) };
            reply(responder, chunk).await;
        }
    }
}

struct Transfer {
    order: Inherit,
    /// The new alloc's folder.
    own: PathBuf,
    pool: Pool,
    bus: Bus,
    node: NodeId,
}

impl Transfer {
    async fn take(&self, from: PathBuf) -> Result<(), String> {
        let (own, tasks) = (self.own.clone(), self.order.tasks.clone());
        let taken = self.pool.run(move || from.is_dir().then(|| disks::take_over(&from, &own, &tasks))).await;
        taken.ok_or("there are none")?.map_err(|error| error.to_string())
    }

    /// The copy is made to one side, so that a task sees all of it or nothing.
    async fn copy(&self) -> Result<(), String> {
        let side = self.own.join("alloc/incoming");
        let clear = |side: PathBuf| self.pool.run(move || drop(std::fs::remove_dir_all(side)));
        clear(side.clone()).await;
        let result = match self.fetch(&side).await {
            Ok(()) => self.take(side.clone()).await,
            failed => failed,
        };
        clear(side).await;
        result
    }

    async fn fetch(&self, side: &std::path::Path) -> Result<(), String> {
        let (mut next, mut bytes, began, mut heard) =
            (Some(DiskPosition::default()), 0, Instant::now(), Instant::now());
        while let Some(from) = next.clone() {
            if began.elapsed() > self.order.patience {
                return Err("they did not arrive in time".into());
            }
            let lookup = Lookup { alloc: self.order.alloc, question: Question::PreviousDisk(from) };
            match lookup.ask::<Option<DiskChunk>>(&self.bus, self.node).await {
                Ok(Some(chunk)) => {
                    bytes += chunk.pieces.iter().map(disks::weight).sum::<u64>();
                    if bytes > self.order.max_bytes {
                        return Err("they are larger than the size of the group's ephemeral_disk".into());
                    }
                    let (side, tasks, pieces) = (side.to_owned(), self.order.tasks.clone(), chunk.pieces);
                    self.pool.run(move || disks::write(&side, &tasks, &pieces)).await.map_err(|it| it.to_string())?;
                    (next, heard) = (chunk.next, Instant::now());
                    continue;
                }
                Ok(None) => heard = Instant::now(),
                Err(Refusal::Unavailable(_)) if heard.elapsed() < SILENCE => {}
                Err(refusal) => return Err(refusal.to_string()),
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }
}
