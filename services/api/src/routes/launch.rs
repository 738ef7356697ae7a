//! Launching a job's child on request: a dispatch, or a periodic job's forced launch.

use axum::response::Response;
use orch_api_core::{Command, DispatchCommand, Launch, LaunchRejection, Rejection, dispatched_child};
use orch_model::job::Dispatch;
use orch_model::{Entropy, EvalId, Index, Name, Timestamp};
use orch_nomad::OrEmpty;
use orch_nomad::job::{DispatchReply, DispatchRequest};

use super::jobs::job_to_write;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Write};
use crate::nomad::job::write_reply;

/// The limit for an idempotency token, and for the text that a user adds to a child's ID.
const MAX_TEXT_BYTES: usize = 128;

pub async fn force(write: Write, Id(id): Id<String>) -> Result<Response> {
    let job = write.params.job_key(&id)?;
    write.submit(Command::Launch { job, launch: Launch::Force { now: Timestamp::now() } }, write_reply).await
}

pub async fn dispatch(write: Write, Id(id): Id<String>, Json(body): Json<DispatchRequest>) -> Result<Response> {
    let job = job_to_write(&write.params, &id, body.job_id, body.namespace)?;
    let invalid = |name, expected| Err(Error::Invalid { name, expected });

    let token = write.params.text("idempotency_token").or(body.idempotency_token.as_deref()).unwrap_or_default();
    if !is_short_text(token) {
        return invalid("idempotency_token", "printable text of at most 128 bytes");
    }
    let prefix = body.id_prefix_template.unwrap_or_default();
    if !is_short_text(&prefix) || prefix.contains(char::is_whitespace) {
        return invalid("IdPrefixTemplate", "printable text of at most 128 bytes, with no space");
    }
    let meta = body.meta.unwrap_or_default();
    if meta.values().any(|value| value.contains('\0')) {
        return invalid("each value in Meta", "text without a NUL character");
    }
    let priority = match u8::try_from(body.priority.unwrap_or(0)) {
        // Nomad's clients send 0 for the parent's priority.
        Ok(0) => None,
        Ok(priority @ 1..=100) => Some(priority),
        _ => return invalid("Priority", "a whole number from 1 to 100"),
    };

    let child = dispatched_child(&job, &prefix, Timestamp::now(), &mut Entropy::from_os());
    let child_id = Name::from(child.id());
    let token = (!token.is_empty()).then(|| token.into());
    let dispatch = Dispatch { payload: body.payload.unwrap_or_default(), token, ..Dispatch::default() };
    let launch = Launch::Dispatch(Box::new(DispatchCommand { child, meta, dispatch, priority }));
    let command = Command::Launch { job, launch };
    match write.submit(command, |reply| dispatch_reply(child_id, reply.index, reply.eval)).await {
        // The idempotency token was used before, so the reply names the child that was launched then.
        Err(Error::Rejected(Rejection::Launch(LaunchRejection::Repeated { child, created }))) => {
            write.respond(&dispatch_reply(child, created, None))
        }
        result => result,
    }
}

fn is_short_text(text: &str) -> bool {
    text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control)
}

fn dispatch_reply(dispatched_job_id: Name, index: Index, eval: Option<EvalId>) -> DispatchReply {
    let eval_create_index = if eval.is_some() { index } else { Index::ZERO };
    DispatchReply { dispatched_job_id, eval_id: OrEmpty(eval), eval_create_index, job_create_index: index, index }
}
