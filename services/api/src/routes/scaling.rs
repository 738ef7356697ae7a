//! Changing a group's count, and reading what an autoscaler needs.

use axum::response::Response;
use orch_api_core::{Command, Operation, Reply};
use orch_model::Index;
use orch_model::id::ScalingId;
use orch_model::job::ScalingNote;
use orch_nomad::QueryMeta;
use orch_nomad::job::JobWriteReply;
use orch_nomad::scaling::ScaleRequest;
use serde_json::Value;

use super::jobs::{find, job_to_write};
use crate::error::{Error, Result};
use crate::http::{ByCreation, Id, Json, Paging, Read, Write, check_body_matches};
use crate::limits;
use crate::nomad::job::write_reply;
use crate::nomad::scaling::{ScalingPolicyView, scale_status};
use crate::wakeups::Watch;

pub async fn status(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| Ok(scale_status(cluster, find(cluster, &key)?))).await
}

pub async fn scale(write: Write, Id(id): Id<String>, Json(body): Json<ScaleRequest>) -> Result<Response> {
    let job = job_to_write(&write.params, &id, body.target.job, body.namespace)?;
    check_body_matches("namespace", job.namespace(), body.target.namespace)?;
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
    // Unlike other writes, Nomad's reply to this one has the metadata of a read.
    let to_body = |reply: Reply| JobWriteReply { meta: QueryMeta::of_read(reply.index), ..write_reply(reply) };
    write.submit(Command::Operate(Operation::Scale { job, note, check_index }), to_body).await
}

pub async fn policies(read: Read) -> Result<Response> {
    let params = &read.params;
    let paging = Paging::new(params)?;
    let ids = params.id_range("prefix", ScalingId::with_prefix)?;
    let namespaces = params.namespaces();
    let job_id = params.text("job");
    // Every policy has the type `horizontal`, and Nomad matches `type` as a prefix.
    let matches_type = params.text("type").is_none_or(|prefix| "horizontal".starts_with(prefix));
    read.list(Watch::Jobs, |cluster| {
        let jobs = (cluster.jobs(..)).filter(|job| {
            matches_type && namespaces.includes_job(job.key()) && job_id.is_none_or(|id| id == job.key().id())
        });
        let policies = jobs.flat_map(ScalingPolicyView::all_of_job).filter(|policy| ids.contains(&policy.id));
        paging.select_page(policies.map(|policy| (ByCreation(policy.job.created, policy.id), policy)), |policy| policy)
    })
    .await
}

pub async fn policy(read: Read, Id(id): Id<ScalingId>) -> Result<Response> {
    read.one(Watch::Jobs, |cluster| {
        let policy = cluster.jobs(..).flat_map(ScalingPolicyView::all_of_job).find(|policy| policy.id == id);
        let policy = policy.ok_or(Error::UnknownScalingPolicy(id))?;
        read.params.caller().require_job_access(policy.job.key())?;
        Ok(policy)
    })
    .await
}
