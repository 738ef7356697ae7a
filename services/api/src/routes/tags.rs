//! Tags on a job's versions.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::Response;
use orch_api_core::{Command, Operation};
use orch_model::job::VersionTag;
use orch_model::{Name, Timestamp, Version};
use serde::Deserialize;

use super::jobs::target;
use crate::error::{Error, Result};
use crate::http::{Json, Write};
use crate::limits;
use crate::nomad::job::{TagView, TagWritten};

const NAME_BYTES: usize = 128;

/// The job's ID and the tag's name.
type Names = Result<Path<(String, Name)>, PathRejection>;

fn read_names(names: Names) -> Result<(String, Name)> {
    names.map(|Path(names)| names).map_err(|_| Error::Invalid { name: "the path", expected: "UTF-8" })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    namespace: Option<String>,
    version: Option<Version>,
    description: Option<String>,
}

pub async fn apply(write: Write, names: Names, Json(body): Json<Submission>) -> Result<Response> {
    let ((id, name), description) = (read_names(names)?, body.description.unwrap_or_default());
    if !(1..=NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::Invalid { name: "a tag's name", expected: "printable text of 1 to 128 bytes" });
    }
    if description.len() > limits::NOTE_BYTES {
        return Err(Error::Invalid { name: "Description", expected: "at most 4096 bytes" });
    }
    let job = target(&write.params, &id, None, body.namespace)?;
    let tag = VersionTag { name: name.clone(), description };
    let command = Command::Operate(Operation::Tag { job: job.clone(), version: body.version, tag: tag.clone() });
    let shape = |index| {
        // Another write may have removed the tag already.
        let stored = write.api.replica.read().cluster.job(&job).and_then(|job| job.tagged(&name)?.tag.clone());
        TagWritten::new(TagView::new(&tag, stored.map_or_else(Timestamp::now, |(_, at)| at.time)), index)
    };
    write.submit(command, |reply| shape(reply.index)).await
}

pub async fn unset(write: Write, names: Names) -> Result<Response> {
    let (id, name) = read_names(names)?;
    let command = Command::Operate(Operation::Untag { job: write.params.job(&id)?, name });
    write.submit(command, |reply| TagWritten::new(TagView::default(), reply.index)).await
}
