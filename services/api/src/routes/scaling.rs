//! Changing a group's count, and what an autoscaler reads.

use axum::response::Response;
use orch_api_core::{Command, Operation};
use orch_model::id::ScalingId;
use orch_model::job::ScalingNote;
use orch_model::{Index, Name};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::jobs::{find, target};
use crate::error::{Error, Result};
use crate::http::{Born, Id, Json, Paging, Read, Write, agree};
use crate::limits;
use crate::nomad::job::JobWritten;
use crate::nomad::scaling::{PolicyView, ScaleStatus};
use crate::wakeups::Watch;

pub async fn status(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| Ok(ScaleStatus::new(cluster, find(cluster, &key)?))).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Scale {
    namespace: Option<String>,
    target: Target,
    count: Option<u32>,
    message: Option<String>,
    error: Option<bool>,
    meta: Option<Map<String, Value>>,
    /// Zero is any.
    job_modify_index: Option<Index>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Target {
    job: Option<String>,
    namespace: Option<String>,
    group: Name,
}

pub async fn scale(write: Write, Id(id): Id<String>, Json(body): Json<Scale>) -> Result<Response> {
    let job = target(&write.params, &id, body.target.job, body.namespace)?;
    agree("namespace", job.namespace(), body.target.namespace)?;
    let note = Box::new(ScalingNote {
        group: body.target.group,
        count: body.count,
        message: body.message.unwrap_or_default(),
        error: body.error.unwrap_or(false),
        meta: body.meta.map(|meta| Value::from(meta).to_string()).unwrap_or_default(),
        ..ScalingNote::default()
    });
    if note.error && note.count.is_some() {
        return Err(Error::Invalid { name: "Count", expected: "left out when Error is true" });
    }
    if note.message.len() + note.meta.len() > limits::NOTE_BYTES {
        return Err(Error::Invalid { name: "Message and Meta", expected: "at most 4096 bytes together" });
    }
    let check_index = body.job_modify_index.filter(|&index| index != Index::ZERO);
    let scale = Operation::Scale { job, note, check_index };
    write.submit(Command::Operate(scale), JobWritten::scaled).await
}

pub async fn policies(read: Read) -> Result<Response> {
    let params = &read.params;
    let (paging, ids) = (Paging::new(params)?, params.ids("prefix", ScalingId::with_prefix)?);
    let (namespaces, only) = (params.namespaces(), params.text("job"));
    let is_wanted_type = params.text("type").is_none_or(|kind| "horizontal".starts_with(kind));
    read.list(Watch::Jobs, |cluster| {
        let jobs = (cluster.jobs(..))
            .filter(|job| is_wanted_type && namespaces.hold(job.key()) && only.is_none_or(|id| id == job.key().id()));
        let policies = jobs.flat_map(PolicyView::of_job).filter(|(id, _)| ids.contains(id));
        paging.cut(policies.map(|(id, policy)| (Born(policy.job().created, id), policy)), |policy| policy)
    })
    .await
}

pub async fn policy(read: Read, Id(wanted): Id<ScalingId>) -> Result<Response> {
    read.one(Watch::Jobs, |cluster| {
        let found = cluster.jobs(..).flat_map(PolicyView::of_job).find(|&(id, _)| id == wanted);
        let (_, policy) = found.ok_or(Error::UnknownScalingPolicy(wanted))?;
        read.params.caller().admit_to(policy.job().key())?;
        Ok(policy)
    })
    .await
}
