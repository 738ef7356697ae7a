//! The access checks on a submitted job, and the sealing and opening of its credentials.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use orch_model::JobKey;
use orch_model::job::{Credential, JobSpec, Password};
use orch_model::secret::{SealError, Sealed, Secret};

use super::{Caller, Denial};
use crate::Api;
use crate::error::{Error, Result};

/// Checks the rights that the job needs beyond `submit-job`: access to the job itself, and to the host volumes that it
/// mounts.
pub fn authorize_job(caller: &Caller, job: &JobKey, spec: &JobSpec) -> Result<(), Denial> {
    caller.require_job_access(job)?;
    authorize_volumes(caller, spec)
}

pub fn authorize_volumes(caller: &Caller, spec: &JobSpec) -> Result<(), Denial> {
    let mut volumes = spec.groups.iter().flat_map(|group| &group.volumes);
    let denied = volumes.find(|volume| !caller.rights().may_mount(&volume.source, volume.read_only));
    denied.map_or(Ok(()), |volume| Err(Denial::Volume(volume.source.clone())))
}

/// The encryption context under which the source file of a job is sealed.
pub fn source_context(job: &JobKey) -> [&str; 2] {
    ["source", job.as_str()]
}

/// Seals the job's credentials, such as registry passwords. Each is bound to an encryption context, which names what
/// the credential is for. A job that was read back from the API has credentials that are sealed already. Each of those
/// must open under its context in the submitted job, so that it cannot be put to another use.
///
/// A credential that an earlier version of the job had keeps its ciphertext, even if an older key sealed it. So an
/// unchanged job stays unchanged across a key rotation.
pub async fn seal(api: &Api, job: &JobKey, spec: &mut JobSpec) -> Result<()> {
    let credentials: Vec<_> = spec.credentials(job.namespace()).collect();
    if credentials.is_empty() {
        return Ok(());
    }
    let key = api.sealing_key().await?;
    if credentials.iter().any(|credential| credential.sealed().is_some()) {
        // The job may have been read from an api service that is ahead of this one, and so be sealed with a key that
        // this one has not seen.
        api.catch_up().await.map_err(Error::NotSaved)?;
    }
    let current = api.replica.read().cluster.job(job).cloned();
    let revisions = current.iter().flat_map(|job| job.revisions().rev());
    let mut earlier = BTreeMap::<_, Vec<Sealed>>::new();
    for credential in revisions.flat_map(|revision| revision.definition.spec.credentials(job.namespace())) {
        let of_context = earlier.entry(credential.context.clone()).or_default();
        of_context.extend(credential.sealed().filter(|sealed| !of_context.contains(sealed)).cloned());
    }

    let mut ciphertexts = Vec::new();
    let mut opened = BTreeMap::new();
    for credential @ Credential { context, .. } in &credentials {
        let secret = open_submitted(api, credential).await?;
        let of_context = earlier.get(context).map_or(&[][..], Vec::as_slice);
        if credential
            .sealed()
            .is_some_and(|sealed| !of_context.contains(sealed) && !is_held_in_namespace(api, job, sealed))
        {
            return Err(SealError::Purged.into());
        }
        let known = match opened.entry(context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(open_earlier(api, context, of_context).await?),
        };
        let unchanged = known.iter().find(|(_, known)| *known == secret).map(|(sealed, _)| sealed.clone());
        ciphertexts.push(unchanged.unwrap_or_else(|| key.seal(context, &secret)));
    }
    spec.seal_credentials(ciphertexts);
    Ok(())
}

/// Decrypts a credential that a stored job holds.
pub async fn open(api: &Api, Credential { context, value }: &Credential<'_>) -> Result<Secret> {
    match value {
        Password::Clear(secret) => Ok(secret.clone()),
        Password::Sealed(original) => open_sealed(api, context, original).await,
    }
}

/// After a key rotation the keyring holds a resealed copy of `original`, which is opened in its place.
async fn open_sealed(api: &Api, context: &[&str], original: &Sealed) -> Result<Secret> {
    let sealed = {
        let view = api.replica.read();
        let keyring = view.cluster.keyring();
        let sealed = keyring.password(original);
        keyring.state(sealed.key()).map(|_| sealed.clone()).ok_or(SealError::OtherKey { sealed_with: sealed.key() })?
    };
    Ok(api.opening_key(sealed.key()).await?.open(context, &sealed)?)
}

/// Like [`open`], for a credential in a job that is being submitted. A key that is gone for good is then the
/// submitter's error.
async fn open_submitted(api: &Api, credential: &Credential<'_>) -> Result<Secret> {
    open(api, credential).await.map_err(|error| match (error, credential.sealed()) {
        (Error::KeyUnavailable(error), Some(sealed)) if error.is_permanent() => {
            SealError::FormerKey { sealed_with: sealed.key() }.into()
        }
        (error, _) => error,
    })
}

/// Whether a job in the namespace of `job` still holds this ciphertext. A purged job's ciphertext can be read from the
/// history, and submitting it must not make it usable again.
fn is_held_in_namespace(api: &Api, job: &JobKey, sealed: &Sealed) -> bool {
    let jobs: Vec<_> = {
        let view = api.replica.read();
        let in_namespace = view.cluster.jobs(..).filter(|other| other.key().namespace() == job.namespace());
        in_namespace.filter(|other| !other.is_purged()).cloned().collect()
    };
    let mut revisions = jobs.iter().flat_map(|job| job.revisions());
    revisions.any(|revision| revision.definition.spec.sealed_credentials().any(|held| held == *sealed))
}

/// Decrypts the ciphertexts that a job's versions hold under one context. Those that can never be opened again are
/// skipped.
async fn open_earlier(api: &Api, context: &[&str], earlier: &[Sealed]) -> Result<Vec<(Sealed, Secret)>> {
    let mut opened = Vec::new();
    for sealed in earlier {
        match open_sealed(api, context, sealed).await {
            Ok(secret) => opened.push((sealed.clone(), secret)),
            // The key is unavailable for now. Without it there is no telling whether the job has changed.
            Err(Error::KeyUnavailable(error)) if !error.is_permanent() => return Err(error.into()),
            Err(_) => {}
        }
    }
    Ok(opened)
}
