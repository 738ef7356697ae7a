//! The file that a job was submitted from. It can hold secrets, so the log has it only sealed.

use axum::response::Response;
use orch_model::job::Labels;
use orch_model::secret::{Sealed, Secret};
use orch_model::{JobKey, Version};
use orch_state::Cluster;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::jobs::find;
use crate::access::Need;
use crate::access::jobs::source_context;
use crate::error::{Error, Result};
use crate::http::{Id, Read};
use crate::wakeups::Watch;
use crate::{Api, limits};

/// Its JSON is what is sealed, so its fields have to stay.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Source {
    source: Option<String>,
    format: Option<String>,
    variable_flags: Option<Labels>,
    variables: Option<String>,
}

/// A job runs all the same when its source cannot be kept. The error is then the warning to give.
pub async fn seal(api: &Api, job: &JobKey, source: Option<&Source>) -> Result<Option<Sealed>, String> {
    let Some(source) = source.filter(|it| it.source.as_ref().is_some_and(|text| !text.is_empty())) else {
        return Ok(None);
    };
    let not_kept = |reason: &dyn std::fmt::Display| format!("the job's source is not kept: {reason}");
    let text = serde_json::to_string(&source).map_err(|error| not_kept(&error))?;
    if text.len() > limits::SOURCE_BYTES {
        return Err(not_kept(&format_args!("with its variables it is over {} KiB", limits::SOURCE_BYTES >> 10)));
    }
    let key = api.sealing_key().await.map_err(|error| not_kept(&error))?;
    Ok(Some(key.seal(&source_context(job), &Secret::new(text))))
}

/// A version that a stop or a revert made has the source of the one that it is a copy of, while that is kept.
pub async fn read(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (key, wanted) = (read.params.job(&id)?, read.params.number("version")?.map(Version));
    let watch = Watch::Job(key.clone());
    let looking = read.look(&watch, |cluster| -> Result<_> {
        let job = find(cluster, &key)?;
        let revision = job.revision(wanted.unwrap_or(job.version())).ok_or(Error::NoSource)?;
        let (version, spec) = (revision.definition.version, &revision.definition.spec);
        let mut alike =
            job.revisions().rev().filter(|it| it.definition.version <= version && it.definition.spec == *spec);
        let sealed = alike.find_map(|it| it.source.clone()).ok_or(Error::NoSource)?;
        let has_credential = spec.credentials(key.namespace()).next().is_some();
        Ok((sealed, (job.incarnation(), version), revision.submitted.index, has_credential))
    });
    let (sealed, (incarnation, version), index, has_credential) = looking.await?.1?;
    let is_kept = |present: &Cluster| present.job(&key).is_some_and(|job| job.incarnation() == incarnation);
    if read.unless_purged(vec![()], |present, ()| is_kept(present)).await?.is_empty() {
        return Err(Error::NoSource);
    }
    // No other route gives a credential back, and the source has it in the clear.
    if has_credential && read.params.caller().require(Need::Management, None).is_err() {
        return Err(Error::SourceWithheld);
    }
    let text = read.api.opening_key(sealed.key()).await?.open(&source_context(&key), &sealed).map_err(Error::bug)?;
    let mut shown: Value = serde_json::from_str(text.expose()).map_err(|_| Error::bug("a job's source is no JSON"))?;
    (shown["JobID"], shown["Namespace"]) = (key.id().into(), key.namespace().into());
    (shown["Version"], shown["JobModifyIndex"]) = (version.0.into(), index.0.into());
    for text in ["Format", "Variables"] {
        shown[text] = shown[text].as_str().unwrap_or_default().into();
    }
    read.answer(&shown)
}
