//! The file that a job was submitted from. It can hold secrets, so the log stores it sealed.

use axum::response::Response;
use orch_model::audit::Act;
use orch_model::secret::{Sealed, Secret};
use orch_model::{Incarnation, Index, JobKey, Version};
use orch_nomad::job::{JobSource, JobSubmission};
use orch_state::Cluster;

use super::jobs::find;
use crate::access::Need;
use crate::access::jobs::source_context;
use crate::error::{Error, Result};
use crate::http::{Id, Read};
use crate::wakeups::Watch;
use crate::{Api, limits};

/// Seals the source that came with a job, if any. A job is registered even if its source cannot be stored, so the error
/// is only the text of a warning.
pub async fn seal(api: &Api, job: &JobKey, source: Option<&JobSource>) -> Result<Option<Sealed>, String> {
    let Some(source) = source.filter(|source| source.source.as_ref().is_some_and(|text| !text.is_empty())) else {
        return Ok(None);
    };
    let not_kept = |reason: &dyn std::fmt::Display| format!("the job's source is not kept: {reason}");
    let text = serde_json::to_string(source).map_err(|error| not_kept(&error))?;
    if text.len() > limits::SOURCE_BYTES {
        return Err(not_kept(&format_args!("with its variables it is over {} KiB", limits::SOURCE_BYTES >> 10)));
    }
    let key = api.sealing_key().await.map_err(|error| not_kept(&error))?;
    Ok(Some(key.seal(&source_context(job), &Secret::new(text))))
}

struct StoredSource {
    sealed: Sealed,
    incarnation: Incarnation,
    version: Version,
    submit_index: Index,
    has_credential: bool,
}

/// Finds the source of a version. A stop or a revert creates a version without one, which then shows the source of the
/// latest earlier version with the same spec.
fn find_source(cluster: &Cluster, key: &JobKey, version: Option<Version>) -> Result<StoredSource> {
    let job = find(cluster, key)?;
    let version = version.unwrap_or(job.version());
    let revision = job.revision(version).ok_or(Error::JobSourceNotFound)?;
    let spec = &revision.definition.spec;
    let mut same_spec =
        job.revisions().rev().filter(|other| other.definition.version <= version && other.definition.spec == *spec);
    Ok(StoredSource {
        sealed: same_spec.find_map(|other| other.source.clone()).ok_or(Error::JobSourceNotFound)?,
        incarnation: job.incarnation(),
        version,
        submit_index: revision.submitted.index,
        has_credential: spec.credentials(key.namespace()).next().is_some(),
    })
}

pub async fn read(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    let version = read.params.number("version")?.map(Version);
    let (_, stored) = read.query(&Watch::Job(key.clone()), |cluster| find_source(cluster, &key, version)).await?;
    let job_still_exists = |present: &Cluster, stored: &StoredSource| {
        present.job(&key).is_some_and(|job| job.incarnation() == stored.incarnation)
    };
    let stored = read.drop_purged(vec![stored?], job_still_exists).await?.pop().ok_or(Error::JobSourceNotFound)?;
    // No other route returns a job's credentials, and the source has them in plain text.
    if stored.has_credential && read.params.caller().require(Need::Management, None).is_err() {
        return Err(Error::SourceWithheld);
    }
    let opening_key = read.api.opening_key(stored.sealed.key()).await?;
    let text = opening_key.open(&source_context(&key), &stored.sealed).map_err(Error::bug)?;
    let source: JobSource = serde_json::from_str(text.expose()).map_err(|_| Error::bug("a job's source is no JSON"))?;
    read.record(Act::SourceRead { job: key.clone(), version: stored.version }).await?;
    read.respond(&JobSubmission {
        format: Some(source.format.unwrap_or_default()),
        job_id: key.id().into(),
        job_modify_index: stored.submit_index,
        namespace: key.namespace().into(),
        source: source.source.unwrap_or_default(),
        variable_flags: source.variable_flags,
        variables: Some(source.variables.unwrap_or_default()),
        version: stored.version,
    })
}
