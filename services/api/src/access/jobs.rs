//! What a job goes through between its submitter and the log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use orch_model::JobKey;
use orch_model::job::{Credential, JobSpec, Password};
use orch_model::secret::{SealError, Sealed, Secret};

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

/// Seals the job's credentials. One that is sealed already, as in a job that was read back, must open where it stands.
///
/// A credential that the job has had keeps its sealed text, whichever key made that. So an unchanged job stays unchanged
/// across a rotation.
pub async fn seal(api: &Api, job: &JobKey, spec: &mut JobSpec) -> Result<()> {
    let credentials: Vec<_> = spec.credentials(job.namespace()).collect();
    if credentials.is_empty() {
        return Ok(());
    }
    let key = api.sealing_key().await?;
    if credentials.iter().any(|credential| credential.sealed().is_some()) {
        // It may have been read from a service that is ahead of this one.
        api.catch_up().await.map_err(Error::NotSaved)?;
    }
    let current = api.replica.read().cluster.job(job).cloned();
    let revisions = current.iter().flat_map(|job| job.revisions().rev());
    let mut kept = BTreeMap::<_, Vec<Sealed>>::new();
    for credential in revisions.flat_map(|revision| revision.definition.spec.credentials(job.namespace())) {
        let alike = kept.entry(credential.context.clone()).or_default();
        alike.extend(credential.sealed().filter(|sealed| !alike.contains(sealed)).cloned());
    }

    let (mut texts, mut opened) = (Vec::new(), BTreeMap::new());
    for credential @ Credential { context, .. } in &credentials {
        let (secret, alike) =
            (open_submitted(api, credential).await?, kept.get(context).map_or(&[][..], Vec::as_slice));
        if credential.sealed().is_some_and(|sealed| !alike.contains(sealed) && !is_held(api, job, sealed)) {
            return Err(SealError::Purged.into());
        }
        let known = match opened.entry(context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(open_kept(api, context, alike).await?),
        };
        let same = known.iter().find(|(_, known)| *known == secret).map(|(sealed, _)| sealed.clone());
        texts.push(same.unwrap_or_else(|| key.seal(context, &secret)));
    }
    spec.seal_credentials(texts);
    Ok(())
}

/// Gives the value of a credential that a job holds.
pub async fn open(api: &Api, Credential { context, value }: &Credential<'_>) -> Result<Secret> {
    match value {
        Password::Clear(secret) => Ok(secret.clone()),
        Password::Sealed(original) => open_sealed(api, context, original).await,
    }
}

async fn open_sealed(api: &Api, context: &[&str], original: &Sealed) -> Result<Secret> {
    let sealed = {
        let view = api.replica.read();
        let (keyring, sealed) = (view.cluster.keyring(), view.cluster.keyring().password(original));
        keyring.state(sealed.key()).map(|_| sealed.clone()).ok_or(SealError::OtherKey { sealed_with: sealed.key() })?
    };
    Ok(api.opening_key(sealed.key()).await?.open(context, &sealed)?)
}

async fn open_submitted(api: &Api, credential: &Credential<'_>) -> Result<Secret> {
    open(api, credential).await.map_err(|error| match (error, credential.sealed()) {
        (Error::Keyless(error), Some(sealed)) if error.is_final() => {
            SealError::FormerKey { sealed_with: sealed.key() }.into()
        }
        (error, _) => error,
    })
}

/// Whether a job of this one's namespace still has the text. History shows that of a purged job too.
fn is_held(api: &Api, beside: &JobKey, sealed: &Sealed) -> bool {
    let jobs: Vec<_> = {
        let view = api.replica.read();
        let near = view.cluster.jobs(..).filter(|job| job.key().namespace() == beside.namespace());
        near.filter(|job| !job.is_purged()).cloned().collect()
    };
    let mut revisions = jobs.iter().flat_map(|job| job.revisions());
    revisions.any(|revision| revision.definition.spec.sealed_credentials().any(|held| held == *sealed))
}

/// Opens the texts that a job's versions hold for one use, but for those that nobody can open any more.
async fn open_kept(api: &Api, context: &[&str], kept: &[Sealed]) -> Result<Vec<(Sealed, Secret)>> {
    let mut opened = Vec::new();
    for sealed in kept {
        match open_sealed(api, context, sealed).await {
            Ok(secret) => opened.push((sealed.clone(), secret)),
            // Without the key, there is no telling whether the job has changed.
            Err(Error::Keyless(error)) if !error.is_final() => return Err(error.into()),
            Err(_) => {}
        }
    }
    Ok(opened)
}
