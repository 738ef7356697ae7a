//! The extractor for routes that write. It identifies the actor, and submits the route's command to the committer.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::Response;
use orch_api_core::{Command, Reply};
use orch_model::Actor;
use orch_model::record::Role;
use percent_encoding::percent_decode;
use serde::Serialize;

use super::{Params, json};
use crate::access::{Caller, jobs};
use crate::error::{Error, Result};
use crate::{Api, limits};

pub struct Write {
    pub api: Arc<Api>,
    pub params: Params,
    pub actor: Actor,
    pretty: bool,
}

impl FromRequestParts<Arc<Api>> for Write {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let params = Params::from_request_parts(parts, api).await?.reject_past_reads()?;
        let actor = actor(params.caller(), &parts.headers)?;
        Ok(Self { api: Arc::clone(api), actor, pretty: params.flag_with_optional_value("pretty")?, params })
    }
}

impl Write {
    /// Waits until the command's events are durable, and responds with `to_body` of the reply.
    pub async fn submit<T: Serialize>(&self, command: Command, to_body: impl FnOnce(Reply) -> T) -> Result<Response> {
        let reply = self.commit(command).await?;
        self.respond(&to_body(reply))
    }

    /// The part of [`submit`](Self::submit) that is not generic, and so is not compiled again for each route.
    async fn commit(&self, mut command: Command) -> Result<Reply> {
        if let Command::Register { job, spec, .. } = &mut command {
            // Sealing decrypts credentials that the job already holds, so the caller must be authorized first. The
            // committer checks the token and the namespace again, against the state from which it computes the
            // command's events.
            jobs::authorize_job(self.params.caller(), job, spec)?;
            jobs::seal(&self.api, job, spec).await?;
        }
        let request = orch_api_core::Request { actor: self.actor.clone(), command };
        self.api.commands.submit(request, Some(self.params.caller().clone())).await
    }

    pub fn respond(&self, value: &impl Serialize) -> Result<Response> {
        json(value, self.pretty)
    }
}

/// Names the user that the log records for a write. That is the token's name. Where tokens are not in use, it is the
/// unverified `X-Orch-User` header, which may be percent-encoded.
fn actor(caller: &Caller, headers: &HeaderMap) -> Result<Actor> {
    if let Some(row) = caller.token() {
        let token = &row.value;
        let name = if token.name.is_empty() { token.accessor.short().into() } else { token.name.clone() };
        return Ok(Role::User.named(name));
    }
    let Some(user) = headers.get("x-orch-user").filter(|user| !user.is_empty() && !caller.is_enforced()) else {
        return Ok(Role::User.named("anonymous"));
    };
    let name = percent_decode(user.as_bytes()).decode_utf8().ok();
    let name = name.filter(|name| name.len() <= limits::USER_BYTES && !name.contains(char::is_control));
    let invalid = Error::Invalid { name: "X-Orch-User", expected: "printable text of at most 128 bytes" };
    name.map(|name| Role::User.named(name)).ok_or(invalid)
}
