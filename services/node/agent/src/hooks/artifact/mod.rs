//! Fetches a task's artifacts. Each arrives in the task's staging directory, is verified there, and only then is
//! unpacked into the task's directory.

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

use async_trait::async_trait;
use orch_keeper::Mask;
use orch_model::JobKey;
use orch_model::job::artifact_source::{ArtifactSource, Authority, Method};
use orch_model::job::{Artifact, Labels};
use orch_model::secret::Secret;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_node_core::hooks::{HookError, HookEvent, HookOutput};
use orch_node_core::{StartFailure, truncate_reason};
use orch_rpc::lookup::ArtifactCredentials;
use orch_runtime::FairSemaphore;
use percent_encoding::percent_decode_str;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::sink::Sink;
use super::durable::DurablePart;
use super::pools::share_key;
use super::task_files::{FileWorkers, TaskFiles};
use super::{Dependencies, Hook, PrepareCall};
use crate::host::masking::HIDDEN;
use crate::host::pool::Pool;
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::{SHARED, TaskLayout};
use crate::lookup;

pub(super) struct ArtifactHook {
    workers: FileWorkers,
    max_bytes: u64,
}

/// The fetch of one artifact, with every `${...}` interpolated.
struct Fetch {
    spec: Artifact,
    /// The artifact's `source` and `options`, parsed.
    source: ArtifactSource,
    /// Relative to the alloc's directory.
    destination: PathBuf,
    layout: Arc<TaskLayout>,
    max_bytes: u64,
    cancellation: CancellationToken,
}

#[async_trait]
impl Hook for ArtifactHook {
    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
        let (files, record) = self.workers.open(call).await?;
        match self.fetch_missing(&files, record).await {
            Ok(()) => Ok(None),
            Err(failure) => Err(files.masked(failure).await),
        }
    }
}

impl ArtifactHook {
    pub fn new(dependencies: &Dependencies, workers: FileWorkers) -> Self {
        Self { workers, max_bytes: dependencies.artifact_max_mb.saturating_mul(1 << 20) }
    }

    async fn fetch_missing(&self, files: &TaskFiles, mut record: PrestartRecord) -> Result<(), StartFailure> {
        while record.artifacts < files.layout.attempt_spec.task().artifacts.len() {
            self.fetch_one(files, record.artifacts).await?;
            record.artifacts += 1;
            files.save(record.clone()).await?;
        }
        Ok(())
    }

    async fn fetch_one(&self, files: &TaskFiles, index: usize) -> Result<(), StartFailure> {
        let fetched_mark = DurablePart::Artifact(index);
        if files.on_disk(move |layout| fetched_mark.load(layout)).await?.is_some() {
            return Ok(());
        }
        let artifact = &files.layout.attempt_spec.task().artifacts[index];
        let mut mask = Mask::default();
        let fetch = if artifact.has_sealed_credentials() {
            let secrets = decrypt_credentials(files, index, artifact).await?;
            for secret in &secrets {
                hide(&mut mask, secret.expose());
            }
            let resolved = self.resolve_with_credentials(files, artifact, secrets);
            resolved.map_err(|failure| failure.redacted(|reason| mask.apply(reason)))?
        } else {
            self.resolve(files, artifact)?
        };
        let source = truncate_reason(&fetch.source.to_string());
        let destination = fetch.destination.clone();
        files.report(HookEvent::Waiting(TaskWait::Artifact(source.clone()))).await;
        files.report(HookEvent::TaskEvent(TaskEventKind::Downloading { source: source.clone() })).await;
        if let Err(error) = Arc::new(fetch).run(&self.workers.pools.fetches).await {
            let error = mask.apply(&error.to_string());
            return Err(StartFailure::transient(&format!("could not fetch the artifact {source}: {error}")));
        }
        files.on_disk(move |layout| fetched_mark.save(layout, &destination, b"")).await
    }

    /// Like [`Self::resolve`], for an artifact whose credentials are sealed. `secrets` are their decrypted values.
    fn resolve_with_credentials(
        &self,
        files: &TaskFiles,
        sealed: &Artifact,
        secrets: Vec<Secret>,
    ) -> Result<Fetch, StartFailure> {
        let layout = &files.layout;
        let opened = sealed.with_credentials(&mut secrets.into_iter());
        // An interpolation error quotes the text that it failed on. So the source is first interpolated without its
        // credentials, where the error is safe to show.
        layout.fill(&sealed.source)?;
        let reason = "what was dispatched would put .. into an artifact's source";
        layout.fill(&opened.source).map_err(|_| StartFailure::permanent(reason))?;
        let fetch = self.resolve(files, &opened)?;
        // The credentials must go only to the server that follows the `@` in the source. A character such as `/` in
        // them would make the URL parse with another host.
        let Authority { scheme, user, host } = Authority::of(&sealed.source);
        let server = |url: &str| Url::parse(url).ok().map(|url| (url.host_str().map(str::to_owned), url.port()));
        if user.is_some() && server(&fetch.source.url) != server(&layout.fill(&format!("{scheme}://{host}"))?) {
            let reason = "the user or password in an artifact's source has one of / \\ ? #; percent-encode it";
            return Err(StartFailure::permanent(reason));
        }
        Ok(fetch)
    }

