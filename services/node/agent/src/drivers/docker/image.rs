//! Makes sure that the engine has a container's image: it is there already, is loaded from an archive, or is pulled.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::Engine as _;
use orch_keeper::engine::{Engine, EngineError, Escaped};
use orch_model::job::{Docker, RegistryAuth};
use orch_model::secret::Secret;
use orch_node_core::StartFailure;
use orch_rpc::lookup::LookupError;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::streaming::{read_messages, request};
use crate::host::pool::Pool;

/// How often a pull's progress is reported. Each report is an event in the log.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Image {
    /// The image's name as the engine wants it: with no scheme, and with a tag or a digest.
    pub reference: String,
    /// The file that the task's `load` names. With `None`, the image is pulled.
    pub archive: Option<PathBuf>,
    pub timeout: Duration,
    always_fetch: bool,
    auth: Option<RegistryAuth>,
    auth_soft_fail: bool,
}

impl Image {
    pub fn of(config: &Docker) -> Self {
        let name = config.image.split_once("://").map_or(config.image.as_str(), |(_, name)| name);
        let has_tag_or_digest = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let reference = if has_tag_or_digest { name.to_owned() } else { format!("{name}:latest") };
        Self {
            always_fetch: config.force_pull || reference.ends_with(":latest"),
            reference,
            archive: None,
            timeout: config.image_pull_timeout.unwrap_or(Docker::PULL_TIMEOUT),
            auth: config.auth.clone(),
            auth_soft_fail: config.auth_soft_fail,
        }
    }

    /// Loads or pulls the image if necessary. Dropping the future closes the connection to the engine, which cancels a
    /// pull. `password` is awaited only for a pull that needs it.
    pub async fn fetch(
        &self,
        engine: &Engine,
        pool: &Pool,
        password: impl Future<Output = Result<Secret, LookupError>>,
        report_progress: &(impl Fn(&str) + Sync),
    ) -> Result<(), StartFailure> {
        let Self { reference, timeout, .. } = self;
        match tokio::time::timeout(*timeout, self.load_or_pull(engine, pool, password, report_progress)).await {
            Ok(Ok(())) => Ok(()),
            // A retry can help even if the image is missing or access is denied: it may be pushed, or made accessible,
            // in a moment.
            Ok(Err(error)) => Err(StartFailure::transient(&format!("could not get the image {reference}: {error}"))),
            Err(_) => Err(StartFailure::transient(&format!(
                "could not get the image {reference} within its image_pull_timeout of {timeout:?}"
            ))),
        }
    }

    async fn load_or_pull(
        &self,
        engine: &Engine,
        pool: &Pool,
        password: impl Future<Output = Result<Secret, LookupError>>,
        report_progress: &(impl Fn(&str) + Sync),
    ) -> Result<(), EngineError> {
        if !self.always_fetch && self.is_present(engine, pool).await? {
            return Ok(());
        }
        if let Some(archive) = &self.archive {
            report_progress(&format!("Loading image {}", self.reference));
            load(archive, engine, pool).await?;
        } else {
            report_progress(&format!("Downloading image {}", self.reference));
            let with_credentials =
                async { self.pull(self.credentials(password).await?, engine, pool, report_progress).await };
            match with_credentials.await {
                Err(_) if self.auth.is_some() && self.auth_soft_fail => {
                    self.pull(json!({}), engine, pool, report_progress).await?
                }
                pulled => pulled?,
            }
        }
        // A response that was cut short looks like a complete one, so the result is checked.
        let missing = || EngineError::Refused { status: 500, message: "the engine does not have it afterwards".into() };
        self.is_present(engine, pool).await?.then_some(()).ok_or_else(missing)
    }

    async fn credentials(
        &self,
        password: impl Future<Output = Result<Secret, LookupError>>,
    ) -> Result<Value, EngineError> {
        let Some(auth) = &self.auth else { return Ok(json!({})) };
        let mut credentials =
            json!({"username": auth.username, "email": auth.email, "serveraddress": auth.server_address});
        if auth.password.is_some() {
            let withheld =
                |error| EngineError::Refused { status: 403, message: format!("its password was withheld: {error}") };
            credentials["password"] = password.await.map_err(withheld)?.expose().into();
        }
        Ok(credentials)
    }

    async fn is_present(&self, engine: &Engine, pool: &Pool) -> Result<bool, EngineError> {
        let engine = engine.clone();
        let path = format!("/images/{}/json", Escaped(&self.reference));
        Ok(pool.run(move || engine.find(&path)).await?.is_some())
    }

    async fn pull(
        &self,
        credentials: Value,
        engine: &Engine,
        pool: &Pool,
        report_progress: &(impl Fn(&str) + Sync),
    ) -> Result<(), EngineError> {
        let header = ("X-Registry-Auth", base64::engine::general_purpose::URL_SAFE.encode(credentials.to_string()));
        let path = format!("/images/create?fromImage={}", Escaped(&self.reference));
        let stream = request(engine, pool, ("POST", path), header, 0);
        let mut layers = BTreeSet::new();
        let mut done = 0;
        let mut last_report = Instant::now();
        let progress = |message: &Value| {
            match message["status"].as_str().unwrap_or_default() {
                "Pulling fs layer" => drop(layers.insert(message["id"].to_string())),
                "Pull complete" => done += 1,
                _ => {}
            }
            if last_report.elapsed() >= REPORT_INTERVAL {
                last_report = Instant::now();
                report_progress(&format!(
                    "Downloading image {}: {done} of {} layers are done",
                    self.reference,
                    layers.len()
                ));
            }
        };
        read_messages(stream.await?, progress).await
    }
}

async fn load(archive: &PathBuf, engine: &Engine, pool: &Pool) -> Result<(), EngineError> {
    let unreadable = |error: io::Error| EngineError::Refused { status: 400, message: format!("{archive:?}: {error}") };
    let metadata = std::fs::metadata(archive).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(unreadable(io::Error::other("no file")));
    }
    let length = metadata.len();
    let file = File::open(archive).map_err(unreadable)?;
    let header = ("Content-Type", "application/x-tar".to_owned());
    let mut stream = request(engine, pool, ("POST", "/images/load?quiet=1".into()), header, length).await?;
    tokio::io::copy(&mut tokio::fs::File::from_std(file).take(length), &mut stream).await?;
    stream.flush().await?;
    read_messages(stream, |_| {}).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_without_a_fixed_tag_is_always_fetched() {
        for (given, reference, always) in [
            ("store", "store:latest", true),
            ("host:5000/store", "host:5000/store:latest", true),
            ("https://host/store:7", "host/store:7", false),
            ("store@sha256:ab", "store@sha256:ab", false),
        ] {
            let image = Image::of(&Docker { image: given.into(), ..Docker::default() });
            assert_eq!((image.reference.as_str(), image.always_fetch), (reference, always));
        }
    }
}
