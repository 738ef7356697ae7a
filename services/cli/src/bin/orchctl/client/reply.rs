//! The API's replies, and its errors.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use orch_nomad::progress::ProgressLine;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;
use ureq::Body;
use ureq::http::{HeaderMap, Response, StatusCode};

use crate::output;
use crate::progress::Bar;

const MAX_REPLY_BYTES: u64 = 4 << 30;
const MAX_ERROR_BYTES: u64 = 64 << 10;

/// A successful reply whose body is JSON. It keeps the text, so that `--json` shows fields that orchctl does not know.
pub struct Reply {
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    /// An empty body counts as null.
    pub(super) fn receive(response: Response<Body>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body = body.into_with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        let mut body = body.context("the server's reply broke off")?;
        if body.trim_ascii().is_empty() {
            body = b"null".to_vec();
        }
        serde_json::from_slice::<IgnoredAny>(&body)
            .context("the reply is not JSON; check that the address is an orch API's")?;
        Ok(Self { headers: head.headers, body })
    }

    /// Shows the lines of progress that come before the result, if the server sends any.
    pub(super) fn receive_with_progress(response: Response<Body>) -> Result<Self> {
        if response.body().mime_type() != Some("application/x-ndjson") {
            return Self::receive(response);
        }
        let (head, body) = response.into_parts();
        let bar = Bar::new();
        for line in BufReader::new(body.into_reader()).lines() {
            let line = line.context("the server's reply broke off")?;
            if line == "{}" {
                continue;
            }
            match serde_json::from_str::<ProgressLine<&RawValue>>(&line).context("cannot read the server's reply")? {
                ProgressLine::Progress { stage, done, total } => bar.show(&stage, done, total),
                ProgressLine::Result(result) => return Ok(Self { headers: head.headers, body: result.get().into() }),
                ProgressLine::Error { status, message } => return Err(ApiError { status, message }.into()),
            }
        }
        bail!("the server's reply broke off")
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .context("cannot read the server's reply; check that orchctl is as new as the server")
    }

    pub fn print_json(&self) -> Result<()> {
        output::json(&self.parse::<Value>()?)
    }

    /// The index to give to the next blocking query.
    pub fn index(&self) -> Result<u64> {
        let index = self.header("X-Nomad-Index").and_then(|index| index.parse().ok());
        index.context("the server's reply has no X-Nomad-Index")
    }

    pub fn next_page_token(&self) -> Option<&str> {
        self.header("X-Nomad-NextToken")
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A reply with an error status.
#[derive(Debug, thiserror::Error)]
#[error("{message} (HTTP {status})")]
pub struct ApiError {
    pub status: u16,
    pub message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, body: &[u8]) -> Self {
        let message = match String::from_utf8_lossy(body).trim() {
            "" => status.canonical_reason().unwrap_or_default().to_owned(),
            text => text.to_owned(),
        };
        Self { status: status.as_u16(), message }
    }

    pub(super) fn receive(response: Response<Body>) -> Self {
        let status = response.status();
        let mut body = Vec::new();
        // If the body cannot be read, the status alone is still worth reporting.
        let _ = response.into_body().into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut body);
        Self::new(status, &body)
    }
}

pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.status == status.as_u16())
}

/// Whether a retry could help: the server could not be reached, or it replied with a 5xx status.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_none_or(|error| error.status >= 500)
}