    /// Interpolates an artifact, and checks its destination.
    fn resolve(&self, files: &TaskFiles, artifact: &Artifact) -> Result<Fetch, StartFailure> {
        let layout = Arc::clone(&files.layout);
        let environment = files.layout.environment();
        let fill = |labels: &Labels| {
            labels
                .iter()
                .map(|(key, value)| (environment.fill_known(key).into(), environment.fill_known(value)))
                .collect()
        };
        let spec = Artifact { options: fill(&artifact.options), headers: fill(&artifact.headers), ..artifact.clone() };
        let source = ArtifactSource::parse(&layout.fill(&spec.source)?, &spec.options);
        let source = source.map_err(|error| StartFailure::permanent(&error.to_string()))?;
        let destination = layout.locate(&layout.fill(&spec.destination)?)?;
        if !destination.starts_with(layout.attempt_spec.attempt.task.as_str()) && !destination.starts_with(SHARED) {
            let reason = format!("{:?} is neither in the task's directory nor in the shared one", spec.destination);
            return Err(StartFailure::permanent(&reason));
        }
        Ok(Fetch {
            spec,
            source,
            destination,
            layout,
            max_bytes: self.max_bytes,
            cancellation: files.cancellation.clone(),
        })
    }
}

/// Has an api service decrypt the credentials of the artifact at this index.
async fn decrypt_credentials(files: &TaskFiles, index: usize, sealed: &Artifact) -> Result<Vec<Secret>, StartFailure> {
    let attempt_spec = &files.layout.attempt_spec;
    let wait = format!("{}, whose credentials an api service has to open", Authority::of(&sealed.source).host);
    files.report(HookEvent::Waiting(TaskWait::Artifact(truncate_reason(&wait)))).await;
    let request = ArtifactCredentials { task: attempt_spec.attempt.task.clone(), artifact: index };
    let reply = files
        .cancellation
        .run_until_cancelled(lookup::send_with_retries(&files.workers.bus, attempt_spec, request))
        .await;
    let reply = reply.ok_or_else(|| StartFailure::transient(&cancelled().to_string()))?;
    reply.map_err(|error| StartFailure::transient(&format!("an artifact's credentials were withheld: {error}")))
}

impl Fetch {
    async fn run(self: Arc<Self>, permits: &FairSemaphore<JobKey>) -> io::Result<()> {
        let permit = self.cancellation.run_until_cancelled(permits.acquire(share_key(&self.layout.attempt_spec))).await;
        let permit = permit.ok_or_else(cancelled)?;
        let thread = Pool::new("orch-fetch", 1).map_err(io::Error::other)?;
        let fetch = Arc::clone(&self);
        let download = match self.source.method.clone() {
            Method::Git(checkout) => return thread.run(move || git::fetch(&fetch, &checkout)).await,
            Method::Http(download) => download,
        };
        let spool = thread.run(move || fetch.create_spool()).await?;
        // A blocking connect or read cannot be interrupted, so a cancelled call leaves the download running. That does
        // no harm, because it writes only to the spool, which has no name. The download holds the permit meanwhile.
        let fetch = Arc::clone(&self);
        let request = download.clone();
        let downloading = thread.run(move || (http::download(&fetch, &request, spool), permit));
        let (spool, _permit) = self.cancellation.run_until_cancelled(downloading).await.ok_or_else(cancelled)?;
        thread.run(move || Sink::fill(&self, |sink| unpack::unpack(spool?, &download, sink))).await
    }

    /// Creates an unlinked temporary file for a download.
    fn create_spool(&self) -> io::Result<File> {
        let path = self.layout.staging_dir.join("download");
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Fails if `bytes` is over the size limit, or the call has been cancelled.
    fn check_size_and_cancellation(&self, bytes: u64) -> io::Result<()> {
        if bytes > self.max_bytes {
            let limit = self.max_bytes >> 20;
            return Err(io::Error::other(format!("it is larger than the node's --artifact-max-mb, {limit} MB")));
        }
        if self.cancellation.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }
}

/// A reader that adds what it reads to `bytes`, and fails when [`Fetch::check_size_and_cancellation`] does.
struct LimitedReader<'a, R> {
    inner: R,
    fetch: &'a Fetch,
    bytes: &'a mut u64,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        *self.bytes += count as u64;
        self.fetch.check_size_and_cancellation(*self.bytes).map(|()| count)
    }
}

/// Masks a credential such as `USER:PASSWORD` or `Bearer TOKEN`, and also its second part alone, since a server's reply
/// can repeat either.
fn hide(mask: &mut Mask, credential: &str) {
    let second_part = credential.split_once([':', ' ']).map_or("", |(_, rest)| rest);
    for part in [credential, second_part] {
        mask.hide(part, HIDDEN);
        mask.hide(&percent_decode_str(part).decode_utf8_lossy(), HIDDEN);
    }
}

fn cancelled() -> io::Error {
    io::Error::other("it was cancelled")
}
