//! Fetches one artifact. It arrives in the task's staging directory, is checked there, and only then goes to the task's directory.

mod git;
mod http;
mod proxy;
mod sink;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use orch_keeper::Mask;
use orch_model::JobKey;
use orch_model::job::origin::{Authority, Method, Origin};
use orch_model::job::{Artifact, Labels};
use orch_model::secret::Secret;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_node_core::{Progress, StartFailure, brief};
use orch_rpc::lookup::ArtifactCredentials;
use orch_runtime::FairSemaphore;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::sink::Sink;
use super::lasting::Part;
use super::{Worker, owner};
use crate::host::masking::HIDDEN;
use crate::host::pool::Pool;
use crate::host::task_layout::{SHARED, TaskLayout};
use crate::lookup;

/// An artifact with every `${...}` filled in.
struct Order {
    spec: Artifact,
    origin: Origin,
    /// In the alloc's directory.
    destination: PathBuf,
    layout: Arc<TaskLayout>,
    max_bytes: u64,
    dismissed: CancellationToken,
}

impl Worker {
    /// Fetches the task's artifact at this place.
    pub(super) async fn fetch(&self, place: usize) -> Result<(), StartFailure> {
        let part = Part::Artifact(place);
        if self.on_disk(move |layout| part.recall(layout)).await?.is_some() {
            return Ok(());
        }
        let (written, mut mask) = (&self.layout.start.task().artifacts[place], Mask::default());
        let order = if written.has_sealed_credentials() {
            let secrets = self.credentials(place, written).await?;
            secrets.iter().for_each(|secret| hide(&mut mask, secret.expose()));
            self.order_with(written, secrets).map_err(|failure| failure.redacted(|reason| mask.apply(reason)))?
        } else {
            self.order(written)?
        };
        let (source, destination) = (brief(&order.origin.to_string()), order.destination.clone());
        self.tell(Progress::Waiting(TaskWait::Artifact(source.clone()))).await;
        self.tell(Progress::Noted(TaskEventKind::Downloading { source: source.clone() })).await;
        let fetched =
            Arc::new(order).carry_out(&self.shared.lanes.fetches).await.map_err(|error| mask.apply(&error.to_string()));
        fetched.map_err(|error| StartFailure::passing(&format!("could not fetch the artifact {source}: {error}")))?;
        self.on_disk(move |layout| part.keep(layout, &destination, b"")).await
    }

    async fn credentials(&self, place: usize, written: &Artifact) -> Result<Vec<Secret>, StartFailure> {
        let (start, host) = (&self.layout.start, Authority::of(&written.source).host);
        let wait = format!("{host}, whose credentials an api service has to open");
        self.tell(Progress::Waiting(TaskWait::Artifact(brief(&wait)))).await;
        let question = ArtifactCredentials { task: start.attempt.task.clone(), artifact: place };
        let answer = self.dismissed.run_until_cancelled(lookup::ask(&self.shared.bus, start, question)).await;
        let answer = answer.ok_or_else(|| StartFailure::passing(&called_off().to_string()))?;
        answer.map_err(|refusal| StartFailure::passing(&format!("an artifact's credentials were withheld: {refusal}")))
    }

    fn order_with(&self, written: &Artifact, secrets: Vec<Secret>) -> Result<Order, StartFailure> {
        let opened = written.with_credentials(&mut secrets.into_iter());
        // An error quotes the text, so it has to come from the sealed one.
        self.layout.fill(&written.source)?;
        let climbs = "what was dispatched would put .. into an artifact's source";
        self.layout.fill(&opened.source).map_err(|_| StartFailure::permanent(climbs))?;
        let (order, Authority { scheme, user, host }) = (self.order(&opened)?, Authority::of(&written.source));
        // Its credentials were sealed for the server that follows the `@`.
        let server = |url: &str| Url::parse(url).ok().map(|url| (url.host_str().map(str::to_owned), url.port()));
        if user.is_some() && server(&order.origin.url) != server(&self.layout.fill(&format!("{scheme}://{host}"))?) {
            let reason = "the user or password in an artifact's source has one of / \\ ? #; percent-encode it";
            return Err(StartFailure::permanent(reason));
        }
        Ok(order)
    }

    fn order(&self, artifact: &Artifact) -> Result<Order, StartFailure> {
        let (layout, environment) = (Arc::clone(&self.layout), self.layout.environment());
        let fill = |labels: &Labels| {
            labels.iter().map(|(key, it)| (environment.fill_known(key).into(), environment.fill_known(it))).collect()
        };
        let spec = Artifact { options: fill(&artifact.options), headers: fill(&artifact.headers), ..artifact.clone() };
        let origin = Origin::parse(&layout.fill(&spec.source)?, &spec.options);
        let origin = origin.map_err(|error| StartFailure::permanent(&error.to_string()))?;
        let destination = layout.locate(&layout.fill(&spec.destination)?)?;
        if !destination.starts_with(layout.start.attempt.task.as_str()) && !destination.starts_with(SHARED) {
            let reason = format!("{:?} is neither in the task's directory nor in the shared one", spec.destination);
            return Err(StartFailure::permanent(&reason));
        }
        let (max_bytes, dismissed) = (self.shared.max_artifact_bytes, self.dismissed.clone());
        Ok(Order { spec, origin, destination, layout, max_bytes, dismissed })
    }
}

impl Order {
    async fn carry_out(self: Arc<Self>, turns: &FairSemaphore<JobKey>) -> io::Result<()> {
        let turn = self.dismissed.run_until_cancelled(turns.take(owner(&self.layout.start))).await;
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
        let path = self.layout.staging_dir.join("download");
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

/// A server's answer can repeat a credential, or only the password or the token in it.
fn hide(mask: &mut Mask, credential: &str) {
    let last_word = credential.split_once([':', ' ']).map_or("", |(_, rest)| rest);
    for part in [credential, last_word] {
        mask.hide(part, HIDDEN);
        mask.hide(&percent_decode_str(part).decode_utf8_lossy(), HIDDEN);
    }
}

fn called_off() -> io::Error {
    io::Error::other("it was called off")
}
