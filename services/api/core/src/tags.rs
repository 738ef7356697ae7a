//! The rules for tags on a job's versions.

use orch_model::job::VersionTag;
use orch_model::{Event, Name, Version};
use orch_state::cluster::Job;

use super::Refusal;

/// Tags `version`, or without one the latest. That replaces the tag which it had.
pub(super) fn apply(job: &Job, version: Option<Version>, tag: &VersionTag) -> Result<Option<Event>, Refusal> {
    let (key, version) = (job.key().clone(), version.unwrap_or(job.version()));
    let revision = job.revision(version).ok_or_else(|| Refusal::UnknownVersion { job: key.clone(), version })?;
    if let Some(holder) = job.tagged(&tag.name).map(|it| it.definition.version).filter(|&holder| holder != version) {
        return Err(Refusal::TagTaken { job: key, name: tag.name.clone(), version: holder });
    }
    let is_new = revision.tag.as_ref().is_none_or(|(current, _)| current != tag);
    Ok(is_new.then(|| Event::JobVersionTagged { job: key, incarnation: job.incarnation(), version, tag: tag.clone() }))
}

pub(super) fn unset(job: &Job, name: &Name) -> Result<Event, Refusal> {
    let (key, name) = (job.key().clone(), name.clone());
    match job.tagged(&name).map(|revision| revision.definition.version) {
        Some(version) => Ok(Event::JobVersionUntagged { job: key, incarnation: job.incarnation(), version, name }),
        None => Err(Refusal::UnknownTag { job: key, name }),
    }
}
