//! Setting and removing the tags on a job's versions.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::Response;
use orch_api_core::{Command, Operation, Reply};
use orch_model::job::VersionTag;
use orch_model::{Name, Timestamp};
use orch_nomad::QueryMeta;
use orch_nomad::job::{TagReply, TagRequest};

use super::jobs::job_to_write;
use crate::error::{Error, Result};
use crate::http::{Json, Write};
use crate::limits;
use crate::nomad::job::version_tag;

const MAX_NAME_BYTES: usize = 128;

/// The job's ID and the tag's name.
type TagPath = Result<Path<(String, Name)>, PathRejection>;

fn job_and_tag(path: TagPath) -> Result<(String, Name)> {
    path.map(|Path(segments)| segments).map_err(|_| Error::Invalid { name: "the path", expected: "UTF-8" })
}

pub async fn apply(write: Write, path: TagPath, Json(body): Json<TagRequest>) -> Result<Response> {
    let (id, name) = job_and_tag(path)?;
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::Invalid { name: "a tag's name", expected: "printable text of 1 to 128 bytes" });
    }
    let description = body.description.unwrap_or_default();
    if description.len() > limits::NOTE_BYTES {
        return Err(Error::Invalid { name: "Description", expected: "at most 4096 bytes" });
    }
    let job = job_to_write(&write.params, &id, None, body.namespace)?;
    let tag = VersionTag { name, description };
    let command = Command::Operate(Operation::Tag { job: job.clone(), version: body.version, tag: tag.clone() });
    let to_body = |reply: Reply| {
        let stored = write.api.replica.read().cluster.job(&job).and_then(|job| job.tagged(&tag.name)?.tag.clone());
        // The time of tagging is read from the state. If another write has already removed the tag, the current time is
        // used instead.
        let tagged_at = stored.map_or_else(Timestamp::now, |(_, tagged)| tagged.time);
        TagReply { tag: version_tag(&tag, tagged_at), meta: QueryMeta::of_write(reply.index) }
    };
    write.submit(command, to_body).await
}

pub async fn unset(write: Write, path: TagPath) -> Result<Response> {
    let (id, name) = job_and_tag(path)?;
    let command = Command::Operate(Operation::Untag { job: write.params.job_key(&id)?, name });
    write.submit(command, |reply| TagReply { tag: Default::default(), meta: QueryMeta::of_write(reply.index) }).await
}
