//! The extractor for routes that write. It identifies the actor, and submits the route's command to the committer.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;
use orch_api_core::audit::Who;
use orch_api_core::{Command, Reply, Request};
use serde::Serialize;

use super::{Params, json};
use crate::Api;
use crate::access::jobs;
use crate::error::{Error, Result};

pub struct Write {
    pub api: Arc<Api>,
    pub params: Params,
    pub who: Who,
    pretty: bool,
}

impl FromRequestParts<Arc<Api>> for Write {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let params = Params::from_request_parts(parts, api).await?.reject_past_reads()?;
        params.caller().claimed_name()?;
        let who = params.caller().who();
        Ok(Self { api: Arc::clone(api), who, pretty: params.flag_with_optional_value("pretty")?, params })
    }
}

impl Write {
    /// Waits until the command's events are durable, and responds with `to_body` of the reply.
    pub async fn submit<T: Serialize>(&self, command: Command, to_body: impl FnOnce(Reply) -> T) -> Result<Response> {
        let reply = self.commit(command).await?;
        self.respond(&to_body(reply))
    }

    /// The part of [`submit`](Self::submit) that is not generic, and so is not compiled again for each route.
    pub async fn commit(&self, mut command: Command) -> Result<Reply> {
        if let Command::Register { job, spec, .. } = &mut command {
            // Sealing decrypts credentials that the job already holds, so the caller must be authorized first. The
            // committer checks the token and the namespace again, against the state from which it computes the
            // command's events.
            jobs::authorize_job(self.params.caller(), job, spec)?;
            jobs::seal(&self.api, job, spec).await?;
        }
        let Who { actor, sender } = self.who.clone();
        self.api.commands.submit(Request { actor, sender, command }, Some(self.params.caller().clone())).await
    }

    pub fn respond(&self, value: &impl Serialize) -> Result<Response> {
        json(value, self.pretty)
    }
}
