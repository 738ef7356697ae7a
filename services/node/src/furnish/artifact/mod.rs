//! Fetches one artifact. It arrives in the task's workshop, is checked there, and only then goes to the task's folder.

mod git;
mod http;
mod sink;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use orch_events::JobKey;
use orch_events::job::origin::{Method, Origin};
use orch_events::job::{Artifact, Labels};
use orch_events::task::{Happening, TaskWait};
use orch_events::turns::Turns;
use tokio_util::sync::CancellationToken;

use self::sink::Sink;
use super::site::SHARED;
use super::{Site, Worker, owner};
use crate::core::{Progress, StartFailure, brief};
use crate::host::pool::Pool;

/// An artifact with every `${...}` filled in.
struct Order {
    spec: Artifact,
    origin: Origin,
    /// In the alloc's folder.
    destination: PathBuf,
    site: Arc<Site>,
    max_bytes: u64,
    dismissed: CancellationToken,
}

impl Worker {
    pub(super) async fn fetch(&self, artifact: &Artifact) -> Result<(), StartFailure> {
        let order = Arc::new(self.order(artifact)?);
        let source = brief(&order.origin.to_string());
        self.tell(Progress::Waiting(TaskWait::Artifact(source.clone()))).await;
        self.tell(Progress::Noted(Happening::Downloading { source: source.clone() })).await;
        let fetched = order.carry_out(&self.shared.lanes.fetches).await;
        fetched.map_err(|error| StartFailure::passing(&format!("could not fetch the artifact {source}: {error}")))
    }

    fn order(&self, artifact: &Artifact) -> Result<Order, StartFailure> {
        let (site, environment) = (Arc::clone(&self.site), self.site.environment());
        let fill = |labels: &Labels| labels.iter().map(|(key, it)| (key.clone(), environment.fill_known(it))).collect();
        let spec = Artifact { options: fill(&artifact.options), headers: fill(&artifact.headers), ..artifact.clone() };
        let origin = Origin::parse(&site.fill(&spec.source)?, &spec.options);
        let origin = origin.map_err(|error| StartFailure::permanent(&error.to_string()))?;
        let destination = site.locate(&site.fill(&spec.destination)?)?;
        if !destination.starts_with(site.start.attempt.task.as_str()) && !destination.starts_with(SHARED) {
            let reason = format!("{:?} is neither in the task's folder nor in the shared one", spec.destination);
            return Err(StartFailure::permanent(&reason));
        }
        let (max_bytes, dismissed) = (self.shared.max_artifact_bytes, self.dismissed.clone());
        Ok(Order { spec, origin, destination, site, max_bytes, dismissed })
    }
}

impl Order {
    async fn carry_out(self: Arc<Self>, turns: &Turns<JobKey>) -> io::Result<()> {
        let turn = self.dismissed.run_until_cancelled(turns.take(owner(&self.site.start))).await;
        let (turn, order) = (turn.ok_or_else(called_off)?, Arc::clone(&self));
        let thread = Pool::new("orch-fetch", 1).map_err(io::Error::other)?;
        let download = match self.origin.method.clone() {
            Method::Git(checkout) => return thread.run(move || git::fetch(&order, &checkout)).await,
            Method::Http(download) => download,
        };
        let (spool, wanted) = (thread.run(move || order.spool()).await?, download.clone());
        // Nothing interrupts a connect or a read, so a stop leaves this behind. It writes to a file without a name.
        let order = Arc::clone(&self);
        let downloading = thread.run(move || (http::download(&order, &wanted, spool), turn));
        let (spool, _turn) = self.dismissed.run_until_cancelled(downloading).await.ok_or_else(called_off)?;
        thread.run(move || Sink::fill(&self, |sink| unpack::unpack(spool?, &download, sink))).await
    }

    fn spool(&self) -> io::Result<File> {
        let path = self.site.workshop.join("download");
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Fails once the worker is dismissed, or `bytes` are too many.
    fn check(&self, bytes: u64) -> io::Result<()> {
        if bytes > self.max_bytes {
            let limit = self.max_bytes >> 20;
            return Err(io::Error::other(format!("it is larger than the node's --artifact-max-mb, {limit} MB")));
        }
        if self.dismissed.is_cancelled() { Err(called_off()) } else { Ok(()) }
    }
}

/// A reader that counts what it gives, and heeds [`Order::check`].
struct Metered<'a, R> {
    inner: R,
    order: &'a Order,
    bytes: &'a mut u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        *self.bytes += count as u64;
        self.order.check(*self.bytes).map(|()| count)
    }
}

fn called_off() -> io::Error {
    io::Error::other("it was called off")
}
