//! Launching a job's child on request: a dispatch, or a periodic job's forced launch.

use axum::response::Response;
use orch_api_core::{Command, DispatchOrder, Launch, LaunchRefusal, Rejection, Reply, dispatched_child};
use orch_model::job::{Dispatch, Labels, Payload};
use orch_model::{Entropy, Name, Timestamp};
use serde::Deserialize;

use super::jobs::target;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Write};
use crate::nomad::job::{Dispatched, JobWritten};

/// The most bytes in an idempotency token, and in what a user adds to a child's ID.
const WORD_BYTES: usize = 128;

pub async fn force(write: Write, Id(id): Id<String>) -> Result<Response> {
    let (job, launch) = (write.params.job(&id)?, Launch::Force { now: Timestamp::now() });
    write.submit(Command::Launch { job, launch }, JobWritten::from).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DispatchRequest {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    namespace: Option<String>,
    payload: Option<Payload>,
    meta: Option<Labels>,
    id_prefix_template: Option<String>,
    idempotency_token: Option<String>,
    priority: Option<i64>,
}

pub async fn dispatch(write: Write, Id(id): Id<String>, Json(body): Json<DispatchRequest>) -> Result<Response> {
    let job = target(&write.params, &id, body.job_id, body.namespace)?;
    let require = |holds: bool, name, expected| holds.then_some(()).ok_or(Error::Invalid { name, expected });
    let is_short_text = |text: &str| text.len() <= WORD_BYTES && !text.contains(char::is_control);

    let token = write.params.text("idempotency_token").or(body.idempotency_token.as_deref()).unwrap_or_default();
    require(is_short_text(token), "idempotency_token", "printable text of at most 128 bytes")?;
    let prefix = body.id_prefix_template.unwrap_or_default();
    let is_word = is_short_text(&prefix) && !prefix.contains(char::is_whitespace);
    require(is_word, "IdPrefixTemplate", "printable text of at most 128 bytes, with no space")?;
    let meta = body.meta.unwrap_or_default();
    require(meta.values().all(|value| !value.contains('\0')), "each value in Meta", "text without a NUL character")?;
    // Nomad's clients send 0 for the parent's.
    let priority = body.priority.unwrap_or(0);
    require((0..=100).contains(&priority), "Priority", "a whole number from 1 to 100")?;

    let child = dispatched_child(&job, &prefix, Timestamp::now(), &mut Entropy::from_os());
    let name = Name::from(child.id());
    let (payload, token) = (body.payload.unwrap_or_default(), (!token.is_empty()).then(|| token.into()));
    let dispatch = Dispatch { payload, token, ..Dispatch::default() };
    let priority = u8::try_from(priority).ok().filter(|&priority| priority > 0);
    let launch = Launch::Dispatch(Box::new(DispatchOrder { child, meta, dispatch, priority }));
    let shape = |Reply { index, eval, .. }| Dispatched::new(name, index, eval);
    match write.submit(Command::Launch { job, launch }, shape).await {
        Err(Error::Rejected(Rejection::Launch(LaunchRefusal::Repeated { child, created }))) => {
            write.answer(&Dispatched::new(child, created, None))
        }
        answer => answer,
    }
}
