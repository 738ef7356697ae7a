//! The rules for tags on a job's versions.

use orch_model::job::VersionTag;
use orch_model::{Event, Name, Version};
use orch_state::cluster::Job;

use crate::rules::Decision;
use crate::{OperationRejection, Rejection, jobs};

/// Tags `version`, or the latest version if that is `None`. A version has one tag, so this replaces any earlier one.
pub(crate) fn set(job: &Job, version: Option<Version>, tag: &VersionTag) -> Result<Decision, Rejection> {
    let key = job.key().clone();
    let version = version.unwrap_or(job.version());
    let revision = jobs::find_revision(job, version)?;
    if let Some(tagged) = job.tagged(&tag.name)
        && tagged.definition.version != version
    {
        return Err(OperationRejection::TagTaken {
            job: key,
            name: tag.name.clone(),
            version: tagged.definition.version,
        }
        .into());
    }
    let is_changed = revision.tag.as_ref().is_none_or(|(current, _)| current != tag);
    let event = Event::JobVersionTagged { job: key, incarnation: job.incarnation(), version, tag: tag.clone() };
    Ok(Decision::append(is_changed.then_some(event)))
}

pub(crate) fn unset(job: &Job, name: &Name) -> Result<Decision, Rejection> {
    let Some(tagged) = job.tagged(name) else {
        return Err(OperationRejection::UnknownTag { job: job.key().clone(), name: name.clone() }.into());
    };
    Ok(Decision::append([Event::JobVersionUntagged {
        job: job.key().clone(),
        incarnation: job.incarnation(),
        version: tagged.definition.version,
        name: name.clone(),
    }]))
}
