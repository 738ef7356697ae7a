//! What a job goes through between its submitter and the log.

use std::collections::BTreeSet;

use orch_events::JobKey;
use orch_events::job::{Docker, JobSpec, Password};
use orch_events::secret::{SealError, Sealed, Secret};

use super::{Caller, Denial};
use crate::Api;
use crate::error::{Error, Result};

/// Checks what the job takes besides `submit-job`.
pub fn authorise(caller: &Caller, job: &JobKey, spec: &JobSpec) -> Result<(), Denial> {
    caller.admit_to(job)?;
    let mut volumes = spec.groups.iter().flat_map(|group| &group.volumes);
    let denied = volumes.find(|volume| !caller.rights().may_mount(&volume.source, volume.read_only));
    denied.map_or(Ok(()), |volume| Err(Denial::Volume(volume.source.clone())))
}

/// What the file that a job was submitted from is sealed for.
pub fn source_context(job: &JobKey) -> [&str; 2] {
    ["source", job.as_str()]
}

/// Seals the job's passwords. One that is sealed already, as in a job that was read back, must open where it stands.
///
/// A password that the job has had keeps its sealed text, whichever key made that. So an unchanged job stays unchanged
/// across a rotation.
pub async fn seal(api: &Api, job: &JobKey, spec: &mut JobSpec) -> Result<()> {
    for docker in spec.containers_mut() {
        let Some(password) = docker.password() else { continue };
        let (key, context) = (api.sealing_key().await?, docker.password_context(job.namespace()));
        let secret = match password {
            Password::Clear(secret) => secret.clone(),
            Password::Sealed(sealed) => open_submitted(api, &context, sealed).await?,
        };
        let sealed = find_kept(api, job, docker, &secret).await?.unwrap_or_else(|| key.seal(&context, &secret));
        docker.auth.get_or_insert_default().password = Some(Password::Sealed(sealed));
    }
    Ok(())
}

/// Opens the password that a job holds as `original`.
pub async fn open_password(api: &Api, context: &[&str], original: &Sealed) -> Result<Secret> {
    let sealed = {
        let view = api.replica.read();
        let (keyring, sealed) = (view.cluster.keyring(), view.cluster.keyring().password(original));
        keyring.state(sealed.key()).map(|_| sealed.clone()).ok_or(SealError::OtherKey { sealed_with: sealed.key() })?
    };
    Ok(api.opening_key(sealed.key()).await?.open(context, &sealed)?)
}

async fn open_submitted(api: &Api, context: &[&str], sealed: &Sealed) -> Result<Secret> {
    // It may have been read from a service that is ahead of this one.
    api.catch_up().await.map_err(Error::NotSaved)?;
    open_password(api, context, sealed).await.map_err(|error| match error {
        Error::Keyless(error) if error.is_final() => SealError::FormerKey { sealed_with: sealed.key() }.into(),
        error => error,
    })
}

/// The text under which one of the job's versions holds this password for the same use.
async fn find_kept(api: &Api, job: &JobKey, docker: &Docker, secret: &Secret) -> Result<Option<Sealed>> {
    let context = docker.password_context(job.namespace());
    let Some(current) = api.replica.read().cluster.job(job).cloned() else { return Ok(None) };
    let containers = current.revisions().rev().flat_map(|revision| revision.definition.spec.containers());
    let mut seen = BTreeSet::new();
    let alike = containers.filter(|other| other.password_context(job.namespace()) == context);
    let kept: Vec<_> = alike.filter_map(Docker::sealed_password).filter(|&sealed| seen.insert(sealed)).collect();
    for sealed in kept {
        match open_password(api, &context, sealed).await {
            Ok(opened) if opened == *secret => return Ok(Some(sealed.clone())),
            // Without the key, there is no telling whether the job has changed.
            Err(Error::Keyless(error)) if !error.is_final() => return Err(error.into()),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(None)
}
