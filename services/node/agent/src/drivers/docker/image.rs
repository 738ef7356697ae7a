//! Gets a container's image into the engine: it is there already, is loaded from an archive, or is pulled.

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

use super::answer::{follow, request};
use crate::host::pool::Pool;

/// Each note on a pull's progress is an event in the log.
const NOTE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Image {
    /// As the engine takes it: with no scheme, and with a tag or a digest.
    pub reference: String,
    pub archive: Option<PathBuf>,
    pub timeout: Duration,
    always_fetch: bool,
    auth: Option<RegistryAuth>,
    auth_soft_fail: bool,
}

impl Image {
    pub fn of(config: &Docker) -> Self {
        let name = config.image.split_once("://").map_or(config.image.as_str(), |(_, name)| name);
        let is_pinned = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let reference = if is_pinned { name.to_owned() } else { format!("{name}:latest") };
        Self {
            always_fetch: config.force_pull || reference.ends_with(":latest"),
            reference,
            archive: None,
            timeout: config.image_pull_timeout.unwrap_or(Docker::PULL_TIMEOUT),
            auth: config.auth.clone(),
            auth_soft_fail: config.auth_soft_fail,
        }
    }

    /// Dropping the future hangs up on the engine, which cancels a pull. Only a pull that needs it awaits `password`.
    pub async fn fetch(
        &self,
        engine: &Engine,
        pool: &Pool,
        password: impl Future<Output = Result<Secret, LookupError>>,
        note: &(impl Fn(&str) + Sync),
    ) -> Result<(), StartFailure> {
        let Self { reference, timeout, .. } = self;
        match tokio::time::timeout(*timeout, self.provide(engine, pool, password, note)).await {
            Ok(Ok(())) => Ok(()),
            // An image that is missing or denied may be pushed, or opened, in a moment.
            Ok(Err(error)) => Err(StartFailure::passing(&format!("could not get the image {reference}: {error}"))),
            Err(_) => Err(StartFailure::passing(&format!(
                "could not get the image {reference} within its image_pull_timeout of {timeout:?}"
            ))),
        }
    }

    async fn provide(
        &self,
        engine: &Engine,
        pool: &Pool,
        password: impl Future<Output = Result<Secret, LookupError>>,
        note: &(impl Fn(&str) + Sync),
    ) -> Result<(), EngineError> {
        if !self.always_fetch && self.is_there(engine, pool).await? {
            return Ok(());
        }
        if let Some(archive) = &self.archive {
            note(&format!("Loading image {}", self.reference));
            load(archive, engine, pool).await?;
        } else {
            note(&format!("Downloading image {}", self.reference));
            let signed_in = async { self.pull(self.credentials(password).await?, engine, pool, note).await };
            match signed_in.await {
                Err(_) if self.auth.is_some() && self.auth_soft_fail => {
                    self.pull(json!({}), engine, pool, note).await?
                }
                pulled => pulled?,
            }
        }
        // An answer that was cut short looks like a whole one.
        let missing = || EngineError::Refused { status: 500, message: "the engine does not have it afterwards".into() };
        self.is_there(engine, pool).await?.then_some(()).ok_or_else(missing)
    }

    async fn credentials(
        &self,
        password: impl Future<Output = Result<Secret, LookupError>>,
    ) -> Result<Value, EngineError> {
        let Some(auth) = &self.auth else { return Ok(json!({})) };
        let mut credentials =
            json!({"username": auth.username, "email": auth.email, "serveraddress": auth.server_address});
        if auth.password.is_some() {
            let withheld = |refusal| EngineError::Refused {
                status: 403,
                message: format!("its password was withheld: {refusal}"),
            };
            credentials["password"] = password.await.map_err(withheld)?.expose().into();
        }
        Ok(credentials)
    }

    async fn is_there(&self, engine: &Engine, pool: &Pool) -> Result<bool, EngineError> {
        let (engine, path) = (engine.clone(), format!("/images/{}/json", Escaped(&self.reference)));
        Ok(pool.run(move || engine.find(&path)).await?.is_some())
    }

    async fn pull(
        &self,
        credentials: Value,
        engine: &Engine,
        pool: &Pool,
        note: &(impl Fn(&str) + Sync),
    ) -> Result<(), EngineError> {
        let header = ("X-Registry-Auth", base64::engine::general_purpose::URL_SAFE.encode(credentials.to_string()));
        let path = format!("/images/create?fromImage={}", Escaped(&self.reference));
        let stream = request(engine, pool, ("POST", path), header, 0);
        let (mut layers, mut done, mut noted) = (BTreeSet::new(), 0, Instant::now());
        let progress = |message: &Value| {
            match message["status"].as_str().unwrap_or_default() {
                "Pulling fs layer" => drop(layers.insert(message["id"].to_string())),
                "Pull complete" => done += 1,
                _ => {}
            }
            if noted.elapsed() >= NOTE_INTERVAL {
                noted = Instant::now();
                note(&format!("Downloading image {}: {done} of {} layers are done", self.reference, layers.len()));
            }
        };
        follow(stream.await?, progress).await
    }
}

async fn load(archive: &PathBuf, engine: &Engine, pool: &Pool) -> Result<(), EngineError> {
    let unreadable = |error: io::Error| EngineError::Refused { status: 400, message: format!("{archive:?}: {error}") };
    let regular =
        std::fs::metadata(archive).and_then(|it| it.is_file().then_some(it).ok_or(io::Error::other("no file")));
    let (length, file) = (regular.map_err(unreadable)?.len(), File::open(archive).map_err(unreadable)?);
    let header = ("Content-Type", "application/x-tar".to_owned());
    let mut stream = request(engine, pool, ("POST", "/images/load?quiet=1".into()), header, length).await?;
    tokio::io::copy(&mut tokio::fs::File::from_std(file).take(length), &mut stream).await?;
    stream.flush().await?;
    follow(stream, |_| {}).await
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
