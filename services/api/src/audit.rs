//! Records the acts that change no state, before they are answered. `docs/operate/audit.md` describes the trail.
//!
//! A route calls [`Api::record`] before it sends a secret, a task's output or a file. Variables are recorded where they
//! are opened, and denials by a middleware around every listener's routes.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use orch_api_core::audit::{Backlog, Who};
use orch_api_writer::audit::{Appender, NoSpool, Spool, SpoolFiles, Trail};
use orch_model::acl::SecretHash;
use orch_model::audit::Act;
use orch_model::record::Role;
use orch_model::secret::Secret;
use orch_model::{Name, Timestamp};
use orch_replica::Replica;
use orch_state::cluster::Access;
use percent_encoding::percent_decode_str;

use crate::access::{Caller, Identity, Need};
use crate::error::Result;
use crate::http::Read;
use crate::{Api, Config, limits};

/// The length of a UUID, which every token's secret is.
const SECRET_BYTES: usize = 36;
const MASK: &str = "<secret>";

/// The text of a 403, as an extension of the response.
#[derive(Clone)]
pub struct DenialReason(pub String);

/// Opens the trail, with the entries that an earlier run has left waiting. This blocks briefly.
pub fn open(config: &Config, replica: Replica) -> (Trail, Appender) {
    let (spool, backlog): (Box<dyn Spool>, _) = match &config.access.data_dir {
        Some(data_dir) => {
            let (files, backlog) = SpoolFiles::open(&data_dir.join("audit"));
            (Box::new(files), backlog)
        }
        None => (Box::new(NoSpool), Backlog::default()),
    };
    Trail::new(replica, Role::Api.named(config.name.clone()), spool, backlog)
}

impl Api {
    /// Succeeds once the acts are durable, in the log or on this service's disk. They must not be answered before.
    pub(crate) async fn record(&self, who: Who, acts: impl IntoIterator<Item = Act>) -> Result<()> {
        Ok(self.trail.record(who, Vec::from_iter(acts)).await?)
    }
}

impl Read {
    pub async fn record(&self, act: Act) -> Result<()> {
        self.api.record(self.params.caller().who(), [act]).await
    }
}

/// The middleware that records every 403, whichever check it comes from.
pub async fn record_denials(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let identity = Identity::of(&request);
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    if response.status() != StatusCode::FORBIDDEN {
        return response;
    }
    let caller = Caller::new(identity, Need::Public, None, api.config.access.acl);
    let act = {
        let view = api.replica.read();
        let access = view.cluster.access();
        // A public route denies nobody, so this only looks up the token.
        drop(caller.reauthorize(access, Timestamp::now()));
        let reason = response.extensions().get().map_or("", |DenialReason(reason)| reason);
        Act::RequestDenied {
            method: clip(method.as_str()),
            path: clip_and_mask(&percent_decode_str(uri.path()).decode_utf8_lossy(), access),
            reason: clip_and_mask(reason.trim_start_matches("Permission denied: "), access),
        }
    };
    // The request is denied whether or not that can be recorded.
    if let Err(error) = api.record(caller.who(), [act]).await {
        tracing::debug!(%error, "a denial is counted only in memory");
    }
    response
}

/// Cuts a client's text short, so that an entry stays small.
pub fn clip(text: &str) -> Name {
    match text.floor_char_boundary(limits::AUDITED_TEXT_BYTES) {
        end if end == text.len() => text.into(),
        end => [&text[..end], "…"].concat().into(),
    }
}

/// Like [`clip`], and also hides each token's secret, which users mistake for its accessor.
fn clip_and_mask(text: &str, access: &Access) -> Name {
    let is_secret = |candidate: &str| {
        candidate.as_bytes()[8] == b'-' && access.token_by_secret(&SecretHash::of(&Secret::new(candidate))).is_some()
    };
    let mut masked = String::new();
    let mut rest = text;
    while masked.len() <= limits::AUDITED_TEXT_BYTES
        && let Some(next) = rest.chars().next()
    {
        if rest.get(..SECRET_BYTES).is_some_and(is_secret) {
            masked += MASK;
            rest = &rest[SECRET_BYTES..];
        } else {
            masked.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    clip(&masked)
}
